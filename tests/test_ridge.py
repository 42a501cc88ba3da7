import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn import kernel_ridge, linear_model
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import check_estimator

import mercer
from mercer import KernelRidge, MercerWarning, solvers
from mercer.kernels import RBF, Constant, Linear, Matern, Polynomial, Radial
from mercer.linalg.krylov import conjugate_gradients
from mercer.solvers import ridge_path, ridge_solves

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
close = np.testing.assert_allclose
ROUGH = Matern(lengthscale=0.6)
QUADRATIC = Polynomial(degree=2, offset=1.0)


def truth(X):
    return 3 + np.sin(5 * X[:, 0]) + X[:, 1] ** 2


def sample(rows, columns=2, noise=0.1, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.random((rows + 40, columns))
    return X[:rows], rng.normal(truth(X[:rows]), noise), X[rows:]


def obvious(kernel, alpha, X, y, X_new, weights=1.0, intercept=True):
    """The predictions and the norm, from the bordered system."""
    K, border = kernel(X), np.ones((len(X), int(intercept)))
    system = np.block([[K + alpha * np.eye(len(X)) / weights, border], [border.T, 0 * border.T @ border]])
    dual, level = np.split(np.linalg.solve(system, np.append(y, [0.0] * intercept)), [len(X)])
    return kernel(X_new, X) @ dual + level.sum(), np.sqrt(dual @ K @ dual)


def rms(errors):
    return np.sqrt(np.mean(errors**2))


@pytest.fixture
def no_decomposition(monkeypatch):
    """Take the routes of large problems on small ones."""
    monkeypatch.setattr(ridge_path, "MOST_DECOMPOSED_SITES", 0)


@pytest.mark.parametrize("alpha", [0.03, [0.03, 2.0]])
@pytest.mark.parametrize(
    ("kernel", "theirs"),
    [
        (RBF(lengthscale=0.5), {"kernel": "rbf", "gamma": 2.0}),
        (Linear(), {"kernel": "linear"}),
        (Polynomial(degree=3, offset=0.7), {"kernel": "poly", "degree": 3, "coef0": 0.7, "gamma": 1.0}),
    ],
)
def test_gives_scikit_learns_answer(kernel, theirs, alpha):
    X, y, X_new = sample(80)
    y, weights = np.column_stack([y, y**2]), np.linspace(0.2, 3, 80)
    peer = (
        kernel_ridge.KernelRidge(np.array(alpha), **theirs)
        if np.ndim(alpha)
        else kernel_ridge.KernelRidge(alpha, **theirs)
    )
    peer.fit(X, y, weights)
    ridge = KernelRidge(kernel, alpha=alpha, fit_intercept=False).fit(X, y, weights)
    close(ridge.predict(X_new), peer.predict(X_new), atol=1e-8)
    close(ridge.dual_coef_, peer.dual_coef_[np.argsort(X[:, 0])], atol=1e-7)
    close(ridge.X_train_, X[np.argsort(X[:, 0])])
    assert not ridge.intercept_.any()


@pytest.mark.parametrize("solver", ["auto", solvers.Dense(), solvers.Vecchia(), solvers.LowRank(rank=60)])
@pytest.mark.parametrize("kernel", [ROUGH, QUADRATIC], ids=["dual", "primal"])
def test_every_solver_gives_the_function_with_a_free_intercept(kernel, solver):
    X, y, X_new = sample(60)
    ridge = KernelRidge(kernel, alpha=0.05, solver=solver).fit(X, y + 1e3)
    expected, norm = obvious(kernel, 0.05, X, y + 1e3, X_new)
    f = ridge.function_
    close(ridge.predict(X_new), expected, atol=1e-6, rtol=0)
    close(f(X_new), expected, atol=1e-6, rtol=0)
    close(kernel(X_new, ridge.X_train_) @ ridge.dual_coef_ + ridge.intercept_, expected, atol=1e-5, rtol=0)
    close([f.norm(), ridge.path([0.05]).norms[0]], norm, 1e-6)
    step = np.array([1e-4, 0])
    close(f.gradient(X_new)[:, 0], (f(X_new + step) - f(X_new - step)) / 2e-4, atol=1e-4)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("kernel", [ROUGH, QUADRATIC], ids=["dual", "primal"])
def test_leave_one_out_is_that_of_refitting(kernel, intercept):
    X, y, _ = sample(25)
    weights = np.linspace(0.5, 4, 25)

    def refitted(alpha):
        others = ~np.eye(25, dtype=bool)
        each = [obvious(kernel, alpha, X[o], y[o], X[~o], weights[o], intercept)[0][0] for o in others]
        return np.average((y - each) ** 2, weights=weights)

    ridge = KernelRidge(kernel, fit_intercept=intercept).fit(X, y, weights)
    alphas = ridge.alpha_ * np.array([0.1, 0.95, 1, 1.05, 10])
    errors = [refitted(alpha) for alpha in alphas]
    close(ridge.path(alphas).errors, errors, 1e-7)
    assert np.argmin(errors) == 2
    assert errors[2] <= ridge.path().errors.min() * (1 + 1e-6)


def test_the_linear_kernel_is_tuned_as_ridge_cv_is():
    X, y, X_new = sample(200, 6, noise=1.0)
    ridge = KernelRidge(Linear()).fit(X, y)
    peer = linear_model.RidgeCV(np.geomspace(1e-2, 1e2, 2000)).fit(X, y)
    close(ridge.alpha_, peer.alpha_, 0.01)
    close(ridge.predict(X_new), peer.predict(X_new), atol=1e-3)


@pytest.mark.parametrize("solver", ["auto", solvers.Vecchia()])
@pytest.mark.parametrize("kernel", [ROUGH, RBF(lengthscale=0.03)], ids=["apt", "far too short"])
def test_the_estimate_for_many_rows_is_as_good_as_exact_leave_one_out(kernel, solver, monkeypatch):
    X, y, _ = sample(500, noise=0.3)
    exact = KernelRidge(kernel).fit(X, y)
    monkeypatch.setattr(ridge_path, "MOST_DECOMPOSED_SITES", 0)
    ridge = KernelRidge(kernel, solver=solver).fit(X, y)
    assert "approximate" in ridge.summary()
    estimated = ridge.path([ridge.alpha_]).errors[0]
    monkeypatch.undo()
    best, ours = exact.path([exact.alpha_, ridge.alpha_]).errors
    assert ours < 1.02 * best
    close(estimated, ours, 0.03)


@pytest.mark.parametrize(
    "settings", [{}, {"kernel": Matern()}, {"kernel": QUADRATIC}, {"max_norm": 2.0}, {"alpha": 0.1}]
)
def test_weights_are_repeated_rows(settings):
    X, y, X_new = sample(50)
    counts = np.arange(50) % 3
    weighted = KernelRidge(**settings).fit(X, y, counts)
    repeated = KernelRidge(**settings).fit(X.repeat(counts, axis=0), y.repeat(counts))
    close(weighted.predict(X_new), repeated.predict(X_new), atol=1e-7)


def test_repeated_inputs_with_different_targets():
    X, y, X_new = sample(40)
    X[20:] = X[:20]
    close(KernelRidge(ROUGH, alpha=0.1).fit(X, y).predict(X_new), obvious(ROUGH, 0.1, X, y, X_new)[0])
    close(KernelRidge(ROUGH, alpha=0).fit(X, y).predict(X[:20]), (y[:20] + y[20:]) / 2)


@pytest.mark.parametrize("alpha", [None, 0.01, 0])
def test_units_and_origins_do_not_matter(alpha):
    X, y, X_new = sample(70, 3)
    scale, shift = np.array([1e-6, 1.0, 1e6]), np.array([0, 7.2e4, -3e9])
    plain, moved = KernelRidge(alpha=alpha).fit(X, y), KernelRidge(alpha=alpha).fit(X * scale + shift, 5e3 * y + 1e6)
    close((moved.predict(X_new * scale + shift) - 1e6) / 5e3, plain.predict(X_new), atol=1e-5)
    close(moved.alpha_, plain.alpha_, 1e-3)


def test_targets_in_any_units_share_a_kernel():
    X, y, X_new = sample(70)
    Y, units = np.column_stack([y, sample(70, seed=0, noise=0.2)[1] ** 2, np.full(70, 4.0)]), np.array([1e-5, 1e4, 1])
    ridge = KernelRidge().fit(X, Y * units)
    close(ridge.predict(X_new) / units, KernelRidge().fit(X, Y).predict(X_new), 1e-6)
    for target in range(3):
        single = KernelRidge(ridge.kernel_, alpha=ridge.alpha_[target]).fit(X, Y[:, target])
        close(ridge.function_[target](X_new) / units[target], single.predict(X_new), 1e-6)


def test_a_noisy_target_does_not_blur_a_clean_one():
    X, clean, _ = sample(100, noise=0.001)
    Y = np.column_stack([clean, clean + np.random.default_rng(1).standard_normal(100)])
    both = KernelRidge().fit(X, Y)
    close(both.alpha_, [KernelRidge(both.kernel_).fit(X, y).alpha_ for y in Y.T], 0.02)
    assert both.alpha_[1] > 100 * both.alpha_[0]


@pytest.mark.parametrize("kernel", [None, RBF(), Matern(variance=7.0), Matern(columns=[0, 2]) + RBF(columns=1)])
def test_length_scales_are_learned_and_the_variance_is_kept(kernel):
    X, y, X_new = sample(150, 3)
    ridge = KernelRidge(kernel).fit(X, 1e3 * y)
    assert rms(ridge.predict(X_new) / 1e3 - truth(X_new)) < 0.045
    leaves = list(ridge.kernel_.leaves())
    assert leaves[0].lengthscale[-1] > 5 * leaves[0].lengthscale[0]
    if kernel is None:
        close(sum(leaf.variance for leaf in leaves), 1)
    else:
        assert leaves[0].variance == (next(kernel.leaves()).variance or 1)


@pytest.mark.parametrize("alpha", [1e-3, 3.0])
def test_length_scales_are_the_likeliest_for_the_given_penalty(alpha):
    X, y, _ = sample(200)

    def misfit(lengthscale):
        C = Matern(lengthscale=lengthscale)(X) + alpha * np.eye(200)
        return 200 * np.log(y @ np.linalg.solve(C, y)) + np.linalg.slogdet(C)[1]

    ridge = KernelRidge(Matern(anisotropy="none"), alpha=alpha, fit_intercept=False).fit(X, y)
    assert misfit(ridge.kernel_.lengthscale) < min(map(misfit, np.geomspace(0.05, 50, 60))) + 0.2


@pytest.mark.parametrize("solver", ["auto", solvers.Dense()])
@pytest.mark.parametrize("rows", [3, 30])
def test_no_penalty_gives_the_least_norm_with_dependent_features(rows, solver):
    X, y, X_new = sample(rows, 4)
    X, X_new = np.column_stack([X, 3 * X[:, 0] - X[:, 1], 0 * y]), np.column_stack([X_new, X_new[:, :2]])
    ridge = KernelRidge(Linear(), alpha=0, fit_intercept=False, solver=solver).fit(X, y)
    slopes = np.linalg.pinv(X) @ y
    close(ridge.predict(X_new), X_new @ slopes, 1e-8)
    close(ridge.function_.norm(), np.linalg.norm(slopes), 1e-8)


@pytest.mark.parametrize("settings", [{}, {"alpha": 0.3}, {"alpha": 0}, {"max_norm": 0.5}])
def test_the_primal_agrees_with_the_dual(settings):
    X, y, X_new = sample(90, 3)
    X[:, 2] = X[:, 0] + X[:, 1]
    kernel = QUADRATIC + Linear(variance=2.0) + Constant(variance=1.0)
    primal, dual = (KernelRidge(kernel, solver=one, **settings).fit(X, y) for one in ("auto", solvers.Dense()))
    assert primal.solver_.describe() == "primal, on 14 features" and dual.solver_ == solvers.Dense()
    close(primal.predict(X_new), dual.predict(X_new), 1e-4)
    close(primal.function_.norm(), dual.function_.norm(), 1e-4)


def test_the_primal_streams_and_keeps_its_digits_with_wild_units():
    X, _, X_new = sample(60_000, 3)
    scale, shift = np.array([1e-7, 1.0, 1e9]), np.array([0, 1e6, 0])
    y = np.random.default_rng(0).normal(X @ [1.0, 2.0, 3.0])
    ridge = KernelRidge(Linear(), alpha=1e-11).fit(X * scale + shift, y)
    centred = X - X.mean(axis=0)
    slopes = np.linalg.solve(centred.T @ centred + np.diag(1e-11 / scale**2), centred.T @ y)
    close(ridge.predict(X_new * scale + shift), y.mean() + (X_new - X.mean(axis=0)) @ slopes, atol=1e-7)


@pytest.mark.parametrize("large", [False, True])
def test_interpolation_with_a_singular_matrix(large, request, recwarn):
    if large:
        request.getfixturevalue("no_decomposition")
    X, ridge = np.linspace(0, 1, 200)[:, None], KernelRidge(RBF(lengthscale=0.5), alpha=0)
    y = np.sin(3 * X[:, 0])
    close(ridge.fit(X, y).predict(X[1:] - 0.002), np.sin(3 * X[1:, 0] - 0.006), atol=1e-4)
    assert not recwarn and ("raised to" in ridge.summary()) == large
    with pytest.warns(MercerWarning, match="cannot be interpolated"):
        ridge.fit(X, np.random.default_rng(0).normal(y, 0.1))


@pytest.mark.parametrize("large", [False, True])
def test_a_bound_on_the_norm(large, request):
    if large:
        request.getfixturevalue("no_decomposition")
    X, y, X_new = sample(80)
    Y = np.column_stack([y, 4 * y, 1e-3 * y])
    ridge = KernelRidge(ROUGH, max_norm=2.0).fit(X, Y)
    norms = ridge.function_.norm()
    close(norms[:2], 2.0, 1e-4)
    assert (norms <= 2 + 1e-9).all() and ridge.alpha_[1] > ridge.alpha_[0] > ridge.alpha_[2] == 0
    for target, alpha in enumerate(ridge.alpha_):
        close(ridge.predict(X_new)[:, target], obvious(ROUGH, alpha, X, Y[:, target], X_new)[0], 1e-6)
    path = ridge.path()
    assert (np.diff(path.alphas) > 0).all() and (np.diff(path.norms, axis=0) < 0).all()
    close(path.norms[5, 0], obvious(ROUGH, path.alphas[5], X, y, X_new)[1], 1e-6)


def test_conjugate_gradients_reach_the_exact_answer():
    X, y, X_new = sample(6200, 6)
    ridge = KernelRidge(Matern(lengthscale=1.0), alpha=0.01).fit(X, np.column_stack([y, -y]))
    assert "conjugate gradients" in ridge.summary()
    expected = KernelRidge(ridge.kernel_, alpha=0.01, solver=solvers.Dense()).fit(X, y).predict(X_new)
    close(ridge.predict(X_new), np.column_stack([expected, -expected]), atol=1e-3 * y.std(), rtol=0)


def test_targets_share_their_search_directions():
    X, y, _ = sample(300, 4)
    C, rng = ROUGH(X) + 0.01 * np.eye(300), np.random.default_rng(0)
    right = np.column_stack([y, -1e9 * y, 0 * y, rng.normal(size=(300, 12))])

    def solved(right):
        goal = 1e-18 * np.sum(right**2, axis=0)
        return conjugate_gradients(C.__matmul__, np.copy, right, lambda _, energy: energy <= goal, 1000)

    together, sizes = solved(right), np.abs(right).max(axis=0) + 1e-9
    close(together.solution / sizes, np.linalg.solve(C, right) / sizes, atol=1e-5)
    assert together.converged and together.iterations < solved(right[:, :1]).iterations / 2


def test_a_low_rank_serves_very_many_noisy_rows(monkeypatch):
    monkeypatch.setattr(ridge_solves, "_MOST_KEPT_SITES", 0)
    monkeypatch.setattr(solvers.auto, "_MANY", 0)
    X, y, X_new = sample(6100, 4, noise=0.5)
    ridge = KernelRidge(RBF(lengthscale=[0.4, 1.0, 50.0, 50.0]), alpha=0.2).fit(X, y)
    assert isinstance(ridge.solver_, solvers.LowRank) and "richer approximation" in ridge.summary()
    exact = KernelRidge(ridge.kernel_, alpha=0.2, solver=solvers.Vecchia(rank=100)).fit(X, y)
    close(ridge.predict(X_new), exact.predict(X_new), atol=0.01)
    close(ridge.function_.norm(), exact.function_.norm(), 0.02)


def test_a_long_series():
    rng = np.random.default_rng(0)
    X = 100 * rng.random((5000, 1))
    ridge = KernelRidge(Matern(lengthscale=3.0)).fit(X, rng.normal(np.sin(X[:, 0]), 0.3))
    assert ridge.solver_.exact and rms(ridge.predict(X) - np.sin(X[:, 0])) < 0.06
    close(ridge.path([ridge.alpha_]).norms[0], ridge.function_.norm(), 1e-6)


@pytest.mark.parametrize("settings", [{}, {"alpha": 1.0}, {"alpha": 0}, {"max_norm": 1.0}])
@pytest.mark.parametrize("kernel", [None, Linear(), Constant()])
def test_one_row_one_site_or_a_flat_target(kernel, settings):
    X, y, X_new = sample(12)
    ridge = KernelRidge(kernel, **settings)
    close(ridge.fit(X[:1], y[:1]).predict(X_new), y[0])
    close(ridge.fit(0 * X, y).predict(X_new), y.mean())
    close(ridge.fit(X, 0 * y + 7).predict(X_new), 7)
    assert np.isfinite(ridge.fit(X[:2], y[:2]).predict(X_new)).all() and ridge.predict(X[:0]).shape == (0,)


def test_shuffled_targets_give_a_flat_fit():
    X, y, X_new = sample(200)
    ridge = KernelRidge().fit(X, np.random.default_rng(1).permutation(y))
    assert ridge.predict(X_new).std() < 0.2 * y.std()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"alpha": -1}, "cannot be negative"),
        ({"alpha": np.nan}, "finite number"),
        ({"alpha": "auto"}, "Leave it out"),
        ({"alpha": [1, 2]}, "one for each of 1"),
        ({"alpha": 1, "max_norm": 1}, "not both"),
        ({"max_norm": 0}, "positive number"),
        ({"fit_intercept": "no"}, "True or False"),
        ({"solver": "cg"}, "mercer.solvers"),
        ({"kernel": "rbf"}, "mercer.kernels"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        KernelRidge(**settings).fit(*sample(10)[:2])


@pytest.mark.parametrize("alpha", [None, 1e-3])
def test_an_invalid_kernel_is_refused(alpha):
    class Box(Radial):
        def profile(self, r):
            return 1.0 * (r < 1)

    with pytest.raises(ValueError, match="not positive definite"):
        KernelRidge(Box(lengthscale=0.3), alpha=alpha).fit(*sample(50)[:2])


def test_an_absurd_length_scale_warns_and_too_large_a_matrix_is_refused():
    with pytest.warns(MercerWarning, match="Learn"):
        KernelRidge(RBF(lengthscale=1e-5)).fit(*sample(50)[:2])
    with pytest.raises(MemoryError, match="auto"):
        KernelRidge(ROUGH, solver=solvers.Dense()).fit(*sample(400_000)[:2])


def test_frames_summaries_and_differences_of_fits():
    X, y, _ = sample(60)
    frame = pd.DataFrame(X, columns=["east", "north"])
    ridge = KernelRidge(Matern(columns="east") + RBF(lengthscale=2.0, columns="north")).fit(
        frame, pd.Series(y, name="z")
    )
    for fact in ("for z, from 60 rows", "east, north", "lengthscale=2 in RBF", "exact leave-one-out"):
        assert fact in ridge.summary()
    close(ridge.predict(frame[["north", "east"]]), ridge.predict(frame))
    f, g = ridge.function_, KernelRidge(ridge.kernel_).fit(frame, 3 * y).function_
    close((g - f).norm(), 2 * f.norm(), 1e-6)


def test_grid_search_reaches_the_length_scale():
    grid = {"kernel__lengthscale": [0.03, 0.4, 30.0], "alpha": [0.01, 10.0]}
    search = GridSearchCV(KernelRidge(RBF()), grid, cv=3).fit(*sample(90)[:2])
    assert search.best_params_ == {"kernel__lengthscale": 0.4, "alpha": 0.01}


def test_saved_models_answer_alike_in_a_new_process(tmp_path):
    X, y, X_new = sample(60)
    Y = np.column_stack([y, y**2])
    models = [
        KernelRidge().fit(X, y),
        KernelRidge(QUADRATIC, max_norm=1.0).fit(X, Y),
        KernelRidge(ROUGH, alpha=0.1, fit_intercept=False).fit(X, y),
        KernelRidge(ROUGH, alpha=[0.1, 1.0], solver=solvers.Vecchia()).fit(X, Y),
    ]
    report = "(m.predict(X).tolist(), m.function_.norm().tolist(), m.path([1.0]).errors.tolist(), m.summary())"
    paths = [str(tmp_path / f"{at}.mercer") for at in range(len(models))]
    for model, path in zip(models, paths, strict=True):
        mercer.save(model, path)
        close(pickle.loads(pickle.dumps(model)).predict(X_new), model.predict(X_new), rtol=0)
    script = f"import mercer; X = {X_new.tolist()}; print([{report} for m in map(mercer.load, {paths})])"
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert eval(printed) == [eval(report, {"m": model, "X": X_new}) for model in models]


def test_a_refit_forgets_and_leaves_old_functions_alone():
    X, y, X_new = sample(60)
    ridge = KernelRidge(ROUGH, alpha=0.1).fit(X, y)
    f, before = ridge.function_, ridge.predict(X_new)
    ridge.set_params(alpha=None).fit(X[:30], -y[:30])
    close(ridge.predict(X_new), KernelRidge(ROUGH).fit(X[:30], -y[:30]).predict(X_new), rtol=0)
    close(f(X_new), before, rtol=0)


@pytest.mark.filterwarnings("ignore::mercer.MercerWarning", "ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("kernel", [None, Linear()])
def test_scikit_learns_checks(kernel):
    check_estimator(KernelRidge(kernel))
