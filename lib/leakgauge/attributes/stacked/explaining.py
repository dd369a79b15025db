"""`--explain`: how much less sure a first guess is without each friend, item or attribute."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute as pc
from scipy.special import logit

from leakgauge.attributes.labels.roles import Roles
from leakgauge.attributes.stacked import HOPS, UNMASKED, kinds
from leakgauge.attributes.stacked.context import UserFacts
from leakgauge.attributes.stacked.evidence import UserEvidence
from leakgauge.attributes.stacked.model import TopModel
from leakgauge.attributes.stacked.scoring import NUMBERS_PER_CELL, StackedResult, evidence_of
from leakgauge.attributes.stacked.spreading import unmasked_columns
from leakgauge.errors import InputError
from leakgauge.graph.chunks import Entries, Floats, find_sorted, names_at, row_batches, take_rows
from leakgauge.graph.network import Graph
from leakgauge.tables.schema import quoted

if TYPE_CHECKING:
    from leakgauge.attributes.methods.signals import Attacker
    from leakgauge.attributes.rounds import AttributePlan

SHOWN = 5  # friends for each user, and as many items and attributes
SCHEMA = pa.schema(
    {
        "user": pa.string(),
        "value": pa.string(),
        "probability": pa.float64(),
        "kind": pa.string(),
        "name": pa.string(),
        "weight": pa.float64(),
        "rank": pa.int32(),
    }
)


def find_users(
    graph: Graph, plans: Sequence[AttributePlan], names: Sequence[str]
) -> dict[str, dict[int, str]]:
    """The named users whom each round predicts for: by the round's name, their ids and names."""

    def search(users: pa.Table, roles: Roles) -> dict[int, str]:
        is_named = pc.is_in(users["user"], pa.array(names)).to_numpy()
        rows = np.flatnonzero(is_named & roles.is_predicted).tolist()
        return {roles.span[row]: users["user"][row].as_py() for row in rows}

    found: dict[str, dict[int, str]] = {}
    if not names:
        return found
    for plan in plans:
        for attacker, split in plan.categories:
            with attacker.stage("find users") as stage:
                parts = stage.engine.ask(search, graph.users, split.roles)
            found[attacker.label] = {id_: name for part in parts for id_, name in part.items()}
    known = {name for users in found.values() for name in users.values()}
    if lacking := [name for name in names if name not in known]:
        raise InputError(
            f"--explain names {quoted(lacking)}, but takes only users of the graph who are "
            "predicted for: targets, or without --targets those who are undisclosed or held out"
        )
    return found


def _without(
    evidence: UserEvidence, terms: Floats, friend_states: Sequence[Floats] = ()
) -> UserEvidence:
    """Copies of one user's evidence, each without one row of `terms` in the content model's logits.

    If the terms are those of friends, each copy also loses that friend's share of the means.
    """
    copies = evidence[np.zeros(len(terms), int)]
    degrees, hops = copies.degrees, list(copies.hops)
    for index, state in enumerate(friend_states[:HOPS]):
        left = (hops[index] * degrees - state) / np.maximum(degrees - 1, 1)
        # Taking out the only labelled friend leaves a rounding error, which is no label.
        hops[index] = np.where(left > 1e-5 * hops[index], left, 0)
    if friend_states:
        degrees = degrees - 1
    return replace(copies, degrees=degrees, logits=evidence.logits - terms, hops=hops)


def _falls(
    model: TopModel, evidence: UserEvidence, without: UserEvidence, value: int
) -> NDArray[np.float64]:
    """How far the user's log-odds of a value fall, from `evidence` to each row of `without`."""
    if not len(without.logits):
        return np.zeros(0)
    before, after = (
        model.predict(each)[0][:, value].clip(1e-7, 1 - 1e-7) for each in (evidence, without)
    )
    return np.asarray(logit(before) - logit(after), float)


