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
from mercer.engine.backend import using
from mercer.engine.cluster.parts import ClusterParts, size_of
from mercer.kernels import RBF, Categorical, Learn, Linear, Matern
from mercer.models.partitions import sampled
from mercer.solvers import LowRank, Vecchia

PLACE = ["east", "north"]
SMOOTH, ROUGH = RBF(lengthscale=400, variance=0.5), Matern(nu=0.5, lengthscale=150, variance=1.0)


def on_dask(model):
    return clone(model).set_params(backend="dask")


def in_parts(table, count=3):
    return dd.from_pandas(table.reset_index(drop=True), npartitions=count)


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


def test_regions_learn_what_one_machine_does(table, client, rng):
    rows = table[PLACE].assign(noisy=table.rough + 0.5 * rng.standard_normal(len(table)))
    model = GPRegressor(Matern(nu=0.5, anisotropy="none"))
    spread = on_dask(model).fit(in_parts(rows), "noisy")
    model.fit(rows[PLACE], rows.noisy)
    # A fit to the sample alone has twice this error.
    assert abs(spread.noise_ - model.noise_) < model.standard_errors_["noise"] < 0.1 * model.noise_
    assert_allclose(spread.standard_errors_["noise"], model.standard_errors_["noise"], 0.25)
    assert abs(spread.log_marginal_likelihood_ - model.log_marginal_likelihood_) < 0.003 * len(table)


@pytest.mark.parametrize("per_row", [False, True], ids=["one noise", "and one for each row"])
def test_repeated_readings_tell_regions_the_noise(per_row, table, client, rng):
    """The sites' means have a noise of their own, which would be mistaken for eight times as much in the rows."""
    rows = pd.concat([table[[*PLACE, "rough"]][:600]] * 8)
    rows["known"] = rng.uniform(0, 0.01, len(rows)) * per_row
    rows["rough"] += np.sqrt(0.01 + rows.known) * rng.standard_normal(len(rows))
    model = GPRegressor(Matern(nu=1.5, anisotropy="none"), noise=Learn(), backend="dask")
    model.fit(in_parts(rows), "rough", noise="known")
    assert "regions" in model.summary()
    assert_allclose(model.noise_, 0.01, 0.1)


@pytest.mark.parametrize("cause", ["weights", "repeats"])
def test_a_sample_of_few_sites_does_not_pass_for_a_low_rank(cause, table, client, new):
    rows = table[[*PLACE, "rough"]].assign(weight=1.0 * (table.index % 5 == 0))
    if cause == "repeats":
        rows = pd.concat([rows[:600], *[rows[:21]] * 200]).assign(weight=1.0)
    model = GPRegressor(ROUGH, noise=0.01)
    spread = on_dask(model).fit(in_parts(rows), "rough", "weight")
    assert_same_predictions(spread, model.fit(rows[PLACE], rows.rough, rows.weight), new, 0.05)


def test_a_point_has_one_region_whatever_it_is_predicted_with(table, client):
    """The parts of this kernel have other shares of the variance at each place."""
    X = (table[PLACE] - table[PLACE].min()) / 1e3
    model = GPRegressor(Linear(variance=30.0) + Matern(nu=0.5, lengthscale=0.15, variance=1.0), noise=0.01)
    spread = on_dask(model).fit(in_parts(X.assign(y=table.rough).sort_values("east")), "y")
    corner = X[X.max(axis=1) < 0.2] + 0.003
    assert_same_predictions(spread, model.fit(X, table.rough), corner, 0.05)


def test_regions_agree_across_a_gap_and_draw_jointly(table, client, new):
    kept = table[np.hypot(table.east - 740_500, table.north - 7_200_500) > 150]
    kept = pd.concat([kept, kept[:500].assign(rough=lambda rows: rows.rough + 0.05)], ignore_index=True)
    model = GPRegressor(ROUGH, noise=0.01, solver=Vecchia())
    spread = on_dask(model).fit(in_parts(kept[[*PLACE, "rough"]]), "rough")
    model.fit(kept[PLACE], kept.rough)
    assert_same_predictions(spread, model, new, 0.05)
    assert f"{len(kept):,} rows at {len(kept) - 500:,} distinct sites" in spread.summary()
    middle = pd.DataFrame({"east": [740_490, 740_510], "north": [7_200_490, 7_200_510]})
    assert_allclose(*(one.predict(middle, return_cov=True)[1] for one in (spread, model)), 0.15)
    assert_allclose(
        np.cov(spread.sample(middle, 4000, 0).T), model.predict(middle, return_cov=True, latent=True)[1], 0.2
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
    rows = table[2900:3100]  # with the one row of peat
    assert_allclose(spread.predict(rows), model.fit(table[inputs], table[targets]).predict(rows), atol=0.01)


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
    for at, rows in enumerate([table[:0], table[:2000], table[2000:2002], table[2002:]]):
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
        da.from_array(X, 2000)[da.ones(len(X), dtype=bool, chunks=2000)],
    )
    for data in [
        (da.from_array(X, (2000, 1)), da.from_array(y, 700)),
        (filtered, y),
        (frame[PLACE], table.smooth),
        (frame[PLACE], frame.smooth.repartition(npartitions=2)),
        (shuffled[PLACE], shuffled.smooth),
    ]:
        assert_allclose(LinearModel(backend="dask").fit(*data).coef_, wanted, 1e-8)


