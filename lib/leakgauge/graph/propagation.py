"""Iterating Equation 8 to its stopping rule, saving each step so that a run can resume."""

from __future__ import annotations

import time
from dataclasses import dataclass

import numpy as np

from leakgauge.errors import InputError
from leakgauge.graph.dense import Dense
from leakgauge.graph.engines import Engine, Rule
from leakgauge.graph.product import Sums
from leakgauge.runs.workspace import Record, Workspace

LARGEST_NORM = 1e25  # past this, one more step could overflow a 32-bit float


@dataclass(frozen=True)
class Stopping:
    tolerance: float = 1e-3
    max_steps: int = 50
    early: bool = True  # False runs all the steps, as the paper's printed version does


@dataclass(frozen=True)
class Trace:
    """Each step's largest relative error among the values, and its time."""

    errors: list[float]
    step_seconds: list[float]
    converged: bool


def relative_error(sums: Sums) -> float:
    """The stopping rule's |p(t) - p(t-1)| / |p(t)| in L1, for the value that is furthest off."""
    change, norm = sums
    return float(np.max(change / np.where(norm > 0, norm, 1.0)))


def propagate(
    name: str, engine: Engine, prior: Dense, rule: Rule, stopping: Stopping, workspace: Workspace
) -> tuple[Dense, Trace]:
    """The residual posteriors, from the residual priors."""
    folder = workspace / f"propagation-{name}"

    def iterate() -> Record:
        start = engine.start(prior, folder / "prior")
        steps: list[Record] = []
        while saved := (folder / f"step-{len(steps) + 1}.json").read_json():
            steps.append(saved)
        if steps:
            workspace.resumed.append(f"propagate {name}, to step {len(steps)}")
            workspace.progress.say(f"propagate {name}: resuming after step {len(steps)}")
        while len(steps) < stopping.max_steps and not _should_stop(steps, stopping):
            done = len(steps)
            started = time.perf_counter()
            state = folder / f"state-{done}" if done else start
            sums = engine.step(start, state, rule, folder / f"state-{done + 1}")
            if not np.isfinite(sums).all():
                raise InputError(f"the residuals overflowed at step {done + 1}; lower --homophily")
            steps.append(
                {
                    "error": relative_error(sums),
                    "norm": float(sums[1].max()),
                    "seconds": round(time.perf_counter() - started, 3),
                }
            )
            workspace.record(folder / f"step-{done + 1}.json", steps[-1])
            (folder / f"state-{done}").delete()
            workspace.progress.advance(f"step {done + 1}, error {steps[-1]['error']:.2g}")
        result = engine.finish(folder / f"state-{len(steps)}", folder / "posterior")
        return {"steps": steps, "result": result.location.name}

    record = workspace.stage(f"propagate {name}", iterate)
    errors = [step["error"] for step in record["steps"]]
    seconds = [step["seconds"] for step in record["steps"]]
    posterior = Dense(folder / record["result"], prior.grid)
    return posterior, Trace(errors, seconds, errors[-1] < stopping.tolerance)


def _should_stop(steps: list[Record], stopping: Stopping) -> bool:
    if not steps:
        return False
    settled = stopping.early and steps[-1]["error"] < stopping.tolerance
    return bool(settled or steps[-1]["norm"] > LARGEST_NORM)
