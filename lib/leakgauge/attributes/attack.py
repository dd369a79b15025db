"""The attack itself: from the graph and the training labels alone, to each method's signals."""

from __future__ import annotations

from dataclasses import dataclass

from leakgauge.attributes.homophily import choose_stopping
from leakgauge.attributes.logistic import fit_models
from leakgauge.attributes.loopy import LoopyEngine
from leakgauge.attributes.methods import METHODS
from leakgauge.attributes.priors import behavior_prior, label_prior
from leakgauge.attributes.settings import InferSettings
from leakgauge.attributes.split import Training
from leakgauge.attributes.stacked.views import Stack, stack
from leakgauge.attributes.vial import votes
from leakgauge.graph.dense import Dense
from leakgauge.graph.engines import ENGINES, Rule
from leakgauge.graph.grid import Grid, saved_grid
from leakgauge.graph.propagation import Trace, propagate
from leakgauge.graph.store import GraphStore
from leakgauge.runs.workspace import Workspace


@dataclass(frozen=True)
class Attack:
    grid: Grid
    signals: dict[str, Dense]
    traces: dict[str, Trace]
    prior_iterations: list[int]  # for each value; empty if no model was fitted
    stack: Stack | None


def run_attack(
    store: GraphStore, training: Training, rule: Rule, settings: InferSettings, workspace: Workspace
) -> Attack:
    """Compute each signal that the chosen methods need, once."""
    needed = {signal for name in settings.method_names for signal in METHODS[name].signals}
    shape = store.shape
    entries = 2 * max(shape.edges, shape.behaviors)  # a weighted entry is nearly twice as large
    grid = saved_grid(
        "prior", shape.users, len(training.values), entries, shape.chunk_rows, workspace
    )
    signals: dict[str, Dense] = {}
    traces: dict[str, Trace] = {}
    iterations: list[int] = []

    if needed - {"vial", "stacked"}:
        prior = labels = label_prior(training, grid, workspace)
        if shape.behaviors and needed & {"prior", "basic", "attriinfer"}:
            limits = settings.prior_c, settings.prior_iterations
            models = fit_models(store.table("behaviors"), training, *limits, workspace)
            prior, iterations = behavior_prior(store, models, labels, workspace), models.iterations
        if "prior" in needed:
            signals["prior"] = prior
        for name, start in [("social", labels), ("attriinfer", prior), ("basic", prior)]:
            if name == "attriinfer" and name in needed and start is labels and "social" in signals:
                signals[name], traces[name] = signals["social"], traces["social"]  # no behaviors
            elif name in needed:
                engine = (LoopyEngine if name == "basic" else ENGINES[settings.engine])(
                    store, grid, workspace
                )
                stopping = choose_stopping(settings)
                signals[name], traces[name] = propagate(
                    name, engine, start, rule, stopping, workspace
                )

    if "vial" in needed:
        signals["vial"] = votes(store, training, workspace)
    stacked = None
    if "stacked" in needed:
        signals["stacked"], stacked = stack(store, training, grid, settings.seed, workspace)
    return Attack(grid, signals, traces, iterations, stacked)
