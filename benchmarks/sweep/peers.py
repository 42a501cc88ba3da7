"""Peers' set-ups that several jobs share. Each imports its own library, so that the others run without it."""

from functools import partial

import numpy as np

from benchmarks.sweep.registry import Side

DENSE_ROWS = 10_000  # beyond which a matrix of all pairs, and its copies, do not fit in memory

sklearn = partial(Side, "scikit-learn")
numpy = partial(Side, "NumPy and SciPy")
statsmodels = partial(Side, "statsmodels")
gstools = partial(Side, "GSTools")


def predicted(build, method="predict", **options):
    """The work of fitting the model `build(columns)`, and predicting at the test rows."""
    return lambda d: getattr(build(np.shape(d.X[:1])[-1]).fit(d.X, d.y), method)(d.X_test, **options)


def with_sd(build):
    return predicted(build, return_std=True)


def sklearn_gp(kernel):
    """It stores a matrix for each parameter. `kernel(columns)` is learned, with noise."""
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import WhiteKernel

    return sklearn(with_sd(lambda p: GaussianProcessRegressor(kernel(p) + WhiteKernel(0.1), normalize_y=True)), 2_000)


def gpboost_fit(X, y, cov_function="matern", nu=1.5, **settings):
    """Exact for few rows, where that is its faster way."""
    from gpboost import GPModel

    approximation = "vecchia" if len(X) > 500 else "none"
    model = GPModel(gp_coords=X, cov_function=cov_function, cov_fct_shape=nu, gp_approx=approximation, **settings)
    model.fit(y=y, X=np.ones((len(X), 1)))
    return model


def gpboost_predict(model, X):
    found = model.predict(gp_coords_pred=X, X_pred=np.ones((len(X), 1)), predict_var=True)
    return found["mu"], np.sqrt(found["var"])


def gpboost(before=lambda d: d, after=lambda prediction: prediction, **settings):
    def run(d):
        d = before(d)
        return after(gpboost_predict(gpboost_fit(d.X, d.y, **settings), d.X_test))

    return Side("GPBoost", run)


def celerite(term, start):
    """`term(terms, *parameters)` is learned from `start`, with noise. Means only, as each variance costs a pass."""

    def run(d):
        from celerite2 import GaussianProcess, terms
        from scipy.optimize import minimize

        def model(logs):
            noise_sd, *parameters = np.exp(logs)
            return GaussianProcess(term(terms, *parameters), d.X[:, 0], mean=d.y.mean(), yerr=noise_sd)

        logs = np.log([np.diff(d.y).std() / 2, *start])
        bounds = logs[:, None] + [-7, 7]
        best = minimize(lambda logs: -model(logs).log_likelihood(d.y) / len(d.y), logs, bounds=bounds)
        return model(best.x).predict(d.y, d.X_test[:, 0])

    return Side("celerite2", run)


def svms(name, work=predicted, most_rows=100_000, **settings):
    """scikit-learn's machine of this name and its accelerated build, with an RBF kernel of gamma 1/columns."""
    from importlib import import_module

    def side(library, module):
        build = lambda p: getattr(import_module(module), name)(gamma=1 / p, cache_size=2000, **settings)  # noqa: E731
        return Side(library, work(build), most_rows)

    plain = side("scikit-learn", "sklearn.svm")
    return [plain] if name == "OneClassSVM" else [plain, side("scikit-learn-intelex", "sklearnex.svm")]


def gstools_matern(nu, lengthscale, dim=2):
    import gstools
    import gstools_core  # noqa: F401  (its quicker back end, which it takes when that is installed)

    # GSTools scales distance by √ν where Mercer does by √(2ν).
    return gstools.Matern(dim=dim, nu=nu, len_scale=lengthscale / np.sqrt(2))
