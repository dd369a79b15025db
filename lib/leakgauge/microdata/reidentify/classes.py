"""Grouping a table's rows into classes by their keys, and counting the people whom they expose.

Where ids repeat, a class's size is its number of people, and a row without an id counts as one more
person. A *keyless* row has all its keys suppressed, and is left out of the figures of classes. But
an attacker who finds no class for a person can conclude that theirs is such a row. So in all that a
gate counts, and for weights and households, the keyless rows are one more class.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from leakgauge.arrays import Counts, Flags
from leakgauge.caveats import Caveat, doubt, note
from leakgauge.engines.engine import Engine
from leakgauge.engines.tables import Tables, by_keys, join, row_hashes, with_size
from leakgauge.microdata.cells import MISSING, SUPPRESSED, TidyTable, is_known, with_cells
from leakgauge.microdata.sums import add_up, count_classes, sum_by
from leakgauge.sentences import counted

GIVES_SECRET = "gives_secret"  # a column of the classes: whether all in one share some secret
_PERSON = "person"


@dataclass(frozen=True)
class People:
    """The people of a table in which ids repeat."""

    column: str  # of their ids
    count: int
    rows_without_id: int
    memberships: Tables  # see `list_memberships`

    def caveats(self) -> Iterator[Caveat]:
        if self.rows_without_id:
            yield doubt(
                "Some people have several rows, but the id is missing in "
                f"{counted(self.rows_without_id, 'row')}. Each such row was counted as one more "
                "person, which can hide a unique one, so the table cannot pass. Fill in the ids."
            )


@dataclass(frozen=True)
class Classes:
    """A table's classes. Functions that run in tasks must not capture it, as it holds tables."""

    keys: Sequence[str]
    parts: int
    tables: Tables  # in parts by the keys: the keys, `size`, and what later steps add
    is_keyless: Callable[[pa.Table], Flags]  # for the rows of any table that has the keys
    sizes: dict[int, int]  # how many classes have each size, the smallest size first
    keyless_rows: int
    rows_with_missing_key: int
    rows_with_suppressed_key: int

    @property
    def rows(self) -> int:
        """The rows that are in a class."""
        return sum(size * count for size, count in self.sizes.items())

    @property
    def smallest(self) -> int:
        """The fewest people among whom anyone hides."""
        return min(filter(None, [*self.sizes, self.keyless_rows]))

    def caveats(self) -> Iterator[Caveat]:
        """How missing and suppressed keys were treated."""
        if self.keyless_rows:
            yield note(
                f"Every key is suppressed as * in {counted(self.keyless_rows, 'row')}. Such rows "
                "are left out of the figures of classes, but hide only among each other."
            )
        if self.rows_with_missing_key:
            yield note(
                f"A key is missing in {counted(self.rows_with_missing_key, 'row')}. A missing key "
                "counts as a value of its own."
            )
        if (partly_suppressed := self.rows_with_suppressed_key - self.keyless_rows) > 0:
            yield note(
                f"A key is suppressed as * in {counted(partly_suppressed, 'row')}. The * counts as "
                "a value of its own."
            )


@dataclass(frozen=True)
class ExposedPeople:
    """How many people are exposed in each way."""

    unique: int  # alone in a class
    # In a class that has a single value of some sensitive column, or one that all its people have.
    with_one_secret: int
    unique_by_all_rows: int  # with a set of keys, over all their rows, that nobody else has


def find_people(
    engine: Engine, table: TidyTable, keys: Sequence[str], column: str, parts: int
) -> People | None:
    """The people whose ids are in this column, or None if each row is another person."""

    def count(memberships: pa.Table) -> Counts:
        has_id = is_known(memberships[_PERSON])
        without_id = memberships["size"].to_numpy()[~has_id].sum()
        return np.array([len(memberships[_PERSON].filter(has_id).unique()), without_id])

    memberships = list_memberships(engine, table, keys, column, parts)
    named, without_id = engine.reduce(count, np.add, memberships).tolist()
    people = People(column, named + without_id, without_id, memberships)
    return people if people.count < table.rows else None


def list_memberships(
    engine: Engine, table: TidyTable, keys: Sequence[str], id_column: str, parts: int
) -> Tables:
    """The classes that each person is in: their id, the keys and a `size` of 1.

    All of a person's classes lie in one part. Rows without an id are lumped together by class, with
    their number as the size.
    """

    def send(batch: pa.Table) -> Iterator[tuple[int, pa.Table]]:
        rows = add_up(with_size(batch.select(keys).append_column(_PERSON, batch[id_column])))
        has_id = is_known(rows[_PERSON])
        yield from by_keys(rows.filter(has_id), [_PERSON], parts)
        # Rows without an id are sent by their keys, or they would all crowd into one task.
        yield from by_keys(rows.filter(~has_id), keys, parts)

    def merge(mail: list[pa.Table]) -> pa.Table:
        rows = add_up(*mail)
        return with_cells(rows, {"size": np.where(is_known(rows[_PERSON]), 1, rows["size"])})

    return engine.map(merge, engine.send(send, table.batches))


