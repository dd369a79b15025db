"""AttriInfer's propagation along friendships, and repeating any such step until it settles.

Equation numbers are those of the AttriInfer paper (Jia, Wang, Zhang and Gong, WWW 2017). A *state*
is a matrix of users by values. It holds *residuals*, which are probabilities less 0.5.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from leakgauge.arrays import Floats
from leakgauge.engines.engine import Engine, PieceAndAnswer, SavedTable
from leakgauge.engines.tiled import TiledEngine
from leakgauge.errors import InputError
from leakgauge.graph.chunks import Dense, Entries, ids_in
from leakgauge.graph.network import Links
from leakgauge.graph.product import multiply
from leakgauge.runs.spark import shuffles_for
from leakgauge.runs.storage import Location

RESIDUAL_BOUND = 0.5  # clipping keeps a residual within plus or minus this
LARGEST_NORM = 1e25  # past this, one more step could overflow a 32-bit float

# Computes the next state from a state. Each chunk's answer is its `change_and_norm`.
Step = Callable[[Dense], Dense]


@dataclass(frozen=True)
class HomophilyRule:
    """How strongly friends are taken to be alike, and whether residuals are clipped at each step.

    `homophily` is the paper's ŵ: the chance that two friends have the same value, less 0.5.
    """

    homophily: float
    clipped: bool


@dataclass(frozen=True)
class StoppingRule:
    tolerance: float = 1e-3
    max_steps: int = 50
    early: bool = True  # if False, all the steps are run, as in the paper's printed version


@dataclass(frozen=True)
class PropagationTrace:
    """Each step's largest relative error among the values, and its time."""

    errors: list[float]
    step_seconds: list[float]
    converged: bool


def equation_8(
    rule: HomophilyRule, friends_sum: Floats, prior: Floats, before: Floats
) -> PieceAndAnswer[Floats]:
    """p(t) = q + 2 w M p(t-1), where `friends_sum` is M p(t-1) and the prior is q."""
    state = friends_sum
    state *= np.float32(2 * rule.homophily)
    state += prior
    if rule.clipped:
        np.clip(state, -RESIDUAL_BOUND, RESIDUAL_BOUND, out=state)
    return PieceAndAnswer(state, change_and_norm(state, before))


def change_and_norm(state: Floats, before: Floats) -> NDArray[np.float64]:
    """Two rows: the L1 norm of each value's change, and that of its new state."""
    ones, scratch = np.ones(len(state), np.float32), state - before
    change = ones @ np.abs(scratch, out=scratch)
    return np.array([change, ones @ np.abs(state, out=scratch)], np.float64)


def product_step(
    engine: Engine, links: Links, prior: Dense, rule: HomophilyRule, width: int
) -> Step:
    """Equation 8 as a step of the shared sparse product, for a state of `width` values."""
    finish, chunking = partial(equation_8, rule), links.shape.chunking
    return lambda state: multiply(
        engine, links.friends, [state], finish, prior, state, chunking=chunking, width=width
    )


def propagate(
    engine: Engine, step: Step, start: Dense, stopping: StoppingRule
) -> tuple[Dense, PropagationTrace]:
    """Repeat a step from `start`, and return the last state.

    A step's error is |p(t) - p(t-1)| / |p(t)| in the L1 norm, for the value where that is largest.
    """
    state, errors, seconds = start, [], []
    for number in range(1, stopping.max_steps + 1):
        before, state = state, step(state)
        if before is not start:
            engine.drop(before)
        change, norm = sums = np.sum(state.answers, axis=0)
        if not np.isfinite(sums).all():
            raise InputError(f"the scores overflowed at step {number}; lower --homophily")
        errors.append(float(np.max(change / np.where(norm > 0, norm, 1.0))))
        seconds.append(state.seconds)
        engine.show_progress(f"step {number}, error {errors[-1]:.2g}")
        if (stopping.early and errors[-1] < stopping.tolerance) or norm.max() > LARGEST_NORM:
            break
    return state, PropagationTrace(errors, seconds, errors[-1] < stopping.tolerance)


def pregel_step(
    engine: Engine, links: Links, prior: Dense, rule: HomophilyRule, width: int, supersteps: int = 1
) -> Step:
    """The same step as `product_step`, by GraphFrames' Pregel, for `--engine pregel`.

    Its DataFrames have a row for each edge or user, and a column for each of the `width` values.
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
        yield pa.table([ids_in(chunking.span(chunk)), *prior.T, *state.T], schema=wide)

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
