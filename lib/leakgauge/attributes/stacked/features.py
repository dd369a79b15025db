"""Each user's fold, and their items, friends and other attributes as TF-IDF features."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from leakgauge.attributes.methods.traits import MOST_MARKS, Profile, Traits
from leakgauge.attributes.stacked import FOLDS, kinds
from leakgauge.attributes.stacked.ratings import rating_deviations
from leakgauge.engines.engine import Pieces
from leakgauge.engines.tables import scatter
from leakgauge.graph.chunks import (
    Entries,
    Flags,
    Ids,
    KeyCounts,
    add_counts,
    batches,
    commonest_keys,
    take_rows,
)
from leakgauge.runs.hashing import chances

if TYPE_CHECKING:
    from leakgauge.attributes.methods.signals import Attacker

# The length of each block of features, beside the items' 1.
FRIEND_WEIGHT = 0.6
MARK_WEIGHT = 0.6
FRIENDS_MARK_WEIGHT = 0.6
# Friends' marks come from so many attributes, and fewer where edges times those would pass a limit.
FRIENDS_ATTRIBUTES = 16
MAX_FRIENDS_MARKS = 100_000_000
# The models are fitted in one task, on a sample where these limits would be passed.
MAX_WEIGHTS = 5_000_000  # features times values
MAX_FEATURES = 500_000
MAX_EXAMPLE_CELLS = 7_500_000  # training users times values
MAX_EXAMPLES = 300_000
UNLABELLED_EXAMPLES = 20_000


@dataclass(frozen=True, eq=False)
class Sample:
    """How the models use each user of a chunk."""

    span: range
    folds: NDArray[np.int8]  # -1 for a user without a label
    draws: NDArray[np.float64]  # a seeded number from 0 to 1
    is_example: Flags


@dataclass(frozen=True)
class Block:
    """A sparse matrix of users by things that they have."""

    entries: Pieces[Entries]
    width: int
    weight: float | None  # the length of its TF-IDF rows; None takes the entries as they are
    kind: str | list[str]  # of evidence: for all columns, or for each


@dataclass(frozen=True, eq=False)
class Features:
    sample: Pieces[Sample]
    rows: Pieces[Any]  # SciPy arrays of users by items, friends, rated items, the rest, and a 1
    items: Ids
    friends: Ids
    rated: Ids
    kinds: list[str]  # of each feature but the constant
    capped: bool  # some features or training users were left out


def most_examples(values: int) -> int:
    return min(MAX_EXAMPLES, MAX_EXAMPLE_CELLS // values)


def deal_folds(attacker: Attacker) -> Pieces[Sample]:
    """Each value's users are dealt out evenly among the folds."""
    engine, training, seed = attacker.engine, attacker.training, attacker.settings.seed
    cut, unlabelled = attacker.links.shape.cut, attacker.links.shape.users - training.users
    labelled_share = most_examples(len(training.values)) / training.users
    other_share = (
        UNLABELLED_EXAMPLES / max(1, unlabelled) if training.users < UNLABELLED_EXAMPLES else 0
    )

    def by_value(chunk: int, held: Flags) -> Iterator[tuple[int, pa.Table]]:
        rows = np.flatnonzero(held.any(axis=1))
        ids = (rows + cut.span(chunk).start).astype(np.int32)
        return scatter(held[rows].argmax(axis=1), pa.table({"id": ids}))

    def deal(value: int, parts: list[pa.Table]) -> Iterator[tuple[int, pa.Table]]:
        ids = pa.concat_tables(parts)["id"].to_numpy()
        ids = ids[np.lexsort([ids, chances(seed, "stacked", ids)])]
        return cut.scatter(
            ids, pa.table({"id": ids, "fold": (np.arange(len(ids)) + 1 + value) % FOLDS})
        )

    def sample(chunk: int, parts: list[pa.Table]) -> Sample:
        span = cut.span(chunk)
        folds, draws = (
            np.full(len(span), -1, np.int8),
            chances(seed, "stacked", np.array(span, np.int32)),
        )
        for part in parts:
            folds[part["id"].to_numpy() - span.start] = part["fold"].to_numpy()
        return Sample(span, folds, draws, draws < np.where(folds >= 0, labelled_share, other_share))

    holders = engine.send(by_value, cut.chunks, training.held)
    return engine.map(sample, cut.chunks, engine.send(deal, holders.numbers(), holders))


