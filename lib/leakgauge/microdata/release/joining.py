"""Attacking several releases together, joined on whatever they share."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import combinations, product
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from leakgauge.engines.engine import Engine
from leakgauge.microdata.headings import column_names
from leakgauge.microdata.release.attacks import Attack, Attacker
from leakgauge.microdata.release.evidence import (
    Knowledge,
    Release,
    gather,
    gather_joined,
    knowledge_of,
)

# If fewer people than this are in the join on all shared columns, one may have changed between the
# releases, and other joins are tried.
MIN_JOINED, MAX_OTHER_JOINS = 0.8, 12
MAX_UNJOINED = 0.6  # of the people whom a random join would miss; a true link misses fewer
NEARLY_UNIQUE = 0.5  # distinct values for each row, from which a column can join two files
LINK = "link"  # the name of a column that we add


def attack_together(
    engine: Engine,
    attacker: Attacker,
    releases: Sequence[Release],
    known: Sequence[str],
    published: Sequence[str],
) -> Iterator[Attack]:
    """Each two releases together, and all of them. `published` names what they may share."""
    for group in [*combinations(releases, 2), *([tuple(releases)] if len(releases) > 2 else [])]:
        yield from _attack_group(engine, attacker, group, known, published)


def _attack_group(
    engine: Engine,
    attacker: Attacker,
    group: Sequence[Release],
    known: Sequence[str],
    published: Sequence[str],
) -> Iterator[Attack]:
    unknown = [name for name in column_names(published) if name not in column_names(known)]
    shared = [name for name in unknown if all(name in each.table.headings for each in group)]
    sought, rows = attacker.fewer(max(group, key=lambda release: release.table.rows))
    knowledge = [
        knowledge_of(engine, sought, attacker.sources, each, column_names(known)) for each in group
    ]
    if not any(each.names for each in knowledge):
        return
    by_chance = cache(lambda: _joined_by_chance(engine, group, knowledge))

    def join(files: Sequence[Release], names: Sequence[str]) -> tuple[float, list[Attack]]:
        """The share of people for whom it finds a row, and the attack if the link is true."""
        evidence = gather_joined(engine, files, knowledge, attacker.secrets, names)
        joined = float(np.mean(evidence.weight > 0))
        # A column that the table lacks may link nothing, as when each file has its own row numbers.
        is_real = set(names).issubset(attacker.original.table.headings)
        if not is_real and 1 - joined > MAX_UNJOINED * (1 - by_chance()):
            return joined, []
        found = attacker.judged("joined files", evidence, known, sought, rows, None)
        return joined, [replace(found, is_joined=True)]

    for names in _joins(group[0], shared):
        joined, found = join(group, names)
        yield from found
        if names == shared and joined >= MIN_JOINED:
            break
    for files in _unnamed_links(engine, group, [name for name in unknown if name not in shared]):
        yield from join(files, [LINK])[1]


def _joins(release: Release, shared: list[str]) -> list[list[str]]:
    """All the shared columns; then those with most values, each alone and each left out."""
    sizes = {name: len(release.sample.rows[name].unique()) for name in shared}
    by_size = sorted(shared, key=lambda name: -sizes[name])[: MAX_OTHER_JOINS // 2]
    others = [[name] for name in by_size] + [
        [each for each in shared if each != name] for name in by_size
    ]
    return list(map(list, dict.fromkeys(tuple(each) for each in [shared, *others] if each)))


def _unnamed_links(
    engine: Engine, group: Sequence[Release], others: Sequence[str]
) -> Iterator[list[Release]]:
    """Two releases with a column LINK: the rows' places, or ids that have another name in each."""

    def linked(release: Release, name: str | None) -> Release:
        def with_link(piece: int, batch: pa.Table) -> pa.Table:
            places = pa.array(np.arange(len(batch)) + (piece << 32))
            return batch.append_column(LINK, batch[name] if name else places)

        batches = engine.map(with_link, release.table.batches.numbers(), release.table.batches)
        return replace(release, table=replace(release.table, batches=batches))

    if len(group) > 2:
        return
    if group[0].table.rows == group[1].table.rows:
        yield [linked(each, None) for each in group]
    for names in product(*(nearly_unique(each, others) for each in group)):
        ours, theirs = (
            each.sample.rows[name].unique() for each, name in zip(group, names, strict=True)
        )
        if (
            np.mean(np.asarray(pc.is_in(ours, theirs))) * group[1].sample.stands_for[0]
            > MIN_JOINED / 2
        ):
            yield list(map(linked, group, names))


def nearly_unique(release: Release, names: Sequence[str]) -> list[str]:
    """Those of these columns that could join the release to another."""
    rows = release.sample.rows
    present = (name for name in names if name in rows.column_names)
    return [name for name in present if len(rows[name].unique()) > NEARLY_UNIQUE * len(rows)]


def _joined_by_chance(
    engine: Engine, group: Sequence[Release], knowledge: Sequence[Knowledge]
) -> float:
    """The share of the people for whom a join would find some row, if it paired rows at random."""
    rows = float(max(release.table.rows for release in group))
    expected: Any = rows
    for release, known in zip(group, knowledge, strict=True):
        expected = (
            expected
            * (gather(engine, release, known, ()).crowd if known.names else release.table.rows)
            / rows
        )
    return float(np.mean(-np.expm1(-expected)))
