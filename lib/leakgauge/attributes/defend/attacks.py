"""Two attacks on a release that a retrained attacker would miss.

- `outside` is the content model of `stacked` as it was trained on the original graph. It stands for
  an attacker with labelled data from elsewhere, whom no change to the training users can mislead.
- `informed` knows the remedy, and is told who is in which group. It goes by the other members'
  known labels, and by what the outside model makes of the group's pool of rows.

The outside model has a masking for each fold of its training users, and scores each user under the
one that hid them. So one model serves whoever the targets are.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakgauge.arrays import Flags, Floats, Ids, Integers
from leakgauge.attributes.attacker import GraphAttacker, Scores
from leakgauge.attributes.defend.blend import Groups
from leakgauge.attributes.defend.marks import Hashes
from leakgauge.attributes.labels import Roles, has_label, shares_of
from leakgauge.attributes.stacked import FOLDS
from leakgauge.attributes.stacked.combiner import Combiner, fit_combiner
from leakgauge.attributes.stacked.content import held_out_logits
from leakgauge.attributes.stacked.evidence import MAX_VALIDATION_CELLS, MAX_VALIDATION_USERS
from leakgauge.attributes.stacked.extending import extended_model
from leakgauge.attributes.stacked.fitting import UserSample, softmax, user_sample
from leakgauge.attributes.tail import TailTable
from leakgauge.engines.engine import Pieces, numbers
from leakgauge.engines.hashing import seeded_draws
from leakgauge.engines.tables import parts_for
from leakgauge.graph.chunks import Dense, Entries, UserRows
from leakgauge.graph.network import Graph

OUTSIDE, INFORMED = "outside", "informed"


@dataclass(frozen=True)
class OutsideModel:
    """The original's content model, and the release as its features."""

    features: Pieces[Any]
    folds: Pieces[UserSample]
    weights: Pieces[list[Floats]]  # of every masking
    logits_of: partial[Floats]  # from some users' folds and features, and the weights
    chances: Dense

    @classmethod
    def apply(cls, teacher: GraphAttacker, stage: GraphAttacker, released: Graph) -> OutsideModel:
        """`teacher` attacked the original, and `stage` attacks the release."""
        engine, model, folds = stage.engine, teacher.get(extended_model), teacher.get(user_sample)
        if others := teacher.other_attributes:
            chunks = released.links.shape.chunking.chunks
            coded = engine.map(others.code, chunks, released.attributes)
            others = replace(others, rows=released.attributes, profiles=coded, as_friends=coded)
        features = model.features.read(replace(stage, other_attributes=others))
        logits_of = partial(
            held_out_logits, scale=model.scale, base_rates=teacher.training.base_rates
        )

        def chances_of(sample: UserSample, features: Any, weights: list[Floats]) -> Floats:
            return softmax(logits_of(sample.folds, features, weights))

        weights = model.weights.whole()
        return cls(
            features, folds, weights, logits_of, engine.map(chances_of, folds, features, weights)
        )


@dataclass(frozen=True, eq=False)
class _Members(UserRows):
    ids: Ids
    groups: Hashes
    folds: NDArray[np.int8]  # of the outside model
    features: Any
    labels: Floats  # zeros but for the training users
    is_wanted: Flags  # the targets, and the training users from whom the weighing is learned


@dataclass(frozen=True, eq=False)
class _GroupFacts(UserRows):
    """What is known of some users' groups. A user's own label is no part of it."""

    ids: Ids
    sizes: Floats  # one column
    known: Floats  # how many of the other members are known to have each value
    pools: Floats  # the logits of the group's mean row, less those of all groups

    def predictors(self, base_rates: Floats) -> list[Floats]:
        labelled = self.known.sum(axis=1, keepdims=True)
        unknown, excess = self.sizes - labelled, self.known / base_rates - labelled
        return [
            np.log1p(0.9 * excess / (labelled + 2)),  # if members are alike
            np.log(0.1 + 0.9 * np.maximum(1 - excess / unknown, 0)),  # if the group is balanced
            excess * base_rates / unknown,
            excess * base_rates / self.sizes,
            self.pools,
            self.pools * self.sizes / unknown,
        ]


