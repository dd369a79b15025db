"""What the ledger remembers of a graph from one release to the next: its key, and blend's groups.

A graph's versions differ in some rows, so it is known again by a *sketch*: the lowest hashes of its
links. Each graph has a folder under `graphs` in the ledger.
"""

from __future__ import annotations

import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from leakgauge.attributes.defend.blend import Grouping, gather_groups
from leakgauge.attributes.defend.marks import Hashes, Marks, link_marks
from leakgauge.engines.engine import Batch, Engine, SavedTable, numbers
from leakgauge.engines.tables import by_hash, inner_join, parts_for
from leakgauge.errors import InputError
from leakgauge.graph.chunks import Chunking
from leakgauge.graph.network import Graph, concat_matching
from leakgauge.graph.rows import LINK_TABLES, Rows
from leakgauge.runs.lease import Lease
from leakgauge.runs.ledger import add_record, latest_record
from leakgauge.runs.storage import Location

SKETCH_SIZE = 256
MIN_OVERLAP = 0.5  # the share of the smaller one's links that two versions of a graph have alike

# As Parquet has them, since Spark has no unsigned numbers. `hash` is the user's mark.
_STORED = pa.schema({"hash": pa.int64(), "group": pa.int64()})
_GROUPED = pa.schema({"hash": pa.uint64(), "group": pa.uint64()})
_NUMBERED = pa.schema({"hash": pa.uint64(), "id": pa.int32()})


def sketch_of(engine: Engine, graph: Graph, tables: Mapping[str, Rows]) -> list[int]:
    def lowest(*parts: Hashes) -> Hashes:
        return np.unique(np.concatenate(parts))[:SKETCH_SIZE]

    marks = Marks.of(engine, graph, "sketch")
    found = [
        engine.reduce(lambda *given: lowest(link_marks(*given)), lowest, rows, *marks.of_ends(name))
        for name, rows in tables.items()
        if name in LINK_TABLES
    ]
    return list(map(int, lowest(np.zeros(0, np.uint64), *found)))


def overlap(ours: Sequence[int], theirs: Sequence[int]) -> float:
    """The share of the smaller graph's links that the other has too, from two sketches."""
    end = min((each[-1] for each in (ours, theirs) if len(each) == SKETCH_SIZE), default=np.inf)
    first, second = ({hashed for hashed in each if hashed <= end} for each in (ours, theirs))
    return len(first & second) / max(1, min(len(first), len(second)))


@dataclass(frozen=True)
class History:
    """One graph's entry in the ledger."""

    folder: Location
    key: str
    sketch: list[int]
    # By the kind of remedy: the `attributes` that were audited; and for `blend` the `size` of the
    # finest groups, and by table the `folders` that hold them.
    releases: dict[str, dict[str, Any]]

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

    def add(
        self,
        engine: Engine,
        kind: str,
        audited: Sequence[str],
        marks: Marks,
        finest: Grouping | None,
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
        release: dict[str, Any] = {"attributes": sorted({*earlier.get("attributes", ()), *audited})}
        release |= {"size": finest.size, "folders": names} if finest else {}
        releases = self.releases | {kind: release}
        add_record(self.folder, {"key": self.key, "sketch": self.sketch, "releases": releases})
        for name in earlier.get("folders", {}).values():
            (self.folder / name).delete()


@contextmanager
def history_of(ledger: Location, sketch: list[int]) -> Iterator[History]:
    """The entry of the graph with this sketch, or a new one. Other runs on it wait meanwhile."""
    graphs = ledger / "graphs"
    graphs.make_folder()
    graphs.keep_private()
    with Lease(graphs, waits=True):
        records = ((entry.location, latest_record(entry.location)) for entry in graphs.entries())
        known = [(overlap(sketch, each["sketch"]), place) for place, each in records if each]
        share, folder = max(known, key=lambda pair: pair[0], default=(0, graphs))
        if share < MIN_OVERLAP:
            folder = graphs / secrets.token_hex(8)
            add_record(folder, {"key": secrets.token_hex(32), "sketch": sketch, "releases": {}})
    with Lease(folder, waits=True):
        record = latest_record(folder)
        assert record is not None
        yield History(folder, record["key"], sketch, record["releases"])
