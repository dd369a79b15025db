"""What is known of each user apart from any label: keys for the lookups, numbers for the trees."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from leakgauge.attributes.methods.traits import MISSING, RARE, Profile, Traits
from leakgauge.attributes.stacked import kinds
from leakgauge.engines.engine import Answered, Pieces
from leakgauge.graph.chunks import Dense, Entries, Floats, Ids
from leakgauge.graph.product import mean_over_entries, multiply

if TYPE_CHECKING:
    from leakgauge.attributes.methods.signals import Attacker

BANDS = 16  # into which a rank or a share is cut, to make a key
FINE_BANDS = 256  # for a rank's second key
# What is averaged over friends: the commonest marks, and the most disclosed numbers.
SPREAD_MARKS = 48
SPREAD_NUMBERS = 24


@dataclass(frozen=True, eq=False)
class Facts:
    """Of some users."""

    keys: Ids  # from 0
    numbers: Floats  # NaN where there is none
    is_known: NDArray[np.bool_]  # whether they or their friends have another attribute

    def __getitem__(self, rows: Any) -> Facts:
        return Facts(self.keys[rows], self.numbers[rows], self.is_known[rows])


@dataclass(frozen=True)
class Context:
    facts: Pieces[Facts]
    key_kinds: list[str]
    number_kinds: list[str]  # none where there is nothing for trees to combine


Column = tuple[str, NDArray[Any]]  # its kind of evidence, and an entry for each user


def build_context(attacker: Attacker) -> Context:
    engine, links, traits = attacker.engine, attacker.links, attacker.traits
    directed = [own for own in (links.follows, links.followers) if own]
    counted = links.friends, links.behaviors, *directed
    describe = _Describer.of(traits, bool(directed))
    if not traits and not directed:
        facts = engine.map(partial(describe.facts, None, ()), *counted)
    else:
        inputs = [traits.profiles if traits else links.shape.cut.chunks, *counted]
        hop = partial(multiply, engine, cut=links.shape.cut, width=describe.width)

        def mean_over(entries: Pieces[Entries], state: Dense) -> Dense:
            return hop(entries, [state], mean_over_entries, entries)

        own = engine.map(describe.to_spread, *inputs)
        means = [mean_over(entries, own) for entries in [links.friends, *directed]]
        means.append(mean_over(links.friends, means[0]))
        count = len(counted)
        facts = engine.map(
            lambda first, *rest: describe.facts(first, rest[count:], *rest[:count]), *inputs, *means
        )
        engine.drop(own, *means)
    return Context(facts, *facts.answers[0])


@dataclass(frozen=True, eq=False)
class _Describer:
    names: list[str]
    numbers: list[str]
    spelled: list[str]
    marks: Ids  # that are spread
    counts: int  # friends and behaviors, and then those followed and followers

    @classmethod
    def of(cls, traits: Traits | None, directed: bool) -> _Describer:
        counts = 4 if directed else 2
        if traits is None:
            return cls([], [], [], np.zeros(0, np.int32), counts)
        is_number = np.isin(traits.owners, [traits.names.index(name) for name in traits.numbers])
        marks = np.flatnonzero(~is_number)[:SPREAD_MARKS].astype(np.int32)
        return cls(traits.names, traits.numbers, traits.spelled, marks, counts)

    @property
    def width(self) -> int:
        spread = 1 + len(self.marks) + 2 * len(self.numbers[:SPREAD_NUMBERS])
        return self.counts + spread * bool(self.names)

    def to_spread(self, profile: Profile, *links: Entries) -> Floats:
        """The counts; whether there is any attribute; the marks; the ranks; and which are given."""
        columns = [np.log1p(own.counts()) for own in links]
        if self.names:
            ranks = profile.ranks[:, : len(self.numbers[:SPREAD_NUMBERS])]
            marks = profile.marks.among(self.marks).matrix(len(self.marks)).toarray()
            has_any = (profile.codes != MISSING).any(axis=1)
            columns += [has_any, marks, np.nan_to_num(ranks), ~np.isnan(ranks)]
        return np.column_stack(columns).astype(np.float32)

    def facts(self, profile: Any, means: Sequence[Floats], *links: Entries) -> Answered[Facts]:
        """The answer is the kinds of the keys and of the numbers."""
        keys, numbers = self._of_counts([own.counts() for own in links])
        is_known = np.zeros(len(links[0].span), bool)
        for mean in means:
            numbers += self._of_friends(mean)
        if self.names:
            own = [kinds.own_attribute(name) for name in self.names]
            codes, ranks = profile.codes.T, profile.ranks.T
            ranked = [kinds.own_attribute(name) for name in [*self.numbers, *self.spelled]]
            keys += zip(own, codes - RARE, strict=True)
            for bands in (BANDS, FINE_BANDS):
                keys += zip(ranked, _bands(ranks, bands), strict=True)
            numbers += zip(ranked, ranks, strict=True)
            numbers += [
                (own[at], codes[at]) for at, n in enumerate(self.names) if n not in self.numbers
            ]
            is_known = (codes != MISSING).any(axis=0) | (means[0][:, self.counts] > 0)
        numbers *= bool(means)
        facts = Facts(
            np.column_stack([column for _, column in keys]).astype(np.int32),
            np.array([column for _, column in numbers], np.float32).reshape(-1, len(is_known)).T,
            is_known,
        )
        return Answered(facts, ([kind for kind, _ in keys], [kind for kind, _ in numbers]))

    def _of_counts(self, counts: list[NDArray[Any]]) -> tuple[list[Column], list[Column]]:
        names = [kinds.ACTIVITY] * 2 + [kinds.DIRECTION] * (self.counts - 2)
        numbers: list[Column] = list(zip(names, counts, strict=True))
        keys = [(kind, np.rint(2 * np.log2(1 + count))) for kind, count in numbers]
        if self.counts > 2:
            outward = (counts[2] + 0.5) / (counts[2] + counts[3] + 1)
            keys.append((kinds.DIRECTION, _bands(outward)))
            numbers.append((kinds.DIRECTION, outward))
        return keys, numbers

    def _of_friends(self, mean: Floats) -> list[Column]:
        """Shares and ranks are means over the friends who have any."""
        counts, rest = np.split(mean.T, [self.counts])
        columns = [
            (kinds.ACTIVITY if at < 2 else kinds.DIRECTION, c) for at, c in enumerate(counts)
        ]
        if self.names:
            known, marks, ranks = np.split(rest, [1, 1 + len(self.marks)])
            with np.errstate(invalid="ignore", divide="ignore"):
                means = [*known, *(marks / known), *np.divide(*np.split(ranks, 2))]
            columns += [(kinds.FRIENDS_ATTRIBUTES, column) for column in means]
        return columns


def _bands(shares: NDArray[Any], bands: int = BANDS) -> NDArray[Any]:
    """The first is for NaN."""
    return np.asarray(np.nan_to_num(1 + np.floor(shares * bands)))
