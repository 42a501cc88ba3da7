"""Spectra and kernels on manifolds against closed forms, and meshes that are broken."""

import sys

import numpy as np
import pytest
from scipy.special import eval_legendre

from mercer import Circle, GaussianField, GPRegressor, Interval, MercerWarning, Mesh, Polygon, Sphere, Torus
from mercer.domains.meshing import box_mesh, sphere_mesh
from mercer.inputs import as_points
from mercer.kernels import RBF, Heat, ManifoldMatern, Matern, ReducedRank, parse

SQUARE = [(0, 0), (1, 0), (1, 1), (0, 1)]


def test_a_meshed_spheres_eigenvalues_converge_at_second_order():
    degrees = np.repeat(np.arange(1, 5), 2 * np.arange(1, 5) + 1)
    errors = [
        np.max(abs(sphere_mesh(1.0, side).eigenpairs(25).values[1:] / (degrees * (degrees + 1)) - 1))
        for side in (0.2, 0.1, 0.05)
    ]
    assert errors[-1] < 0.005
    np.testing.assert_allclose(-np.diff(np.log2(errors)), 2, atol=0.2)


def test_a_meshed_square_and_a_meshed_circle_have_their_spectra():
    expected = np.pi**2 * np.array([0, 1, 1, 2, 4, 4, 5, 5])
    np.testing.assert_allclose(Polygon(SQUARE).mesh(0.03).eigenpairs(8).values, expected, rtol=0.01, atol=1e-9)
    angles, steps = np.linspace(0, 2 * np.pi, 200, endpoint=False), np.arange(200)
    ring = Mesh(np.column_stack([np.cos(angles), np.sin(angles)]), np.column_stack([steps, np.roll(steps, 1)]))
    np.testing.assert_allclose(ring.eigenpairs(5).values, [0, 1, 1, 4, 4], atol=0.002)


@pytest.mark.parametrize(
    "domain", [Sphere(2), Sphere(lonlat=True), Torus(1, 3), Circle(), sphere_mesh(1, 0.2)], ids=repr
)
def test_eigenfunctions_are_orthonormal_and_give_the_kernels_eigenpairs(domain):
    points, weights = domain.quadrature(900)
    kernel = ManifoldMatern(domain=domain, n_terms=12, variance=3).bind(as_points(points)[1], points)
    values, functions = kernel.eigenpairs(domain, 9)
    modes = functions(points)
    np.testing.assert_allclose(modes.T * weights @ modes, np.eye(9), atol=1e-9)
    np.testing.assert_allclose(kernel(points) * weights @ modes, modes * values, atol=1e-8)
    assert weights @ kernel.diag(points) == pytest.approx(3 * domain.measure)


def test_on_the_circle_matern_one_half_is_a_hyperbolic_cosine():
    x = np.linspace(0, 24, 25)[:, None]
    found = ManifoldMatern(domain=Circle(24), nu=0.5, lengthscale=5)(x, [[0]])
    np.testing.assert_allclose(found, np.cosh((x - 12) / 5) / np.cosh(12 / 5), atol=2e-3)


@pytest.mark.parametrize(("kind", "flat"), [(Heat, RBF), (ManifoldMatern, Matern)])
def test_on_the_torus_they_are_the_flat_kernels_wrapped_round(kind, flat, rng):
    X = np.vstack([[0, 0], rng.uniform(-2, 2, (20, 2))])
    images = np.array([[a, 2 * b] for a in range(-9, 10) for b in range(-9, 10)])
    wrapped = flat(lengthscale=0.4)(X, images).sum(axis=1)
    np.testing.assert_allclose(kind(domain=Torus(1, 2), lengthscale=0.4)(X)[0], wrapped / wrapped[0], atol=1e-3)


def test_on_the_sphere_they_are_sums_of_legendre_polynomials(rng):
    X = rng.standard_normal((30, 3))
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    degrees = np.arange(20)
    sizes = (2 * degrees + 1) * (5 / 0.5**2 + degrees * (degrees + 1)) ** -3.5
    expected = eval_legendre(degrees, (X @ X.T)[..., None]) @ sizes / sizes.sum()
    found = ManifoldMatern(domain=Sphere(6371), nu=2.5, lengthscale=0.5 * 6371, n_terms=400)(6371 * X)
    np.testing.assert_allclose(found, expected, atol=1e-12)
    np.testing.assert_allclose(
        ManifoldMatern(domain=sphere_mesh(1, 0.12), nu=2.5, lengthscale=0.5)(X), expected, atol=0.05
    )


def test_longitudes_wrap_and_meet_at_the_poles():
    kernel, X = (
        Heat(domain=Sphere(), lengthscale=0.5),
        np.array([[179.9, 0], [-179.9, 0], [10, 90], [-70, 90], [5, 40]]),
    )
    found = kernel(X)
    assert found[0, 1] > 0.9999 and found[2, 3] == pytest.approx(1)
    np.testing.assert_allclose(kernel(X + np.array([217, 0])), found, atol=1e-12)


