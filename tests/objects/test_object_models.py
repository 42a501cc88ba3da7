"""Objects and categories on their way through the estimators."""

import gc
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest
from reference import assert_close
from sklearn import svm
from sklearn.model_selection import GridSearchCV

import mercer
from mercer import RKHS, SVC, SVR, GPRegressor, KernelPCA, KernelRidge, OneClassSVM, hsic_test, mmd_test, solvers
from mercer.inputs import as_points
from mercer.kernels import RBF, Categorical, MeanEmbedding, Substring
from mercer.objects import objects_of
from mercer.spaces import Derivative

pytestmark = pytest.mark.filterwarnings("error")

LEVELS = {"clay": 0.0, "sand": 2.0, "peat": -1.0, "loam": 3.0}


def fields(rng, count):
    frame = pd.DataFrame({"depth": rng.uniform(0, 600, count), "soil": rng.choice(list(LEVELS), count)})
    return frame, 10 + np.sin(frame.depth / 100) + frame.soil.map(LEVELS)


def genes(rng, count):
    texts = ["".join(rng.choice(list("acgt"), size)) for size in rng.integers(10, 30, count)]
    return texts, np.array([text.count("a") / len(text) for text in texts])


@pytest.mark.parametrize("kind", [GPRegressor, KernelRidge, SVR])
def test_categories_need_no_kernel_and_a_new_one_gets_what_they_share(kind, rng):
    (X, y), (new, truth) = fields(rng, 120), fields(rng, 40)
    model = kind().fit(X, y + 0.05 * rng.standard_normal(120))
    assert np.std(model.predict(new) - truth) < 0.1
    chalk, silt = (model.predict(new.assign(soil=name)) for name in ("chalk", "silt"))
    assert np.array_equal(chalk, silt) and 10 < chalk.mean() < 12


def test_a_new_category_is_uncertain(rng):
    X, y = fields(rng, 80)
    gp = GPRegressor().fit(X, y + 0.05 * rng.standard_normal(80))
    known, unknown = gp.predict(pd.DataFrame({"depth": 300, "soil": ["clay", "chalk"]}), return_std=True)[1]
    assert known < 0.1 and unknown > 1


def test_codes_of_digits_are_categories():
    postcodes = [f"{code:05}" for code in range(30)] * 3
    assert isinstance(KernelPCA().fit(postcodes).kernel_, Categorical)


def test_every_form_of_table_gives_the_same_fit(rng):
    X, y = fields(rng, 40)
    expected = SVR(C=3).fit(X, y).predict(X)
    renamed = X.assign(soil=X.soil.str.upper(), depth=1e6 * X.depth + 7e9)
    forms = [X.astype({"soil": "category"}), X.to_numpy(), X.to_numpy().tolist(), pl.DataFrame(X.to_dict("list"))]
    for form in (*forms, renamed):
        assert_close(SVR(C=3).fit(form, y).predict(form), expected, 1e-6)


def test_text_categories_and_numbers_mix_by_columns(rng):
    X = fields(rng, 15)[0].assign(gene=genes(rng, 15)[0])
    kernel = RBF(lengthscale=90) * Categorical(columns="soil") + Substring(columns="gene")
    expected = RBF(lengthscale=90)(X[["depth"]]) * Categorical()(X.soil) + Substring()(list(X.gene))
    assert_close(kernel(X), expected, 1e-14)
    assert [type(leaf) for leaf in KernelPCA().fit(X).kernel_.leaves()] == [RBF, Categorical, Substring]


def test_the_svc_of_strings_is_that_of_their_matrix(rng):
    (X, y), new, kernel = genes(rng, 400), genes(rng, 30)[0], Substring()
    expected = svm.SVC(kernel="precomputed", C=5, tol=1e-7).fit(kernel(X), y > 0.25).decision_function(kernel(new, X))
    assert_close(SVC(kernel, C=5).fit(X, y > 0.25).decision_function(new), expected, 1e-4)


