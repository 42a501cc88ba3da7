"""A report as one page of HTML."""

import io
import warnings
from base64 import b64encode
from collections.abc import Iterable
from html import escape
from importlib.resources import files
from string import Template
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import rc_context
from sklearn.base import is_classifier, is_regressor
from sklearn.utils.validation import check_is_fitted

from mercer.engine.progress import progress
from mercer.plot.canvas import name_of
from mercer.plot.findings import Picture, judge_classifier, judge_regressor, pictures_of_fit
from mercer.plot.held_out import hold_out
from mercer.plot.sections import read
from mercer.plot.words import describe

# Text stays text, so that the browser's fonts draw every script. The salt makes the file repeatable.
_STYLE: Any = {"svg.fonttype": "none", "svg.hashsalt": "mercer", "axes.spines.top": False, "axes.spines.right": False}


def report(model: Any, X: Any, y: Any, *, title: str | None = None, **per_row: Any) -> str:
    """A page of HTML that needs no other file: the model in words, its fit, and checks on rows left out of it.

    `model` is a fitted regressor or classifier, and X and y are its training rows. A Gaussian process is checked by
    leaving out each site. Other models are fitted again, five times on up to 2,000 rows and once on more. Pass on
    whatever else the fit got for each row, such as `sample_weight=` or `exposure=`.
    """
    if not (is_regressor(model) or is_classifier(model)):
        raise TypeError(f"A report is about a regressor or a classifier, and {type(model).__name__} is neither.")
    check_is_fitted(model)
    points = read(model, X)[0]
    if np.shape(y) not in ((len(points),), (len(points), 1)):
        raise ValueError(f"A report needs one target for each of the {len(points)} rows, but y is {np.shape(y)}.")
    labels, arguments = np.ravel(y), {name: np.asarray(values) for name, values in per_row.items()}
    if short := [name for name, values in arguments.items() if values.shape[:1] != labels.shape]:
        raise ValueError(f"{short[0]} must have an entry for each of the {len(labels)} rows.")
    target = pd.Series(labels, name=name_of(y, (getattr(model, "target_names_", None) or ["y"])[0]))
    with progress("Writing the report"), rc_context(_STYLE):
        held = hold_out(model, X, labels, arguments)
        checked = target.iloc[held.rows]
        verdict = (
            judge_classifier(checked, held, model.classes_) if is_classifier(model) else judge_regressor(checked, held)
        )
        fit, checks = _figures(pictures_of_fit(model, X, target)), _figures(verdict.pictures)
    return Template(files(__package__).joinpath("page.html").read_text("utf-8")).substitute(
        title=escape(title or f"A model of {target.name}"),
        verdict=escape(" ".join(describe(model, X, str(target.name)) + verdict.sentences)),
        scores="".join(f"<div><dt>{name}</dt><dd>{score}</dd></div>" for name, score in verdict.scores.items()),
        method=escape(held.method),
        fit=fit and f"<h2>The fit</h2>\n{fit}",
        checks=checks,
        summary=escape(model.summary() if hasattr(model, "summary") else repr(model)),
    )


def _figures(pictures: Iterable[Picture]) -> str:
    return "\n".join(map(_figure, pictures))


def _figure(picture: Picture) -> str:
    image, caption = io.BytesIO(), escape(picture.caption)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        picture.figure.savefig(image, format="svg", dpi=150, metadata={"Date": None})
    source = "data:image/svg+xml;base64," + b64encode(image.getvalue()).decode()
    return f'<figure><img src="{source}" alt="{caption}"><figcaption>{caption}</figcaption></figure>'
