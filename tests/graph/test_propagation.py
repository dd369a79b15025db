import numpy as np
import pytest

from leakgauge.engines.task import TaskEngine
from leakgauge.engines.tiled import TiledEngine
from leakgauge.graph.network import GraphShape, Links
from leakgauge.graph.propagation import (
    HomophilyRule,
    StoppingRule,
    pregel_step,
    product_step,
    propagate,
)
from leakgauge.runs.workspace import Workspace
from networks import sparse_matrix, town

PRIORS = np.random.default_rng(0).uniform(-0.5, 0.5, (len(town().users), 3)).astype(np.float32)


@pytest.fixture(params=["task", pytest.param("tiled", marks=pytest.mark.spark)])
def engine(request):
    """The task engine needs no folder, and so no Spark."""
    if request.param == "task":
        return TaskEngine(Workspace(None))
    return TiledEngine(request.getfixturevalue("workspace"))


def run(engine, make_step, rule, stopping):
    shape = GraphShape(len(PRIORS), 0, 0, 0, 0, 0, 0.0, chunk_rows=64)
    friends = sparse_matrix(engine, shape.chunking, *np.nonzero(town().adjacency()))
    prior = engine.map(lambda entries, rows=PRIORS: rows[entries.span], friends)
    step = make_step(engine, Links(shape, friends, None), prior, rule, 3)
    state, trace = propagate(engine, step, prior, stopping)
    return np.vstack(engine.fetch(state)), trace


def test_engines_equal_a_dense_solve(engine):
    matrix = town().adjacency()
    rule = HomophilyRule(0.1 / np.linalg.eigvalsh(matrix)[-1], clipped=False)
    state, trace = run(engine, product_step, rule, StoppingRule(1e-4))
    solved = np.linalg.solve(np.eye(len(matrix)) - 2 * rule.homophily * matrix, PRIORS)
    np.testing.assert_allclose(state, solved, atol=2e-5)
    assert trace.converged
    assert min(trace.errors[:-1]) >= 1e-4 > trace.errors[-1]


@pytest.mark.parametrize(
    ("engine", "make_step"),
    [("task", product_step), pytest.param("tiled", pregel_step, marks=pytest.mark.spark)],
    indirect=["engine"],
)
def test_clipping_and_the_step_limit(engine, make_step):
    state, trace = run(engine, make_step, HomophilyRule(0.2, True), StoppingRule(max_steps=2))
    states = [PRIORS]
    for _ in range(2):
        states.append(np.clip(PRIORS + 0.4 * town().adjacency() @ states[-1], -0.5, 0.5))
    np.testing.assert_allclose(state, states[-1], atol=1e-6)
    errors = (np.abs(np.diff(states, axis=0)).sum(axis=1) / np.abs(states[1:]).sum(axis=1)).max(
        axis=1
    )
    assert trace.errors == pytest.approx(errors, rel=1e-4)
    assert len(trace.step_seconds) == 2
    assert not trace.converged
