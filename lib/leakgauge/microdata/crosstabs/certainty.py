"""Who is disclosed for certain, and by which cells.

There are three steps:

1. `SingleCountBounds` follows one count at a time.
2. `proofs.py` adds and subtracts all the counts in a linear program. Where that would be too large,
   `TableDifferences` subtracts one table from another instead, and solves the exact counts.
3. On small tables, `WholeNumberSearch` settles the rest, so that nobody is missed.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import count, permutations
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from scipy.optimize import LinearConstraint, milp
from scipy.sparse.linalg import lsmr

from leakgauge.arrays import Counts, Flags, Reals
from leakgauge.microdata.crosstabs.proofs import ProofProgram
from leakgauge.microdata.crosstabs.tables import CellEvidence, Crosstabs

MAX_SEARCHED_UNKNOWNS = 600  # classes times values
MAX_NODES = 2_000  # of one integer program's branch and bound
MAX_PROGRAM_ENTRIES = 30_000_000  # tables times classes times values
# The budget for shortening proofs, as `ProofProgram.work` counts it. Once it is spent, classes
# share one longer proof.
SHORTENING_WORK = 100_000_000
MIN_PROGRAM_WORK = 200_000  # even the smallest program is charged this much
MAX_LISTED_CELLS = 5_000_000  # in all the proofs of several cells
INFEASIBLE = 2  # SciPy's status

NEVER = np.iinfo(np.int32).max  # the round of a value that is not ruled out

# The work of `TableDifferences` is counted in classes looked at.
MAX_WORK = 1e9  # for all the pairs of tables; past it, none is tried
PAIR_WORK = 5_000  # the overhead of one pair
MAX_SOLVING_STEPS = 300  # of least squares; if it stops early, it only proves less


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

    @property
    def has_limits(self) -> bool:
        """Whether the published counts rule anything out. Under noise they do not."""
        return bool((self.cell_evidence.high < self.tables.sizes[:, None]).any())

    @cached_property
    def certainty(self) -> Certainty:
        if not self.has_limits:
            return Certainty(np.ones(self.holders.shape, bool), True)
        return self._search.settle(self._possible_by_sums)

    @cached_property
    def one_value_cells(self) -> Flags:
        """The cells whose own counts show that all their people have one value."""
        return np.asarray((self.cell_evidence.high > 0).sum(axis=1) == 1)

    def reasons(self) -> dict[int, list[int]]:
        """For each certain class, some cells whose published counts are enough to disclose it.

        Short proofs are listed first. After MAX_LISTED_CELLS, the other classes get an empty list.
        """
        if not self.certainty.is_certain.any():
            return {}
        cells = self.tables.cells
        is_enough = self.one_value_cells[cells]
        by_one_cell, by_sums = is_enough.any(axis=0), self._possible_by_sums.sum(axis=1) == 1
        reasons = {
            class_index: [int(cells[is_enough[:, class_index].argmax(), class_index])]
            for class_index in np.flatnonzero(by_one_cell).tolist()
        }
        if (is_left := by_sums & ~by_one_cell).any():
            reasons |= self._longer_reasons(is_left)
        if (by_search := self.certainty.is_certain & ~by_sums).any():
            needed = self._search.needed_cells(by_search)
            reasons |= dict.fromkeys(np.flatnonzero(by_search).tolist(), needed)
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
        differences = TableDifferences(self.tables, self.cell_evidence, self._bounds.possible)
        differences.solve_exact_counts(self.holders)
        return differences

    @cached_property
    def _possible_by_sums(self) -> Flags:
        """What stays possible once counts are added and subtracted."""
        if self._full_proof is None:
            return self._differences.possible
        possible, proofs = self._bounds.possible, self._program
        possible[proofs.classes, proofs.values] &= ~proofs.proved_by(self._full_proof)
        return possible

    @property
    def _search(self) -> WholeNumberSearch:
        low, high = self.cell_evidence.low, self.cell_evidence.high
        return WholeNumberSearch(self.tables.matrix(), low, high, self.holders)


@dataclass(frozen=True, eq=False)
class WholeNumberSearch:
    """Looks for other tables of people whose counts lie from `low` to `high`."""

    members: Any  # a sparse matrix of cells by classes: how often each person is counted there
    low: Counts
    high: Counts
    holders: Counts  # of one table that fits

    def settle(self, possible: Flags) -> Certainty:
        """Add the classes that only whole numbers make certain.

        The suspects are the classes that truly have one value, but are not yet proved to. Each
        other table that fits the release clears the suspects in which it differs. Those that remain
        are certain.
        """
        is_held = self.holders > 0
        suspects = (is_held.sum(axis=1) == 1) & (possible.sum(axis=1) > 1)
        if suspects.any() and self.holders.size > MAX_SEARCHED_UNKNOWNS:
            return Certainty(possible, False)
        while suspects.any():
            other, is_none = self._other_table(suspects, self._limiting_cells)
            if other is None:
                return Certainty(np.where(suspects[:, None] & is_none, is_held, possible), is_none)
            suspects &= (other == self.holders).all(axis=1)
        return Certainty(possible, True)

    def needed_cells(self, is_certain: Flags) -> list[int]:
        """A small set of cells that still discloses these classes.

        Runs of cells, ever shorter, are left out as long as the rest are enough.
        """
        kept = self._limiting_cells
        for power in reversed(range(len(kept).bit_length())):
            for run in np.split(kept, range(2**power, len(kept), 2**power)):
                rest = np.setdiff1d(kept, run)
                if len(rest) and self._other_table(is_certain, rest)[1]:
                    kept = rest
        return list(kept.tolist())

    @property
    def _limiting_cells(self) -> NDArray[np.intp]:
        """The cells whose published counts rule anything out."""
        return np.flatnonzero(self.high.min(axis=1) < self.members @ self.holders.sum(axis=1))

    def _other_table(self, suspects: Flags, cells: NDArray[np.intp]) -> tuple[Counts | None, bool]:
        """Look for a table that fits these cells, and differs from the true one in some suspect.

        Returns that table or None, and whether it is proved that there is none.
        """
        (classes, values), people = self.holders.shape, self.holders.sum(axis=1)
        counts = sparse.kron(self.members[cells], sparse.eye(values))
        totals = sparse.kron(sparse.eye(classes), np.ones((1, values)))
        moved = (suspects[:, None] & (self.holders == 0)).astype(float)
        solve = partial(
            milp,
            -(moved / people[:, None]).ravel(),
            integrality=1,
            bounds=(0, np.repeat(people, values)),
            constraints=[
                LinearConstraint(counts, self.low[cells].ravel(), self.high[cells].ravel()),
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


class TableDifferences:
    """For each pair of tables, subtracts from a cell of one the other's cells that lie inside it.

    This is the classic attack on two sets of age bands or of regions. A linear program proves all
    that it does and more, but this takes time only in proportion to the classes.

    `possible` has the values that each class could still hold, and `reasons` the sets of cells that
    ruled the others out.
    """

    def __init__(self, tables: Crosstabs, cell_evidence: CellEvidence, possible: Flags) -> None:
        self._tables, self._cell_evidence = tables, cell_evidence
        self.possible = possible.copy()
        self.reasons: dict[int, list[frozenset[int]]] = defaultdict(list)
        table_count, classes = tables.cells.shape
        if table_count**2 * (classes + PAIR_WORK) <= MAX_WORK:
            for outer, inner in permutations(range(table_count), 2):
                self._subtract(tables.cells[outer], inner)

    def solve_exact_counts(self, holders: Counts) -> None:
        """Also rule out what any sum or difference of one value's exact counts does.

        Least squares adjusts a random change to the open classes until it changes no exact count.
        If a class's change vanishes in two such tries, the counts fix its number of holders.
        """
        members, evidence = sparse.csr_array(self._tables.matrix()), self._cell_evidence
        random, every_cell = np.random.default_rng(0), frozenset(range(members.shape[0]))
        for value, is_it in enumerate(np.eye(holders.shape[1], dtype=bool)):
            classes = np.flatnonzero(self.possible[:, value] & (self.possible.sum(axis=1) > 1))
            sums = members[evidence.low[:, value] == evidence.high[:, value]][:, classes]
            sums = sparse.diags_array(np.maximum(sums.sum(axis=1), 1) ** -0.5) @ sums
            is_absent = holders[classes, value] == 0
            is_fixed = is_absent | (holders[classes, value] == self._tables.people[classes])
            for change in random.standard_normal((2, len(classes))):
                if is_fixed.any():
                    step = lsmr(sums, sums @ change, 0, 1e-12, 1e-12, maxiter=MAX_SOLVING_STEPS)[0]
                    is_fixed &= np.abs(change - step) < 1e-7
            self.possible[classes[is_fixed]] &= is_it != is_absent[is_fixed, None]
            for class_index in classes[is_fixed].tolist():
                self.reasons[class_index].append(every_cell)

    def _subtract(self, outer: NDArray[np.int32], inner_table: int) -> None:
        """`outer` is each class's cell in the table that is subtracted from."""
        tables, cell_evidence = self._tables, self._cell_evidence
        inner = tables.cells[inner_table]
        straddling = inner[outer != outer[tables.example_classes[inner]]]
        inside = np.setdiff1d(np.arange(*tables.starts[inner_table : inner_table + 2]), straddling)
        if not (len(inside) and len(straddling)):
            return
        enclosing = outer[tables.example_classes[inside]]
        sizes = tables.sizes.copy()
        low = cell_evidence.low.copy()
        high = cell_evidence.high.copy()
        np.subtract.at(sizes, enclosing, tables.sizes[inside])
        np.subtract.at(low, enclosing, cell_evidence.high[inside])
        np.subtract.at(high, enclosing, cell_evidence.low[inside])
        needs_all = low >= sizes[:, None]
        is_out = (high <= 0) | (~needs_all & needs_all.any(axis=1, keepdims=True))

        remaining = np.flatnonzero(np.isin(inner, straddling))
        narrowed = remaining[(self.possible[remaining] & is_out[outer[remaining]]).any(axis=1)]
        self.possible[narrowed] &= ~is_out[outer[narrowed]]
        subtracted = pd.Series(inside).groupby(enclosing).agg(frozenset) if len(narrowed) else {}
        cells = {
            cell: subtracted.get(cell, frozenset()) | {cell}
            for cell in set(outer[narrowed].tolist())
        }
        for class_index, cell in zip(narrowed.tolist(), outer[narrowed].tolist(), strict=True):
            self.reasons[class_index].append(cells[cell])
