import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.sparse.linalg import eigsh
from sklearn import decomposition
from sklearn.utils.estimator_checks import check_estimator
from threadpoolctl import threadpool_limits

from mercer import KernelPCA, MercerWarning, load, save
from mercer.kernels import RBF, Linear, Matern, Polynomial, Radial
from mercer.solvers import components
from mercer.spaces import RKHS, covariance, second_moment


def cloud(rows, columns=3, seed=0):
    return np.random.default_rng(seed).standard_normal((rows, columns)) * np.linspace(1, 0.4, columns)


@pytest.fixture
def streaming(monkeypatch):
    """The route for very many rows, at a size that can be checked."""
    limits = {"_MOST_EXACT_ROWS": 1000, "_MOST_ROWS_OF_LAST_RESORT": 1000, "_PROBE_ROWS": 800}
    limits |= {"_FEW_CENTRES": 20, "_CENTRES": 300, "_MORE_CENTRES": 100}
    for name, value in limits.items():
        monkeypatch.setattr(components, name, value)


def test_estimator_checks():
    check_estimator(KernelPCA())


@pytest.mark.parametrize(("rows", "method"), [(150, "dense"), (700, "exact products")])
@pytest.mark.parametrize(
    ("kernel", "theirs"),
    [
        (RBF(lengthscale=1.0), {"kernel": "rbf", "gamma": 0.5}),
        (RBF(lengthscale=0.1), {"kernel": "rbf", "gamma": 50}),
        (Polynomial(degree=3, offset=1.0), {"kernel": "poly", "gamma": 1, "degree": 3}),
    ],
)
def test_it_gives_scikit_learns_answer(rows, method, kernel, theirs):
    X, new = cloud(rows), cloud(20, seed=1)
    ours, peer = KernelPCA(kernel, n_components=4), decomposition.KernelPCA(4, random_state=0, **theirs)
    scores, expected = ours.fit_transform(X), peer.fit_transform(X)
    assert ours.solver_ == method
    np.testing.assert_allclose(ours.eigenvalues_, peer.eigenvalues_, rtol=1e-9)
    np.testing.assert_allclose(scores, expected, atol=1e-5 * np.abs(expected).max())
    np.testing.assert_allclose(ours.transform(new), peer.transform(new), atol=1e-5 * np.abs(expected).max())
    np.testing.assert_allclose(ours.transform(X), scores, atol=1e-9 * np.abs(expected).max())


@pytest.mark.parametrize("rows", [100, 800])
@pytest.mark.parametrize("center", [True, False])
def test_components_are_orthonormal_eigenfunctions(rows, center):
    X = cloud(rows)
    pca = KernelPCA(Matern(), n_components=3, center=center).fit(X)
    operator = (covariance if center else second_moment)(pca.kernel_, X)
    np.testing.assert_allclose(RKHS(pca.kernel_).gram(pca.components_), np.eye(3), atol=1e-9)
    for variance, f in zip(pca.explained_variance_, pca.components_, strict=True):
        assert (operator(f) - variance * f).norm() < 1e-6
    np.testing.assert_allclose(pca.explained_variance_ratio_, pca.explained_variance_ / operator.trace(), rtol=1e-9)
    np.testing.assert_array_equal(pca.function_(X), pca.transform(X))


@pytest.mark.parametrize("center", [True, False])
def test_streaming_matches_the_dense_answer(streaming, center):
    X = cloud(1100)
    pca = KernelPCA(n_components=5, center=center)
    scores, K = pca.fit_transform(X), pca.kernel_(X)
    K = K - center * (K.mean(axis=0) + K.mean(axis=1)[:, None] - K.mean())
    assert "centres" in pca.solver_ and pca.eigenvalue_error_ < 1e-4
    np.testing.assert_allclose(pca.eigenvalues_, eigsh(K, 5)[0][::-1], rtol=1e-4)
    np.testing.assert_allclose(pca.explained_variance_ratio_, pca.eigenvalues_ / np.trace(K), rtol=1e-4)
    np.testing.assert_allclose(scores.T @ scores, np.diag(pca.eigenvalues_), atol=1e-4 * pca.eigenvalues_[0])
    np.testing.assert_allclose([f.norm() for f in pca.components_], 1, rtol=1e-7)


def test_small_clusters_that_the_centres_miss_are_found(monkeypatch):
    monkeypatch.setattr(components, "_MOST_CHEAP_ROWS", 0)
    X = np.vstack([cloud(800, 5), np.repeat(cloud(20, 5, seed=1), 5, axis=0)])
    expected = decomposition.KernelPCA(8, kernel="rbf", gamma=50, eigen_solver="dense").fit(X).eigenvalues_
    np.testing.assert_allclose(KernelPCA(RBF(lengthscale=0.1), n_components=8).fit(X).eigenvalues_, expected, 1e-4)


def test_too_few_centres_are_reported(streaming):
    with pytest.warns(MercerWarning, match="only good to"):
        KernelPCA(Matern(nu=0.5, lengthscale=0.3)).fit(cloud(1100, 6))


