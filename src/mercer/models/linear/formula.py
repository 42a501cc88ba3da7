"""Turn a formula and a frame into numeric columns, the same way at fitting and ever after."""

import ast
import copy
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import formulaic
import numpy as np
import pandas as pd
from formulaic.errors import DataMismatchWarning, FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.algos.sanitize_tokens import sanitize_tokens
from formulaic.parser.algos.tokenize import tokenize
from formulaic.parser.types import Factor, Token
from formulaic.utils.code import sanitize_variable_names

from mercer.inputs import Array, Schema, as_points, require_finite, warn
from mercer.inputs.values import as_floats
from mercer.linalg.double_double import precise_power

_CODINGS = ["Diff", "Helmert", "Poly", "Sum", "Treatment"]
_CONSTANTS = {*_CODINGS, *(f"contr.{name.lower()}" for name in _CODINGS), "np.e", "np.pi"}
_FILTERS = threading.RLock()  # all threads share the warning filters, so another's exit would undo ours
_BARE = {name: getattr(np, name) for name in ("abs", "cos", "sin", "sqrt", "tan", "tanh")}
# Formulaic hands its terms to `eval`, and formulas come from model files too, so only these may be called.
_FUNCTIONS = {
    *["C", "I", "bs", "cc", "center", "cr", "exp", "log", "log10", "log2", "poly", "scale"],
    *_BARE,
    *_CONSTANTS,
    *(f"np.{name}" for name, member in vars(np).items() if isinstance(member, np.ufunc)),
    *["np.clip", "np.where"],
}
_ARITHMETIC = (ast.BinOp, ast.UnaryOp, ast.Compare, ast.List, ast.Tuple, ast.operator, ast.unaryop, ast.cmpop)
# Formulaic's names for columns that are powers, and how far their numbers fall below the exponent.
_POWERS = {r"(?:I\()?`?([^`]+?)`? \*\* ([1-9]\d*)\)?": 0, r"poly\(`?([^`]+?)`?, [^()]*raw=True\)\[(\d+)\]": 1}


@dataclass(frozen=True)
class Formula:
    """A formula, with the categories, knots and centres that it learns from the first frame that it reads."""

    text: str
    intercept: bool
    available: tuple[str, ...]
    categories: dict[str, list[Any]] = field(default_factory=dict)
    transforms: dict[str, Any] = field(default_factory=dict)
    dates: list[str] = field(default_factory=list)

    def learn(self, frame: Any) -> tuple[Array, dict[str, tuple[str, ...]]]:
        """The columns of the right side, and for each one's name the factors of its term."""
        if power := re.search(r"~(?:[^(){}]|\([^()]*\))*?(\w+) *(?:\^|\*\*) *(\d+)", re.sub(r"`[^`]*`", "", self.text)):
            warn(f"In a formula, {power[1]}**{power[2]} means {power[1]} alone. Write I({power[1]}**{power[2]}).")
        matrix, spec = self._evaluate(right := self._sides()[1], frame)
        self.transforms.update(spec.transform_state)
        used = _inputs(right)
        numeric = (name for name, as_labels in used.items() if not (as_labels or _is_labels(frame[name])))
        self.dates.extend(name for name in numeric if as_floats(frame[name][:1], name)[1])
        for factor, (kind, state) in spec.encoder_state.items():
            if kind is Factor.Kind.CATEGORICAL:
                self.categories[factor] = list(state["categories"])
        return matrix, {
            name: tuple(factor.expr for factor in part.term.factors if part.term.degree)
            for part in spec.structure
            for name in part.columns
        }

    def columns(self, frame: Any, names: tuple[str, ...]) -> Array:
        """The columns of the right side, which had these names in the fit."""
        matrix, spec = self._evaluate(self._sides()[1], frame)
        if changed := [name for name in spec.column_names if name not in names]:
            raise ValueError(f"{changed[0]!r} is new: X has numbers where the fit had text, or the reverse.")
        return matrix

    def schema(self) -> Schema:
        """The columns that the right side reads, in the frame's order."""
        names = tuple(filter(_inputs(self._sides()[1]).__contains__, self.available))
        return Schema(names, tuple(name in self.dates for name in names))

    def response(self, frame: Any) -> Array | None:
        """The left side, if there is one."""
        if not (left := self._sides()[0]):
            return None
        matrix = self._evaluate(left, frame)[0]
        if matrix.shape[1] != 1:
            raise ValueError(
                f"The left side of {self.text!r} must be one column of numbers. "
                "For two classes, compare with one of them: I(label == 'yes') ~ ..."
            )
        return matrix[:, 0]

    def rounding(self, frame: Any, names: tuple[str, ...], matrix: Array) -> Array:
        """What rounding took from columns that are powers. High-degree polynomials depend on those digits."""
        lost = np.zeros_like(matrix)
        for position, name in enumerate(names):
            for pattern, shift in _POWERS.items():
                if (match := re.fullmatch(pattern, name)) and match[1] in self.available:
                    high, low = precise_power(_read(frame, match[1], False), int(match[2]) + shift)
                    lost[:, position] = (high - matrix[:, position]) + low
        return lost

    def _sides(self) -> tuple[Any, Any]:
        with self._explained():
            for token in sanitize_tokens(tokenize(self.text)):
                if token.kind is Token.Kind.PYTHON:
                    _variables(token.token)
            parser = DefaultFormulaParser(
                include_intercept=self.intercept, feature_flags=DefaultFormulaParser.FeatureFlags.TWOSIDED
            )
            context = {"__formulaic_variables_available__": self.available}
            parsed: Any = formulaic.Formula(self.text, _parser=parser, _context=context)
        return getattr(parsed, "lhs", None), getattr(parsed, "rhs", parsed)

    def _evaluate(self, side: Any, frame: Any) -> tuple[Array, Any]:
        as_labels = _inputs(side)
        present = tuple(frame.columns)
        Schema(present, (False,) * len(present)).positions(list(as_labels))
        data = {name: _read(frame, name, labels) for name, labels in as_labels.items()}
        known = {name: (Factor.Kind.CATEGORICAL, {"categories": levels}) for name, levels in self.categories.items()}
        spec = formulaic.ModelSpec(
            side,
            output="numpy",
            na_action="ignore",
            transform_state=copy.deepcopy(self.transforms),
            encoder_state=known,
        )
        with self._explained(), np.errstate(all="ignore"):
            result: Any = spec.get_model_matrix(pd.DataFrame(data, index=range(len(frame))), context=_BARE)
        matrix, names = np.asarray(result, float), result.model_spec.column_names
        require_finite(matrix, "The formula's result", Schema(names, (False,) * len(names)))
        return matrix, result.model_spec

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            with _FILTERS, warnings.catch_warnings():
                warnings.simplefilter("error", DataMismatchWarning)
                yield
        except DataMismatchWarning as error:
            unseen = str(error)[str(error).find("{") : str(error).rfind("}") + 1]
            raise ValueError(f"X has categories that the fit did not: {unseen}. Drop or recode those rows.") from None
        except (FormulaicError, SyntaxError) as error:
            raise ValueError(f"Cannot use the formula {self.text!r}: {error}") from None


