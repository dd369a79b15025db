"""How useful the data is after a remedy. Each figure is 1 if nothing is lost, and 0 at worst."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from leakgauge.attributes.defend.remedies import SparseTable, UndefendedGraph
from leakgauge.engines.engine import Engine
from leakgauge.graph.chunks import Chunking, Entries, Floats, Ids
from leakgauge.runs.hashing import seeded_draws

SAMPLED_USERS = 200
POPULAR_ITEMS = 5_000  # among which the nearest are looked for
NEAREST = 10


@dataclass(frozen=True)
class Utility:
    """A figure is None where the graph lacks its table."""

    degrees: float | None  # the correlation of users' numbers of friends, before and after
    item_popularity: float | None  # the same for items' numbers of users
    nearest_items: float | None  # the share of a user's ten nearest items that stay among them
    value_shares: float  # 1 less the distance between the values' shares, before and after


@dataclass(frozen=True, eq=False)
class NearestItems:
    """For a sample of the users, the popular items that a recommender would put first."""

    users: Ids
    items: Ids
    nearest: NDArray[np.bool_]  # users by items


def untouched_utility(original: UndefendedGraph) -> Utility:
    of_behaviors = 1.0 if original.shape.behaviors else None
    return Utility(1.0 if original.shape.edges else None, of_behaviors, of_behaviors, 1.0)


def sample_nearest_items(engine: Engine, original: UndefendedGraph) -> NearestItems:
    behaviors, seed = original.tables["behaviors"], original.seed

    def active(entries: Entries) -> NDArray[np.float64]:
        ids = np.unique(entries.ids)
        return _lowest(SAMPLED_USERS, np.column_stack([ids, seeded_draws(seed, "utility", ids)]))

    def popular(span: range, counts: Floats) -> NDArray[np.float64]:
        return _lowest(POPULAR_ITEMS, np.column_stack([span, -counts[0]]))

    users = engine.reduce(active, partial(_lowest, SAMPLED_USERS), behaviors)
    items = _over_items(engine, original, popular, partial(_lowest, POPULAR_ITEMS), behaviors)
    user_ids, item_ids = (np.sort(pairs[:, 0]).astype(np.int32) for pairs in (users, items))
    return NearestItems(user_ids, item_ids, _nearest(engine, behaviors, user_ids, item_ids))


def degrees_kept(engine: Engine, original: UndefendedGraph, friends: SparseTable) -> float:
    def moments(*versions: Entries) -> NDArray[np.float64]:
        return _moments(np.array([entries.row_counts() for entries in versions]))

    return _correlation(engine.reduce(moments, np.add, original.tables["edges"], friends))


def popularity_kept(engine: Engine, original: UndefendedGraph, behaviors: SparseTable) -> float:
    versions = original.tables["behaviors"], behaviors
    moments = _over_items(engine, original, lambda _, counts: _moments(counts), np.add, *versions)
    return _correlation(moments)


def nearest_kept(engine: Engine, before: NearestItems, behaviors: SparseTable) -> float:
    now = _nearest(engine, behaviors, before.users, before.items)
    return float((now & before.nearest).sum() / max(1, before.nearest.sum()))


def shares_kept(before: Sequence[int], after: Sequence[int]) -> float:
    """1 less the total variation distance between the values' shares."""
    return float(
        np.minimum(*(np.divide(holders, sum(holders)) for holders in (before, after))).sum()
    )


def _lowest(most: int, *parts: NDArray[np.float64]) -> NDArray[np.float64]:
    """Of rows that hold an id and a number, those with the lowest numbers."""
    pairs = np.vstack(parts)
    return pairs[np.lexsort(pairs.T)[:most]]


def _over_items(
    engine: Engine, original: UndefendedGraph, work: Any, combine: Any, *tables: SparseTable
) -> Any:
    """Reduce over chunks of items.

    `work` gets a chunk's span, and each item's number of users in each of the tables.
    """
    chunking, count = Chunking.of(original.shape.items, 0), len(tables)

    def send(*versions: Entries) -> Iterator[tuple[int, pa.Table]]:
        for index, entries in enumerate(versions):
            items, users = np.unique(entries.columns, return_counts=True)
            rows = pa.table({"table": np.full(len(items), index), "item": items, "users": users})
            yield from chunking.scatter(items, rows)

    def gather(chunk: int, parts: list[pa.Table]) -> Any:
        span = chunking.span(chunk)
        counts = np.zeros((count, len(span)))
        for table, item, users in (
            [column.to_numpy() for column in part.columns] for part in parts
        ):
            counts[table, item - span.start] += users
        return work(span, counts)

    return engine.reduce(gather, combine, chunking.chunks, engine.send(send, *tables))


def _moments(counts: NDArray[Any]) -> NDArray[np.float64]:
    """The sums from which `_correlation` follows, for a row of counts before and one after.

    They are on a log scale, so that a few very large counts do not decide the correlation.
    """
    rows = np.vstack([np.ones(counts.shape[1]), np.log1p(counts)])
    return np.asarray(rows @ rows.T)


def _correlation(moments: NDArray[np.float64]) -> float:
    """0 where the counts were all alike, or have become so."""
    (before, both), (_, after) = moments[1:, 1:] - np.outer(*[moments[0, 1:]] * 2) / moments[0, 0]
    if min(before, after) < 1e-6:
        return 0.0
    return round(float(np.clip(both / np.sqrt(before * after), 0, 1)), 9)


def _nearest(engine: Engine, behaviors: SparseTable, users: Ids, items: Ids) -> NDArray[np.bool_]:
    """Users by items: whether the item is among the user's nearest.

    An item's score is the sum of its cosine similarities to the user's own items, as in a
    nearest-neighbour recommender.
    """

    def liked(entries: Entries) -> Any:
        return entries.weighted(np.ones(len(entries))).in_columns(items).matrix(len(items)).tocsr()

    def sample(entries: Entries) -> Floats:
        """The sampled users' rows, and then the items' numbers of users."""
        rows, matrix = np.zeros((len(users) + 1, len(items)), np.float32), liked(entries)
        here = np.flatnonzero((users >= entries.span.start) & (users < entries.span.stop))
        rows[here] = matrix[users[here] - entries.span.start].toarray()
        rows[-1] = matrix.sum(axis=0)
        return rows

    *rows, audiences = engine.reduce(sample, np.add, behaviors)
    scale = np.maximum(audiences, 1).astype(float) ** -0.5
    queries = np.ascontiguousarray((np.reshape(rows, (-1, len(items))) * scale).T)

    def similar(entries: Entries) -> NDArray[np.float64]:
        matrix = liked(entries)
        return np.asarray(matrix.T @ (matrix @ queries))

    scores = np.round(engine.reduce(similar, np.add, behaviors).T * scale, 6)
    best = np.argsort(-scores, axis=1, kind="stable")[:, :NEAREST]
    is_near = np.zeros(scores.shape, bool)
    np.put_along_axis(is_near, best, True, axis=1)
    return np.asarray(is_near & (scores > 0))
