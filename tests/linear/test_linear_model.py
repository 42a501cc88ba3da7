import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import check_estimator

from mercer import LinearModel, MercerWarning, likelihoods

FORMULA = "y ~ soil + a + b + soil:a"


def close(ours, theirs):
    assert_allclose(ours, theirs, rtol=1e-8, atol=1e-12)


def table_of(peer, names):
    columns = [peer.params, peer.bse, peer.tvalues, peer.pvalues, peer.conf_int(0.1)]
    return pd.concat(columns, axis=1).loc[names]


@pytest.mark.filterwarnings("ignore")
def test_scikit_learn_checks():
    check_estimator(LinearModel())


@pytest.mark.parametrize("weighted", [False, True])
def test_inference_equals_statsmodels(frame, weighted):
    noise = frame.b.to_numpy() ** 2 if weighted else np.ones(len(frame))
    model = LinearModel(FORMULA).fit(frame, relative_noise=noise)
    peer = smf.wls(FORMULA, frame, weights=1 / noise).fit()
    close(model.coefficients(0.9), table_of(peer, model.names_))
    close(model.covariance_, peer.cov_params().loc[model.names_, model.names_])
    close([model.sigma_**2, model.sigma_unbiased_**2, model.dof_], [peer.ssr / 120, peer.scale, peer.df_resid])
    close([model.log_likelihood_, model.aic_, model.bic_], [peer.llf, peer.aic, peer.bic])
    close(model.r_squared_, peer.rsquared)
    assert f"adjusted {peer.rsquared_adj:.6g}" in model.summary()
    assert f"F(6, 113) = {peer.fvalue:.5g}" in model.summary()
    close(model.leverage(frame, relative_noise=noise), np.diag(peer.model.wexog @ peer.model.pinv_wexog))
    close(model.sigma_interval(0.9), np.sqrt(peer.ssr / stats.chi2(113).ppf([0.95, 0.05])))

    new = peer.get_prediction()
    close(model.predict(frame, True, latent=True), [new.predicted_mean, new.se_mean])
    close(model.predict(frame, True, relative_noise=noise), [new.predicted_mean, new.se_obs])
    close(model.confidence_band(frame), new.conf_int().T)
    close(model.predict_interval(frame, relative_noise=noise), new.conf_int(obs=True).T)


@pytest.mark.parametrize("kind", [False, "HC0", "HC1", "HC2", "HC3"])
def test_tests_and_contrasts_equal_statsmodels(frame, kind):
    model = LinearModel(FORMULA, robust=kind).fit(frame, relative_noise=frame.b)
    peer = smf.wls(FORMULA, frame, weights=1 / frame.b).fit(cov_type=kind or "nonrobust", use_t=True)
    hypothesis = "soil[T.loam] - soil[T.sand] = 1, 2 * a + soil[T.loam]:a = 3"
    each, together = peer.t_test(hypothesis), peer.f_test(hypothesis)
    close(model.coefficients(0.9), table_of(peer, model.names_))
    close(model.contrast(hypothesis), each.summary_frame())
    test = model.f_test(hypothesis)
    close([test.statistic, test.pvalue], [together.fvalue, together.pvalue])
    close(model.f_test(["a = 2", "2 * a = 4"]).statistic, model.contrast("a = 2").statistic.iloc[0] ** 2)
    close(model.contrast(np.eye(7)), model.coefficients())


@pytest.mark.parametrize("kind", [1, 2])
def test_anova_equals_statsmodels(frame, kind):
    peer = sm.stats.anova_lm(smf.ols("y ~ soil * a", frame).fit(), typ=kind)
    table = LinearModel("y ~ soil * a").fit(frame).anova(sequential=kind == 1)
    close(table, peer.loc[table.index, ["sum_sq", "df", "F", "PR(>F)"]])


