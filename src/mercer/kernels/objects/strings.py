"""Kernels on strings and on sequences of words."""

import re
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from mercer.engine.bags import Bags, gapped_matches, sparse_products
from mercer.engine.pairs import Pairs
from mercer.engine.threads import spans, thread_map
from mercer.inputs import Array, as_count
from mercer.kernels.objects.base import ObjectKernel
from mercer.kernels.parameters import Clues, Free, Value
from mercer.objects import code_of

_WORD = re.compile(r"\w+")
_STEP = 1e-5  # of central differences in a logarithm
_OWNER_BITS, _LENGTH_BITS = 7, 5
_HASH_BITS = 63 - _OWNER_BITS - _LENGTH_BITS


class _SequenceKernel(ObjectKernel):
    words: bool = False

    takes = ("text", "words")
    settings = ("words", "length")

    def symbols(self, objects: Sequence[Any]) -> tuple[Array, Array]:
        """Each sequence's length, and all their characters or words in a row, as integers."""
        if self.words:
            objects = [_WORD.findall(one.casefold()) if isinstance(one, str) else one for one in objects]
        lengths = np.array([len(one) for one in objects], np.int64)
        if all(isinstance(one, str) for one in objects):
            return lengths, np.frombuffer("".join(objects).encode("utf-32-le", "surrogatepass"), "<u4")
        codes = {word: code_of(word) for word in set().union(*objects)}
        return lengths, np.array([codes[word] for one in objects for word in one], np.uint64)


class Substring(_SequenceKernel):
    """The spectrum kernel: k(s, t) = variance · Σᵤ nᵤ(s) nᵤ(t), where nᵤ counts the places at which u occurs.

    u runs over all strings of the given lengths (Leslie, Eskin and Noble, 2002). Its cost is linear in the text.

    Parameters
    ----------
    length : of u: one number, or `(shortest, longest)`.
    words : split strings into lower-case words, so that u is a run of words. Lists of words need no splitting.
    normalize : scale the counts of each length to unit norm, and then k(s, s) to the variance. So long texts count
        no more than short ones, and common single letters do not drown the longer substrings.
    """

    length: int | Sequence[int] = (1, 4)

    def __post_init__(self) -> None:
        super().__post_init__()
        ends: Any = np.ravel(self.length)
        if ends.dtype.kind not in "iu" or len(ends) not in (1, 2) or not 1 <= ends[0] <= ends[-1] <= 2**_LENGTH_BITS:
            raise ValueError(
                f"The length of Substring must be a whole number from 1 to {2**_LENGTH_BITS}, or a pair (shortest, "
                f"longest) of them, not {self.length!r}."
            )

    def bags(self, objects: list[Any]) -> Bags:
        parts = thread_map(lambda some: self._counted(objects[some]), spans(len(objects), 2**_OWNER_BITS) or [slice(0)])
        return Bags.of(*map(np.concatenate, zip(*parts, strict=True)))

    def _counted(self, objects: list[Any]) -> tuple[Array, Array, Array]:
        """The number of distinct substrings in each sequence, their hashes, and their weights.

        One sort does it all, of integers that hold the sequence, the substring's length and then its hash.
        """
        (lengths, symbols), ends = self.symbols(objects), np.ravel(self.length)
        owners = np.repeat(np.arange(len(objects)), lengths)
        room, hashes, keys = np.cumsum(lengths)[owners] - np.arange(len(owners)), np.zeros(len(owners), np.uint64), []
        for extra in range(ends[-1]):
            hashes = (hashes[: len(symbols[extra:])] ^ symbols[extra:]) * np.uint64(0x9E3779B97F4A7C15)
            hashes = (hashes ^ hashes >> np.uint64(32)) * np.uint64(0xD6E8FEB86659FD93) + np.uint64(1)
            if extra + 1 >= ends[0]:
                fits = np.flatnonzero(room > extra)
                short = (hashes[fits] >> np.uint64(64 - _HASH_BITS)).view(np.int64)
                keys.append((owners[fits] << _LENGTH_BITS | extra) << _HASH_BITS | short)
        distinct, counts = np.unique(np.concatenate(keys), return_counts=True)
        groups, weights = distinct >> _HASH_BITS, counts.astype(float)
        if self.normalize:
            weights /= np.sqrt(np.bincount(groups, weights**2))[groups]
        items = distinct & (1 << _HASH_BITS + _LENGTH_BITS) - 1
        return np.bincount(groups >> _LENGTH_BITS, minlength=len(objects)), items, weights

    def compare(self, pairs: Pairs, slope: bool) -> tuple[Array, Any]:
        return sparse_products(pairs), None


class Subsequence(_SequenceKernel):
    """The gap-weighted subsequence kernel: k(s, t) = variance · Σᵤ φᵤ(s) φᵤ(t), with φᵤ(s) = Σ decay^gaps.

    u runs over all strings of the given length, and the inner sum over the ways to pick u's symbols from s in order,
    skipping `gaps` others between them. This is the kernel of Lodhi et al. (2002) over decay^(2 length). A pair
    costs length · |s| · |t| steps.

    Parameters
    ----------
    length : of u.
    decay : in (0, 1]. Near 0, only substrings count. `None` or `Learn()` learns it.
    words : split strings into lower-case words. Lists of words need no splitting.
    normalize : scale k(s, s) to the variance.
    """

    length: int = 2
    decay: Value = 0.5

    ceilings: ClassVar = {"decay": 1}

    def __post_init__(self) -> None:
        super().__post_init__()
        as_count(self.length, "The length of Subsequence")

    def first_guess(self, name: str, clues: Clues) -> Free:
        return Free(0.5, 1e-3, 1.0)

    def bags(self, objects: list[Any]) -> Bags:
        lengths, symbols = self.symbols(objects)
        return Bags.of(lengths, symbols.astype(float))

    def compare(self, pairs: Pairs, slope: bool) -> tuple[Array, Any]:
        def at(step: float) -> Array:
            return gapped_matches(pairs, self.length, self.decay * np.exp(step))

        if not slope:
            return at(0.0), None
        return at(0.0), (at(_STEP) - at(-_STEP)) / (2 * _STEP)
