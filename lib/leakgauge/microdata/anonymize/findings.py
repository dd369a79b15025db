"""What `anonymize` finds: what each key lost and who bears it, and what the kept columns hold."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute as pc

from leakgauge.arrays import Counts, Reals
from leakgauge.caveats import note
from leakgauge.engines.engine import Engine
from leakgauge.engines.hashing import hash_numbers
from leakgauge.engines.tables import Tables, row_hashes
from leakgauge.levels import Findings
from leakgauge.microdata.anonymize.global_recoding import ChosenLevels
from leakgauge.microdata.anonymize.hierarchies import Hierarchy, RecodingMethod
from leakgauge.microdata.anonymize.target import was
from leakgauge.microdata.cells import SUPPRESSED
from leakgauge.microdata.reidentify.audit import Reidentification
from leakgauge.microdata.release.findings import TableRisk
from leakgauge.microdata.sums import count_classes
from leakgauge.report.phrases import EXAMPLE_LIMIT
from leakgauge.risk.assessment import Group
from leakgauge.statistics import Estimate

MAX_NAMED_VALUES = 16  # in the distribution of a key
MIN_NAMED_ROWS = 10  # a rarer value's name could point at a person
OTHERS, COARSER, DROPPED = "(other values)", "(generalised further)", "(row dropped)"
# A column is nearly unique if its distinct values are more than this share of its filled cells, or
# of the people.
NEARLY_UNIQUE = 0.5

MIXED_UNASKED = note(
    f"The target alone left a gain above {EXAMPLE_LIMIT} on the secrets, so the keys were made "
    "coarser still. For another limit, give --max-risk."
)


@dataclass(frozen=True)
class ValueRows:
    """The rows that have one label of a key, before and after recoding."""

    value: str
    before: int
    after: int


@dataclass(frozen=True)
class GroupLoss:
    """What became of the rows that had one label of a key. Dropped rows lose everything."""

    value: str
    rows: int
    still_told: float  # the share of them whose written cell shows that they have the label
    key_loss: float  # their mean loss in this key
    information_loss: float  # and in all the keys


@dataclass(frozen=True)
class KeyChange:
    key: str
    method: RecodingMethod
    information_loss: float
    exact_cells: int
    generalised_cells: int
    suppressed_cells: int
    distribution: list[ValueRows]
    groups: list[GroupLoss]

    @property
    def cells(self) -> int:
        """All that were written, which is one for each row that stays."""
        return self.exact_cells + self.generalised_cells + self.suppressed_cells


@dataclass(frozen=True)
class KeptColumn:
    column: str
    values: int
    unique_rows_with_keys: int  # for an outsider who knew this column too
    is_nearly_unique: bool


@dataclass(frozen=True, kw_only=True)
class Anonymization(Findings):
    """The risk is that of the written table. Figures are None if nothing could be recoded."""

    k: int
    l: int | None  # noqa: E741
    recoding: str
    rows: int
    rules: dict[str, bool]  # the parts of the target, and whether each is met
    obstacles: list[str]  # why any is not met
    before: Reidentification
    after: Reidentification | None = None
    risks: dict[str, Estimate | None] = field(default_factory=dict)
    headline: Group | None = None
    audit: TableRisk | None = None
    written: bool = False  # the result has the table
    audited_with: int = 0  # so many earlier tables
    earlier_tables: list[str] = field(default_factory=list)  # where those lie
    information_loss: float | None = None
    suppressed_cells: int | None = None  # in the rows that stay
    dropped_rows: int | None = None
    changes: list[KeyChange] = field(default_factory=list)
    global_levels: ChosenLevels | None = None
    kept_columns: list[KeptColumn] = field(default_factory=list)

    @property
    def is_met(self) -> bool:
        return all(self.rules.values())


def describe_changes(
    engine: Engine, recoded: Tables, hierarchies: Mapping[str, Hierarchy], k: int
) -> list[KeyChange]:
    def count(rows: pa.Table) -> list[NDArray[Any]]:
        """For each key, the cells by their node, and then the sums of `_groups` by true value."""
        sizes = rows["size"].to_numpy()
        kept = {name: 1 - key.losses[rows[name].to_numpy()] for name, key in hierarchies.items()}
        of_all, counts = np.mean(list(kept.values()), axis=0), []
        for name, key in hierarchies.items():
            nodes, values = rows[name].to_numpy(), rows[was(name)].to_numpy()
            amounts = key.level_of_nodes()[nodes] <= _listed_level(key), kept[name], of_all
            sums = np.array([np.bincount(values, sizes * each, len(key.rows)) for each in amounts])
            counts += [np.bincount(nodes, sizes, len(key.labels)).astype(np.int64), sums]
        return counts

    counts = engine.reduce(count, lambda one, other: list(map(np.add, one, other)), recoded)
    by_key = zip(hierarchies.values(), counts[::2], counts[1::2], strict=True)
    return [_change(*each, least_rows=max(k, MIN_NAMED_ROWS)) for each in by_key]


def _listed_level(hierarchy: Hierarchy) -> int:
    """The finest level that has few enough nodes to list."""
    is_few = np.bincount(hierarchy.level_of_nodes()) <= MAX_NAMED_VALUES
    return min(int(np.argmax(is_few)), hierarchy.levels - 2)


def _groups(hierarchy: Hierarchy, sums: Reals, least_rows: int) -> list[GroupLoss]:
    """`sums` has by true value the rows still told, and what they keep of this key and all."""
    nodes = hierarchy.nodes[_listed_level(hierarchy)]
    rows, told, kept, of_all = (np.bincount(nodes, each) for each in (hierarchy.rows, *sums))
    named = np.sort(np.argsort(-rows, kind="stable")[:MAX_NAMED_VALUES])
    return [
        GroupLoss(
            label or "(missing)",
            int(rows[at]),
            told[at] / rows[at],
            *(max(0.0, round(1 - own[at] / rows[at], 6)) for own in (kept, of_all)),
        )
        for at, label in zip(named, hierarchy.labels.take(named).to_pylist(), strict=True)
        if rows[at] >= least_rows and label != SUPPRESSED
    ]


def _change(hierarchy: Hierarchy, written: Counts, by_value: Reals, least_rows: int) -> KeyChange:
    """`written` has, for each node of the hierarchy, the number of cells written as that node."""
    rows = int(hierarchy.rows.sum())
    is_star = np.asarray(pc.equal(hierarchy.labels, SUPPRESSED))
    dropped = rows - int(written.sum())
    suppressed = int(written[is_star].sum())
    exact = int((written * ~is_star)[: len(hierarchy.rows)].sum())
    stars_before = int(hierarchy.rows[is_star[: len(hierarchy.rows)]].sum())
    distribution = _distribution(hierarchy, written * ~is_star, least_rows)
    distribution += ValueRows(SUPPRESSED, stars_before, suppressed), ValueRows(DROPPED, 0, dropped)
    return KeyChange(
        hierarchy.heading,
        hierarchy.method,
        float(written @ hierarchy.losses + dropped) / rows,
        exact,
        rows - dropped - suppressed - exact,
        suppressed,
        [entry for entry in distribution if entry.before or entry.after],
        _groups(hierarchy, by_value, least_rows),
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
        ValueRows(label or "(missing)", int(before[index]), int(after[index]))
        for label, index in zip(labels, named, strict=True)
    ]
    others = (int(counts.sum() - counts[named].sum()) for counts in (before, after))
    coarser = int(written[level_of > level].sum())
    return [*shown, ValueRows(OTHERS, *others), ValueRows(COARSER, 0, coarser)]


def describe_kept(
    engine: Engine,
    recoded: Tables,
    hierarchies: Mapping[str, Hierarchy],
    headings: Mapping[str, str],
    people: int,
    parts: int,
) -> list[KeptColumn]:
    """Count each kept column's values, and the rows that are unique by it and the written keys.

    `headings` maps the name of each kept column to its heading.
    """

    def groupings(rows: pa.Table) -> Iterator[pa.Table]:
        """For each column: its filled cells alone, and all its cells with the keys."""
        labels = pa.table({name: key.labels.take(rows[name]) for name, key in hierarchies.items()})
        classes = row_hashes(labels, labels.column_names)
        for name in headings:
            cells = row_hashes(rows, [name])
            yield pa.table({"hash": cells, "size": rows["size"]}).filter(rows[name].is_valid())
            yield pa.table({"hash": hash_numbers(cells + classes), "size": rows["size"]})

    if not headings:
        return []
    counts = count_classes(engine, groupings, 2 * len(headings), recoded, parts)
    kept = []
    for heading, alone, with_keys in zip(headings.values(), counts[::2], counts[1::2], strict=True):
        is_nearly_unique = alone.classes > NEARLY_UNIQUE * min(alone.rows, people)
        kept.append(KeptColumn(heading, alone.classes, with_keys.unique_rows, is_nearly_unique))
    return kept
