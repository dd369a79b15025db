"""Whether released rows still lie in the table's order, so that a row's place tells whose it is.

Two sequences of rows are compared place by place; by their longest common subsequence, which
survives when rows are left out or added; and by their common runs, which survive when stretches are
moved or interleaved. Each comparison is set beside that of shuffled rows.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import product

import numpy as np
import pandas as pd
import pyarrow as pa

from leakgauge.arrays import Flags, Integers, Reals
from leakgauge.engines.tables import row_hashes
from leakgauge.microdata.headings import column_names
from leakgauge.microdata.release.evidence import Release
from leakgauge.microdata.release.inputs import Original

COMPARED_ROWS, SUBSEQUENCE_ROWS, COMPARED_CLASSES = 20_000, 1_000, 100
MAX_MISSES = 1 / 3  # of those that rows in a random order would have
MIN_PROOF = 3  # standard errors by which they must be fewer
MAX_SORTED_CHANGES = 1 / 3  # from row to row in a sorted column, of those in a shuffled one
SLACK, MAX_SKIPPED = 1.05, 20  # the table's rows that are searched for each released one
RUN_ROWS = 300  # released rows whose runs are sought in the table
RUN_LENGTHS, RUN_STRIDES = (2, 4, 8, 16), (1, 2, 3, 4, 8)
MIN_RUNS = 0.2  # of those rows, that start a run beyond the ones that chance gives

Stretch = tuple[Integers, Integers]  # some released rows, and the table's rows that they may follow
# By column: the lowest and the highest place of each released cell, and each true cell's place.
Columns = Mapping[str, tuple[Reals, Reals, Reals]]


def is_aligned(original: Original, release: Release, head: pa.Table) -> bool:
    """Whether these released rows follow the table's, forwards or backwards.

    They may do so only within each class, as they do after a stable sort. That both tables are
    sorted by a published column tells nothing, so such a column is not compared.
    """
    settings, head = original.settings, head[:COMPARED_ROWS]
    keys = [name for name in column_names(settings.keys) if name in release.values]
    ranges = {name: values.bounds_of(head[name]) for name, values in release.values.items()}
    unsorted = {name for name, (lows, _) in ranges.items() if not _is_sorted(lows)}
    # One column with changed values would hide the order, so fewer columns are tried too.
    secrets = column_names(settings.sensitive)
    choices = {frozenset(unsorted) & set(each) for each in (keys, secrets, keys + secrets, ranges)}
    skipped = SLACK * np.clip(original.table.rows / release.table.rows, 1, MAX_SKIPPED)

    for rows in (original.head[:COMPARED_ROWS], original.tail[:COMPARED_ROWS]):
        columns = {
            name: (*ranges[name], values.bounds_of(rows[name])[0])
            for name, values in release.values.items()
        }
        whole: list[Stretch] = [(np.arange(len(head)), np.arange(len(rows)))]
        by_class = list(_classes(head, len(rows), columns, keys)) if keys else whole
        for names in filter(None, choices):
            chosen = {name: columns[name] for name in names}
            if _has_runs(_fit(chosen, whole[0][0][:RUN_ROWS, None], whole[0][1])):
                return True
        for names, stretches in product(filter(None, choices), [whole, by_class]):
            chosen = {name: columns[name] for name in names}
            misses, by_chance = np.sum([_misses(chosen, each, skipped) for each in stretches], 0)
            is_clear = by_chance - misses > MIN_PROOF * np.sqrt(by_chance + misses)
            if np.any(is_clear & (misses <= MAX_MISSES * by_chance)):
                return True
    return False


def _is_sorted(places: Reals) -> bool:
    shares = np.unique(places, return_counts=True)[1] / len(places)
    return bool(np.mean(np.diff(places) != 0) <= MAX_SORTED_CHANGES * (1 - shares @ shares))


def _fit(columns: Columns, released: Integers, true: Integers) -> Flags:
    """Whether the released rows fit the true ones. The two are broadcast against each other."""
    fits = np.ones(np.broadcast_shapes(released.shape, true.shape), bool)
    for lows, highs, places in columns.values():
        fits &= (lows[released] <= places[true]) & (places[true] <= highs[released])
    return fits


def _classes(head: pa.Table, rows: int, columns: Columns, keys: Sequence[str]) -> Iterator[Stretch]:
    """The first classes, each with those of the table's first so many rows that fit it."""
    classes, by_keys = pd.factorize(row_hashes(head, keys))[0], {key: columns[key] for key in keys}
    count = np.searchsorted(np.bincount(classes).cumsum(), 2 * SUBSEQUENCE_ROWS) + 1
    for number in np.unique(classes)[:count][:COMPARED_CLASSES]:
        members = np.flatnonzero(classes == number)
        yield members, np.flatnonzero(_fit(by_keys, members[:1], np.arange(rows)))


def _misses(columns: Columns, stretch: Stretch, skipped: float) -> Integers:
    """As the rows lie and then shuffled: the misses place by place, and by subsequence."""
    released, true = stretch
    random, released = np.random.default_rng(released[0]), released[: len(true)]
    first = released[:SUBSEQUENCE_ROWS]
    pairs = _fit(columns, first[:, None], true[: int(np.ceil(len(first) * skipped))])
    return np.array(
        [
            [np.sum(~_fit(columns, rows, true[: len(rows)])), len(own) - _longest_common(own)]
            for rows, own in [
                (released, pairs),
                (random.permutation(released), random.permutation(pairs)),
            ]
        ]
    )


def _has_runs(fits: Flags) -> bool:
    """Whether released rows, some stride apart, fit neighbouring rows of the table.

    `fits` is released rows by the table's rows.
    """
    shuffled = np.random.default_rng(0).permutation(fits)

    def starts(matrix: Flags, stride: int) -> Iterator[int]:
        """For each length, the rows that start such a run. A run is two of half its length."""
        for half in (length // 2 for length in RUN_LENGTHS):
            matrix = matrix[: -half * stride, :-half] & matrix[half * stride :, half:]
            yield int(matrix.any(axis=1).sum())

    for stride, way in product(RUN_STRIDES, (1, -1)):
        counts = starts(fits[::way], stride), starts(shuffled, stride)
        for length, found, by_chance in zip(RUN_LENGTHS, *counts, strict=True):
            chance_limit = MIN_PROOF * np.sqrt(2 * length * (by_chance + 1))  # the runs overlap
            if found - by_chance > max(chance_limit, MIN_RUNS * len(fits)):
                return True
    return False


def _longest_common(fits: Flags) -> int:
    """The most rows of the matrix that fit columns in rising order.

    It is the usual dynamic programme, with each row's steps held as the zero bits of one number.
    """
    steps = every = (1 << fits.shape[1]) - 1
    for row in np.packbits(fits, axis=1, bitorder="little"):
        fitting = steps & int.from_bytes(row.tobytes(), "little")
        steps = ((steps + fitting) | (steps - fitting)) & every
    return int(fits.shape[1] - steps.bit_count())
