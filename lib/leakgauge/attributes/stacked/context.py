"""What is known of each user apart from any label: their counts of links, and other attributes.

It comes in two forms. *Keys* are whole numbers that group users, for the lookups. *Numbers* are
for the trees, and include means over the user's friends.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from leakgauge.attributes.methods.other_attributes import (
    MISSING,
    RARE,
    ChunkProfiles,
    OtherAttributes,
)
from leakgauge.attributes.stacked import kinds
from leakgauge.engines.engine import PieceAndAnswer, Pieces
from leakgauge.graph.chunks import Dense, Entries, Floats, Ids
from leakgauge.graph.product import mean_over_entries, multiply

if TYPE_CHECKING:
    from leakgauge.attributes.methods.signals import GraphAttacker

BANDS = 16  # into which a rank or a share is divided, to make a key
FINE_BANDS = 256  # for a second, finer key from each rank
# So many of the commonest traits, and of the most disclosed numbers, are averaged over friends.
SPREAD_TRAITS = 48
SPREAD_NUMBERS = 24


@dataclass(frozen=True, eq=False)
class UserFacts:
    """Some users' keys and numbers, with a row for each user."""

    keys: Ids  # 0 or more
    numbers: Floats  # NaN where there is none
    has_attributes: NDArray[np.bool_]  # whether they or their friends have another attribute

    def __getitem__(self, rows: Any) -> UserFacts:
        return UserFacts(self.keys[rows], self.numbers[rows], self.has_attributes[rows])


@dataclass(frozen=True)
class UserContext:
    facts: Pieces[UserFacts]
    key_kinds: list[str]  # the kind of evidence in each column of the keys
    number_kinds: list[str]  # likewise. Without other attributes or directions, there are none


Column = tuple[str, NDArray[Any]]  # its kind of evidence, and an entry for each user


def build_context(attacker: GraphAttacker) -> UserContext:
    engine, links, others = attacker.engine, attacker.links, attacker.other_attributes
    directed = [entries for entries in (links.follows, links.followers) if entries]
    matrices = links.friends, links.behaviors, *directed
    builder = _FactBuilder.of(others, bool(directed))
    if not others and not directed:
        facts = engine.map(partial(builder.facts, None, ()), *matrices)
        return UserContext(facts, *facts.answers[0])

    hop = partial(multiply, engine, chunking=links.shape.chunking, width=builder.width)

    def mean_over(entries: Pieces[Entries], state: Dense) -> Dense:
        return hop(entries, [state], mean_over_entries, entries)

    def facts_of(profiles: Any, *pieces: Any) -> PieceAndAnswer[UserFacts]:
        return builder.facts(profiles, pieces[count:], *pieces[:count])

    # Without other attributes the profiles are never read, so any input can stand in for them.
    inputs = [others.profiles if others else links.shape.chunking.chunks, *matrices]
    to_spread, count = engine.map(builder.to_spread, *inputs), len(matrices)
    means = [mean_over(entries, to_spread) for entries in [links.friends, *directed]]
    means.append(mean_over(links.friends, means[0]))  # over friends of friends
    facts = engine.map(facts_of, *inputs, *means)
    engine.drop(to_spread, *means)
    return UserContext(facts, *facts.answers[0])


