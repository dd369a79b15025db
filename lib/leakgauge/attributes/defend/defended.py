"""The tables that remedies change, and the rounds of an audit on what they leave."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from leakgauge.attributes.defend.remedies import (
    RankingLabels,
    SparseTable,
    UndefendedGraph,
    is_item_ranker,
)
from leakgauge.attributes.labels.roles import Roles
from leakgauge.attributes.labels.split import LabelSplit, TrainingLabels
from leakgauge.attributes.rounds import AttackRound, AttributePlan
from leakgauge.attributes.settings import InferSettings
from leakgauge.engines.engine import Engine, PieceAndAnswer
from leakgauge.errors import InputError
from leakgauge.graph.chunks import Entries, Flags, Ids, find_sorted
from leakgauge.graph.network import Links, measure_links
from leakgauge.graph.product import spectral_radius


def for_targets_only(engine: Engine, plan: AttributePlan) -> AttributePlan:
    """Predict for no undisclosed user, since `defend` saves no predictions."""

    def narrowed(attack_round: AttackRound) -> AttackRound:
        roles = engine.map(
            lambda roles: replace(roles, is_predicted=roles.is_target), attack_round.split.roles
        )
        return AttackRound(attack_round.attacker, replace(attack_round.split, roles=roles))

    return replace(
        plan,
        categories=list(map(narrowed, plan.categories)),
        numbers=list(map(narrowed, plan.numbers)),
    )


def undefended_graph(
    engine: Engine, links: Links, plans: Sequence[AttributePlan], settings: InferSettings
) -> UndefendedGraph:
    """The tables that remedies start from.

    The `disclosures` are the users whom any round trains on, for any of the audited attributes.
    """

    def disclosers(*each: Roles) -> PieceAndAnswer[Entries]:
        is_training = np.any([roles.discloses & ~roles.is_target for roles in each], axis=0)
        rows = np.flatnonzero(is_training).astype(np.int32)
        return PieceAndAnswer(Entries(each[0].span, rows, np.zeros_like(rows)), len(rows))

    def labels(split: LabelSplit) -> RankingLabels:
        has_value = split.training.has_value
        known = engine.map(np.logical_or, has_value, split.truth) if settings.folds else has_value
        return RankingLabels(known, np.maximum(split.training.holders, 1).tolist())

    roles = (each.split.roles for plan in plans for each in plan.categories)
    tables = {"edges": links.friends, "behaviors": links.behaviors}
    tables["disclosures"] = engine.map(disclosers, *roles)
    first_rounds = (each for plan in plans for each in [*plan.categories[:1], *plan.numbers[:1]])
    return UndefendedGraph(
        tables, links.shape, [labels(each.split) for each in first_rounds], settings.seed
    )


def links_left(
    engine: Engine,
    links: Links,
    tables: Mapping[str, SparseTable],
    changed: set[str],
    settings: InferSettings,
) -> Links:
    """The links that a remedy leaves, with their shape measured anew."""
    friends, behaviors = tables["edges"], tables["behaviors"]
    shape = replace(links.shape, **measure_links(engine, friends, behaviors))
    if "edges" in changed and shape.edges and settings.propagates:
        shape = replace(shape, spectral_radius=spectral_radius(engine, friends, shape.chunking))
    follows, followers = (
        engine.map(among_friends, directed, friends)
        if directed and "edges" in changed
        else directed
        for directed in (links.follows, links.followers)
    )
    return Links(shape, friends, behaviors, follows, followers)


def among_friends(directed: Entries, friends: Entries) -> Entries:
    """The directed edges whose friendship is left. A hidden one goes in both of its directions."""
    return directed[find_sorted(friends.cell_keys, directed.cell_keys)[1]]


def round_left(
    engine: Engine,
    before: AttackRound,
    links: Links,
    tables: Mapping[str, SparseTable],
    changed: set[str],
) -> AttackRound:
    """A round on what a remedy leaves of the graph and of the training labels."""
    attacker, split = before
    training, seed = attacker.training, attacker.settings.seed
    if "disclosures" in changed:
        training = _still_disclosed(engine, training, tables["disclosures"])
    if "validation" in changed:
        is_validation_user = engine.map(
            lambda friends: ~is_item_ranker(seed, friends.span), links.friends
        )
        training = replace(training, is_validation_user=is_validation_user)
        if attacker.settings.folds:  # those whose labels shaped the remedy cannot score it

            def scorable_only(roles: Roles, is_scorable: Flags) -> Roles:
                return replace(roles, is_target=roles.is_target & is_scorable)

            truth = engine.map(
                lambda truth, is_scorable: truth & is_scorable[:, None],
                split.truth,
                is_validation_user,
            )
            split = replace(
                split, truth=truth, roles=engine.map(scorable_only, split.roles, is_validation_user)
            )
    return AttackRound(replace(attacker, engine=engine, links=links, training=training), split)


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