@pytest.mark.parametrize("solver", [solvers.Vecchia(), solvers.LowRank(40)], ids=repr)
def test_approximate_solvers_take_objects(solver, rng):
    X, y = fields(rng, 220)
    X["gene"], kernel = genes(rng, 220)[0], RBF(lengthscale=200) * Categorical(columns="soil", lengthscale=2)
    kernel = 1.0 * kernel + Substring(columns="gene", length=1, variance=0.5)
    exact, near = (GPRegressor(kernel, noise=0.1, solver=one).fit(X[20:], y[20:]) for one in ("auto", solver))
    assert_close(near.predict(X[:20]), exact.predict(X[:20]), 1e-2)


def test_a_fit_compares_each_pair_once_and_keeps_no_matrix(rng):
    class Counted(Substring):
        def compare(self, pairs, slope):
            counts.append(np.prod(pairs.shape))
            return super().compare(pairs, slope)

    for model in (GPRegressor(Counted()), KernelRidge(Counted()), SVR(Counted())):
        counts = []
        model.fit(*genes(rng, 200))
        assert sum(counts) < 1.1 * 200**2 and not model.kernel_.memo.tables


def test_prediction_leaves_nothing_behind_and_threads_do_not_meet(rng):
    model, batches = KernelRidge().fit(*genes(rng, 50)), [genes(rng, 20)[0] for _ in range(16)]
    before, expected = pickle.dumps(model), [model.predict(batch) for batch in batches]
    with ThreadPoolExecutor(4) as pool:
        assert np.array_equal(list(pool.map(model.predict, batches * 3)), expected * 3)
    assert pickle.dumps(model) == before
    codes = as_points(batches[0], model.schema_)[0][:, 0].copy()
    gc.collect()
    with pytest.raises(ValueError, match="no longer held"):
        objects_of(codes)


def test_a_model_keeps_its_own_copy_of_the_objects(rng):
    X = rng.normal(size=(12, 9))
    model, new = OneClassSVM(MeanEmbedding()).fit(X), [rng.normal(size=5), rng.normal(size=20)]
    expected, X[:] = model.score_samples(new), 0.0
    assert np.array_equal(model.score_samples(new), expected)


def test_saved_models_work_in_a_new_process(rng, tmp_path):
    X, y = fields(rng, 30)
    X = X.assign(words=[list(text) for text in genes(rng, 30)[0]], sample=[rng.normal(size=n) for n in range(1, 31)])
    kernel = RBF() * Categorical() + Substring(columns="words") + MeanEmbedding()
    model = SVR(kernel, C=1).fit(X[5:], y[5:])
    mercer.save(model, tmp_path / "model")
    (tmp_path / "pickle").write_bytes(pickle.dumps((pickle.dumps(model), X[:5])))
    script = """
import mercer, pickle
pickled, X = pickle.load(open("pickle", "rb"))
print(mercer.load("model").predict(X).tolist())
print(pickle.loads(pickled).predict(X).tolist())
"""
    lines = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert_close([eval(line) for line in lines.stdout.splitlines()], [model.predict(X[:5])] * 2, 1e-13)


def test_an_update_keeps_its_new_objects(rng):
    (X, y), kernel = genes(rng, 40), Substring(variance=0.1)
    expected = GPRegressor(kernel, noise=0.01).fit(X, y).predict(["acgt"])
    updated = GPRegressor(kernel, noise=0.01).fit(X[:20], y[:20]).update(X[20:], y[20:])
    assert_close(updated.predict(["acgt"]), expected, 1e-10)


def test_functions_of_different_strings_share_a_space(rng):
    (X, _), (Y, _), kernel = genes(rng, 5), genes(rng, 6), Substring()
    difference = RKHS(kernel).function(X, np.ones(5)) - RKHS(kernel).function(Y, np.ones(6))
    assert difference.norm() ** 2 == pytest.approx(kernel(X).sum() + kernel(Y).sum() - 2 * kernel(X, Y).sum())
    assert difference("acgt") == pytest.approx(kernel(["acgt"], X).sum() - kernel(["acgt"], Y).sum())


