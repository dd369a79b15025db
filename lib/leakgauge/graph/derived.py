"""A stored graph with some of its edges or behaviors changed."""

from __future__ import annotations

from dataclasses import replace

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from leakgauge.graph.ingest import save_vertices
from leakgauge.graph.spectral import spectral_radius
from leakgauge.graph.store import TILES, GraphStore
from leakgauge.graph.tiles import both_ways, build_tiles
from leakgauge.runs.workspace import Record, Workspace, shuffles_for


def derive_store(
    store: GraphStore, changed: dict[str, DataFrame], needs_radius: bool, workspace: Workspace
) -> GraphStore:
    """A store with the same ids, which shares the unchanged tables.

    Unless it is needed, the spectral radius stays as it was.
    """
    if not changed:
        return store
    folder, shape = workspace / "store", store.shape
    names = ["vertices", *changed, *[TILES] * ("edges" in changed)]
    derived = replace(store, _elsewhere={name: folder / name for name in names})

    def save() -> Record:
        sizes: Record = {}
        for name, table in changed.items():
            sizes |= (folder / name).write_counting(table, F.count("*").alias(name))
        ids, edges = store.table("vertices").select("id", "user"), derived.table("edges")
        sizes |= save_vertices(ids, edges, derived.table("behaviors"), folder)
        if "edges" in changed:
            entries, users = 2 * sizes["edges"], shape.users
            build_tiles(both_ways(edges), entries, (users, users), shape.chunk_rows, folder / TILES)
            if needs_radius:
                radius = spectral_radius(
                    folder / TILES, users, entries, shape.chunk_rows, workspace
                )
                sizes["spectral_radius"] = radius
        return sizes

    with shuffles_for(workspace.spark, 2 * shape.edges + shape.behaviors):
        return replace(derived, shape=replace(shape, **workspace.stage("derive store", save)))
