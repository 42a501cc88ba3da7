"""Raw text messages into a support vector machine, against counts of the same character n-grams."""

import numpy as np

from benchmarks.data import read
from benchmarks.harness import case, check, compare, race, run, run_peer, timed

PEER_C, PEER_CACHE_MB = 10.0, 4000


def measure(model):
    messages = read("sms_spam.csv.gz")
    train, test = messages[messages.test == 0], messages[messages.test == 1]
    predicted, cost = timed(lambda: model.fit(list(train.text), train.label).predict(list(test.text)))
    return cost | {"error, %": 100 * np.mean(predicted != test.label)}


def mercer_strings(C):
    from mercer import SVC
    from mercer.kernels import Substring

    return measure(SVC(Substring(), C=C))


def sklearn_strings():
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_pipeline
    from sklearn.svm import SVC

    counts = TfidfVectorizer(analyzer="char", ngram_range=(1, 4), lowercase=False, use_idf=False)
    return measure(make_pipeline(counts, SVC(kernel="linear", C=PEER_C, cache_size=PEER_CACHE_MB)))


@case("svc-sms-tuned", C=None)
@case("svc-sms", C=PEER_C)
def spam(C):
    """The peer is always given its C, while `None` has Mercer choose one by cross-validation."""
    ours, peer = run(mercer_strings, C), run_peer("scikit-learn", sklearn_strings)
    yield from race(ours, peer, speedup=2 if C else 1)
    yield compare("error, %", ours, peer)
    yield check("test accuracy, %", 100 - ours["error, %"], at_least=98.5)
