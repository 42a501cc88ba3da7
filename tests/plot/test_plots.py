"""What each plot draws, read back from its axes."""

import io

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot, rc_context
from matplotlib.figure import Figure
from scipy.stats import binomtest

import mercer
from mercer import plot
from mercer.kernels import Categorical, Matern


@pytest.fixture
def ax():
    return Figure().add_subplot()


@pytest.fixture
def soil(rng):
    X = pd.DataFrame({"east": rng.uniform(0, 10, 60), "north": rng.uniform(100, 120, 60)})
    return X, pd.Series(X.east + np.sin(X.north), name="zinc")


def cells(ax):
    """The centre and value of each cell of the axes' image."""
    image = ax.collections[0]
    corners = np.asarray(image.get_coordinates())
    return ((corners[1:, 1:] + corners[:-1, :-1]) / 2).reshape(-1, 2), np.ravel(image.get_array())


def test_a_fit_holds_other_inputs_at_typical_values(soil, ax):
    X, y = soil[0][:59].assign(kind=["clay"] * 40 + ["sand"] * 19), soil[1][:59]
    gp = mercer.GPRegressor(Matern(lengthscale=5, variance=9) * Categorical(lengthscale=1), noise=0.1).fit(X, y)
    assert plot.fit(gp, X, y, column="north", level=0.8, ax=ax) is ax
    north, drawn = ax.lines[0].get_data()
    mean, sd = gp.predict(pd.DataFrame({"east": X.east.median(), "north": north, "kind": "clay"}), return_std=True)
    np.testing.assert_allclose(drawn, mean)
    assert ax.collections[0].get_paths()[0].vertices[:, 1].max() == pytest.approx(max(mean + 1.2815516 * sd))
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("north", "zinc")


def test_bands_and_draws_put_dates_in_order(ax):
    days = pd.Series(pd.to_datetime(["2024-03-01", "2024-01-01", "2024-02-01"], utc=True))
    plot.draws(days, [[3, 1, 2], [6, 4, 5]], ax=plot.band(days, [30, 10, 20], 1, data=(days, [0, 0, 0]), ax=ax))
    assert [line.get_ydata().tolist() for line in ax.lines] == [[10, 20, 30], [1, 2, 3], [4, 5, 6]]
    assert ax.lines[0].get_xdata()[0] == np.datetime64("2024-01-01")


def test_maps_put_each_prediction_in_its_place(soil):
    gp = mercer.GPRegressor(Matern(lengthscale=5, variance=9), noise=0.1).fit(*soil)
    (places, mean), (_, sd) = map(cells, plot.maps(gp, soil[0], steps=9))
    np.testing.assert_allclose([mean, sd], gp.predict(places, return_std=True))
    pyplot.close("all")


def test_decision_regions_are_the_predictions(soil, ax):
    X, y = soil[0], np.where(soil[1] > 5, "rich", "poor")
    svc = mercer.SVC(C=1).fit(X, y)
    places, codes = cells(plot.decision_regions(svc, X, y, steps=15, ax=ax))
    names = np.array([text.get_text() for text in ax.get_legend().get_texts()])
    assert list(names[codes]) == list(svc.predict(places))


def test_a_variogram_has_a_curve_for_each_direction(soil, ax):
    empirical = mercer.variogram(*soil, directions=[0, 90])
    plot.variogram(empirical, Matern(nu=0.5, lengthscale=[1, 4]), 0.5, ax=ax)
    for line, dots, direction, length in zip(ax.lines, ax.collections, (0, 90), (4, 1), strict=True):
        np.testing.assert_allclose(line.get_ydata(), 1.5 - np.exp(-line.get_xdata() / length))
        np.testing.assert_allclose(dots.get_offsets()[:, 1], empirical.semivariances[empirical.directions == direction])


@pytest.mark.parametrize("lonlat", [False, True])
def test_values_land_at_their_place_on_the_sphere(lonlat):
    globe = mercer.Sphere(6371, lonlat=lonlat)
    points = globe.quadrature(4000).points
    places, values = cells(plot.sphere(globe.coordinates(points) @ [1, 2, 3] / 6371, points))
    np.testing.assert_allclose(values, mercer.Sphere().coordinates(np.degrees(places)) @ [1, 2, 3], atol=0.2)
    pyplot.close("all")


