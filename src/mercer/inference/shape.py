"""Learn a kernel's shape, but not its size: the likelihood is that of s (K + α I), at the best s."""

from dataclasses import replace
from functools import reduce
from operator import mul

from mercer.inference.doubts import doubt_convergence
from mercer.inference.evidence import Evaluation, Scatter
from mercer.inference.learning import Learner, relearning
from mercer.inference.optimiser import Minimum
from mercer.inference.search import grow_kernel
from mercer.kernels import Constant, Kernel, Learn, Sum

_SIZE = "the size of the covariance"


def learn_shape(learner: Learner, kernel: Kernel, alpha: float | None) -> tuple[Kernel, float]:
    """The kernel with what it left out learned for this penalty, or along with the likeliest one, and the penalty."""
    found = _converged(_with_penalty(learner, alpha).learn(_sized(kernel)))
    size, *factors = vars(found.kernel)["parts"]
    return reduce(mul, factors), found.noise / size.variance if alpha is None else alpha


def grow_shape(learner: Learner, positions: list[int], alpha: float | None) -> tuple[Kernel, float]:
    """The same for the default kernel on the columns at `positions`, whose variances add up to 1."""
    found = _converged(grow_kernel(_with_penalty(learner, 0.0 if alpha == 0 else None), positions))
    terms = found.kernel.parts if isinstance(found.kernel, Sum) else [found.kernel]
    size = sum(next(term.leaves()).variance for term in terms)
    kernel = found.kernel.map_leaves(
        lambda leaf: leaf.having(variance=leaf.variance / size) if "variance" in leaf.learned else leaf
    )
    if not alpha:
        return kernel, found.noise / size
    # The length scales that suit a penalty are not those that suit the likeliest one.
    return learn_shape(learner, relearning(kernel, lambda name: name != "variance"), alpha)


def likely_penalty(learner: Learner, kernel: Kernel) -> float:
    """A quick estimate, for a kernel that leaves nothing out."""
    found = learner.first_fit(learner.coordinates(_sized(kernel)))[0].point
    return found.noise / next(found.kernel.leaves()).variance


def _sized(kernel: Kernel) -> Kernel:
    return Constant(variance=Learn(name=_SIZE)) * kernel


def _with_penalty(learner: Learner, alpha: float | None) -> Learner:
    if alpha is None:
        return learner
    sites, scatter = learner.sites, learner.scatter
    if alpha == 0:
        return replace(learner, noise=0.0, scatter=Scatter.none(sites.target_count))
    # The noise α s is the size itself, on rows whose weights are divided by α.
    sites, scatter = replace(sites, share=alpha * sites.share), replace(scatter, squares=scatter.squares / alpha)
    return replace(learner, sites=sites, scatter=scatter, noise=Learn(name=_SIZE))


def _converged(found: Minimum[Evaluation]) -> Evaluation:
    doubt_convergence(found.converged)
    return found.point
