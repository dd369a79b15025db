"""Splitting a large table into blocks of similar rows, as planned on a sample of it.

No class can reach across a split. So a split goes where generalising would lose much information
and merge few rows, since a class would hardly want to reach across there.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy.stats import entropy

from leakgauge.microdata.anonymize.coding import AnonymityTarget
from leakgauge.microdata.cells import is_known

MIN_SHARE = 1 / 6  # of the sample's rows, on each side of a split
ENTROPY_OFFSET = 0.3  # in nats; without it, a key with one rare value would always win


@dataclass(frozen=True)
class Split:
    """Rows go to one side if `column` is below `number`. Each side is another split, or a block."""

    column: str
    number: int
    below: Split | int
    above: Split | int


def plan_splits(sample: pa.Table, target: AnonymityTarget, most: int) -> tuple[Split | int, int]:
    """Splits that leave each block at most so many rows of the sample, and the number of blocks."""
    blocks = count()

    def split(rows: pa.Table) -> Split | int:
        if len(rows) <= most:
            return next(blocks)
        # Rows that no key can split are halved at random, which keeps both halves diverse.
        halves = 0.0, "hash", int(np.sort(rows["hash"].to_numpy())[len(rows) // 2])
        _, column, number = max([halves, *_key_splits(rows, target)], key=lambda option: option[0])
        is_below = _is_below(rows, column, number)
        return Split(column, number, split(rows.filter(is_below)), split(rows.filter(~is_below)))

    return split(sample), next(blocks)


def _key_splits(rows: pa.Table, target: AnonymityTarget) -> Iterator[tuple[float, str, int]]:
    """At each level of each key, the most even split between two nodes: merit, key and number.

    The merit is the loss that the level saves, divided by how finely it divides the rows.
    """
    for name, hierarchy in target.hierarchies.items():
        values = np.sort(rows[name].to_numpy())
        for level in range(hierarchy.levels - 1):
            nodes, parents = hierarchy.nodes[level : level + 2, values]
            places = np.flatnonzero(np.diff(nodes)) + 1
            places = places[np.minimum(places, len(rows) - places) >= MIN_SHARE * len(rows)]
            if len(places):
                place = places[np.argmin(np.abs(places - len(rows) / 2))]
                is_below = _is_below(rows, name, values[place])
                if all(_is_diverse(rows.filter(side), target) for side in (is_below, ~is_below)):
                    saved = np.mean(hierarchy.losses[parents] - hierarchy.losses[nodes])
                    spread = entropy(np.bincount(nodes)) - entropy(np.bincount(parents))
                    yield saved / (spread + ENTROPY_OFFSET), name, int(values[place])


def _is_diverse(rows: pa.Table, target: AnonymityTarget) -> bool:
    return all(
        len(rows[name].filter(is_known(rows[name])).unique()) >= need
        for name, need in target.secrets.items()
    )


def _is_below(rows: pa.Table, column: str, number: int) -> NDArray[np.bool_]:
    return np.asarray(rows[column].to_numpy() < number)


def blocks_of(rows: pa.Table, splits: Split | int) -> NDArray[np.int64]:
    """The block of each row."""
    columns = {name: rows[name].to_numpy() for name in rows.column_names}
    blocks = np.empty(len(rows), np.int64)
    waiting = [(splits, np.arange(len(rows)))]
    while waiting:
        split, places = waiting.pop()
        if isinstance(split, Split):
            is_below = columns[split.column][places] < split.number
            waiting += [(split.below, places[is_below]), (split.above, places[~is_below])]
        else:
            blocks[places] = split
    return blocks