@pytest.mark.parametrize("width", [2, 3])
@pytest.mark.parametrize("faces", [[[0, 1, 2], [0, 2, 3]], [[0, 1], [1, 2], [2, 3]]])
def test_meshes_of_each_kind(width, faces):
    mesh = mercer.Mesh(np.array([[0, 0, 0], [1, 0, 0], [1, 1, 1], [0, 1, 0.0]])[:, :width], faces)
    ax = plot.mesh(mesh, lambda at: at[:, 0] + 2 * at[:, 1])
    ax.figure.savefig(io.BytesIO(), dpi=30)
    places = mesh.vertices if mesh.flat else mesh.centers
    np.testing.assert_allclose(ax.collections[0].get_array(), places[:, :2] @ [1, 2])
    pyplot.close("all")


@pytest.mark.parametrize(("sd", "inside"), [(1, 0.95), (0.5, 0.673)])
def test_calibration_shows_sds_that_are_too_small(rng, ax, sd, inside):
    levels, shares = plot.calibration(rng.standard_normal(20_000), np.zeros(20_000), sd, ax=ax).lines[0].get_data()
    assert shares[list(levels).index(0.95)] == pytest.approx(inside, abs=0.01)


def test_reliability_has_wilson_intervals(ax):
    y, chances = ["b"] * 3 + ["a"] * 7 + ["b"] * 10, np.repeat([[0.9, 0.1], [0, 1]], 10, axis=0)
    plot.reliability(y, chances, ["a", "b"], ax=ax)
    np.testing.assert_allclose(ax.lines[0].get_xydata(), [[0.1, 0.3], [1, 1]])
    expected = binomtest(3, 10).proportion_ci(method="wilson")
    np.testing.assert_allclose(ax.collections[0].get_segments()[0][:, 1], expected, atol=1e-4)


def test_confusion_has_true_classes_in_rows(ax):
    plot.confusion(list("aaab"), list("abbb"), ax=ax)
    assert {text.get_position(): text.get_text() for text in ax.texts}[1, 0] == "2"


def test_names_stay_text(rng, ax):
    names = [r"$\nonsense$", "_hidden", "$5 to $6", r"a\$b$"]
    plot.components(rng.random((4, 2)), labels=pd.Series(names, name="$^$"), ax=ax)
    with rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(image := io.StringIO(), format="svg")
    assert all(f">{name}<" in image.getvalue() for name in [*names, "$^$"])


def test_bad_input_is_explained(soil, ax):
    ridge = mercer.KernelRidge(Matern(lengthscale=5), alpha=1).fit(*soil)
    for message, call in {
        "east, north. Choose with column=": lambda: plot.fit(ridge, *soil, ax=ax),
        "Did you mean 'east'": lambda: plot.fit(ridge, *soil, column="eats", ax=ax),
        "a row for each y": lambda: plot.surface([1, 2, 3], [1, 2], np.zeros((3, 2)), ax=ax),
        "needs two": lambda: plot.components(np.zeros((3, 1)), ax=ax),
        "level must lie": lambda: plot.band([1, 2], [1, 2], 1, level=95, ax=ax),
        "Give the points": lambda: plot.sphere([1, 2], ax=ax),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize(("least", "scale"), [(0.1, "log"), (0.0, "linear"), (50.0, "linear")])
def test_a_log_colour_scale_is_for_positive_values_that_differ_widely(ax, least, scale):
    image = plot.surface([0, 1], [0, 1], [[least, 60], [np.nan, 100]], log=True, ax=ax).collections[0]
    assert image.colorbar.ax.get_yscale() == scale


def test_a_band_takes_its_ends_as_given(ax):
    shaded = plot.band([2, 1], [5, 4], ends=([4, 3], [9, 8]), ax=ax).collections[0]
    assert set(map(tuple, shaded.get_paths()[0].vertices)) == {(1, 3), (2, 4), (1, 8), (2, 9)}
