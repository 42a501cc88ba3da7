import pickle
import subprocess
import sys

import numpy as np
import pandas as pd

import mercer
from mercer import LinearModel, MeasurementErrorModel, likelihoods
from mercer.kernels import Matern

REPORT = """
import pickle, sys
from pathlib import Path
import mercer

folder = Path(sys.argv[1])
frame = pickle.loads((folder / "frame").read_bytes())
results = []
for path in sorted(folder.glob("*.mercer")):
    model = mercer.load(path)
    results.append([model.summary(), model.predict(frame), model.confidence_band(frame), model.covariance_])
    if hasattr(model, "anova"):
        results[-1] += [model.predict(frame, True), model.anova(), model.distribution(frame).sample(random_state=0)]
(folder / "results").write_bytes(pickle.dumps(results))
"""


def test_saved_models_answer_alike_in_a_new_process(frame, tmp_path):
    days = pd.to_datetime("2020-01-01") + pd.to_timedelta(frame["size"], "D")
    frame = frame.assign(band=pd.cut(frame.b, 3), day=days, wet=frame.a > 0)
    X, below = frame[["a", "b"]], np.floor(frame.y)
    models = [
        LinearModel(robust=True).fit(X, frame.y),
        LinearModel("y ~ soil * poly(a, 2) + bs(b, df=4) + C(size, contr.sum) + scale(np.sin(a))").fit(frame),
        LinearModel("y ~ band + C(day) + C(wet) + cr(a, df=3, constraints='center') - 1 + center(b)").fit(frame),
        LinearModel("~ a + soil").fit(frame, between=(below, below + 1)),
        LinearModel("wet ~ y", likelihood=likelihoods.Bernoulli(likelihoods.Probit())).fit(frame),
        LinearModel("size ~ a", likelihood=likelihoods.Gamma()).fit(frame),
        LinearModel("y ~ a + soil", kernel=Matern(columns=["b", "day"])).fit(frame),
        MeasurementErrorModel().fit(X, frame.y, x_noise=0.01, y_noise=frame.b**2),
        MeasurementErrorModel(reliability=pd.Series({"b": 1, "a": 0.9})).fit(X, frame.y),
        MeasurementErrorModel(noise_ratio={"a": 50}).fit(X, frame.y),
    ]
    for number, model in enumerate(models):
        mercer.save(model, tmp_path / f"{number}.mercer")
    (tmp_path / "frame").write_bytes(pickle.dumps(frame))
    subprocess.run([sys.executable, "-c", REPORT, tmp_path], check=True)
    for model, loaded in zip(models, pickle.loads((tmp_path / "results").read_bytes()), strict=True):
        expected = [model.summary(), model.predict(frame), model.confidence_band(frame), model.covariance_]
        if hasattr(model, "anova"):
            expected += [model.predict(frame, True), model.anova(), model.distribution(frame).sample(random_state=0)]
        for ours, theirs in zip(expected, loaded, strict=True):
            np.testing.assert_array_equal(ours, theirs)
