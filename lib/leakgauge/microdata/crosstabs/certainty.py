"""Who is disclosed for certain, and by which cells.

There are three steps:

- `bounds.py` follows one count at a time.
- `proofs.py` adds and subtracts all the counts in a linear program. Where that would be too large,
  `differences.py` subtracts one table from another instead.
- On small tables, a search in whole numbers here settles the rest, so that nobody is missed.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.optimize import LinearConstraint, milp

from leakgauge.microdata.arrays import Counts, Flags, Reals
from leakgauge.microdata.crosstabs.bounds import SingleCountBounds
from leakgauge.microdata.crosstabs.differences import TableDifferences
from leakgauge.microdata.crosstabs.evidence import CellEvidence
from leakgauge.microdata.crosstabs.proofs import ProofProgram
from leakgauge.microdata.crosstabs.tables import Crosstabs

MAX_SEARCHED_UNKNOWNS = 600  # classes times values
MAX_NODES = 2_000  # of one integer program's branch and bound
MAX_PROGRAM_ENTRIES = 30_000_000  # tables times classes times values
# The budget for shortening proofs, as `ProofProgram.work` counts it. Once it is spent, classes
# share one longer proof.
SHORTENING_WORK = 100_000_000
MIN_PROGRAM_WORK = 200_000  # even the smallest program is charged this much
MAX_LISTED_CELLS = 5_000_000  # in all the proofs of several cells
INFEASIBLE = 2  # SciPy's status


@dataclass(frozen=True, eq=False)
class Certainty:
    possible: Flags  # classes by values: whether somebody of the class could hold the value
    is_complete: bool  # no further proof could make anybody else certain

    @property
    def is_certain(self) -> Flags:
        return np.asarray(self.possible.sum(axis=1) == 1)


@dataclass(frozen=True, eq=False)
class CertaintyProver:
    """Finds the classes whose secret one release proves, and the cells that prove it."""

    tables: Crosstabs
    cell_evidence: CellEvidence
    # The true table, used only as one that fits the release: any other that fits would prove the
    # same.
    holders: Counts

    @cached_property
    def certainty(self) -> Certainty:
        possible = self._possible_by_sums.copy()
        by_search, is_complete = self._certain_by_search
        possible[by_search] = self.holders[by_search] > 0
        return Certainty(possible, is_complete)

    @cached_property
    def one_value_cells(self) -> Flags:
        """The cells whose own counts show that all their people have one value."""
        return np.asarray((self.cell_evidence.high > 0).sum(axis=1) == 1)

    def reasons(self) -> dict[int, list[int]]:
        """For each certain class, some cells whose published counts are enough to disclose it.

        Short proofs are listed first. After MAX_LISTED_CELLS, the other classes get an empty list.
        """
        in_one_value_cell = self.one_value_cells[self.tables.cells]
        reasons = {
            int(class_index): [
                int(self.tables.cells[in_one_value_cell[:, class_index].argmax(), class_index])
            ]
            for class_index in np.flatnonzero(in_one_value_cell.any(axis=0))
        }
        is_left = (self._possible_by_sums.sum(axis=1) == 1) & ~in_one_value_cell.any(axis=0)
        if is_left.any():
            reasons |= self._longer_reasons(is_left)
        if (by_search := self._certain_by_search[0]).any():
            reasons |= dict.fromkeys(
                np.flatnonzero(by_search).tolist(), self._needed_cells(by_search)
            )
        return reasons

    def _longer_reasons(self, is_certain: Flags) -> dict[int, list[int]]:
        """The cells behind each of these classes, none of which a single cell discloses."""
        if self._full_proof is None:
            by_sums = self._differences.reasons
        else:
            by_sums = self._by_program_reasons(is_certain, self._full_proof)
        classes = np.flatnonzero(is_certain)
        possible = self._bounds.possible
        classes = classes[np.argsort(self._bounds.last_rounds[classes], kind="stable")]
        reasons: dict[int, list[int]] = {class_index: [] for class_index in classes.tolist()}
        listed = 0
        for class_index in reasons:
            values = np.flatnonzero(~possible[class_index])
            cells = self._bounds.reason(np.full(len(values), class_index), values)
            reasons[class_index] = sorted(cells.union(*by_sums.get(class_index, [])))
            if (listed := listed + len(reasons[class_index])) > MAX_LISTED_CELLS:
                break
        return reasons

    def _by_program_reasons(
        self, is_certain: Flags, full_proof: Reals
    ) -> dict[int, list[frozenset[int]]]:
        """The cells behind what the linear program proved of these classes.

        Its one proof falls into independent parts. While the budget lasts, each part is shortened
        for one class at a time.
        """
        classes, values = self._program.classes, self._program.values
        is_left = is_certain[classes] & self._program.is_open
        reasons: dict[int, list[frozenset[int]]] = {}
        if not is_left.any():
            return reasons
        budget = SHORTENING_WORK
        for part, joint in self._program.parts(full_proof):
            cost = max(part.work, MIN_PROGRAM_WORK)
            while (is_wanted := is_left & part.proved_by(joint)).any():
                weights = joint
                if budget > cost and len(joint) > 2:
                    is_wanted &= classes == classes[is_wanted.argmax()]
                    weights, budget = part.shortest_proof(is_wanted), budget - cost
                is_done = is_wanted | (is_left & part.proved_by(weights))
                relied_on = part.relied_on(weights)
                cells = self._bounds.reason(classes[relied_on], values[relied_on])
                cells = cells.union(part.cells[weights != 0].tolist())
                for class_index in set(classes[is_done].tolist()):
                    reasons.setdefault(class_index, []).append(cells)
                is_left &= ~is_done
        return reasons

    @cached_property
    def _bounds(self) -> SingleCountBounds:
        return SingleCountBounds(self.tables, self.cell_evidence)

    @cached_property
    def _program(self) -> ProofProgram:
        return ProofProgram.of(self.tables, self.cell_evidence, self.holders, self._bounds.possible)

    @cached_property
    def _full_proof(self) -> Reals | None:
        """The linear program's weights, or None if it is too large to solve."""
        if len(self.tables.cells) * self.holders.size > MAX_PROGRAM_ENTRIES:
            return None
        return self._program.full_proof()

    @cached_property
    def _differences(self) -> TableDifferences:
        return TableDifferences(self.tables, self.cell_evidence, self._bounds.possible)

    @cached_property
    def _limiting_cells(self) -> Flags:
        """The cells whose published counts rule anything out. Under noise there are none."""
        return np.asarray((self.cell_evidence.high < self.tables.sizes[:, None]).any(axis=1))

    @cached_property
    def _possible_by_sums(self) -> Flags:
        """What stays possible once counts are added and subtracted."""
        if not self._limiting_cells.any():
            return np.ones(self.holders.shape, bool)
        if self._full_proof is None:
            return self._differences.possible
        possible, proofs = self._bounds.possible, self._program
        possible[proofs.classes, proofs.values] &= ~proofs.proved_by(self._full_proof)
        return possible

    @cached_property
    def _certain_by_search(self) -> tuple[Flags, bool]:
        """The classes that only whole numbers make certain, and whether the search was finished.

        The suspects are the classes that truly have one value, but are not yet proved to. Each
        other table that fits the release clears the suspects in which it differs. Those that remain
        are certain.
        """
        suspects = ((self.holders > 0).sum(axis=1) == 1) & (self._possible_by_sums.sum(axis=1) > 1)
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
        """Look for a table that fits these cells, and differs from the true one in some suspect.

        Returns that table or None, and whether it is proved that there is none.
        """
        classes, values = self.holders.shape
        people, cell_evidence = self.tables.people, self.cell_evidence
        counts = sparse.kron(self.tables.matrix()[cells], sparse.eye(values))
        totals = sparse.kron(sparse.eye(classes), np.ones((1, values)))
        moved = (suspects[:, None] & (self.holders == 0)).astype(float)
        solve = partial(
            milp,
            -(moved / people[:, None]).ravel(),
            integrality=1,
            bounds=(0, np.repeat(people, values)),
            constraints=[
                LinearConstraint(
                    counts, cell_evidence.low[cells].ravel(), cell_evidence.high[cells].ravel()
                ),
                LinearConstraint(totals, people, people),
                LinearConstraint(moved.reshape(1, -1), 1, np.inf),
            ],
        )
        options = {"node_limit": MAX_NODES, "mip_rel_gap": 1e3}
        solution = solve(options=options | {"presolve": True})
        if solution.status == INFEASIBLE:  # which HiGHS's presolve also says of some that are not
            solution = solve(options=options | {"presolve": False})
        if solution.x is None:
            return None, solution.status == INFEASIBLE
        return np.rint(solution.x).astype(np.int64).reshape(classes, values), False

    def _needed_cells(self, is_certain: Flags) -> list[int]:
        """A small set of cells that still discloses these classes.

        Runs of cells, ever shorter, are left out as long as the rest are enough.
        """
        kept: NDArray[np.intp] = np.flatnonzero(self._limiting_cells)
        for power in reversed(range(len(kept).bit_length())):
            for run in np.split(kept, range(2**power, len(kept), 2**power)):
                rest = np.setdiff1d(kept, run)
                is_kept = np.isin(np.arange(len(self.tables.sizes)), rest)
                if len(rest) and self._other_table(is_certain, is_kept)[1]:
                    kept = rest
        return list(kept.tolist())
