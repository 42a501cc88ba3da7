"""The work of `mercer forecast`."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mercer.cli.models import gives_sd, predictions
from mercer.cli.options import Family, Recipe
from mercer.cli.outputs import Outputs
from mercer.cli.selection import split_names
from mercer.cli.training import Training, prepare, read_for
from mercer.engine.memory import require_memory
from mercer.inputs import warn
from mercer.io.sources import Dialect
from mercer.kernels import Matern, Periodic

_FURTHER = 0.2  # of the series' span
_MOST_PAST_POINTS = 2000
_EVIDENCE_FOR_SEASON = 10.0  # in log likelihood, well above what searching for a period gains on noise


def forecast_table(
    path: Path,
    dialect: Dialect,
    recipe: Recipe,
    outputs: Outputs,
    until: str | None,
    step: float | None,
    latent: bool,
    level: float | None,
) -> None:
    outputs = outputs.checked(["picture", "table", "model"], path)
    table = read_for(recipe, path, dialect)
    dated = [column.name for column in table.columns if column.kind == "dates"]
    training = prepare(recipe, table, split_names(recipe.inputs) or dated)
    times = training.X.iloc[:, 0]
    if training.X.shape[1] > 1 or times.dtype.kind not in "fM":
        raise ValueError("A forecast has one input, the time, as dates or numbers. Name it with --inputs.")
    if not gives_sd(training.estimator):
        raise ValueError("A forecast needs a target of numbers, and a model that gives an sd: gp, linear or bayesian.")
    future = pd.DataFrame({times.name: _future(times, until, step)})
    model = training.fit() if recipe.kernel or recipe.model not in (None, Family.GP) else _with_any_season(training)
    outputs.describe(model)

    def panel(ax: Any) -> None:
        from mercer import plot

        past = np.unique(times)
        X = pd.concat([pd.DataFrame({times.name: past[:: 1 + len(past) // _MOST_PAST_POINTS]}), future])
        shown = level or 0.95
        mean, _, *ends = predictions(model, X, latent, shown).to_numpy().T
        rates = training.y / training.arguments().get("exposure", 1)
        plot.band(X.iloc[:, 0].to_numpy(), mean, ends=ends, level=shown, ax=ax, data=(times, rates))
        ax.set(xlabel=plot.plain(times.name), ylabel=plot.plain(str(recipe.target)))

    outputs.picture([panel], (10, 4.5))
    outputs.table([pd.concat([future, predictions(model, future, latent, level)], axis=1)])
    outputs.model(model, training.X, training.y, **training.arguments())


def _with_any_season(training: Training) -> Any:
    """The default fit, or one with a slowly changing season if that is far more likely."""
    fits = []
    for kernel in (None, Matern(nu=2.5) + Matern(nu=1.5) * Periodic() + Matern(nu=0.5)):
        training.core.set_params(kernel=kernel)
        with warnings.catch_warnings(record=True) as notes:
            model = training.fit()
        evidence = getattr(model, "regressor_", model).log_marginal_likelihood_
        fits.append((evidence - _EVIDENCE_FOR_SEASON * bool(kernel), model, notes))
    _, model, notes = max(fits, key=lambda fit: fit[0])
    for note in notes:
        warn(str(note.message))
    return model


def _future(times: pd.Series, until: str | None, step: float | None) -> Any:
    """The times after the last. Dates keep to their calendar's months or weekdays, if they have a pattern."""
    known, dated = pd.Index(np.unique(times)), times.dtype.kind == "M"
    if len(known) < 3:
        raise ValueError(f"A forecast needs three or more distinct times, but {times.name!r} has {len(known)}.")
    last, gaps = known[-1], known.to_series().diff().dropna()
    try:
        end = (pd.Timestamp if dated else float)(until) if until else last + _FURTHER * (last - known[0])
    except ValueError:
        raise ValueError(f"--until must be {'a date such as 2040-12-31' if dated else 'a number'}.") from None
    # The mean of the ordinary gaps, since rounded times make the median drift.
    usual = gaps[gaps < 1.5 * gaps.median()].mean()
    gap = usual if step is None else pd.Timedelta(days=step) if dated else step
    end = end if until else max(end, last + 1.5 * gap)
    if not (count := (end - last) / gap + 1e-6) >= 1:
        raise ValueError(f"--until must be at least a step after the last time, which is {last}.")
    require_memory(200 * count, f"A forecast of {count:,.0f} steps", "Give a larger --step or an earlier --until.")
    if dated and step is None:
        return pd.date_range(last, end, freq=pd.infer_freq(known[-24:]) or _usual_step(known))[1:]
    return last + gap * np.arange(1, int(count) + 1)


def _usual_step(dates: Any) -> Any:
    """Of dates with gaps in their pattern: whole months if they keep to a day of the month."""
    months = int(np.quantile(np.diff(12 * dates.year + dates.month), 0.5, method="lower"))
    if months and dates.is_month_end.all():
        return pd.offsets.MonthEnd(months)
    if months and dates.day.nunique() == 1:
        return pd.DateOffset(months=months)
    return dates.to_series().diff().dropna().quantile(0.5, interpolation="lower")
