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
from leakgauge.attributes.defend.sketch import MIN_OVERLAP, Sketch, TableSketch, kinship
from leakgauge.engines.engine import Batch, Engine, SavedTable, numbers
from leakgauge.engines.tables import by_hash, inner_join, parts_for
from leakgauge.errors import InputError
from leakgauge.graph.network import GraphShape, concat_matching
from leakgauge.runs.lease import Lease
from leakgauge.runs.ledger import add_record, latest_record
from leakgauge.runs.storage import Location

MIN_KINSHIP = 0.05  # the share of their users that two versions of a graph are seen to share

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
    sketch: Sketch  # of today's tables, and of those that only earlier versions had
    # By the kind of remedy: its `Terms`; and for `blend` the `size` of the finest groups, and by
    # table their number of `users` and the `folders` that hold them.
    releases: dict[str, dict[str, Any]]
    strays: float  # the share of users who were released before under another id or key

    @property
    def terms(self) -> dict[str, Terms]:
        return {
            kind: Terms(each["attributes"], each["keeps_ids"])
            for kind, each in self.releases.items()
        }

    def groups(self, engine: Engine, kind: str, marks: Marks, shape: GraphShape) -> Grouping | None:
        """The finest groups that this remedy has formed, for the users whom the graph still has."""
        if "folders" not in (earlier := self.releases.get(kind, {})):
            return None
        chunking, parts, found = shape.chunking, parts_for(2 * shape.users), {}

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
            if not getattr(shape, table):
                continue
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

        changed = 0
        for table, groups in earlier.groups.items():
            stayed, new = engine.reduce(count, np.add, groups)
            before = self.releases[kind]["users"][table]
            users = before - stayed + new * (new < earlier.size)
            changed = max(changed, int(min(users, ceil(before / earlier.size))))
        return changed

    def add(
        self, engine: Engine, kind: str, terms: Terms, marks: Marks, finest: Grouping | None
    ) -> None:
        """Remember a release. Its groups take the place of the same tables' earlier ones."""

        def rows(*columns: Hashes) -> list[pa.Table]:
            return [pa.table([column.view(np.int64) for column in columns], schema=_STORED)]

        groups = finest.groups if finest else {}
        names = {table: f"groups-{secrets.token_hex(8)}" for table in groups}
        for table, own in groups.items():
            here = engine.workspace / f"groups-{table}"
            engine.save(rows, marks.users, own, schema=_STORED, location=here)
            here.copy_to(self.folder / names[table])
        earlier: dict[str, Any] = {"users": {}, "folders": {}} | self.releases.get(kind, {})
        release = asdict(terms)
        if finest:
            users = earlier["users"] | dict.fromkeys(groups, sum(engine.ask(len, marks.users)))
            release |= {"size": finest.size, "users": users, "folders": earlier["folders"] | names}
        _add_state(self.folder, self.key, self.sketch, self.releases | {kind: release})
        for table in names.keys() & earlier["folders"].keys():
            (self.folder / earlier["folders"][table]).delete()


@contextmanager
def history_of(ledger: Location, sketch: Sketch) -> Iterator[History]:
    """The entry of the graph with this sketch, or a new one. Other runs on it wait meanwhile."""
    graphs = ledger / "graphs"
    graphs.make_folder()
    graphs.keep_private()
    with Lease(graphs, waits=True):
        folder, strays = _find_entry(graphs, sketch)
        if folder is None:
            folder = graphs / secrets.token_hex(8)
            _add_state(folder, secrets.token_hex(32), sketch, {})
    with Lease(folder, waits=True):
        record = latest_record(folder)
        assert record is not None
        earlier = _sketch_in(record) if record["releases"] else {}
        yield History(folder, record["key"], {**earlier, **sketch}, record["releases"], strays)


def _find_entry(graphs: Location, sketch: Sketch) -> tuple[Location | None, float]:
    """The folder of the nearest version, if possible a released one, and the share of strays."""
    found = [
        (bool(record["releases"]), kinship(sketch, _sketch_in(record)), entry.location)
        for entry in graphs.entries()
        if (record := latest_record(entry.location))
    ]
    found.sort(key=lambda each: each[:2], reverse=True)
    folder = next((place for _, kin, place in found if kin.same_ids >= MIN_KINSHIP), None)
    released = [(kin, place) for is_released, kin, place in found if is_released]
    renamed = [kin.other_ids for kin, _ in released]
    elsewhere = [kin.same_ids for kin, place in released if place is not folder]
    if max(renamed, default=0) >= MIN_KINSHIP:
        raise InputError(
            "the ledger shows a release of these users' rows under other user ids. This one would "
            "be drawn anew, and the two could be joined. Give the users the ids that they had "
            "then. If that release was never published, give another --ledger."
        )
    if max(elsewhere, default=0) >= MIN_OVERLAP:
        raise InputError(
            "the ledger shows that parts of this graph were released apart, each with its own key. "
            "All but one would be drawn anew, and could be joined with their earlier releases. Go "
            "on releasing them apart. If they were never published, give another --ledger."
        )
    return folder, sum(renamed) + sum(elsewhere)


def _sketch_in(record: dict[str, Any]) -> Sketch:
    return {table: TableSketch.restored(saved) for table, saved in record["sketch"].items()}


def _add_state(folder: Location, key: str, sketch: Sketch, releases: dict[str, Any]) -> None:
    tables = {table: asdict(each) for table, each in sketch.items()}
    add_record(folder, {"key": key, "sketch": tables, "releases": releases})