def _inputs(side: Any) -> dict[str, bool]:
    """The columns that a side reads, and whether each serves only as labels."""
    as_labels: dict[str, bool] = {}
    for factor in (factor for term in side for factor in term.factors):
        if factor.eval_method is Factor.EvalMethod.LOOKUP:
            as_labels[factor.expr] = False
        elif factor.eval_method is Factor.EvalMethod.PYTHON:
            for name in _variables(factor.expr):
                as_labels[name] = as_labels.get(name, True) and factor.expr.startswith("C(")
    return as_labels


def _read(frame: Any, name: str, as_labels: bool) -> Any:
    """A column as categories if it holds text, and otherwise as floats, since powers of integers overflow."""
    column = frame[name]
    if not (as_labels or _is_labels(column)):
        return as_points(column.to_frame())[0][:, 0]
    values = np.asarray(column)
    require_finite(np.where(pd.isna(values), np.nan, 0.0), f"Column {name!r}")
    if isinstance(column.dtype, pd.CategoricalDtype):
        levels = column.array.remove_unused_categories()
        return levels.rename_categories(_plain(np.asarray(levels.categories)))
    return _plain(values)


def _is_labels(column: Any) -> bool:
    return isinstance(column.dtype, pd.CategoricalDtype) or pd.api.types.infer_dtype(np.asarray(column)) == "string"


def _plain(labels: Array) -> Array:
    """Labels that a model file can hold. Others, such as dates and the bins of `pandas.cut`, go by their text."""
    if pd.api.types.infer_dtype(labels) in ("string", "integer", "floating", "boolean"):
        return labels
    return np.array(pd.Index(labels).astype(str), object)


def _variables(code: str) -> list[str]:
    """The columns that a term reads. Anything but arithmetic and the listed functions is refused."""
    aliases: dict[str, str] = {}
    names, waiting = [], [ast.parse(sanitize_variable_names(code, {}, aliases), mode="eval").body]
    while waiting:
        match node := waiting.pop():
            case ast.Call() if ast.unparse(node.func) in _FUNCTIONS:
                waiting += [*node.args, *(keyword.value for keyword in node.keywords)]
            case ast.Name() | ast.Attribute() if ast.unparse(node) in _CONSTANTS:
                pass
            case ast.Name():
                names.append(aliases.get(node.id, node.id))
            case ast.Constant() if not set(str(node.value)) & set("\"'\\"):
                pass  # Formulaic pastes terms into source text, where a quote could end the string early.
            case _ if isinstance(node, (*_ARITHMETIC, ast.Load)):
                waiting += ast.iter_child_nodes(node)
            case _:
                raise ValueError(
                    f"A formula cannot use {ast.unparse(node)}. It may hold arithmetic, C, I, poly, bs, "
                    "cr, cc, center, scale and NumPy's elementwise functions, such as np.floor. Make anything else "
                    "a column."
                )
    return names
