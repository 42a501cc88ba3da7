"""A vector of `LANES` floats for compiled loops, with arithmetic, `sqrt` and `exp`.

Loops that name their vectors keep them in registers and do not depend on the compiler's guesses. LLVM splits a
vector into whatever the processor has. `exp` and `sqrt` also take NumPy arrays, so a formula stands once.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16

_INT32 = ir.IntType(32)
_FUSE = ("contract",)


class _Vector(types.Type):
    def __init__(self, dtype: types.Float) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), LANES))


def _broadcast(builder: Any, scalar: Any) -> Any:
    blank = ir.VectorType(scalar.type, LANES)(ir.Undefined)
    first = builder.insert_element(blank, scalar, _INT32(0))
    return builder.shuffle_vector(first, blank, ir.VectorType(_INT32, LANES)(None))


def _suffix(vector: Any) -> str:
    return f"v{LANES}{vector.element.intrinsic_name}"


def _call(builder: Any, name: str, returns: Any, *arguments: Any, **flags: Any) -> Any:
    signature = ir.FunctionType(returns, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments, **flags)


def _locate(context: Any, builder: Any, kinds: Any, values: Any) -> tuple[Any, Any]:
    """A vector pointer to `array[index]`, and the number of entries from there to the end of the row."""
    array = context.make_array(kinds[0])(context, builder, values[0])
    index = [
        context.cast(builder, value, kind, types.intp)
        for value, kind in zip(cgutils.unpack_tuple(builder, values[1]), kinds[1], strict=True)
    ]
    pointer = cgutils.get_item_pointer(context, builder, kinds[0], array, index)
    vector = context.get_value_type(_Vector(kinds[0].dtype))
    remaining = builder.sub(cgutils.unpack_tuple(builder, array.shape)[-1], index[-1])
    return builder.bitcast(pointer, vector.as_pointer()), remaining


def _whole_or_masked(builder: Any, remaining: Any, whole: Callable[[], Any], masked: Callable[[Any], Any]) -> None:
    # Only the end of a row takes the masked route, which some processors have to emulate.
    with builder.if_else(builder.icmp_signed(">=", remaining, remaining.type(LANES)), likely=True) as branches:
        with branches[0]:
            whole()
        with branches[1]:
            lanes = ir.VectorType(_INT32, LANES)([_INT32(lane) for lane in range(LANES)])
            masked(builder.icmp_signed("<", lanes, _broadcast(builder, builder.trunc(remaining, _INT32))))


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """The vector that starts at `array[index]`, in a row of whole vectors."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer, _ = _locate(context, builder, signature.args, values)
        return builder.load(pointer, typ=context.get_value_type(signature.return_type), align=1)

    return _Vector(array.dtype)(array, index), emit


@intrinsic
def load_clipped(_: Any, array: Any, index: Any) -> Any:
    """The vector that starts at `array[index]`, with zeros past the end of the row."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer, remaining = _locate(context, builder, signature.args, values)
        vector = context.get_value_type(signature.return_type)
        slot, name = cgutils.alloca_once(builder, vector), f"llvm.masked.load.{_suffix(vector)}.p0"
        _whole_or_masked(
            builder,
            remaining,
            lambda: builder.store(builder.load(pointer, typ=vector, align=1), slot),
            lambda mask: builder.store(_call(builder, name, vector, pointer, _INT32(1), mask, vector(None)), slot),
        )
        return builder.load(slot)

    return _Vector(array.dtype)(array, index), emit


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write a vector from `array[index]` on, stopping at the end of the row."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer, remaining = _locate(context, builder, signature.args, values)
        name = f"llvm.masked.store.{_suffix(values[2].type)}.p0"
        _whole_or_masked(
            builder,
            remaining,
            lambda: builder.store(values[2], pointer, align=1),
            lambda mask: _call(builder, name, ir.VoidType(), values[2], pointer, _INT32(1), mask),
        )

    return types.void(array, index, _Vector(array.dtype)), emit


@intrinsic
def zeros(_: Any, array: Any) -> Any:
    """A vector of zeros with the precision of `array`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.get_value_type(signature.return_type)(None)

    return _Vector(array.dtype)(array), emit


