"""Which evidence gives most away: each kind over all users, and each piece in one user's guess."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from leakgauge.arrays import Flags, Floats, Ids
from leakgauge.attributes.attacker import GraphAttacker, signal
from leakgauge.attributes.stacked import (
    FOLDS,
    FROM_FRIENDS,
    FROM_FRIENDS_ATTRIBUTES,
    FROM_RATINGS,
    HOPS,
    UNMASKED,
    own_attribute,
)
from leakgauge.attributes.stacked.blank_profiles import fallback
from leakgauge.attributes.stacked.context import UserFacts
from leakgauge.attributes.stacked.evidence import (
    SpreadStates,
    UserEvidence,
    ValidationUsers,
    spread_states,
    unmasked_columns,
)
from leakgauge.attributes.stacked.model import TopModel
from leakgauge.attributes.stacked.scoring import NUMBERS_PER_CELL, ChunkScorer, top_model
from leakgauge.engines.engine import Pieces
from leakgauge.graph.chunks import Entries, find_sorted, names_at, row_batches, take_rows
from leakgauge.graph.published import PROMISES
from leakgauge.risk import LEAST_PEOPLE
from leakgauge.statistics import Z_95

MAX_USERS = 5_000
MAX_KINDS = 40
# The share of the error by which it must rise. The combiner has learned from these very users, so
# even useless evidence seems to help a little.
MIN_RISE = 0.01

SHOWN = 5  # friends for each user, and as many items and attributes
EXPLANATIONS = pa.schema(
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


@dataclass(frozen=True)
class EvidenceWeight:
    kind: str
    share: float  # its part of the rises in squared error that all kinds cause
    column: str | None = None  # what --withheld calls it, if it can be withheld


@signal("weigh evidence", spread_states, top_model)
def evidence_weights(
    attacker: GraphAttacker, spread: SpreadStates, fitted: Pieces[TopModel]
) -> list[EvidenceWeight]:
    """How much the attack's error rises if one kind of evidence is shuffled, the heaviest first.

    Shuffling a kind among the validation users keeps its distribution, but cuts its tie to the
    labels. A kind whose rise in error could be chance is left out.
    """
    seed, tie_kinds = attacker.settings.seed, [tie.kind for tie in spread.further.ties]
    of_hops = [*[FROM_FRIENDS] * HOPS, *tie_kinds, FROM_FRIENDS]
    content, context = spread.content, spread.context
    of_features = content.features.kinds
    screened_kinds = [block.kind for block in spread.further.blocks if isinstance(block.kind, str)]
    of_keys, of_numbers = context.key_kinds, context.number_kinds

    def weigh(
        model: TopModel, weights: list[Floats], *passes: list[ValidationUsers]
    ) -> dict[str, float]:
        users = ValidationUsers.of_passes(passes)
        # Trees must be judged on users whom they have not seen, and not every fold has a forest.
        held_out_folds = len(model.forests) or FOLDS
        users = users[np.flatnonzero(users.folds < held_out_folds)]
        users = users[np.arange(0, len(users.ids), 1 + len(users.ids) // MAX_USERS)]
        if len(users.ids) < LEAST_PEOPLE:
            return {}
        order = np.random.default_rng(seed).permutation(len(users.ids))
        folds = [np.flatnonzero(users.folds == fold) for fold in range(FOLDS)]
        maskings = [np.flatnonzero(users.maskings == masking) for masking in range(FOLDS)]

        def errors(kind: str | None) -> Any:
            """Each user's squared error, with one kind of evidence shuffled, or with none."""
            facts = replace(
                users.facts,
                keys=np.where(of_keys == kind, users.facts.keys[order], users.facts.keys),
                numbers=np.where(
                    of_numbers == kind, users.facts.numbers[order], users.facts.numbers
                ),
            )
            evidence = UserEvidence.of(
                model.lookups, users.degrees, facts, users.states, users.maskings
            )
            columns, terms = np.flatnonzero(of_features == kind), np.zeros_like(evidence.logits)
            for masking, rows in enumerate(maskings):
                terms[rows] = users.features[rows][:, columns] @ weights[masking][columns]
            evidence = replace(evidence, logits=evidence.logits - terms + terms[order])
            hops = [
                _shuffled(hop, order, index) if kind == of_hops[index] else hop
                for index, hop in enumerate(evidence.hops)
            ]
            degrees = evidence.degrees[order] if kind == FROM_FRIENDS else evidence.degrees
            evidence, squares = replace(evidence, hops=hops, degrees=degrees), np.zeros(len(order))
            for fold, rows in ((fold, rows) for fold, rows in enumerate(folds) if len(rows)):
                probabilities, ranks = model.predict(evidence[rows], fold)
                labels = users.labels[rows]
                squares[rows] = ((probabilities - labels) ** 2).sum(axis=1)
                if ranks.size:
                    squares[rows] += ((ranks - labels @ model.to_outputs) ** 2)[:, 0]
            return squares

        # Only `MAX_KINDS` are tried, so those that are likeliest to matter come first.
        looked_up = [of_keys[column] for lookup in model.lookups for column in lookup.columns]
        candidate_kinds = [
            FROM_FRIENDS,
            *tie_kinds,
            *screened_kinds,
            *looked_up,
            *of_numbers[of_numbers == FROM_FRIENDS_ATTRIBUTES],
        ]
        candidate_kinds += [*of_features, *of_numbers]
        unshuffled = errors(None)
        rises = {
            kind: errors(kind) - unshuffled
            for kind in list(dict.fromkeys(candidate_kinds))[:MAX_KINDS]
        }
        least_rise = max(1e-6, MIN_RISE * unshuffled.mean())
        return {
            kind: float(rise.mean())
            for kind, rise in rises.items()
            if rise.mean() > max(least_rise, 1.5 * Z_95 * rise.std() / np.sqrt(len(rise)))
        }

    (rises,) = attacker.engine.ask(weigh, fitted, content.weights.whole(), *spread.validation)
    columns = {column.words: column.name for column in attacker.links.columns}
    if others := attacker.other_attributes:
        columns |= {
            own_attribute(name): "profiles." * (name in PROMISES) + name for name in others.names
        }
    total = sum(rises.values())
    weights = [
        EvidenceWeight(kind, rise / total, columns.get(kind)) for kind, rise in rises.items()
    ]
    return sorted(
        (weight for weight in weights if weight.share >= 0.01), key=lambda weight: -weight.share
    )


