"""The kernels on objects, against their definitions."""

import itertools
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from reference import assert_close, differences
from scipy.spatial.distance import cdist
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics.pairwise import chi2_kernel

from mercer import mmd_test
from mercer.engine.blocks import Blocks
from mercer.inference.coordinates import Coordinates
from mercer.kernels import RBF, Categorical, ChiSquared, Learn, MeanEmbedding, Patch, Subsequence, Substring, parse
from mercer.kernels.base import read_points
from mercer.kernels.parameters import Clues

pytestmark = pytest.mark.filterwarnings("error")


def strings(rng, count, longest=12):
    return ["".join(rng.choice(list("abcé😀"), size)) for size in rng.integers(longest + 1, size=count)]


def samples(rng, count):
    return [rng.normal(rng.normal(), size=(size, 2)) for size in rng.integers(1, 40, size=count)]


def images(rng, count):
    return [rng.random((*rng.integers(5, 8, size=2), 2)) for _ in range(count)]


def labels(rng, count):
    return pd.DataFrame({"soil": rng.choice(["clay", "sand", "peat"], count), "use": rng.choice(list("ab"), count)})


def histograms(rng, count):
    return rng.poisson(1.0, (count, 4))


def unit_diagonal(matrix):
    return matrix / np.sqrt(np.outer(matrix.diagonal(), matrix.diagonal()))


@pytest.mark.parametrize("count", [6, 300])
@pytest.mark.parametrize("length", [(1, 4), (3, 3)])
def test_substrings_are_counted_as_by_scikit_learn(length, count, rng):
    texts = strings(rng, count)
    counts = CountVectorizer(analyzer="char", ngram_range=length, lowercase=False).fit_transform(texts)
    assert np.array_equal(Substring(length=length, normalize=False)(texts), (counts @ counts.T).toarray())


def test_normalised_substrings_give_each_length_an_equal_say(rng):
    texts = [text + "abc" for text in strings(rng, 12)]
    each = [unit_diagonal(Substring(length=length, normalize=False)(texts)) for length in (1, 2, 3)]
    assert_close(Substring(length=(1, 3))(texts), np.mean(each, axis=0), 1e-14)


@pytest.mark.parametrize("kernel", [Substring(length=2), Subsequence()], ids=repr)
def test_strings_that_are_too_short_are_like_one_another_alone(kernel):
    assert_close(kernel(["", "a", "aa"]), [[1, 1, 0], [1, 1, 0], [0, 0, 1]], 1e-14)


@pytest.mark.parametrize("kind", [Substring, Subsequence])
def test_words_are_symbols_like_letters(kind):
    expected = kind()(["abc", "acb", "bcd"])
    lists = [["the", "cat", "sat"], ["the", "sat", "cat"], ["cat", "sat", "down"]]
    assert_close(kind()(lists), expected, 1e-14)
    assert_close(kind(words=True)(["The cat sat.", "the sat, cat", "Cat sat down!"]), expected, 1e-14)


@pytest.mark.parametrize("length", [1, 2, 3])
def test_subsequences_match_their_enumeration(length, rng):
    def features(text):
        found = Counter()
        for places in itertools.combinations(range(len(text)), length):
            found[tuple(text[at] for at in places)] += 0.7 ** (places[-1] - places[0] + 1 - length)
        return found

    texts = strings(rng, 25)
    each = [features(text) for text in texts]
    expected = [[sum(value * other[key] for key, value in one.items()) for other in each] for one in each]
    assert_close(Subsequence(length=length, decay=0.7, normalize=False)(texts), expected, 1e-13)


def test_cat_and_car_are_as_lodhi_et_al_have_them():
    assert Subsequence(decay=0.3)(["cat"], ["car"]).item() == pytest.approx(1 / (2 + 0.3**2))


def test_mean_embeddings_are_means_of_the_gaussian_kernel(rng):
    X = samples(rng, 8)
    expected = np.array([[RBF(lengthscale=0.8)(p, q).mean() for q in X] for p in X])
    assert_close(MeanEmbedding(lengthscale=0.8)(X), expected, 1e-12)
    assert_close(MeanEmbedding(lengthscale=0.8, normalize=True)(X), unit_diagonal(expected), 1e-12)


def test_the_distance_of_embeddings_is_the_norm_of_the_witness(rng):
    P, Q = rng.normal(size=30), rng.normal(1, size=20)
    witness = mmd_test(P, Q, kernel=RBF(lengthscale=2), n_permutations=1).witness
    assert [1, -1] @ MeanEmbedding(lengthscale=2)([P, Q]) @ [1, -1] == pytest.approx(witness.norm() ** 2)


@pytest.mark.parametrize("stride", [1, 2])
def test_patches_are_compared_wherever_they_lie(stride, rng):
    def patches(image):
        corners = itertools.product(*(range(0, side - 2, stride) for side in image.shape[:2]))
        return [image[i : i + 3, j : j + 3].ravel() for i, j in corners]

    X = images(rng, 5)
    expected = [[np.exp(-cdist(patches(x), patches(y), "sqeuclidean") / 8).mean() for y in X] for x in X]
    assert_close(Patch(size=3, stride=stride, lengthscale=2, normalize=False)(X), expected, 1e-12)


