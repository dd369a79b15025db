import numpy as np
import pytest

from leakgauge.graph import dense
from leakgauge.graph.engines import ENGINES, Rule, TiledEngine
from leakgauge.graph.grid import Grid
from leakgauge.graph.propagation import Stopping, propagate
from networks import town


def run(engine, store, workspace, rule, stopping, blocks=1, slices=1):
    grid = Grid(store.shape.users, 3, store.shape.chunk_rows, blocks, slices)
    priors = np.random.default_rng(0).uniform(-0.5, 0.5, (grid.rows, 3)).astype(np.float32)
    saved = dense.from_array(priors, grid, workspace / "priors")
    state, trace = propagate(
        "test", engine(store, grid, workspace), saved, rule, stopping, workspace
    )
    return priors, state.collect(), trace


@pytest.mark.parametrize(("blocks", "slices"), [(1, 1), (3, 2)])
@pytest.mark.parametrize("engine", ENGINES)
def test_engines_equal_a_dense_solve(engine, blocks, slices, town_store, workspace):
    matrix = town().adjacency()
    rule = Rule(0.1 / np.linalg.eigvalsh(matrix)[-1], clipped=False)
    priors, state, trace = run(
        ENGINES[engine], town_store, workspace, rule, Stopping(1e-4), blocks, slices
    )
    solved = np.linalg.solve(np.eye(len(matrix)) - 2 * rule.homophily * matrix, priors)
    np.testing.assert_allclose(state, solved, atol=2e-5)
    assert trace.converged
    first = priors + 2 * rule.homophily * matrix @ priors
    error = (np.abs(first - priors).sum(0) / np.abs(first).sum(0)).max()
    assert trace.errors[0] == pytest.approx(error, rel=1e-4)
    assert min(trace.errors[:-1]) >= 1e-4 > trace.errors[-1]


@pytest.mark.parametrize("engine", ENGINES)
def test_clipping_and_the_step_limit(engine, town_store, workspace):
    stopping = Stopping(max_steps=2)
    priors, state, trace = run(ENGINES[engine], town_store, workspace, Rule(0.2, True), stopping)
    expected = priors
    for _ in range(2):
        expected = np.clip(priors + 0.4 * town().adjacency() @ expected, -0.5, 0.5)
    np.testing.assert_allclose(state, expected, atol=1e-6)
    assert len(trace.errors) == len(trace.step_seconds) == 2
    assert not trace.converged


def test_a_stopped_run_goes_on_from_its_last_step_and_keeps_one_state(town_store, workspace):
    taken = []

    class Stumbling(TiledEngine):
        def step(self, prior, state, rule, location):
            taken.append(location.name)
            if len(taken) == 3:
                raise KeyboardInterrupt
            return super().step(prior, state, rule, location)

    arguments = (
        Stumbling,
        town_store,
        workspace,
        Rule(0.02, False),
        Stopping(max_steps=3, early=False),
    )
    with pytest.raises(KeyboardInterrupt):
        run(*arguments)
    priors, state, _ = run(*arguments)
    assert taken == ["state-1", "state-2", "state-3", "state-3"]
    powers = sum(np.linalg.matrix_power(0.04 * town().adjacency(), power) for power in range(4))
    np.testing.assert_allclose(state, powers @ priors, atol=1e-6)
    folders = [entry for entry in (workspace / "propagation-test").entries() if entry.is_folder]
    assert [entry.location.name for entry in folders] == ["state-3"]