def _shuffled(hop: Floats, order: Any, index: int) -> Floats:
    """One hop's state, shuffled among the users.

    Past the first hop only the labels are shuffled. The guesses for unlabelled users there echo the
    user's own features, and so are not evidence from friends.
    """
    if index == 0:
        return np.asarray(hop[order])
    labels, guesses = np.hsplit(hop, 2)
    mixed = np.maximum(guesses - labels, 0) + labels[order]
    return np.hstack([labels[order], mixed / np.maximum(mixed.sum(axis=1, keepdims=True), 1)])


def explain(attacker: GraphAttacker, users: dict[int, str]) -> pa.Table:
    """Print and return the friends, items and attributes that weigh most in each first guess.

    A weight is how far the guess's log-odds fall without that one, with the models held fixed.
    """
    guesses = []
    if other := attacker.get(fallback):
        wanted = list(users)

        def find(friends: Entries, is_sparse: Flags) -> list[int]:
            return [
                id_ for id_ in wanted if id_ in friends.span and is_sparse[id_ - friends.span.start]
            ]

        with attacker.stage("find sparse users") as stage:
            found = stage.engine.ask(find, attacker.links.friends, other.is_sparse)
        sparse = {id_: users[id_] for ids in found for id_ in ids}
        guesses = _reasons(other.attacker, sparse)
        users = {id_: name for id_, name in users.items() if id_ not in sparse}
    guesses += _reasons(attacker, users)
    for user, value, probability, reasons in guesses:
        heaviest = sorted(reasons, key=lambda reason: -reason[2])
        words = ", ".join(f"{kind} {name!r} ({weight:+.2f})" for kind, name, weight, _ in heaviest)
        attacker.engine.workspace.progress.say(
            f"{user!r} is guessed to have {value!r} ({probability:.1%}). What weighs most, in "
            f"log-odds: {words or 'nothing'}."
        )
    rows = [(*guess, *reason) for *guess, reasons in guesses for reason in reasons]
    records = [dict(zip(EXPLANATIONS.names, row, strict=True)) for row in rows]
    return pa.Table.from_pylist(records, EXPLANATIONS)


