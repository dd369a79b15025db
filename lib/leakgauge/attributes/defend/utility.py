"""How useful the data is after a remedy. Each figure is 1 if nothing is lost, and 0 at worst."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakgauge.arrays import Flags, Floats, Ids
from leakgauge.attributes.defend.remedies import SparseTable, Tables, UndefendedGraph
from leakgauge.attributes.labels import count_by_column
from leakgauge.engines.engine import Engine, Pieces
from leakgauge.engines.hashing import seeded_draws
from leakgauge.graph.chunks import Entries, lowest_rows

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
    nearest: Flags  # users by items


class UtilityMeter:
    """Compares a level's tables with the undefended ones, which it measures once for all levels."""

    def __init__(self, original: UndefendedGraph) -> None:
        self._original = original

    def measure(self, engine: Engine, changed: Tables, value_shares: float = 1.0) -> Utility:
        shape = self._original.shape
        degrees = 1.0 if shape.edges else None
        popularity = nearest = 1.0 if shape.behaviors else None
        if friends := changed.get("edges"):
            both = self._original.tables["edges"], friends
            degrees = _correlation(engine, Entries.row_counts, *both)
        if behaviors := changed.get("behaviors"):
            audiences, before = self._of_original_behaviors
            now = self._audiences(engine, behaviors)
            popularity = _correlation(engine, lambda counts: counts.sum(axis=1), audiences, now)
            still_near = before.nearest & _nearest(engine, behaviors, before.users, before.items)
            nearest = float(still_near.sum() / max(1, before.nearest.sum()))
        return Utility(degrees, popularity, nearest, round(value_shares, 9))

    def _audiences(self, engine: Engine, behaviors: SparseTable) -> Pieces[Any]:
        """One column, with each item's number of users."""

        def everyone(entries: Entries) -> NDArray[np.float64]:
            return np.ones((len(entries.span), 1))

        return count_by_column(engine, behaviors, self._original.shape.item_chunking, 1, everyone)

    @cached_property
    def _of_original_behaviors(self) -> tuple[Pieces[Any], NearestItems]:
        behaviors, seed = self._original.tables["behaviors"], self._original.seed
        chunking = self._original.shape.item_chunking

        def active(entries: Entries) -> NDArray[np.float64]:
            ids = np.unique(entries.ids)
            return lowest_rows(
                SAMPLED_USERS, np.column_stack([ids, seeded_draws(seed, "utility", ids)])
            )

        def popular(chunk: int, counts: Any) -> NDArray[np.float64]:
            pairs = np.column_stack([chunking.span(chunk), -counts.sum(axis=1)])
            return lowest_rows(POPULAR_ITEMS, pairs)

        with self._original.engine.stage("find nearest items") as engine:
            audiences = self._audiences(engine, behaviors)
            sampled = engine.reduce(active, partial(lowest_rows, SAMPLED_USERS), behaviors)
            liked = engine.reduce(
                popular, partial(lowest_rows, POPULAR_ITEMS), chunking.chunks, audiences
            )
            users, items = (np.sort(pairs[:, 0]).astype(np.int32) for pairs in (sampled, liked))
            return audiences, NearestItems(users, items, _nearest(engine, behaviors, users, items))


def shares_kept(before: Sequence[int], after: Sequence[int]) -> float:
    """1 less the total variation distance between the values' shares."""
    return float(
        np.minimum(*(np.divide(holders, sum(holders)) for holders in (before, after))).sum()
    )


def _correlation(
    engine: Engine,
    counts_of: Callable[[Any], NDArray[Any]],
    before: Pieces[Any],
    after: Pieces[Any],
) -> float:
    """Of some counts before and after, or 0 where they were all alike or have become so.

    They are on a log scale, so that a few very large counts do not decide the correlation.
    """

    def moments(*versions: Any) -> NDArray[np.float64]:
        logs = np.log1p([counts_of(version) for version in versions])
        rows = np.vstack([np.ones(logs.shape[1]), logs])
        return np.asarray(rows @ rows.T)

    sums = engine.reduce(moments, np.add, before, after)
    (first, both), (_, second) = sums[1:, 1:] - np.outer(sums[0, 1:], sums[0, 1:]) / sums[0, 0]
    if min(first, second) < 1e-6:
        return 0.0
    return round(float(np.clip(both / np.sqrt(first * second), 0, 1)), 9)


def _nearest(engine: Engine, behaviors: SparseTable, users: Ids, items: Ids) -> Flags:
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
