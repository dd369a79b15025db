"""Why a user got their prediction: what it would lose without each friend or item."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute as pc
from scipy.special import logit

from leakgauge.attributes.split import Roles
from leakgauge.attributes.stacked.combiner import Combiner, Evidence
from leakgauge.attributes.stacked.views import NUMBERS_PER_CELL, Stack, last_view
from leakgauge.engines.engine import Engine, Pieces
from leakgauge.errors import InputError
from leakgauge.graph.chunks import Entries, Floats, batches, find, names_at, take_rows
from leakgauge.graph.network import Graph
from leakgauge.tables.schema import quoted

SHOWN = 5  # friends, and as many items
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
    engine: Engine, graph: Graph, roles: Pieces[Roles], names: Sequence[str]
) -> dict[int, str]:
    def search(users: pa.Table, roles: Roles) -> dict[int, str]:
        is_named = pc.is_in(users["user"], pa.array(names)).to_numpy()
        rows = np.flatnonzero(is_named & roles.is_predicted).tolist()
        return {roles.span[row]: users["user"][row].as_py() for row in rows}

    found = {
        id_: name for own in engine.ask(search, graph.users, roles) for id_, name in own.items()
    }
    if lacking := [name for name in names if name not in found.values()]:
        raise InputError(
            f"--explain names {quoted(lacking)}, but takes only users of the graph who are "
            "predicted for: targets, or without --targets those who are undisclosed or held out"
        )
    return found


def _falls(
    combiner: Combiner, own: Evidence, value: int, terms: Floats, states: Sequence[Floats] = ()
) -> NDArray[np.float64]:
    """The fall in a user's log-odds without each term of their logits and any friend's states."""
    degrees, *hops = (row.repeat(len(terms), axis=0) for row in (own.degrees, *own.hops))
    if states:
        hops = [
            np.asarray((hop * degrees - state) / np.maximum(degrees - 1, 1))
            for hop, state in zip(hops, states, strict=False)
        ]
        # What is left of the only labelled friend is rounding, and no label.
        hops = [np.where(hop > 1e-5 * old, hop, 0) for hop, old in zip(hops, own.hops, strict=True)]
        degrees = degrees - 1
    without = combiner.probabilities(Evidence(degrees, own.logits - terms, hops))[:, value]
    return np.asarray(logit(combiner.probabilities(own)[0, value]) - logit(without))


def explain(
    engine: Engine, graph: Graph, users: dict[int, str], stack: Stack, values: Sequence[str]
) -> pa.Table:
    """Tell and return the friends and items that weigh most for each user's first guess."""
    scorer, items, known = stack.scorer, stack.profiles.items, stack.profiles.friends

    def weigh(friends: Entries, features: Any, *wholes: list[Any]) -> list[tuple[Any, ...]]:
        names, item_names, models, *hops = wholes

        def states_of(ids: NDArray[Any]) -> list[Floats]:
            return last_view([take_rows(hop, ids) for hop in hops], len(values))

        found = []
        for user in (user for user in users if user in friends.span):
            row = user - friends.span.start
            circle, states = friends.columns[friends.rows == row], states_of(np.array([user]))
            own, degree = features[[row]].sorted_indices(), np.array([len(circle)])
            chances, evidence = (
                scorer.residuals(degree, states)[0] + scorer.shares,
                Evidence.of(degree, states),
            )
            value, terms = int(chances.argmax()), own.data[:, None] * models[-1][own.indices]

            liked, befriended = np.split(own.indices[:-1], [(own.indices < len(items)).sum()])
            places, is_feature = find(known[befriended - len(items)], circle)
            friend_terms = terms[len(liked) + places] * is_feature[:, None]
            by_friend = [
                _falls(scorer.combiner, evidence, value, friend_terms[at], states_of(circle[at]))
                for at in batches(len(circle), NUMBERS_PER_CELL * len(values))
            ]
            by_item = _falls(scorer.combiner, evidence, value, terms[: len(liked)])
            reasons = [
                *_leading("friend", circle, np.concatenate(by_friend), names),
                *_leading("item", items[liked], by_item, item_names),
            ]
            found.append((users[user], values[value], float(chances.max()), reasons))
        return found

    wholes = graph.users, graph.items, stack.content.weights, *stack.views.states
    inputs = graph.links.friends, stack.profiles.features, *(own.whole() for own in wholes)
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
