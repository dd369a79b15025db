"""The whole audit: hide some labels, attack, and score the attack against them."""

from __future__ import annotations

from dataclasses import dataclass

from pyspark.sql import DataFrame

from leakgauge.attributes import evaluation, homophily, ranking
from leakgauge.attributes.attack import run_attack
from leakgauge.attributes.evaluation import MethodScore
from leakgauge.attributes.settings import InferSettings
from leakgauge.attributes.split import split_labels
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
    predictions: Location,
    workspace: Workspace,
) -> Findings:
    """Save the predictions and return the figures."""
    rule = homophily.choose_rule(settings, store.shape)
    with shuffles_for(workspace.spark, store.shape.users):
        split = split_labels(store, targets, settings, workspace)
        training = split.training
        attack = run_attack(store, training, rule, settings, workspace)
        k = min(settings.top_k, len(training.values))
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
            "evaluate", lambda: evaluation.tally(ranked, split.truth, training.values[0])
        )
    return Findings(
        settings,
        store.shape,
        store.counts | split.counts,
        dict(zip(training.values, training.holders, strict=True)),
        rule,
        attack.grid,
        attack.prior_iterations,
        attack.traces,
        {name: evaluation.score_method(name, tallied, k) for name in settings.method_names},
        tallied["informed_users"],
    )
