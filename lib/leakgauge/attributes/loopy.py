"""The paper's basic version: loopy belief propagation (Equations 2 to 4), in log-odds.

Each edge of the GraphFrame carries a message each way, with a number for each value. Sums of
log-odds neither overflow nor vanish at a hub, as the paper's products would.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa
from graphframes import GraphFrame
from pyspark.sql import Column
from pyspark.sql import functions as F

from leakgauge.graph import dense
from leakgauge.graph.dense import Dense, Floats
from leakgauge.graph.engines import Rule
from leakgauge.graph.grid import Grid
from leakgauge.graph.product import Sums
from leakgauge.graph.store import GraphStore
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import Workspace, shuffles_for

_VERTICES = "id int, belief array<float>"
_EDGES = "src int, dst int, forward array<float>, backward array<float>"
_SUREST = 1 - 1e-7


def log_odds(residuals: Floats) -> Floats:
    return np.asarray(
        2 * np.arctanh(np.clip(2 * residuals.astype(float), -_SUREST, _SUREST)), np.float32
    )


def equation_3(homophily: float, belief: Floats, received: Floats) -> Floats:
    """What a user tells a friend: their belief, less what that friend told them."""
    return log_odds(np.asarray(homophily * np.tanh((belief - received) / 2)))


def _lists(matrix: Floats) -> pa.Array:
    ends = np.arange(0, matrix.size + 1, matrix.shape[1], dtype=np.int32)
    return pa.ListArray.from_arrays(ends, matrix.ravel())


def _pass_messages(
    homophily: float, width: int, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        src, dst, forward, backward = (
            column.flatten().to_numpy().reshape(-1, width) for column in batch.columns[2:]
        )
        messages = equation_3(homophily, src, backward), equation_3(homophily, dst, forward)
        yield pa.record_batch(
            [*batch.columns[:2], *map(_lists, messages)], ["src", "dst", "forward", "backward"]
        )


class LoopyEngine:
    """A state is a table of beliefs and one of messages. The matrix at the end holds log-odds."""

    def __init__(self, store: GraphStore, grid: Grid, workspace: Workspace) -> None:
        self._store = store
        self._grid = grid

    def start(self, prior: Dense, location: Location) -> Location:
        def believe(users: pa.StructArray, parts: dict[str, Floats]) -> Iterator[pa.RecordBatch]:
            yield pa.record_batch(
                [users.field("id"), _lists(log_odds(parts["prior"]))], ["id", "belief"]
            )

        users = self._store.table("vertices").select("id")
        dense.export(users, {"prior": prior}, self._grid, believe, _VERTICES, location / "vertices")
        return location

    def step(self, prior: Location, state: Location, rule: Rule, location: Location) -> Sums:
        width = self._grid.width
        beliefs = (state / "vertices").read_table(_VERTICES)
        if state is prior:
            silence = F.array_repeat(F.lit(0.0).cast("float"), width)
            edges = self._store.table("edges").withColumns(
                {"forward": silence, "backward": silence}
            )
        else:
            edges = (state / "edges").read_table(_EDGES)
        triplets = GraphFrame(beliefs, edges).triplets.select(
            "edge.src",
            "edge.dst",
            F.col("src.belief").alias("from"),
            "dst.belief",
            "edge.forward",
            "edge.backward",
        )

        def residual(name: str, at: int) -> Column:
            return F.tanh(F.col(name)[at] / 2) / 2

        with shuffles_for(location.spark, self._store.shape.edges * (2 + width // 2)):
            passing = partial(_pass_messages, rule.homophily, width)
            (location / "edges").write_table(triplets.mapInArrow(passing, _EDGES))
            sent = (location / "edges").read_table(_EDGES)
            terms = (prior / "vertices").read_table(_VERTICES)
            terms = terms.union(sent.select("dst", "forward")).union(sent.select("src", "backward"))
            equation_4 = F.array(*(F.sum(F.col("belief")[at]) for at in range(width)))
            new = terms.groupBy("id").agg(equation_4.cast("array<float>").alias("belief"))
            change = [F.abs(residual("belief", at) - residual("old", at)) for at in range(width)]
            norm = [F.abs(residual("belief", at)) for at in range(width)]
            sums = F.to_json(F.array(*map(F.sum, change + norm))).alias("sums")
            both = new.join(beliefs.toDF("id", "old"), "id", "inner")
            totals = (location / "vertices").write_counting(both, sums)["sums"]
        return np.array(json.loads(totals), np.float64).reshape(2, -1)

    def finish(self, state: Location, location: Location) -> Dense:
        rows = (state / "vertices").read_table(_VERTICES).toDF("id", "vector")
        return dense.from_rows(rows, self._grid, location)
