"""What is known of each user apart from any label, and lookups of the labels by the best of it.

The facts are counts of links, and other attributes. They come in two forms. *Numbers* are for the
trees, and include means over the user's friends. *Keys* are whole numbers that group users.

A *lookup* is a table of the training users' values by one key, such as a postcode, or by two. Every
key and many pairs of keys are screened, and only those that predict the value are kept. So one
telling attribute is not drowned by many others, as it can be in the content model.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import combinations, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakgauge.arrays import Flags, Floats, Ids
from leakgauge.attributes.attacker import GraphAttacker, signal
from leakgauge.attributes.labels import shares_of
from leakgauge.attributes.stacked import (
    FOLDS,
    FROM_ACTIVITY,
    FROM_FRIENDS_ATTRIBUTES,
    own_attribute,
)
from leakgauge.attributes.stacked.fitting import UserSample, user_sample
from leakgauge.attributes.values import MISSING, RARE, ChunkProfiles, OtherAttributes
from leakgauge.engines.engine import PieceAndAnswer, Pieces, numbers
from leakgauge.graph.chunks import Entries, UserRows, find_sorted
from leakgauge.graph.product import row_means

BANDS = 16  # into which a rank or a share is divided, to make a key
FINE_BANDS = 256  # for a second, finer key from each rank
# So many of the commonest traits, and of the most disclosed numbers, are averaged over friends.
SPREAD_TRAITS = 48
SPREAD_NUMBERS = 24

# A table pretends that each key also has so many average users. The best number is chosen.
SHRINKAGES = (0.25, 1.0, 4.0, 16.0, 64.0, 256.0)
MIN_GAIN = 8.0  # that a table must add to the leave-one-out log-likelihood
MAX_SINGLES = 6  # tables by one key
MAX_PAIRS = 4  # tables by two
MAX_TABLE_CELLS = 2_000_000  # keys times values, in one table
MAX_KEY_CELLS = 30_000_000  # users times keys, that are sent to the task that fits the tables
SCREENED_CELLS = 20_000_000  # users times pairs, which limits how many pairs are screened
SCREENED_USERS = 50_000  # pairs are screened on a sample of at most so many

Column = tuple[str, NDArray[Any]]  # its kind of evidence, and an entry for each user


@dataclass(frozen=True, eq=False)
class UserFacts(UserRows):
    """Some users' keys and numbers."""

    keys: Ids  # 0 or more
    numbers: Floats  # NaN where there is none
    has_attributes: Flags  # whether they or their friends have another attribute


@dataclass(frozen=True)
class UserContext:
    facts: Pieces[UserFacts]
    key_kinds: NDArray[Any]  # the kind of evidence in each column of the keys
    number_kinds: NDArray[Any]  # likewise. Without other attributes, there are none


@signal("build context", reads=("edges", "behaviors"))
def user_context(attacker: GraphAttacker) -> UserContext:
    engine, links, others = attacker.engine, attacker.links, attacker.other_attributes
    builder, matrices = _FactBuilder.of(others), (links.friends, links.behaviors)
    if others is None:
        facts = engine.map(builder.facts, *matrices)
        return UserContext(facts, *facts.answers[0])
    own = engine.map(builder.to_spread, *matrices, others.as_friends)
    near = row_means(engine, links.friends, own, links.shape.chunking, builder.width)
    far = row_means(engine, links.friends, near, links.shape.chunking, builder.width)
    facts = engine.map(builder.facts, *matrices, others.profiles, near, far)
    engine.drop(own, near, far)
    return UserContext(facts, *facts.answers[0])


