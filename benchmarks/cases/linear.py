"""Linear models against statsmodels, and lines with errors in both variables against ODRPACK."""

import tracemalloc

import numpy as np

from benchmarks.harness import case, check, race, run, run_peer, timed


def regression(rows, columns):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns))
    return X, X @ rng.normal(size=columns) / np.sqrt(columns) + rng.normal(size=rows)


def noisy_line(rows):
    rng = np.random.default_rng(0)
    truth, (x_noise, y_noise) = rng.uniform(0, 10, rows), rng.uniform(0.05, 0.5, (2, rows))
    return rng.normal(truth, np.sqrt(x_noise)), rng.normal(1 + 2 * truth, np.sqrt(y_noise)), x_noise, y_noise


def figures(fit, rows):
    """Time `fit`, which gives coefficients and standard errors. Small fits are timed in batches."""
    batch = max(1, 2000 // rows)
    results, cost = timed(lambda: [fit() for _ in range(batch)])
    return cost | {"seconds": cost["seconds"] / batch, "coefficients": results[0][0], "errors": results[0][1]}


def inference(model):
    return np.append(model.intercept_, model.coef_), model.standard_errors_


def mercer_ols(rows, columns):
    from mercer import LinearModel

    X, y = regression(rows, columns)
    result = figures(lambda: inference(LinearModel().fit(X, y)), rows)
    tracemalloc.start()
    LinearModel().fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return result | {"extra memory": peak / X.nbytes}


def statsmodels_ols(rows, columns):
    import statsmodels.api as sm

    X, y = regression(rows, columns)
    X = sm.add_constant(X)

    def fit(method):
        result = sm.OLS(y, X, hasconst=True).fit(method)
        return result.params, result.bse

    tries = [figures(lambda method=method: fit(method), rows) for method in ("qr", "pinv")]
    return min(tries, key=lambda tried: tried["seconds"])


def mercer_logistic(rows, columns):
    from mercer import LinearModel, likelihoods

    X, y = regression(rows, columns)
    return figures(lambda: inference(LinearModel(likelihood=likelihoods.Bernoulli()).fit(X, y > 0)), rows)


def statsmodels_logistic(rows, columns):
    import statsmodels.api as sm

    X, y = regression(rows, columns)
    X = sm.add_constant(X)

    def fit():
        result = sm.Logit(y > 0, X).fit(disp=False)
        return result.params, result.bse

    return figures(fit, rows)


def correlated_regression(rows):
    """Noisy waves over scattered places, whose coordinates follow three explanatory columns."""
    X, y = regression(rows, 3)
    places = np.random.default_rng(1).uniform(size=(rows, 2))
    return np.hstack([X, places]), y + np.sin(9 * places).sum(axis=1)


def mercer_gls(rows):
    from mercer import LinearModel
    from mercer.kernels import Matern

    X, y = correlated_regression(rows)
    kernel = Matern(nu=0.5, lengthscale=0.2, variance=1, columns=[3, 4])
    return figures(lambda: inference(LinearModel("~ x0 + x1 + x2", kernel=kernel, noise=1).fit(X, y)), rows)


def statsmodels_gls(rows):
    import statsmodels.api as sm
    from scipy.spatial.distance import cdist

    X, y = correlated_regression(rows)

    def fit():
        covariance = np.exp(cdist(X[:, 3:], X[:, 3:]) / -0.2) + np.eye(rows)
        result = sm.GLS(y, sm.add_constant(X[:, :3]), covariance).fit()
        return result.params, result.bse

    return figures(fit, rows)


def mercer_line(rows):
    from mercer import MeasurementErrorModel

    x, y, x_noise, y_noise = noisy_line(rows)
    model = MeasurementErrorModel()
    return figures(lambda: inference(model.fit(x[:, None], y, x_noise=x_noise, y_noise=y_noise)), rows)


def odrpack_line(rows):
    from odrpack import odr_fit

    x, y, x_noise, y_noise = noisy_line(rows)

    def fit():
        result = odr_fit(
            lambda x, beta: beta[0] + beta[1] * x,
            x,
            y,
            np.polyfit(x, y, 1)[::-1],
            weight_x=1 / x_noise,
            weight_y=1 / y_noise,
            jac_beta=lambda x, beta: np.array([np.ones_like(x), x]),
            jac_x=lambda x, beta: np.full_like(x, beta[1]),
        )
        return result.beta, result.sd_beta

    return figures(fit, rows)


def raced(ours, peer, speedup):
    yield from race(ours, peer, speedup=speedup)
    if peer:
        difference = np.abs(ours["coefficients"] - peer["coefficients"]) / ours["errors"]
        yield check("largest difference, in standard errors", difference.max(), at_most=0.01)


@case("linear-100x3", 100, 3, speedup=2)
@case("linear-10000x10", 10_000, 10, speedup=2)
@case("linear-1000000x50", 1_000_000, 50, speedup=5)
def least_squares(rows, columns, speedup):
    ours = run(mercer_ols, rows, columns)
    yield from raced(ours, run_peer("statsmodels", statsmodels_ols, rows, columns), speedup)
    if rows >= 1_000_000:
        yield check("extra memory, in copies of X", ours["extra memory"], at_most=0.25)


@case("linear-logistic-100x3", 100, 3)
@case("linear-logistic-100000x20", 100_000, 20)
def logistic(rows, columns):
    peer = run_peer("statsmodels", statsmodels_logistic, rows, columns)
    yield from raced(run(mercer_logistic, rows, columns), peer, speedup=2)


@case("linear-correlated-5000", 5_000)
def generalised_least_squares(rows):
    yield from raced(run(mercer_gls, rows), run_peer("statsmodels", statsmodels_gls, rows), speedup=2)


@case("linear-noisy-inputs-100", 100, speedup=2)
@case("linear-noisy-inputs-100000", 100_000, speedup=5)
def errors_in_variables(rows, speedup):
    yield from raced(run(mercer_line, rows), run_peer("odrpack", odrpack_line, rows), speedup)
