"""Read a kernel from its expression, without running any of it as code."""

import ast
import difflib
import operator
from collections.abc import Iterable
from types import EllipsisType
from typing import Any

import mercer.kernels
from mercer.domains import Box, Circle, Interval, Polygon, Sphere, Torus
from mercer.kernels.base import Kernel

_DOMAINS = (Box, Circle, Interval, Polygon, Sphere, Torus)
_NOT_FOR_EXPRESSIONS = ("Kernel", "Radial", "check_kernel", "parse")
_OPERATORS = {ast.Add: operator.add, ast.Mult: operator.mul, ast.Pow: operator.pow}
_ALLOWED = "Only kernels, numbers, lists, quoted names, +, * and ** are allowed."
_MOST_CHARACTERS, _MOST_DEPTH = 1_000_000, 100


def parse(text: str, kernels: Iterable[Any] = ()) -> Kernel:
    """The kernel that `text` describes, such as "Matern(nu=2.5) + Periodic(period=12)".

    `kernels` lists your own classes and functions, if the text names any.
    """
    kernel = parse_value(text, kernels)
    if not isinstance(kernel, Kernel):
        raise ValueError(f"{text!r} is not a kernel. An example is Matern(nu=2.5) + Periodic(period=12).")
    return kernel


def parse_value(text: str, kernels: Iterable[Any] = ()) -> Any:
    """A kernel, a `Learn` or a literal."""
    if len(text) > _MOST_CHARACTERS:
        raise ValueError(f"A kernel's expression may have at most {_MOST_CHARACTERS:,} characters.")
    try:
        tree = ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        why = getattr(error, "msg", "it holds a forbidden character" if isinstance(error, ValueError) else "too deep")
        raise ValueError(f"The kernel {text[:200]!r} cannot be read: {why}.") from None
    return _build(tree, {one.__name__: one for one in (*_exports(), *_DOMAINS, *kernels)}, 0)


def _exports() -> list[Any]:
    return [getattr(mercer.kernels, name) for name in mercer.kernels.__all__ if name not in _NOT_FOR_EXPRESSIONS]


def _build(node: ast.expr, names: dict[str, Any], depth: int) -> Any:
    if depth > _MOST_DEPTH:
        raise ValueError(f"A kernel's expression may nest at most {_MOST_DEPTH} deep.")
    match node:
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            operands = [_build(side, names, depth + 1) for side in (left, right)]
            if any(isinstance(operand, Kernel) for operand in operands):
                return _applied(node, _OPERATORS[type(op)], *operands)
        case ast.Name("inf"):
            return float("inf")
        case ast.Constant(int(number)) if number >= 2**63:
            raise ValueError("A whole number in a kernel is too large. Write a large value with an exponent, as 1e20.")
        case ast.Constant(bytes() | complex() | EllipsisType()) | ast.Set() | ast.Dict() if depth:
            raise ValueError(f"{ast.unparse(node)[:200]} is not valid in a kernel. {_ALLOWED}")
        case ast.Tuple(items) | ast.List(items):
            return [_build(one, names, depth + 1) for one in items]
        case ast.Call(ast.Name(name)) | ast.Name(name) if name not in names:
            close = difflib.get_close_matches(name.title(), names, n=1)
            hint = f"Did you mean {close[0]}?" if close else f"There are {', '.join(names)}; text goes in quotes."
            raise ValueError(f"There is no kernel named {name}. {hint}")
        case ast.Name(name) if not _makes_kernels(names[name]):
            return names[name]
        case ast.Call(ast.Name(name), arguments, keywords) if _makes_kernels(names[name]):
            given = {str(keyword.arg): _build(keyword.value, names, depth + 1) for keyword in keywords}
            return _applied(node, names[name], *(_build(one, names, depth + 1) for one in arguments), **given)
        case ast.Name(name):
            return _applied(node, names[name])
    return _applied(node, ast.literal_eval, node)


def _makes_kernels(named: Any) -> bool:
    """Other functions may be named as arguments, but are never called."""
    return isinstance(named, type) or any(named is one for one in _exports())


def _applied(node: ast.expr, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    try:
        return function(*arguments, **keywords)
    except (ArithmeticError, TypeError, ValueError) as error:
        raise ValueError(
            f"{ast.unparse(node)[:200]} is not valid in a kernel. {_ALLOWED if function is ast.literal_eval else error}"
        ) from None