@dataclass(frozen=True, eq=False)
class _FactBuilder:
    """Knows which columns the facts have, and makes them for a chunk."""

    names: list[str]  # these two are as in `OtherAttributes`
    numbers: list[str]
    traits: Ids  # the traits that are averaged over friends

    @classmethod
    def of(cls, others: OtherAttributes | None) -> _FactBuilder:
        if others is None:
            return cls([], [], np.zeros(0, np.int32))
        is_number = np.isin(
            others.trait_attributes, [others.names.index(name) for name in others.numbers]
        )
        traits = np.flatnonzero(~is_number)[:SPREAD_TRAITS].astype(np.int32)
        return cls(others.names, others.numbers, traits)

    @property
    def width(self) -> int:
        """The number of columns of `to_spread`."""
        return 3 + len(self.traits) + 2 * len(self.numbers[:SPREAD_NUMBERS])

    def to_spread(self, friends: Entries, behaviors: Entries, profile: ChunkProfiles) -> Floats:
        """The columns to average over friends.

        They are the two counts of links, whether the user has any attribute, their traits, the
        ranks of their numbers, and which of those numbers they have.
        """
        counts = [np.log1p(entries.row_counts()) for entries in (friends, behaviors)]
        ranks = profile.ranks[:, :SPREAD_NUMBERS]
        traits = profile.traits.in_columns(self.traits).matrix(len(self.traits)).toarray()
        has_any = (profile.codes != MISSING).any(axis=1)
        columns = [*counts, has_any, traits, np.nan_to_num(ranks), ~np.isnan(ranks)]
        return np.column_stack(columns).astype(np.float32)

    def facts(
        self,
        friends: Entries,
        behaviors: Entries,
        profile: ChunkProfiles | None = None,
        *means: Floats,
    ) -> PieceAndAnswer[UserFacts]:
        """A chunk's facts, given the `means` of `to_spread` over friends and over their friends.

        The answer is the kinds of evidence in the keys and in the numbers.
        """
        counts = [(FROM_ACTIVITY, entries.row_counts()) for entries in (friends, behaviors)]
        keys: list[Column] = [(kind, np.rint(2 * np.log2(1 + count))) for kind, count in counts]
        numbers: list[Column] = []  # counts of links alone would give trees too little to combine
        has_attributes = np.zeros(len(friends.span), bool)
        if profile:
            named = [own_attribute(name) for name in self.names]
            codes, ranks = profile.codes.T, profile.ranks.T
            ranked = [own_attribute(name) for name in self.numbers]
            keys += zip(named, codes - RARE, strict=True)  # shifted so that none is negative
            for bands in (BANDS, FINE_BANDS):
                keys += zip(ranked, _bands(ranks, bands), strict=True)
            numbers = [*counts, *(column for mean in means for column in self._of_friends(mean))]
            numbers += zip(ranked, ranks, strict=True)
            numbers += [
                (named[index], codes[index])
                for index, name in enumerate(self.names)
                if name not in self.numbers
            ]
            has_attributes = (codes != MISSING).any(axis=0) | (means[0][:, 2] > 0)
        key_matrix = np.column_stack([column for _, column in keys]).astype(np.int32)
        number_rows = np.array([column for _, column in numbers], np.float32)
        facts = UserFacts(key_matrix, number_rows.reshape(-1, len(key_matrix)).T, has_attributes)
        kinds = [np.array([kind for kind, _ in each], object) for each in (keys, numbers)]
        return PieceAndAnswer(facts, kinds)

    def _of_friends(self, mean: Floats) -> list[Column]:
        """Numbers from one mean of `to_spread`. Only friends with a trait or number count in it."""
        counts, known, traits, ranks = np.split(mean.T, [2, 3, 3 + len(self.traits)])
        with np.errstate(invalid="ignore", divide="ignore"):
            means = [*known, *(traits / known), *np.divide(*np.split(ranks, 2))]
        return [
            *((FROM_ACTIVITY, count) for count in counts),
            *((FROM_FRIENDS_ATTRIBUTES, column) for column in means),
        ]


def _bands(shares: NDArray[Any], bands: int) -> NDArray[Any]:
    """Divide shares from 0 to 1 into bands, which count from 1. NaN gets band 0."""
    return np.asarray(np.nan_to_num(1 + np.floor(shares * bands)))


@dataclass(frozen=True, eq=False)
class Lookup:
    columns: tuple[int, ...]  # which one or two of a user's keys it goes by
    keys: NDArray[np.int64]  # their combinations that it knows, ascending
    # By masking, combination and value: the logarithm of the value's share over its base rate. An
    # extra last combination has zeros, and serves all unknown ones.
    log_ratios: Floats

    def __call__(self, keys: Ids, maskings: Any) -> Floats:
        """Users by values: the log ratios for these users' keys, each under its masking."""
        positions, found = find_sorted(self.keys, _combined(keys, self.columns))
        return np.asarray(self.log_ratios[maskings, np.where(found, positions, -1)])


