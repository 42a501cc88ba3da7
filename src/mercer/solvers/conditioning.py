"""The one routine that conditions a process on linear functionals, whatever it knew before."""

import numpy as np

from mercer.engine.memory import require_memory
from mercer.engine.threads import spans
from mercer.inputs import Array
from mercer.linalg.cholesky import Cholesky
from mercer.solvers.kriging import Kriging, Prior
from mercer.solvers.trend_fit import TrendFit
from mercer.spaces.atoms import Atoms


class DenseFit(TrendFit):
    """Of readings = trend @ β + N(0, covariance). `basis` spans the whitened trend, and `residual` is whitened too."""

    def __init__(self, covariance: Array, readings: Array, trend: Array) -> None:
        self.cholesky = Cholesky(covariance)
        whitened = self.cholesky.whiten(np.array([readings, *trend.T]))
        super().__init__(whitened @ whitened.T, self.cholesky.log_determinant, len(readings), 1)
        self.basis, self.residual = whitened[1:].T @ self.root, self.residuals[:, 0] @ whitened


class Conditioned:
    """A process given noisy readings of some functionals, by a dense factorisation of their covariance S.

    A trend that the `earlier` process has not yet met is fitted here, under a flat prior.

    Attributes
    ----------
    atom_weights, site_weights, coefficients : the change in the mean, as weights of the kernel at the atoms and
        at any earlier sites, and of the trend's columns.
    misfit : the part of each reading that was put down to `jitter`, in prior sds.
    """

    def __init__(
        self, earlier: Prior, atoms: Atoms, trend: Array, surprise: Array, noise: Array, jitter: float
    ) -> None:
        """`surprise` is the readings less their earlier mean. No noise is below `jitter` of its prior variance."""
        what = f"Conditioning on {len(atoms):,} derivatives, integrals and combinations"
        require_memory(32 * len(atoms) ** 2, what, "Use fewer. Plain values may be any number.")
        self._earlier, self._atoms, prior = earlier, atoms, atoms.variances(earlier.kernel)
        covariance, self._by_site, self._by_term = earlier.influence(atoms, trend)
        added = np.maximum(jitter * prior - noise, 0.0)
        covariance[np.diag_indices(len(atoms))] += noise + added

        free = self.unknown = np.empty((trend.shape[1], 0))
        self._typical = typical_size(earlier, atoms)
        if not isinstance(earlier, Kriging):
            free, self.unknown = split_trend(trend, prior, self._typical)
        self._fit = fit = DenseFit(covariance, surprise, trend @ free)
        self._root, solved = free @ fit.root, fit.cholesky.unwhiten(fit.residual[None].copy())[0]

        self.atom_weights, self.site_weights = atoms.matrix.T @ solved, -self._by_site @ solved
        self.coefficients = self._by_term @ solved + free @ fit.coefficients[:, 0]
        self.misfit = added * solved / np.sqrt(prior)

    def variances(self, atoms: Atoms, trend: Array) -> Array:
        """Infinite for a functional that depends on a part of the trend that no reading does."""
        before, fall = self._earlier.variances(atoms, trend), np.empty(len(atoms))
        for rows in spans(len(atoms), max(2**22 // len(self._atoms), 1)):
            explained, loadings = self._relate(atoms.subset(rows), trend[rows])
            fall[rows] = np.sum(explained**2, axis=1) - np.sum(loadings**2, axis=1)
        # Where the readings take most of the variance away, the error of an estimate would be much of what is left.
        if self._earlier.estimates(atoms) and len(close := np.flatnonzero(fall > before / 2)):
            before[close] = self._earlier.exact_variances(atoms.subset(close), trend[close])
        return np.where(self._undetermined(atoms, trend), np.inf, np.maximum(before - fall, 0.0))

    def covariance(self, atoms: Atoms, trend: Array) -> Array:
        out = self._earlier.influence(atoms, trend)[0]
        explained, loadings = self._relate(atoms, trend)
        out += loadings @ loadings.T - explained @ explained.T
        undetermined = self._undetermined(atoms, trend)
        out[np.outer(undetermined, undetermined)] = np.inf
        return out

    def _relate(self, atoms: Atoms, trend: Array) -> tuple[Array, Array]:
        cross = atoms.covariances(self._earlier.kernel, self._atoms) - self._earlier.with_sites(atoms, self._by_site)
        explained = self._fit.cholesky.whiten(np.ascontiguousarray(cross + trend @ self._by_term))
        return explained, trend @ self._root - explained @ self._fit.basis

    def _undetermined(self, atoms: Atoms, trend: Array) -> Array:
        if not self.unknown.size:
            return np.zeros(len(atoms), bool)
        sds = np.sqrt(atoms.variances(self._earlier.kernel))
        return np.linalg.norm(trend @ self.unknown, axis=1) > 1e-6 * self._typical * sds


def typical_size(process: Prior, atoms: Atoms) -> float:
    """Of a column of the trend, which is orthonormal over the atoms, against the sd of a value."""
    return (len(atoms.points) * process.kernel.mean_variance(atoms.points)) ** -0.5


def split_trend(trend: Array, variances: Array, typical: float) -> tuple[Array, Array]:
    """Bases of the trend's coefficients that the readings depend on, and that they do not, as slopes miss a level."""
    scaled = trend / np.sqrt(variances)[:, None]
    _, sizes, turn = np.linalg.svd(np.vstack([scaled, np.zeros((trend.shape[1],) * 2)]), full_matrices=False)
    seen = sizes > 1e-7 * typical * np.sqrt(len(trend))
    return turn[seen].T, turn[~seen].T
