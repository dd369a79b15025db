"""What the order of rows gives away. Nothing else in the audit depends on it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from leakgauge.arrays import Reals
from leakgauge.engines.hashing import hash_of, seeded_draws
from leakgauge.engines.tables import distinct_texts
from leakgauge.microdata.cells import is_known, joined_ids
from leakgauge.microdata.headings import column_name, column_names
from leakgauge.microdata.release.evidence import Release
from leakgauge.microdata.release.inputs import Original
from leakgauge.microdata.release.labels import Values
from leakgauge.tables.numbers import numbers_in

MIN_ROWS = 20
MIN_ORDER = 0.9  # a rank correlation with the rows' places, or the share of steps that rise
MAX_MISSES = 1 / 3  # of those that rows in a random order would have
ALIGNED_ROWS = 1_000
SHUFFLES = 8
MIN_CHANGES = 0.1  # of the rows, that differ from the one before in a column that is not sorted
MIN_FOLLOWING = 0.2  # of the wrong guesses at a cell, that the one before it saves


def follows_order(cells: pa.ChunkedArray) -> bool:
    """Whether a column of many values rises or falls from row to row."""
    cells = cells.filter(is_known(cells))
    if len(cells) < MIN_ROWS or len(values := Values.of(cells)) < min(len(cells) / 20, 1_000):
        return False
    places = values.places(cells)
    steps = np.sign(np.diff(places))
    if (changes := np.count_nonzero(steps)) < MIN_ROWS / 2:
        return False
    correlation = pd.Series(places).rank().corr(pd.Series(np.arange(len(places))))
    return bool(max(abs(correlation), (1 + abs(steps.sum()) / changes) / 2) >= MIN_ORDER)


def is_aligned(original: Original, release: Release, head: pa.Table) -> bool:
    """Whether each of these released rows fits the person at the same place in the table."""
    count = min(len(head), len(original.head))
    places = np.unique(np.linspace(0, count - 1, ALIGNED_ROWS, dtype=int))
    others = np.random.default_rng(0).permutation(len(places))
    in_order, by_chance = np.ones((2, len(places)), bool)
    for name, values in release.values.items():
        if name in column_names([*original.settings.keys, *original.settings.sensitive]):
            (own, _), (lows, highs) = (
                _bounds(values, rows[name].take(places)) for rows in (original.head, head)
            )
            in_order &= (lows <= own) & (own <= highs)
            by_chance &= (lows <= own[others]) & (own[others] <= highs)
    misses, chance_misses = np.sum(~in_order), np.sum(~by_chance)
    return bool(chance_misses >= MIN_ROWS / 2 and misses <= MAX_MISSES * chance_misses)


def _bounds(values: Values, cells: pa.ChunkedArray) -> tuple[Reals, Reals]:
    labels, codes = distinct_texts(cells)
    lows, highs = values.read(labels).bounds()
    return lows[codes], highs[codes]


def sorting_key(original: Original, release: Release, head: pa.Table) -> str | None:
    """A key whose cells hide its exact values, while the order of the released rows shows them.

    If the rows are sorted by it, then the nth of them has the nth value. The other cells of the
    rows show whether that is so. It needs the first rows of both tables to be those of the same
    people.
    """
    keys, theirs = column_names(original.settings.keys), original.head
    if len(head) != len(theirs):
        return None
    exact = [name for name, values in release.values.items() if are_exact(values, head[name])]
    shown = [name for name in keys if name in exact]
    if not (others := [name for name in exact if name not in keys]):
        return None

    def codes(
        rows: pa.Table, names: Sequence[str], values: Mapping[str, Values]
    ) -> NDArray[np.uint64]:
        return hash_of(
            np.zeros(len(rows)), *(_bounds(values[name], rows[name])[0] for name in names)
        )

    groups, cells = (codes(head, names, release.values) for names in (shown, others))
    true_groups, true_cells = (codes(theirs, names, release.values) for names in (shown, others))
    places = np.arange(len(head))
    labels = codes(head, [name for name in keys if name in release.values], release.values)
    shuffles = np.empty((SHUFFLES, len(cells)), cells.dtype)  # among the rows of each class
    for seed, shuffled in enumerate(shuffles):
        shuffled[np.lexsort([places, labels])] = cells[
            np.lexsort([seeded_draws(seed, places), labels])
        ]
    for heading in original.settings.keys:
        if (name := column_name(heading)) in exact:
            continue
        values = _bounds(original.values[name], theirs[name])[0]
        lows, highs = (
            _bounds(release.values[name], head[name])
            if name in release.values
            else (-np.inf, np.inf)
        )
        truth = pd.Series(hash_of(true_groups, values, true_cells)).value_counts()
        for direction in (1, -1) if len(truth) >= MIN_ROWS else ():
            guessed = np.empty_like(values)
            guessed[np.lexsort([places, groups])] = values[
                np.lexsort([direction * values, true_groups])
            ]
            if np.mean((lows <= guessed) & (guessed <= highs)) < MIN_ORDER:
                continue
            counts = (
                pd.Series(hash_of(groups, guessed, own)).value_counts()
                for own in (cells, *shuffles)
            )
            misses, *by_chance = (
                own.sub(truth, fill_value=0).clip(lower=0).sum() for own in counts
            )
            if min(by_chance) >= MIN_ROWS and misses <= MAX_MISSES * min(by_chance):
                return heading
    return None


def counts_rows(cells: pa.ChunkedArray) -> bool:
    """Whether it only numbers the rows as they lie, as R and pandas do when they save a file."""
    return bool(np.all(np.diff(numbers_in(cells)) == 1))


def are_exact(values: Values, cells: pa.ChunkedArray) -> bool:
    return bool(values.read(distinct_texts(cells)[0]).is_exact.all())


def follows_on(cells: pa.ChunkedArray) -> bool:
    """Whether a column that is not sorted goes with the row before, as a member's number does."""
    codes = pd.Series(distinct_texts(cells)[1])
    if np.count_nonzero(codes.diff()) < max(MIN_ROWS, MIN_CHANGES * len(codes)):
        return False
    pairs = pd.DataFrame({"before": codes.shift(), "cell": codes})[1:]
    usual = (
        pairs[::2].value_counts().reset_index().drop_duplicates("before").set_index("before").cell
    )
    tested = pairs[1::2]
    guesses = tested.before.map(usual).fillna(tested.before)
    blind_misses = len(tested) - tested.cell.value_counts().max()
    saved = blind_misses - np.sum(guesses != tested.cell)
    return bool(saved > MIN_FOLLOWING * blind_misses + 3 * np.sqrt(blind_misses))


def keeps_together(rows: pa.Table, ids: Sequence[str]) -> bool:
    """Whether the rows that have one id mostly follow each other."""
    codes = distinct_texts(joined_ids(rows, ids))[1]
    repeats = len(codes) - codes.max() - 1
    return bool(repeats >= MIN_ROWS and np.sum(np.diff(codes) == 0) >= (1 - MAX_MISSES) * repeats)