def build_features(attacker: Attacker, sample: Pieces[Sample]) -> Features:
    """The features are the commonest things that two or more examples have."""
    engine, values, users = (
        attacker.engine,
        len(attacker.training.values),
        attacker.links.shape.users,
    )
    deviations = rating_deviations(attacker, sample)
    blocks, most = list(_blocks(attacker, deviations)), min(MAX_FEATURES, MAX_WEIGHTS // values)
    inputs, weights = [block.entries for block in blocks], [block.weight for block in blocks]
    starts = np.cumsum([0, *(block.width for block in blocks)], dtype=np.int64)

    def seen(sample: Sample, *parts: Entries) -> KeyCounts:
        keys = [
            own.columns[sample.is_example[own.rows]] + starts[at] for at, own in enumerate(parts)
        ]
        return np.unique(np.concatenate(keys), return_counts=True)

    chosen = commonest_keys(engine.reduce(seen, add_counts, sample, *inputs), most)
    ends = np.searchsorted(chosen, starts[1:-1])
    columns = [(own - starts[at]).astype(np.int32) for at, own in enumerate(np.split(chosen, ends))]

    def audiences(*parts: Entries) -> NDArray[np.intp]:
        pairs = zip(parts, columns, strict=True)
        return np.concatenate([np.bincount(p.among(c).columns, minlength=len(c)) for p, c in pairs])

    holders = engine.reduce(audiences, np.add, *inputs)
    rarities = np.split(1 + np.log((1 + users) / (1 + holders)), ends)

    def rows(*parts: Entries) -> Any:
        from scipy import sparse

        matrices = [
            _tf_idf(p.among(columns[at]), rarities[at], weights[at]) for at, p in enumerate(parts)
        ]
        constant = np.ones((len(parts[0].span), 1), np.float32)
        return sparse.csr_array(sparse.hstack([*matrices, constant], "csr"))

    named = [
        block.kind if isinstance(block.kind, str) else block.kind[column]
        for block, own in zip(blocks, columns, strict=True)
        for column in own.tolist()
    ]
    capped = len(chosen) == most or attacker.training.users > most_examples(values)
    capped |= bool(attacker.traits and attacker.traits.capped)
    rated = columns[2] if deviations else np.zeros(0, np.int32)
    return Features(sample, engine.map(rows, *inputs), columns[0], columns[1], rated, named, capped)


def _blocks(attacker: Attacker, deviations: Pieces[Entries] | None) -> Iterator[Block]:
    engine, links, traits = attacker.engine, attacker.links, attacker.traits
    yield Block(links.behaviors, links.shape.items, 1.0, kinds.BEHAVIORS)
    yield Block(links.friends, links.shape.users, FRIEND_WEIGHT, kinds.FRIENDS)
    if deviations:
        yield Block(deviations, links.shape.items, None, kinds.BEHAVIORS)
    for entries in filter(None, [links.follows, links.followers]):
        yield Block(entries, links.shape.users, FRIEND_WEIGHT, kinds.DIRECTION)
    if traits and len(traits.owners):
        marks = engine.map(lambda own: own.marks, traits.profiles)
        yield Block(marks, len(traits.owners), MARK_WEIGHT, _kinds_of_marks(traits))
        if links.shape.edges:
            first = min(FRIENDS_ATTRIBUTES, 1 + MAX_FRIENDS_MARKS // (2 * links.shape.edges))
            theirs = engine.map(
                partial(_friends_marks, first), links.friends, traits.profiles.whole()
            )
            yield Block(theirs, len(traits.owners), FRIENDS_MARK_WEIGHT, kinds.FRIENDS_ATTRIBUTES)


def _kinds_of_marks(traits: Traits) -> list[str]:
    names = [*map(kinds.own_attribute, traits.names), kinds.RARE_ATTRIBUTES]
    return [names[owner] for owner in traits.owners.tolist()]


def _friends_marks(attributes: int, friends: Entries, everyone: Sequence[Profile]) -> Entries:
    """Users by marks: how many of their friends have each, in the first few attributes."""
    from scipy import sparse

    codes = [own.codes[:, :attributes] for own in everyone]
    counts = sparse.csr_array((len(friends.span), MOST_MARKS), dtype=np.float32)
    for part in (friends[at] for at in batches(len(friends), attributes)):
        theirs = take_rows(codes, part.columns)
        edges, places = np.nonzero(theirs >= 0)
        counts += Entries(part.span, part.rows[edges], theirs[edges, places]).matrix(MOST_MARKS)
    cells = counts.tocoo()
    return Entries.of(friends.span, cells.row + friends.span.start, cells.col, cells.data)


def _tf_idf(entries: Entries, rarities: NDArray[np.float64], length: float | None) -> Any:
    if length is None:
        return entries.matrix(len(rarities))
    size = np.abs(entries.amounts, dtype=float)
    # Below 1, a value still differs from another, and 0 from none.
    often = np.where(size < 1, (1 + size) / 2, 1 + np.log(np.maximum(size, 1)))
    weights = np.where(entries.amounts < 0, -often, often) * rarities[entries.columns]
    norms = np.sqrt(np.bincount(entries.rows, weights**2, len(entries.span)))
    return entries.weighted(weights * length / norms[entries.rows]).matrix(len(rarities))
