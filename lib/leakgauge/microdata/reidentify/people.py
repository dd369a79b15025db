"""People, where a table may have several rows for each: a class's size counts them, not rows."""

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
from leakgauge.microdata.reidentify.keyless import Keyless

PERSON = "person"


@dataclass(frozen=True)
class People:
    count: int
    rows_without_id: int  # each of which is taken for a person


@dataclass(frozen=True)
class Exposed:
    """Counts of people."""

    unique: int  # alone in a class
    with_one_secret: (
        int  # in a class that has one value of a sensitive column, or one that all share
    )
    unique_by_all_rows: int  # with a set of keys, over all their rows, that nobody else has


def find_people(
    engine: Engine, rows: Tables, keys: Sequence[str], person: str, parts: int
) -> tuple[People, Tables]:
    """Also their visits, in parts by id: PERSON, the keys and `size`.

    A visit is a person's rows in one class. Its size is 1, or the rows if they have no id.
    """

    def send(own: pa.Table) -> list[tuple[int, pa.Table]]:
        table = with_size(own.select(keys).append_column(PERSON, own[person]))
        table = summed([table], [PERSON, *keys], "size")
        has_id = is_known(table[PERSON])  # the others are spread out, or they would crowd a task
        return [
            *by_keys(table.filter(has_id), [PERSON], parts),
            *by_keys(table.filter(~has_id), keys, parts),
        ]

    def merge(received: list[pa.Table]) -> pa.Table:
        table = summed(received, [PERSON, *keys], "size")
        sizes = np.where(is_known(table[PERSON]), 1, table["size"])
        return table.drop_columns("size").append_column("size", pa.array(sizes, pa.int64()))

    def count(visits: pa.Table) -> np.ndarray:
        has_id = is_known(visits[PERSON])
        nameless = visits["size"].to_numpy()[~has_id].sum()
        return np.array([len(visits[PERSON].filter(has_id).unique()), nameless])

    visits = engine.map(merge, engine.send(send, rows))
    named, nameless = engine.reduce(count, np.add, visits).tolist()
    return People(named + nameless, nameless), visits


def count_classes(engine: Engine, visits: Tables, keys: Sequence[str], parts: int) -> Tables:
    """As `count_by`, but a class's `size` is its people."""

    def send(own: pa.Table) -> list[tuple[int, pa.Table]]:
        return list(by_keys(summed([own], keys, "size"), keys, parts))

    return engine.map(lambda own: summed(own, keys, "size"), engine.send(send, visits))


def shared_secrets(
    engine: Engine, rows: Tables, classes: Tables, names: Sequence[str], person: str, parts: int
) -> Tables:
    """Each class with any secret that all its people have, whatever else they have.

    `names` are the keys, and then the secret.
    """
    *keys, secret = names
    _, visits = find_people(engine, rows, names, person, parts)

    def send(own: pa.Table) -> Iterator[tuple[int, pa.Table]]:
        return by_keys(summed([own.filter(is_known(own[secret]))], names, "size"), keys, parts)

    def keep(sizes: pa.Table, received: list[pa.Table]) -> pa.Table:
        if not received:
            return sizes.slice(0, 0)
        holders = summed(received, names, "size").rename_columns([*names, "holders"])
        both = inner_join(holders, sizes, keys)
        return both.filter(pc.equal(both["holders"], both["size"])).select(names)

    return engine.map(keep, classes, engine.send(send, visits))


def count_exposed(
    engine: Engine,
    visits: Tables | None,
    classes: Sequence[Tables],
    keys: Sequence[str],
    keyless: Keyless,
    parts: int,
) -> Exposed:
    """`classes` has the classes with their sizes, and then with any one value of each secret."""

    def mark(sizes: pa.Table, *secrets: pa.Table) -> pa.Table:
        has_one = np.zeros(len(sizes), bool)
        numbered = sizes.select(keys).append_column("at", pa.array(np.arange(len(sizes))))
        for own in secrets:
            shown = own.filter(own.columns[-1].is_valid()).select(keys)
            has_one[inner_join(numbered, shown, keys)["at"].to_numpy()] = True
        is_alone = (sizes["size"].to_numpy() == 1) & ~keyless.marks(sizes)
        marked = sizes.append_column("alone", pa.array(is_alone))
        return marked.append_column("has_one", pa.array(has_one))

    marked = engine.map(mark, *classes)
    if visits is None:
        unique, with_one = engine.reduce(_marked_sizes, np.add, marked).tolist()
        return Exposed(unique, with_one, unique)

    def of_each(own: pa.Table) -> pa.Table:
        """A row for each person: their marks, and a hash of all their classes."""
        hashes = row_hashes(own, keys)
        who = np.where(is_known(own[PERSON]), -1, np.arange(len(own)))
        own = own.append_column("who", pa.array(who)).append_column("all", pa.array(hashes))
        each = own.group_by([PERSON, "who"], use_threads=False).aggregate(
            [("alone", "any"), ("has_one", "any"), ("size", "max"), ("all", "sum")]
        )
        columns = [each[name] for name in ("alone_any", "has_one_any", "size_max", "all_sum")]
        return pa.table(columns, ["alone", "has_one", "size", "all"])

    lookup = engine.map(lambda own: own.drop_columns("size"), marked)
    each = engine.map(of_each, join(engine, visits, lookup, keys, parts))
    unique, with_one = engine.reduce(_marked_sizes, np.add, each).tolist()
    sets = count_classes(engine, each, ["all"], parts)
    return Exposed(
        unique,
        with_one,
        sum(engine.ask(lambda own: pc.equal(own["size"], 1).combine_chunks().true_count, sets)),
    )


def _marked_sizes(marked: pa.Table) -> np.ndarray:
    sizes = marked["size"].to_numpy()
    return np.array([sizes[np.asarray(marked[name], bool)].sum() for name in ("alone", "has_one")])
