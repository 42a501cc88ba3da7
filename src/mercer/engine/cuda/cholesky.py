"""A Cholesky factor that stays on the card, as panels: blocks of columns from the diagonal down.

They take half the memory of a square, and any run of a panel's rows is contiguous, so that cuBLAS copies nothing.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import cupy
import cupyx
import numpy as np
from cupyx.scipy.linalg import solve_triangular

from mercer.engine.progress import tick
from mercer.engine.threads import spans
from mercer.inputs import Array


class CardCholesky:
    """What a dense factor needs of `linalg.Cholesky`, for the matrix A + diag(noise)."""

    def __init__(self, entries: Callable[[slice, slice], Any], noise: Array, side: int, resident: bool) -> None:
        """`entries` gives any tile of A. Blocks of the inverse stay on the card if they are to be `resident`."""
        self._size, self._side, self._resident = len(noise), side, resident
        self._blocks = spans(len(noise), side)
        self._panels: list[Any] = []
        self.log_determinant = 0.0
        for at, block in enumerate(self._blocks):
            tick()
            panel = cupy.concatenate([entries(rows, block) for rows in self._blocks[at:]])
            width = panel.shape[1]
            panel[:width] += cupy.diag(cupy.asarray(noise[block]))
            for earlier in self._panels:
                level = earlier[-len(panel) :]
                panel -= level @ level[:width].T
            with cupyx.errstate(linalg="raise"):
                panel[:width] = cupy.linalg.cholesky(cupy.tril(panel[:width]) + cupy.tril(panel[:width], -1).T)
            pivots = cupy.asnumpy(panel.diagonal())
            if not (pivots > 0).all():
                raise np.linalg.LinAlgError("The matrix is not positive definite.")
            if len(panel) > width:
                panel[width:] = solve_triangular(panel[:width], panel[width:].T, lower=True).T
            self.log_determinant += 2 * float(np.log(pivots).sum())
            self._panels.append(panel)

    def _forward(self, columns: Any) -> Any:
        """Overwrite the columns with L⁻¹ times them. If they are short, L is the factor's last rows and columns."""
        for panel in self._panels:
            if len(panel) <= len(columns):
                rest, width = columns[-len(panel) :], panel.shape[1]
                rest[:width] = solve_triangular(panel[:width], rest[:width], lower=True)
                rest[width:] -= panel[width:] @ rest[:width]
        return columns

    def _backward(self, columns: Any) -> Any:
        """The same with L⁻ᵀ."""
        for panel in self._panels[::-1]:
            if len(panel) <= len(columns):
                rest, width = columns[-len(panel) :], panel.shape[1]
                known = rest[:width] - panel[width:].T @ rest[width:]
                rest[:width] = solve_triangular(panel[:width], known, lower=True, trans="T")
        return columns

    def _on_rows(self, divide: Callable[[Any], Any], rows: Array) -> Array:
        for some in spans(len(rows), self._side):
            rows[some] = cupy.asnumpy(divide(cupy.array(cupy.asarray(rows[some]).T, order="C")).T)
        return rows

    def whiten(self, rows: Array) -> Array:
        return self._on_rows(self._forward, rows)

    def unwhiten(self, rows: Array) -> Array:
        return self._on_rows(self._backward, rows)

    def solve(self, columns: Array) -> Array:
        return self._on_rows(lambda some: self._backward(self._forward(some)), np.array(columns.T, order="C")).T

    @cached_property
    def _inverse(self) -> list[Any]:
        """In panels too. The last rows and columns of the inverse depend on those of the factor alone."""
        panels = []
        for panel in self._panels:
            tick()
            panels.append(self._backward(self._forward(cupy.eye(*panel.shape))))
        return panels

    @cached_property
    def _inverse_on_host(self) -> Array:
        out = np.empty((self._size, self._size))
        for block, panel in zip(self._blocks, self._inverse, strict=True):
            out[block.start :, block] = cupy.asnumpy(panel)
            out[block, block.stop :] = out[block.stop :, block].T
        return out

    def inverse_block(self, rows: slice, columns: slice) -> Any:
        """If it is resident, only a tile of `side` that is on or below the diagonal."""
        if not self._resident:
            return self._inverse_on_host[rows, columns]
        return self._inverse[columns.start // self._side][rows.start - columns.start : rows.stop - columns.start]

    def inverse_diagonal(self) -> Array:
        return np.concatenate([cupy.asnumpy(panel.diagonal()) for panel in self._inverse])