@signal("fit lookups", user_sample, user_context, reads=("disclosures",))
def lookup_tables(
    attacker: GraphAttacker, sample: Pieces[UserSample], context: UserContext
) -> Pieces[list[Lookup]]:
    """Screen the keys and make the tables. This gives one piece."""
    training, base_rates = attacker.training, attacker.training.base_rates
    sampled_share = MAX_KEY_CELLS / len(context.key_kinds) / training.users

    def examples_of(sample: UserSample, facts: UserFacts, labels: Flags) -> list[NDArray[Any]]:
        kept = sample.is_example & (sample.folds >= 0) & (sample.draws < sampled_share)
        return [facts.keys[kept], shares_of(labels[kept]), sample.folds[kept]]

    def fit(_: int, by_chunk: list[list[NDArray[Any]]]) -> list[Lookup]:
        keys, shares, folds = map(np.concatenate, zip(*by_chunk, strict=True))
        chosen = screen(keys, shares, base_rates)
        return [
            _table(columns, chosen[columns], keys, shares, folds, base_rates) for columns in chosen
        ]

    examples = attacker.engine.map(examples_of, sample, context.facts, training.labels)
    return attacker.engine.map(fit, numbers(1), examples.whole())


def _combined(keys: Ids, columns: tuple[int, ...]) -> NDArray[np.int64]:
    """One number for each user's key, or pair of keys."""
    return keys[:, columns[0]].astype(np.int64) << 32 | keys[:, columns[-1]]


def screen(keys: Ids, shares: Floats, base_rates: Floats) -> dict[tuple[int, ...], float]:
    """The most telling columns of keys and pairs of them, each with its best shrinkage."""
    users, values = np.nonzero(shares)
    weights = shares[users, values].astype(float)

    def gain(columns: tuple[int, ...], step: int = 1) -> tuple[float, float]:
        """The table's gain and its best shrinkage, by leaving out each `step`th user in turn."""
        sampled = np.flatnonzero(users % step == 0)
        value, weight = values[sampled], weights[sampled]
        _, groups = np.unique(_combined(keys, columns)[users[sampled]], return_inverse=True)
        _, cells = np.unique(groups * len(base_rates) + value, return_inverse=True)
        alike = (np.bincount(cells, weight)[cells] - weight) / base_rates[value]
        others = np.maximum(np.bincount(groups, weight)[groups] - 1, 0)
        return max((float(weight @ np.log((alike + s) / (others + s))), s) for s in SHRINKAGES)

    varied = np.flatnonzero((keys != keys[:1]).any(axis=0)).tolist()
    # Columns with the very same gain group the users alike, so only the first of them is kept.
    gains = {column: gain((column,)) for column in varied}
    distinct = {round(gains[column][0], 6): column for column in reversed(varied)}
    singles = {(column,): gains[column] for column in sorted(distinct.values())}
    varied = [column for (column,) in singles]
    ranked = sorted(varied, key=lambda column: -singles[column,][0])
    step = 1 + len(keys) // SCREENED_USERS
    alone = {
        index: max(0.0, (gain((index,), step) if step > 1 else singles[index,])[0])
        for index in varied
    }
    # A pair counts for what it adds to its two keys alone. The best keys' pairs are tried first.
    tried = sorted(combinations(ranked, 2), key=lambda pair: ranked.index(pair[1]))
    pairs: dict[tuple[int, ...], tuple[float, float]] = {}
    for first, second in islice(tried, SCREENED_CELLS * step // max(len(keys), 2_000)):
        together, shrinkage = gain((first, second), step)
        pairs[first, second] = together - alone[first] - alone[second], shrinkage
    return _best(singles, MAX_SINGLES) | _best(pairs, MAX_PAIRS)


def _best(gains: dict[Any, tuple[float, float]], most: int) -> dict[tuple[int, ...], float]:
    best = sorted(gains, key=lambda columns: -gains[columns][0])[:most]
    return {columns: gains[columns][1] for columns in best if gains[columns][0] >= MIN_GAIN}


def _table(
    columns: tuple[int, ...],
    shrinkage: float,
    keys: Ids,
    shares: Floats,
    folds: NDArray[np.int8],
    base_rates: Floats,
) -> Lookup:
    combined = _combined(keys, columns)
    distinct, sizes = np.unique(combined, return_counts=True)
    kept = np.sort(
        distinct[np.argsort(-sizes, kind="stable")[: MAX_TABLE_CELLS // len(base_rates)]]
    )
    positions, found = find_sorted(kept, combined)
    counts = np.zeros((FOLDS + 1, len(kept) + 1, len(base_rates)), np.float32)
    np.add.at(counts, (folds[found], positions[found]), shares[found])
    seen = counts.sum(axis=0) - counts  # under each masking: all folds but the one that it hides
    log_ratios = np.log(
        (seen / base_rates + shrinkage) / (seen.sum(axis=2, keepdims=True) + shrinkage)
    )
    return Lookup(columns, kept, log_ratios.astype(np.float32))
