"""Attacking several releases together, joined on whatever they share, and subtracted."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations, product
from math import prod

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from leakgauge.engines.engine import Engine
from leakgauge.microdata.headings import column_names
from leakgauge.microdata.release.attacks import Attack, Attacker
from leakgauge.microdata.release.evidence import Release, gather, gather_joined
from leakgauge.microdata.release.subtracting import attack_changed_people, attack_cut_classes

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
        for attack in _attack_group(engine, attacker, group, known, published):
            yield replace(attack, is_joined=True)


def _attack_group(
    engine: Engine,
    attacker: Attacker,
    group: Sequence[Release],
    known: Sequence[str],
    published: Sequence[str],
) -> Iterator[Attack]:
    unknown = [name for name in column_names(published) if name not in column_names(known)]
    shared = [name for name in unknown if all(name in each.table.headings for each in group)]
    people = attacker.fewer(*group)
    knowledge = [attacker.knowledge(engine, people, each, known) for each in group]
    alone = [
        gather(engine, each, own, attacker.secrets) if own.names else None
        for each, own in zip(group, knowledge, strict=True)
    ]
    if not any(alone):
        return
    if shared and not attacker.original.control:  # the rows of a synthetic file are nobody's
        if len(group) == 2:
            yield from attack_changed_people(engine, attacker, group, column_names(known), shared)
        if all(alone):
            yield from attack_cut_classes(attacker, group, list(filter(None, alone)), known, people)

    # The share of the people for whom a join would find some row, if it paired rows at random.
    rows = max(each.table.rows for each in group)
    fitting = (
        own.crowd if own else each.table.rows for each, own in zip(group, alone, strict=True)
    )
    by_chance = np.mean(-np.expm1(-rows * prod(each / rows for each in fitting)))

    def join(files: Sequence[Release], names: Sequence[str]) -> tuple[float, list[Attack]]:
        """The share of people for whom it finds a row, and the attack if the link is true."""
        evidence = gather_joined(engine, files, knowledge, attacker.secrets, names)
        joined = float(np.mean(evidence.weight > 0))
        # A column that the table lacks may link nothing, as when each file has its own row numbers.
        is_real = set(names).issubset(attacker.original.table.headings)
        if not is_real and 1 - joined > MAX_UNJOINED * (1 - by_chance):
            return joined, []
        return joined, [attacker.judged("joined files", evidence, known, people)]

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
