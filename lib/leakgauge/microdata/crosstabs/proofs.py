"""Proofs, by linear programming, that nobody in a class holds some value.

A proof gives each count a weight. An exact count may have any weight. One that is at its upper
limit may have a positive weight, and one at its lower limit a negative one. A person's score for a
value is the sum of the weights of that value's counts in their cells, and a table's score is the
sum over its people. By the weights' signs, no table that fits the release scores higher than the
true one.

Now suppose that in the true table everyone holds a value with their lowest score. Then a table in
which anybody holds a value with a higher score would score higher, and so cannot fit. By Farkas's
lemma, everything that a linear program can rule out has a proof of this form.

The true table serves only as one table that fits. Any other would give the same proofs.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.optimize import linprog
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import lsmr

from leakgauge.arrays import Counts, Flags, Reals
from leakgauge.microdata.crosstabs.tables import CellEvidence, Crosstabs

SLACK = 1e-7  # smaller numbers are the solver's rounding
MIN_GAP = 1e-4  # a smaller gap proves nothing
MAX_WORK = 100_000_000  # rows times weights, which takes up to half a minute
# Hundreds of overlapping predicates would take a program minutes. So unless it has at most FEW_ROWS
# rows, the sum of the squares of their numbers of entries must be within MAX_DENSE_WORK.
MAX_DENSE_WORK, FEW_ROWS = 1e8, 600
# `_without_implied_rows` pays off only from so many held rows, and up to so many entries in them.
FEW_HELD_ROWS, MAX_HELD_ENTRIES = 4_000, 10_000_000


@dataclass(frozen=True, eq=False)
class ProofProgram:
    """The linear program whose solutions are the weights of proofs.

    It has a row for each class and each value but the class's commonest. A row's gap is that
    value's score minus the score of the commonest. A proof has no negative gap, and rules out each
    row whose gap is positive.
    """

    gaps: Any  # a sparse matrix of rows by weights, whose product with the weights is the gaps
    classes: NDArray[np.intp]  # of each row
    values: NDArray[np.intp]  # of each row
    people: Counts  # in each row's class
    is_held: Flags  # somebody of the class truly holds the value, so the gap must be 0
    is_open: Flags  # not yet ruled out; a row that already is may have any gap
    cells: NDArray[np.intp]  # of each weight
    may_rise: Flags  # whether each weight may be above 0
    may_fall: Flags  # or below 0

    @classmethod
    def of(
        cls, tables: Crosstabs, cell_evidence: CellEvidence, holders: Counts, possible: Flags
    ) -> ProofProgram:
        counts, count = tables.counts(holders), holders.shape[1]
        may_rise = (counts == cell_evidence.high) & (counts < tables.sizes[:, None])
        may_fall = (counts == cell_evidence.low) & (counts > 0)
        is_used = may_rise | may_fall
        if count <= 2:  # with two values, the limits of one count follow from the other's
            is_used[:, 0] = False
        cells, weighed = np.nonzero(is_used)
        commonest = holders.argmax(axis=1)
        classes, values = np.nonzero(np.arange(count) != commonest[:, None])
        inside = sparse.coo_array(sparse.csr_array(tables.matrix().T[:, cells])[classes])
        signs = (weighed[inside.col] == values[inside.row]).astype(float)
        signs -= weighed[inside.col] == commonest[classes][inside.row]
        gaps = sparse.csr_array((signs, (inside.row, inside.col)), inside.shape)
        gaps.eliminate_zeros()
        return cls(
            gaps,
            classes,
            values,
            tables.people[classes],
            holders[classes, values] > 0,
            possible[classes, values],
            cells,
            may_rise[is_used],
            may_fall[is_used],
        )

    def full_proof(self) -> Reals | None:
        """The weights that prove all that can be proved, or None if the program is too large."""
        rows = self._without_implied_rows(self._distinct_rows())
        if self.is_held[rows].all():
            return np.zeros(len(self.cells))
        lengths = np.diff(self.gaps.indptr)[rows] * 1.0
        is_dense = len(rows) > FEW_ROWS and lengths @ lengths > MAX_DENSE_WORK
        return None if is_dense or self._work(rows) > MAX_WORK else self._solve_for_rows(rows)

    @property
    def work(self) -> int:
        return self._work(self._distinct_rows())

    def _work(self, rows: NDArray[np.intp]) -> int:
        """A program's time goes with its rows times its weights."""
        return len(rows) * int(np.count_nonzero(np.bincount(self.gaps[rows].indices)))

    def _without_implied_rows(self, rows: NDArray[np.intp]) -> NDArray[np.intp]:
        """Leave out the empty rows whose gap is 0 whenever the held rows' gaps are.

        No proof can rule those out, and in well-filled tables they are nearly all. To find them,
        random weights are adjusted until the held rows' gaps are 0, and the rows whose gaps also
        vanish are dropped.
        """
        held = self.gaps[rows[self.is_held[rows]]]
        if held.shape[0] < FEW_HELD_ROWS or held.nnz > MAX_HELD_ENTRIES:
            return rows
        scales = 1 / np.sqrt(np.maximum(abs(held).sum(axis=0), 1))
        weights = np.random.default_rng(0).standard_normal(len(self.cells))
        step = lsmr(held * scales, held @ weights, atol=1e-12, btol=1e-12, maxiter=1_000)[0]
        is_free = np.abs(self.gaps[rows] @ (weights - scales * step)) > 1e-6
        return np.compress(self.is_held[rows] | is_free, rows)

    def _solve_for_rows(self, rows: NDArray[np.intp]) -> Reals:
        """The weights that rule out as many of these rows as possible.

        The program moves people between values, within the counts' limits, so as to fill as many
        empty rows as it can. Its dual solution is the proof that the others must stay empty.
        """
        held, empty = (
            self.gaps[rows[self.is_held[rows] == is_held]].T for is_held in (True, False)
        )
        moves = sparse.hstack([empty, empty, held], "csr")
        is_exact = self.may_rise & self.may_fall
        signs = np.where(self.may_rise, 1.0, -1.0)
        kinds = [empty.shape[1], empty.shape[1], held.shape[1]]
        solution = _solve(
            np.repeat([-1.0, 0, 0], kinds),
            sparse.diags_array(signs[~is_exact]) @ moves[~is_exact],
            np.zeros((~is_exact).sum()),
            moves[is_exact],
            np.repeat([[0, 1], [0, np.inf], [-np.inf, np.inf]], kinds, axis=0),
        )
        weights = np.zeros(len(self.cells))
        weights[is_exact] = -solution.eqlin.marginals
        weights[~is_exact] = np.maximum(-solution.ineqlin.marginals, 0) * signs[~is_exact]
        return np.where(np.abs(weights) > SLACK, weights, 0)

    def proved_by(self, weights: Reals) -> Flags:
        """The rows that these weights rule out, checked without trusting the solver.

        One holder there must add more to the score than all the solver's rounding errors could
        offset.
        """
        tolerance = MIN_GAP + 2 * (self._violations(weights) @ self.people)
        return np.asarray(self.is_open & (self.gaps @ weights > tolerance))

    def _violations(self, weights: Reals) -> Reals:
        """By how much each row's gap breaks the rules of a proof."""
        gaps = self.gaps @ weights
        return np.asarray(np.where(self.is_held, np.abs(gaps), np.maximum(-gaps, 0)) * self.is_open)

    def relied_on(self, weights: Reals) -> Flags:
        """The rows with a negative gap. The proof holds only because they were ruled out before."""
        return np.asarray(~self.is_open & (self.gaps @ weights < -SLACK))

    def shortest_proof(self, is_wanted: Flags) -> Reals:
        """The proof of these rows with the smallest sum of absolute weights, and so few cells."""
        rows = np.union1d(self._distinct_rows(), np.flatnonzero(is_wanted))
        signed_gaps = sparse.hstack([self.gaps[rows], -self.gaps[rows]], "csr")
        is_held = self.is_held[rows]
        upper_limits = np.where(np.append(self.may_rise, self.may_fall), np.inf, 0)
        limits = np.column_stack([np.zeros(len(upper_limits)), upper_limits])
        least_gaps = 1.0 * is_wanted[rows][~is_held]
        solution = _solve(
            np.ones(len(upper_limits)),
            -signed_gaps[~is_held],
            -least_gaps,
            signed_gaps[is_held],
            limits,
        )
        weights = np.subtract(*np.split(solution.x, 2))
        return np.where(np.abs(weights) > SLACK, weights, 0)

    def parts(self, weights: Reals) -> list[tuple[ProofProgram, Reals]]:
        """Split a proof into parts that share no open row: each one's program, and its weights."""
        used = np.flatnonzero(weights)
        touches = abs(self.gaps[:, used][self.is_open])
        count, labels = connected_components(touches.T @ touches, directed=False)
        return [
            (self._restricted_to(part), weights[part])
            for part in (used[labels == n] for n in range(count))
        ]

    def _restricted_to(self, used: NDArray[np.intp]) -> ProofProgram:
        kept = {name: getattr(self, name)[used] for name in ("cells", "may_rise", "may_fall")}
        return replace(self, gaps=self.gaps[:, used], **kept)

    def _distinct_rows(self) -> NDArray[np.intp]:
        """Of open rows with the same weights, one is enough: a held one, if there is any."""
        fingerprints = self.gaps @ np.random.default_rng(0).random(len(self.cells))
        rows = np.flatnonzero(self.is_open & (fingerprints != 0))
        rows = rows[np.argsort(~self.is_held[rows], kind="stable")]
        return np.sort(rows[np.unique(fingerprints[rows], return_index=True)[1]])


def _solve(costs: Reals, bounded: Any, tops: Reals, balanced: Any, limits: Reals) -> Any:
    """Minimise costs @ x, where bounded @ x <= tops, balanced @ x = 0 and x is within `limits`."""
    zeros = np.zeros(balanced.shape[0])
    solution = linprog(costs, bounded, tops, balanced, zeros, limits, method="highs-ipm")
    if not solution.success:
        raise RuntimeError(f"a linear program on the tables failed: {solution.message}")
    return solution
