"""Counting people in a table that may have several rows for each.

A class's size is then its number of people, and not of rows.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from leakgauge.engines.engine import Engine
from leakgauge.engines.tables import (
    Tables,
    by_keys,
    inner_join,
    join,
    row_hashes,
    summed,
    with_size,
)
from leakgauge.microdata.cells import is_known
from leakgauge.microdata.reidentify.keyless import KeylessRows

PERSON = "person"


@dataclass(frozen=True)
class PeopleCount:
    count: int
    rows_without_id: int  # each of which counts as one more person


@dataclass(frozen=True)
class ExposedPeople:
    """How many people are exposed in each way."""

    unique: int  # alone in a class
    # In a class that has a single value of some sensitive column, or one that all its people have.
    with_one_secret: int
    unique_by_all_rows: int  # with a set of keys, over all their rows, that nobody else has


def find_people(
    engine: Engine, rows: Tables, keys: Sequence[str], person: str, parts: int
) -> tuple[PeopleCount, Tables]:
    """Count the people, and list the classes that each is in.

    The list has the columns PERSON, the keys and `size`, and all of a person's rows lie in one
    part. The size is 1, except that rows without an id are lumped together by class, with their
    number.
    """

    def send(batch: pa.Table) -> list[tuple[int, pa.Table]]:
        table = with_size(batch.select(keys).append_column(PERSON, batch[person]))
        table = summed([table], [PERSON, *keys], "size")
        # Rows without an id are sent by their keys, or they would all crowd into one task.
        has_id = is_known(table[PERSON])
        return [
            *by_keys(table.filter(has_id), [PERSON], parts),
            *by_keys(table.filter(~has_id), keys, parts),
        ]

    def merge(received: list[pa.Table]) -> pa.Table:
        table = summed(received, [PERSON, *keys], "size")
        sizes = np.where(is_known(table[PERSON]), 1, table["size"])
        return table.drop_columns("size").append_column("size", pa.array(sizes, pa.int64()))

    def count(person_classes: pa.Table) -> np.ndarray:
        has_id = is_known(person_classes[PERSON])
        without_id = person_classes["size"].to_numpy()[~has_id].sum()
        return np.array([len(person_classes[PERSON].filter(has_id).unique()), without_id])

    person_classes = engine.map(merge, engine.send(send, rows))
    named, without_id = engine.reduce(count, np.add, person_classes).tolist()
    return PeopleCount(named + without_id, without_id), person_classes


def count_classes(
    engine: Engine, person_classes: Tables, keys: Sequence[str], parts: int
) -> Tables:
    """Like `count_by`, but a class's `size` is its number of people."""

    def send(part: pa.Table) -> list[tuple[int, pa.Table]]:
        return list(by_keys(summed([part], keys, "size"), keys, parts))

    return engine.map(
        lambda received: summed(received, keys, "size"), engine.send(send, person_classes)
    )


def shared_secrets(
    engine: Engine, rows: Tables, classes: Tables, names: Sequence[str], person: str, parts: int
) -> Tables:
    """Each class with any secret that all its people have, whatever else they have.

    `names` are the keys, and then the secret.
    """
    *keys, secret = names
    _, person_classes = find_people(engine, rows, names, person, parts)

    def send(part: pa.Table) -> Iterator[tuple[int, pa.Table]]:
        return by_keys(summed([part.filter(is_known(part[secret]))], names, "size"), keys, parts)

    def keep(sizes: pa.Table, received: list[pa.Table]) -> pa.Table:
        if not received:
            return sizes.slice(0, 0)
        holders = summed(received, names, "size").rename_columns([*names, "holders"])
        both = inner_join(holders, sizes, keys)
        return both.filter(pc.equal(both["holders"], both["size"])).select(names)

    return engine.map(keep, classes, engine.send(send, person_classes))


def count_exposed(
    engine: Engine,
    person_classes: Tables | None,
    classes: Sequence[Tables],
    keys: Sequence[str],
    keyless: KeylessRows,
    parts: int,
) -> ExposedPeople:
    """Count the people who are alone in a class, or whose class gives a secret away.

    The first of `classes` has each class's size. Each further one has a last column with a secret
    that the class gives away, or null. `person_classes` is None if no id repeats.
    """

    def flag(sizes: pa.Table, *secrets: pa.Table) -> pa.Table:
        has_one = np.zeros(len(sizes), bool)
        numbered = sizes.select(keys).append_column("at", pa.array(np.arange(len(sizes))))
        for by_class in secrets:
            disclosing = by_class.filter(by_class.columns[-1].is_valid()).select(keys)
            has_one[inner_join(numbered, disclosing, keys)["at"].to_numpy()] = True
        is_alone = (sizes["size"].to_numpy() == 1) & ~keyless.is_keyless(sizes)
        flagged = sizes.append_column("alone", pa.array(is_alone))
        return flagged.append_column("has_one", pa.array(has_one))

    flagged = engine.map(flag, *classes)
    if person_classes is None:
        unique, with_one = engine.reduce(_count_flagged, np.add, flagged).tolist()
        return ExposedPeople(unique, with_one, unique)

    def by_person(part: pa.Table) -> pa.Table:
        """A row for each person: whether any of their classes is flagged, and their hash."""
        hashes = row_hashes(part, keys)
        who = np.where(is_known(part[PERSON]), -1, np.arange(len(part)))
        part = part.append_column("who", pa.array(who)).append_column("all", pa.array(hashes))
        people = part.group_by([PERSON, "who"], use_threads=False).aggregate(
            [("alone", "any"), ("has_one", "any"), ("size", "max"), ("all", "sum")]
        )
        columns = [people[name] for name in ("alone_any", "has_one_any", "size_max", "all_sum")]
        return pa.table(columns, ["alone", "has_one", "size", "all"])

    lookup = engine.map(lambda part: part.drop_columns("size"), flagged)
    people = engine.map(by_person, join(engine, person_classes, lookup, keys, parts))
    unique, with_one = engine.reduce(_count_flagged, np.add, people).tolist()
    class_sets = count_classes(engine, people, ["all"], parts)
    return ExposedPeople(
        unique,
        with_one,
        sum(
            engine.ask(
                lambda part: pc.equal(part["size"], 1).combine_chunks().true_count, class_sets
            )
        ),
    )


def _count_flagged(marked: pa.Table) -> np.ndarray:
    """The people who are flagged as alone, and those flagged as having one secret."""
    sizes = marked["size"].to_numpy()
    return np.array([sizes[np.asarray(marked[name], bool)].sum() for name in ("alone", "has_one")])
