"""The estimator: it checks what users pass, and shapes what they get back."""

from functools import cached_property, partial
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin

from mercer.engine.progress import progress
from mercer.inputs import Array, as_points, as_seed, target_names
from mercer.kernels import Kernel
from mercer.kernels.base import read_points
from mercer.kernels.given import show
from mercer.models.backends import on_its_backend
from mercer.models.base import as_kernel, as_solver, forget_fit, remember_columns, require_fitted, reusing
from mercer.models.observations import Merged, Observations
from mercer.models.partitions import sampled
from mercer.models.problem import Problem
from mercer.models.regression import KernelRegression
from mercer.models.ridge.fitting import Fitting, Path
from mercer.models.summary import counted_rows, fixed_values, kernel_lines, summarize
from mercer.models.trend import with_drift
from mercer.models.whole import Census, require_rows_held
from mercer.solvers import Solver
from mercer.solvers.posterior import Posterior
from mercer.solvers.ridge_path import PathFit, Primal
from mercer.solvers.ridge_solves import SolvedFit, one_target
from mercer.spaces.functionals import Functional
from mercer.spaces.functions import Expansion, stack


@on_its_backend
class KernelRidge(MultiOutputMixin, RegressorMixin, KernelRegression):
    """The b + f that minimises Σ wᵢ (yᵢ − b − f(xᵢ))² + alpha ‖f‖², where ‖f‖ is the norm in the kernel's RKHS.

    Parameters
    ----------
    kernel : by default, chosen from the data, as in `GPRegressor`. What a kernel leaves out is
        learned by marginal likelihood, except its overall variance, which is 1.
    alpha : the penalty, as in scikit-learn: a number, or one for each target. By default it is tuned by
        leave-one-out. With 0, f is the least-squares fit of least norm, which interpolates where it can.
    max_norm : instead of a penalty, least squares subject to ‖f‖ ≤ max_norm, for each target.
    fit_intercept : whether there is a b. It is not penalised. scikit-learn's `KernelRidge` has none.
    solver : "auto", or one from `mercer.solvers`.
    backend : "cpu", "cuda" for an NVIDIA GPU, or "dask" for a cluster.
    random_state : seeds the samples and probes of approximate solvers.

    Attributes
    ----------
    alpha_ : the penalty. Several targets have one each, unless one was given for all.
    dual_coef_ : the weights of the kernel at `X_train_`, the distinct rows in sorted order.
    kernel_, intercept_, solver_, function_
    """

    def __init__(
        self,
        kernel: Kernel | None = None,
        *,
        alpha: Any = None,
        max_norm: float | None = None,
        fit_intercept: bool = True,
        solver: Solver | str = "auto",
        backend: str = "cpu",
        random_state: Any = 0,
    ) -> None:
        self.kernel = kernel
        self.alpha = alpha
        self.max_norm = max_norm
        self.fit_intercept = fit_intercept
        self.solver = solver
        self.backend = backend
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """`sample_weight` counts repeats of a row."""
        kernel, seed = as_kernel(self.kernel), as_seed(self.random_state)
        (X, y, sample_weight), partitions = sampled(seed, X, y, sample_weight)
        if partitions and self.max_norm is not None:
            raise ValueError("max_norm needs the rows in memory, and not in partitions. Give alpha instead.")
        points, schema = read_points(X, kernel)
        solver = None if isinstance(self.solver, Primal) else as_solver(self.solver, schema)
        rows = Observations.checked(points, y, sample_weight)
        alphas, bound, targets = self._alphas(rows.y.shape[1]), self._bound(), rows.y.shape[1]
        if not isinstance(self.fit_intercept, bool | np.bool_):
            raise ValueError(f"fit_intercept must be True or False, not {self.fit_intercept!r}.")
        with progress("Fitting"), reusing(schema, solver):
            trend = with_drift("constant" if self.fit_intercept else 0, kernel, schema)
            fitting = Fitting(Problem(Merged(rows, 1.0), schema, trend, solver, seed))
            fitted = fitting.run(kernel, alphas, bound, partitions)
        forget_fit(self)
        remember_columns(self, schema)
        self.target_names_, self._flat = target_names(y), np.asarray(y).ndim == 1
        self._rows, self._trend, self._named_solver, self._seed = rows, fitting.trend, solver, seed
        self._fixed, self._reason, self._fitting = fixed_values(self.kernel, None), fitted.reason, fitting
        self.kernel_ = self._kernel = fitted.kernel
        self._census = fitted.census
        each = targets > 1 and (self.alpha is None or np.size(self.alpha) > 1)
        self.alpha_ = fitted.alphas if each else float(fitted.alphas[0])
        self._fits: list[Any] = [fitted.fit]
        if isinstance(fitted.fit, list):
            self._posteriors, self._fits = fitted.fit, [SolvedFit.of(posterior) for posterior in fitted.fit]
        self.solver_ = self._fits[0].solver
        return self

    def _alphas(self, targets: int) -> Array | None:
        if self.alpha is None:
            return None
        if self.max_norm is not None:
            raise ValueError("Give alpha or max_norm, not both: each decides the other.")
        alphas = _as_penalties(self.alpha, "alpha")
        if len(alphas) not in (1, targets):
            raise ValueError(f"alpha must be one number, or one for each of {targets} targets, not {len(alphas)}.")
        return np.resize(alphas, targets)

    def _bound(self) -> float | None:
        if self.max_norm is not None and not (isinstance(self.max_norm, Real) and 0 < self.max_norm < np.inf):
            raise ValueError(f"max_norm must be a positive number, or None, not {self.max_norm!r}.")
        return None if self.max_norm is None else float(self.max_norm)

    @cached_property
    def _fitting(self) -> Fitting:
        return Fitting(
            Problem(Merged(self._rows, 1.0), self.schema_, self._trend.asked, self._named_solver, self._seed)
        )

    @cached_property
    def _kernel(self) -> Kernel:
        return self.kernel_.bind(self.schema_, self._train)

    @cached_property
    def _posteriors(self) -> list[Posterior]:
        sites, fits = self._fitting.sites, self._fits
        return [
            fit.posterior(one_target(sites, target) if len(fits) > 1 else sites, self._kernel, self._seed)
            for target, fit in enumerate(fits)
        ]

    @property
    def _train(self) -> Array:
        return self._fitting.sites.X

    @property
    def _dual_weights(self) -> Array:
        return np.hstack([fit.dual for fit in self._fits])

    @property
    def intercept_(self) -> Any:
        levels = self._offset()(np.zeros((1, self.schema_.width)))[0]
        return float(levels[0]) if self._flat else levels

    def _offset(self) -> Any:
        """The intercept, with any slopes that an intrinsic kernel leaves unpenalised, as a rule."""
        return partial(self._trend.at, coefficients=np.hstack([fit.coefficients for fit in self._fits]))

    @property
    def function_(self) -> Expansion:
        """The fit, as a function. Its norm leaves out the intercept."""
        kernel, points, fit = self._kernel, self._train, self._fits[0]
        if isinstance(fit, PathFit):
            weights = fit.weights
        else:
            whole = stack([Expansion(kernel, self.schema_, *one.expansion()) for one in self._posteriors])
            points, weights = whole.points, whole.weights
        return Expansion(kernel, self.schema_, points, self._shaped(weights), self._offset(), self._sums())

    def _sums(self) -> Any:
        """The function without its intercept, by a rule that a later fit does not change."""
        if isinstance(fit := self._fits[0], PathFit):
            return partial(fit.sums, self._kernel, self._train)
        return partial(_means, self._posteriors)

    def predict(self, X: Any) -> Array:
        if isinstance(X, Functional):
            return X(self.function_)
        require_fitted(self)
        points = as_points(X, self.schema_, type(self).__name__)[0]
        with progress("Predicting"):
            return self._shaped(self._sums()(points) + self._offset()(points))

    def path(self, alphas: Any = None) -> Path:
        """The `norms` of the fits with `kernel_` and these `alphas`, and their leave-one-out mean square `errors`.

        Where one decomposition gives them all, the default is the whole path. Elsewhere each penalty takes a solve,
        the errors are estimates, and the default is nine penalties around `alpha_`.
        """
        require_fitted(self)
        require_rows_held(self, "path")
        asked = None if alphas is None else _as_penalties(alphas, "alphas")
        with progress("Following the path"):
            alphas, norms, errors = self._fitting.path(self._kernel, asked, float(np.median(self.alpha_)))
        return Path(alphas, self._shaped(norms), self._shaped(errors))

    def summary(self) -> str:
        """The kernel, penalty, intercept and solver, and how accurate any approximation is."""
        require_fitted(self)
        facts = {
            "Kernel": kernel_lines(self.kernel_),
            "Fixed": [", ".join(self._fixed)] * bool(self._fixed),
            "Penalty": [f"alpha = {show(self.alpha_, 4)}, {self._reason}"],
            "Intercept": [show(self.intercept_, 6)] * bool(self._trend.names),
            "Solver": self._describe_solver(),
        }
        census = self._census or Census(int(np.sum(self._rows.weights > 0)), len(self._train))
        return summarize(self, "Kernel ridge", counted_rows(census.rows, census.sites), facts)

    def _describe_solver(self) -> list[str]:
        if isinstance(fit := self._fits[0], PathFit):
            return [f"{'dense eigendecomposition' if fit.slopes is None else fit.solver.describe()}: exact"]
        worst = max(self._posteriors, key=lambda posterior: posterior.solution.error)
        sites, solution, solver = worst.sites, worst.solution, worst.solver
        raised = worst.noise * sites.share.min() < sites.jitter
        jitter = [f"the penalty was raised to {sites.jitter:.2g} for stability"] * bool(raised)
        if solver.exact:
            return [f"{solver.describe()}: exact", *jitter]
        error = f"{solution.error * solution.sds.max():.1g} (root mean square, in the target's units)"
        if not solution.method:
            return [solver.describe(), f"within about {error} of a richer approximation", *jitter]
        steps = f"{solution.iterations} iterations with {solution.method}"
        return [f"conjugate gradients, from {solver.describe()}", f"exact to {error}, after {steps}", *jitter]


def _as_penalties(values: Any, name: str) -> Array:
    alphas = np.atleast_1d(values)
    if alphas.dtype.kind not in "iuf" or alphas.ndim > 1 or not alphas.size or not (alphas < np.inf).all():
        raise ValueError(f"{name} must be a finite number or a list of them, not {values!r}. Leave it out to tune it.")
    if alphas.min() < 0:
        raise ValueError(f"{name} cannot be negative, but it is {alphas.min():g}.")
    return alphas.astype(float)


def _means(posteriors: list[Posterior], X: Array) -> Array:
    return np.hstack([posterior.mean(X, posterior.kernel) for posterior in posteriors])
