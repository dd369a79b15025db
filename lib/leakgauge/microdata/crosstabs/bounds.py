"""What one count at a time proves, given what the others have proved so far."""

from __future__ import annotations

from itertools import count

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from leakgauge.microdata.crosstabs.reading import Reading
from leakgauge.microdata.crosstabs.tables import Flags, Tables

NEVER = np.iinfo(np.int32).max


class Bounds:
    """For each class and value: in which round it was ruled out, and by which count."""

    def __init__(self, tables: Tables, reading: Reading) -> None:
        self._tables, self._reading = tables, reading
        shape = len(tables.people), reading.low.shape[1]
        self._rounds = np.full(shape, NEVER, np.int32)
        self._cells, self._values = np.zeros(shape, np.int32), np.zeros(shape, np.int32)
        self._members = sparse.csr_array(tables.matrix())
        self._reasons: dict[tuple[int, int, int, bool], frozenset[int]] = {}
        for number in count():
            if not self._tighten(number):
                break

    @property
    def possible(self) -> Flags:
        return np.asarray(self._rounds == NEVER)

    @property
    def last_rounds(self) -> NDArray[np.int32]:
        """In which each class lost a value."""
        return np.asarray(self._rounds.max(axis=1, where=~self.possible, initial=0))

    def _tighten(self, number: int) -> bool:
        """A count is used up by those who surely hold its value, or needs all who still could."""
        possible, people = self.possible, self._tables.people[:, None]
        is_open = (possible.sum(axis=1) > 1)[:, None]
        is_used_up = self._reading.high <= self._members @ (possible * ~is_open * people)
        needs_all = self._reading.low >= self._members @ (possible * people)
        # The first round prefers coarse tables, and later ones fine tables, for shorter reasons.
        for cells in self._tables.cells[:: -1 if number else 1]:
            is_left = self.possible & is_open
            self._rule_out(is_left & is_used_up[cells], number, cells, np.arange(is_left.shape[1]))
            is_needed = possible & needs_all[cells]
            is_other = self.possible & ~is_needed & is_needed.any(axis=1, keepdims=True)
            self._rule_out(is_other, number, cells, is_needed.argmax(axis=1)[:, None])
        return bool((self._rounds == number).any())

    def _rule_out(
        self, is_out: Flags, number: int, cells: NDArray[np.int32], values: NDArray[np.intp]
    ) -> None:
        self._rounds[is_out] = number
        np.copyto(self._cells, cells[:, None], where=is_out)
        np.copyto(self._values, values, where=is_out, casting="unsafe")

    def reason(self, classes: NDArray[np.intp], values: NDArray[np.intp]) -> frozenset[int]:
        """The cells that rule out these values for these classes."""
        own = classes, values
        steps = self._rounds[own], self._cells[own], self._values[own], self._values[own] == values
        distinct = set(zip(*(part.tolist() for part in steps), strict=True))
        return frozenset().union(*(self._of_step(*step) for step in distinct))

    def _of_step(self, number: int, cell: int, value: int, is_used_up: bool) -> frozenset[int]:
        """The cell, and those behind what was known of its people by then."""
        if not number:
            return frozenset([cell])
        if (key := (number, cell, value, is_used_up)) not in self._reasons:
            members = self._members[[cell]].indices
            was_out = self._rounds[members] < number
            if is_used_up:
                was_out &= (((~was_out).sum(axis=1) == 1) & ~was_out[:, value])[:, None]
            else:
                was_out &= np.arange(was_out.shape[1]) == value
            places, values = np.nonzero(was_out)
            self._reasons[key] = self.reason(members[places], values) | {cell}
        return self._reasons[key]
