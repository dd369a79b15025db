"""One step of Equation 8 on the tiled engine, beside SciPy and GraphFrames' Pregel.

All start from the same seeded priors, and must reach the same state. To check that, and for SciPy,
this module brings whole matrices to the driver, which no job does.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import median

import numpy as np

from leakgauge.benchmarks.peers.memory_graph import dense_matrix, sparse_matrix
from leakgauge.benchmarks.timing import Measured, timed
from leakgauge.engines.tiled import TiledEngine
from leakgauge.graph.chunks import Dense, Floats
from leakgauge.graph.network import Links, describe_engine
from leakgauge.graph.pregel import pregel_step
from leakgauge.graph.propagation import Rule, product_step
from leakgauge.graph.store import GraphStore, load_graph
from leakgauge.report.page import TextTable
from leakgauge.runs.memory import MemoryWatch
from leakgauge.runs.workspace import Record, Workspace

AGREEMENT = 1e-4  # the largest difference allowed in any residual


@dataclass
class Trial:
    """Each contender runs `steps` timed steps, after one that is not timed."""

    engine: TiledEngine
    links: Links
    prior: Dense
    values: int
    rule: Rule
    steps: int
    reached: Dense  # by the tiled engine


def _tiled(trial: Trial) -> Record:
    step = product_step(trial.engine, trial.links, trial.prior, trial.rule, trial.values)
    seconds = []
    for _ in range(trial.steps + 1):
        before = trial.reached
        trial.reached, spent = timed(partial(step, before))
        seconds.append(spent)
        if before is not trial.prior:
            trial.engine.drop(before)
    return {"step_seconds": median(seconds[1:]), "all_seconds": seconds, "basis": "median step"}


def _scipy(trial: Trial) -> Record:
    matrix = sparse_matrix(trial.engine, trial.links.friends, trial.links.shape.users)
    prior = state = dense_matrix(trial.engine, trial.prior)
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


def _pregel(trial: Trial, prior: Dense, values: int) -> Record:
    """The time that further supersteps add to one run, which leaves out Pregel's set-up."""
    seconds = []
    for count in (1, trial.steps + 1):
        step = pregel_step(trial.engine, trial.links, prior, trial.rule, values, count)
        reached, spent = timed(partial(step, prior))
        seconds.append(spent)
    state = dense_matrix(trial.engine, reached)
    return {
        "step_seconds": (seconds[1] - seconds[0]) / trial.steps,
        "all_seconds": seconds,
        "basis": f"a run of {trial.steps + 1} supersteps less a run of 1, over {trial.steps}",
        "largest_difference": _difference(state, trial),
    }


def _pregel_per_value(trial: Trial) -> Record:
    record = _pregel(trial, trial.engine.map(lambda rows: rows[:, :1].copy(), trial.prior), 1)
    return record | {
        "step_seconds": record["step_seconds"] * trial.values,
        "basis": f"one value, multiplied by {trial.values}: {record['basis']}",
    }


def _difference(state: Floats, trial: Trial) -> float:
    state -= dense_matrix(trial.engine, trial.reached)[:, : state.shape[1]]
    largest = float(np.abs(state, out=state).max())
    if not largest <= AGREEMENT:
        raise RuntimeError(f"a peer's state differs from the tiled engine's by {largest:.3g}")
    return largest


PEERS: dict[str, Callable[[Trial], Record]] = {
    "scipy": _scipy,
    "pregel-per-value": _pregel_per_value,
    "pregel-columns": lambda trial: _pregel(trial, trial.prior, trial.values),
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
    shape, engine = store.shape, TiledEngine(workspace.within("steps"))
    engine.workspace.root.delete()
    links, cut = load_graph(engine, store).links, shape.cut

    def residuals(chunk: int) -> Floats:
        size = len(cut.span(chunk)), values
        return np.random.default_rng([seed, chunk]).random(size, np.float32) - np.float32(0.5)

    prior, rule = engine.map(residuals, cut.chunks), Rule(0.25 / shape.spectral_radius, False)
    trial = Trial(engine, links, prior, values, rule, steps, prior)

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
    return Measured({"graph": shape.describe(), "results": results}, [table])
