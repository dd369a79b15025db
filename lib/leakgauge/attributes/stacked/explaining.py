"""`--explain`: how much less sure a first guess is without each friend, item or attribute."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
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
from leakgauge.attributes.stacked.scoring import (
    NUMBERS_PER_CELL,
    ChunkScorer,
    StackedResult,
    evidence_of,
)
from leakgauge.attributes.stacked.spreading import unmasked_columns
from leakgauge.errors import InputError
from leakgauge.graph.chunks import (
    Entries,
    Floats,
    Ids,
    find_sorted,
    names_at,
    row_batches,
    take_rows,
)
from leakgauge.graph.network import Graph
from leakgauge.tables.schema import quoted

if TYPE_CHECKING:
    from leakgauge.attributes.methods.signals import GraphAttacker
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

Reason = tuple[str, str, float, int]  # its kind, name, weight, and rank within the kind
Explanation = tuple[str, str, float, list[Reason]]  # a user, their first guess and its probability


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


@dataclass(frozen=True, eq=False)
class _Explainer:
    """Finds the reasons for guesses. It goes to tasks, so it holds no pieces and no engine."""

    users: dict[int, str]  # to explain, by their ids
    values: list[str]
    attributes: list[str]  # the other ones
    scorer: ChunkScorer
    items: Ids  # these three are as in `ContentFeatures`
    friends: Ids
    rated: Ids
    column_kinds: tuple[NDArray[Any], NDArray[Any], NDArray[Any]]

    def explain_chunk(
        self,
        friends: Entries,
        features: Any,
        facts: UserFacts,
        user_names: list[pa.Table],
        item_names: list[pa.Table],
        models: list[TopModel],
        content_weights: list[Floats],
        *all_states: list[Floats],
    ) -> list[Explanation]:
        """The first three inputs are the chunk's pieces, and the others are whole."""
        (model,), scorer = models, self.scorer
        attribute_names = [pa.table({"name": pa.array(self.attributes, pa.string())})]

        def states_of(ids: NDArray[Any]) -> list[Floats]:
            rows = [take_rows(state, ids) for state in all_states]
            return unmasked_columns(rows, len(self.values))

        explanations = []
        for user in (user for user in self.users if user in friends.span):
            row = user - friends.span.start
            friend_ids, states = friends.columns[friends.rows == row], states_of(np.array([user]))
            degree = np.array([len(friend_ids)])
            probabilities = scorer.residuals(model, degree, facts[[row]], states)[0] + scorer.shares
            value = int(probabilities.argmax())
            evidence = evidence_of(model.lookups, degree, facts[[row]], states, UNMASKED)
            falls = partial(_falls, model, evidence, value=value)

            # The content model's logits are a sum, with a term for each of the user's features.
            user_features = features[[row]].sorted_indices()
            columns = user_features.indices
            terms = user_features.data[:, None] * content_weights[UNMASKED][columns]
            item_ids, item_terms, friend_terms = self._split_terms(columns, terms, friend_ids)

            by_friend = [
                falls(_without(evidence, friend_terms[batch], states_of(friend_ids[batch])))
                for batch in row_batches(len(friend_ids), NUMBERS_PER_CELL * len(self.values))
            ]
            by_attribute = np.array(
                [
                    falls(self._without_attribute(name, model, evidence, columns, terms))[0]
                    for name in self.attributes
                ]
            )
            reasons = [
                *_leading("friend", friend_ids, np.concatenate(by_friend), user_names),
                *_leading("item", item_ids, falls(_without(evidence, item_terms)), item_names),
                *_leading("attribute", np.arange(len(by_attribute)), by_attribute, attribute_names),
            ]
            probability = float(probabilities.max())
            explanations.append((self.users[user], self.values[value], probability, reasons))
        return explanations

    def _split_terms(
        self, columns: NDArray[Any], terms: Floats, friend_ids: Ids
    ) -> tuple[Ids, Floats, Floats]:
        """A user's items, the term of each, and the term of each of their friends.

        An item's term is that of the like and of any rating. A friend who is no feature has zeros.
        """
        block_ends = np.cumsum([len(self.items), len(self.friends), len(self.rated)])
        ends = np.searchsorted(columns, block_ends)
        liked, befriended, ratings, _ = np.split(columns, ends)
        item_ids = self.items[liked]
        positions, is_rated = find_sorted(self.rated[ratings - block_ends[1]], item_ids)
        item_terms = terms[: ends[0]] + terms[ends[1] + positions] * is_rated[:, None]
        positions, is_feature = find_sorted(self.friends[befriended - block_ends[0]], friend_ids)
        return item_ids, item_terms, terms[ends[0] + positions] * is_feature[:, None]

    def _without_attribute(
        self,
        name: str,
        model: TopModel,
        evidence: UserEvidence,
        columns: NDArray[Any],
        terms: Floats,
    ) -> UserEvidence:
        """A user's evidence without one attribute: its features, lookups and trees' numbers."""
        kind, (of_features, of_keys, of_numbers) = kinds.own_attribute(name), self.column_kinds
        its_terms = terms[:-1][of_features[columns[:-1]] == kind]  # the last is the constant's
        return replace(
            evidence,
            logits=evidence.logits - its_terms.sum(axis=0),
            log_ratios=[
                np.zeros_like(log_ratios) if kind in of_keys[list(lookup.columns)] else log_ratios
                for log_ratios, lookup in zip(evidence.log_ratios, model.lookups, strict=True)
            ],
            numbers=np.where(of_numbers == kind, np.nan, evidence.numbers),
        )


def explain(
    attacker: GraphAttacker, graph: Graph, users: dict[int, str], stack: StackedResult
) -> pa.Table:
    """Print and return the friends, items and attributes that weigh most in each first guess."""
    engine, features = attacker.engine, stack.features
    explainer = _Explainer(
        users,
        attacker.training.values,
        attacker.other_attributes.names if attacker.other_attributes else [],
        stack.scorer,
        features.items,
        features.friends,
        features.rated,
        stack.column_kinds,
    )
    wholes = graph.users, graph.items, stack.model, stack.content.weights, *stack.spread.states
    by_chunk = graph.links.friends, features.rows, stack.context.facts
    answers = engine.ask(explainer.explain_chunk, *by_chunk, *(pieces.whole() for pieces in wholes))
    guesses = [guess for of_chunk in answers for guess in of_chunk]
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
) -> list[Reason]:
    """The heaviest few reasons of one kind."""
    top = np.argsort(-weights, kind="stable")[:SHOWN]
    pairs = zip(names_at(names, ids[top]).to_pylist(), weights[top].tolist(), strict=True)
    return [(kind, name, weight, rank) for rank, (name, weight) in enumerate(pairs, 1)]
