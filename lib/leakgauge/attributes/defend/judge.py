"""Attacking a release in every way, on the targets and with the labels of the original.

Whatever a release does not change is taken from the audit of the undefended graph.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from leakgauge.arrays import Flags, Ids
from leakgauge.attributes.attacker import CHANGEABLE, GraphAttacker, Scores
from leakgauge.attributes.defend.attacks import INFORMED, OUTSIDE, OutsideModel, informed
from leakgauge.attributes.defend.remedies import Change
from leakgauge.attributes.defend.settings import DefendSettings
from leakgauge.attributes.defend.utility import shares_kept
from leakgauge.attributes.judging import AttributeJudgement, attack_attribute
from leakgauge.attributes.labels import LabelSplit, Roles, TrainingLabels, has_label
from leakgauge.attributes.methods import choose_rule, needed_signals, run_methods
from leakgauge.attributes.rounds import (
    AttackRound,
    AttributePlan,
    LoadedGraph,
    other_attributes,
    plan_attributes,
)
from leakgauge.attributes.stacked.blank_profiles import stacked
from leakgauge.attributes.stacked.scoring import held_out_lifts
from leakgauge.attributes.values import OtherAttributes
from leakgauge.engines.engine import Engine, PieceAndAnswer, Pieces
from leakgauge.errors import InputError
from leakgauge.graph.chunks import Entries
from leakgauge.graph.finding.audit import find_enough_users
from leakgauge.graph.network import Graph
from leakgauge.graph.product import spectral_radius
from leakgauge.graph.rows import without_attributes
from leakgauge.risk import LEAST_PEOPLE
from leakgauge.statistics import Estimate

MAX_REFITTED_USERS = 50_000


@dataclass(frozen=True)
class Release:
    """A graph as it would be published, with the original's ids for its users and items."""

    graph: Graph
    change: Change
    is_from_files: bool = False  # so that any part of it may differ from the original
    is_fresh: bool = False  # it is to be judged on fresh targets


@dataclass(frozen=True)
class Attacked:
    judgements: list[AttributeJudgement]  # for each attribute
    reidentified: Estimate | None
    value_shares: float = 1.0  # how well they are kept at worst


class Judge:
    def __init__(self, loaded: LoadedGraph, settings: DefendSettings) -> None:
        self._graph, self._settings = loaded.graph, settings
        unpublished = [*settings.attribute, *loaded.withheld_attributes]
        plans = plan_attributes(replace(loaded, withheld_attributes=unpublished), settings)
        for plan in plans:
            if sum(each.split.counts["scored_users"] for each in plan.rounds) < LEAST_PEOPLE:
                raise InputError(
                    f"under {LEAST_PEOPLE} targets have a known value of {plan.attribute!r}, so no "
                    "remedy could be judged"
                )
        with loaded.engine.stage("take out the audited attributes") as stage:
            self.plans = [plan.with_rounds(partial(_for_targets_only, stage)) for plan in plans]
            attributes = stage.map(partial(without_attributes, unpublished), self._graph.attributes)
        self.published = replace(self._graph, attributes=attributes)

    @cached_property
    def undefended(self) -> list[AttributeJudgement]:
        """Its attackers keep their signals, for the levels to reuse."""
        return [attack_attribute(plan, self._graph, run_methods) for plan in self.plans]

    def reidentify(self, engine: Engine, released: Graph) -> Estimate | None:
        """Nobody needs finding in a release that keeps its ids."""
        settings = self._settings
        if settings.keep_ids:
            return None
        options = settings.known, settings.seed, settings.max_risk
        return find_enough_users(engine, self.published, released, *options, curve=()).risk

    def attack(self, engine: Engine, release: Release) -> Attacked:
        found, limit = self.reidentify(engine, release.graph), self._settings.max_risk
        if release.graph is self.published:
            return Attacked(self.undefended, found)
        has_failed = bool(found and limit is not None and found.low > limit)
        with engine.stage("measure the release") as stage:
            release = replace(release, graph=self._with_radius(stage, release))
        judgements, value_shares = [], []
        for number, plan in enumerate(self.plans):
            with engine.stage(f"prepare attack {number + 1}") as stage:
                attack = _AttributeAttack(stage, plan, release, self.published, self._settings)
                if release.is_fresh and plan.on_fresh_targets:
                    plan = plan.on_fresh_targets().with_rounds(partial(_for_targets_only, stage))
                left = attack.plan_left(
                    engine, replace(plan, later_folds=None) if has_failed else plan
                )
            judgements.append(attack_attribute(left, self._graph, attack.scores_of))
            value_shares += [
                shares_kept(split.training.holders, attacker.training.holders)
                for attacker, split in left.rounds
            ]
        return Attacked(judgements, found, min(value_shares))

    def _with_radius(self, engine: Engine, release: Release) -> Graph:
        graph, links = release.graph, release.graph.links
        propagates = any("homophily" in each.reads for each in needed_signals(self._settings))
        is_stale = "edges" in release.change.tables and not release.is_from_files
        if not (is_stale and propagates and links.shape.edges):
            return graph
        radius = spectral_radius(engine, links.friends, links.shape.chunking)
        shape = replace(links.shape, spectral_radius=radius)
        return replace(graph, links=replace(links, shape=shape))


