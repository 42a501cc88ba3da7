"""The arithmetic of a multifrontal Cholesky factorisation.

There are thousands of fronts, most of them small, so these loops call BLAS themselves and never take the GIL.
Matrices are row-major here and column-major there, which swaps sides and triangles.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from mercer.engine.compiler import compiled, inlined
from mercer.inputs import Array

_LEFT, _RIGHT, _UPPER, _PLAIN, _TURNED = (np.uint8(ord(letter)) for letter in "LRUNT")


class Fronts(NamedTuple):
    """In elimination order, front f owns the columns from `firsts[f]` to `firsts[f + 1]`.

    Its *panel* holds those columns of the factor: a triangle at its own rows, atop the rows *below* that they touch.
    Its *corner* is the square of those rows, which lives only while the next level of the tree needs it.
    """

    firsts: Array
    offsets: Array
    """Of the panels, among the values of all."""
    corners: Array
    """The offset of each corner, among those of its level."""
    starts: Array
    """Of each front's entries in `below` and `places`."""
    below: Array
    places: Array
    """Where those rows are in the parent's panel."""
    parents: Array
    child_starts: Array
    children: Array


class Routines(NamedTuple):
    """Addresses. They come as an argument, since a loop that held them could not be cached."""

    dgemm: int
    dsymm: int
    dsyrk: int
    dsyr2k: int
    dtrmm: int
    dtrsm: int
    dlauum: int
    dpotrf: int
    dtrtri: int


@intrinsic
def _call(_: Any, address: Any, arguments: Any) -> Any:
    """Call a Fortran routine, which takes arrays, letters and numbers alike by reference."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointers = []
        for kind, value in zip(arguments, cgutils.unpack_tuple(builder, values[1]), strict=True):
            if isinstance(kind, types.Array):
                pointers.append(context.make_array(kind)(context, builder, value).data)
            else:
                wide = isinstance(kind, types.Integer) and kind.bitwidth > 32
                pointers.append(
                    cgutils.alloca_once_value(builder, builder.trunc(value, ir.IntType(32)) if wide else value)
                )
        routine = ir.FunctionType(ir.VoidType(), [pointer.type for pointer in pointers])
        builder.call(builder.inttoptr(values[0], routine.as_pointer()), pointers)
        return context.get_dummy_value()

    return types.void(address, arguments), emit


@inlined
def _sizes(tree: Fronts, front: int) -> tuple[int, int]:
    """The numbers of own rows and of rows below."""
    return tree.firsts[front + 1] - tree.firsts[front], tree.starts[front + 1] - tree.starts[front]


@inlined
def _halves(tree: Fronts, front: int, values: Array) -> tuple[Array, Array]:
    """A panel's own rows, and the rest."""
    panel = values[tree.offsets[front] :]
    return panel, panel[_sizes(tree, front)[0] ** 2 :]


@inlined
def _exchange(tree: Fronts, child: int, own: Array, values: Array, corners: Array, upwards: bool) -> None:
    """Add the lower triangle of a child's corner into its parent's panel and corner, or else fill it from those."""
    parent, places = tree.parents[child], tree.places[tree.starts[child] : tree.starts[child + 1]]
    width, height = _sizes(tree, parent)
    in_panel = 0
    while in_panel < len(places) and places[in_panel] < width:
        in_panel += 1
    for i in range(len(places)):
        row = np.uint64(tree.corners[child] + i * len(places))
        for side in range(2):
            theirs = corners if side else values
            start = tree.offsets[parent] + places[i] * width
            if side:
                start = tree.corners[parent] + (places[i] - width) * height - width
            for j in range(np.uint64(in_panel * side), np.uint64(i + 1 if side else min(in_panel, i + 1))):
                if upwards:
                    theirs[np.uint64(start + places[j])] += own[row + j]
                else:
                    own[row + j] = theirs[np.uint64(start + places[j])]