@pytest.mark.filterwarnings("ignore::mercer.MercerWarning")
@pytest.mark.parametrize("options", [{}, {"robust": "HC1"}, {"robust": True}, {"likelihood": likelihoods.Gamma()}])
def test_weights_equal_repeated_rows(frame, options):
    counts = frame["size"] - 1
    weighted = LinearModel("exp(y / 4) ~ soil + a", **options).fit(frame, sample_weight=counts)
    repeated = LinearModel("exp(y / 4) ~ soil + a", **options).fit(frame.loc[frame.index.repeat(counts)])
    assert_allclose(weighted.coefficients(), repeated.coefficients(), rtol=1e-6)
    close(weighted.bic_, repeated.bic_)


@pytest.mark.parametrize("likelihood", [None, likelihoods.StudentT()])
def test_units_and_origins_do_not_matter(frame, likelihood):
    X = frame[["a", "b"]].to_numpy()
    moved = X * [1e-6, 1e3] + [0, 1.7e9]
    plain = LinearModel(likelihood=likelihood).fit(X, frame.y)
    other = LinearModel(likelihood=likelihood).fit(moved, 5000 * frame.y + 1e6)
    mean, sd = plain.predict(X, return_std=True)
    assert_allclose(other.predict(moved, return_std=True), [5000 * mean + 1e6, 5000 * sd], rtol=1e-6)
    assert_allclose(other.coefficients().statistic[1:], plain.coefficients().statistic[1:], rtol=1e-6)
    assert_allclose(other.anova().p_value, plain.anova().p_value, rtol=1e-4)


@pytest.mark.parametrize("offset", [0, 1e6])
def test_dependent_columns_are_named_and_the_rest_is_right(frame, offset):
    X = frame[["a", "b"]].assign(a=frame.a + offset, total=frame.a + frame.b, size=frame["size"], flat=3.0)
    with pytest.warns(MercerWarning, match="total, flat"):
        model = LinearModel().fit(X, frame.y)
    reduced = LinearModel().fit(X[["a", "b", "size"]], frame.y)
    assert model.dependent_ == ["total", "flat"]
    assert model.coefficients().loc["total"].isna().all()
    assert_allclose(model.predict(X, return_std=True), reduced.predict(X, return_std=True), atol=1e-8)
    close(model.contrast("a + total, size"), reduced.contrast("a, size"))
    close(model.anova().loc["size"], reduced.anova().loc["size"])
    close(model.aic_, reduced.aic_)
    with pytest.raises(ValueError, match="cannot determine b"):
        model.contrast("b")
    with pytest.warns(MercerWarning, match="do not determine their predictions"):
        model.predict(X.assign(total=X.total + 1))


def test_an_exact_fit_and_a_mean_alone_can_be_summarised(frame):
    assert "R²" in LinearModel().fit([[0], [1], [2], [3]], [5, 5, 5, 5]).summary()
    model = LinearModel("y ~ 1").fit(frame)
    close([model.intercept_, *model.standard_errors_], [frame.y.mean(), frame.y.sem()])
    assert "Intercept" in model.summary()


@pytest.mark.parametrize("formula", ["y ~ 0 + a", "y ~ 0 + a + soil", "y ~ 0 + a + I(0 * a + 2)"])
def test_without_an_intercept_a_constant_term_is_recognised(frame, formula):
    model, peer = LinearModel(formula).fit(frame), smf.ols(formula, frame).fit()
    close(model.r_squared_, peer.rsquared)
    assert f"= {peer.fvalue:.5g}" in model.summary()


def test_formula_state_comes_from_the_fit_alone(frame):
    formula = "y ~ poly(a, 2) + bs(b, df=4) + C(size, contr.sum) + scale(np.sin(a)) + soil"
    model = LinearModel(formula).fit(frame)
    close(model.predict(frame[3:4].drop(columns="y")), model.predict(frame)[3:4])
    polars = pl.DataFrame(frame.to_dict("list"))
    close(LinearModel(formula).fit(polars).predict(polars), model.predict(frame))
    assert cross_val_score(LinearModel("y ~ a + soil"), frame, frame.y).min() > 0.1


