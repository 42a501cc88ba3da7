import io
import json
import pickle
import tracemalloc
import zipfile

import numpy as np
import pandas as pd
import pytest
from kept_models import KEPT, answers_of
from numpy.testing import assert_allclose, assert_array_equal
from reference import Cauchy, survey
from scipy import stats
from sklearn.base import clone

import mercer
from mercer import GPRegressor, Learn
from mercer.io.model_file import FORMAT_VERSION, _checksum
from mercer.kernels import RBF, Linear, Matern, Periodic
from mercer.models.base import Estimator
from mercer.solvers import LowRank, StateSpace, Vecchia

X, y, NEW = survey(60)
FIXED = Matern(lengthscale=0.4, variance=1)
ANSWERS = """[
    gp.predict(new), *gp.predict(new, return_std=True), *gp.predict(new, return_cov=True), gp.sample(new, 2, 0),
    *gp.leave_one_out(), gp.function_(new), gp.trend_se_, gp.log_marginal_likelihood_, gp.summary(),
    gp.update(new, gp.predict(new), noise=0.1).predict(new),
]"""

each_kept_file = pytest.mark.parametrize(
    "file", sorted(KEPT.glob("*/*.mercer")), ids=lambda file: f"{file.parent.name}/{file.stem}"
)


def level(X):
    return X[:, 0]


@pytest.fixture
def path(tmp_path):
    mercer.save(GPRegressor(FIXED, noise=0.01).fit(X, y), tmp_path / "model.mercer")
    return tmp_path / "model.mercer"


def members_of(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def pack(path, members, sealed=False, compression=zipfile.ZIP_STORED):
    """As a zip tool would, or `sealed` with a new checksum, as a faulty writer would."""
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in members.items():
            if name != "checksum":
                archive.writestr(name, content)
        archive.writestr("checksum", _checksum(archive) if sealed else members["checksum"])


def altered(members, rng):
    """With one value of the document replaced, or one array lost, swapped or of another declared shape."""
    arrays = [name for name in members if name.endswith(".npy")]
    one, other = rng.choice(arrays, 2)
    match rng.integers(8):
        case 0:
            return {name: content for name, content in members.items() if name != one}
        case 1:
            return members | {one: members[other], other: members[one]}
        case 2:
            header, shape = io.BytesIO(), [(10**9,), (10**6, 10**6), (1,), (-1,), (10**30,)][rng.integers(5)]
            np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": shape})
            return members | {one: header.getvalue() + members[one][128:]}
    places, document = [], json.loads(members["mercer.json"])

    def visit(node):
        for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
            places.append((node, key))
            visit(node[key])

    visit(document["model"])
    node, key = places[rng.integers(len(places))]
    strange = [None, -1, 0, 10**9, 10**400, np.nan, "", "Matern", [], {}, [[1]], {"array": 0}, {"class": "Sum"}]
    node[key] = strange[rng.integers(len(strange))]
    return members | {"mercer.json": json.dumps(document, indent=1).encode()}


def test_a_new_process_gives_identical_answers(tmp_path, new_process):
    frame = pd.DataFrame({"höhe": X[:, 0], "day": pd.Timestamp("2024") + pd.to_timedelta(X[:, 1], "D")})
    told = RBF(lengthscale=Learn(bounds=(0.1, np.inf), prior=stats.lognorm(1))) * Periodic(period=3) + Linear() ** 2
    cases = [
        (GPRegressor(trend="linear").fit(frame, pd.DataFrame({"a": y, "b": 9 * y**2})), frame[:9]),
        (GPRegressor(told, noise=Learn(0.01)).fit(X[:, :1].round(1), y, np.arange(60) % 3), NEW[:, :1]),
        (GPRegressor(FIXED, solver=Vecchia(5, rank=4)).fit(X, y, noise=0.02 * X[:, 0]), NEW),
        (GPRegressor(FIXED, solver=LowRank(centers=NEW), random_state=None).fit(X, y), NEW),
        (GPRegressor(FIXED, solver=StateSpace(), trend=0).fit(X[:, :1], y), NEW[:, :1]),
    ]
    for at, (gp, _) in enumerate(cases):
        mercer.save(gp, tmp_path / f"{at}.mercer")
    (tmp_path / "points").write_bytes(pickle.dumps([new for _, new in cases]))
    new_process(f"""
        import mercer, pathlib, pickle
        points = pickle.loads(pathlib.Path("points").read_bytes())
        answers = [eval({ANSWERS!r}, dict(gp=mercer.load(f"{{at}}.mercer"), new=new)) for at, new in enumerate(points)]
        pathlib.Path("answers").write_bytes(pickle.dumps(answers))
    """)
    for (gp, new), answers in zip(cases, pickle.loads((tmp_path / "answers").read_bytes()), strict=True):
        for found, expected in zip(answers, eval(ANSWERS, {"gp": gp, "new": new}), strict=True):
            assert_array_equal(found, expected)


def test_a_loaded_model_refits_like_a_fresh_one(path):
    loaded = mercer.load(path)
    assert_array_equal(loaded.fit(NEW, y[:25]).predict(X), clone(loaded).fit(NEW, y[:25]).predict(X))


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"random_state": np.random.default_rng(0)},
        {"random_state": np.random.RandomState(0)},
        {"solver": LowRank(centers=pd.DataFrame(NEW))},
        {"trend": np.array([0])},
    ],
    ids=["defaults", "generator", "random state", "frame of centres", "array of covariates"],
)
def test_whatever_can_be_fitted_can_be_saved(settings, path):
    gp = GPRegressor(FIXED, noise=0.01, **settings)
    mercer.save(gp, path)
    assert_array_equal(mercer.load(path).fit(X, y).predict(NEW), gp.fit(X, y).predict(NEW))
    mercer.save(gp, path)
    assert_array_equal(mercer.load(path).predict(NEW), gp.predict(NEW))


