"""Who is disclosed for certain, and by which cells.

One count at a time comes first, and then a linear program over all of them or, where that would be
too large, differences between two tables. On small tables a search in whole numbers settles the
rest, so that nobody is missed.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.optimize import LinearConstraint, milp

from leakgauge.counts.defenses.mechanisms import Reals
from leakgauge.microdata.crosstabs.bounds import Bounds
from leakgauge.microdata.crosstabs.differences import Differences
from leakgauge.microdata.crosstabs.proofs import Proofs
from leakgauge.microdata.crosstabs.reading import Reading
from leakgauge.microdata.crosstabs.tables import Counts, Flags, Tables

MAX_SEARCHED_UNKNOWNS = 600  # classes times values
MAX_NODES = 2_000  # of one search
MAX_PROGRAM_ENTRIES = 30_000_000  # tables times classes times values
SHORTENING_WORK = 100_000_000  # of all programs together; past it classes share one longer proof
LEAST_WORK = 200_000  # that even the smallest program counts for
MOST_LISTED_CELLS = 5_000_000  # in all the proofs of several cells
INFEASIBLE = 2  # SciPy's status


@dataclass(frozen=True, eq=False)
class Certainty:
    possible: Flags  # classes by values
    is_complete: bool  # nobody else is certain

    @property
    def is_certain(self) -> Flags:
        return np.asarray(self.possible.sum(axis=1) == 1)


@dataclass(frozen=True, eq=False)
class Prover:
    tables: Tables
    reading: Reading
    holders: Counts  # any table that fits the release; what is proved does not depend on which

    @cached_property
    def certainty(self) -> Certainty:
        possible = self._by_sums.copy()
        found, is_complete = self._by_search
        possible[found] = self.holders[found] > 0
        return Certainty(possible, is_complete)

    @cached_property
    def telling_cells(self) -> Flags:
        """Those that disclose all their people without help."""
        return np.asarray((self.reading.high > 0).sum(axis=1) == 1)

    def reasons(self) -> dict[int, list[int]]:
        """For each certain class, some cells whose published counts are enough to disclose it.

        The short proofs come first. Once they list very many cells, the rest get an empty list.
        """
        is_told = self.telling_cells[self.tables.cells]
        reasons = {
            int(own): [int(self.tables.cells[is_told[:, own].argmax(), own])]
            for own in np.flatnonzero(is_told.any(axis=0))
        }
        is_left = (self._by_sums.sum(axis=1) == 1) & ~is_told.any(axis=0)
        if is_left.any():
            reasons |= self._longer_reasons(is_left)
        if (found := self._by_search[0]).any():
            reasons |= dict.fromkeys(np.flatnonzero(found).tolist(), self._needed_cells(found))
        return reasons

    def _longer_reasons(self, is_certain: Flags) -> dict[int, list[int]]:
        if self._widest is None:
            by_sums = self._differences.reasons
        else:
            by_sums = self._by_program_reasons(is_certain, self._widest)
        classes, possible = np.flatnonzero(is_certain), self._bounds.possible
        classes = classes[np.argsort(self._bounds.last_rounds[classes], kind="stable")]
        reasons: dict[int, list[int]] = {own: [] for own in classes.tolist()}
        listed = 0
        for own in reasons:
            values = np.flatnonzero(~possible[own])
            cells = self._bounds.reason(np.full(len(values), own), values)
            reasons[own] = sorted(cells.union(*by_sums.get(own, [])))
            if (listed := listed + len(reasons[own])) > MOST_LISTED_CELLS:
                break
        return reasons

    def _by_program_reasons(
        self, is_certain: Flags, widest: Reals
    ) -> dict[int, list[frozenset[int]]]:
        """The program's proof falls into parts, and each is shortened for one class at a time."""
        classes, values = self._proofs.classes, self._proofs.values
        is_left = is_certain[classes] & self._proofs.is_open
        reasons: dict[int, list[frozenset[int]]] = {}
        if not is_left.any():
            return reasons
        work = SHORTENING_WORK
        for part, joint in self._proofs.parts(widest):
            cost = max(part.work, LEAST_WORK)
            while (is_wanted := is_left & part.proved_by(joint)).any():
                weights = joint
                if work > cost and len(joint) > 2:
                    is_wanted &= classes == classes[is_wanted.argmax()]
                    weights, work = part.lightest(is_wanted), work - cost
                is_done = is_wanted | (is_left & part.proved_by(weights))
                known = part.relied_on(weights)
                cells = self._bounds.reason(classes[known], values[known])
                cells = cells.union(part.cells[weights != 0].tolist())
                for own in set(classes[is_done].tolist()):
                    reasons.setdefault(own, []).append(cells)
                is_left &= ~is_done
        return reasons

    @cached_property
    def _bounds(self) -> Bounds:
        return Bounds(self.tables, self.reading)

    @cached_property
    def _proofs(self) -> Proofs:
        return Proofs.of(self.tables, self.reading, self.holders, self._bounds.possible)

    @cached_property
    def _widest(self) -> Reals | None:
        if len(self.tables.cells) * self.holders.size > MAX_PROGRAM_ENTRIES:
            return None
        return self._proofs.widest()

    @cached_property
    def _differences(self) -> Differences:
        return Differences(self.tables, self.reading, self._bounds.possible)

    @cached_property
    def _limiting_cells(self) -> Flags:
        return np.asarray((self.reading.high < self.tables.sizes[:, None]).any(axis=1))

    @cached_property
    def _by_sums(self) -> Flags:
        """What stays possible once counts are added and subtracted."""
        if not self._limiting_cells.any():
            return np.ones(self.holders.shape, bool)
        if self._widest is None:
            return self._differences.possible
        possible, proofs = self._bounds.possible, self._proofs
        possible[proofs.classes, proofs.values] &= ~proofs.proved_by(self._widest)
        return possible

    @cached_property
    def _by_search(self) -> tuple[Flags, bool]:
        """The classes that only whole numbers make certain, and whether the search was finished.

        Each other table that fits clears the classes in which it differs.
        """
        suspects = ((self.holders > 0).sum(axis=1) == 1) & (self._by_sums.sum(axis=1) > 1)
        nobody = np.zeros(len(suspects), bool)
        if not (suspects.any() and self._limiting_cells.any()):
            return nobody, True
        if self.holders.size > MAX_SEARCHED_UNKNOWNS:
            return nobody, False
        while suspects.any():
            other, is_none = self._other_table(suspects, self._limiting_cells)
            if other is None:
                return suspects & is_none, is_none
            suspects = suspects & (other == self.holders).all(axis=1)
        return nobody, True

    def _other_table(self, suspects: Flags, cells: Flags) -> tuple[Counts | None, bool]:
        """One that fits these cells and differs in a suspect, or whether there is surely none."""
        classes, values = self.holders.shape
        people, reading = self.tables.people, self.reading
        counts = sparse.kron(self.tables.matrix()[cells], sparse.eye(values))
        totals = sparse.kron(sparse.eye(classes), np.ones((1, values)))
        moved = (suspects[:, None] & (self.holders == 0)).astype(float)
        found = milp(
            -(moved / people[:, None]).ravel(),
            integrality=1,
            bounds=(0, np.repeat(people, values)),
            constraints=[
                LinearConstraint(counts, reading.low[cells].ravel(), reading.high[cells].ravel()),
                LinearConstraint(totals, people, people),
                LinearConstraint(moved.reshape(1, -1), 1, np.inf),
            ],
            options={"node_limit": MAX_NODES, "mip_rel_gap": 1e3},
        )
        if found.x is None:
            return None, found.status == INFEASIBLE
        return np.rint(found.x).astype(np.int64).reshape(classes, values), False

    def _needed_cells(self, found: Flags) -> list[int]:
        """Leave out runs of cells, ever shorter, as long as the rest still disclose these."""
        kept: NDArray[np.intp] = np.flatnonzero(self._limiting_cells)
        for power in reversed(range(len(kept).bit_length())):
            for run in np.split(kept, range(2**power, len(kept), 2**power)):
                rest = np.setdiff1d(kept, run)
                is_kept = np.isin(np.arange(len(self.tables.sizes)), rest)
                if len(rest) and self._other_table(found, is_kept)[1]:
                    kept = rest
        return list(kept.tolist())
