"""VIAL, as far as the AttriInfer paper outlines it, for all targets at once.

A walk from the target moves along friendships, items and disclosed values, and where it ends, users
vote for their own values. The walk is linear, so its transpose, started from the votes, scores
everyone. Items and values are rows of the state too, and a step of the walk is two products.
"""

from __future__ import annotations

from functools import reduce
from math import floor, log

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from leakgauge.attributes.split import Training
from leakgauge.graph import dense
from leakgauge.graph.dense import Dense, Floats
from leakgauge.graph.grid import saved_grid
from leakgauge.graph.product import Piece, Sums, multiply, no_sums
from leakgauge.graph.store import GraphStore
from leakgauge.graph.tiles import both_ways, tile_matrix
from leakgauge.runs.workspace import Workspace

RESTART = 0.1


def walk_steps(users: int) -> int:
    return max(1, floor(log(users)))


def _gathered(piece: Piece) -> tuple[Floats, Sums]:
    return no_sums(piece.product)


def _restarted(piece: Piece) -> tuple[Floats, Sums]:
    return no_sums(np.float32(1 - RESTART) * piece.product + np.float32(RESTART) * piece.side)


def _entries(store: GraphStore, training: Training) -> tuple[DataFrame, DataFrame]:
    """Two matrices. One takes each item's and value's mean over its users, and keeps the users' own
    rows. The other takes each user's mean over each kind of link, and then over the kinds."""
    users, items = store.shape.users, store.shape.items
    liked = store.table("behaviors").select("id", F.col("item") + users, F.lit("behaviors"))
    held = training.labels.select("id", F.explode("held").alias("value"))
    shared = liked.union(held.select("id", F.col("value") + users + items, F.lit("values"))).toDF(
        "id", "hub", "kind"
    )
    everyone = store.table("vertices").join(training.labels, "id", "left")
    into_hubs = shared.join(shared.groupBy("hub").count(), "hub", "inner").select(
        "hub", "id", 1 / F.col("count")
    )

    sizes = {
        "friends": F.col("degree"),
        "behaviors": F.col("behaviors"),
        "values": F.when(F.col("held").isNull(), 0).otherwise(F.size("held")),
    }
    kinds = reduce(
        lambda left, right: left + right, ((size > 0).cast("int") for size in sizes.values())
    )
    own = F.coalesce(*(F.when(F.col("kind") == kind, size) for kind, size in sizes.items()))
    links = shared.union(both_ways(store.table("edges")).withColumn("kind", F.lit("friends")))
    into_users = links.join(everyone, "id", "inner").select("id", "hub", 1 / (kinds * own))
    matrices = into_hubs.union(store.table("vertices").select("id", "id", F.lit(1.0))), into_users
    first, second = (matrix.toDF("row", "column", "weight") for matrix in matrices)
    return first, second


def votes(store: GraphStore, training: Training, workspace: Workspace) -> Dense:
    """The votes for each value that each user's walk collects. The users are the first rows."""
    shape, folder = store.shape, workspace / "vial"
    rows, links = shape.users + shape.items + len(training.values), shape.behaviors + training.users
    counts = links + shape.users, links + 2 * shape.edges
    grid = saved_grid(
        "vial", rows, len(training.values), 2 * max(counts), shape.chunk_rows, workspace
    )

    def walk() -> None:
        into_hubs, into_users = (
            tile_matrix(entries, count, rows, grid, folder / "scratch" / name)
            for entries, count, name in zip(
                _entries(store, training), counts, ("hubs", "users"), strict=True
            )
        )
        state = cast = dense.from_rows(
            training.vectors(1 / F.size("held"), 0.0), grid, folder / "scratch/cast"
        )
        for step in range(walk_steps(shape.users)):
            workspace.progress.advance(f"step {step + 1} of {walk_steps(shape.users)}")
            half = multiply(into_hubs, state, _gathered, folder / "scratch/half")[0]
            state = multiply(into_users, half, _restarted, folder / "votes", side=cast)[0]
        (folder / "scratch").delete()

    workspace.stage("walk vial", walk)
    return Dense(folder / "votes", grid)
