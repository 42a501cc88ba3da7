"""The rules that hold for every exported estimator, with every exported solver that it takes."""

import itertools
import pickle
import sys
from functools import cache

import numpy as np
import pytest
from every_model import ESTIMATORS, NEW, SOLVERS, X, answers, assert_alike, fitted, made, takes, y
from reference import assert_close
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.utils import get_tags

import mercer
from mercer.kernels import Matern
from mercer.models.svm.base import SupportVectorMachine
from mercer.solvers import Dense, Vecchia

pytestmark = pytest.mark.filterwarnings("ignore::mercer.MercerWarning")


DEFAULTS = [made(kind) for kind in ESTIMATORS]
SOLVED = [
    made(kind, kernel=kernel, solver=solver)
    for kind, (solver, kernel) in itertools.product(ESTIMATORS, SOLVERS)
    if takes(kind, "solver") and not (issubclass(kind, SupportVectorMachine) and isinstance(solver, Vecchia))
]
MODELS = DEFAULTS + SOLVED


def each(models):
    names = [f"{type(model).__name__}-{getattr(model, 'solver', 'auto')}".split("(")[0] for model in models]
    return pytest.mark.parametrize("model", models, ids=names)


@cache
def usual(model):
    return fitted(clone(model))


def settled(model, new=NEW):
    """Without draws, which may come from another root of the same covariance."""
    return answers(model, new, draws=False)


@each(MODELS)
def test_units_and_origins_of_columns_do_not_matter(model):
    expected, scale, shift, per = settled(usual(model)), np.array([1e-6, 1e6]), np.array([0, 1.7e9]), 1.0
    if isinstance(model, mercer.CoxProcess):  # whose cells are squares on a map, and whose answers are per area
        scale, per = 1e6, 1e12
        model = clone(model).set_params(resolution=model.resolution * scale)
    found = settled(fitted(clone(model), X * scale + shift), NEW * scale + shift)
    assert_alike({name: per * values for name, values in found.items()}, expected, 1e-5 if per == 1 else 1e-3)


@each([model for model in MODELS if is_regressor(model) or isinstance(model, mercer.FunctionalGP)])
def test_predictions_follow_the_units_and_origin_of_the_target(model):
    shift = 3 * 4999 if isinstance(model, mercer.BoxCoxGP) else 1e6  # its origin is part of the model
    found, expected = (settled(one)["predict"] for one in (fitted(clone(model), y=5000 * y + shift), usual(model)))
    np.atleast_2d(found)[0] -= 0 if isinstance(model, mercer.BoxCoxGP) else shift
    assert_close(found / 5000, expected, 1e-5)


@each([model for model in MODELS if takes(model.fit, "sample_weight")])
def test_weights_are_repeated_rows_in_any_order(model, rng):
    weights = rng.integers(3, size=len(X))
    rows = rng.permutation(np.repeat(np.arange(len(X)), weights))
    weighted, repeated = fitted(clone(model), sample_weight=weights), fitted(clone(model), X[rows], y[rows])
    assert_alike(settled(weighted), settled(repeated), 1e-7)


@each([model for model in DEFAULTS if takes(model.fit, "sample_weight")])
def test_weights_next_to_one_change_next_to_nothing(model, rng):
    weighted = fitted(clone(model), sample_weight=1 + 1e-9 * rng.choice([-1, 1], len(X)))
    assert_alike(settled(weighted), settled(usual(model)), 1e-5)


@each([model for model in SOLVED if not isinstance(model.solver, Dense)])
def test_a_solver_with_all_neighbours_or_full_rank_gives_the_dense_answer(model):
    given = {"kernel": clone(model.kernel).set_params(lengthscale=0.3, variance=0.8), "noise": 0.05, "alpha": 0.05}
    settings = {name: value for name, value in (given | {"C": 3.0, "tol": 1e-7}).items() if takes(type(model), name)}
    found, dense = (fitted(clone(model).set_params(solver=one, **settings)) for one in (model.solver, Dense()))
    assert_alike(settled(found), settled(dense), 2e-3)  # as near as Newton's steps go


@pytest.mark.parametrize(("solver", "kernel"), SOLVERS, ids=lambda one: type(one).__name__)
def test_solvers_agree_under_each_option_and_each_changes_the_answer(solver, kernel):
    usual, means = {"kernel": clone(kernel).set_params(lengthscale=0.3, variance=0.8), "noise": 0.05}, []
    if takes(type(kernel), "resolution"):  # a finer mesh costs digits
        usual["kernel"].set_params(resolution=0.05)
    for option in ({}, {"noise": 0.2}, {"trend": [1]}, {"trend": 0}):
        found, dense = (fitted(mercer.GPRegressor(**usual | option, solver=one)) for one in (solver, Dense()))
        assert_alike(settled(found), settled(dense), 1e-8)
        means.append(found.predict(NEW))
    assert all(np.abs(mean - means[0]).max() > 1e-4 for mean in means[1:])


