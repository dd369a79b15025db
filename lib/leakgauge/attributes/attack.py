"""The attack itself: from the graph and the training labels alone, to each method's signals."""

from __future__ import annotations

from dataclasses import dataclass

from leakgauge.attributes.homophily import choose_stopping
from leakgauge.attributes.logistic import fit_models
from leakgauge.attributes.methods import METHODS
from leakgauge.attributes.priors import behavior_prior, label_prior
from leakgauge.attributes.settings import InferSettings
from leakgauge.attributes.split import Training
from leakgauge.graph.dense import Dense
from leakgauge.graph.engines import ENGINES, Rule
from leakgauge.graph.grid import Capacity, Grid, plan_grid
from leakgauge.graph.propagation import Trace, propagate
from leakgauge.graph.store import GraphStore
from leakgauge.runs.workspace import Workspace


@dataclass(frozen=True)
class Attack:
    grid: Grid
    signals: dict[str, Dense]
    traces: dict[str, Trace]
    prior_iterations: list[int]  # for each value; empty if no model was fitted


def run_attack(
    store: GraphStore, training: Training, rule: Rule, settings: InferSettings, workspace: Workspace
) -> Attack:
    """Compute each signal that the chosen methods need, once."""
    needed = {signal for name in settings.method_names for signal in METHODS[name].signals}
    grid = _grid(store, len(training.values), workspace)
    if not needed:
        return Attack(grid, {}, {}, [])

    prior = labels = label_prior(training, grid, workspace)
    iterations: list[int] = []
    if store.shape.behaviors and needed & {"prior", "attriinfer"}:
        models = fit_models(
            store.table("behaviors"),
            training,
            settings.prior_c,
            settings.prior_iterations,
            workspace,
        )
        prior, iterations = behavior_prior(store, models, labels, workspace), models.iterations

    signals = {"prior": prior} if "prior" in needed else {}
    traces: dict[str, Trace] = {}
    starts = {
        name: start for name, start in [("social", labels), ("attriinfer", prior)] if name in needed
    }
    if starts:
        engine = ENGINES[settings.engine](store, grid, workspace)
        for name, start in starts.items():
            if start is labels and "social" in signals:  # no behaviors: the two are one
                signals[name], traces[name] = signals["social"], traces["social"]
            else:
                signals[name], traces[name] = propagate(
                    name, engine, start, rule, choose_stopping(settings), workspace
                )
    return Attack(grid, signals, traces, iterations)


def _grid(store: GraphStore, width: int, workspace: Workspace) -> Grid:
    """Saved matrices are cut into slices, so a resumed run keeps those and fits the blocks anew."""
    marker, shape = workspace / "grid.json", store.shape
    slices = (marker.read_json() or {}).get("slices")
    entries = 2 * max(shape.edges, shape.behaviors)  # a weighted entry is nearly twice as large
    capacity = Capacity.of(workspace.spark)
    grid = plan_grid(shape.users, width, entries, shape.chunk_rows, capacity, slices)
    if slices is None:
        workspace.record(marker, {"slices": grid.slices})
    return grid
