"""The whole audit: hide some labels, attack, and score the attack against them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

from leakgauge.attributes import homophily, ranking
from leakgauge.attributes.breakdown import Breakdown, break_down, shown_values
from leakgauge.attributes.caveats import caveats, doubts
from leakgauge.attributes.evaluation import Measurement, MethodScore, measure
from leakgauge.attributes.exposure import Exposure, measure_exposure
from leakgauge.attributes.methods import METHODS
from leakgauge.attributes.settings import InferSettings
from leakgauge.attributes.setups import SETUPS, Loaded, Source, load
from leakgauge.attributes.signals import Attacker, compute_signals
from leakgauge.attributes.split import Split, split_labels
from leakgauge.attributes.stacked.explaining import explain, find_users
from leakgauge.attributes.stacked.views import Stacking
from leakgauge.graph.network import describe_engine
from leakgauge.graph.propagation import Trace
from leakgauge.levels import Judged
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import Workspace
from leakgauge.tables.reader import Table


@dataclass(frozen=True, kw_only=True)
class Findings(Judged):
    counts: dict[str, int]
    graph: dict[str, Any]
    values: list[dict[str, Any]]  # each `value` and its `training_users`, the commonest first
    strongest_method: str | None
    methods: dict[str, MethodScore]
    breakdowns: dict[str, Breakdown]  # for each attack that was scored
    exposure: Exposure | None
    stacking: Stacking | None
    homophily: dict[str, Any]
    priors: dict[str, Any]
    engine: dict[str, Any]
    propagation: dict[str, Trace]


def prepare(loaded: Loaded, settings: InferSettings) -> tuple[Attacker, Split]:
    """Hide the labels to score on, and give the attacker the rest."""
    engine, graph = loaded.engine, loaded.graph
    homophily.choose_rule(settings, graph.links.shape)  # refuses a strength that would diverge
    with engine.stage("split labels") as stage:
        split = split_labels(stage, graph, loaded.targets, settings)
    return Attacker(
        engine, SETUPS[loaded.engine_name], graph.links, split.training, settings
    ), split


def audit(
    source: Source,
    targets: Table | None,
    settings: InferSettings,
    out: Location | None,
    workspace: Workspace,
) -> Findings:
    """Save `predictions`, and any `explanations`, in `out`, and return the figures."""
    loaded = load(source, targets, settings, workspace)
    engine, graph, (attacker, split) = loaded.engine, loaded.graph, prepare(loaded, settings)
    if settings.explain:
        with engine.stage("find users") as stage:
            explained = find_users(stage, graph, split.roles, settings.explain)
    signals = compute_signals(attacker, {})
    measured = measure(attacker, signals, split, graph.counts)
    if out is not None:
        with engine.stage("save predictions") as stage:
            stage.save(
                partial(ranking.prediction_rows, split.training.values),
                measured.guesses,
                split.roles,
                graph.users,
                schema=ranking.SCHEMA,
                location=out / "predictions",
            )
        if settings.explain:
            with engine.stage("explain") as stage:
                rows = explain(stage, graph, explained, signals["stacked"], split.training.values)
                (out / "explanations").write_arrow([rows], rows.schema)
    return _findings(measured, attacker, loaded)


def _findings(measured: Measurement, attacker: Attacker, loaded: Loaded) -> Findings:
    shape, values = attacker.links.shape, measured.values
    scored = {name: own for name, own in measured.tallies.items() if own.patterns}
    calibrated = [own for name, own in scored.items() if METHODS[name].is_calibrated]
    return Findings(
        risk=measured.risk,
        trusted=not doubts(measured),
        warnings=[*loaded.graph.warnings, *caveats(measured)],
        counts=measured.counts,
        graph=shape.describe(),
        values=[{"value": v, "training_users": n} for v, n in shown_values(values).items()],
        strongest_method=measured.strongest_method,
        methods=measured.methods,
        breakdowns={
            name: break_down(own, values)
            for name, own in sorted(scored.items())
            if name != "random"
        },
        exposure=measure_exposure(calibrated[-1]) if calibrated else None,
        stacking=measured.stacking,
        homophily={
            "rule": homophily.rule_name(attacker.settings),
            "strength": attacker.rule.homophily,
            "clipped": attacker.rule.clipped,
            "theorem_2_bound": homophily.theorem_2_bound(shape),
            "theorem_3_bound": homophily.theorem_3_bound(shape),
        },
        priors={
            "iterations": measured.prior_iterations,
            "converged": not measured.unconverged_priors,
        },
        engine=describe_engine(loaded.engine_name, loaded.engine, shape),
        propagation=measured.propagation,
    )