def test_a_file_holds_json_and_plain_arrays_and_is_reproducible(path):
    with zipfile.ZipFile(path) as archive:
        assert json.loads(archive.read("mercer.json"))["format"] == 1
        assert all(np.load(archive.open(name)).dtype.kind in "fib" for name in archive.namelist()[1:-1])
    before = path.read_bytes()
    mercer.save(mercer.load(path), path)
    assert path.read_bytes() == before


def test_own_kernels_and_functions_must_be_supplied(path):
    gp = GPRegressor(Cauchy(tail=2) + FIXED, trend=level).fit(X, y)
    mercer.save(gp, path)
    with pytest.raises(ValueError, match=r"supply=\[Cauchy"):
        mercer.load(path)
    with pytest.raises(ValueError, match=r"supply=\[.*level\]"):
        mercer.load(path, [Cauchy])
    assert_array_equal(mercer.load(path, [Cauchy, level]).predict(NEW, True), gp.predict(NEW, True))


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    def full(*_, **__):
        raise OSError("No space left")

    before = path.read_bytes()
    with pytest.raises(TypeError, match="def"):
        mercer.save(GPRegressor(trend=lambda X: X[:, 0]), path)
    with pytest.raises(TypeError, match="and then a path"):
        mercer.save(path, GPRegressor())
    monkeypatch.setattr(np.lib.format, "write_array", full)
    with pytest.raises(OSError, match="No space"):
        mercer.save(mercer.load(path), path)
    assert list(path.parent.iterdir()) == [path] and path.read_bytes() == before


def test_truncated_and_foreign_files(path):
    whole = path.read_bytes()
    np.savez(path.parent / "arrays.npz", X)
    foreign = [b"x,y\n1,2\n", pickle.dumps(GPRegressor()), (path.parent / "arrays.npz").read_bytes()]
    for content in [whole[:size] for size in range(0, len(whole), 499)] + foreign:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=r"model\.mercer is not a Mercer model file"):
            mercer.load(path)


def test_a_damaged_byte_is_noticed_or_harmless(path, rng):
    whole, expected, refused = path.read_bytes(), mercer.load(path).predict(NEW), 0
    for at in [*rng.integers(len(whole), size=100), *range(len(whole) - 150, len(whole))]:
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 8]) + whole[at + 1 :])
        try:
            assert_array_equal(mercer.load(path).predict(NEW), expected)
        except ValueError as error:
            assert "damaged" in str(error)
            refused += 1
    assert refused > 100


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 2}, "Upgrade Mercer"),
        ({"model": {"class": "LaterModel", "fields": {}}}, "LaterModel.*Upgrade Mercer"),
        ({"model": 3}, "not a Mercer model"),
    ],
)
def test_newer_and_strange_files(path, change, message):
    members = members_of(path)
    pack(path, members | {"mercer.json": json.dumps(json.loads(members["mercer.json"]) | change)}, sealed=True)
    with pytest.raises(ValueError, match=message):
        mercer.load(path)


def test_a_file_cannot_unpack_to_more_than_its_size(path):
    pack(path, members_of(path) | {"mercer.json": " " * 10**7}, sealed=True, compression=zipfile.ZIP_DEFLATED)
    with pytest.raises(ValueError, match="repacked with compression"):
        mercer.load(path)


@each_kept_file
def test_an_altered_file_is_refused(file, tmp_path, rng):
    members, path = members_of(file), tmp_path / "altered.mercer"
    for changed in (altered(members, rng) for _ in range(15)):
        if changed != members:
            pack(path, changed)
            with pytest.raises(ValueError, match=r"altered\.mercer has been altered"):
                mercer.load(path)


@each_kept_file
def test_nonsense_under_a_good_checksum_raises_nothing_obscure_and_allocates_little(file, tmp_path, rng):
    members, path, refused = members_of(file), tmp_path / "nonsense.mercer", 0
    mercer.load(file)  # imports what it needs
    tracemalloc.start()
    try:
        for _ in range(25):
            pack(path, altered(members, rng), sealed=True)
            try:
                assert isinstance(mercer.load(path), Estimator)
            except ValueError as error:
                assert str(error).startswith(str(path))
                refused += 1
        assert refused and tracemalloc.get_traced_memory()[1] < 2e7
    finally:
        tracemalloc.stop()


@each_kept_file
def test_a_kept_file_still_gives_its_answers(file):
    expected = json.loads((file.parent / "answers.json").read_text())[file.stem]
    assert_allclose(answers_of(mercer.load(file)), expected, rtol=1e-6, atol=1e-9)


def test_every_estimator_has_a_kept_file_of_this_version():
    exported = [getattr(mercer, name) for name in mercer.__all__]
    estimators = {one for one in exported if isinstance(one, type) and issubclass(one, Estimator)}
    assert {type(mercer.load(file)) for file in (KEPT / str(FORMAT_VERSION)).glob("*.mercer")} == estimators
