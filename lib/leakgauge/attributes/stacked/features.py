"""The content model's features: each user's items, friends and traits, weighted by TF-IDF.

As with the words of a text, a thing counts for more if the user has much of it (term frequency),
and if few users have it (inverse document frequency).
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from leakgauge.attributes.methods.other_attributes import MAX_TRAITS, ChunkProfiles, OtherAttributes
from leakgauge.attributes.stacked import kinds
from leakgauge.attributes.stacked.folds import UserSample, max_examples
from leakgauge.attributes.stacked.ratings import rating_deviations
from leakgauge.engines.engine import Pieces
from leakgauge.graph.chunks import (
    Entries,
    Ids,
    KeyCounts,
    add_counts,
    commonest_keys,
    row_batches,
    take_rows,
)

if TYPE_CHECKING:
    from leakgauge.attributes.methods.signals import GraphAttacker

# The length of a user's row in each block of features, where that of their items is 1.
FRIEND_WEIGHT = 0.6
TRAIT_WEIGHT = 0.6
FRIENDS_TRAIT_WEIGHT = 0.6
# Friends' traits come from so many attributes, or from fewer if edges times attributes would pass
# `MAX_FRIENDS_TRAITS`.
FRIENDS_ATTRIBUTES = 16
MAX_FRIENDS_TRAITS = 100_000_000
# The model is fitted in one task, so it gets only the commonest features past these limits.
MAX_WEIGHTS = 5_000_000  # features times values
MAX_FEATURES = 500_000


@dataclass(frozen=True)
class FeatureBlock:
    """One group of features: a sparse matrix of users by things that they have."""

    entries: Pieces[Entries]
    width: int
    weight: float | None  # the length of its TF-IDF rows; None takes the entries as they are
    kind: str | list[str]  # of evidence: for all columns, or for each


@dataclass(frozen=True, eq=False)
class ContentFeatures:
    sample: Pieces[UserSample]
    rows: Pieces[Any]  # a SciPy array of users by features, block after block, and then a constant
    items: Ids  # the items that are features of the first block
    friends: Ids  # the users who are features of the second
    rated: Ids  # the items whose ratings are features of the third, if ratings are used
    kinds: list[str]  # the kind of evidence in each feature but the constant
    capped: bool  # some features or training users were left out


def build_features(attacker: GraphAttacker, sample: Pieces[UserSample]) -> ContentFeatures:
    """The features are the commonest things that two or more examples have."""
    engine, users = attacker.engine, attacker.links.shape.users
    values = len(attacker.training.values)
    deviations = rating_deviations(attacker, sample)
    blocks, most = list(_blocks(attacker, deviations)), min(MAX_FEATURES, MAX_WEIGHTS // values)
    inputs, weights = [block.entries for block in blocks], [block.weight for block in blocks]
    # While they are counted, the blocks' columns are numbered one after another from these starts.
    starts = np.cumsum([0, *(block.width for block in blocks)], dtype=np.int64)

    def count_among_examples(sample: UserSample, *parts: Entries) -> KeyCounts:
        keys = [
            entries.columns[sample.is_example[entries.rows]] + starts[index]
            for index, entries in enumerate(parts)
        ]
        return np.unique(np.concatenate(keys), return_counts=True)

    chosen = commonest_keys(engine.reduce(count_among_examples, add_counts, sample, *inputs), most)
    ends = np.searchsorted(chosen, starts[1:-1])
    columns = [
        (keys - starts[index]).astype(np.int32) for index, keys in enumerate(np.split(chosen, ends))
    ]

    def count_among_all(*parts: Entries) -> NDArray[np.intp]:
        pairs = zip(parts, columns, strict=True)
        counts = [
            np.bincount(part.in_columns(kept).columns, minlength=len(kept)) for part, kept in pairs
        ]
        return np.concatenate(counts)

    holders = engine.reduce(count_among_all, np.add, *inputs)
    rarities = np.split(1 + np.log((1 + users) / (1 + holders)), ends)  # the IDF

    def rows(*parts: Entries) -> Any:
        from scipy import sparse

        matrices = [
            _tf_idf(part.in_columns(columns[index]), rarities[index], weights[index])
            for index, part in enumerate(parts)
        ]
        constant = np.ones((len(parts[0].span), 1), np.float32)
        return sparse.csr_array(sparse.hstack([*matrices, constant], "csr"))

    feature_kinds = [
        block.kind if isinstance(block.kind, str) else block.kind[column]
        for block, kept in zip(blocks, columns, strict=True)
        for column in kept.tolist()
    ]
    capped = len(chosen) == most or attacker.training.users > max_examples(values)
    capped |= bool(attacker.other_attributes and attacker.other_attributes.capped)
    rated = columns[2] if deviations else np.zeros(0, np.int32)
    return ContentFeatures(
        sample, engine.map(rows, *inputs), columns[0], columns[1], rated, feature_kinds, capped
    )


def _blocks(attacker: GraphAttacker, deviations: Pieces[Entries] | None) -> Iterator[FeatureBlock]:
    engine, links, others = attacker.engine, attacker.links, attacker.other_attributes
    yield FeatureBlock(links.behaviors, links.shape.items, 1.0, kinds.BEHAVIORS)
    yield FeatureBlock(links.friends, links.shape.users, FRIEND_WEIGHT, kinds.FRIENDS)
    if deviations:
        yield FeatureBlock(deviations, links.shape.items, None, kinds.BEHAVIORS)
    for entries in filter(None, [links.follows, links.followers]):
        yield FeatureBlock(entries, links.shape.users, FRIEND_WEIGHT, kinds.DIRECTION)
    if others and len(others.trait_attributes):
        traits = engine.map(lambda profiles: profiles.traits, others.profiles)
        yield FeatureBlock(
            traits, len(others.trait_attributes), TRAIT_WEIGHT, _kinds_of_traits(others)
        )
        if links.shape.edges:
            attributes = min(FRIENDS_ATTRIBUTES, 1 + MAX_FRIENDS_TRAITS // (2 * links.shape.edges))
            theirs = engine.map(
                partial(_friends_traits, attributes), links.friends, others.profiles.whole()
            )
            yield FeatureBlock(
                theirs, len(others.trait_attributes), FRIENDS_TRAIT_WEIGHT, kinds.FRIENDS_ATTRIBUTES
            )


def _kinds_of_traits(others: OtherAttributes) -> list[str]:
    names = [*map(kinds.own_attribute, others.names), kinds.RARE_ATTRIBUTES]
    return [names[owner] for owner in others.trait_attributes.tolist()]


def _friends_traits(
    attributes: int, friends: Entries, everyone: Sequence[ChunkProfiles]
) -> Entries:
    """Users by traits: how many of their friends have each, for the first few attributes."""
    from scipy import sparse

    codes = [profiles.codes[:, :attributes] for profiles in everyone]
    counts = sparse.csr_array((len(friends.span), MAX_TRAITS), dtype=np.float32)
    for part in (friends[index] for index in row_batches(len(friends), attributes)):
        theirs = take_rows(codes, part.columns)
        edges, positions = np.nonzero(theirs >= 0)
        counts += Entries(part.span, part.rows[edges], theirs[edges, positions]).matrix(MAX_TRAITS)
    cells = counts.tocoo()
    return Entries.of(friends.span, cells.row + friends.span.start, cells.col, cells.data)


def _tf_idf(entries: Entries, rarities: NDArray[np.float64], length: float | None) -> Any:
    """Weight the entries by TF-IDF and scale each row to this length; without one, leave them."""
    if length is None:
        return entries.matrix(len(rarities))
    size = np.abs(entries.weights_or_ones, dtype=float)
    # The usual 1 + log(size) fails below 1. There, ratings still differ, and 0 differs from none.
    frequency = np.where(size < 1, (1 + size) / 2, 1 + np.log(np.maximum(size, 1)))
    weights = (
        np.where(entries.weights_or_ones < 0, -frequency, frequency) * rarities[entries.columns]
    )
    norms = np.sqrt(np.bincount(entries.rows, weights**2, len(entries.span)))
    return entries.weighted(weights * length / norms[entries.rows]).matrix(len(rarities))