def test_a_drawn_function_remembers_the_strings_that_it_met(rng):
    draw = GPRegressor(Substring(variance=1), noise=0.1).fit(*genes(rng, 10)).sample_functions(random_state=0)
    first = draw(["acca", "gattaca"])
    assert_close(draw(["ttt", "gattaca", "acca"])[:0:-1], first, 1e-6)


def test_slopes_in_the_numbers_of_a_mixed_frame(rng):
    (X, y), new = fields(rng, 40), fields(rng, 3)[0].assign(gene=["a", "cc", "gat"])
    gp = GPRegressor(RBF() * Categorical(columns="soil") + Substring(columns="gene"), noise=0.01)
    gp.fit(X.assign(gene=genes(rng, 40)[0]), y)
    expected = gp.predict(new.assign(depth=new.depth + 0.5)) - gp.predict(new.assign(depth=new.depth - 0.5))
    assert_close(gp.predict(Derivative(new, "depth"), return_std=True)[0], expected, 1e-4)


def test_a_categorical_kernel_is_a_random_effect_in_a_linear_model(rng):
    X, y = fields(rng, 30)
    kernel, design = Categorical(columns="soil", lengthscale=0.2, variance=2), np.column_stack([np.ones(30), X.depth])
    weighted = np.linalg.solve(kernel(X) + 0.5 * np.eye(30), design).T
    model = mercer.LinearModel("y ~ depth", kernel=kernel, noise=0.5).fit(X.assign(y=y))
    assert_close([model.intercept_, *model.coef_], np.linalg.solve(weighted @ design, weighted @ y), 1e-8)


def test_the_tests_take_strings_and_labels_with_no_kernel(rng):
    (X, share), (Y, _) = genes(rng, 40), genes(rng, 40)
    assert mmd_test(X, Y, n_permutations=99).pvalue > 0.05
    outcome = mmd_test(X, [text.replace("ac", "aa") + "aaa" for text in Y], n_permutations=99)
    assert outcome.pvalue == 0.01 and outcome.witness("aaaa") < 0
    assert hsic_test(X, np.where(share > 0.25, "rich", "poor"), n_permutations=99).pvalue == 0.01


def test_a_pre_image_is_an_object(rng):
    X = genes(rng, 12)[0]
    pca = KernelPCA(n_components=None).fit(X)
    assert list(pca.inverse_transform(pca.transform(X))) == X


def test_searches_reach_a_string_kernel(rng):
    X, y = genes(rng, 60)
    search = GridSearchCV(KernelRidge(Substring(), alpha=0.01), {"kernel__length": [5, 1]}, cv=2).fit(X, y)
    assert search.best_params_ == {"kernel__length": 1}


def test_trends_and_input_noise_pass_over_categories(rng):
    X, y = fields(rng, 40)
    gp = GPRegressor(trend="linear").fit(X, y + 0.05 * rng.standard_normal(40))
    assert len(gp.trend_coef_) == 2
    assert np.array_equal(gp.predict(X, x_noise=4.0), gp.predict(X, x_noise={"depth": 4.0}))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("SVR().fit(X.assign(depth=X.depth.astype(str).where(X.index > 0, '?')), y)", r"as text, and '\?'"),
        ("SVR().fit(X.assign(day=pd.date_range('2024', periods=30).astype(str)), y)", "'day' holds numbers or dates"),
        ("SVR().fit(X.assign(soil=X.soil.where(X.index != 4)), y)", "row 4, column 'soil'"),
        ("SVR().fit(np.ones((30, 4, 4)), y)", r"Patch\(\) for images"),
        ("SVR(C=1).fit(X, y).predict(X.assign(soil=1))", "'soil' must hold strings"),
        ("SVR(C=1).fit(X, y).predict(X.assign(depth='deep'))", "'depth' must hold numbers"),
        ("SVR(C=1).fit(X, y).predict(['clay'])", "1 features, but SVR is expecting 2|X must hold numbers"),
        ("SVR(C=1).fit(X.soil, y).predict('clay')", "Put a single one in a list"),
    ],
)
def test_bad_input_is_named(text, message, rng):
    with pytest.raises(ValueError, match=message):
        eval(text, globals() | dict(zip("Xy", fields(rng, 30), strict=True)))
