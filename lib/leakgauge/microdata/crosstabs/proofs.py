"""Weighted sums of cells which prove that a class has no holder of some value.

Give each count a weight: any if it is exact, at least 0 if it is at its upper limit, at most 0 if
at its lower one. A class's score for a value is the sum of its cells' weights. No table that fits
the release has a higher total score than the true one. So if every class's holders are on its
lowest score, no such table has a holder on a higher one. By Farkas's lemma, all that a linear
program can rule out has a proof of this form.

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

from leakgauge.counts.defenses.mechanisms import Reals
from leakgauge.microdata.crosstabs.reading import Reading
from leakgauge.microdata.crosstabs.tables import Counts, Flags, Tables

SLACK = 1e-7
LEAST_GAP = 1e-4
MOST_WORK = 100_000_000  # rows times weights, which takes up to half a minute
# Hundreds of overlapping predicates would take a program minutes. Its work goes with the squares of
# the rows' lengths, unless the rows are few.
MOST_DENSE_WORK, FEW_ROWS = 1e8, 600
FEW_HELD_ROWS, MOST_HELD_ENTRIES = 4_000, 10_000_000  # between which it pays to fit them


@dataclass(frozen=True, eq=False)
class Proofs:
    """A row is a class and a value. Its gap is its score less that of the class's commonest."""

    gaps: Any  # rows by weights
    classes: NDArray[np.intp]  # of each row
    values: NDArray[np.intp]
    people: Counts  # in its class
    is_held: Flags  # so its gap must be 0
    is_open: Flags  # if not, it is known to be empty, and its gap may be anything
    cells: NDArray[np.intp]  # of each weight
    may_rise: Flags  # above 0
    may_fall: Flags

    @classmethod
    def of(cls, tables: Tables, reading: Reading, holders: Counts, possible: Flags) -> Proofs:
        counts, count = tables.counts(holders), holders.shape[1]
        may_rise = (counts == reading.high) & (counts < tables.sizes[:, None])
        may_fall = (counts == reading.low) & (counts > 0)
        is_used = may_rise | may_fall
        is_used[:, 0] &= count > 2  # of two values, one's limits are the other's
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

    def widest(self) -> Reals | None:
        """The weights that prove all that can be proved, unless the program is too large."""
        rows = self._less_spanned(self._distinct_rows())
        if self.is_held[rows].all():
            return np.zeros(len(self.cells))
        lengths = np.diff(self.gaps.indptr)[rows] * 1.0
        is_dense = len(rows) > FEW_ROWS and lengths @ lengths > MOST_DENSE_WORK
        return None if is_dense or self._work(rows) > MOST_WORK else self._widest_on(rows)

    @property
    def work(self) -> int:
        return self._work(self._distinct_rows())

    def _work(self, rows: NDArray[np.intp]) -> int:
        """A program's time goes with its rows times its weights."""
        return len(rows) * int(np.count_nonzero(np.bincount(self.gaps[rows].indices)))

    def _less_spanned(self, rows: NDArray[np.intp]) -> NDArray[np.intp]:
        """Without the empty rows whose gap is 0 whenever the held rows' gaps are.

        In well-filled tables that is nearly all of them. Random weights, fitted to the held rows,
        tell which.
        """
        held = self.gaps[rows[self.is_held[rows]]]
        if held.shape[0] < FEW_HELD_ROWS or held.nnz > MOST_HELD_ENTRIES:
            return rows
        scales = 1 / np.sqrt(np.maximum(abs(held).sum(axis=0), 1))
        weights = np.random.default_rng(0).standard_normal(len(self.cells))
        step = lsmr(held * scales, held @ weights, atol=1e-12, btol=1e-12, maxiter=1_000)[0]
        is_free = np.abs(self.gaps[rows] @ (weights - scales * step)) > 1e-6
        return np.compress(self.is_held[rows] | is_free, rows)

    def _widest_on(self, rows: NDArray[np.intp]) -> Reals:
        """The program fills as many rows as it can, by moving people about within the limits. Its
        dual solution is the proof for the rest."""
        held, empty = (self.gaps[rows[self.is_held[rows] == own]].T for own in (True, False))
        moves = sparse.hstack([empty, empty, held], "csr")
        is_exact, signs = self.may_rise & self.may_fall, np.where(self.may_rise, 1.0, -1.0)
        kinds = [empty.shape[1], empty.shape[1], held.shape[1]]
        found = _solve(
            np.repeat([-1.0, 0, 0], kinds),
            sparse.diags_array(signs[~is_exact]) @ moves[~is_exact],
            np.zeros((~is_exact).sum()),
            moves[is_exact],
            np.repeat([[0, 1], [0, np.inf], [-np.inf, np.inf]], kinds, axis=0),
        )
        weights = np.zeros(len(self.cells))
        weights[is_exact] = -found.eqlin.marginals
        weights[~is_exact] = np.maximum(-found.ineqlin.marginals, 0) * signs[~is_exact]
        return np.where(np.abs(weights) > SLACK, weights, 0)

    def proved_by(self, weights: Reals) -> Flags:
        """The rows in which one holder would add more than the solver's rounding could excuse."""
        excuse = LEAST_GAP + 2 * (self._faults(weights) @ self.people)
        return np.asarray(self.is_open & (self.gaps @ weights > excuse))

    def _faults(self, weights: Reals) -> Reals:
        gaps = self.gaps @ weights
        return np.asarray(np.where(self.is_held, np.abs(gaps), np.maximum(-gaps, 0)) * self.is_open)

    def relied_on(self, weights: Reals) -> Flags:
        """The rows that a proof needs to be known empty."""
        return np.asarray(~self.is_open & (self.gaps @ weights < -SLACK))

    def lightest(self, is_wanted: Flags) -> Reals:
        """The proof of these rows that has the least weight, and so few cells."""
        rows = np.union1d(self._distinct_rows(), np.flatnonzero(is_wanted))
        both = sparse.hstack([self.gaps[rows], -self.gaps[rows]], "csr")
        is_held = self.is_held[rows]
        room = np.where(np.append(self.may_rise, self.may_fall), np.inf, 0)
        limits = np.column_stack([np.zeros(len(room)), room])
        least = 1.0 * is_wanted[rows][~is_held]
        found = _solve(np.ones(len(room)), -both[~is_held], -least, both[is_held], limits)
        weights = np.subtract(*np.split(found.x, 2))
        return np.where(np.abs(weights) > SLACK, weights, 0)

    def parts(self, weights: Reals) -> list[tuple[Proofs, Reals]]:
        """A proof in pieces that share no open row, each with only its own weights."""
        used = np.flatnonzero(weights)
        touches = abs(self.gaps[:, used][self.is_open])
        count, labels = connected_components(touches.T @ touches, directed=False)
        return [
            (self._with(own), weights[own]) for own in (used[labels == n] for n in range(count))
        ]

    def _with(self, used: NDArray[np.intp]) -> Proofs:
        kept = {name: getattr(self, name)[used] for name in ("cells", "may_rise", "may_fall")}
        return replace(self, gaps=self.gaps[:, used], **kept)

    def _distinct_rows(self) -> NDArray[np.intp]:
        """Of open rows with the same weights, one is enough: a held one, if there is any."""
        marks = self.gaps @ np.random.default_rng(0).random(len(self.cells))
        rows = np.flatnonzero(self.is_open & (marks != 0))
        rows = rows[np.argsort(~self.is_held[rows], kind="stable")]
        return np.sort(rows[np.unique(marks[rows], return_index=True)[1]])


def _solve(costs: Reals, bounded: Any, tops: Reals, balanced: Any, limits: Reals) -> Any:
    """The least cost at which `bounded` stays within `tops`, and `balanced` is 0."""
    zeros = np.zeros(balanced.shape[0])
    found = linprog(costs, bounded, tops, balanced, zeros, limits, method="highs-ipm")
    if not found.success:
        raise RuntimeError(f"a linear program on the tables failed: {found.message}")
    return found
