"""Fits small enough for dense algebra, where each side should reach the same optimum."""

import numpy as np

from benchmarks.common import timed_gp
from benchmarks.data import Split, read, table
from benchmarks.exact import log_likelihood
from benchmarks.harness import case, check, compare, race, run, run_peer, timed
from mercer.stats.scores import rmse

LIKELIHOOD_TOLERANCE = 0.01  # optimisers stop a little short of the top


def kin40k():
    return table("kin40k", 2_000)


def mauna_loa():
    """Monthly CO₂ less its mean, to be predicted at the same months."""
    record = read("mauna_loa_co2.csv")
    X, y = record[["decimal_year"]].to_numpy(), (record.co2 - record.co2.mean()).to_numpy()
    return Split(X, y, X, y)


def meuse():
    """Standardised log zinc, at coordinates in km, to be predicted at the same sites."""
    soil = read("meuse.csv")
    X, y = soil[["x", "y"]].to_numpy() / 1000, np.log(soil.zinc.to_numpy())
    y = (y - y.mean()) / y.std()
    return Split(X, y, X, y)


def mercer_matern(load):
    from mercer.kernels import Matern

    return _mercer(Matern(nu=1.5), load())


def mercer_mauna_loa():
    from mercer.kernels import RBF, Periodic, RationalQuadratic

    return _mercer(RBF() + RBF() * Periodic(period=1.0) + RationalQuadratic() + RBF(), mauna_loa())


def sklearn_matern(load):
    from sklearn.gaussian_process.kernels import Matern, WhiteKernel

    split = load()
    return _sklearn(1.0 * Matern(np.ones(split.X.shape[1]), nu=1.5) + WhiteKernel(0.1), split)


def sklearn_mauna_loa():
    """The kernel and the starting values of scikit-learn's own example."""
    from sklearn.gaussian_process.kernels import RBF, ExpSineSquared, RationalQuadratic, WhiteKernel

    seasons = 2.0**2 * RBF(100.0) * ExpSineSquared(periodicity_bounds="fixed")
    short_term = 0.5**2 * RationalQuadratic() + 0.1**2 * RBF(0.1)
    return _sklearn(50.0**2 * RBF(50.0) + seasons + short_term + WhiteKernel(0.1**2), mauna_loa())


def gpytorch_matern(load):
    import gpytorch
    import torch
    from gpytorch.kernels import MaternKernel, ScaleKernel

    split = load()
    X, y, X_test, _ = map(torch.tensor, split)

    def positive():  # logarithms take fewer steps than the default softplus
        return gpytorch.constraints.GreaterThan(1e-5, transform=torch.exp, inv_transform=torch.log)

    class Model(gpytorch.models.ExactGP):
        def __init__(self):
            super().__init__(X, y, gpytorch.likelihoods.GaussianLikelihood(noise_constraint=positive()))
            matern = MaternKernel(nu=1.5, ard_num_dims=X.shape[1], lengthscale_constraint=positive())
            self.kernel = ScaleKernel(matern, outputscale_constraint=positive())
            self.likelihood.noise = 0.1

        def forward(self, points):
            return gpytorch.distributions.MultivariateNormal(points.new_zeros(len(points)), self.kernel(points))

    def work():
        model = Model().double()
        objective = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
        optimiser = torch.optim.LBFGS(
            model.parameters(), max_iter=100, tolerance_change=1e-6, line_search_fn="strong_wolfe"
        )

        def loss():
            optimiser.zero_grad()
            value = -objective(model(X), y)
            value.backward()
            return value

        optimiser.step(loss)
        with torch.no_grad():
            prediction = model.likelihood(model.eval()(X_test))
            return model, prediction.mean, prediction.stddev

    with (
        gpytorch.settings.max_cholesky_size(len(X)),
        gpytorch.settings.fast_computations(False, False, False),
    ):
        (model, mean, _), cost = timed(work)
    covariance = model.likelihood(model.forward(X)).covariance_matrix.detach().numpy()
    return cost | {
        "rmse": rmse(split.y_test, mean.numpy()),
        "log likelihood": log_likelihood(covariance, split.y),
    }


@case("exact-kin40k")
def per_column_matern():
    ours = run(mercer_matern, kin40k)
    peers = run_peer("GPyTorch", gpytorch_matern, kin40k), run_peer("scikit-learn", sklearn_matern, kin40k)
    yield from _race_to_optimum(ours, peers, speedup=8)
    yield compare("rmse", ours, peers[0])


@case("exact-mauna-loa")
def composite_kernel():
    yield from _race_to_optimum(run(mercer_mauna_loa), [run_peer("scikit-learn", sklearn_mauna_loa)], speedup=8)


@case("exact-meuse")
def tiny_map():
    ours, peer = run(mercer_matern, meuse), run_peer("scikit-learn", sklearn_matern, meuse)
    yield from _race_to_optimum(ours, [peer], speedup=1)


def _race_to_optimum(ours, peers, speedup):
    """Against the fastest peer's time, and every peer's likelihood."""
    peers = [peer for peer in peers if peer]
    yield from race(ours, min(peers, key=lambda peer: peer["seconds"], default=None), speedup=speedup)
    yield compare("log likelihood", ours)
    for peer in peers:
        gain = ours["log likelihood"] - peer["log likelihood"]
        yield check(f"its gain over {peer['name']}", gain, at_least=-LIKELIHOOD_TOLERANCE)


def _mercer(kernel, split):
    from mercer import GPRegressor

    gp = GPRegressor(kernel, trend=0.0)
    figures = timed_gp(gp, split)
    covariance = gp.kernel_(split.X) + gp.noise_ * np.eye(len(split.X))
    return figures | {"log likelihood": log_likelihood(covariance, split.y)}


def _sklearn(kernel, split):
    from sklearn.gaussian_process import GaussianProcessRegressor

    gp = GaussianProcessRegressor(kernel)
    return timed_gp(gp, split) | {"log likelihood": log_likelihood(gp.kernel_(split.X), split.y)}
