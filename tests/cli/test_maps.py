import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import rasterio
import shapefile
from command_line import frame, run
from rasterio.warp import transform

import mercer

MAP = "map soil.csv --target zinc --kernel 'RBF(lengthscale=300)' --noise 25"


def polygon(*rings):
    geometry = {"type": "Polygon", "coordinates": [[*ring, ring[0]] for ring in rings]}
    return json.dumps({"type": "FeatureCollection", "features": [{"type": "Feature", "geometry": geometry}]})


def square(low, high):
    return [[low, low], [high, low], [high, high], [low, high]]


def test_a_gis_finds_each_prediction_at_its_place(saved):
    run(f"{MAP} --bounds 0,100,1000,700 --cell 50 --crs EPSG:28992 -o zinc.tif -o zinc.csv")
    cells = pd.read_csv("zinc.csv")
    np.testing.assert_allclose(cells[["zinc_mean", "zinc_sd"]].T, saved.predict(cells, return_std=True))
    with rasterio.open("zinc.tif") as file:
        assert (file.crs.to_epsg(), tuple(file.bounds), file.shape) == (28992, (0, 100, 1000, 700), (12, 20))
        assert file.descriptions == ("zinc_mean", "zinc_sd")
        np.testing.assert_allclose(list(file.sample(cells[["x", "y"]].to_numpy() + 20)), cells[list(file.descriptions)])


def test_a_polygon_s_holes_are_left_out():
    Path("field.geojson").write_text(polygon(square(100, 900), square(300, 500)))
    notes = run(f"{MAP} --mask field.geojson --cell 100 -o zinc.tif").stderr
    with rasterio.open("zinc.tif") as file:
        assert file.read(1, masked=True).count() == 64 - 4 and np.isnan(next(file.sample([(350, 450)]))).all()
    assert "Give --crs" in notes


def test_a_mask_in_degrees_is_projected(soil):
    soil.assign(x=soil.x + 155_000, y=soil.y + 463_000).to_csv("soil.csv", index=False)
    corners = np.add(square(200, 600), [155_000, 463_000])
    Path("field.geojson").write_text(polygon(np.transpose(transform("EPSG:28992", "EPSG:4326", *corners.T)).tolist()))
    cells = frame(run(f"{MAP} --mask field.geojson --crs EPSG:28992 --cell 100").stdout)
    assert len(cells) == 16
    np.testing.assert_allclose(cells[["x", "y"]].mean(), corners.mean(axis=0), atol=0.1, rtol=0)
    assert "--crs" in run(f"{MAP} --mask field.geojson", code=1).stderr


def test_a_shapefile_is_a_mask_in_its_own_system(soil):
    soil.assign(x=soil.x + 155_000, y=soil.y + 463_000).to_csv("soil.csv", index=False)
    corners = np.add(square(200, 600), [155_000, 463_000])[::-1]
    with shapefile.Writer("field") as file:
        file.field("name")
        file.poly([np.transpose(transform("EPSG:28992", "EPSG:32631", *corners.T)).tolist()])
        file.record("field")
    Path("field.prj").write_text(rasterio.CRS.from_epsg(32631).to_wkt(version="WKT1_ESRI"))
    cells = frame(run(f"{MAP} --mask field.shp --crs EPSG:28992 --cell 100").stdout)
    assert len(cells) == 16
    np.testing.assert_allclose(cells[["x", "y"]].mean(), [155_400, 463_400], atol=0.1, rtol=0)
    Path("field.shp").write_bytes(b"no shapes")
    assert "not a shapefile" in run(f"{MAP} --mask field.shp", code=1).stderr


def test_the_hull_holds_the_cells_between_the_sites():
    Path("soil.csv").write_text("x,y,zinc\n0,0,1\n1001,0,2\n0,1001,4\n100,100,2\n")
    cells = frame(run(f"{MAP} --mask hull --bounds 0,0,1000,1000 --cell 100").stdout)
    assert len(cells) == 55 and (cells.x + cells.y <= 1000).all()


def test_a_table_of_cells_brings_covariates():
    Path("cells.csv").write_text("Y,X,dist\n10,10,5\n10,30,900\n30,70,5\n10,50,7\n")
    assert "--mask" in run(f"{MAP} --trend dist", code=1).stderr
    run(f"{MAP} --trend dist --mask cells.csv -o zinc.tif -o zinc.mercer")
    expected = frame(run("predict zinc.mercer cells.csv").stdout)
    with rasterio.open("zinc.tif") as file:
        assert tuple(file.bounds) == (0, 0, 80, 40)
        np.testing.assert_allclose(
            [mean for mean, _ in file.sample(expected[["X", "Y"]].to_numpy())], expected.zinc_mean
        )


def test_a_map_of_events_adds_up_to_their_number():
    window = "--set 'window=Polygon([[0, 0], [1000, 0], [1000, 1000], [0, 1000]])' --set resolution=100"
    cells = frame(run(f"map soil.csv --model cox {window} --bounds 0,0,1000,1000 --cell 100 --level 0.9").stdout)
    assert cells.intensity_mean.sum() * 100**2 == pytest.approx(40, rel=0.1)
    assert cells.intensity_mean.between(cells.intensity_lower, cells.intensity_upper).all()


