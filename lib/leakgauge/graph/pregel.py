"""AttriInfer's propagation (Equation 8) by GraphFrames' Pregel, for `--engine pregel`.

Its DataFrames have a row for each edge or user, and a column for each value.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from leakgauge.engines.engine import Engine, PieceAndAnswer, SavedTable
from leakgauge.engines.tiled import TiledEngine
from leakgauge.graph.chunks import Dense, Entries, Floats
from leakgauge.graph.network import Links
from leakgauge.graph.propagation import RESIDUAL_BOUND, HomophilyRule, Step, change_and_norm
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import shuffles_for


def pregel_step(
    engine: Engine, links: Links, prior: Dense, rule: HomophilyRule, width: int, supersteps: int = 1
) -> Step:
    """The same step as `product_step`, for a matrix of users by `width` values.

    Pregel has no stopping rule over the whole graph, so jobs run it one superstep at a time.
    """
    assert isinstance(engine, TiledEngine)
    names, chunking = [f"v{index}" for index in range(width)], links.shape.chunking
    edges, vertices = engine.workspace / "edges", engine.workspace / "vertices"
    ends = pa.schema({"src": pa.int32(), "dst": pa.int32()})
    floats = {f"{kind}_{name}": pa.float32() for kind in ("prior", "old") for name in names}
    wide = pa.schema({"id": pa.int32(), **floats})

    def edge_rows(friends: Entries) -> Iterator[pa.Table]:
        yield pa.table([friends.ids, friends.columns], schema=ends)

    def vertex_rows(chunk: int, prior: Floats, state: Floats) -> Iterator[pa.Table]:
        yield pa.table([np.array(chunking.span(chunk), np.int32), *prior.T, *state.T], schema=wide)

    def run(folder: Location) -> None:
        with shuffles_for(folder.spark, links.shape.edges * (2 + width // 4)):
            result = _run_pregel(vertices.read_table(), edges.read_table(), names, rule, supersteps)
            try:
                folder.write_table(result.select("id", *names))
            finally:
                result.unpersist()

    def step(state: Dense) -> Dense:
        engine.save(vertex_rows, chunking.chunks, prior, state, schema=wide, location=vertices)
        folder, _, seconds = engine.run_once(run)
        folder.make_folder()  # it is gone if an earlier try got past this step
        frame = folder.read_table(", ".join(["id int", *(f"{name} float" for name in names)]))
        rows = [SavedTable("state", folder, frame, chunking.rows)]
        sent = engine.send(
            lambda batch: chunking.scatter(batch.table["id"].to_numpy(), batch.table), rows
        )
        following = engine.map(partial(_state_of_rows, names), sent, state)
        engine.drop(sent)
        folder.delete()
        return replace(following, seconds=seconds + sent.seconds + following.seconds)

    engine.save(edge_rows, links.friends, schema=ends, location=edges)
    return step


def _state_of_rows(
    names: list[str], parts: list[pa.Table], before: Floats
) -> PieceAndAnswer[Floats]:
    rows = pa.concat_tables(parts).sort_by("id")
    state = np.column_stack([rows[name].to_numpy() for name in names])
    return PieceAndAnswer(state, change_and_norm(state, before))


def _run_pregel(
    vertices: DataFrame, edges: DataFrame, names: list[str], rule: HomophilyRule, supersteps: int
) -> DataFrame:
    from graphframes import GraphFrame
    from graphframes.lib import Pregel

    pregel = GraphFrame(vertices, edges).pregel
    if len(names) == 1:
        pregel.sendMsgToDst(Pregel.src(names[0])).aggMsgs(F.sum(Pregel.msg()))
        received = [Pregel.msg()]
    else:
        received = [Pregel.msg()[name] for name in names]
        pregel.sendMsgToDst(F.struct(*(Pregel.src(name).alias(name) for name in names)))
        pregel.aggMsgs(F.struct(*(F.sum(Pregel.msg()[name]).alias(name) for name in names)))
    for name, message in zip(names, received, strict=True):
        pregel.withVertexColumn(name, F.col(f"old_{name}"), _equation_8_column(name, message, rule))
    pregel.required_src_columns(*names)
    result: DataFrame = pregel.setMaxIter(supersteps).setCheckpointInterval(0).run()
    return result


def _equation_8_column(name: str, message: Column, rule: HomophilyRule) -> Column:
    received = F.coalesce(message, F.lit(0.0))  # a user without friends gets no message
    state = F.col(f"prior_{name}") + 2 * rule.homophily * received
    if rule.clipped:
        state = F.least(F.greatest(state, F.lit(-RESIDUAL_BOUND)), F.lit(RESIDUAL_BOUND))
    return state.cast("float")
