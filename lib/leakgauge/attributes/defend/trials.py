"""Auditing a graph under one level of a remedy, with the attacker trained anew on what is left.

Whatever the level does not change is taken from the audit of the undefended graph. The `cost` of a
level is the share of rows that were hidden or added, in the tables that its remedy changes.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from leakgauge.arrays import Flags, Ids
from leakgauge.attributes.attacker import GraphAttacker, Scores
from leakgauge.attributes.defend.remedies import (
    REMEDIES,
    RankingLabels,
    Remedy,
    SparseTable,
    Tables,
    UndefendedGraph,
    as_entries,
)
from leakgauge.attributes.defend.utility import Utility, UtilityMeter, shares_kept
from leakgauge.attributes.judging import (
    AttributeJudgement,
    NotCovered,
    attack_attribute,
    caveats_of_all,
    worst_of,
)
from leakgauge.attributes.labels import LabelSplit, Roles, TrainingLabels, has_label
from leakgauge.attributes.methods import choose_rule, needed_signals, run_methods
from leakgauge.attributes.rounds import AttackRound, AttributePlan, LoadedGraph, plan_attributes
from leakgauge.attributes.settings import InferSettings
from leakgauge.caveats import Caveat, doubt, note
from leakgauge.engines.engine import Engine, PieceAndAnswer, Pieces
from leakgauge.errors import InputError
from leakgauge.graph.chunks import Entries
from leakgauge.graph.network import Links, measure_links
from leakgauge.graph.product import spectral_radius
from leakgauge.levels import Findings, Level, spec_text
from leakgauge.risk import LEAST_PEOPLE
from leakgauge.risk.assessment import Group
from leakgauge.runs.workspace import Record, Workspace
from leakgauge.statistics import Estimate


@dataclass(frozen=True, kw_only=True)
class LevelFigures:
    """The `figures` of a level, which are keys of each of `levels` in summary.json.

    The risks are the worst of all attributes, and the attacks' other figures the riskiest one's.
    """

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


@dataclass(frozen=True)
class DefendedAttribute:
    """One attribute, under the remedy that was chosen for all."""

    risk: Estimate | None
    trusted: bool
    undefended_risk: Estimate | None
    not_covered: NotCovered
    counts: dict[str, int]


@dataclass(frozen=True, kw_only=True)
class DefendFindings(Findings):
    """What `defend` found. Its fields are the keys of summary.json.

    The risk is that of `remedy`: the cheapest level that passes, or else the one with least risk.
    """

    risks: dict[str, Estimate | None]
    headline: Group | None
    remedy: str
    undefended_risk: Estimate | None
    written: str | None  # the remedy whose tables were written
    counts: dict[str, int]
    engine: dict[str, Any]
    attributes: dict[str, DefendedAttribute]  # by name, if there are several


class RemedyTrials:
    """Audits the levels of one run of `defend`, and keeps what they can share."""

    def __init__(self, loaded: LoadedGraph, settings: InferSettings) -> None:
        self.engine, self._loaded, self._settings = loaded.engine, loaded, settings
        plans, links = plan_attributes(loaded, settings), loaded.graph.links
        for plan in plans:
            if sum(each.split.counts["scored_users"] for each in plan.rounds) < LEAST_PEOPLE:
                raise InputError(
                    f"under {LEAST_PEOPLE} targets have a known value of {plan.attribute!r}, so no "
                    "remedy could be judged"
                )
        with self.engine.stage("find disclosers") as stage:
            self.plans = [plan.with_rounds(partial(_for_targets_only, stage)) for plan in plans]
            self.original = self._undefended_graph(stage)
            self.sizes = _sizes(stage, links, self.original.tables)
        self._utility = UtilityMeter(self.original)

    def _undefended_graph(self, engine: Engine) -> UndefendedGraph:
        """The `disclosures` are the users whom any round trains on, for any audited attribute."""
        links, settings = self._loaded.graph.links, self._settings

        def disclosers(*each: Roles) -> Entries:
            is_training = np.any([roles.discloses & ~roles.is_target for roles in each], axis=0)
            return as_entries(each[0].span, is_training)

        def labels(split: LabelSplit) -> RankingLabels:
            known = split.training.has_value
            if settings.folds:
                known = engine.map(np.logical_or, known, split.truth)
            return RankingLabels(known, np.maximum(split.training.holders, 1).tolist())

        tables = {"edges": links.friends, "behaviors": links.behaviors}
        tables["disclosures"] = engine.map(disclosers, *self.roles)
        known = [labels(each.split) for plan in self.plans for each in plan.first_rounds]
        return UndefendedGraph(self.engine, tables, links.shape, known, settings.seed)

    @property
    def roles(self) -> list[Pieces[Roles]]:
        """For each attribute and fold."""
        return [each.split.roles for plan in self.plans for each in plan.categories]

    @cached_property
    def judgements(self) -> list[AttributeJudgement]:
        """Of the undefended graph, whose attackers keep their signals for the levels to reuse."""
        return [attack_attribute(plan, self._loaded.graph, run_methods) for plan in self.plans]

    @cached_property
    def caveats(self) -> list[Caveat]:
        """Of the input and of the undefended audit. Their doubts hold for every level.

        A level's own audit adds few: that the attack lacks evidence is a doubt about the data as
        given, but under a remedy it is the very aim.
        """
        return [*self._loaded.caveats, *caveats_of_all(self.judgements)]

    def undefended(self) -> Level:
        risk, figures = _judged(self.judgements)
        figures = replace(figures, utility=self._utility.measure(self.engine, {}))
        return Level(
            defense="none",
            level=0.0,
            cost=0.0,
            risk=risk,
            caveats=self.caveats,
            figures=vars(figures),
        )

    def run(self, kind: str, share: float) -> Level:
        """Audit one level, unless this run or an earlier try of it has done so."""
        spec, remedy, caveats = spec_text(kind, share), REMEDIES[kind], [*self.caveats]
        workspace, name = self.engine.workspace, f"try {spec.replace(':', ' ')}"
        scratch = Workspace(workspace.within(name).root, guard=workspace.guard)
        engine = replace(self.engine, workspace=scratch)
        saved = workspace.stage(name, partial(self._audit, engine, remedy, share))
        scratch.root.delete()
        figures = _restored(saved["figures"])
        if figures.refused:
            # It has no risk and is never the chosen remedy, so the verdict does not rest on it.
            caveats.append(note(f"The remedy {spec} could not be audited: {figures.refused}"))
        elif not saved["is_settled"]:
            caveats.append(
                doubt(
                    f"Under the remedy {spec}, an attack did not converge or could not be judged. "
                    "A low risk there means nothing, so that remedy cannot pass."
                )
            )
        return Level(
            defense=kind,
            level=float(share),
            cost=figures.changed_rows / sum(self.sizes[table] for table in remedy.tables),
            risk=saved["risk"] and Estimate(**saved["risk"]),
            caveats=caveats,
            figures=vars(figures),
            rank=(share, figures.changed_rows),  # since `cost` differs from the share by chance
        )

    def _audit(self, engine: Engine, remedy: Remedy, share: float) -> Record:
        changed = remedy.change(engine, self.original, remedy.tables, share)
        links = self._links_left(engine, changed)
        left = _sizes(engine, links, self.original.tables | changed)
        rows = sum(abs(left[name] - self.sizes[name]) for name in remedy.tables)
        try:
            judgements, value_shares = self._attack(engine, links, changed)
        except InputError as refusal:
            risk, figures, is_settled = None, LevelFigures(refused=str(refusal)), False
        else:
            risk, figures = _judged(judgements)
            figures = replace(figures, utility=self._utility.measure(engine, changed, value_shares))
            is_settled = all(each.is_settled for each in judgements)
        all_rows = sum(self.sizes.values())
        figures = replace(figures, changed_rows=rows, share_of_all_rows=rows / all_rows)
        return {"risk": risk and asdict(risk), "figures": asdict(figures), "is_settled": is_settled}

    def _attack(
        self, engine: Engine, links: Links, changed: Tables
    ) -> tuple[list[AttributeJudgement], float]:
        """Each attribute's judgement, and how well the values' shares are kept at worst."""
        graph, settings, stale = self._loaded.graph, self._settings, set(changed)
        # The average degree also counts users who have only behaviors, so hiding behaviors can
        # change the homophily too.
        if choose_rule(settings, links.shape) != choose_rule(settings, graph.links.shape):
            stale.add("homophily")
        undefended: dict[str, GraphAttacker] = {}

        def scores_of(planned: GraphAttacker) -> dict[str, Scores]:
            attacker = replace(planned)
            attacker.take_over(undefended[attacker.label], stale)
            return run_methods(attacker)

        def plan_left(plan: AttributePlan, is_later: bool = False) -> AttributePlan:
            undefended.update({attacker.label: attacker for attacker, _ in plan.rounds})
            has_ranked = is_later or bool(settings.folds)
            left = plan.with_rounds(partial(_round_left, engine, links, changed, has_ranked))
            later = plan.later_folds
            return replace(left, later_folds=lambda: plan_left(later(), True)) if later else left

        plans = list(map(plan_left, self.plans))
        value_shares = min(
            shares_kept(split.training.holders, attacker.training.holders)
            for plan in plans
            for attacker, split in plan.rounds
        )
        return [attack_attribute(plan, graph, scores_of) for plan in plans], value_shares

    def _links_left(self, engine: Engine, changed: Tables) -> Links:
        """The links that a remedy leaves, with their shape measured anew."""
        links = self._loaded.graph.links
        friends = changed.get("edges", links.friends)
        behaviors = changed.get("behaviors", links.behaviors)
        shape = replace(links.shape, **measure_links(engine, friends, behaviors))
        if "edges" in changed:
            propagates = any("homophily" in each.reads for each in needed_signals(self._settings))
            if shape.edges and propagates:
                radius = spectral_radius(engine, friends, shape.chunking)
                shape = replace(shape, spectral_radius=radius)
        return replace(links, shape=shape, friends=friends, behaviors=behaviors)


def _for_targets_only(engine: Engine, attack_round: AttackRound) -> AttackRound:
    """Predict for no undisclosed user, since `defend` saves no predictions."""
    attacker, split = attack_round
    roles = engine.map(lambda roles: replace(roles, is_predicted=roles.is_target), split.roles)
    return AttackRound(replace(attacker, roles=roles), replace(split, roles=roles))


def _round_left(
    engine: Engine, links: Links, changed: Tables, has_ranked: bool, before: AttackRound
) -> AttackRound:
    """A round on what a remedy leaves of the graph and of the training labels.

    `has_ranked` says that the labels of some of its targets may have ranked the items.
    """
    attacker, split = before
    training = attacker.training
    if disclosers := changed.get("disclosures"):
        training = _still_disclosed(engine, training, disclosers)
    if validation := changed.get("validation"):
        is_unseen = engine.map(lambda users: users.row_counts() > 0, validation)
        training = replace(training, is_validation_user=is_unseen)
        if has_ranked:  # those whose labels shaped the remedy cannot score it
            split = _scored_on(engine, split, is_unseen)
    return AttackRound(replace(attacker, engine=engine, links=links, training=training), split)


def _scored_on(engine: Engine, split: LabelSplit, is_kept: Pieces[Flags]) -> LabelSplit:
    """The same split, but scored on only some of its targets."""

    def kept_roles(roles: Roles, truth: Flags, kept: Flags) -> PieceAndAnswer[Roles]:
        is_target = roles.is_target & kept
        counts = [has_label(truth).sum(), (is_target & roles.discloses).sum()]
        return PieceAndAnswer(replace(roles, is_target=is_target), counts)

    truth = engine.map(lambda truth, kept: truth & kept[:, None], split.truth, is_kept)
    roles = engine.map(kept_roles, split.roles, truth, is_kept)
    scored, labelled = np.sum(roles.answers, axis=0).tolist()
    counts = split.counts | {"scored_users": scored, "targets_left_out": labelled - scored}
    return replace(split, truth=truth, roles=roles, counts=counts)


def _still_disclosed(
    engine: Engine, training: TrainingLabels, disclosers: SparseTable
) -> TrainingLabels:
    def masked(labels: Any, disclosers: Entries) -> PieceAndAnswer[Any]:
        left = labels * (disclosers.row_counts() > 0)[:, None]
        return PieceAndAnswer(left, np.array([left.any(axis=1).sum(), *left.sum(axis=0)]))

    def masked_tail(positions: Ids, disclosers: Entries) -> Ids:
        return np.where(disclosers.row_counts() > 0, positions, -1)

    has_value = engine.map(masked, training.has_value, disclosers)
    users, *holders = np.sum(has_value.answers, axis=0).tolist()
    if not users:
        raise InputError("it leaves no training user for the attack to learn from; hide fewer.")
    labels = engine.map(masked, training.labels, disclosers) if training.scale else has_value
    tail = training.tail
    if tail:
        tail = replace(tail, positions=engine.map(masked_tail, tail.positions, disclosers))
    return replace(
        training, holders=holders, users=users, has_value=has_value, labels=labels, tail=tail
    )


def _sizes(engine: Engine, links: Links, tables: Tables) -> dict[str, int]:
    disclosers = sum(engine.ask(len, tables["disclosures"]))
    return {
        "edges": links.shape.edges,
        "behaviors": links.shape.behaviors,
        "disclosures": disclosers,
    }


def _judged(judgements: Sequence[AttributeJudgement]) -> tuple[Estimate | None, LevelFigures]:
    worst = worst_of(judgements)
    scores = worst.categories.methods
    return worst.assessment.risk, LevelFigures(
        risks=worst.assessment.risks,
        attribute_risks={each.attribute: each.assessment.risk for each in judgements},
        attribute=worst.attribute,
        headline=worst.assessment.headline,
        not_covered={each.attribute: each.not_covered for each in judgements},
        strongest_method=worst.categories.strongest_method,
        precision={name: score.top_k[0].precision for name, score in scores.items() if score.top_k},
    )


def _restored(saved: Record) -> LevelFigures:
    """A level's figures from the JSON that its stage saved."""
    fields = dict(saved)
    for name, kind in [("headline", Group), ("utility", Utility)]:
        fields[name] = saved[name] and kind(**saved[name])
    dicts_of = dict.fromkeys(["risks", "attribute_risks", "precision"], Estimate)
    for name, kind in {**dicts_of, "not_covered": NotCovered}.items():
        fields[name] = {key: entry and kind(**entry) for key, entry in saved[name].items()}
    return LevelFigures(**fields)
