"""The `infer` job: hide some labels, attack, and score the attack against the hidden labels."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from leakgauge.attributes import outputs
from leakgauge.attributes.attacking import Signals, attack_attribute
from leakgauge.attributes.caveats import caveats, doubts, ordered_warnings
from leakgauge.attributes.loading import GraphSource, LoadedGraph, load
from leakgauge.attributes.methods import homophily
from leakgauge.attributes.methods.catalog import METHODS
from leakgauge.attributes.methods.signals import GraphAttacker, compute_signals
from leakgauge.attributes.rounds import AttributePlan, plan_attributes
from leakgauge.attributes.scoring.breakdown import Breakdown, break_down, shown_values
from leakgauge.attributes.scoring.evaluation import Measurement, MethodScore
from leakgauge.attributes.scoring.exposure import ConfidentGuesses, measure_exposure
from leakgauge.attributes.scoring.judging import AttributeJudgement, NotCovered, worst_of
from leakgauge.attributes.scoring.number_errors import mean_error
from leakgauge.attributes.settings import InferSettings
from leakgauge.attributes.stacked import explaining
from leakgauge.attributes.stacked.scoring import StackedSummary
from leakgauge.attributes.stacked.weighing import EvidenceWeight, weigh_evidence
from leakgauge.graph.network import describe_engine
from leakgauge.graph.propagation import PropagationTrace
from leakgauge.levels import AuditFindings
from leakgauge.risk import LEAST_PEOPLE
from leakgauge.risk.assessment import Group
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import Workspace
from leakgauge.statistics import Estimate
from leakgauge.tables.table import Table


@dataclass(frozen=True)
class AsNumber:
    """The findings on an attribute whose values are in order."""

    scored_users: int
    cuts: list[float]  # the thresholds at which "above or at most" was judged
    # Each method's mean absolute error. That of `random` comes from always guessing the median.
    typical_error: dict[str, Estimate]


@dataclass(frozen=True, kw_only=True)
class InferFindings(AuditFindings):
    """What `infer` found. Its fields are the keys of summary.json.

    With several attributes, `risk` and `risks` are the worst of all, and the other figures are
    those of the riskiest attribute.
    """

    attribute: str
    risks: dict[str, Estimate | None]
    headline: Group | None
    groups: dict[str, Group]
    not_covered: NotCovered
    counts: dict[str, int]
    graph: dict[str, Any]
    values: list[dict[str, Any]]  # each `value` and its `training_users`, the commonest first
    strongest_method: str | None
    methods: dict[str, MethodScore]
    numbers: AsNumber | None
    breakdowns: dict[str, Breakdown]  # for each attack that was scored
    exposure: ConfidentGuesses | None
    stacking: StackedSummary | None
    evidence: list[EvidenceWeight]
    other_attributes: list[str]  # those that the attack used
    directed: bool
    homophily: dict[str, Any]
    priors: dict[str, Any]
    engine: dict[str, Any]
    propagation: dict[str, PropagationTrace]
    attributes: dict[str, InferFindings] = field(
        default_factory=dict
    )  # by name, if there are several


def audit(
    source: GraphSource,
    targets: Table | None,
    settings: InferSettings,
    out: Location | None,
    workspace: Workspace,
) -> InferFindings:
    """Save `predictions`, and any `estimates` and `explanations`, in `out`; return the figures."""
    loaded = load(source, targets, settings, workspace)
    plans = plan_attributes(loaded, settings)
    explained = explaining.find_users(loaded.graph, plans, settings.explain)
    audits = [_AttributeAudit(loaded, plan, explained) for plan in plans]
    judgements = [one.run() for one in audits]
    if out is not None:
        outputs.save_guesses(loaded, plans, judgements, out)
        if settings.explain:
            outputs.save_explanations({one.plan.attribute: one.reasons for one in audits}, out)
    by_attribute = {
        one.plan.attribute: _findings(judgement, one, loaded)
        for one, judgement in zip(audits, judgements, strict=True)
    }
    worst, overall = worst_of(judgements)
    return replace(
        by_attribute[worst.attribute],
        risk=overall.risk,
        risks=overall.risks,
        trusted=all(findings.trusted for findings in by_attribute.values()),
        warnings=ordered_warnings(loaded, judgements),
        attributes=by_attribute if len(by_attribute) > 1 else {},
    )


@dataclass
class _AttributeAudit:
    """Runs one attribute's rounds, and collects what `stacked` can tell of its reasons."""

    loaded: LoadedGraph
    plan: AttributePlan
    explained: dict[str, dict[int, str]]  # by a round's name: the users to explain, by their ids
    reasons: list[pa.Table] = field(default_factory=list)
    evidence: list[EvidenceWeight] = field(default_factory=list)

    def run(self) -> AttributeJudgement:
        graph = self.loaded.graph
        return attack_attribute(self.plan, self._signals, graph.counts, graph.first_shares)

    def _signals(self, attacker: GraphAttacker) -> Signals:
        signals = compute_signals(attacker, {})
        # The evidence is weighed in the first fold only. That on a number replaces the other.
        first_rounds = [*self.plan.categories[:1], *self.plan.numbers[:1]]
        if "stacked" in signals and any(attacker is first.attacker for first in first_rounds):
            with attacker.stage("weigh evidence") as stage:
                self.evidence = weigh_evidence(stage, signals["stacked"]) or self.evidence
        if users := self.explained.get(attacker.label):
            with attacker.stage("explain") as stage:
                graph = self.loaded.graph
                self.reasons.append(explaining.explain(stage, graph, users, signals["stacked"]))
        return signals


def _findings(
    judgement: AttributeJudgement, attribute_audit: _AttributeAudit, loaded: LoadedGraph
) -> InferFindings:
    measured, attacker = judgement.categories, attribute_audit.plan.categories[0].attacker
    shape, values, methods = attacker.links.shape, measured.values, measured.methods
    scored = {name: tally for name, tally in measured.tallies.items() if methods[name].top_k}
    calibrated = [tally for name, tally in scored.items() if METHODS[name].is_calibrated]
    risk = judgement.assessment.risk
    return InferFindings(
        attribute=judgement.attribute,
        risk=risk,
        risks=judgement.assessment.risks,
        headline=judgement.assessment.headline,
        groups=judgement.assessment.groups,
        not_covered=judgement.not_covered,
        trusted=not (doubts(judgement) or loaded.doubts),
        warnings=caveats(judgement),
        counts=measured.counts,
        graph=shape.describe(),
        values=[
            {"value": value, "training_users": holders}
            for value, holders in shown_values(values).items()
        ],
        strongest_method=measured.strongest_method,
        methods=methods,
        numbers=_as_number(judgement.numbers),
        breakdowns={
            name: break_down(tally, values)
            for name, tally in sorted(scored.items())
            if name != "random"
        },
        exposure=measure_exposure(calibrated[-1]) if calibrated else None,
        stacking=measured.stacking,
        evidence=attribute_audit.evidence if risk and risk.low > 0 else [],
        other_attributes=attacker.other_attributes.names if attacker.other_attributes else [],
        directed=attacker.links.follows is not None,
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


def _as_number(measured: Measurement | None) -> AsNumber | None:
    if measured is None or measured.scale is None:
        return None
    scored = measured.counts["scored_users"]
    if scored < LEAST_PEOPLE:
        return AsNumber(scored, [], {})
    errors = {name: mean_error(sums) for name, sums in measured.errors.items()}
    return AsNumber(scored, measured.scale.cuts.tolist(), errors)
