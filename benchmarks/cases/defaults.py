"""Right by default: models with no arguments on raw frames, against scikit-learn's tuned on prepared columns.

Each row is held out once, in the same folds for both sides, so the sampling error of their difference is known. The
mean of scikit-learn's Gaussian process is that of its kernel ridge, so one grid search is the peer of both.
"""

from time import process_time

import numpy as np

from benchmarks import real_sets
from benchmarks.harness import case, check, compare, run, run_peer

FOLDS, INNER_FOLDS = 3, 5
GAMMAS = 4.0 ** np.arange(-4, 3)  # over the number of columns
ALPHAS, CS = 10.0 ** np.arange(-5, 2), 10.0 ** np.arange(-1, 4)


def held_out(table, classify, predict):
    """Figures from `predict(X, y, X_new)`, which gives predictions and perhaps their sds."""
    X, y = table.load()
    folds, losses, covered, start = np.arange(len(y)) % FOLDS, np.empty(len(y)), np.zeros(len(y)), process_time()
    for held in (folds == fold for fold in range(FOLDS)):
        guess, sd = predict(X[~held], y[~held], X[held])
        losses[held] = guess != y[held] if classify else (guess - y[held]) ** 2
        if sd is not None:
            covered[held] = abs(guess - y[held]) < 1.96 * sd
    return {"losses": losses, "coverage": covered.mean(), "cpu_seconds": process_time() - start}


def mercer_side(model, tables):
    import mercer

    def predict(X, y, X_new):
        fitted = getattr(mercer, model)().fit(X, y)
        return fitted.predict(X_new, return_std=True) if model == "GPRegressor" else (fitted.predict(X_new), None)

    return [held_out(table, model == "SVC", predict) for table in tables]


def sklearn_side(table, classify):
    from sklearn.compose import make_column_transformer
    from sklearn.kernel_ridge import KernelRidge
    from sklearn.model_selection import GridSearchCV
    from sklearn.preprocessing import OneHotEncoder, StandardScaler
    from sklearn.svm import SVC

    def predict(X, y, X_new):
        encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
        prepare = make_column_transformer((StandardScaler(), list(X.select_dtypes(float))), remainder=encoder)
        points, new, gammas = prepare.fit_transform(X), prepare.transform(X_new), GAMMAS / X.shape[1]
        if classify:
            return GridSearchCV(SVC(), {"gamma": gammas, "C": CS}, cv=INNER_FOLDS).fit(points, y).predict(new), None
        grid = {"gamma": gammas, "alpha": ALPHAS}
        search = GridSearchCV(KernelRidge(kernel="rbf"), grid, scoring="neg_mean_squared_error", cv=INNER_FOLDS)
        return search.fit(points, y - y.mean()).predict(new) + y.mean(), None

    return held_out(table, classify, predict)


def loss_ratios(ours, theirs, classify):
    """Our error rate or RMSE over the peer's, and the same less two standard errors."""
    excess = ours["losses"] - theirs["losses"]
    excesses = excess.mean() - np.array([0, 2]) * excess.std() / np.sqrt(len(excess))
    return np.maximum(1 + excesses / theirs["losses"].mean(), 0) ** (1 if classify else 0.5)


@case("defaults-open-gp", "GPRegressor", real_sets.REGRESSION)
@case("defaults-open-ridge", "KernelRidge", real_sets.REGRESSION)
@case("defaults-open-svc", "SVC", real_sets.CLASSIFICATION)
@case("defaults-blind-gp", "GPRegressor", real_sets.BLIND_REGRESSION)
@case("defaults-blind-ridge", "KernelRidge", real_sets.BLIND_REGRESSION)
@case("defaults-blind-svc", "SVC", real_sets.BLIND_CLASSIFICATION)
def defaults(model, tables):
    classify, results = model == "SVC", run(mercer_side, model, tables)
    peers = [run_peer("scikit-learn", sklearn_side, table, classify) for table in tables]
    for table, *sides in zip(tables, results, peers, strict=True):
        measure, power = (f"{table}: error rate", 1) if classify else (f"{table}: rmse", 0.5)
        yield compare(measure, *(side | {measure: side["losses"].mean() ** power} for side in sides if side))
        if model == "GPRegressor":
            yield check(f"{table}: coverage", sides[0]["coverage"], at_least=0.9, at_most=0.98)
    totals = [
        one[0] | {"cpu_seconds": sum(side["cpu_seconds"] for side in one)} for one in (results, peers) if all(one)
    ]
    yield compare("cpu_seconds", *totals, ratio_at_least=2)
    if all(peers):
        ratios, least = np.transpose([loss_ratios(*sides, classify) for sides in zip(results, peers, strict=True)])
        yield check("sets matched or beaten, within sampling error", np.sum(least <= 1), at_least=0.85 * len(tables))
        yield check("sets beaten outright", np.sum(ratios < 1))
        yield check("error over the peer's, median", np.median(ratios))
        yield check("sets over 10 % worse, as measured", np.sum(ratios > 1.1))
        yield check(f"worst ratio, as measured: {tables[ratios.argmax()]}", ratios.max())
        yield check(f"worst ratio, less sampling error: {tables[least.argmax()]}", least.max(), at_most=1.1)