class _AttributeAttack:
    """The attacks on one attribute in one release."""

    def __init__(
        self,
        engine: Engine,
        plan: AttributePlan,
        release: Release,
        original: Graph,
        settings: DefendSettings,
    ) -> None:
        self._release, self._settings, graph = release, settings, release.graph
        self._teachers = [each.attacker for each in plan.first_rounds]
        self._outside: dict[bool, OutsideModel] = {}  # by whether it is about a number's bands
        self._first: dict[bool, GraphAttacker] = {}  # likewise
        self._undefended: dict[str, GraphAttacker] = {}
        self._stale = {*release.change.tables, *["validation"] * bool(release.change.is_unseen)}
        # The average degree also counts users who have only behaviors, so hiding behaviors can
        # change the homophily too.
        if choose_rule(settings, graph.links.shape) != choose_rule(settings, original.links.shape):
            self._stale.add("homophily")
        self._others: OtherAttributes | None = self._teachers[0].other_attributes
        self._discloses: Pieces[Flags] | None = None
        if "disclosures" in release.change.tables:
            disclosed = graph.links.friends, graph.attributes
            self._discloses = engine.map(partial(_discloses, plan.attribute), *disclosed)
        elif release.is_from_files:  # where any value of the attribute is evidence like any other
            shown = engine.map(partial(_as_evidence, plan.attribute), graph.attributes)
            graph = replace(graph, attributes=shown)
        if graph.attributes is not original.attributes:
            self._others = other_attributes(engine, graph, [plan.attribute], settings)
            self._stale = set(CHANGEABLE)

    def plan_left(
        self, engine: Engine, plan: AttributePlan, is_later: bool = False
    ) -> AttributePlan:
        """The same rounds, on the release."""
        self._undefended |= {attacker.label: attacker for attacker, _ in plan.rounds}
        has_ranked = is_later or self._release.is_fresh or bool(self._settings.folds)
        left, later = (
            plan.with_rounds(partial(self._round_left, engine, has_ranked)),
            plan.later_folds,
        )
        if later is None:
            return left
        return replace(left, later_folds=lambda: self.plan_left(engine, later(), is_later=True))

    def _round_left(self, engine: Engine, has_ranked: bool, before: AttackRound) -> AttackRound:
        """`has_ranked` says that the labels of some of its targets may have ranked the items."""
        (attacker, split), graph = before, self._release.graph
        training = attacker.training
        if self._discloses:
            training = _still_disclosed(engine, training, self._discloses)
        if is_unseen := self._release.change.is_unseen:
            training = replace(training, is_validation_user=is_unseen)
            if has_ranked:  # those whose labels shaped the remedy cannot score it
                split = _scored_on(engine, split, is_unseen)
        attacker = replace(
            attacker, engine=engine, training=training, other_attributes=self._others
        )
        return AttackRound(replace(attacker, links=graph.links, users=graph.users), split)

    def _retrained(self, attacker: GraphAttacker) -> dict[str, Scores]:
        """On a large graph a trial trains once. Later folds get `stacked`'s held-out scores."""
        settings, is_number = self._settings, attacker.training.scale is not None
        is_large = attacker.links.shape.users > MAX_REFITTED_USERS
        if not is_large or settings.folds or self._release.is_from_files:
            return run_methods(attacker)
        if (first := self._first.setdefault(is_number, attacker)) is attacker:
            return run_methods(attacker)
        lifts = first.get(held_out_lifts)
        return {"stacked": replace(first.get(stacked), matrix=lifts, ranks=None)}

    def scores_of(self, planned: GraphAttacker) -> dict[str, Scores]:
        attacker = replace(planned)
        attacker.take_over(self._undefended[attacker.label], self._stale)
        if "stacked" not in self._settings.attack_names:
            return run_methods(attacker)
        scores, is_number = self._retrained(attacker), attacker.training.scale is not None
        if is_number not in self._outside:
            with attacker.stage("apply the outside model") as stage:
                teacher = self._teachers[is_number]
                self._outside[is_number] = OutsideModel.apply(teacher, stage, self._release.graph)
        further = {OUTSIDE: Scores(self._outside[is_number].chances)}
        if groups := list(self._release.change.groups.values()):
            with attacker.stage("attack the groups") as stage:
                further[INFORMED] = informed(stage, self._outside[is_number], groups)
        return further | scores


def _discloses(attribute: str, chunk: Entries, rows: pa.Table) -> Flags:
    return np.isin(chunk.span, rows.filter(pc.field("attribute") == attribute)["id"].to_numpy())


def _as_evidence(attribute: str, rows: pa.Table) -> pa.Table:
    names = rows["attribute"]
    renamed = pc.if_else(pc.equal(names, attribute), f"{attribute}, as the copy has it", names)
    return rows.set_column(1, "attribute", renamed)


def _for_targets_only(engine: Engine, attack_round: AttackRound) -> AttackRound:
    """Predict for no undisclosed user, since `defend` saves no predictions."""
    attacker, split = attack_round
    roles = engine.map(lambda roles: replace(roles, is_predicted=roles.is_target), split.roles)
    return AttackRound(replace(attacker, roles=roles), replace(split, roles=roles))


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
    engine: Engine, training: TrainingLabels, disclosers: Pieces[Flags]
) -> TrainingLabels:
    def masked(labels: Any, discloses: Flags) -> PieceAndAnswer[Any]:
        left = labels * discloses[:, None]
        return PieceAndAnswer(left, np.array([left.any(axis=1).sum(), *left.sum(axis=0)]))

    def masked_tail(positions: Ids, discloses: Flags) -> Ids:
        return np.where(discloses, positions, -1)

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