def test_formula_reads_dates_odd_names_and_large_integers(frame):
    data = frame.assign(day=pd.date_range("2020-01-01", periods=120), **{"n (total)": frame["size"] * 10**7})
    model = LinearModel("y ~ day + I(`n (total)` ** 3)").fit(data)
    plain = LinearModel().fit(np.column_stack([np.arange(120), (frame["size"] * 1e7) ** 3]), frame.y)
    close(model.coef_, plain.coef_)


@pytest.mark.parametrize(
    "term",
    [
        "print(a)",
        "I(a.mean())",
        "np.load('a')",
        "I([x for x in a])",
        "I(__import__('os'))",
        "center(a == '\"')",
    ],
)
def test_formulas_run_no_general_code(frame, term):
    with pytest.raises(ValueError, match="A formula cannot use"):
        LinearModel(f"y ~ {term}").fit(frame)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda f: LinearModel("y ~ a + b").fit(f[:3]), "Too few rows: 3"),
        (lambda f: LinearModel("y ~ a").fit(f, sample_weight=1e-3), "counts repeats"),
        (lambda f: LinearModel("y ~ a").fit(f.assign(a=f.a.mask(f.index == 4))), "NaN.*row 4, column 'a'"),
        (lambda f: LinearModel("y ~ soil").fit(f.assign(soil=f.soil.mask(f.index == 4))), "'soil' has NaN"),
        (lambda f: LinearModel("y ~ log(a)").fit(f), r"NaN.*column 'log\(a\)'"),
        (lambda f: LinearModel("y ~ soyl").fit(f), "Did you mean 'soil'"),
        (lambda f: LinearModel("y ~ a +* b)").fit(f), "Cannot use the formula"),
        (lambda f: LinearModel("soil ~ a").fit(f), "one column of numbers"),
        (lambda f: LinearModel("y ~ a").fit(f, f.b), "y differs"),
        (lambda f: LinearModel("~ a").fit(f), "requires y"),
        (lambda f: LinearModel("y ~ a").fit(f, relative_noise=-f.b), "relative_noise cannot be negative"),
        (lambda f: LinearModel("y ~ a").fit(f, exposure=f.b), "takes relative_noise"),
        (lambda f: LinearModel("y ~ a", robust="HC9").fit(f), "robust must be"),
        (lambda f: LinearModel("y ~ soil").fit(f).predict(f.assign(soil="peat")), "categories.*peat"),
        (
            lambda f: LinearModel("y ~ soil").fit(f).predict(f.assign(soil=1)),
            "numbers where the fit had text",
        ),
        (lambda f: LinearModel("y ~ a").fit(f).contrast("c = 0"), "coefficients are"),
        (lambda f: LinearModel("y ~ a").fit(f).coefficients(95), "level must lie"),
        (lambda f: LinearModel().summary(), "not fitted"),
    ],
)
def test_bad_input_is_named(frame, attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt(frame)


def test_everyday_spellings():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.random(30), "g": rng.choice(["a", "b"], 30), "y": rng.random(30)})
    bare, dotted = (LinearModel(f"y ~ {prefix}sqrt(x) + g").fit(table) for prefix in ("", "np."))
    for row in (table.iloc[0], table.iloc[0].to_dict()):
        assert_allclose(bare.predict(row), dotted.predict(table[:1]))
    with pytest.warns(MercerWarning, match=r"Write I\(x\*\*2\)"):
        LinearModel("y ~ g + x^2").fit(table)
    with pytest.raises(ValueError, match="must be a pair"):
        LinearModel("~ x").fit(table, between=np.column_stack([table.y, table.y + 1]))
    with pytest.raises(ValueError, match="number of draws, must be a positive whole"):
        bare.distribution(table).sample(2.5)
