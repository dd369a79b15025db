"""What each `--engine` stands for in an audit of a graph."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from leakgauge.attributes.methods.priors import Solver
from leakgauge.attributes.methods.priors_mllib import fit_with_mllib
from leakgauge.attributes.methods.priors_sklearn import fit_in_memory
from leakgauge.engines.engine import Engine
from leakgauge.engines.task import TaskEngine
from leakgauge.engines.tiled import TiledEngine
from leakgauge.graph.propagation import Step, pregel_step, product_step


@dataclass(frozen=True)
class EngineSetup:
    engine: type[Engine]
    solve: Solver  # fits the priors' logistic regressions
    step: Callable[..., Step]  # makes the step of Equation 8


ENGINE_SETUPS = {
    "task": EngineSetup(TaskEngine, fit_in_memory, product_step),
    "tiled": EngineSetup(TiledEngine, fit_with_mllib, product_step),
    "pregel": EngineSetup(TiledEngine, fit_with_mllib, pregel_step),
}
