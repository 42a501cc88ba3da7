import numpy as np
import pytest

from mercer.inputs import Schema
from mercer.kernels import Constant, Linear, Matern
from mercer.solvers.territories import Territories


@pytest.mark.parametrize("seed", range(6))
def test_every_point_has_one_owner_which_gets_it_with_its_whole_margin(seed):
    rng = np.random.default_rng(seed)
    points = rng.standard_normal((6000, 1 + seed % 3)) ** 3
    points = points.round(1) if seed > 2 else points  # with ties, as on a grid
    territories = Territories.dividing(points[:1000], 7, 0.1)
    inside = np.array(
        [
            ((low <= points) & (points < high)).all(axis=1)
            for low, high in zip(territories.lower, territories.upper, strict=True)
        ]
    )
    assert (inside.sum(axis=0) == 1).all()
    assert (territories.owners(points) == inside.argmax(axis=0)).all()
    if seed <= 2:
        assert np.ptp(inside.sum(axis=1)) < 400

    copied = np.zeros(inside.shape, bool)
    copied[territories.copies(points, 0.02)[::-1]] = True
    nearest = np.clip(points, territories.lower[:, None], territories.upper[:, None])
    assert copied[np.linalg.norm(points - nearest, axis=2) <= territories.margins[:, None]].all()
    assert copied.all(axis=0).any()
    assert copied.mean() < 0.5


def test_equal_points_make_one_territory():
    assert len(Territories.dividing(np.ones((50, 2)), 4, 0.1)) == 1


def test_a_points_place_does_not_depend_on_its_company(rng):
    X = rng.random((500, 2))
    kernel = Constant(variance=2.0) * (Linear(variance=30.0) + Matern(lengthscale=0.2, variance=1.0))
    bound, corner = kernel.bind(Schema.numeric(2), X), X.max(axis=1) < 0.3
    np.testing.assert_allclose(bound.locate(X[corner]), bound.locate(X)[corner], 1e-12)
