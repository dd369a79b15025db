"""Inner steps of the graph attacks, beside their peers.

To check that all reach the same state, and for SciPy, this module brings whole matrices to the
driver, which no job does.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from statistics import median
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.measuring import Figures, Measured, open_store, tabulate, timed
from benchmarks.peers.graph_attacks import MemoryGraph, SingleWalk, friends_matrix
from benchmarks.settings import BenchmarkSettings
from leakgauge.arrays import Floats
from leakgauge.attributes.methods import run_methods
from leakgauge.attributes.rounds import load, plan_attributes
from leakgauge.attributes.settings import InferSettings
from leakgauge.engines.engine import Engine, Pieces
from leakgauge.engines.tiled import TiledEngine
from leakgauge.graph.chunks import Dense
from leakgauge.graph.network import Links, describe_engine
from leakgauge.graph.propagation import HomophilyRule, pregel_step, product_step
from leakgauge.graph.store import GraphStore, load_graph
from leakgauge.outcome import Run
from leakgauge.report.page import Line, Lines, TextTable
from leakgauge.runs.monitoring import MemoryWatch

MAX_DIFFERENCE = 1e-4  # the largest difference allowed in any residual or vote
WALKED_TARGETS = 100


def _on_driver(engine: Engine, chunks: Pieces[NDArray[Any]]) -> NDArray[Any]:
    return np.concatenate(engine.fetch(chunks))


@dataclass
class StepProblem:
    """What each contender computes: one step that is not timed, and then `steps` timed ones."""

    store: GraphStore
    engine: TiledEngine
    links: Links
    prior: Dense
    values: int
    rule: HomophilyRule
    steps: int
    tiled_state: Dense  # the tiled engine's result, with which each peer's is compared


def _tiled(problem: StepProblem) -> Figures:
    step = product_step(problem.engine, problem.links, problem.prior, problem.rule, problem.values)
    seconds = []
    for _ in range(problem.steps + 1):
        before = problem.tiled_state
        problem.tiled_state, spent = timed(partial(step, before))
        seconds.append(spent)
        if before is not problem.prior:
            problem.engine.drop(before)
    return {"step_seconds": median(seconds[1:]), "all_seconds": seconds, "basis": "median step"}


def _scipy(problem: StepProblem) -> Figures:
    matrix = friends_matrix(problem.store)
    prior = state = _on_driver(problem.engine, problem.prior)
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


def _pregel(problem: StepProblem, prior: Dense, values: int) -> Figures:
    """The time that further supersteps add to one run, which leaves out Pregel's set-up."""
    seconds = []
    for count in (1, problem.steps + 1):
        step = pregel_step(problem.engine, problem.links, prior, problem.rule, values, count)
        last_state, spent = timed(partial(step, prior))
        seconds.append(spent)
    state = _on_driver(problem.engine, last_state)
    return {
        "step_seconds": (seconds[1] - seconds[0]) / problem.steps,
        "all_seconds": seconds,
        "basis": f"a run of {problem.steps + 1} supersteps less a run of 1, over {problem.steps}",
        "largest_difference": _difference(state, problem),
    }


def _pregel_per_value(problem: StepProblem) -> Figures:
    record = _pregel(problem, problem.engine.map(lambda rows: rows[:, :1].copy(), problem.prior), 1)
    return record | {
        "step_seconds": record["step_seconds"] * problem.values,
        "basis": f"one value, multiplied by {problem.values}: {record['basis']}",
    }


def _difference(state: Floats, problem: StepProblem) -> float:
    """The largest difference from the tiled engine's state. It overwrites `state`."""
    state -= _on_driver(problem.engine, problem.tiled_state)[:, : state.shape[1]]
    largest = float(np.abs(state, out=state).max())
    if not largest <= MAX_DIFFERENCE:
        raise RuntimeError(f"a peer's state differs from the tiled engine's by {largest:.3g}")
    return largest


CONTENDERS: dict[str, Callable[[StepProblem], Figures]] = {
    "tiled": _tiled,
    "scipy": _scipy,
    "pregel-per-value": _pregel_per_value,
    "pregel-columns": lambda problem: _pregel(problem, problem.prior, problem.values),
}


