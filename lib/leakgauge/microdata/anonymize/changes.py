"""What recoding did to each key."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from leakgauge.engines.engine import Engine
from leakgauge.engines.tables import Tables
from leakgauge.microdata.anonymize.hierarchy import Hierarchy, RecodingMethod
from leakgauge.microdata.arrays import Counts
from leakgauge.microdata.cells import MISSING, SUPPRESSED

MAX_NAMED_VALUES = 16  # in the distribution of a key
MIN_NAMED_ROWS = 10  # a rarer value's name could point at a person
OTHERS, COARSER, DROPPED = "(other values)", "(generalised further)", "(row dropped)"


@dataclass(frozen=True)
class ValueRows:
    """The rows that have one label of a key, before and after recoding."""

    value: str
    before: int
    after: int


@dataclass(frozen=True)
class KeyChange:
    key: str
    method: RecodingMethod
    information_loss: float
    exact_cells: int
    generalised_cells: int
    suppressed_cells: int
    distribution: list[ValueRows]


def describe_changes(
    engine: Engine, recoded: Tables, hierarchies: Mapping[str, Hierarchy], k: int
) -> list[KeyChange]:
    def count(rows: pa.Table) -> list[Counts]:
        return [
            np.bincount(rows[name].to_numpy(), rows["size"], len(hierarchy.labels)).astype(np.int64)
            for name, hierarchy in hierarchies.items()
        ]

    written = engine.reduce(count, lambda one, other: list(map(np.add, one, other)), recoded)
    return [_change(*pair, k) for pair in zip(hierarchies.values(), written, strict=True)]


def _change(hierarchy: Hierarchy, written: Counts, k: int) -> KeyChange:
    """`written` has, for each node of the hierarchy, the number of cells written as that node."""
    rows = int(hierarchy.rows.sum())
    is_star = np.asarray(pc.equal(hierarchy.labels, SUPPRESSED))
    dropped = rows - int(written.sum())
    suppressed = int(written[is_star].sum())
    exact = int((written * ~is_star)[: len(hierarchy.rows)].sum())
    distribution = _distribution(hierarchy, written * ~is_star, max(k, MIN_NAMED_ROWS))
    stars_before = int(hierarchy.rows[is_star[: len(hierarchy.rows)]].sum())
    distribution += [
        ValueRows(SUPPRESSED, stars_before, suppressed),
        ValueRows(DROPPED, 0, dropped),
    ]
    return KeyChange(
        hierarchy.heading,
        hierarchy.method,
        float(written @ hierarchy.losses + dropped) / rows,
        exact,
        rows - dropped - suppressed - exact,
        suppressed,
        [entry for entry in distribution if entry.before or entry.after],
    )


def _distribution(hierarchy: Hierarchy, written: Counts, least_rows: int) -> list[ValueRows]:
    """The key's distribution before and after, at one level of its hierarchy.

    That is the finest level that has few enough nodes to list, and at or below which at least half
    of the cells were written.
    """
    level_of = hierarchy.level_of_nodes()
    is_few = np.bincount(level_of) <= MAX_NAMED_VALUES
    holds_most = np.bincount(level_of, written).cumsum() >= written.sum() / 2
    level = min(int(np.argmax(is_few & holds_most)), hierarchy.levels - 2)

    node_at_level = np.zeros(len(written), np.intp)
    node_at_level[hierarchy.nodes[: level + 1]] = hierarchy.nodes[level]
    before = np.bincount(hierarchy.nodes[level], hierarchy.rows, len(written)).astype(np.int64)
    after = np.bincount(node_at_level, written * (level_of <= level), len(written)).astype(np.int64)
    before *= np.asarray(pc.not_equal(hierarchy.labels, SUPPRESSED))
    named = np.sort(np.argsort(-before, kind="stable")[:MAX_NAMED_VALUES])
    named = named[before[named] >= least_rows]
    labels = hierarchy.labels.take(named).to_pylist()
    shown = [
        ValueRows("(missing)" if label == MISSING else label, int(before[index]), int(after[index]))
        for label, index in zip(labels, named, strict=True)
    ]
    others = (int(counts.sum() - counts[named].sum()) for counts in (before, after))
    coarser = int(written[level_of > level].sum())
    return [*shown, ValueRows(OTHERS, *others), ValueRows(COARSER, 0, coarser)]