def test_degrees_meet_across_the_dateline(rng):
    lon, lat = rng.uniform(-180, 180, 40), rng.uniform(-60, 60, 40)
    pd.DataFrame({"lat": lat, "lon": lon, "t": np.sin(np.radians(lon))}).to_csv("sea.csv", index=False)
    run("map sea.csv --target t --inputs lat,lon --bounds -181,-1,181,1 --cell 2 -o sea.tif")
    with rasterio.open("sea.tif") as file:
        west, east = file.sample([(-180, 0), (180, 0)])
        assert file.crs.to_epsg() == 4326
    np.testing.assert_allclose(west, east, atol=1e-6)


@pytest.mark.parametrize(
    ("options", "code", "message"),
    [
        ("--crs Dutch", 1, "EPSG:28992"),
        ("--crs EPSG:4326", 1, "not in degrees"),
        ("--bounds 5,0,1,9", 1, "west, south"),
        ("--cell 1e-6", 4, "larger --cell"),
        ("--inputs x", 1, "coordinates"),
        ("--mask river.csv", 1, "no column 'x'"),
        ("--mask soil.csv", 1, "not cells of a regular grid"),
        ("--mask grid.csv -o grid.csv", 3, "also an input"),
        ("-o zinc.doc", 1, ".tif"),
    ],
)
def test_refusals(options, code, message):
    assert message in run(f"{MAP} {options}", code).stderr


def test_names_that_look_like_mathematics_stay_text(soil):
    soil.rename(columns={"zinc": r"$\cost{$"}).to_csv("soil.csv", index=False)
    run(r"map soil.csv --target '$\cost{$' --model linear --cell 100 -o cost.svg")
    assert r"cost{" in Path("cost.svg").read_text()


def test_a_forecast_finds_the_season_and_keeps_to_the_calendar():
    found = frame(run("forecast river.csv --target level --until 2025-12-31").stdout)
    assert list(found.day) == [f"2025-{month:02}-01" for month in range(1, 13)]
    np.testing.assert_allclose(found.level_mean, np.cos(np.arange(12) * np.pi / 6), atol=0.15)


@pytest.mark.parametrize(
    ("days", "following"),
    [
        (pd.date_range("2020-01", periods=10, freq="MS") + pd.Timedelta(days=14), ["2020-11-15", "2020-12-15"]),
        (pd.date_range("2020-01", periods=10, freq="QE"), ["2022-09-30", "2022-12-31"]),
        (pd.date_range("2020-01", periods=12, freq="7D"), ["2020-03-25", "2020-04-01"]),
    ],
)
def test_a_missing_date_does_not_shift_a_forecast_s_calendar(days, following, rng):
    pd.DataFrame({"day": days, "level": rng.normal(size=len(days))}).drop(5).to_csv("river.csv", index=False)
    found = frame(run(f"forecast river.csv --target level --model linear --until {following[-1]}").stdout)
    assert list(found.day) == following


def test_a_forecast_draws_the_model_s_own_interval_and_describes_itself_to_scripts(rng, monkeypatch):
    pd.DataFrame({"t": range(40), "level": rng.lognormal(0, 2, 40)}).to_csv("river.csv", index=False)
    drawn = []
    monkeypatch.setattr(mercer.plot, "band", lambda *_, ends, **__: drawn.extend(ends))
    result = run("forecast river.csv --target level --transform log --kernel RBF -o level.png --json")
    assert drawn[0].min() > 0 and json.loads(result.stdout)["model"] == "BoxCoxGP"


def test_a_forecast_invents_no_season(rng):
    pd.DataFrame({"t": range(60), "level": rng.normal(size=60)}).to_csv("river.csv", index=False)
    result = run("forecast river.csv --target level --inputs t --until 60 --step 0.5")
    assert list(frame(result.stdout).t) == [59.5, 60] and "Periodic" not in result.stderr


def test_draws_on_a_grid_are_the_library_s():
    run("simulate --kernel 'Matern(lengthscale=2)' --grid x=0:4:5 --grid y=-1:1:3 -n 2 --seed 7 -o u.csv -o u.tif")
    field = mercer.GaussianField(mercer.kernels.Matern(lengthscale=2))
    found = pd.read_csv("u.csv")
    np.testing.assert_allclose(found.draw_2, field.sample(mercer.Grid(range(5), [-1, 0, 1]), 2, 7)[1].ravel())
    with rasterio.open("u.tif") as file:
        np.testing.assert_allclose(list(file.sample(found[["x", "y"]].to_numpy())), found[["draw_1", "draw_2"]])


def test_draws_from_a_model_have_its_mean_and_sd(saved):
    draws = frame(run("simulate --saved soil.mercer --at grid.csv -n 1000").stdout).filter(like="draw_")
    mean, sd = saved.predict(pd.DataFrame({"x": [900, 200], "y": [100, 500]}), return_std=True, latent=True)
    assert draws.loc[1].isna().all() and (abs(draws.dropna().mean(axis=1) - mean) < 0.15 * sd).all()
    np.testing.assert_allclose(draws.dropna().std(axis=1), sd, rtol=0.1)