@intrinsic
def lanes_below(_: Any, vector: Any, limit: Any) -> Any:
    """An integer whose bit k says whether lane k is below `limit`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        below = builder.fcmp_ordered("<", values[0], _broadcast(builder, values[1]))
        return builder.zext(builder.bitcast(below, ir.IntType(LANES)), ir.IntType(64))

    return types.int64(vector, vector.dtype), emit


def exp(x: Any) -> Any:
    """eˣ for x ≤ 0."""
    return np.exp(x)


def sqrt(x: Any) -> Any:
    return np.sqrt(x)


def minimum(x: Any, y: Any) -> Any:
    return np.minimum(x, y)


def maximum(x: Any, y: Any) -> Any:
    return np.maximum(x, y)


def lane_sum(x: Any) -> Any:
    return np.sum(x)


def lane_max(x: Any) -> Any:
    return np.max(x)


def _emit_exp(builder: Any, x: Any) -> Any:
    """eˣ = 2ⁿ eʳ with |r| ≤ ½ ln 2: a polynomial in r, with n added into its exponent bits."""
    double = isinstance(x.type.element, ir.DoubleType)
    # Below `least` the result is 0, which keeps slow subnormal numbers out of later products.
    bits, mantissa, degree, least = (64, 52, 10, -300.0) if double else (32, 23, 5, -40.0)
    integers = ir.VectorType(ir.IntType(bits), LANES)

    def fused(a: Any, b: Any, c: Any) -> Any:
        a, b, c = (x.type(float(term)) if isinstance(term, float) else term for term in (a, b, c))
        return builder.fadd(builder.fmul(a, b, flags=_FUSE), c, flags=_FUSE)

    rounder = 1.5 * 2.0**mantissa
    shifted = fused(x, 1 / np.log(2), rounder)
    r = fused(builder.fsub(shifted, x.type(rounder)), -np.log(2), x)
    nodes = np.polynomial.chebyshev.chebpts1(2 * degree) * np.log(2) / 2
    value, *lower = np.polynomial.Polynomial.fit(nodes, np.expm1(nodes) / nodes, degree).convert().coef[::-1]
    for coefficient in (*lower, 1.0):
        value = fused(value, r, coefficient)
    exponent = builder.shl(builder.bitcast(shifted, integers), integers(mantissa))
    value = builder.bitcast(builder.add(builder.bitcast(value, integers), exponent), x.type)
    return builder.select(builder.fcmp_ordered("<", x, x.type(least)), x.type(None), value)


def _define(function: Any, arity: int, emit: Callable[..., Any], reduces: bool = False) -> None:
    """Teach Numba `function` on vectors. A number among the arguments goes to every lane."""

    def result(*kinds: Any) -> Any:
        vector = next((kind for kind in kinds if isinstance(kind, _Vector)), None)
        return vector.dtype if vector and reduces else vector

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        dtype = next(kind.dtype for kind in signature.args if isinstance(kind, _Vector))
        vectors = [
            value if isinstance(kind, _Vector) else _broadcast(builder, context.cast(builder, value, kind, dtype))
            for value, kind in zip(values, signature.args, strict=True)
        ]
        return emit(builder, *vectors)

    type_callable(function)(lambda _: (lambda x: result(x)) if arity == 1 else (lambda x, y: result(x, y)))
    mixtures = [(_Vector, _Vector), (_Vector, types.Number), (types.Number, _Vector)]
    for kinds in [(_Vector,)] if arity == 1 else mixtures:
        lower_builtin(function, *kinds)(lower)


def _emit_sum(builder: Any, x: Any) -> Any:
    name, scalar = f"llvm.vector.reduce.fadd.{_suffix(x.type)}", x.type.element
    return _call(builder, name, scalar, scalar(0.0), x, fastmath=("reassoc",))


def _emit_max(builder: Any, x: Any) -> Any:
    return _call(builder, f"llvm.vector.reduce.fmax.{_suffix(x.type)}", x.type.element, x, fastmath=("nnan",))


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _function in (getattr(operator, _name), getattr(operator, f"i{_name}")):
        _define(_function, 2, lambda builder, x, y, op=_instruction: getattr(builder, op)(x, y, flags=_FUSE))
_define(operator.neg, 1, lambda builder, x: builder.fneg(x))
_define(minimum, 2, lambda builder, x, y: builder.select(builder.fcmp_ordered("<", x, y), x, y))
_define(maximum, 2, lambda builder, x, y: builder.select(builder.fcmp_ordered(">", x, y), x, y))
_define(sqrt, 1, lambda builder, x: _call(builder, f"llvm.sqrt.{_suffix(x.type)}", x.type, x))
_define(exp, 1, _emit_exp)
_define(lane_sum, 1, _emit_sum, reduces=True)
_define(lane_max, 1, _emit_max, reduces=True)


def padded(count: int) -> int:
    """`count` rounded up to whole vectors."""
    return -(-count // LANES) * LANES


def aligned(shape: tuple[int, ...], dtype: Any = np.float64) -> Any:
    """An empty array that starts on a cache line, so that no vector straddles two."""
    raw = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + 64, np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.__array_interface__["data"][0] % 64)
