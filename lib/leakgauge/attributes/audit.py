"""The whole audit: hide some labels, attack, and score the attack against them."""

from __future__ import annotations

from dataclasses import dataclass

from pyspark.sql import DataFrame

from leakgauge.attributes import breakdown, evaluation, homophily, ranking
from leakgauge.attributes.attack import run_attack
from leakgauge.attributes.breakdown import Breakdown
from leakgauge.attributes.evaluation import MethodScore
from leakgauge.attributes.exposure import Exposure, measure_exposure
from leakgauge.attributes.settings import InferSettings
from leakgauge.attributes.split import Split, split_labels
from leakgauge.attributes.stacked.explaining import explain, find_users
from leakgauge.attributes.stacked.views import Stacking
from leakgauge.graph.engines import Rule
from leakgauge.graph.grid import Grid
from leakgauge.graph.propagation import Trace
from leakgauge.graph.store import GraphShape, GraphStore
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import Workspace, shuffles_for
from leakgauge.statistics import Estimate, strongest


@dataclass(frozen=True)
class Findings:
    settings: InferSettings
    shape: GraphShape
    counts: dict[str, int]
    values: dict[str, int]  # training users with each value, the commonest first
    rule: Rule
    grid: Grid
    prior_iterations: list[int]
    propagation: dict[str, Trace]
    methods: dict[str, MethodScore]
    informed_users: int  # scored users whom the best-informed attack had any evidence on
    breakdowns: dict[str, Breakdown]  # for each attack that was scored
    stacking: Stacking | None
    exposure: Exposure | None

    @property
    def attack_risks(self) -> dict[str, Estimate]:
        return {
            name: score.risk
            for name, score in self.methods.items()
            if name != "random" and score.risk
        }

    @property
    def strongest_method(self) -> str | None:
        risks = self.attack_risks
        return max(reversed(risks), key=lambda name: risks[name].estimate, default=None)

    @property
    def risk(self) -> Estimate | None:
        risks = list(self.attack_risks.values())
        return strongest(risks[::-1]) if risks else None

    @property
    def unconverged_priors(self) -> int:
        return sum(count >= self.settings.prior_iterations for count in self.prior_iterations)


def audit(
    store: GraphStore,
    targets: DataFrame | None,
    settings: InferSettings,
    out: Location,
    workspace: Workspace,
) -> Findings:
    """Save `predictions`, and any `explanations`, in `out`, and return the figures."""
    homophily.choose_rule(settings, store.shape)  # refuses a strength that would diverge
    with shuffles_for(workspace.spark, store.shape.users):
        split = split_labels(store, targets, settings, workspace)
    return audit_split(store, split, settings, out, workspace)


def audit_split(
    store: GraphStore, split: Split, settings: InferSettings, out: Location, workspace: Workspace
) -> Findings:
    rule, training = homophily.choose_rule(settings, store.shape), split.training
    k, predictions = min(settings.top_k, len(training.values)), out / "predictions"
    with shuffles_for(workspace.spark, store.shape.users):
        explained = find_users(split.wanted, settings.explain)
        attack = run_attack(store, training, rule, settings, workspace)
        workspace.stage(
            "rank values",
            lambda: ranking.save_predictions(
                split.wanted,
                training,
                attack.signals,
                attack.grid,
                settings.method_names,
                k,
                rule.clipped,
                predictions,
            ),
        )
        ranked = predictions.read_table(ranking.SCHEMA)
        tallied = workspace.stage(
            "evaluate",
            lambda: (
                evaluation.tally(ranked, split.truth, training.values[0])
                | breakdown.tally(ranked, split.truth, training.values[0])
            ),
        )
        if explained and (stack := attack.stack):
            workspace.stage(
                "explain",
                lambda: explain(
                    explained, stack, store, training.values, out / "explanations", workspace
                ),
            )
    values = dict(zip(training.values, training.holders, strict=True))
    return Findings(
        settings,
        store.shape,
        store.counts | split.counts,
        values,
        rule,
        attack.grid,
        attack.prior_iterations,
        attack.traces,
        {name: evaluation.score_method(name, tallied, k) for name in settings.method_names},
        tallied["informed_users"],
        breakdown.break_down(tallied, values),
        attack.stack.figures if attack.stack else None,
        measure_exposure(tallied),
    )