@pytest.mark.parametrize("nu", [1.5, np.inf])
@pytest.mark.parametrize("lengthscale", [[40.0], [3000.0], [300.0, 0.2]])
def test_on_a_box_waves_add_up_to_matern(nu, lengthscale, rng):
    X = (rng.uniform(size=(50, 2)) * [1000, 1] + 7e6)[:, : len(lengthscale)]
    expected = Matern(nu=nu, lengthscale=lengthscale, variance=2)(X)
    np.testing.assert_allclose(ReducedRank(nu=nu, lengthscale=lengthscale, variance=2)(X), expected, atol=0.01)


def test_too_few_terms_draw_a_warning():
    x = np.linspace(0, 1, 200)[:, None]
    with pytest.warns(MercerWarning, match="Raise n_terms"):
        GPRegressor(ReducedRank(lengthscale=0.02, n_terms=21)).fit(x, np.sin(9 * x[:, 0]))


@pytest.mark.parametrize("mesh", [box_mesh(np.zeros(2), np.ones(2), 0.02, 3.0), sphere_mesh(1, 0.2)], ids=repr)
def test_points_are_found_on_their_faces(mesh, rng):
    faces, shares = rng.integers(len(mesh.faces), size=500), rng.dirichlet([0.3] * 3, 500)
    X = np.vstack([np.einsum("pv,pvc->pc", shares, mesh.vertices[mesh.faces[faces]]), mesh.vertices[::7]])
    np.testing.assert_allclose(mesh.interpolate(mesh.vertices, X), X, atol=1e-7)


@pytest.mark.parametrize("seed", range(5))
def test_a_polygons_mesh_covers_it_exactly(seed):
    rng, angles = np.random.default_rng(seed), np.linspace(0, 2 * np.pi, 40, endpoint=False)
    rays, origin = np.column_stack([np.cos(angles), np.sin(angles)]), np.array([7.4e5, 7.2e6])
    lake = Polygon(
        origin + rays * rng.uniform(300, 1000, (40, 1)), [origin + (rays * rng.uniform(20, 290, (40, 1)))[::4]]
    )
    mesh = lake.mesh(rng.uniform(30, 300))
    assert mesh.measure == pytest.approx(lake.measure, rel=1e-9) and lake.contains(mesh.centers).all()
    with pytest.raises(ValueError, match="outside the domain"):
        mesh.locate(origin[None])


def test_a_polygons_quadrature_is_exact_for_quadratics():
    frame = Polygon(SQUARE, [np.array(SQUARE) / 2 + 0.25])
    points, weights = frame.quadrature(200)
    assert weights @ points[:, 0] ** 2 == pytest.approx(1 / 3 - (0.75**3 - 0.25**3) / 6)


def test_files_are_read(tmp_path):
    (path := tmp_path / "roof.obj").write_text(
        "v 0 0 0\nv 1 0 0\nv 9 9 9\nv 1 1 0\nv 0 1 0\nv 0 0 2\nf 1 2 4 5\nf 1 2 6\n"
    )
    mesh = Mesh.read(path)
    assert mesh.vertices.shape == (5, 3) and mesh.measure == pytest.approx(2)
    (path := tmp_path / "broken.ply").write_text("no mesh\n")
    with pytest.raises(ValueError, match="cannot be read as a mesh"):
        Mesh.read(path)
    with pytest.raises(FileNotFoundError):
        Mesh.read(tmp_path / "absent.obj")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Mesh([*SQUARE[:3], (2, 2)], [[0, 1, 2], [0, 2, 3]]), "Face 1 .* is degenerate"),
        (lambda: Mesh(np.eye(3), [[0, 1, 2], [0, 1, 1]]), "Face 1 .* is degenerate"),
        (lambda: Mesh([*SQUARE, (0, 3)], [[0, 1, 2], [0, 1, 3], [0, 1, 4]]), r"non-manifold: faces \[0, 1, 2\]"),
        (lambda: Mesh(SQUARE[:3], [[0, 1, 2], [2, 1, 0]]), "Faces 0 and 1 .* are the same"),
        (lambda: Mesh(SQUARE[:3], [[1, 2, 3]]), "Count from 0"),
        (lambda: Mesh(SQUARE, [[0, 1, 2]]), "Vertex 3 .* is in no face"),
        (lambda: Mesh(SQUARE, [[0, 1, 2, 3]]), "Cut larger polygons"),
        (lambda: Polygon([(0, 0), (1, 1), (1, 0), (0, 1)]), "Self-intersection"),
        (lambda: Heat(domain=Sphere())([[40, 120]]), "latitude beyond"),
        (lambda: Heat(domain=Sphere())([[1, 1, 1]]), r"\[1.0, 1.0, 1.0\] is not on Sphere"),
        (lambda: Heat(domain=sphere_mesh(1, 0.3))([[0, 0, 0.5]]), "outside the domain"),
        (lambda: Heat(domain=Circle())([[0, 0]]), "acts on 2 columns"),
        (lambda: Mesh(np.array(SQUARE)[[0, 1, 2, 0, 2, 3]], [[0, 1, 2], [3, 4, 5]]), "Mesh.of_used joins"),
        (lambda: Polygon(SQUARE).mesh(0), "resolution of a mesh must be a positive"),
        (lambda: Sphere().eigenpairs(0), "positive whole number"),
        (lambda: ReducedRank(aspect=[1, 2])([[0.0], [1.0]]), "is for 2 columns"),
        (lambda: Heat(), "needs domain="),
        (lambda: ReducedRank(domain=Interval(0, 1), lengthscale=0.1)([[2]]), r"\[2.0\] is outside the domain"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


def test_a_missing_package_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "skfem", None)
    with pytest.raises(ImportError, match=r"pip install \"mercer\[meshes\]\""):
        sphere_mesh(1, 0.5).stiffness()


