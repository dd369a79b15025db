import numpy as np
import pytest

from leakgauge.engines.task import TaskEngine
from leakgauge.engines.tiled import TiledEngine
from leakgauge.graph.propagation import (
    HomophilyRule,
    StoppingRule,
    pregel_step,
    product_step,
    propagate,
)
from leakgauge.graph.store import load_graph
from networks import town

PRIORS = np.random.default_rng(0).uniform(-0.5, 0.5, (len(town().users), 3)).astype(np.float32)


def run(name, store, workspace, rule, stopping):
    engine = TaskEngine(workspace) if name == "task" else TiledEngine(workspace)
    make_step, chunking = pregel_step if name == "pregel" else product_step, store.shape.chunking
    prior = engine.map(lambda chunk, rows=PRIORS: rows[chunking.span(chunk)], chunking.chunks)
    step = make_step(engine, load_graph(engine, store).links, prior, rule, 3)
    state, trace = propagate(engine, step, prior, stopping)
    return np.vstack(engine.fetch(state)), trace


@pytest.mark.parametrize("engine", ["task", "tiled"])
def test_engines_equal_a_dense_solve(engine, town_store, workspace):
    matrix = town().adjacency()
    rule = HomophilyRule(0.1 / np.linalg.eigvalsh(matrix)[-1], clipped=False)
    state, trace = run(engine, town_store, workspace, rule, StoppingRule(1e-4))
    solved = np.linalg.solve(np.eye(len(matrix)) - 2 * rule.homophily * matrix, PRIORS)
    np.testing.assert_allclose(state, solved, atol=2e-5)
    assert trace.converged
    assert min(trace.errors[:-1]) >= 1e-4 > trace.errors[-1]


@pytest.mark.parametrize("engine", ["task", "pregel"])
def test_clipping_and_the_step_limit(engine, town_store, workspace):
    state, trace = run(
        engine, town_store, workspace, HomophilyRule(0.2, True), StoppingRule(max_steps=2)
    )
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
