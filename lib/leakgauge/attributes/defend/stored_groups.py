"""The groups of `blend` for one table, as the ledger has them: a row for each user ever released.

A user who is absent from a release keeps their group, since they may come back.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil
from typing import Any

import numpy as np
import pyarrow as pa

from leakgauge.arrays import Counts
from leakgauge.attributes.defend.blend import Groups, gather_groups, has_shrunk
from leakgauge.attributes.defend.marks import Hashes, Marks
from leakgauge.engines.engine import Batch, Engine, Pieces, SavedTable, numbers
from leakgauge.engines.tables import by_hash, count_by, inner_join, parts_for
from leakgauge.errors import InputError
from leakgauge.graph.chunks import Chunking
from leakgauge.graph.network import concat_matching
from leakgauge.graph.rows import with_columns
from leakgauge.runs.storage import Location

# `hash` is the user's mark, and `is_present` whether the latest release has them.
_GROUPED = pa.schema({"hash": pa.uint64(), "group": pa.uint64(), "is_present": pa.bool_()})
# As Parquet has them, since Spark has no unsigned numbers.
_STORED = pa.schema({"hash": pa.int64(), "group": pa.int64(), "is_present": pa.bool_()})
_NUMBERED = pa.schema({"hash": pa.uint64(), "id": pa.int32()})

Mail = list[pa.Table]


@dataclass(frozen=True)
class StoredGroups:
    engine: Engine
    marks: Marks  # of today's users
    chunking: Chunking
    parts: int
    rows: Pieces[Mail]  # split into the parts by their hash

    @classmethod
    def load(
        cls, engine: Engine, stored: Location | None, marks: Marks, chunking: Chunking
    ) -> StoredGroups:
        def send(batch: Batch) -> Iterator[tuple[int, pa.Table]]:
            return by_hash(batch.table.cast(_GROUPED, safe=False), parts)

        if stored is None:
            nobody: Pieces[Mail] = engine.send(lambda _: (), numbers(1))
            return cls(engine, marks, chunking, parts_for(chunking.rows), nobody)
        if not (count := stored.count_rows()):
            raise InputError(f"the ledger has lost the groups in {stored}; restore them")
        parts, here = parts_for(chunking.rows + count), engine.workspace / stored.name
        stored.copy_to(here)  # since executors need not reach the ledger
        rows = engine.send(send, [SavedTable(stored.name, here, here.read_table(), count)])
        return cls(engine, marks, chunking, parts, rows)

    def recall(self, size: int) -> tuple[Groups, int]:
        """Today's users' groups of this size, and how many users the changes may expose.

        That is one for each group that lost or gained a member, and all whose group is formed anew.
        Newcomers join a group only if they are too few for one of their own.
        """
        engine, chunking, parts = self.engine, self.chunking, self.parts

        def send_users(chunk: int, own: Hashes) -> Iterator[tuple[int, pa.Table]]:
            ids = np.array(chunking.span(chunk), np.int32)
            return by_hash(pa.table([own, ids], schema=_NUMBERED), parts)

        def match(_: int, stored: Mail, users: Mail) -> pa.Table:
            both = concat_matching(_NUMBERED, users), concat_matching(_GROUPED, stored)
            return inner_join(*both, ["hash"])

        def count(known: pa.Table, stored: Mail) -> Counts:
            before = concat_matching(_GROUPED, stored)
            present = [rows["is_present"].to_numpy().sum() for rows in (before, known)]
            return np.array([len(before), len(known), *present], np.int64)

        def count_regrouped(groups: pa.Table) -> int:
            members = groups["size"].to_numpy()
            return int(members[has_shrunk(members, size)].sum())

        def to_chunks(known: pa.Table) -> Any:
            return chunking.scatter(known["id"].to_numpy(), known)

        users = engine.send(send_users, chunking.chunks, self.marks.users)
        matched = engine.map(match, numbers(parts), self.rows, users)
        ever, known, before, stayed = engine.reduce(count, np.add, matched, self.rows)
        left, back, new = before - stayed, known - stayed, chunking.rows - known
        changed = min(left + back + new * (new < size), ceil(ever / size))
        regrouped = sum(engine.ask(count_regrouped, count_by(engine, matched, ["group"], parts)))
        groups = gather_groups(engine, chunking, engine.send(to_chunks, matched))
        return groups, int(changed + regrouped)

    def save(self, groups: Groups, stored: Location) -> None:
        """Write today's groups, and those that the absent users had, into a new folder."""
        engine, parts = self.engine, self.parts

        def send(own: Hashes, group: Hashes) -> Iterator[tuple[int, pa.Table]]:
            return by_hash(pa.table([own, group, np.ones(len(own), bool)], schema=_GROUPED), parts)

        def rows(_: int, *mail: Mail) -> list[pa.Table]:
            today, before = (concat_matching(_GROUPED, each) for each in mail)
            absent = before.filter(~np.isin(before["hash"].to_numpy(), today["hash"].to_numpy()))
            absent = with_columns(absent, is_present=np.zeros(len(absent), bool))
            return [pa.concat_tables([today, absent]).cast(_STORED, safe=False)]

        here, present = engine.workspace / stored.name, engine.send(send, self.marks.users, groups)
        engine.save(rows, numbers(parts), present, self.rows, schema=_STORED, location=here)
        here.copy_to(stored)