def informed(attacker: GraphAttacker, outside: OutsideModel, groupings: Sequence[Groups]) -> Scores:
    """Weigh what each grouping tells, as the training users show it to be right."""
    engine, training, seed = attacker.engine, attacker.training, attacker.settings.seed
    base_rates, shape = training.base_rates, attacker.links.shape
    share = min(MAX_VALIDATION_USERS, MAX_VALIDATION_CELLS / len(base_rates)) / training.users

    def choose_examples(roles: Roles, labels: Any) -> NDArray[np.int8]:
        """The fold of each training user from whom the weighing is learned, and else -1."""
        draws = seeded_draws(seed, INFORMED, np.array(roles.span)) / min(1, share)
        return np.where(has_label(labels) & (draws < 1), draws * FOLDS, -1).astype(np.int8)

    def predictors(ids: Integers, chances: Floats, mail: Sequence[list[_GroupFacts]]) -> Floats:
        """Predictors by users by values, for some ascending ids and their chances."""
        found = [np.log(np.maximum(chances, 1e-9) / base_rates)]
        for facts in (_GroupFacts.joined(*parts) for parts in mail):
            order = np.argsort(facts.ids)
            found += facts[order[np.searchsorted(facts.ids[order], ids)]].predictors(base_rates)
        return np.stack(found, dtype=np.float32)

    def examples(
        roles: Roles, folds: NDArray[np.int8], labels: Any, chances: Floats, *mail: Any
    ) -> Iterator[tuple[int, Any]]:
        if len(rows := np.flatnonzero(folds >= 0)):
            found = predictors(rows + roles.span.start, chances[rows], mail)
            yield 0, (roles.span.start, (found, shares_of(labels[rows]), folds[rows]))

    def fit(_: int, mail: list[Any]) -> Combiner:
        found, labels, folds = zip(
            *(part for _, part in sorted(mail, key=itemgetter(0))), strict=True
        )
        return fit_combiner(np.hstack(found), np.vstack(labels), np.hstack(folds), base_rates)[0]

    def score(roles: Roles, combiner: Combiner, chances: Floats, *mail: Any) -> Floats:
        lifts = np.zeros_like(chances)
        if len(rows := np.flatnonzero(roles.is_target)):
            found = predictors(rows + roles.span.start, chances[rows], mail)
            lifts[rows] = softmax(combiner.weigh(found)) - base_rates
        return lifts

    def as_table(roles: Roles, groups: Hashes) -> Entries:
        return Entries.of(roles.span, np.array(roles.span), groups % shape.users)

    folds = engine.map(choose_examples, attacker.roles, training.labels)
    facts = [_group_facts(attacker, outside, groups, folds) for groups in groupings]
    known = outside.chances, *facts
    sent = engine.send(examples, attacker.roles, folds, training.labels, *known)
    combiner = engine.map(fit, numbers(1), sent)
    tables = [
        TailTable("groups", engine.map(as_table, attacker.roles, groups), shape.users)
        for groups in (groupings if training.tail else ())
    ]
    lifts = engine.map(score, attacker.roles, combiner.shared(), *known)
    engine.drop(*facts, sent)
    return Scores(lifts, is_calibrated=True, tail_tables=tables)


def _group_facts(
    attacker: GraphAttacker, outside: OutsideModel, groups: Groups, examples: Pieces[Any]
) -> Pieces[list[_GroupFacts]]:
    """Mail for each chunk, about its targets and its `examples`."""
    engine, shape, logits_of = attacker.engine, attacker.links.shape, outside.logits_of
    values = len(attacker.training.values)
    parts = parts_for((shape.behaviors + 2 * shape.edges + shape.users * values) // 8)

    def to_groups(
        roles: Roles, groups: Hashes, sample: UserSample, features: Any, labels: Any, folds: Any
    ) -> Iterator[tuple[int, _Members]]:
        ids, is_wanted = np.array(roles.span, np.int32), (folds >= 0) | roles.is_target
        members = _Members(ids, groups, sample.folds, features, shares_of(labels), is_wanted)
        return ((part, members[groups % parts == part]) for part in np.unique(groups % parts))

    def add_up(mail: list[_Members], weights: list[Floats]) -> Iterator[tuple[int, _GroupFacts]]:
        from scipy import sparse

        members = _Members.joined(*sorted(mail, key=lambda part: part.ids[0]))
        _, places, sizes = np.unique(members.groups, return_inverse=True, return_counts=True)
        ones = np.ones(len(places), np.float32)
        has_member = sparse.csr_array((ones, (places, np.arange(len(places)))))
        means = sparse.csr_array(has_member / sizes[:, None].astype(np.float32)) @ members.features
        wanted, own = members[members.is_wanted], places[members.is_wanted]
        pools = np.zeros(wanted.labels.shape, np.float32)
        usual = means.mean(axis=0)[None]
        for fold in np.unique(wanted.folds):
            asked, at = np.unique(own[wanted.folds == fold], return_inverse=True)
            logits = logits_of(np.full(len(asked), fold), means[asked], weights)
            pools[wanted.folds == fold] = logits[at] - logits_of(np.array([fold]), usual, weights)
        known = np.maximum((has_member @ members.labels)[own] - wanted.labels, 0)
        facts = _GroupFacts(wanted.ids, sizes[own, None].astype(np.float32), known, pools)
        chunks = wanted.ids // shape.chunk_rows
        return ((chunk, facts[chunks == chunk]) for chunk in np.unique(chunks))

    inputs = groups, outside.folds, outside.features, attacker.training.labels, examples
    mail = engine.send(to_groups, attacker.roles, *inputs)
    facts = engine.send(add_up, mail, outside.weights)
    engine.drop(mail)
    return facts
