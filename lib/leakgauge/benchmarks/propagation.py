"""One step of Equation 8 on the tiled engine, beside SciPy and GraphFrames' Pregel.

All start from the same seeded priors, and must reach the same state. To check that, and for SciPy,
this module brings whole matrices to the driver, which no job does.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import median

import numpy as np

from leakgauge.benchmarks.memory_graph import adjacency
from leakgauge.benchmarks.timing import Measured, timed
from leakgauge.graph import dense
from leakgauge.graph.dense import Dense, Floats
from leakgauge.graph.engines import PregelEngine, Rule, TiledEngine
from leakgauge.graph.grid import Capacity, plan_grid
from leakgauge.graph.store import GraphStore
from leakgauge.report.page import TextTable
from leakgauge.runs.memory import MemoryWatch
from leakgauge.runs.workspace import Record, Workspace

AGREEMENT = 1e-4  # the largest difference allowed in any residual


@dataclass(frozen=True)
class Trial:
    """Each contender runs `steps` timed steps, after one that is not timed."""

    store: GraphStore
    prior: Dense
    rule: Rule
    steps: int
    workspace: Workspace

    def tiled_state(self) -> Dense:
        return Dense(self.workspace / f"tiled-{self.steps + 1}", self.prior.grid)


def _tiled(trial: Trial) -> Record:
    engine = TiledEngine(trial.store, trial.prior.grid, trial.workspace)
    prior = state = trial.prior.location
    seconds = []
    for step in range(1, trial.steps + 2):
        following = trial.workspace / f"tiled-{step}"
        seconds.append(timed(partial(engine.step, prior, state, trial.rule, following))[1])
        if state is not prior:
            state.delete()
        state = following
    return {"step_seconds": median(seconds[1:]), "all_seconds": seconds, "basis": "median step"}


def _scipy(trial: Trial) -> Record:
    matrix = adjacency(trial.store)
    prior = state = trial.prior.collect()
    seconds = []
    for _ in range(trial.steps + 1):
        started = time.perf_counter()
        state = matrix @ state
        seconds.append(time.perf_counter() - started)
        state *= np.float32(2 * trial.rule.homophily)
        state += prior
    del prior, matrix
    return {
        "step_seconds": median(seconds[1:]),
        "all_seconds": seconds,
        "basis": "median CSR product alone, on one thread, in memory",
        "largest_difference": _difference(state, trial),
    }


def _pregel(trial: Trial, prior: Dense) -> Record:
    """The time that further supersteps add to one run, which leaves out Pregel's set-up."""
    folder = trial.workspace / "pregel"
    engine = PregelEngine(trial.store, prior.grid, trial.workspace)
    start = engine.start(prior, folder / "prior")
    seconds = [
        timed(partial(engine.step, start, start, trial.rule, folder / "state", count))[1]
        for count in (1, trial.steps + 1)
    ]
    state = engine.finish(folder / "state", folder / "matrix").collect()
    folder.delete()
    return {
        "step_seconds": (seconds[1] - seconds[0]) / trial.steps,
        "all_seconds": seconds,
        "basis": f"a run of {trial.steps + 1} supersteps less a run of 1, over {trial.steps}",
        "largest_difference": _difference(state, trial),
    }


def _pregel_per_value(trial: Trial) -> Record:
    grid = trial.prior.grid
    first = trial.prior.collect()[:, :1].copy()
    single = dense.from_array(first, replace(grid, width=1, slices=1), trial.workspace / "first")
    record = _pregel(trial, single)
    return record | {
        "step_seconds": record["step_seconds"] * grid.width,
        "basis": f"one value, multiplied by {grid.width}: {record['basis']}",
    }


def _difference(state: Floats, trial: Trial) -> float:
    state -= trial.tiled_state().collect()[:, : state.shape[1]]
    largest = float(np.abs(state, out=state).max())
    if not largest <= AGREEMENT:
        raise RuntimeError(f"a peer's state differs from the tiled engine's by {largest:.3g}")
    return largest


PEERS: dict[str, Callable[[Trial], Record]] = {
    "scipy": _scipy,
    "pregel-per-value": _pregel_per_value,
    "pregel-columns": lambda trial: _pregel(trial, trial.prior),
}


def compare_steps(
    store: GraphStore,
    values: int,
    steps: int,
    peers: Sequence[str],
    seed: int,
    workspace: Workspace,
) -> Measured:
    """Each contender's seconds for a step of all values, its ratio to ours, and its peak memory."""
    shape = store.shape
    capacity = Capacity.of(workspace.spark)
    grid = plan_grid(shape.users, values, 2 * shape.edges, shape.chunk_rows, capacity)

    def residuals(chunk: int) -> Floats:
        size = len(grid.chunk_range(chunk)), values
        return np.random.default_rng([seed, chunk]).random(size, np.float32) - np.float32(0.5)

    prior = dense.from_chunks(residuals, grid, workspace / "prior")
    trial = Trial(store, prior, Rule(0.25 / shape.spectral_radius, False), steps, workspace)

    def measure(contender: Callable[[Trial], Record]) -> Record:
        with MemoryWatch(workspace.spark) as memory:
            return contender(trial) | {"peak_memory_mb": memory.peaks_mb["all_processes"]}

    # Not saved as stages: a ratio only means something between times of the same run.
    results = {}
    for name, contender in {"tiled": _tiled, **{name: PEERS[name] for name in peers}}.items():
        with workspace.progress.stage(f"time {name}"):
            results[name] = measure(contender)
        results[name]["ratio_to_tiled"] = (
            results[name]["step_seconds"] / results["tiled"]["step_seconds"]
        )
    results["tiled"] |= {"blocks": grid.blocks, "slices": grid.slices}
    rows = [
        [
            name,
            f"{run['step_seconds']:.2f}",
            f"{run['ratio_to_tiled']:.2f}",
            str(run["peak_memory_mb"]),
            run["basis"],
        ]
        for name, run in results.items()
    ]
    title = (
        f"One step of {values} values on {shape.users:,} users and {shape.edges:,} edges. The "
        "results agree"
    )
    table = TextTable(
        title, ["contender", "seconds", "times tiled", "peak MB", "measured as"], rows
    )
    return Measured({"graph": shape.describe(), "results": results}, [table])
