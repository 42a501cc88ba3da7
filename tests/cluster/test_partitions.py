"""Rows that stay in their partitions give the answers of a fit to all of them in memory."""

import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

import mercer
from mercer import GPRegressor, KernelPCA, KernelRidge, LinearModel, likelihoods
from mercer.engine.cluster.parts import ClusterParts, size_of
from mercer.kernels import RBF, Categorical, Linear, Matern
from mercer.solvers import LowRank

PLACE = ["east", "north"]
SMOOTH, ROUGH = RBF(lengthscale=400, variance=0.5), Matern(nu=0.5, lengthscale=150, variance=1.0)


def on_dask(model):
    return clone(model).set_params(backend="dask")


def assert_same_predictions(model, reference, X, tolerance):
    (mean, sd), (wanted, wanted_sd) = (one.predict(X, return_std=True) for one in (model, reference))
    assert np.sqrt(np.mean(((mean - wanted) / wanted_sd) ** 2)) < tolerance
    assert_allclose(sd, wanted_sd, 3 * tolerance)


def test_low_rank_sums_are_those_of_one_machine(table, frame, new):
    model = GPRegressor(SMOOTH, noise=0.01, trend="linear", solver=LowRank(centers=table[PLACE][:60]))
    spread = on_dask(model).fit(frame[[*PLACE, "smooth", "weight"]], "smooth", "weight")
    model.fit(table[PLACE], table.smooth, table.weight)
    assert_same_predictions(spread, model, new, 1e-5)
    assert_allclose(spread.trend_coef_, model.trend_coef_, 1e-4)
    assert_allclose(spread.trend_se_, model.trend_se_, 1e-4)
    assert abs(spread.log_marginal_likelihood_ - model.log_marginal_likelihood_) < 0.2
    assert_allclose(spread.function_.norm(), model.function_.norm(), 1e-5)
    assert f"for smooth, from {np.count_nonzero(table.weight):,} rows" in spread.summary()


@pytest.mark.parametrize(
    ("kernel", "target", "method"),
    [(None, "smooth", "low rank"), (Matern(), "rough", "4 regions")],
    ids=["smooth", "rough"],
)
def test_the_method_suits_the_data(kernel, target, method, table, frame, new):
    spread = GPRegressor(kernel, backend="dask").fit(frame[PLACE], frame[target])
    assert method in spread.summary()
    assert_same_predictions(
        spread, GPRegressor(spread.kernel_, noise=spread.noise_).fit(table[PLACE], table[target]), new, 0.03
    )


def test_regions_learn_what_one_machine_does(table, frame):
    model = GPRegressor(Matern(nu=0.5, anisotropy="none"))
    spread = on_dask(model).fit(frame[PLACE], frame.rough)
    model.fit(table[PLACE], table.rough)
    # A fit to the sample alone has twice this error.
    assert abs(spread.noise_ - model.noise_) < model.standard_errors_["noise"]
    assert_allclose(spread.standard_errors_["noise"], model.standard_errors_["noise"], 0.25)
    assert abs(spread.log_marginal_likelihood_ - model.log_marginal_likelihood_) < 0.003 * len(table)


def test_regions_agree_across_a_gap_and_draw_jointly(table, client, new):
    kept = table[np.hypot(table.east - 740_500, table.north - 7_200_500) > 150]
    kept = pd.concat([kept, kept[:500].assign(rough=lambda rows: rows.rough + 0.05)], ignore_index=True)
    model = GPRegressor(ROUGH, noise=0.01)
    spread = on_dask(model).fit(dd.from_pandas(kept[[*PLACE, "rough"]], npartitions=3), "rough")
    model.fit(kept[PLACE], kept.rough)
    assert_same_predictions(spread, model, new, 0.05)
    assert f"{len(kept):,} rows at {len(kept) - 500:,} distinct sites" in spread.summary()
    middle = pd.DataFrame({"east": [740_490, 740_510], "north": [7_200_490, 7_200_510]})
    assert_allclose(*(one.predict(middle, return_cov=True)[1] for one in (spread, model)), 0.05)
    assert_allclose(
        np.cov(spread.sample(middle, 4000, 0).T), model.predict(middle, return_cov=True, latent=True)[1], 0.15
    )


@pytest.mark.parametrize(
    ("kernel", "alpha"),
    [(RBF(lengthscale=400) * Categorical(lengthscale=1.0), [0.1, 1.0]), (ROUGH, 0.02)],
    ids=["low rank", "regions"],
)
def test_ridge(kernel, alpha, table, frame):
    model, inputs, targets = (
        KernelRidge(kernel, alpha=alpha),
        [*PLACE, "soil"][: 2 + np.ndim(alpha)],
        ["smooth", "rough"],
    )
    spread = on_dask(model).fit(frame[inputs + targets], targets)
    rows = table[6900:7100]  # with the one row of peat
    assert_allclose(spread.predict(rows), model.fit(table[inputs], table[targets]).predict(rows), atol=5e-3)


def test_linear_ridge(client, rng):
    X = rng.standard_normal((9000, 3))
    y = X @ [1, 2, 3] + rng.standard_normal(9000)
    model = KernelRidge(Linear(), alpha=30.0)
    assert_allclose(
        on_dask(model).fit(da.from_array(X, (2000, 2)), y).predict(X), model.fit(X, y).predict(X), atol=1e-6
    )


@pytest.mark.parametrize("kernel", [RBF(lengthscale=400), Linear()], ids=str)
def test_components(kernel, table, frame):
    model, spread = KernelPCA(kernel), KernelPCA(kernel, backend="dask")
    scores, wanted = spread.fit_transform(frame[PLACE]), model.fit_transform(table[PLACE])
    assert_allclose(scores.compute(), wanted, atol=1e-3 * wanted.std())
    assert_allclose(spread.explained_variance_ratio_, model.explained_variance_ratio_, 1e-4)
    assert spread.n_samples_ == len(table)