@pytest.mark.filterwarnings("error")
def test_a_strips_waves_go_along_its_length(rng):
    X = rng.uniform(size=(400, 2)) * [10_000, 500] + [7.4e5, 7.2e6]
    np.testing.assert_allclose(ReducedRank(lengthscale=300)(X), Matern(lengthscale=300)(X), atol=0.02)
    truth = np.sin(X[:, 0] / 100) * np.cos(X[:, 1] / 300)
    y = truth + 0.1 * rng.standard_normal(400)
    gp = GPRegressor(ReducedRank(nu=2.5)).fit(X, y)
    assert np.std(gp.predict(X) - truth) < 0.07
    assert parse(repr(gp.kernel_)) == gp.kernel_
    np.testing.assert_allclose(GPRegressor(gp.kernel_, noise=gp.noise_).fit(X, y).predict(X), gp.predict(X), atol=1e-5)


@pytest.mark.parametrize("lengthscale", [100, None])
def test_a_draw_that_would_be_far_too_smooth_is_refused(lengthscale):
    with pytest.raises(ValueError, match="Raise n_terms"):
        GaussianField(ManifoldMatern(domain=Sphere(6371), lengthscale=lengthscale)).sample([[0, 0], [1, 0]])


def test_a_short_length_scale_gets_the_terms_that_it_needs():
    places = np.column_stack([np.linspace(0, 12, 7), np.zeros(7)])
    expected = Matern(lengthscale=0.09)(np.radians(places))
    np.testing.assert_allclose(ManifoldMatern(domain=Sphere(), lengthscale=0.09)(places), expected, atol=0.03)


@pytest.mark.parametrize("kernel", [Heat(domain=Circle(1)), ReducedRank(nu=np.inf)], ids=repr)
def test_a_fit_takes_more_terms_when_it_learns_a_short_length_scale(kernel, rng):
    x = np.concatenate([rng.uniform(0.4, 0.5, 300), [0.0, 0.99]])[:, None]
    truth = GaussianField(RBF(lengthscale=0.0012)).sample(x, random_state=0)
    gp = GPRegressor(kernel).fit(x, truth + 0.05 * rng.standard_normal(len(x)))
    assert gp.kernel_.n_terms > 300
    assert gp.kernel_.lengthscale == pytest.approx(0.0012, rel=0.15)
    assert gp.noise_ == pytest.approx(0.05**2, rel=0.4)


def test_a_fit_whose_detail_no_affordable_terms_resolve_is_refused(rng):
    places = rng.uniform(0, 4, (60, 2))
    with pytest.raises(ValueError, match="use SPDE or Matern"):
        GPRegressor(ManifoldMatern(domain=Sphere())).fit(places, np.sin(2 * places).sum(axis=1))


def test_seams_in_a_file_are_joined(tmp_path):
    (path := tmp_path / "seam.obj").write_text(
        "v 0 0 0\nv 1 0 0\nv 1 1 0\nv 0 0 0\nv 1 1 0\nv 0 1 0\nf 1 2 3\nf 4 5 6\n"
    )
    mesh = Mesh.read(path)
    assert mesh.vertices.tolist() == [list(corner) for corner in SQUARE] and mesh.eigenpairs(2).values[1] > 1


def test_eigenfunctions_take_lists():
    for domain, points in [(Circle(), [0, 1]), (Sphere(), [[0, 0], [9, 9]]), (Polygon(SQUARE).mesh(0.5), SQUARE[:2])]:
        np.testing.assert_allclose(abs(domain.eigenpairs(3).functions(points)[:, 0]), domain.measure**-0.5)
