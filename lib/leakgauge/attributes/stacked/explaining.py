"""Why a user got their prediction: what it would lose without each friend, item or attribute."""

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
from leakgauge.attributes.stacked import FOLDS, HOPS, kinds
from leakgauge.attributes.stacked.context import Facts
from leakgauge.attributes.stacked.evidence import Evidence
from leakgauge.attributes.stacked.model import Model
from leakgauge.attributes.stacked.scoring import NUMBERS_PER_CELL, Stack, evidence_of
from leakgauge.attributes.stacked.views import last_view
from leakgauge.errors import InputError
from leakgauge.graph.chunks import Entries, Floats, batches, find, names_at, take_rows
from leakgauge.graph.network import Graph
from leakgauge.tables.schema import quoted

if TYPE_CHECKING:
    from leakgauge.attributes.methods.signals import Attacker
    from leakgauge.attributes.rounds import Case

SHOWN = 5  # friends, and as many items and attributes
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
    graph: Graph, cases: Sequence[Case], names: Sequence[str]
) -> dict[str, dict[int, str]]:
    """By a round's label: the ids and names of those whom it predicts for."""

    def search(users: pa.Table, roles: Roles) -> dict[int, str]:
        is_named = pc.is_in(users["user"], pa.array(names)).to_numpy()
        rows = np.flatnonzero(is_named & roles.is_predicted).tolist()
        return {roles.span[row]: users["user"][row].as_py() for row in rows}

    found: dict[str, dict[int, str]] = {}
    for attacker, split in (own for case in cases for own in case.categories if names):
        with attacker.stage("find users") as own:
            parts = own.engine.ask(search, graph.users, split.roles)
        found[attacker.label] = {id_: name for part in parts for id_, name in part.items()}
    known = {name for users in found.values() for name in users.values()}
    if lacking := [name for name in names if name not in known]:
        raise InputError(
            f"--explain names {quoted(lacking)}, but takes only users of the graph who are "
            "predicted for: targets, or without --targets those who are undisclosed or held out"
        )
    return found


def _without(own: Evidence, terms: Floats, states: Sequence[Floats] = ()) -> Evidence:
    """A user's evidence without each term of their logits, and any friend's states."""
    copies = own[np.zeros(len(terms), int)]
    degrees, hops = copies.degrees, list(copies.hops)
    for at, state in enumerate(states[:HOPS]):
        left = (hops[at] * degrees - state) / np.maximum(degrees - 1, 1)
        # What is left of the only labelled friend is rounding, and no label.
        hops[at] = np.where(left > 1e-5 * hops[at], left, 0)
    return replace(copies, degrees=degrees - bool(states), logits=own.logits - terms, hops=hops)


def _falls(model: Model, own: Evidence, without: Evidence, value: int) -> NDArray[np.float64]:
    """In the user's log-odds of a value."""
    if not len(without.logits):
        return np.zeros(0)
    before, after = (
        model.predict(each)[0][:, value].clip(1e-7, 1 - 1e-7) for each in (own, without)
    )
    return np.asarray(logit(before) - logit(after), float)


def explain(attacker: Attacker, graph: Graph, users: dict[int, str], stack: Stack) -> pa.Table:
    """Tell and return the friends, items and attributes that weigh most for each first guess."""
    engine, values = attacker.engine, attacker.training.values
    scorer, items, known = stack.scorer, stack.features.items, stack.features.friends
    rated, starts = stack.features.rated, np.cumsum([len(items), len(known)])
    attributes = attacker.traits.names if attacker.traits else []
    of_features, of_keys, of_numbers = (
        np.array(own, object)
        for own in (stack.features.kinds, stack.context.key_kinds, stack.context.number_kinds)
    )

    def without_attribute(
        name: str, model: Model, own: Evidence, terms: Floats, columns: NDArray[Any]
    ) -> Evidence:
        kind = kinds.own_attribute(name)
        stays = [kind not in of_keys[list(lookup.columns)] for lookup in model.lookups]
        return replace(
            own,
            logits=own.logits - terms[:-1][of_features[columns[:-1]] == kind].sum(axis=0),
            lifts=[lifts * kept for lifts, kept in zip(own.lifts, stays, strict=True)],
            numbers=np.where(of_numbers == kind, np.nan, own.numbers),
        )

    def weigh(friends: Entries, features: Any, facts: Facts, *wholes: Any) -> list[tuple[Any, ...]]:
        names, item_names, (model,), weights, *hops = wholes

        def states_of(ids: NDArray[Any]) -> list[Floats]:
            return last_view([take_rows(hop, ids) for hop in hops], len(values))

        found = []
        for user in (user for user in users if user in friends.span):
            row = user - friends.span.start
            circle, states = friends.columns[friends.rows == row], states_of(np.array([user]))
            own, degree = features[[row]].sorted_indices(), np.array([len(circle)])
            chances = scorer.residuals(model, degree, facts[[row]], states)[0] + scorer.shares
            evidence = evidence_of(model.lookups, degree, facts[[row]], states, FOLDS)
            value, terms = int(chances.argmax()), own.data[:, None] * weights[-1][own.indices]

            ends = np.searchsorted(own.indices, [*starts, starts[1] + len(rated)])
            liked, befriended, ratings, _ = np.split(own.indices, ends)
            places, is_rated = find(rated[ratings - starts[1]], items[liked])
            item_terms = terms[: len(liked)] + terms[ends[1] + places] * is_rated[:, None]
            places, is_feature = find(known[befriended - len(items)], circle)
            friend_terms = terms[len(liked) + places] * is_feature[:, None]
            falls = partial(_falls, model, evidence, value=value)
            by_friend = [
                falls(_without(evidence, friend_terms[at], states_of(circle[at])))
                for at in batches(len(circle), NUMBERS_PER_CELL * len(values))
            ]
            by_item = falls(_without(evidence, item_terms))
            by_attribute = [
                falls(without_attribute(name, model, evidence, terms, own.indices))[0]
                for name in attributes
            ]
            listed = [pa.table({"name": pa.array(attributes, pa.string())})]
            reasons = [
                *_leading("friend", circle, np.concatenate(by_friend), names),
                *_leading("item", items[liked], by_item, item_names),
                *_leading("attribute", np.arange(len(attributes)), np.array(by_attribute), listed),
            ]
            found.append((users[user], values[value], float(chances.max()), reasons))
        return found

    wholes = graph.users, graph.items, stack.model, stack.content.weights, *stack.views.states
    own_pieces = graph.links.friends, stack.features.rows, stack.context.facts
    inputs = *own_pieces, *(own.whole() for own in wholes)
    guesses = [guess for own in engine.ask(weigh, *inputs) for guess in own]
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
    top = np.argsort(-weights, kind="stable")[:SHOWN]
    pairs = zip(names_at(names, ids[top]).to_pylist(), weights[top].tolist(), strict=True)
    return [(kind, name, weight, rank) for rank, (name, weight) in enumerate(pairs, 1)]
