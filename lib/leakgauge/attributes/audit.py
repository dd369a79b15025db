"""The whole audit: hide some labels, attack, and score the attack against them."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from leakgauge.attributes import outputs
from leakgauge.attributes.attacking import Signals, attack_case
from leakgauge.attributes.caveats import all_caveats, caveats, doubts
from leakgauge.attributes.methods import homophily
from leakgauge.attributes.methods.catalog import METHODS
from leakgauge.attributes.methods.signals import Attacker, compute_signals
from leakgauge.attributes.rounds import Case, plan_cases
from leakgauge.attributes.scoring.breakdown import Breakdown, break_down, shown_values
from leakgauge.attributes.scoring.evaluation import Measurement, MethodScore
from leakgauge.attributes.scoring.exposure import ConfidentGuesses, measure_exposure
from leakgauge.attributes.scoring.judging import Coverage, Judgement, worst_of
from leakgauge.attributes.scoring.number_errors import mean_error
from leakgauge.attributes.settings import InferSettings
from leakgauge.attributes.setups import Loaded, Source, load
from leakgauge.attributes.stacked import explaining
from leakgauge.attributes.stacked.scoring import Stacking
from leakgauge.attributes.stacked.weighing import Weight, weigh_evidence
from leakgauge.graph.network import describe_engine
from leakgauge.graph.propagation import Trace
from leakgauge.levels import Judged
from leakgauge.risk import LEAST_PEOPLE
from leakgauge.risk.candidates import Group
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import Workspace
from leakgauge.statistics import Estimate
from leakgauge.tables.table import Table


@dataclass(frozen=True)
class AsNumber:
    """The findings on an attribute whose values are in order."""

    scored_users: int
    cuts: list[float]
    typical_error: dict[str, Estimate]  # each method's mean absolute error; random's is guessing's


@dataclass(frozen=True, kw_only=True)
class Findings(Judged):
    """With several attributes the risks are the worst of all, and the rest is of the riskiest."""

    attribute: str
    risks: dict[str, Estimate | None]
    headline: Group | None
    groups: dict[str, Group]
    not_covered: Coverage
    counts: dict[str, int]
    graph: dict[str, Any]
    values: list[dict[str, Any]]  # each `value` and its `training_users`, the commonest first
    strongest_method: str | None
    methods: dict[str, MethodScore]
    numbers: AsNumber | None
    breakdowns: dict[str, Breakdown]  # for each attack that was scored
    exposure: ConfidentGuesses | None
    stacking: Stacking | None
    evidence: list[Weight]
    other_attributes: list[str]  # that the attack used
    directed: bool
    homophily: dict[str, Any]
    priors: dict[str, Any]
    engine: dict[str, Any]
    propagation: dict[str, Trace]
    attributes: dict[str, Findings] = field(default_factory=dict)  # each one's own, if several


def audit(
    source: Source,
    targets: Table | None,
    settings: InferSettings,
    out: Location | None,
    workspace: Workspace,
) -> Findings:
    """Save `predictions`, and any `estimates` and `explanations`, in `out`; return the figures."""
    loaded = load(source, targets, settings, workspace)
    cases = plan_cases(loaded, settings)
    explained = explaining.find_users(loaded.graph, cases, settings.explain)
    attacks = [_Attack(loaded, case, explained) for case in cases]
    judgements = [attack.run() for attack in attacks]
    if out is not None:
        outputs.save_guesses(loaded, cases, judgements, out)
        if settings.explain:
            outputs.save_explanations({own.case.attribute: own.reasons for own in attacks}, out)
    each = {
        attack.case.attribute: _findings(judged, attack, loaded)
        for attack, judged in zip(attacks, judgements, strict=True)
    }
    worst, overall = worst_of(judgements)
    return replace(
        each[worst.attribute],
        risk=overall.risk,
        risks=overall.risks,
        trusted=all(own.trusted for own in each.values()),
        warnings=[*loaded.warnings, *all_caveats(judgements)],
        attributes=each if len(each) > 1 else {},
    )


@dataclass
class _Attack:
    """One attribute's rounds, and what they tell beside the risk."""

    loaded: Loaded
    case: Case
    explained: dict[str, dict[int, str]]  # by a round's label: the users to explain
    reasons: list[pa.Table] = field(default_factory=list)
    evidence: list[Weight] = field(default_factory=list)

    def run(self) -> Judgement:
        graph = self.loaded.graph
        return attack_case(self.case, self._signals, graph.counts, graph.first_shares)

    def _signals(self, attacker: Attacker) -> Signals:
        signals = compute_signals(attacker, {})
        firsts = [*self.case.categories[:1], *self.case.numbers[:1]]
        if "stacked" in signals and any(attacker is own.attacker for own in firsts):
            with attacker.stage("weigh evidence") as own:
                self.evidence = weigh_evidence(own, signals["stacked"]) or self.evidence
        if users := self.explained.get(attacker.label):
            with attacker.stage("explain") as own:
                graph = self.loaded.graph
                self.reasons.append(explaining.explain(own, graph, users, signals["stacked"]))
        return signals


def _findings(judged: Judgement, attack: _Attack, loaded: Loaded) -> Findings:
    measured, attacker = judged.categories, attack.case.categories[0].attacker
    shape, values, methods = attacker.links.shape, measured.values, measured.methods
    scored = {name: own for name, own in measured.tallies.items() if methods[name].top_k}
    calibrated = [own for name, own in scored.items() if METHODS[name].is_calibrated]
    return Findings(
        attribute=judged.attribute,
        risk=judged.assessment.risk,
        risks=judged.assessment.risks,
        headline=judged.assessment.headline,
        groups=judged.assessment.groups,
        not_covered=judged.not_covered,
        trusted=not (doubts(judged) or loaded.doubts),
        warnings=caveats(judged),
        counts=measured.counts,
        graph=shape.describe(),
        values=[{"value": v, "training_users": n} for v, n in shown_values(values).items()],
        strongest_method=measured.strongest_method,
        methods=methods,
        numbers=_as_number(judged.numbers),
        breakdowns={
            name: break_down(own, values)
            for name, own in sorted(scored.items())
            if name != "random"
        },
        exposure=measure_exposure(calibrated[-1]) if calibrated else None,
        stacking=measured.stacking,
        evidence=attack.evidence if (risk := judged.assessment.risk) and risk.low > 0 else [],
        other_attributes=attacker.traits.names if attacker.traits else [],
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
