"""The parameters that sds are averaged over, against a grid over their whole posterior."""

from dataclasses import replace

import numpy as np
import pytest
from reference import hills

from mercer import GPRegressor
from mercer.inference import averaging
from mercer.kernels import Matern
from mercer.models.gp import fitting


def on_a_grid(learner, best):
    """Length scale and noise on a fine grid. Each evaluation finds its own variance."""
    learner, coordinates = replace(learner, cautious=True), best.evidence.coordinates
    evidence = learner.evidence(coordinates, learner.pilot(best.kernel, best.noise))
    others = np.eye(3)[np.flatnonzero((coordinates.amplitude == 0) | coordinates.linear)]
    steps = np.mgrid[-3:3:21j, -6:6:21j].reshape(2, -1).T
    found = [evidence(coordinates.clip(best.theta + step @ others)) for step in steps]
    weights = np.exp(min(at.value for at in found) - np.array([at.value for at in found]))
    size = np.log1p(2 / (len(learner.sites) - 1)) * coordinates.amplitude
    shares = zip(weights / weights.sum(), found, strict=True)
    return [(share, *coordinates.at(at.theta + size)) for share, at in shares if share > 1e-5]


@pytest.mark.parametrize(("rows", "noise", "by_quadrature"), [(60, 0.2, True), (20, 0.02, False)])
def test_sds_are_those_of_the_whole_posterior(rows, noise, by_quadrature, monkeypatch):
    rng = np.random.default_rng(0)
    X, new = rng.random((rows, 2)), rng.random((100, 2))
    y = hills(X) + noise * rng.standard_normal(rows)

    def sds_with(draws):
        monkeypatch.setattr(fitting, "parameter_draws", draws)
        return GPRegressor(Matern(anisotropy="none")).fit(X, y).predict(new, return_std=True, latent=True)[1]

    sampled, sample = [], averaging._by_sampling
    monkeypatch.setattr(averaging, "_by_sampling", lambda *given: sampled.append(True) or sample(*given))
    found, plain, exact = map(sds_with, (averaging.parameter_draws, lambda *_: [], on_a_grid))
    assert bool(sampled) != by_quadrature
    assert np.median(np.abs(np.log(found / exact))) < 0.5 * np.median(np.abs(np.log(plain / exact)))