def test_a_shape_may_move_across_a_plain_background(rng):
    image = np.pad(rng.random((3, 3)), 4)
    assert Patch(size=3)([image], [np.roll(image, (1, -2), (0, 1))]).item() == pytest.approx(1)


@pytest.mark.parametrize("count", [10, 310])
def test_chi_squared_is_scikit_learn_s(count, rng):
    X = histograms(rng, count) + np.eye(4)[0]
    assert_close(ChiSquared(lengthscale=2, normalize=False)(X), chi2_kernel(X, gamma=1 / 8), 1e-12)
    expected = chi2_kernel(X / X.sum(axis=1, keepdims=True), gamma=1 / 2)
    assert_close(ChiSquared()(X), expected, 1e-12)
    assert_close(ChiSquared()(pd.DataFrame({"counts": list(X)})), expected, 1e-12)


@pytest.mark.parametrize("count", [10, 310])
def test_categorical_is_rbf_on_one_hot_columns(count, rng):
    X = labels(rng, count)
    expected = RBF()(np.hstack([pd.get_dummies(X.soil) / 0.7, pd.get_dummies(X.use) / 2]))
    assert_close(Categorical(lengthscale=[0.7, 2])(X), expected, 1e-12)
    assert_close(Categorical(lengthscale=[0.7, 2])(X.apply(lambda one: pd.factorize(one)[0] + 2**40)), expected, 1e-12)


@pytest.mark.parametrize(
    ("kernel", "make"),
    [
        (Substring(), strings),
        (Subsequence(decay=None), strings),
        (Subsequence(length=3, decay=Learn(0.3), normalize=False) * Substring(length=1), strings),
        (MeanEmbedding(), samples),
        (Patch(size=4), images),
        (ChiSquared(), histograms),
        (Categorical(), labels),
        (Categorical(lengthscale=Learn(2)) ** 2, labels),
    ],
    ids=lambda one: getattr(one, "__name__", repr(one)),
)
def test_matrix_diagonal_blocks_and_pullback_agree(kernel, make, rng):
    X = make(rng, 20)
    matrix, weights = kernel(X), rng.standard_normal((20, 20))
    assert np.linalg.eigvalsh(matrix)[0] > -1e-12 * matrix.max() and parse(repr(kernel)) == kernel
    assert_close(kernel.diag(X), matrix.diagonal(), 1e-13)
    assert_close(kernel(X[:3], X[5:]), matrix[:3, 5:], 1e-13)

    points, schema = read_points(X, kernel)
    coordinates = Coordinates(*kernel.bind(schema, points).guess(Clues(points, np.zeros(20)), 1.0), 1.0)
    guessed = coordinates.at(np.zeros(coordinates.size))[0]
    pulled = guessed.gram(points, points).pullback(lambda rows, columns: weights[rows, columns])
    expected = differences(lambda step: np.sum(weights * coordinates.at(step)[0].gram(points).dense()), len(pulled))
    assert_close(pulled, expected, 2e-6)

    members, (i, j) = np.array([range(6), range(10, 16)], np.int32), np.tril_indices(6)
    blocks = Blocks(guessed.embed(points), members)
    expected = guessed.gram(points).dense()[members[:, i], members[:, j]]
    assert_close(blocks.from_lanes(guessed.values(blocks)), expected, 1e-12)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Substring(length=(3, 2))", "shortest, longest"),
        ("Subsequence(length=0)", "positive whole number"),
        ("Subsequence(decay=2)", "at most 1"),
        ("Patch(stride=0)", "stride of Patch"),
        ("Patch()(np.ones((4, 64)))", r"shape \(64,\). Reshape"),
        ("MeanEmbedding()([np.ones((3, 2)), np.ones(3)])", "1 and 2 numbers"),
        ("MeanEmbedding()([np.ones((3, 2))], [np.ones(3)])", "2 and of 1 coordinates"),
        ("MeanEmbedding()([[1, 2], []])", "none of them empty, but row 1"),
        ("MeanEmbedding()([[1, np.nan]])", "finite numbers"),
        ("ChiSquared()([[1, -1]])", "cannot be negative"),
        ("ChiSquared()([[1, 2], [1, 2, 3]])", "same bins"),
        ("Substring()('one text')", "Put a single one in a list"),
        ("Substring()(['a', 3])", "must hold strings, but row 1 is 3"),
        ("Substring()(['a', None])", r"missing value\) at row 1"),
        ("Substring()(np.eye(2))", "holds arrays, which needs MeanEmbedding"),
        ("Substring()(pd.DataFrame({'a': ['x'], 'b': ['y']}))", "one column, not 'a', 'b'"),
        ("RBF()(['a', 'b'])", "holds text, which needs Categorical"),
        ("RBF()(pd.DataFrame({'a': [1], 'b': ['y']}))", "No part of the kernel acts on column 'b'"),
        ("Categorical()(pd.DataFrame({'a': [1], 'b': ['y']}))", "column 'a', which holds numbers"),
    ],
)
def test_bad_input_is_named(text, message):
    with pytest.raises(ValueError, match=message):
        eval(text)
