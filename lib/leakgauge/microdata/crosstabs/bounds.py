"""The first step of the proofs: what one count at a time shows, given what is proved so far."""

from __future__ import annotations

from itertools import count

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from leakgauge.microdata.arrays import Flags
from leakgauge.microdata.crosstabs.evidence import CellEvidence
from leakgauge.microdata.crosstabs.tables import Crosstabs

NEVER = np.iinfo(np.int32).max  # the round of a value that is not ruled out


class SingleCountBounds:
    """Rules out values for classes, in rounds, until a round finds nothing new.

    For each class and value it remembers in which round that was ruled out, and by the count of
    which cell and value, so that a proof can be traced back.
    """

    def __init__(self, tables: Crosstabs, cell_evidence: CellEvidence) -> None:
        self._tables, self._cell_evidence = tables, cell_evidence
        shape = len(tables.people), cell_evidence.low.shape[1]
        self._rounds = np.full(shape, NEVER, np.int32)
        self._cells, self._values = np.zeros(shape, np.int32), np.zeros(shape, np.int32)
        self._members = sparse.csr_array(tables.matrix())
        self._reasons: dict[tuple[int, int, int, bool], frozenset[int]] = {}
        for round_number in count():
            if not self._tighten(round_number):
                break

    @property
    def possible(self) -> Flags:
        """Classes by values: whether somebody of the class could still hold the value."""
        return np.asarray(self._rounds == NEVER)

    @property
    def last_rounds(self) -> NDArray[np.int32]:
        """For each class, the last round in which it lost a value."""
        return np.asarray(self._rounds.max(axis=1, where=~self.possible, initial=0))

    def _tighten(self, round_number: int) -> bool:
        """Run one round, and return whether it ruled anything out.

        A count is used up if those who surely hold its value reach its upper limit: nobody else in
        the cell holds it. It needs all if its lower limit takes everyone who could hold it: they
        hold no other.
        """
        possible, people = self.possible, self._tables.people[:, None]
        is_open = (possible.sum(axis=1) > 1)[:, None]
        is_used_up = self._cell_evidence.high <= self._members @ (possible * ~is_open * people)
        needs_all = self._cell_evidence.low >= self._members @ (possible * people)
        # The first round prefers coarse tables, and later ones fine tables, for shorter reasons.
        for cells in self._tables.cells[:: -1 if round_number else 1]:
            is_left = self.possible & is_open
            self._rule_out(
                is_left & is_used_up[cells], round_number, cells, np.arange(is_left.shape[1])
            )
            is_needed = possible & needs_all[cells]
            is_other = self.possible & ~is_needed & is_needed.any(axis=1, keepdims=True)
            self._rule_out(is_other, round_number, cells, is_needed.argmax(axis=1)[:, None])
        return bool((self._rounds == round_number).any())

    def _rule_out(
        self, is_out: Flags, round_number: int, cells: NDArray[np.int32], values: NDArray[np.intp]
    ) -> None:
        self._rounds[is_out] = round_number
        np.copyto(self._cells, cells[:, None], where=is_out)
        np.copyto(self._values, values, where=is_out, casting="unsafe")

    def reason(self, classes: NDArray[np.intp], values: NDArray[np.intp]) -> frozenset[int]:
        """The cells that rule out these values for these classes."""
        entries = classes, values
        steps = (
            self._rounds[entries],
            self._cells[entries],
            self._values[entries],
            self._values[entries] == values,
        )
        distinct = set(zip(*(part.tolist() for part in steps), strict=True))
        return frozenset().union(*(self._step_reason(*step) for step in distinct))

    def _step_reason(
        self, round_number: int, cell: int, value: int, is_used_up: bool
    ) -> frozenset[int]:
        """The cells behind one step: its own, and those that proved what it knew of its people."""
        if not round_number:
            return frozenset([cell])
        if (key := (round_number, cell, value, is_used_up)) not in self._reasons:
            members = self._members[[cell]].indices
            was_out = self._rounds[members] < round_number
            if is_used_up:
                was_out &= (((~was_out).sum(axis=1) == 1) & ~was_out[:, value])[:, None]
            else:
                was_out &= np.arange(was_out.shape[1]) == value
            places, values = np.nonzero(was_out)
            self._reasons[key] = self.reason(members[places], values) | {cell}
        return self._reasons[key]
