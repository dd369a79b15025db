"""The graph store: a versioned folder of Parquet tables, which opens as a GraphFrame."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from graphframes import GraphFrame
from pyspark.sql import DataFrame, SparkSession

from leakgauge.errors import InputError
from leakgauge.graph.grid import Grid
from leakgauge.graph.tiles import Tiles, cut_tiles, open_tiles
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import Workspace

FORMAT_VERSION = 1
MANIFEST = "graph.json"
TILES = "tiles"  # the adjacency matrix, in the form of graph.tiles

# Ids are dense, and follow the order of the users' and items' own text.
TABLES = {
    "vertices": "id int, user string, degree int, behaviors int",
    "edges": "src int, dst int",  # each friendship once, with src < dst
    "items": "id int, item string",
    "behaviors": "id int, item int, value float",
    "attributes": "id int, attribute string, value string",
}


@dataclass(frozen=True)
class GraphShape:
    users: int
    linked_users: int  # those with a friend or a behavior
    edges: int
    items: int
    behaviors: int
    max_degree: int
    spectral_radius: float
    chunk_rows: int

    @property
    def average_degree(self) -> float:
        return 2 * self.edges / max(1, self.linked_users)

    def describe(self) -> dict[str, Any]:
        return {**asdict(self), "average_degree": self.average_degree}


@dataclass(frozen=True)
class GraphStore:
    """An ingested graph. `counts` tells what was read, merged and dropped on the way in."""

    location: Location
    shape: GraphShape
    counts: dict[str, int]
    warnings: tuple[str, ...]
    _elsewhere: Mapping[str, Location] = field(default_factory=dict, repr=False)

    def _path(self, name: str) -> Location:
        return self._elsewhere.get(name) or self.location / name

    def table(self, name: str) -> DataFrame:
        """One of vertices, edges, items, behaviors and attributes."""
        return self._path(name).read_table(TABLES[name])

    def graphframe(self) -> GraphFrame:
        """The users and their friendships, each friendship once."""
        return GraphFrame(self.table("vertices"), self.table("edges"))

    def describe(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "shape": asdict(self.shape),
            "counts": self.counts,
            "warnings": list(self.warnings),
        }


def open_graph(spark: SparkSession, path: str) -> GraphStore:
    """Open the store that `ingest` wrote at a path."""
    location = Location.of(spark, str(path))
    if not location.exists():
        raise InputError(f"the graph store {location} does not exist; make it with the ingest job")
    if not (location / "_SUCCESS").exists():
        raise InputError(f"{location} is not a finished graph store; run ingest to its end")
    return read_manifest(location)


def read_manifest(location: Location) -> GraphStore:
    manifest = (location / MANIFEST).read_json()
    if manifest is None or "format_version" not in manifest:
        raise InputError(f"{location} is not a graph store; give a folder that ingest wrote")
    if manifest["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{location} has store format {manifest['format_version']}, and this leakgauge reads "
            f"up to {FORMAT_VERSION}; upgrade leakgauge"
        )
    if missing := [name for name in (*TABLES, TILES) if not (location / name).exists()]:
        raise InputError(f"the graph store {location} has lost {', '.join(missing)}; ingest again")
    shape = GraphShape(**manifest["shape"])
    return GraphStore(location, shape, manifest["counts"], tuple(manifest["warnings"]))


def adjacency_tiles(store: GraphStore, grid: Grid, workspace: Workspace) -> Tiles:
    """The store's tiles, cut into the grid's blocks once for each workspace."""
    whole, cut = store._path(TILES), workspace / f"tiles-{grid.blocks}"
    if grid.blocks > 1:
        workspace.stage(f"cut tiles in {grid.blocks}", lambda: cut_tiles(whole, grid, cut))
    return open_tiles(whole, grid, cut)
