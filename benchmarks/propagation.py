"""One propagation step of AttriInfer on the tiled engine, beside SciPy and GraphFrames' Pregel.

The step is Equation 8 of the AttriInfer paper. All contenders start from the same seeded priors,
and must reach the same state. To check that, and for SciPy, this module brings whole matrices to
the driver, which no job does.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import median

import numpy as np

from benchmarks.peers.memory_graph import dense_matrix, sparse_matrix
from benchmarks.timing import BenchmarkResult, timed
from leakgauge.engines.tiled import TiledEngine
from leakgauge.graph.chunks import Dense, Floats
from leakgauge.graph.network import Links, describe_engine
from leakgauge.graph.propagation import HomophilyRule, pregel_step, product_step
from leakgauge.graph.store import GraphStore, load_graph
from leakgauge.report.page import TextTable
from leakgauge.runs.monitoring import MemoryWatch
from leakgauge.runs.workspace import Record, Workspace

MAX_DIFFERENCE = 1e-4  # the largest difference allowed in any residual


@dataclass
class StepProblem:
    """What each contender computes: one step that is not timed, and then `steps` timed ones."""

    engine: TiledEngine
    links: Links
    prior: Dense
    values: int
    rule: HomophilyRule
    steps: int
    tiled_state: Dense  # the tiled engine's result, with which each peer's is compared


def _tiled(problem: StepProblem) -> Record:
    step = product_step(problem.engine, problem.links, problem.prior, problem.rule, problem.values)
    seconds = []
    for _ in range(problem.steps + 1):
        before = problem.tiled_state
        problem.tiled_state, spent = timed(partial(step, before))
        seconds.append(spent)
        if before is not problem.prior:
            problem.engine.drop(before)
    return {"step_seconds": median(seconds[1:]), "all_seconds": seconds, "basis": "median step"}


def _scipy(problem: StepProblem) -> Record:
    matrix = sparse_matrix(problem.engine, problem.links.friends, problem.links.shape.users)
    prior = state = dense_matrix(problem.engine, problem.prior)
    seconds = []
    for _ in range(problem.steps + 1):
        started = time.perf_counter()
        state = matrix @ state
        seconds.append(time.perf_counter() - started)
        state *= np.float32(2 * problem.rule.homophily)
        state += prior
    del prior, matrix
    return {
        "step_seconds": median(seconds[1:]),
        "all_seconds": seconds,
        "basis": "median CSR product alone, on one thread, in memory",
        "largest_difference": _difference(state, problem),
    }


def _pregel(problem: StepProblem, prior: Dense, values: int) -> Record:
    """The time that further supersteps add to one run, which leaves out Pregel's set-up."""
    seconds = []
    for count in (1, problem.steps + 1):
        step = pregel_step(problem.engine, problem.links, prior, problem.rule, values, count)
        last_state, spent = timed(partial(step, prior))
        seconds.append(spent)
    state = dense_matrix(problem.engine, last_state)
    return {
        "step_seconds": (seconds[1] - seconds[0]) / problem.steps,
        "all_seconds": seconds,
        "basis": f"a run of {problem.steps + 1} supersteps less a run of 1, over {problem.steps}",
        "largest_difference": _difference(state, problem),
    }


def _pregel_per_value(problem: StepProblem) -> Record:
    record = _pregel(problem, problem.engine.map(lambda rows: rows[:, :1].copy(), problem.prior), 1)
    return record | {
        "step_seconds": record["step_seconds"] * problem.values,
        "basis": f"one value, multiplied by {problem.values}: {record['basis']}",
    }


def _difference(state: Floats, problem: StepProblem) -> float:
    """The largest difference from the tiled engine's state. It overwrites `state`."""
    state -= dense_matrix(problem.engine, problem.tiled_state)[:, : state.shape[1]]
    largest = float(np.abs(state, out=state).max())
    if not largest <= MAX_DIFFERENCE:
        raise RuntimeError(f"a peer's state differs from the tiled engine's by {largest:.3g}")
    return largest


PEERS: dict[str, Callable[[StepProblem], Record]] = {
    "scipy": _scipy,
    "pregel-per-value": _pregel_per_value,
    "pregel-columns": lambda problem: _pregel(problem, problem.prior, problem.values),
}


def compare_steps(
    store: GraphStore,
    values: int,
    steps: int,
    peers: Sequence[str],
    seed: int,
    workspace: Workspace,
) -> BenchmarkResult:
    """Each contender's seconds for a step of all values, its ratio to ours, and its peak memory."""
    shape, engine = store.shape, TiledEngine(workspace.within("steps"))
    engine.workspace.root.delete()
    links, cut = load_graph(engine, store).links, shape.chunking

    def residuals(chunk: int) -> Floats:
        size = len(cut.span(chunk)), values
        return np.random.default_rng([seed, chunk]).random(size, np.float32) - np.float32(0.5)

    prior, rule = (
        engine.map(residuals, cut.chunks),
        HomophilyRule(0.25 / shape.spectral_radius, False),
    )
    problem = StepProblem(engine, links, prior, values, rule, steps, prior)

    def measure(contender: Callable[[StepProblem], Record]) -> Record:
        with MemoryWatch(workspace.spark) as memory:
            return contender(problem) | {"peak_memory_mb": memory.peaks_mb["all_processes"]}

    # Not saved as stages: a ratio only means something between times of the same run.
    results = {}
    for name, contender in {"tiled": _tiled, **{name: PEERS[name] for name in peers}}.items():
        with workspace.progress.stage(f"time {name}"):
            results[name] = measure(contender)
        results[name]["ratio_to_tiled"] = (
            results[name]["step_seconds"] / results["tiled"]["step_seconds"]
        )
    results["tiled"] |= describe_engine("tiled", engine, shape)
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
    return BenchmarkResult({"graph": shape.describe(), "results": results}, [table])
