"""Each user's fold, and their items and friends as unit-length TF-IDF features."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from leakgauge.attributes.stacked import FOLDS
from leakgauge.engines.engine import Pieces
from leakgauge.engines.tables import scatter
from leakgauge.graph.chunks import Entries, Flags, Ids
from leakgauge.runs.hashing import chances

if TYPE_CHECKING:
    from leakgauge.attributes.signals import Attacker

FRIEND_WEIGHT = 0.6  # beside the items
# The models are fitted in one task, on a sample where these limits would be passed.
MAX_WEIGHTS = 5_000_000  # features times values
MAX_FEATURES = 500_000
MAX_EXAMPLE_CELLS = 7_500_000  # training users times values
MAX_EXAMPLES = 300_000
UNLABELLED_EXAMPLES = 20_000

KeyCounts = tuple[NDArray[np.int64], NDArray[np.int64]]


@dataclass(frozen=True, eq=False)
class Sample:
    """How the models use each user of a chunk."""

    span: range
    folds: NDArray[np.int8]  # -1 for a user without a label
    draws: NDArray[np.float64]  # a seeded number from 0 to 1
    is_example: Flags


@dataclass(frozen=True, eq=False)
class Profiles:
    sample: Pieces[Sample]
    features: Pieces[Any]  # SciPy arrays of users by the items, the friends, and a constant 1
    items: Ids
    friends: Ids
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


def build_profiles(attacker: Attacker, sample: Pieces[Sample]) -> Profiles:
    """The features are the commonest items and friends that two or more examples have."""
    engine, links, values = attacker.engine, attacker.links, len(attacker.training.values)
    shape, most = links.shape, min(MAX_FEATURES, MAX_WEIGHTS // values)

    def seen(sample: Sample, behaviors: Entries, friends: Entries) -> KeyCounts:
        liked, known = (own.columns[sample.is_example[own.rows]] for own in (behaviors, friends))
        return np.unique(np.append(liked, known + np.int64(shape.items)), return_counts=True)

    keys, counts = engine.reduce(seen, _add_counts, sample, links.behaviors, links.friends)
    chosen = np.sort(keys[np.argsort(-counts, kind="stable")[: min(most, (counts > 1).sum())]])
    items = chosen[chosen < shape.items].astype(np.int32)
    friends = (chosen[len(items) :] - shape.items).astype(np.int32)

    def audiences(liked: Entries, known: Entries) -> NDArray[np.intp]:
        columns = np.append(liked.among(items).columns, known.among(friends).columns + len(items))
        return np.bincount(columns, minlength=len(chosen))

    users = engine.reduce(audiences, np.add, links.behaviors, links.friends)
    rarities = np.split(1 + np.log((1 + shape.users) / (1 + users)), [len(items)])

    def features(liked: Entries, known: Entries) -> Any:
        from scipy import sparse

        parts = [
            _tf_idf(liked.among(items), rarities[0], 1.0),
            _tf_idf(known.among(friends), rarities[1], FRIEND_WEIGHT),
            np.ones((len(liked.span), 1), np.float32),
        ]
        return sparse.csr_array(sparse.hstack(parts, "csr"))

    capped = len(chosen) == most or attacker.training.users > most_examples(values)
    return Profiles(
        sample, engine.map(features, links.behaviors, links.friends), items, friends, capped
    )


def _add_counts(first: KeyCounts, second: KeyCounts) -> KeyCounts:
    keys, places = np.unique(np.append(first[0], second[0]), return_inverse=True)
    return keys, np.bincount(places, np.append(first[1], second[1])).astype(np.int64)


def _tf_idf(entries: Entries, rarities: NDArray[np.float64], length: float) -> Any:
    size = np.abs(entries.amounts, dtype=float)
    # Below 1, a value still differs from another, and 0 from none.
    often = np.where(size < 1, (1 + size) / 2, 1 + np.log(np.maximum(size, 1)))
    weights = np.where(entries.amounts < 0, -often, often) * rarities[entries.columns]
    norms = np.sqrt(np.bincount(entries.rows, weights**2, len(entries.span)))
    return entries.weighted(weights * length / norms[entries.rows]).matrix(len(rarities))