def explain(
    attacker: Attacker, graph: Graph, users: dict[int, str], stack: StackedResult
) -> pa.Table:
    """Print and return the friends, items and attributes that weigh most in each first guess."""
    engine, values = attacker.engine, attacker.training.values
    scorer, items, feature_friends = stack.scorer, stack.features.items, stack.features.friends
    rated, starts = stack.features.rated, np.cumsum([len(items), len(feature_friends)])
    attributes = attacker.other_attributes.names if attacker.other_attributes else []
    of_features, of_keys, of_numbers = stack.column_kinds

    def without_attribute(
        name: str, model: TopModel, evidence: UserEvidence, terms: Floats, columns: NDArray[Any]
    ) -> UserEvidence:
        kind = kinds.own_attribute(name)
        stays = [kind not in of_keys[list(lookup.columns)] for lookup in model.lookups]
        return replace(
            evidence,
            logits=evidence.logits - terms[:-1][of_features[columns[:-1]] == kind].sum(axis=0),
            log_ratios=[
                log_ratios if is_kept else np.zeros_like(log_ratios)
                for log_ratios, is_kept in zip(evidence.log_ratios, stays, strict=True)
            ],
            numbers=np.where(of_numbers == kind, np.nan, evidence.numbers),
        )

    def weigh(
        friends: Entries, features: Any, facts: UserFacts, *wholes: Any
    ) -> list[tuple[Any, ...]]:
        names, item_names, (model,), weights, *hops = wholes

        def states_of(ids: NDArray[Any]) -> list[Floats]:
            return unmasked_columns([take_rows(hop, ids) for hop in hops], len(values))

        found = []
        for user in (user for user in users if user in friends.span):
            row = user - friends.span.start
            friend_ids, states = friends.columns[friends.rows == row], states_of(np.array([user]))
            user_features, degree = features[[row]].sorted_indices(), np.array([len(friend_ids)])
            probabilities = scorer.residuals(model, degree, facts[[row]], states)[0] + scorer.shares
            evidence = evidence_of(model.lookups, degree, facts[[row]], states, UNMASKED)
            value, terms = (
                int(probabilities.argmax()),
                user_features.data[:, None] * weights[-1][user_features.indices],
            )

            # An item has a feature for the like, and may have another for the rating.
            ends = np.searchsorted(user_features.indices, [*starts, starts[1] + len(rated)])
            liked, befriended, ratings, _ = np.split(user_features.indices, ends)
            positions, is_rated = find_sorted(rated[ratings - starts[1]], items[liked])
            item_terms = terms[: len(liked)] + terms[ends[1] + positions] * is_rated[:, None]
            positions, is_feature = find_sorted(
                feature_friends[befriended - len(items)], friend_ids
            )
            friend_terms = terms[len(liked) + positions] * is_feature[:, None]
            falls = partial(_falls, model, evidence, value=value)
            by_friend = [
                falls(_without(evidence, friend_terms[index], states_of(friend_ids[index])))
                for index in row_batches(len(friend_ids), NUMBERS_PER_CELL * len(values))
            ]
            by_item = falls(_without(evidence, item_terms))
            by_attribute = [
                falls(without_attribute(name, model, evidence, terms, user_features.indices))[0]
                for name in attributes
            ]
            listed = [pa.table({"name": pa.array(attributes, pa.string())})]
            reasons = [
                *_leading("friend", friend_ids, np.concatenate(by_friend), names),
                *_leading("item", items[liked], by_item, item_names),
                *_leading("attribute", np.arange(len(attributes)), np.array(by_attribute), listed),
            ]
            found.append((users[user], values[value], float(probabilities.max()), reasons))
        return found

    wholes = graph.users, graph.items, stack.model, stack.content.weights, *stack.spread.states
    by_chunk = graph.links.friends, stack.features.rows, stack.context.facts
    inputs = *by_chunk, *(pieces.whole() for pieces in wholes)
    guesses = [guess for of_chunk in engine.ask(weigh, *inputs) for guess in of_chunk]
    for user, value, probability, reasons in guesses:
        heaviest = sorted(reasons, key=lambda reason: -reason[2])
        words = ", ".join(f"{kind} {name!r} ({weight:+.2f})" for kind, name, weight, _ in heaviest)
        engine.workspace.progress.say(
            f"{user!r} is guessed to have {value!r} ({probability:.1%}). What weighs most, in "
            f"log-odds: {words or 'nothing'}."
        )
    rows = [(*guess, *reason) for *guess, reasons in guesses for reason in reasons]
    return pa.Table.from_pylist([dict(zip(SCHEMA.names, row, strict=True)) for row in rows], SCHEMA)


def _leading(
    kind: str, ids: NDArray[Any], weights: NDArray[np.float64], names: list[pa.Table]
) -> list[tuple[str, str, float, int]]:
    """The heaviest few reasons of one kind: the kind, and each one's name, weight and rank."""
    top = np.argsort(-weights, kind="stable")[:SHOWN]
    pairs = zip(names_at(names, ids[top]).to_pylist(), weights[top].tolist(), strict=True)
    return [(kind, name, weight, rank) for rank, (name, weight) in enumerate(pairs, 1)]