def form_classes(
    engine: Engine,
    table: TidyTable,
    people: People | None,
    keys: Sequence[str],
    parts: int,
    amounts_of: Callable[[pa.Table], dict[str, pa.Array]] = lambda batch: {},
) -> Classes:
    """Group the rows. If each is another person, a class also gets the sums of their `amounts`."""

    def of_rows(batch: pa.Table) -> pa.Table:
        return with_cells(with_size(batch.select(keys)), amounts_of(batch))

    def of_people(memberships: pa.Table) -> pa.Table:
        return memberships.drop_columns(_PERSON)

    def two_values(part: pa.Table) -> set[tuple[str, str]]:
        return {(key, value) for key in keys for value in part[key].unique()[:2].to_pylist()}

    def count(part: pa.Table) -> tuple[Counter[int], int, int, int]:
        sizes, keyless = part["size"].to_numpy(), is_keyless(part)
        missing, suppressed = (
            int(sizes[np.any([pc.equal(part[key], mark) for key in keys], axis=0)].sum())
            for mark in (MISSING, SUPPRESSED)
        )
        return Counter(sizes[~keyless].tolist()), int(sizes[keyless].sum()), missing, suppressed

    if people:
        tables = sum_by(engine, of_people, people.memberships, keys, parts)
    else:
        tables = sum_by(engine, of_rows, table.batches, keys, parts)
    values = Counter(key for key, _ in engine.reduce(two_values, set.union, tables))
    is_keyless = partial(_is_keyless, [key for key in keys if values[key] > 1])
    sizes, *rows = zip(*engine.ask(count, tables), strict=True)
    by_size = dict(sorted(sum(sizes, Counter()).items()))
    return Classes(keys, parts, tables, is_keyless, by_size, *map(sum, rows))


def _is_keyless(varying_keys: Sequence[str], rows: pa.Table) -> Flags:
    """A key that is the same in all rows tells an attacker nothing, so it need not be `*`."""
    is_suppressed = np.full(len(rows), bool(varying_keys))
    for key in varying_keys:
        is_suppressed &= np.asarray(pc.equal(rows[key], SUPPRESSED), bool)
    return is_suppressed


def gives_secret(classes: pa.Table) -> Flags:
    """Whether each class gives away one of the secrets that have been measured so far."""
    is_measured = GIVES_SECRET in classes.column_names
    return np.asarray(classes[GIVES_SECRET]) if is_measured else np.zeros(len(classes), bool)


def count_exposed(engine: Engine, classes: Classes, people: People | None) -> ExposedPeople:
    """Count the people who are alone in a class, or whose class gives a secret away."""
    keys = classes.keys

    def flag(part: pa.Table) -> pa.Table:
        flags = {"alone": pc.equal(part["size"], 1), GIVES_SECRET: gives_secret(part)}
        return with_cells(part.select([*keys, "size"]), flags)

    def count(flagged: pa.Table) -> Counts:
        sizes = flagged["size"].to_numpy()
        return np.array([sizes @ np.asarray(flagged[name]) for name in ("alone", GIVES_SECRET)])

    def by_person(part: pa.Table) -> pa.Table:
        """A row for each person: whether any of their classes is flagged, and a hash of all."""
        lump = np.where(is_known(part[_PERSON]), -1, np.arange(len(part)))
        part = with_cells(part, {"lump": lump, "hash": row_hashes(part, keys)})
        how = {"hash": "sum", "size": "max", "alone": "any", GIVES_SECRET: "any"}
        merged = part.group_by([_PERSON, "lump"], use_threads=False).aggregate(list(how.items()))
        return pa.table({name: merged[f"{name}_{function}"] for name, function in how.items()})

    if people is None:
        counts = engine.reduce(lambda part: count(flag(part)), np.add, classes.tables)
        unique, with_secret = counts.tolist()
        return ExposedPeople(unique, with_secret, unique)

    flags = engine.map(lambda part: flag(part).drop_columns("size"), classes.tables)
    flagged = engine.map(by_person, join(engine, people.memberships, flags, keys, classes.parts))
    unique, with_secret = engine.reduce(count, np.add, flagged).tolist()
    (by_all_rows,) = count_classes(
        engine, lambda part: [part.select(["hash", "size"])], 1, flagged, classes.parts
    )
    return ExposedPeople(unique, with_secret, by_all_rows.unique_rows)