@pytest.mark.parametrize(
    "model",
    [
        LinearModel("smooth ~ east + north + soil", robust="HC1"),
        LinearModel("weight ~ east + north", likelihood=likelihoods.Poisson()),
        LinearModel("smooth ~ east + soil", likelihood=likelihoods.Gamma()),
    ],
    ids=["robust", "counts", "dispersed"],
)
def test_linear_models_from_parquet(model, table, client, tmp_path):
    for at, rows in enumerate([table[:5000], table[:0], table[5000:5002], table[5002:]]):
        rows.to_parquet(tmp_path / f"{at}.parquet")
    spread = on_dask(model).fit(tmp_path)
    assert_allclose(spread.coefficients(), model.fit(table).coefficients(), 1e-5, 1e-9)
    assert_allclose(spread.log_likelihood_, model.log_likelihood_, 1e-9)
    assert_allclose(spread.predict(str(tmp_path)).compute(), model.predict(table), 1e-7)


def test_targets_in_any_form_stay_beside_their_rows(table, frame):
    X, y = table[PLACE].to_numpy(), table.smooth.to_numpy()
    wanted = LinearModel().fit(X, y).coef_
    shuffled, filtered = (
        frame.shuffle("soil", ignore_index=True),
        da.from_array(X, 5000)[da.ones(len(X), dtype=bool, chunks=5000)],
    )
    for data in [
        (da.from_array(X, (5000, 1)), da.from_array(y, 700)),
        (filtered, y),
        (frame[PLACE], table.smooth),
        (frame[PLACE], frame.smooth.repartition(npartitions=2)),
        (shuffled[PLACE], shuffled.smooth),
    ]:
        assert_allclose(LinearModel(backend="dask").fit(*data).coef_, wanted, 1e-8)


def test_only_a_sample_and_sums_reach_the_client(frame, table, monkeypatch):
    gathered, gather = [], ClusterParts._gather
    monkeypatch.setattr(ClusterParts, "_gather", lambda *both: gathered.append(gather(*both)) or gathered[-1])
    for kernel in (SMOOTH, ROUGH):
        gathered.clear()
        GPRegressor(kernel, noise=0.01, backend="dask").fit(frame[PLACE], frame.rough)
        rows = [one for one in gathered if isinstance(one[0], tuple) and isinstance(one[0][0], tuple)]
        assert sum(len(part[0][0]) for part in rows[0]) == 3000
        assert size_of(gathered) < 0.75 * table[[*PLACE, "rough"]].memory_usage().sum() + 8 * 5 * 100**2


@pytest.mark.parametrize("kernel", [SMOOTH, ROUGH], ids=["low rank", "regions"])
def test_predictions_by_partition_and_saved_models(kernel, frame, new, tmp_path):
    model = GPRegressor(kernel, noise=0.01, backend="dask").fit(frame[PLACE], frame.smooth)
    new = new.assign(error=np.linspace(0, 1, len(new)))
    wanted = model.predict(new, return_std=True, noise=new.error)
    lazy = model.predict(dd.from_pandas(new, npartitions=3), return_std=True, noise="error")
    assert all(isinstance(one, da.Array) for one in lazy)
    assert_allclose(da.compute(*lazy), wanted, 1e-9)
    mercer.save(model, tmp_path / "model.mercer")
    for copy in (mercer.load(tmp_path / "model.mercer"), pickle.loads(pickle.dumps(model))):
        assert_allclose(copy.set_params(backend="cpu").predict(new, return_std=True, noise=new.error), wanted, 1e-9)
        assert copy.summary() == model.summary()


def test_few_rows_are_an_ordinary_fit(table, client, new):
    few = table[:400]
    spread = GPRegressor(backend="dask").fit(dd.from_pandas(few[[*PLACE, "smooth"]], npartitions=3), "smooth")
    assert_allclose(spread.leave_one_out(), GPRegressor().fit(few[PLACE], few.smooth).leave_one_out())


def test_what_needs_the_rows_says_so(frame, new):
    model = GPRegressor(SMOOTH, noise=0.01, backend="dask").fit(frame[PLACE], frame.smooth)
    for call in (model.leave_one_out, model.sample_functions, lambda: model.update(new, np.zeros(len(new)))):
        with pytest.raises(ValueError, match="stayed in their partitions"):
            call()
    assert not hasattr(model, "dual_coef_")
    with pytest.raises(ValueError, match="need the rows in memory"):
        GPRegressor(likelihood=likelihoods.Poisson(), backend="dask").fit(frame[PLACE], frame.weight)
    assert len(model.fit(new, new.east / 1e3).leave_one_out()[0]) == len(new)


def test_bad_input(table, frame, tmp_path):
    model = LinearModel(backend="dask")
    holed = table[[*PLACE, "smooth"]].assign(smooth=table.smooth.mask(table.index == 1))
    for data, message in [
        ((frame, "Smooth"), "X has no column 'Smooth'"),
        ((dd.from_pandas(holed, npartitions=4), "smooth"), "y has NaN"),
        ((frame[PLACE], np.zeros(5)), "X has 12,000 rows"),
        ((frame[PLACE], frame.smooth[frame.weight > 0]), "A partition of X has 2,400 rows"),
        ((frame[PLACE][frame.weight > 9], frame.smooth[frame.weight > 9]), "0 sample"),
        ((tmp_path, "smooth"), "files must end with"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(*data)
    with pytest.raises(ValueError, match='pass backend="dask"'):
        LinearModel().fit(tmp_path, "smooth")
