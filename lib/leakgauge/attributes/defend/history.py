"""What the ledger remembers of a graph from one release to the next: its key, and blend's groups.

Each graph has a folder under `graphs` in the ledger, and is known again by its sketch.
"""

from __future__ import annotations

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any

from leakgauge.attributes.defend.blend import Grouping
from leakgauge.attributes.defend.marks import Marks
from leakgauge.attributes.defend.sketch import (
    MIN_OVERLAP,
    Kinship,
    Sketch,
    TableSketch,
    has_same_ids_in_other_tables,
    kinship,
)
from leakgauge.attributes.defend.stored_groups import StoredGroups
from leakgauge.engines.engine import Engine
from leakgauge.errors import InputError
from leakgauge.graph.network import GraphShape
from leakgauge.runs.lease import Lease
from leakgauge.runs.ledger import add_record, latest_record, spaced_records
from leakgauge.runs.storage import Location

MIN_KINSHIP = 0.05  # the share of their users that two versions of a graph are seen to share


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
    # table the `folders` that hold them.
    releases: dict[str, dict[str, Any]]
    strays: float  # the share of users who were released before under another id or key

    @property
    def terms(self) -> dict[str, Terms]:
        return {
            kind: Terms(each["attributes"], each["keeps_ids"])
            for kind, each in self.releases.items()
        }

    def groups(
        self, engine: Engine, kind: str, marks: Marks, shape: GraphShape
    ) -> tuple[Grouping | None, int]:
        """The finest groups that this remedy has formed, and how many users the changes expose."""
        if "folders" not in (earlier := self.releases.get(kind, {})):
            return None, 0
        groups, exposed = {}, 0
        for table, name in earlier["folders"].items():
            if getattr(shape, table):
                stored = StoredGroups.load(engine, self.folder / name, marks, shape.chunking)
                groups[table], users = stored.recall(earlier["size"])
                exposed = max(exposed, users)
        return Grouping(earlier["size"], groups), exposed

    def add(
        self,
        engine: Engine,
        kind: str,
        terms: Terms,
        marks: Marks,
        shape: GraphShape,
        finest: Grouping | None,
    ) -> None:
        """Remember a release. Its groups take the place of the same tables' earlier ones."""
        release, before = asdict(terms), self.releases.get(kind, {}).get("folders", {})
        names = dict(before)
        if finest:
            for table, groups in finest.groups.items():
                earlier = self.folder / before[table] if table in before else None
                names[table] = f"groups-{secrets.token_hex(8)}"
                stored = StoredGroups.load(engine, earlier, marks, shape.chunking)
                stored.save(groups, self.folder / names[table])
            release |= {"size": finest.size, "folders": names}
        _add_state(self.folder, self.key, self.sketch, self.releases | {kind: release})
        for name in set(before.values()) - set(names.values()):
            (self.folder / name).delete()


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


def protected_in_other_tables(ledger: Location, sketch: Sketch) -> set[str]:
    """The attributes that releases protect which have these user ids, but none of these tables."""
    records = (latest_record(entry.location) for entry in (ledger / "graphs").entries())
    return {
        name
        for record in records
        if record and has_same_ids_in_other_tables(sketch, _sketch_in(record))
        for release in record["releases"].values()
        for name in release["attributes"]
    }


def _find_entry(graphs: Location, sketch: Sketch) -> tuple[Location | None, float]:
    """The folder of the nearest version, if possible a released one, and the share of strays."""
    found = []
    for entry in graphs.entries():
        if records := spaced_records(entry.location):
            # Earlier versions may have users whom the latest lacks.
            versions = [each for each in records if each["releases"]] or records
            kin = Kinship.strongest(kinship(sketch, _sketch_in(each)) for each in versions)
            found.append((bool(versions[0]["releases"]), kin, entry.location))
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
