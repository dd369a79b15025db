"""The people who are scored: everyone, or a seeded sample of a large table. They lie on the driver.

The released rows are never sampled. Each scored person is looked for among all of them.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa

from leakgauge.arrays import Counts, Flags, Integers, Reals
from leakgauge.engines.engine import Engine
from leakgauge.engines.hashing import hash_of, seeded_draws
from leakgauge.engines.tables import by_hash, parts_for, row_hashes
from leakgauge.microdata.cells import MISSING, TidyTable, is_known, joined_ids

MAX_ROWS = 100_000
MAX_CELLS = 10_000_000  # so that fewer rows are drawn of a very wide table


@dataclass(frozen=True, eq=False)
class People:
    """Some rows of a table, and perhaps of a control group, in a random order by person."""

    rows: pa.Table  # of texts
    owners: Integers  # each row's person, numbered from 0
    in_control: Flags  # for each row
    stands_for: Reals  # for each row: so many rows of its table, of which it is one
    places: Integers | slice  # of these rows among all the scored ones

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def is_everyone(self) -> bool:
        return bool(np.all(self.stands_for == 1))

    @cached_property
    def shares(self) -> Reals:
        """Each row's share of its person, so that every person counts once."""
        return np.asarray(1 / np.bincount(self.owners)[self.owners])

    @property
    def have_several_rows(self) -> bool:
        return bool(self.owners.max() + 1 < len(self))

    @property
    def in_table(self) -> float:
        """The people of the whole table. It is an estimate if only some are scored."""
        return float(self.shares @ (self.stands_for * ~self.in_control))

    @property
    def groups(self) -> list[Flags]:
        """The table's rows, and then the control's if there is one."""
        return [rows for rows in (~self.in_control, self.in_control) if rows.any()]

    def first(self, most: int) -> People:
        """A smaller sample with about so many rows of each group."""
        places, stands_for = [], []
        for group in map(np.flatnonzero, self.groups):
            taken = group[self.owners[group] <= self.owners[group[:most][-1]]]
            places.append(taken)
            stands_for.append(self.stands_for[taken] * (len(group) / len(taken)))
        at = np.concatenate(places)
        owners = pd.factorize(self.owners[at])[0]
        return People(self.rows.take(at), owners, self.in_control[at], np.hstack(stands_for), at)

    def with_control(self, control: People) -> People:
        """A column that the control lacks is empty in its rows."""
        theirs = {
            name: control.rows[name]
            if name in control.rows.column_names
            else pa.repeat(MISSING, len(control))
            for name in self.rows.column_names
        }
        return replace(
            self,
            rows=pa.concat_tables([self.rows, pa.table(theirs)]),
            owners=np.append(self.owners, control.owners + self.owners.max() + 1),
            in_control=np.append(self.in_control, np.ones(len(control), bool)),
            stands_for=np.append(self.stands_for, control.stands_for),
        )


def as_texts(batch: pa.Table, names: Sequence[str]) -> pa.Table:
    """These columns of a tidy table. Of them, only weights are not yet texts."""
    return pa.table({name: batch[name].cast(pa.string()).fill_null(MISSING) for name in names})


def draw_people(
    engine: Engine, table: TidyTable, person: Sequence[str], together: Sequence[str], seed: int
) -> People:
    """`person` names the column of ids, if any. Rows with equal ids in `together` stay together.

    The sample follows from the rows' content and the seed, and not from their order.
    """
    names = sorted(table.headings)
    rate = min(1.0, min(MAX_ROWS, MAX_CELLS / len(names)) / table.rows)

    def hashed(batch: pa.Table) -> pa.Table:
        rows = as_texts(batch, names)
        return rows.append_column("hash", pa.array(row_hashes(rows, names)))

    def drawn(rows: pa.Table) -> pa.Table:
        """Equal rows get different draws, so they must all be among these."""
        hashes = rows["hash"].to_numpy()
        draws = seeded_draws(seed, hashes, _repeats(hashes))
        for columns in filter(None, (person, together)):
            ids = joined_ids(rows, columns)
            draws = np.where(is_known(ids), seeded_draws(seed, hash_of(ids)), draws)
        return rows.append_column("draw", pa.array(draws)).filter(draws < rate)

    parts = parts_for(table.rows)
    mail = engine.send(lambda batch: by_hash(hashed(batch), parts), table.batches)
    rows = pa.concat_tables(engine.ask(lambda received: drawn(pa.concat_tables(received)), mail))
    engine.drop(mail)
    rows = rows.sort_by([(name, "ascending") for name in ["draw", *person, "hash"]])
    owners = np.arange(len(rows))
    if person:
        ids = joined_ids(rows, person)
        codes = pd.factorize(np.asarray(ids))[0]
        owners = pd.factorize(np.where(is_known(ids), codes, -1 - owners))[0]
    in_control, stands_for = np.zeros(len(rows), bool), np.full(len(rows), table.rows / len(rows))
    return People(rows.select(names).combine_chunks(), owners, in_control, stands_for, slice(None))


def _repeats(hashes: Integers) -> Counts:
    """For each hash, how often it has come before."""
    return np.asarray(pd.Series(hashes).groupby(hashes, sort=False).cumcount())


def first_rows(engine: Engine, table: TidyTable, backwards: bool = False) -> pa.Table:
    """The start of a table, as its rows lie in the file. Only attacks on their order use it."""
    names, keys = sorted(table.headings), table.batches.keys
    most = min(MAX_ROWS, MAX_CELLS // len(names))

    def start_of(batch: pa.Table) -> pa.Table:
        return as_texts(batch[-most:][::-1] if backwards else batch[:most], names)

    return engine.ask(start_of, replace(table.batches, keys=keys[-1:] if backwards else keys[:1]))[
        0
    ]
