"""The labels that classifiers are given."""

from typing import Any

import numpy as np
from pandas import isna
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from mercer.inputs import Array, require_finite


def as_classes(y: Any, rows: int) -> tuple[Array, Array]:
    """The distinct labels, and each row's place among them."""
    if y is None:
        raise ValueError("This requires y to be passed, but the target y is None.")
    # scikit-learn's checks take longer than a small fit, and plain labels pass them in any case.
    plain = isinstance(y, np.ndarray) and y.ndim == 1 and y.dtype.kind in "biuU"
    y = np.asarray(y) if plain else column_or_1d(y, warn=True)
    if len(y) != rows:
        raise ValueError(f"y must have one label for each of the {rows} rows in X, but it has {len(y)}.")
    if (missing := isna(y)).any():
        raise ValueError(f"y has NaN (a missing label) at row {np.argmax(missing)}. Drop those rows or fill them in.")
    if y.dtype.kind == "f":
        require_finite(y, "y")
    if not plain:
        check_classification_targets(y)
    return np.unique(y, return_inverse=True)