@compiled
def factorise(
    blas: Routines, tree: Fronts, fronts: Array, values: Array, corners: Array, deeper: Array, pivots: Array
) -> None:
    """Turn panels of the matrix into those of the factor, with the triangle inverted. A failure leaves a NaN pivot."""
    failure = np.zeros(1, np.int32)
    for front in fronts:
        (width, height), (top, rest) = _sizes(tree, front), _halves(tree, front, values)
        corner = corners[tree.corners[front] :]
        for i in range(height):
            for j in range(i + 1):
                corner[np.uint64(i * height + j)] = 0.0
        for at in range(tree.child_starts[front], tree.child_starts[front + 1]):
            _exchange(tree, tree.children[at], deeper, values, corners, True)
        _call(blas.dpotrf, (_UPPER, width, top, width, failure))
        for i in range(width):
            pivots[tree.firsts[front] + i] = np.nan if failure[0] else top[i * (width + 1)]
        if height:
            _call(blas.dtrsm, (_LEFT, _UPPER, _TURNED, _PLAIN, width, height, 1.0, top, width, rest, width))
            _call(blas.dsyrk, (_UPPER, _TURNED, height, width, -1.0, rest, width, 1.0, corner, height))
        _call(blas.dtrtri, (_UPPER, _PLAIN, width, top, width, failure))


@compiled
def invert(
    blas: Routines, tree: Fronts, fronts: Array, factor: Array, values: Array, corners: Array, higher: Array
) -> None:
    """Fill panels of the inverse from their parents', by Takahashi's recursion. Only the lower triangle counts."""
    failure = np.zeros(1, np.int32)
    for front in fronts:
        (width, height), (top, rest) = _sizes(tree, front), _halves(tree, front, factor)
        (square, side), corner = _halves(tree, front, values), corners[tree.corners[front] :]
        for at in range(width * width):
            square[at] = top[at]
        _call(blas.dlauum, (_UPPER, width, square, width, failure))
        if height:
            _exchange(tree, front, corners, values, higher, False)
            slopes = rest[: height * width].copy()
            _call(blas.dtrmm, (_LEFT, _UPPER, _PLAIN, _PLAIN, width, height, -1.0, top, width, slopes, width))
            _call(blas.dsymm, (_RIGHT, _UPPER, width, height, 1.0, corner, height, slopes, width, 0.0, side, width))
            # The mean of the product and its transpose: one triangle alone has errors that later fronts amplify.
            _call(blas.dsyr2k, (_UPPER, _PLAIN, width, height, 0.5, slopes, width, side, width, 1.0, square, width))


@compiled
def forward(blas: Routines, tree: Fronts, factor: Array, x: Array, spare: Array) -> None:
    """x ← L⁻¹ x. `spare` has room for the rows below any front."""
    count = x.shape[1]
    for front in range(len(tree.parents)):
        (width, height), (top, rest) = _sizes(tree, front), _halves(tree, front, factor)
        own, below = x[tree.firsts[front] :], tree.below[tree.starts[front] :]
        _call(blas.dtrmm, (_RIGHT, _UPPER, _PLAIN, _PLAIN, count, width, 1.0, top, width, own, count))
        _call(blas.dgemm, (_PLAIN, _PLAIN, count, height, width, 1.0, own, count, rest, width, 0.0, spare, count))
        for i in range(height):
            for c in range(count):
                x[np.uint64(below[i]), c] -= spare[i, c]


@compiled
def backward(blas: Routines, tree: Fronts, factor: Array, x: Array, spare: Array) -> None:
    """x ← L⁻ᵀ x."""
    count = x.shape[1]
    for front in range(len(tree.parents) - 1, -1, -1):
        (width, height), (top, rest) = _sizes(tree, front), _halves(tree, front, factor)
        own, below = x[tree.firsts[front] :], tree.below[tree.starts[front] :]
        for i in range(height):
            for c in range(count):
                spare[i, c] = x[np.uint64(below[i]), c]
        _call(blas.dgemm, (_PLAIN, _TURNED, count, width, height, -1.0, spare, count, rest, width, 1.0, own, count))
        _call(blas.dtrmm, (_RIGHT, _UPPER, _TURNED, _PLAIN, count, width, 1.0, top, width, own, count))