def propagation(settings: BenchmarkSettings, run: Run) -> Measured:
    """One step of Equation 8 of the AttriInfer paper, from the same seeded priors for everyone."""
    store, workspace = open_store(settings, run), run.workspace
    shape, engine = store.shape, TiledEngine(workspace.within("steps"))
    engine.workspace.root.delete()
    links, chunking = load_graph(engine, store).links, shape.chunking
    values, seed = settings.values, settings.seed

    def residuals(chunk: int) -> Floats:
        size = len(chunking.span(chunk)), values
        return np.random.default_rng([seed, chunk]).random(size, np.float32) - np.float32(0.5)

    prior = engine.map(residuals, chunking.chunks)
    rule = HomophilyRule(0.25 / shape.spectral_radius, False)
    problem = StepProblem(store, engine, links, prior, values, rule, settings.steps, prior)

    # Not saved as stages: a ratio only means something between times of the same run.
    results: dict[str, Figures] = {}
    for name in ("tiled", *settings.peers):
        with workspace.progress.stage(f"time {name}"), MemoryWatch(workspace.spark) as memory:
            results[name] = found = CONTENDERS[name](problem)
        found["peak_memory_mb"] = memory.peaks_mb["all_processes"]
        found["ratio_to_tiled"] = found["step_seconds"] / results["tiled"]["step_seconds"]
    results["tiled"] |= describe_engine("tiled", engine, shape)
    title = (
        f"One step of {values} values on {shape.users:,} users and {shape.edges:,} edges. The "
        "results agree"
    )
    formats = {"step_seconds": ".2f", "ratio_to_tiled": ".2f", "peak_memory_mb": ",", "basis": ""}
    table = tabulate(title, "contender", results, formats)
    return Measured({"graph": shape.describe(), "results": results}, [table])


def targets(settings: BenchmarkSettings, run: Run) -> Measured:
    """Time against the number of targets, as in Figure 3 of the AttriInfer paper.

    VIAL, the older attack in that figure, takes one random walk for each target. leakgauge's
    methods answer for all users at once, and so win from some number of targets on.
    """
    store, labels = open_store(settings, run), {"vial": "vial, all at once"}
    attack = InferSettings(
        attribute=settings.attribute,
        top_values=settings.values,
        methods=("vial", "basic", "attriinfer"),
        seed=settings.seed,
    )
    loaded = load(store, None, attack, run.workspace)
    attacker, split = plan_attributes(loaded, attack)[0].categories[0]
    seconds, found = {}, {}
    for name in attack.methods:
        engine = replace(loaded.engine, workspace=run.workspace.within(name))
        engine.workspace.root.delete()
        alone = replace(attacker, engine=engine, settings=replace(attack, methods=(name,)))
        found[name], seconds[name] = timed(partial(run_methods, alone))

    walk = SingleWalk(MemoryGraph.of(store, _on_driver(loaded.engine, attacker.training.has_value)))
    is_predicted = loaded.engine.map(lambda roles: roles.is_predicted, split.roles)
    walked = np.flatnonzero(_on_driver(loaded.engine, is_predicted))[:WALKED_TARGETS]
    votes, walking_seconds = timed(lambda: [walk.votes(target) for target in walked])
    all_at_once = _on_driver(loaded.engine, found["vial"]["vial"].matrix)
    difference = float(np.abs(votes - all_at_once[walked]).max())
    if not difference <= MAX_DIFFERENCE:
        raise RuntimeError(f"VIAL for all targets differs from single walks by {difference:.3g}")

    seconds_per_walk = walking_seconds / len(walked)
    crossings = {name: spent / seconds_per_walk for name, spent in seconds.items()}
    ends = [0, 1.3 * max(len(walked), *crossings.values())]
    lines = [
        Line("a walk each, extended", ends, [seconds_per_walk * end for end in ends]),
        *(Line(labels.get(name, name), ends, [spent, spent]) for name, spent in seconds.items()),
        Line("crossing points", list(crossings.values()), list(seconds.values()), joined=False),
    ]
    table = TextTable(
        f"On {store.counts['users']:,} users one walk takes {seconds_per_walk:.4f} s "
        f"(SciPy, in memory, mean of {len(walked)}), and agrees with vial",
        [
            f"on the {loaded.engine_name} engine, with its priors",
            "seconds for all users",
            "faster than walks from this many targets",
        ],
        [
            [labels.get(name, name), f"{spent:.1f}", f"{crossings[name]:,.0f}"]
            for name, spent in seconds.items()
        ],
    )
    figures = {
        "seconds": seconds,
        "seconds_per_walk": seconds_per_walk,
        "crossings": crossings,
        "largest_difference": difference,
    }
    chart = Lines("Time against the number of targets", "targets", "seconds", lines)
    return Measured(figures, [table], [chart])
