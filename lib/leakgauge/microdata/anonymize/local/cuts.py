"""Cutting a large table into blocks of similar rows, judged by a sample of it.

No class reaches across a cut. So a cut goes where generalising would lose much and merge little.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy.stats import entropy

from leakgauge.microdata.anonymize.coding import Target
from leakgauge.microdata.cells import is_known

LEAST_SHARE = 1 / 6  # of a sample, on either side of a cut
EVEN = 0.3  # nats that are added to an entropy, so that a key with a rare value does not always win


@dataclass(frozen=True)
class Cut:
    """Rows go by whether a column is below a number. Each side is another cut, or a block."""

    column: str
    number: int
    below: Cut | int
    above: Cut | int


def plan_cuts(sample: pa.Table, target: Target, most: int) -> tuple[Cut | int, int]:
    """Cuts that leave each block at most so many rows of the sample, and the number of blocks."""
    blocks = count()

    def cut(rows: pa.Table) -> Cut | int:
        if len(rows) <= most:
            return next(blocks)
        # Rows that no key can part are halved at random, which keeps both halves diverse.
        halves = 0.0, "hash", int(np.sort(rows["hash"].to_numpy())[len(rows) // 2])
        _, column, number = max([halves, *_key_cuts(rows, target)], key=lambda own: own[0])
        is_below = _is_below(rows, column, number)
        return Cut(column, number, cut(rows.filter(is_below)), cut(rows.filter(~is_below)))

    return cut(sample), next(blocks)


def _key_cuts(rows: pa.Table, target: Target) -> Iterator[tuple[float, str, int]]:
    """At each level of each key, the most even cut between two nodes, after its merit."""
    for name, hierarchy in target.hierarchies.items():
        values = np.sort(rows[name].to_numpy())
        for level in range(hierarchy.levels - 1):
            nodes, parents = hierarchy.nodes[level : level + 2, values]
            places = np.flatnonzero(np.diff(nodes)) + 1
            places = places[np.minimum(places, len(rows) - places) >= LEAST_SHARE * len(rows)]
            if len(places):
                place = places[np.argmin(np.abs(places - len(rows) / 2))]
                is_below = _is_below(rows, name, values[place])
                if all(_is_diverse(rows.filter(side), target) for side in (is_below, ~is_below)):
                    saved = np.mean(hierarchy.losses[parents] - hierarchy.losses[nodes])
                    spread = entropy(np.bincount(nodes)) - entropy(np.bincount(parents))
                    yield saved / (spread + EVEN), name, int(values[place])


def _is_diverse(rows: pa.Table, target: Target) -> bool:
    return all(
        len(rows[name].filter(is_known(rows[name])).unique()) >= need
        for name, need in target.secrets.items()
    )


def _is_below(rows: pa.Table, column: str, number: int) -> NDArray[np.bool_]:
    return np.asarray(rows[column].to_numpy() < number)


def blocks_of(rows: pa.Table, cuts: Cut | int) -> NDArray[np.int64]:
    """The block of each row."""
    columns = {name: rows[name].to_numpy() for name in rows.column_names}
    blocks, waiting = np.empty(len(rows), np.int64), [(cuts, np.arange(len(rows)))]
    while waiting:
        cut, places = waiting.pop()
        if isinstance(cut, Cut):
            is_below = columns[cut.column][places] < cut.number
            waiting += [(cut.below, places[is_below]), (cut.above, places[~is_below])]
        else:
            blocks[places] = cut
    return blocks
