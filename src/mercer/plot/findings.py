"""What a report says: sentences, scores and pictures, with no HTML."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.stats import binom
from sklearn.base import is_classifier

from mercer.engine.progress import tick
from mercer.inputs import Array
from mercer.plot import checks
from mercer.plot.classes import decision_regions
from mercer.plot.curves import fit
from mercer.plot.held_out import HeldOut
from mercer.plot.sections import Section, read
from mercer.plot.surfaces import maps
from mercer.plot.words import number
from mercer.stats import scores
from mercer.stats.intervals import predicts_sd

_WIDE, _NARROW = (10.5, 4.4), (3.8, 3.6)
_MOST_PROFILES = 6


@dataclass(frozen=True)
class Picture:
    figure: Figure
    caption: str


@dataclass
class Verdict:
    sentences: list[str] = field(default_factory=list)
    scores: dict[str, str] = field(default_factory=dict)
    pictures: list[Picture] = field(default_factory=list)

    def draw(self, plot: Callable[..., Any], *arguments: Any, caption: str) -> None:
        figure = Figure(_NARROW, layout="constrained")
        plot(*arguments, ax=figure.add_subplot())
        self.pictures.append(Picture(figure, caption))


def pictures_of_fit(model: Any, X: Any, y: pd.Series) -> Iterator[Picture]:
    """There are none where the inputs have no axes, or the model refuses points around its own, as off a mesh."""
    tick("drawing the fit")
    points, schema = read(model, X)
    usable = (at for at in schema.of_kind("numbers", "dates") if np.ptp(points[:, at]) and _is_continuous(model, X, at))
    varying = list(islice(usable, _MOST_PROFILES))
    figure, whole = Figure(_WIDE, layout="constrained"), len(varying) == schema.width
    try:
        if is_classifier(model):
            if whole and len(varying) == 2:
                decision_regions(model, X, y, ax=figure.add_subplot())
                yield Picture(figure, "The shade is the predicted class at each place, and the dots are the rows.")
        elif whole and len(varying) == 1:
            fit(model, X, y, ax=figure.add_subplot())
            yield Picture(figure, "The predicted mean, and the data.")
        elif whole and len(varying) == 2:
            maps(model, X, axes=figure.subplots(1, 1 + predicts_sd(model), squeeze=False)[0])
            yield Picture(figure, "The predicted mean" + ", and the sd of a new observation" * predicts_sd(model) + ".")
        elif varying:
            yield _profiles(model, X, varying, schema.width)
    except ValueError:
        return


def _is_continuous(model: Any, X: Any, column: int) -> bool:
    """Numbers may be a formula's categories, or the rows of a precomputed kernel."""
    try:
        model.predict(Section(model, X, column, 1, 12).rows)
    except ValueError:
        return False
    return True


def _profiles(model: Any, X: Any, shown: list[int], inputs: int) -> Picture:
    across = 2 if len(shown) == 4 else min(len(shown), 3)
    down = -(-len(shown) // across)
    figure = Figure((_WIDE[0], 3.0 * down), layout="constrained")
    for place, column in enumerate(shown):
        ax = figure.add_subplot(down, across, place + 1, sharey=figure.axes[0] if place else None)
        fit(model, X, column=column, ax=ax)
        if place:
            ax.get_legend().remove()  # type: ignore[union-attr]
        if place % across:
            ax.set_ylabel("")
    which = "each input" if len(shown) == inputs else f"{len(shown)} of the {inputs} inputs"
    return Picture(figure, f"The prediction along {which}, with the others held at typical values.")


def judge_regressor(y: pd.Series, held: HeldOut) -> Verdict:
    observed, verdict = y.to_numpy(float), Verdict()
    error, spread = scores.rmse(observed, held.predicted), observed.std()
    verdict.scores["Root mean square error"] = number(error)
    verdict.scores["Mean absolute error"] = number(scores.mae(observed, held.predicted))
    verdict.sentences.append(f"Predictions are off by {number(error)} (root mean square).")
    if spread:
        verdict.scores["Variance explained, R²"] = f"{1 - (error / spread) ** 2:.3f}"
        verdict.sentences.append(f"Always guessing the average would be off by {number(spread)}.")
    verdict.draw(checks.agreement, y, held.predicted, caption="Good predictions lie close to the diagonal.")
    pattern = "A curve or a funnel here is something that the model has missed."
    verdict.draw(checks.residuals, y, held.predicted, held.sd, caption=pattern)
    if held.ends is not None:
        share = checks.shares_inside(observed, held.ends)[checks.LEVELS.index(0.95)]
        verdict.scores["Inside the 95 % interval"] = _percent(share)
        verdict.sentences.append(f"The 95 % intervals hold {_percent(share)} of the values, {_honesty(share, len(y))}.")
        honest = "Below the diagonal, the intervals are too narrow. Above it, they are wider than they need be."
        verdict.draw(checks.coverage, observed, held.ends, caption=honest)
    return verdict


def judge_classifier(y: pd.Series, held: HeldOut, classes: Array) -> Verdict:
    right, verdict = y.to_numpy() == held.predicted, Verdict()
    verdict.scores["Accuracy"] = _percent(right.mean())
    verdict.scores["Mean accuracy by class"] = _percent(pd.Series(right).groupby(y.to_numpy()).mean().mean())
    verdict.sentences += [
        f"It gives the right class for {right.sum():,} of {len(y):,} rows.",
        f"Always guessing the commonest would be right for {y.value_counts().max():,}.",
    ]
    verdict.draw(checks.confusion, y, held.predicted, caption="Rows off the diagonal are mistakes.")
    if held.probabilities is not None:
        of_truth = np.sum(held.probabilities * (y.to_numpy()[:, None] == classes), axis=1)
        verdict.scores["Log loss"] = number(-np.log(np.maximum(of_truth, 1e-15)).mean())
        honest = "Honest probabilities lie on the diagonal, to within their error bars."
        verdict.draw(checks.reliability, y, held.probabilities, classes, caption=honest)
    return verdict


def _honesty(share: float, rows: int) -> str:
    """A miss must be beyond chance, and large enough to matter."""
    low, high = np.array(binom.interval(0.95, rows, 0.95)) / rows
    if share < min(low, 0.93):
        return "so they are too narrow"
    return "so they are on the wide side" if share > max(high, 0.97) else "which is about right"


def _percent(share: float) -> str:
    return f"{100 * share:.1f} %"
