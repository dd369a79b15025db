"""One step of Equation 8 for all values, by either of two engines."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np
import pyarrow as pa
from graphframes import GraphFrame
from graphframes.lib import Pregel
from pyspark.sql import Column, DataFrame, Observation
from pyspark.sql import functions as F

from leakgauge.graph import dense
from leakgauge.graph.dense import Dense, Floats
from leakgauge.graph.grid import Grid
from leakgauge.graph.product import Piece, Sums, multiply
from leakgauge.graph.store import GraphStore, adjacency_tiles
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import Workspace, shuffles_for

BOUND = 0.5  # of a clipped residual


@dataclass(frozen=True)
class Rule:
    """The residual homophily strength, and whether residuals are clipped at each step."""

    homophily: float
    clipped: bool


class Engine(Protocol):
    """Keeps states in Parquet, in a form of its own."""

    def start(self, prior: Dense, location: Location) -> Location:
        """Where the prior lies as a state; it may be saved at `location`."""

    def step(self, prior: Location, state: Location, rule: Rule, location: Location) -> Sums:
        """Save the next state. Returns two rows: each value's L1 change, and its L1 norm."""

    def finish(self, state: Location, location: Location) -> Dense:
        """A state as a matrix; it may be saved at `location`."""


def equation_8(rule: Rule, piece: Piece) -> tuple[Floats, Sums]:
    """p(t) = q + 2 w M p(t-1), on residuals, with the sums that the stopping rule needs."""
    state = piece.product
    state *= np.float32(2 * rule.homophily)
    state += piece.side
    if rule.clipped:
        np.clip(state, -BOUND, BOUND, out=state)
    ones = np.ones(len(state), np.float32)
    scratch = state - piece.operand
    change = ones @ np.abs(scratch, out=scratch)
    return state, np.array([change, ones @ np.abs(state, out=scratch)], np.float64)


class TiledEngine:
    """Tiles as rows, summed by a compiled kernel."""

    def __init__(self, store: GraphStore, grid: Grid, workspace: Workspace) -> None:
        self._tiles = adjacency_tiles(store, grid, workspace)
        self._grid = grid

    def start(self, prior: Dense, location: Location) -> Location:
        return prior.location

    def step(self, prior: Location, state: Location, rule: Rule, location: Location) -> Sums:
        operand, side = Dense(state, self._grid), Dense(prior, self._grid)
        return multiply(self._tiles, operand, partial(equation_8, rule), location, side)[1]

    def finish(self, state: Location, location: Location) -> Dense:
        return Dense(state, self._grid)


class PregelEngine:
    """GraphFrames' Pregel: a row per edge and a column per value."""

    def __init__(self, store: GraphStore, grid: Grid, workspace: Workspace) -> None:
        self._store = store
        self._grid = grid
        self._values = [f"v{index}" for index in range(grid.width)]

    def start(self, prior: Dense, location: Location) -> Location:
        names = self._values

        def widen(users: pa.StructArray, parts: dict[str, Floats]) -> Iterator[pa.RecordBatch]:
            yield pa.record_batch([users.field("id"), *parts["prior"].T], ["id", *names])

        users = self._store.table("vertices").select("id")
        dense.export(users, {"prior": prior}, self._grid, widen, self._schema(), location)
        return location

    def step(
        self, prior: Location, state: Location, rule: Rule, location: Location, count: int = 1
    ) -> Sums:
        """Pregel has no global stopping rule, so jobs run it one superstep at a time."""
        values = self._values
        priors = prior.read_table(self._schema()).toDF("id", *(f"q_{name}" for name in values))
        states = state.read_table(self._schema()).toDF("id", *(f"old_{name}" for name in values))
        change = [F.abs(F.col(name) - F.col(f"old_{name}")) for name in values]
        norm = [F.abs(name) for name in values]
        sums = F.to_json(F.array(*map(F.sum, change + norm))).alias("sums")
        seen = Observation()
        with shuffles_for(location.spark, self._store.shape.edges * (2 + len(values) // 4)):
            result = self._supersteps(priors.join(states, "id", "inner"), rule, count)
            try:
                location.write_table(result.observe(seen, sums).select("id", *values))
            finally:
                result.unpersist()
        return np.array(json.loads(seen.get["sums"]), np.float64).reshape(2, -1)

    def _supersteps(self, vertices: DataFrame, rule: Rule, count: int) -> DataFrame:
        edges = self._store.table("edges")
        pregel = GraphFrame(vertices, edges.union(edges.select("dst", "src"))).pregel
        names = self._values
        if len(names) == 1:
            pregel.sendMsgToDst(Pregel.src(names[0])).aggMsgs(F.sum(Pregel.msg()))
            received = [Pregel.msg()]
        else:
            received = [Pregel.msg()[name] for name in names]
            pregel.sendMsgToDst(F.struct(*(Pregel.src(name).alias(name) for name in names)))
            pregel.aggMsgs(F.struct(*(F.sum(Pregel.msg()[name]).alias(name) for name in names)))
        for name, message in zip(names, received, strict=True):
            pregel.withVertexColumn(name, F.col(f"old_{name}"), _updated(name, message, rule))
        pregel.required_src_columns(*self._values)
        result: DataFrame = pregel.setMaxIter(count).setCheckpointInterval(0).run()
        return result

    def finish(self, state: Location, location: Location) -> Dense:
        rows = state.read_table(self._schema()).select("id", F.array(*self._values).alias("vector"))
        return dense.from_rows(rows, self._grid, location)

    def _schema(self) -> str:
        return ", ".join(["id int", *(f"{name} float" for name in self._values)])


def _updated(name: str, message: Column, rule: Rule) -> Column:
    received = F.coalesce(message, F.lit(0.0))  # a user without friends gets no message
    state = F.col(f"q_{name}") + 2 * rule.homophily * received
    if rule.clipped:
        state = F.least(F.greatest(state, F.lit(-BOUND)), F.lit(BOUND))
    return state.cast("float")


ENGINES: dict[str, type[TiledEngine | PregelEngine]] = {
    "tiled": TiledEngine,
    "pregel": PregelEngine,
}
