"""The CUDA back end. These cases are skipped where there is no GPU."""

from time import perf_counter

import numpy as np

from benchmarks.data import table
from benchmarks.harness import Unavailable, case, check, compare, run, run_peer, timed
from mercer.stats.scores import scores

KIN40K_ROWS = 36_000  # all that are not held out
EQUAL_ERROR = 0.99


def require_card():
    from mercer.engine.backend import MissingBackend, using

    try:
        with using("cuda"):
            pass
    except MissingBackend as reason:
        raise Unavailable("there is no GPU, or no cuda extra") from reason


def warm(work):
    """`timed`, after a first run that pays for compiling and for starting the GPU's libraries."""
    start = perf_counter()
    work()
    first = perf_counter() - start
    outcome, cost = timed(work)
    return outcome, cost | {"seconds, first run": first}


def mercer_product(rows, dtype):
    from mercer.kernels import RBF

    require_card()
    rng = np.random.default_rng(0)
    X, Y, v = rng.normal(size=(rows, 3)), rng.normal(size=(rows, 3)), rng.normal(size=rows)
    product, cost = warm(lambda: RBF().matvec(X, Y, v, dtype=dtype, backend="cuda"))
    exact = RBF().matvec(X[::5000], Y, v)
    return cost | {"error": np.linalg.norm(product[::5000] - exact) / np.linalg.norm(exact)}


@case("gpu-rbf-product-float32", np.float32, at_least=1.5, error=1e-5)
@case("gpu-rbf-product-float64", np.float64, at_least=None, error=1e-11)
def rbf_product(dtype, at_least, error, rows=1_000_000):
    ours = run(mercer_product, rows, dtype)
    yield compare("seconds", ours)
    yield compare("seconds, first run", ours)
    yield check("10¹² pairs a second", rows**2 / ours["seconds"] / 1e12, at_least=at_least)
    yield check("relative error against the CPU", ours["error"], at_most=error)


def mercer_gp(dense):
    from mercer import GPRegressor, kernels, solvers

    require_card()
    X, y, X_test, y_test = table("kin40k", KIN40K_ROWS)
    gp = GPRegressor(kernels.Matern(nu=1.5), solver=solvers.Dense() if dense else "auto", backend="cuda")
    (mean, sd), cost = warm(lambda: gp.fit(X, y).predict(X_test, return_std=True))
    assert gp.solver_.exact
    return cost | scores(y_test, mean, sd)


def gpytorch_gp(recipe):
    """The same model in single precision, by conjugate gradients, with Lanczos variances.

    The "tutorial" recipe is 50 steps of Adam on all the rows. The "pretrained" one is that of Wang et al. (2019):
    10 steps of L-BFGS and 10 of Adam on 10,000 rows, and then 3 of Adam on all.
    """
    import gpytorch
    import torch
    from gpytorch.kernels import MaternKernel, ScaleKernel

    split = table("kin40k", KIN40K_ROWS)
    X, y, X_test, _ = (torch.tensor(part, dtype=torch.float32, device="cuda") for part in split)

    class Model(gpytorch.models.ExactGP):
        def __init__(self):
            super().__init__(X, y, gpytorch.likelihoods.GaussianLikelihood())
            self.mean = gpytorch.means.ConstantMean()
            self.kernel = ScaleKernel(MaternKernel(nu=1.5, ard_num_dims=X.shape[1]))

        def forward(self, points):
            return gpytorch.distributions.MultivariateNormal(self.mean(points), self.kernel(points))

    def train(model, rows, optimiser, steps):
        model.set_train_data(X[:rows], y[:rows], strict=False)
        objective = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)

        def loss():
            optimiser.zero_grad()
            value = -objective(model(X[:rows]), y[:rows])
            value.backward()
            return value

        for _ in range(steps):
            optimiser.step(loss)

    def work():
        torch.manual_seed(0)
        model = Model().cuda()
        adam = torch.optim.Adam(model.parameters(), lr=0.1)
        if recipe == "pretrained":
            train(model, 10_000, torch.optim.LBFGS(model.parameters(), max_iter=10, line_search_fn="strong_wolfe"), 1)
            train(model, 10_000, adam, 10)
        train(model, len(X), adam, 3 if recipe == "pretrained" else 50)
        with torch.no_grad(), gpytorch.settings.fast_pred_var():
            prediction = model.likelihood(model.eval()(X_test))
            return prediction.mean.cpu().numpy(), prediction.stddev.cpu().numpy()

    with gpytorch.settings.max_preconditioner_size(100):
        (mean, sd), cost = warm(work)
    return cost | scores(split.y_test, mean, sd)


@case("gpu-kin40k-auto", dense=False, speedup=3)
@case("gpu-kin40k-dense", dense=True, speedup=None)
def exact_gp(dense, speedup):
    """Both predict exactly. With `Dense()`, every step of learning is on the exact likelihood too."""
    ours = run(mercer_gp, dense)
    for recipe in ("tutorial", "pretrained"):
        peer = run_peer(f"GPyTorch, {recipe}", gpytorch_gp, recipe)
        yield compare("seconds", ours, peer, ratio_at_least=speedup)
        yield compare("seconds, first run", ours, peer)
        yield compare("rmse", ours, peer, ratio_at_least=EQUAL_ERROR)
        yield compare("crps", ours, peer)