@pytest.fixture
def gathered(monkeypatch):
    """All that reaches the client."""
    found, gather = [], ClusterParts._gather
    monkeypatch.setattr(ClusterParts, "_gather", lambda *both: found.append(gather(*both)) or found[-1])
    return found


@pytest.mark.parametrize("kernel", [SMOOTH, ROUGH], ids=["low rank", "regions"])
def test_only_a_sample_and_sums_reach_the_client(kernel, frame, table, gathered):
    KernelRidge(kernel, alpha=0.01, backend="dask").fit(frame[PLACE], frame.rough)
    assert size_of(gathered) < 0.5 * table[[*PLACE, "rough"]].memory_usage().sum() + 8 * 2 * 64**2


def test_the_sample_has_every_level_without_a_row_of_each_from_each_partition(client, gathered):
    codes = np.arange(32_000.0) % 400
    codes[20_000] = 0.5
    with using("dask"):
        (sample,), _ = sampled(0, da.from_array(codes[:, None], 1000))
    assert set(sample[:, 0]) == set(codes)
    assert len(sample) < 1250
    assert size_of(gathered) < codes.nbytes / 8


@pytest.mark.parametrize("kernel", [SMOOTH, ROUGH], ids=["low rank", "regions"])
def test_predictions_by_partition_and_saved_models(kernel, frame, new, tmp_path, caplog):
    model = GPRegressor(kernel, noise=0.01, backend="dask").fit(frame[PLACE], frame.smooth)
    new = new.assign(error=np.linspace(0, 1, len(new)))
    wanted = model.predict(new, return_std=True, noise=new.error)
    rows = in_parts(new.assign(seen=wanted[0] + np.sin(new.east)))
    mean, sd = model.predict(rows, return_std=True, noise="error")
    assert_allclose(rows.assign(mean=mean, sd=sd)[["mean", "sd"]].compute().T, wanted, 1e-9)
    some = rows[rows.error > 0.4]  # of which the first partition is empty
    held = some.compute()
    assert_allclose(model.score(some, "seen", "error"), model.score(held, held.seen, held.error), 1e-9)
    assert "run_spec" not in caplog.text
    mercer.save(model, tmp_path / "model.mercer")
    for copy in (mercer.load(tmp_path / "model.mercer"), pickle.loads(pickle.dumps(model))):
        assert_allclose(copy.set_params(backend="cpu").predict(new, return_std=True, noise=new.error), wanted, 1e-9)
        assert copy.summary() == model.summary()


def test_few_rows_are_an_ordinary_fit(table, client, new):
    few = table[:400]
    spread = GPRegressor(backend="dask").fit(in_parts(few[[*PLACE, "smooth"]]), "smooth")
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
        ((in_parts(holed), "smooth"), "y has NaN"),
        ((frame[PLACE], np.zeros(5)), "X has 4,800 rows"),
        ((frame[PLACE], frame.smooth[frame.weight > 0]), "A partition of X has 960 rows"),
        ((frame[PLACE][frame.weight > 9], frame.smooth[frame.weight > 9]), "0 sample"),
        ((tmp_path, "smooth"), "files must end with"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(*data)
    with pytest.raises(ValueError, match='pass backend="dask"'):
        LinearModel().fit(tmp_path, "smooth")
    with pytest.raises(ValueError, match="X is a Dask frame"):
        LinearModel().fit(frame[PLACE], frame.smooth)
    with pytest.raises(ValueError, match="more than 1,000 distinct values"):
        named = in_parts(table[["smooth"]].assign(name=np.where(table.index % 4, "common", table.index.astype(str))))
        KernelRidge(Categorical(lengthscale=1.0), alpha=1.0, backend="dask").fit(named, "smooth")
