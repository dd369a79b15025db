"""What the ledger remembers of a graph from one release to the next: its key, and blend's groups.

Each graph has a folder under `graphs` in the ledger, and is known again by its sketch.
"""

from __future__ import annotations

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from math import ceil
from typing import Any

import numpy as np
import pyarrow as pa

from leakgauge.arrays import Counts
from leakgauge.attributes.defend.blend import NO_GROUP, Grouping, gather_groups
from leakgauge.attributes.defend.marks import Hashes, Marks
from leakgauge.attributes.defend.sketch import Kinship, Sketch
from leakgauge.engines.engine import Batch, Engine, SavedTable, numbers
from leakgauge.engines.tables import by_hash, inner_join, parts_for
from leakgauge.errors import InputError
from leakgauge.graph.chunks import Chunking
from leakgauge.graph.network import concat_matching
from leakgauge.runs.lease import Lease
from leakgauge.runs.ledger import add_record, latest_record
from leakgauge.runs.storage import Location

# As Parquet has them, since Spark has no unsigned numbers. `hash` is the user's mark.
_STORED = pa.schema({"hash": pa.int64(), "group": pa.int64()})
_GROUPED = pa.schema({"hash": pa.uint64(), "group": pa.uint64()})
_NUMBERED = pa.schema({"hash": pa.uint64(), "id": pa.int32()})


@dataclass(frozen=True)
class Terms:
    """What a release protects."""

    attributes: list[str]
    keeps_ids: bool


@dataclass(frozen=True)
class History:
    """One graph's entry in the ledger."""

    folder: Location
    key: str
    sketch: Sketch
    # By the kind of remedy: its `Terms`; and for `blend` the `size` of the finest groups, their
    # number of `users`, and by table the `folders` that hold them.
    releases: dict[str, dict[str, Any]]

    @property
    def terms(self) -> dict[str, Terms]:
        return {
            kind: Terms(each["attributes"], each["keeps_ids"])
            for kind, each in self.releases.items()
        }

    def groups(
        self, engine: Engine, kind: str, marks: Marks, chunking: Chunking
    ) -> Grouping | None:
        """The finest groups that this remedy has formed, for the users whom the graph still has."""
        if "folders" not in (earlier := self.releases.get(kind, {})):
            return None
        parts, found = parts_for(2 * chunking.rows), {}

        def send_stored(batch: Batch) -> Iterator[tuple[int, pa.Table]]:
            return by_hash(batch.table.cast(_GROUPED, safe=False), parts)

        def send_users(chunk: int, own: Hashes) -> Iterator[tuple[int, pa.Table]]:
            return by_hash(
                pa.table([own, np.array(chunking.span(chunk), np.int32)], schema=_NUMBERED), parts
            )

        def match(_: int, stored: list[pa.Table], users: list[pa.Table]) -> Any:
            both = concat_matching(_NUMBERED, users), concat_matching(_GROUPED, stored)
            rows = inner_join(*both, ["hash"])
            return chunking.scatter(rows["id"].to_numpy(), rows)

        for table, name in earlier["folders"].items():
            stored, here = self.folder / name, engine.workspace / f"earlier-groups-{table}"
            if not (rows := stored.count_rows()):
                raise InputError(f"the ledger has lost the groups in {stored}; restore them")
            stored.copy_to(here)  # since executors need not reach the ledger
            mail = engine.send(send_stored, [SavedTable(table, here, here.read_table(), rows)])
            users = engine.send(send_users, chunking.chunks, marks.users)
            found[table] = gather_groups(
                engine, chunking, engine.send(match, numbers(parts), mail, users)
            )
        return Grouping(earlier["size"], found)

    def changed_pools(self, engine: Engine, kind: str, earlier: Grouping) -> int:
        """At most so many groups have lost or gained a user since the last release.

        Newcomers join a group only if they are too few for one of their own.
        """

        def count(groups: Hashes) -> Counts:
            return np.bincount(groups == NO_GROUP, minlength=2)

        stayed, new = engine.reduce(count, np.add, next(iter(earlier.groups.values())))
        before = self.releases[kind]["users"]
        return int(min(before - stayed + new * (new < earlier.size), ceil(before / earlier.size)))

    def add(
        self, engine: Engine, kind: str, terms: Terms, marks: Marks, finest: Grouping | None
    ) -> None:
        """Remember a release. Its groups take the place of the earlier ones."""

        def rows(*columns: Hashes) -> list[pa.Table]:
            return [pa.table([column.view(np.int64) for column in columns], schema=_STORED)]

        groups = finest.groups if finest else {}
        names = {table: f"groups-{secrets.token_hex(8)}" for table in groups}
        for table, own in groups.items():
            here = engine.workspace / f"groups-{table}"
            engine.save(rows, marks.users, own, schema=_STORED, location=here)
            here.copy_to(self.folder / names[table])
        earlier = self.releases.get(kind, {})
        release = asdict(terms)
        if finest:
            users = sum(engine.ask(len, marks.users))
            release |= {"size": finest.size, "users": users, "folders": names}
        releases = self.releases | {kind: release}
        add_record(
            self.folder, {"key": self.key, "sketch": asdict(self.sketch), "releases": releases}
        )
        for name in earlier.get("folders", {}).values():
            (self.folder / name).delete()


@contextmanager
def history_of(ledger: Location, sketch: Sketch) -> Iterator[History]:
    """The entry of the graph with this sketch, or a new one. Other runs on it wait meanwhile."""
    graphs = ledger / "graphs"
    graphs.make_folder()
    graphs.keep_private()
    with Lease(graphs, waits=True):
        records = ((entry.location, latest_record(entry.location)) for entry in graphs.entries())
        known: dict[float, Location] = {}  # its versions, by their overlap with it
        for place, record in records:
            if not record:
                continue
            theirs = Sketch.restored(record["sketch"])
            kinship = sketch.kinship(theirs)
            if record["releases"] and kinship == Kinship.OTHER_IDS:
                raise InputError(
                    "the ledger shows a release of these users' rows under other user ids. This "
                    "one would be drawn anew, and the two could be joined. Give the users the ids "
                    "that they had then. If that release was never published, give another "
                    "--ledger."
                )
            if kinship == Kinship.SAME_IDS:
                known.setdefault(sketch.overlap(theirs), place)
        if known:
            folder = known[max(known)]
        else:
            folder, key = graphs / secrets.token_hex(8), secrets.token_hex(32)
            add_record(folder, {"key": key, "sketch": asdict(sketch), "releases": {}})
    with Lease(folder, waits=True):
        record = latest_record(folder)
        assert record is not None
        yield History(folder, record["key"], sketch, record["releases"])
