"""From noisy tables to whole counts of 0 or more that add up. It sees no true count.

A table is an array with an axis for each of its columns, and a last axis for the secret's values.
The totals are estimated first, from all the tables, and each finer margin is then fitted to those
that are fixed already. One joint fit would round up the noise in every empty cell, and so inflate
the totals.
"""

from __future__ import annotations

from collections.abc import Mapping
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.optimize import LinearConstraint, milp

from leakgauge.arrays import Counts, Reals
from leakgauge.microdata.crosstabs.tables import Margin, finest, margins_of

MAX_SWEEPS = 200
TOLERANCE = 0.05  # of a count
CORRECTION_GAP = 0.5  # how far from the least the corrections of the rounding may be


def sum_to(table: NDArray[Any], columns: Margin, margin: Margin) -> NDArray[Any]:
    """A margin of the table, with its axes in the margin's order."""
    kept = [*map(columns.index, margin), len(columns)]
    return np.asarray(np.einsum(table, range(table.ndim), kept))


def margin_of(tables: Mapping[Margin, NDArray[Any]], margin: Margin) -> NDArray[Any]:
    """Of tables that agree."""
    columns = next(columns for columns in tables if {*margin} <= {*columns})
    return sum_to(tables[columns], columns, margin)


def fit_counts(noisy: Mapping[Margin, Reals]) -> dict[Margin, Reals]:
    """The finest tables, without negative counts. Every count must have the same noise."""
    fitted: dict[Margin, Reals] = {}
    for margin in margins_of(list(noisy)):
        hosts = [columns for columns in noisy if {*margin} <= {*columns}]
        sums = [sum_to(noisy[columns], columns, margin) for columns in hosts]
        estimate = np.average(sums, axis=0, weights=[1 / noisy[columns].size for columns in hosts])
        fixed = {own: fitted[own] for own in fitted if {*own} < {*margin}}
        fitted[margin] = _nearest(estimate, margin, {own: fixed[own] for own in finest([*fixed])})
    return {margin: fitted[margin] for margin in finest(list(fitted))}


def _nearest(estimate: Reals, columns: Margin, margins: Mapping[Margin, Reals]) -> Reals:
    """The nearest table without negative counts that has these margins, by least squares.

    That is the estimate plus a shift for each cell of each margin, cut off at 0. The shifts are
    found by Newton's method, one margin at a time.
    """
    shifted = estimate.ravel().copy()
    places = {margin: _places(estimate.shape, columns, margin) for margin in margins}
    for _ in range(MAX_SWEEPS):
        largest_gap = 0.0
        for margin, at in places.items():
            gaps = margins[margin].ravel() - np.bincount(at, np.maximum(shifted, 0))
            highest = np.full(len(gaps), -np.inf)
            np.maximum.at(highest, at, shifted)
            to_zero = np.maximum(-highest, 0) * (gaps > 0)  # where no count is above 0 yet
            shifted += (to_zero + gaps / np.maximum(np.bincount(at, shifted > 0), 1))[at]
            largest_gap = max(largest_gap, np.abs(gaps).max())
        if largest_gap < TOLERANCE:
            break
    return np.maximum(shifted, 0).reshape(estimate.shape)


def _places(shape: tuple[int, ...], columns: Margin, margin: Margin) -> NDArray[np.intp]:
    """For each count of a flattened table, its place in the flattened margin."""
    kept, indices = [*map(columns.index, margin), len(columns)], np.indices(shape, sparse=True)
    places = np.ravel_multi_index([indices[at] for at in kept], [shape[at] for at in kept])
    return np.broadcast_to(places, shape).ravel()


def round_counts(fitted: Mapping[Margin, Reals]) -> dict[Margin, Counts]:
    """Whole counts near the fitted ones, such that the tables agree in every shared margin."""
    rounded = {columns: np.zeros(table.shape, np.int64) for columns, table in fitted.items()}
    for value in range(next(iter(fitted.values())).shape[-1]):
        of_value = {own: _rounded(table[..., value : value + 1]) for own, table in fitted.items()}
        for columns, table in _agreeing(of_value).items():
            rounded[columns][..., value] = table[..., 0]
    return rounded


def _rounded(table: Reals) -> Counts:
    """Rounding the running sum keeps the total, however many counts are under a half."""
    return np.diff(np.rint(np.cumsum(table)), prepend=0).astype(np.int64).reshape(table.shape)


def _agreeing(tables: dict[Margin, Counts]) -> dict[Margin, Counts]:
    """The tables after a few corrections, which an integer program puts into large counts."""
    if len(tables) == 1:
        return tables
    counts = np.concatenate([table.ravel() for table in tables.values()])
    starts = dict(zip(tables, np.cumsum([0, *(t.size for t in tables.values())]), strict=False))

    def adder(columns: Margin, margin: Margin) -> Any:
        at = _places(tables[columns].shape, columns, margin)
        entries = np.ones(len(at)), (at, starts[columns] + np.arange(len(at)))
        return sparse.csr_array(entries, (at.max() + 1, len(counts)))

    differences = []
    for shared in {tuple(sorted({*one} & {*other})): 0 for one, other in combinations(tables, 2)}:
        first, *others = (adder(columns, shared) for columns in tables if {*shared} <= {*columns})
        differences += [first - other for other in others]
    matrix, costs = sparse.vstack(differences), 1 + 1 / (1 + counts)
    if not (gaps := -(matrix @ counts)).any():
        return tables
    solution = milp(
        np.tile(costs, 2),
        integrality=1,
        bounds=(0, np.append(np.full(len(counts), np.inf), counts)),
        constraints=LinearConstraint(sparse.hstack([matrix, -matrix]), gaps, gaps),
        options={"mip_rel_gap": CORRECTION_GAP},
    )
    if solution.x is None:
        raise RuntimeError(f"the tables could not be made to add up: {solution.message}")
    counts = counts + np.subtract(*np.split(np.rint(solution.x).astype(np.int64), 2))
    parts = np.split(counts, [*starts.values()][1:])
    return {own: part.reshape(tables[own].shape) for own, part in zip(tables, parts, strict=True)}