def _reasons(attacker: GraphAttacker, users: dict[int, str]) -> list[Explanation]:
    spread, model = attacker.get(spread_states), attacker.get(top_model).shared()
    content, context = spread.content, spread.context
    explainer = _Explainer(
        users,
        attacker.training.values,
        attacker.other_attributes.names if attacker.other_attributes else [],
        ChunkScorer.of(attacker.training, content),
        content.features.blocks,
        content.features.kinds,
        context.key_kinds,
        context.number_kinds,
    )
    inputs = attacker.links.friends, content.features.rows, context.facts, model
    named = attacker.users, attacker.items, content.weights, *spread.unmasked.states
    with attacker.stage("explain") as stage:
        answers = stage.engine.ask(
            explainer.explain_chunk, *inputs, *(each.whole() for each in named)
        )
    return [guess for of_chunk in answers for guess in of_chunk]


@dataclass(frozen=True, eq=False)
class _Explainer:
    """Finds the reasons for guesses. It goes to tasks, so it holds no pieces and no engine."""

    users: dict[int, str]  # to explain, by their ids
    values: list[str]
    attributes: list[str]  # the other ones
    scorer: ChunkScorer
    blocks: list[Ids]  # these two are as in `ContentFeatures`
    feature_kinds: NDArray[Any]
    key_kinds: NDArray[Any]  # these two are as in `UserContext`
    number_kinds: NDArray[Any]

    def explain_chunk(
        self,
        friends: Entries,
        features: Any,
        facts: UserFacts,
        model: TopModel,
        user_names: list[pa.Table],
        item_names: list[pa.Table],
        content_weights: list[Floats],
        *all_states: list[Floats],
    ) -> list[Explanation]:
        """The first three inputs are the chunk's pieces. The lists are whole."""
        scorer = self.scorer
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
            evidence = UserEvidence.of(model.lookups, degree, facts[[row]], states)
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
        items, friends = self.blocks[:2]
        has_ratings = FROM_RATINGS in self.feature_kinds[len(items) + len(friends) :][:1]
        rated = self.blocks[2] if has_ratings else items[:0]
        block_ends = np.cumsum([len(items), len(friends), len(rated)])
        ends = np.searchsorted(columns, block_ends)
        liked, befriended, ratings, _ = np.split(columns, ends)
        item_ids = items[liked]
        positions, is_rated = find_sorted(rated[ratings - block_ends[1]], item_ids)
        item_terms = terms[: ends[0]] + terms[ends[1] + positions] * is_rated[:, None]
        positions, is_feature = find_sorted(friends[befriended - block_ends[0]], friend_ids)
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
        kind, of_features, of_keys = own_attribute(name), self.feature_kinds, self.key_kinds
        its_terms = terms[:-1][of_features[columns[:-1]] == kind]  # the last is the constant's
        return replace(
            evidence,
            logits=evidence.logits - its_terms.sum(axis=0),
            log_ratios=[
                np.zeros_like(log_ratios) if kind in of_keys[list(lookup.columns)] else log_ratios
                for log_ratios, lookup in zip(evidence.log_ratios, model.lookups, strict=True)
            ],
            numbers=np.where(self.number_kinds == kind, np.nan, evidence.numbers),
        )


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
    from scipy.special import logit

    if not len(without.logits):
        return np.zeros(0)
    before, after = (
        model.predict(each)[0][:, value].clip(1e-7, 1 - 1e-7) for each in (evidence, without)
    )
    return np.asarray(logit(before) - logit(after), float)


def _leading(
    kind: str, ids: NDArray[Any], weights: NDArray[np.float64], names: list[pa.Table]
) -> list[Reason]:
    """The heaviest few reasons of one kind."""
    top = np.argsort(-weights, kind="stable")[:SHOWN]
    pairs = zip(names_at(names, ids[top]).to_pylist(), weights[top].tolist(), strict=True)
    return [(kind, name, weight, rank) for rank, (name, weight) in enumerate(pairs, 1)]
