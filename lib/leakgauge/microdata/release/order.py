"""What the order of rows gives away. Only this and `alignment.py` depend on it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from leakgauge.engines.hashing import hash_of, seeded_draws
from leakgauge.engines.tables import distinct_texts
from leakgauge.microdata.cells import is_known
from leakgauge.microdata.headings import column_name, column_names
from leakgauge.microdata.release.alignment import MAX_MISSES
from leakgauge.microdata.release.inputs import Original
from leakgauge.microdata.release.labels import Values
from leakgauge.microdata.release.roles import ReleasedFile
from leakgauge.tables.numbers import numbers_in

MIN_ROWS = 20
MIN_ORDER = 0.9  # a rank correlation with the rows' places, or the share of steps that rise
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


def sorting_key(original: Original, release: ReleasedFile) -> str | None:
    """A key whose cells hide its exact values, while the order of the released rows shows them.

    If the rows are sorted by it, then the nth of them has the nth value. The other cells of the
    rows show whether that is so. It needs the first rows of both tables to be those of the same
    people.
    """
    keys, head, theirs = column_names(original.settings.keys), release.head, original.head
    if len(head) != len(theirs):
        return None
    exact = [name for name, values in release.values.items() if values.are_exact(head[name])]
    shown = [name for name in keys if name in exact]
    if not (others := [name for name in exact if name not in keys]):
        return None

    def codes(rows: pa.Table, names: Sequence[str]) -> NDArray[np.uint64]:
        lows = (release.values[name].bounds_of(rows[name])[0] for name in names)
        return hash_of(np.zeros(len(rows)), *lows)

    groups, cells = codes(head, shown), codes(head, others)
    true_groups, true_cells = codes(theirs, shown), codes(theirs, others)
    places, labels = (
        np.arange(len(head)),
        codes(head, [key for key in keys if key in release.values]),
    )
    shuffles = np.empty((SHUFFLES, len(cells)), cells.dtype)  # among the rows of each class
    for seed, shuffled in enumerate(shuffles):
        shuffled[np.lexsort([places, labels])] = cells[
            np.lexsort([seeded_draws(seed, places), labels])
        ]
    for heading in original.settings.keys:
        if (name := column_name(heading)) in exact:
            continue
        values = original.values[name].bounds_of(theirs[name])[0]
        lows, highs = (
            release.values[name].bounds_of(head[name])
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
