"""Auditing a graph under one level of a remedy, with the attacker trained anew on what is left.

Whatever the level does not change is taken from the audit of the undefended graph.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial

from leakgauge.attributes.attacking import Signals, attack_attribute
from leakgauge.attributes.caveats import doubts, unconverged
from leakgauge.attributes.defend import defended, utility
from leakgauge.attributes.defend.remedies import REMEDIES, Priorities, SparseTable
from leakgauge.attributes.defend.utility import Utility
from leakgauge.attributes.loading import LoadedGraph
from leakgauge.attributes.methods.signals import (
    SIGNALS,
    GraphAttacker,
    compute_signals,
    unaffected_signals,
)
from leakgauge.attributes.rounds import AttackRound, plan_attributes
from leakgauge.attributes.scoring.judging import AttributeJudgement, NotCovered, worst_of
from leakgauge.attributes.settings import DefendSettings
from leakgauge.engines.engine import Engine
from leakgauge.errors import InputError
from leakgauge.graph.network import Links
from leakgauge.levels import FormerLevel, spec_text
from leakgauge.risk import LEAST_PEOPLE
from leakgauge.risk.assessment import Group
from leakgauge.runs.workspace import Record, Workspace
from leakgauge.sentences import as_note
from leakgauge.statistics import Estimate


@dataclass(frozen=True, kw_only=True)
class RemedyLevel(FormerLevel):
    """The audit of one level. Its fields are the keys of each of `levels` in summary.json.

    `cost` is the share of rows that were hidden or added, in the tables that the remedy changes.
    The risks are the worst of all attributes, and the attacks' other figures the riskiest one's.
    """

    cost: float = 0.0
    changed_rows: int = 0
    share_of_all_rows: float = 0.0
    utility: Utility | None = None
    risks: dict[str, Estimate | None] = field(default_factory=dict)  # by view
    attribute_risks: dict[str, Estimate | None] = field(default_factory=dict)
    attribute: str | None = None
    headline: Group | None = None
    not_covered: dict[str, NotCovered] = field(default_factory=dict)  # by attribute
    strongest_method: str | None = None
    precision: dict[str, Estimate] = field(default_factory=dict)  # top-1, of each method
    refused: str | None = None  # why the level could not be audited

    def cost_order(self) -> tuple[float, ...]:
        """By the share that was asked for, from which `cost` differs by chance, and then rows."""
        return self.level, self.changed_rows


class RemedyTrials:
    """Audits the levels of one run of `defend`, and keeps what they can share."""

    def __init__(self, loaded: LoadedGraph, settings: DefendSettings) -> None:
        self.engine, self._graph, self._settings = loaded.engine, loaded.graph, settings
        self.plans = plan_attributes(loaded, settings)
        for plan in self.plans:
            if sum(each.split.counts["scored_users"] for each in plan.rounds) < LEAST_PEOPLE:
                raise InputError(
                    f"under {LEAST_PEOPLE} targets have a known value of {plan.attribute!r}, so no "
                    "remedy could be judged"
                )
        with self.engine.stage("find disclosers") as stage:
            self.plans = [defended.for_targets_only(stage, plan) for plan in self.plans]
            self.original = defended.undefended_graph(
                stage, loaded.graph.links, self.plans, settings
            )
        self.sizes = _sizes(loaded.graph.links, sum(self.original.tables["disclosures"].answers))
        self.judgements: list[AttributeJudgement] = []  # of the undefended graph
        self.warnings: dict[str, str] = {}  # by the spec of a level that cannot be trusted
        self.counts: dict[str, dict[str, int]] = {}  # by attribute
        self._priorities: dict[Callable[..., Priorities] | None, Priorities | None] = {None: None}
        self._nearest_before: utility.NearestItems | None = None
        self._levels: dict[str, RemedyLevel] = {}
        self._signals: dict[str, Signals] = {}  # of the undefended graph, by a round's name
        self._has_no_doubts = not loaded.doubts

    def undefended(self) -> RemedyLevel:
        """Audit the graph as it is. This must be called before `run`."""

        def signals_of(attacker: GraphAttacker) -> Signals:
            return self._signals.setdefault(attacker.label, compute_signals(attacker, {}))

        counts, first_shares = self._graph.counts, self._graph.first_shares
        judgements = [
            attack_attribute(plan, signals_of, counts, first_shares) for plan in self.plans
        ]
        # Only these doubts carry over to the levels. That the attack lacks evidence is a doubt
        # about the data as given, but under a remedy it is the very aim.
        self._has_no_doubts &= not any(map(doubts, judgements))
        self.judgements = judgements
        self.counts = {each.attribute: each.categories.counts for each in judgements}
        return replace(
            _level("none", 0.0, judgements),
            trusted=self._has_no_doubts,
            utility=utility.untouched_utility(self.original),
        )

    def run(self, kind: str, share: float) -> RemedyLevel:
        """Audit one level, unless this run or an earlier try of it has done so."""
        spec = spec_text(kind, float(share))
        if spec not in self._levels:
            self.rank(kind)
            if "behaviors" in REMEDIES[kind].tables and self._nearest_before is None:
                with self.engine.stage("find nearest items") as stage:
                    self._nearest_before = utility.sample_nearest_items(stage, self.original)
            workspace, name = self.engine.workspace, f"try {spec.replace(':', ' ')}"
            scratch = Workspace(workspace.within(name).root, guard=workspace.guard)
            saved = workspace.stage(name, lambda: asdict(self._audit(kind, float(share), scratch)))
            scratch.root.delete()
            level = _restored(saved)
            if level.refused:
                # It has no risk and is never the chosen remedy, so the verdict does not rest on it.
                warning = f"The remedy {spec} could not be audited: {level.refused}"
                self.warnings[spec] = as_note(warning)
            elif not level.trusted:
                self.warnings[spec] = (
                    f"Under the remedy {spec}, an attack did not converge or could not be judged. "
                    "A low risk there means nothing, so that remedy cannot pass."
                )
            self._levels[spec] = replace(level, trusted=level.trusted and self._has_no_doubts)
        return self._levels[spec]

    def rank(self, kind: str) -> None:
        """Work out which rows a remedy changes first, once for all of its levels."""
        for name, rank in _changed_tables(kind).items():
            if rank is not None and rank not in self._priorities:
                with self.engine.stage(f"rank {name}") as stage:
                    self._priorities[rank] = rank(stage, self.original)

    def tables(self, engine: Engine, kind: str, share: float) -> dict[str, SparseTable]:
        """The edges, behaviors and disclosures as a level leaves them."""
        tables = dict(self.original.tables)
        for name, rank in _changed_tables(kind).items():
            change = REMEDIES[kind].change
            tables[name] = change(engine, self.original, name, share, self._priorities[rank])
        return tables

    def _audit(self, kind: str, share: float, workspace: Workspace) -> RemedyLevel:
        remedy, engine = REMEDIES[kind], replace(self.engine, workspace=workspace)
        changed = {*remedy.tables, *(["validation"] if remedy.uses_labels else [])}
        tables = self.tables(engine, kind, share)
        links = defended.links_left(engine, self._graph.links, tables, changed, self._settings)
        left = _sizes(links, sum(engine.ask(len, tables["disclosures"])))
        rows = sum(abs(left[name] - self.sizes[name]) for name in remedy.tables)
        shares_kept = []

        def round_left(before: AttackRound) -> AttackRound:
            after = defended.round_left(engine, before, links, tables, changed)
            holders = (each.attacker.training.holders for each in (before, after))
            shares_kept.append(utility.shares_kept(*holders))
            return after

        def signals_of(attacker: GraphAttacker) -> Signals:
            known = unaffected_signals(self._signals[attacker.label], changed)
            # The average degree also counts users who have only behaviors, so hiding behaviors can
            # change the homophily. What was propagated with the old one is then out of date.
            if attacker.rule != self.plans[0].categories[0].attacker.rule:
                known = {
                    name: signal for name, signal in known.items() if not SIGNALS[name].propagates
                }
            return compute_signals(attacker, known)

        attack = partial(attack_attribute, counts=self._graph.counts, changed=round_left)
        try:
            level = _level(kind, share, [attack(plan, signals_of) for plan in self.plans])
            level = replace(level, utility=self._utility(engine, tables, changed, min(shares_kept)))
        except InputError as refusal:
            level = RemedyLevel(
                defense=kind, level=share, risk=None, trusted=False, refused=str(refusal)
            )
        return replace(
            level,
            cost=rows / sum(self.sizes[name] for name in remedy.tables),
            changed_rows=rows,
            share_of_all_rows=rows / sum(self.sizes.values()),
        )

    def _utility(
        self, engine: Engine, tables: dict[str, SparseTable], changed: set[str], value_shares: float
    ) -> Utility:
        figures = {"value_shares": round(value_shares, 9)}
        if "edges" in changed:
            figures["degrees"] = utility.degrees_kept(engine, self.original, tables["edges"])
        if "behaviors" in changed and self._nearest_before:
            behaviors = tables["behaviors"]
            figures["item_popularity"] = utility.popularity_kept(engine, self.original, behaviors)
            figures["nearest_items"] = utility.nearest_kept(engine, self._nearest_before, behaviors)
        return replace(utility.untouched_utility(self.original), **figures)


def _changed_tables(kind: str) -> Mapping[str, Callable[..., Priorities] | None]:
    return {} if kind == "none" else REMEDIES[kind].tables


def _sizes(links: Links, disclosers: int) -> dict[str, int]:
    return {
        "edges": links.shape.edges,
        "behaviors": links.shape.behaviors,
        "disclosures": disclosers,
    }


def _level(kind: str, share: float, judgements: Sequence[AttributeJudgement]) -> RemedyLevel:
    worst, overall = worst_of(judgements)
    scores = worst.categories.methods
    return RemedyLevel(
        defense=kind,
        level=share,
        risk=overall.risk,
        trusted=all(
            each.assessment.risk and not each.unjudged_protected and not unconverged(each)
            for each in judgements
        ),
        risks=overall.risks,
        attribute_risks={each.attribute: each.assessment.risk for each in judgements},
        attribute=worst.attribute,
        headline=overall.headline,
        not_covered={each.attribute: each.not_covered for each in judgements},
        strongest_method=worst.categories.strongest_method,
        precision={name: score.top_k[0].precision for name, score in scores.items() if score.top_k},
    )


def _restored(saved: Record) -> RemedyLevel:
    """A level from the JSON that its stage saved."""
    fields = dict(saved)
    for name, kind in [("risk", Estimate), ("headline", Group), ("utility", Utility)]:
        fields[name] = saved[name] and kind(**saved[name])
    dicts_of = dict.fromkeys(["risks", "attribute_risks", "precision"], Estimate)
    for name, kind in {**dicts_of, "not_covered": NotCovered}.items():
        fields[name] = {key: entry and kind(**entry) for key, entry in saved[name].items()}
    return RemedyLevel(**fields)