@each([model for model in DEFAULTS if is_classifier(model)])
def test_a_class_without_weight_is_deleted(model, rng):
    labels = np.digitize(y, [0.3, 0.7])
    weights = rng.integers(3, size=len(X)) * (labels != 1)
    weighted = clone(model).fit(X, labels, weights)
    repeated = clone(model).fit(X.repeat(weights, axis=0), labels.repeat(weights))
    assert list(weighted.classes_) == [0, 2]
    assert_alike(settled(weighted), settled(repeated), 1e-7)


@each(DEFAULTS)
def test_integers_in_any_order_are_the_sorted_floats(model, rng):
    whole, order = np.rint(1000 * X), rng.permutation(len(X))
    if isinstance(model, mercer.NystroemFeatures):  # whose centres are drawn by row
        order.sort()
    if isinstance(model, mercer.CoxProcess):
        model = clone(model).set_params(resolution=150)
    shuffled, plain = fitted(clone(model), whole[order].astype(np.uint16), y[order]), fitted(clone(model), whole)
    assert_alike(settled(shuffled, 1000 * NEW), settled(plain, 1000 * NEW), 1e-7)


@each(DEFAULTS)
def test_a_flat_query_and_a_missing_value_are_refused_by_name(model):
    with pytest.raises(ValueError, match=r"(?i)reshape"):
        answers(usual(model), NEW[0])
    gap = np.where(np.arange(len(X)) == 7, np.nan, 0)
    with pytest.raises(ValueError, match=r"NaN.*row 7"):
        fitted(clone(model), X + gap[:, None])
    if get_tags(model).target_tags.required:
        with pytest.raises(ValueError, match=r"(NaN|missing).*row 7"):
            fitted(clone(model), y=y + gap)


@each([model for model in MODELS if takes(type(model), "noise") and not isinstance(model, mercer.FunctionalGP)])
def test_noise_is_a_variance(model):
    kernel = getattr(model, "kernel", None) or Matern()
    settings = {"kernel": kernel} if takes(type(model), "kernel") else {}
    model = fitted(clone(model).set_params(noise=0.01, **settings))
    observed, latent = (model.predict(NEW, return_std=True, latent=one)[1] for one in (False, True))
    if isinstance(model, mercer.LinearModel):  # whose latent value is the line, without the correlated errors
        assert model.noise_ == 0.01
    else:
        assert_close(observed**2 - latent**2, np.full(len(NEW), 0.01), 1e-9)


def test_saved_models_answer_identically_in_a_new_process(tmp_path, new_process):
    models = [usual(model) for model in MODELS]
    for at, model in enumerate(models):
        mercer.save(model, tmp_path / f"{at}.mercer")
    new_process(f"""
        import mercer, pathlib, pickle
        from every_model import answers
        models = [mercer.load(f"{{at}}.mercer") for at in range({len(models)})]
        pathlib.Path("answers").write_bytes(pickle.dumps([(answers(model), model.summary()) for model in models]))
    """)
    for model, (found, summary) in zip(models, pickle.loads((tmp_path / "answers").read_bytes()), strict=True):
        assert_alike(found, answers(model))
        assert summary == model.summary()


@each(DEFAULTS)
def test_a_refit_is_a_fresh_fit_and_leaves_the_global_generator_alone(model):
    np.random.seed(5)  # noqa: NPY002
    earlier = fitted(clone(model), 3 * X[:25, :1], y[:25] ** 2)
    answers(earlier, 3 * NEW[:, :1])  # fills whatever it caches
    assert_alike(answers(fitted(earlier)), answers(usual(model)))
    assert np.random.random() == np.random.RandomState(5).random()  # noqa: NPY002


def calls_made(work, limit=None):
    """How many functions `work` calls, of which number `limit` is met by Ctrl-C."""
    calls = itertools.count()

    def count(frame, event, _):
        own = frame.f_globals.get("__name__", "").startswith("mercer.")
        if own and event == "call" and frame.f_lasti <= 2 and next(calls) == limit:  # not a generator that resumes
            raise KeyboardInterrupt

    sys.setprofile(count)
    try:
        work()
    finally:
        sys.setprofile(None)
    return next(calls)


@each(DEFAULTS)
def test_a_fit_that_is_interrupted_anywhere_leaves_the_last_one(model):
    expected, model = answers(usual(model)), pickle.loads(pickle.dumps(usual(model)))
    fitted(clone(model), X[:20, :1], y[:20])  # so that no call is made only the first time
    total = calls_made(lambda: fitted(clone(model), X[:20, :1], y[:20]))
    for limit in (total // 20, total // 2, total - total // 20 - 10):
        with pytest.raises(KeyboardInterrupt):
            calls_made(lambda: fitted(model, X[:20, :1], y[:20]), limit)
        assert_alike(answers(model), expected)
