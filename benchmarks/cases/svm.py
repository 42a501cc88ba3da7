"""Support vector machines with an RBF kernel of gamma = 1/d and C = 10, on standardised columns."""

import numpy as np
import pandas as pd

from benchmarks.data import Split, read, table
from benchmarks.harness import case, check, compare, race, run, run_peer, timed
from benchmarks.synthetic import friedman
from mercer.stats.scores import rmse

C, EPSILON, PEER_CACHE_MB = 10.0, 0.1, 4000
FRIEDMAN_MEDIAN = 14.4


def labelled(name):
    """A table with its categories one-hot, standardised on the training rows."""
    frame = read(f"{name}.csv.gz").drop(columns="original_test", errors="ignore")
    test, y = frame.pop("test").to_numpy(bool), pd.factorize(frame.pop("label"), sort=True)[0]
    X = pd.get_dummies(frame).to_numpy(float)
    X = X[:, np.ptp(X[~test], axis=0) > 0]
    X = (X - X[~test].mean(axis=0)) / X[~test].std(axis=0)
    return Split(np.ascontiguousarray(X[~test]), y[~test], np.ascontiguousarray(X[test]), y[test])


def split_of(data):
    """A table by name, or so many rows that say whether a noisy reading of Friedman's function is high."""
    if isinstance(data, str):
        return table(data, 36_000) if data == "kin40k" else labelled(data)
    X, y, X_test, y_test = friedman(data)
    return Split((X - 0.5) * 12**0.5, y > FRIEDMAN_MEDIAN, (X_test - 0.5) * 12**0.5, y_test > FRIEDMAN_MEDIAN)


def measure(library, data, settings):
    X, y, X_test, y_test = split_of(data)
    regression, given = data == "kin40k", settings(X.shape[1])
    model = library.SVR(C=C, epsilon=EPSILON, **given) if regression else library.SVC(C=C, **given)
    predicted, cost = timed(lambda: model.fit(X, y).predict(X_test))
    score = {"rmse": rmse(y_test, predicted)} if regression else {"error, %": 100 * np.mean(predicted != y_test)}
    return cost | score | {"predicted": predicted}


def mercer_svm(data):
    from mercer.kernels import RBF
    from mercer.models import svm

    return measure(svm, data, lambda width: {"kernel": RBF(lengthscale=np.sqrt(width / 2))})


def sklearn_svm(data):
    from sklearn import svm

    return measure(svm, data, lambda width: {"gamma": 1 / width, "cache_size": PEER_CACHE_MB})


def intelex_svm(data):
    from sklearnex import svm

    return measure(svm, data, lambda width: {"gamma": 1 / width, "cache_size": PEER_CACHE_MB})


def both_peers(data):
    """scikit-learn, whose answers are the reference, and the faster of it and its accelerated build."""
    peers = run_peer("scikit-learn", sklearn_svm, data), run_peer("scikit-learn-intelex", intelex_svm, data)
    return peers[0], min(filter(None, peers), key=lambda peer: peer["seconds"], default=None)


@case("svc-adult", data="adult")
@case("svc-magic", data="magic")
@case("svc-letter", data="letter")
def classify(data):
    ours, (reference, fastest) = run(mercer_svm, data), both_peers(data)
    yield from race(ours, fastest, speedup=3, most_mb=1500)
    yield compare("error, %", ours, fastest)
    if reference:
        same = 100 * np.mean(ours["predicted"] == reference["predicted"])
        yield check("labels the same as scikit-learn's, %", same, at_least=99.8)


@case("svr-kin40k")
def regress():
    ours, (reference, fastest) = run(mercer_svm, "kin40k"), both_peers("kin40k")
    yield from race(ours, fastest, speedup=3, most_mb=1500)
    yield compare("rmse", ours, fastest)
    if peer := reference or fastest:
        yield check(
            "largest difference from the peer", np.abs(ours["predicted"] - peer["predicted"]).max(), at_most=0.01
        )


@case("svc-million")
def million():
    """The peer gets a fifth of the rows. The test labels are free of noise, so all of the error is the fit's."""
    ours, peer = run(mercer_svm, 1_000_000), run_peer("scikit-learn-intelex, 200,000 rows", intelex_svm, 200_000)
    yield from race(ours, peer, speedup=1)
    yield compare("error, %", ours, peer, ratio_at_least=1)