@dataclass(frozen=True, eq=False)
class _FactBuilder:
    """Knows which columns the facts have, and makes them for a chunk."""

    names: list[str]  # these three are as in `OtherAttributes`
    numbers: list[str]
    ranked_texts: list[str]
    traits: Ids  # the traits that are averaged over friends
    counts: int  # kinds of link: friends and behaviors, and if directed also followed and followers

    @classmethod
    def of(cls, others: OtherAttributes | None, directed: bool) -> _FactBuilder:
        counts = 4 if directed else 2
        if others is None:
            return cls([], [], [], np.zeros(0, np.int32), counts)
        is_number = np.isin(
            others.trait_attributes, [others.names.index(name) for name in others.numbers]
        )
        traits = np.flatnonzero(~is_number)[:SPREAD_TRAITS].astype(np.int32)
        return cls(others.names, others.numbers, others.ranked_texts, traits, counts)

    @property
    def width(self) -> int:
        """The number of columns of `to_spread`."""
        if not self.names:
            return self.counts
        return self.counts + 1 + len(self.traits) + 2 * len(self.numbers[:SPREAD_NUMBERS])

    def to_spread(self, profile: ChunkProfiles, *links: Entries) -> Floats:
        """The columns to average over friends.

        They are the counts of links, whether the user has any attribute, their traits, the ranks of
        their numbers, and which of those numbers they have.
        """
        columns = [np.log1p(entries.row_counts()) for entries in links]
        if self.names:
            ranks = profile.ranks[:, : len(self.numbers[:SPREAD_NUMBERS])]
            traits = profile.traits.in_columns(self.traits).matrix(len(self.traits)).toarray()
            has_any = (profile.codes != MISSING).any(axis=1)
            columns += [has_any, traits, np.nan_to_num(ranks), ~np.isnan(ranks)]
        return np.column_stack(columns).astype(np.float32)

    def facts(
        self, profile: Any, means: Sequence[Floats], *links: Entries
    ) -> PieceAndAnswer[UserFacts]:
        """A chunk's facts, given each of the `means` of `to_spread` over other users.

        The answer is the kinds of evidence in the keys and in the numbers.
        """
        keys, numbers = self._of_counts([entries.row_counts() for entries in links])
        has_attributes = np.zeros(len(links[0].span), bool)
        for mean in means:
            numbers += self._of_friends(mean)
        if self.names:
            named = [kinds.own_attribute(name) for name in self.names]
            codes, ranks = profile.codes.T, profile.ranks.T
            ranked = [kinds.own_attribute(name) for name in [*self.numbers, *self.ranked_texts]]
            keys += zip(named, codes - RARE, strict=True)  # shifted so that none is negative
            for bands in (BANDS, FINE_BANDS):
                keys += zip(ranked, _bands(ranks, bands), strict=True)
            numbers += zip(ranked, ranks, strict=True)
            numbers += [
                (named[index], codes[index])
                for index, name in enumerate(self.names)
                if name not in self.numbers
            ]
            has_attributes = (codes != MISSING).any(axis=0) | (means[0][:, self.counts] > 0)
        if not means:  # counts of links alone give trees too little to combine
            numbers = []
        key_matrix = np.column_stack([column for _, column in keys]).astype(np.int32)
        number_rows = np.array([column for _, column in numbers], np.float32)
        facts = UserFacts(key_matrix, number_rows.reshape(-1, len(key_matrix)).T, has_attributes)
        return PieceAndAnswer(facts, ([kind for kind, _ in keys], [kind for kind, _ in numbers]))

    def _of_counts(self, counts: list[NDArray[Any]]) -> tuple[list[Column], list[Column]]:
        """The keys and the numbers that come from counts of links."""
        names = [kinds.ACTIVITY] * 2 + [kinds.DIRECTION] * (self.counts - 2)
        numbers: list[Column] = list(zip(names, counts, strict=True))
        keys = [(kind, np.rint(2 * np.log2(1 + count))) for kind, count in numbers]
        if self.counts > 2:
            share_outward = (counts[2] + 0.5) / (counts[2] + counts[3] + 1)
            keys.append((kinds.DIRECTION, _bands(share_outward)))
            numbers.append((kinds.DIRECTION, share_outward))
        return keys, numbers

    def _of_friends(self, mean: Floats) -> list[Column]:
        """Numbers from one mean of `to_spread`. Only friends with a trait or number count in it."""
        counts, rest = np.split(mean.T, [self.counts])
        columns = [
            (kinds.ACTIVITY if index < 2 else kinds.DIRECTION, count)
            for index, count in enumerate(counts)
        ]
        if self.names:
            known, traits, ranks = np.split(rest, [1, 1 + len(self.traits)])
            with np.errstate(invalid="ignore", divide="ignore"):
                means = [*known, *(traits / known), *np.divide(*np.split(ranks, 2))]
            columns += [(kinds.FRIENDS_ATTRIBUTES, column) for column in means]
        return columns


def _bands(shares: NDArray[Any], bands: int = BANDS) -> NDArray[Any]:
    """Divide shares from 0 to 1 into bands, which count from 1. NaN gets band 0."""
    return np.asarray(np.nan_to_num(1 + np.floor(shares * bands)))
