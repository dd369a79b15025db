"""From an audit's rounds to the tables that remedies change, and back to what is left of them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from leakgauge.attributes.defend.remedies import Labels, Original, Table, chooses_items
from leakgauge.attributes.labels.roles import Roles
from leakgauge.attributes.labels.split import Split, Training
from leakgauge.attributes.rounds import Case, Round
from leakgauge.attributes.settings import InferSettings
from leakgauge.engines.engine import Answered, Engine
from leakgauge.errors import InputError
from leakgauge.graph.chunks import Entries, Flags, Ids, find
from leakgauge.graph.network import Links, measure_links
from leakgauge.graph.spectral import spectral_radius


def for_targets_only(engine: Engine, case: Case) -> Case:
    """Nothing is predicted for undisclosed users, since no predictions are saved."""

    def narrowed(own: Round) -> Round:
        roles = engine.map(lambda r: replace(r, is_predicted=r.is_target), own.split.roles)
        return Round(own.attacker, replace(own.split, roles=roles))

    return replace(
        case,
        categories=list(map(narrowed, case.categories)),
        numbers=list(map(narrowed, case.numbers)),
    )


def original_of(
    engine: Engine, links: Links, cases: Sequence[Case], settings: InferSettings
) -> Original:
    """A discloser is a user whose value of any audited attribute some round trains on."""

    def disclosers(*each: Roles) -> Answered[Entries]:
        trains = np.any([own.discloses & ~own.is_target for own in each], axis=0)
        rows = np.flatnonzero(trains).astype(np.int32)
        return Answered(Entries(each[0].span, rows, np.zeros_like(rows)), len(rows))

    def labels(split: Split) -> Labels:
        held = split.training.held
        known = engine.map(np.logical_or, held, split.truth) if settings.folds else held
        return Labels(known, np.maximum(split.training.holders, 1).tolist())

    roles = (own.split.roles for case in cases for own in case.categories)
    tables = {"edges": links.friends, "behaviors": links.behaviors}
    tables["disclosures"] = engine.map(disclosers, *roles)
    firsts = (own for case in cases for own in [*case.categories[:1], *case.numbers[:1]])
    return Original(tables, links.shape, [labels(own.split) for own in firsts], settings.seed)


def links_left(
    engine: Engine,
    links: Links,
    tables: Mapping[str, Table],
    changed: set[str],
    settings: InferSettings,
) -> Links:
    friends, behaviors = tables["edges"], tables["behaviors"]
    shape = replace(links.shape, **measure_links(engine, friends, behaviors))
    if "edges" in changed and shape.edges and settings.propagates:
        shape = replace(shape, spectral_radius=spectral_radius(engine, friends, shape.cut))
    follows, followers = (
        engine.map(among_friends, own, friends) if own and "edges" in changed else own
        for own in (links.follows, links.followers)
    )
    return Links(shape, friends, behaviors, follows, followers)


def among_friends(directed: Entries, friends: Entries) -> Entries:
    """A hidden friendship goes in both of its directions."""
    return directed[find(friends.places, directed.places)[1]]


def round_left(
    engine: Engine, before: Round, links: Links, tables: Mapping[str, Table], changed: set[str]
) -> Round:
    attacker, split = before
    training, seed = attacker.training, attacker.settings.seed
    if "disclosures" in changed:
        training = _still_disclosed(engine, training, tables["disclosures"])
    if "validation" in changed:
        validates = engine.map(lambda own: ~chooses_items(seed, own.span), links.friends)
        training = replace(training, validates=validates)
        if attacker.settings.folds:  # those whose labels shaped the remedy cannot score it

            def others(roles: Roles, judges: Flags) -> Roles:
                return replace(roles, is_target=roles.is_target & judges)

            truth = engine.map(lambda own, judges: own & judges[:, None], split.truth, validates)
            split = replace(split, truth=truth, roles=engine.map(others, split.roles, validates))
    return Round(replace(attacker, engine=engine, links=links, training=training), split)


def _still_disclosed(engine: Engine, training: Training, disclosers: Table) -> Training:
    def masked(labels: Any, disclosers: Entries) -> Answered[Any]:
        left = labels * (disclosers.counts() > 0)[:, None]
        return Answered(left, np.array([left.any(axis=1).sum(), *left.sum(axis=0)]))

    def forgotten(places: Ids, disclosers: Entries) -> Ids:
        return np.where(disclosers.counts() > 0, places, -1)

    held = engine.map(masked, training.held, disclosers)
    users, *holders = np.sum(held.answers, axis=0).tolist()
    if not users:
        raise InputError("it leaves no training user; lower it.")
    labels = engine.map(masked, training.labels, disclosers) if training.scale else held
    tail = training.tail
    if tail:
        tail = replace(tail, places=engine.map(forgotten, tail.places, disclosers))
    return replace(training, holders=holders, users=users, held=held, labels=labels, tail=tail)