@pytest.mark.parametrize("rows", [60, 900, 1100])
def test_components_past_the_rank_are_zero(streaming, rows):
    X = cloud(rows, 2) @ cloud(2, 6, seed=1) + 3
    pca = KernelPCA(Linear(), n_components=5)
    scores = pca.fit_transform(X)
    np.testing.assert_allclose(np.abs(scores[:, :2]), np.abs(decomposition.PCA(2).fit_transform(X)), atol=1e-8)
    assert not scores[:, 2:].any() and not pca.eigenvalues_[2:].any()
    assert pca.explained_variance_ratio_.sum() == pytest.approx(1)
    assert KernelPCA(Linear(), n_components=None).fit_transform(X[:60]).shape == (60, 2)


@pytest.mark.parametrize("rows", [1, 30, 900, 1100])
def test_constant_data_has_no_components(streaming, rows):
    pca = KernelPCA().fit(np.ones((rows, 2)))
    assert not pca.transform(cloud(3, 2)).any() and not pca.explained_variance_ratio_.any()


@pytest.mark.parametrize("rows", [200, 900])
def test_units_origins_order_and_threads_do_not_matter(rows):
    X, order = cloud(rows), np.random.default_rng(0).permutation(rows)
    scores = KernelPCA().fit_transform(X)
    np.testing.assert_allclose(KernelPCA().fit_transform(X * [1e-6, 1e3, 1e6] + [0, 7e6, 0]), scores, atol=1e-6)
    np.testing.assert_allclose(KernelPCA(random_state=1).fit_transform(X[order]), scores[order], atol=1e-6)
    with threadpool_limits(1):
        np.testing.assert_allclose(KernelPCA().fit_transform(X), scores, atol=1e-9)


def test_linear_preimages_are_those_of_pca():
    X = cloud(80, 4) + 2
    ours, peer = KernelPCA(Linear()).fit(X), decomposition.PCA(2).fit(X)
    expected = peer.inverse_transform(peer.transform(X))
    np.testing.assert_allclose(ours.inverse_transform(ours.transform(X)), expected, atol=1e-5)


def test_preimages_denoise_a_circle():
    rng = np.random.default_rng(0)
    angles = rng.uniform(0, 2 * np.pi, 300)
    X = 1000 * (np.column_stack([np.cos(angles), np.sin(angles)]) + 0.1 * rng.standard_normal((300, 2)))
    pca = KernelPCA(RBF(lengthscale=500), n_components=8).fit(X)
    radii = np.linalg.norm(pca.inverse_transform(pca.transform(X[:60])), axis=1)
    assert radii.std() < 0.3 * np.linalg.norm(X[:60], axis=1).std()


def test_frames_are_matched_by_name_and_survive_saving(tmp_path):
    frame = pd.DataFrame(cloud(50), columns=["a", "b", "c"])
    pca = KernelPCA(RBF(columns=["a", "c"])).set_output(transform="pandas").fit(frame)
    again = pickle.loads(pickle.dumps(pca))
    pd.testing.assert_frame_equal(again.transform(frame[["c", "b", "a"]]), pca.transform(frame))
    save(pca, tmp_path / "pca")
    np.testing.assert_array_equal(load(tmp_path / "pca").transform(frame), pca.transform(frame))


def test_bad_input_is_named():
    class Box(Radial):
        def profile(self, r):
            return 1.0 * (r < 1)

    with pytest.raises(ValueError, match="not positive definite"):
        KernelPCA(Box()).fit(cloud(100))
    with pytest.raises(ValueError, match="n_components"):
        KernelPCA(n_components=0).fit(cloud(10))
    with pytest.raises(TypeError, match="must be a kernel"):
        KernelPCA("rbf").fit(cloud(10))
    with pytest.raises(MemoryError, match="at most"):
        KernelPCA(n_components=None).fit(cloud(50_000))


@pytest.mark.parametrize("rows", [100, 900])
def test_linear_components_of_unix_times_are_those_of_plain_pca(rows):
    from sklearn.decomposition import PCA

    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, 3)) * [30, 20, 1] + [1.7e9, 0, 7e6]
    ours, plain = KernelPCA(Linear()), PCA(2, svd_solver="full").fit(X)
    scores = ours.fit_transform(X)
    np.testing.assert_allclose(np.abs(scores), np.abs(plain.transform(X)), atol=1e-4)
    np.testing.assert_allclose(ours.transform(X), scores, atol=1e-4)
    np.testing.assert_allclose(ours.explained_variance_ratio_, plain.explained_variance_ratio_)
    np.testing.assert_allclose(
        ours.inverse_transform(scores) - plain.inverse_transform(plain.transform(X)), 0, atol=1e-4
    )
    assert np.isclose(ours.components_[0].norm(), 1)
    with pytest.warns(UserWarning, match="far from the origin"):
        KernelPCA(Linear() + RBF()).fit(X[:100])


@pytest.mark.parametrize("lengthscale", [[1.0, 20.0], [[2.0, 1.0], [1.0, 20.0]]])
def test_pre_images_by_exact_gradients_are_those_by_differences(lengthscale):
    X, kernel = np.random.default_rng(0).normal(size=(80, 2)) * [1, 10], RBF(lengthscale=lengthscale)
    fits = [KernelPCA(one, n_components=3).fit(X) for one in (kernel, 0.5 * kernel + 0.5 * kernel)]
    np.testing.assert_allclose(*(fit.inverse_transform(fit.transform(X[:9])) for fit in fits), atol=1e-3)
