"""What a remedy costs the data's use. Each figure is 1 for the data as it was, and 0 at worst."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from leakgauge.attributes.defend.remedies import Original, Table
from leakgauge.engines.engine import Engine
from leakgauge.graph.chunks import Cut, Entries, Floats, Ids
from leakgauge.runs.hashing import chances

SAMPLED_USERS = 200
POPULAR_ITEMS = 5_000  # among which the nearest are looked for
NEAREST = 10


@dataclass(frozen=True)
class Utility:
    """A figure is None where the graph lacks its table."""

    degrees: float | None  # the correlation of users' numbers of friends, before and after
    item_popularity: float | None  # that of items' numbers of users
    nearest_items: float | None  # the share of a user's ten nearest items that stay so
    value_shares: float  # one less the distance between the disclosed values' shares


@dataclass(frozen=True, eq=False)
class Reference:
    """The original behaviors' nearest items, for a sample of the users."""

    users: Ids
    items: Ids
    nearest: NDArray[np.bool_]  # users by items


def untouched_utility(original: Original) -> Utility:
    of_behaviors = 1.0 if original.shape.behaviors else None
    return Utility(1.0 if original.shape.edges else None, of_behaviors, of_behaviors, 1.0)


def find_reference(engine: Engine, original: Original) -> Reference:
    behaviors, seed = original.tables["behaviors"], original.seed

    def active(own: Entries) -> NDArray[np.float64]:
        ids = np.unique(own.ids)
        return _lowest(SAMPLED_USERS, np.column_stack([ids, chances(seed, "utility", ids)]))

    def popular(span: range, counts: Floats) -> NDArray[np.float64]:
        return _lowest(POPULAR_ITEMS, np.column_stack([span, -counts[0]]))

    users = engine.reduce(active, partial(_lowest, SAMPLED_USERS), behaviors)
    items = _over_items(engine, original, popular, partial(_lowest, POPULAR_ITEMS), behaviors)
    chosen = [np.sort(own[:, 0]).astype(np.int32) for own in (users, items)]
    return Reference(*chosen, _nearest(engine, behaviors, *chosen))  # type: ignore[call-arg, arg-type]


def degrees_kept(engine: Engine, original: Original, friends: Table) -> float:
    def moments(*versions: Entries) -> NDArray[np.float64]:
        return _moments(np.array([own.counts() for own in versions]))

    return _correlation(engine.reduce(moments, np.add, original.tables["edges"], friends))


def popularity_kept(engine: Engine, original: Original, behaviors: Table) -> float:
    versions = original.tables["behaviors"], behaviors
    return _correlation(_over_items(engine, original, lambda _, c: _moments(c), np.add, *versions))


def nearest_kept(engine: Engine, reference: Reference, behaviors: Table) -> float:
    now = _nearest(engine, behaviors, reference.users, reference.items)
    return float((now & reference.nearest).sum() / max(1, reference.nearest.sum()))


def shares_kept(before: Sequence[int], after: Sequence[int]) -> float:
    """One less the total variation distance."""
    return float(np.minimum(*(np.divide(own, sum(own)) for own in (before, after))).sum())


def _lowest(most: int, *parts: NDArray[np.float64]) -> NDArray[np.float64]:
    pairs = np.vstack(parts)
    return pairs[np.lexsort(pairs.T)[:most]]


def _over_items(engine: Engine, original: Original, work: Any, combine: Any, *tables: Table) -> Any:
    """Reduce over chunks of items. The work gets their span, and their users in each table."""
    cut, count = Cut.of(original.shape.items, 0), len(tables)

    def send(*versions: Entries) -> Iterator[tuple[int, pa.Table]]:
        for at, own in enumerate(versions):
            items, users = np.unique(own.columns, return_counts=True)
            rows = pa.table({"table": np.full(len(items), at), "item": items, "users": users})
            yield from cut.scatter(items, rows)

    def gather(chunk: int, parts: list[pa.Table]) -> Any:
        span = cut.span(chunk)
        counts = np.zeros((count, len(span)))
        for table, item, users in ([column.to_numpy() for column in own.columns] for own in parts):
            counts[table, item - span.start] += users
        return work(span, counts)

    return engine.reduce(gather, combine, cut.chunks, engine.send(send, *tables))


def _moments(counts: NDArray[Any]) -> NDArray[np.float64]:
    """On a log scale, so that a few hubs do not decide the correlation."""
    rows = np.vstack([np.ones(counts.shape[1]), np.log1p(counts)])
    return np.asarray(rows @ rows.T)


def _correlation(moments: NDArray[np.float64]) -> float:
    """0 where the counts were all alike, or have become so."""
    (before, both), (_, after) = moments[1:, 1:] - np.outer(*[moments[0, 1:]] * 2) / moments[0, 0]
    if min(before, after) < 1e-6:
        return 0.0
    return round(float(np.clip(both / np.sqrt(before * after), 0, 1)), 9)


def _nearest(engine: Engine, behaviors: Table, users: Ids, items: Ids) -> NDArray[np.bool_]:
    """Items score by the sum of their cosine similarities to the user's own, as in item kNN."""

    def liked(own: Entries) -> Any:
        return own.weighted(np.ones(len(own))).among(items).matrix(len(items)).tocsr()

    def sample(own: Entries) -> Floats:
        """The sampled users' rows, and then the items' numbers of users."""
        rows, matrix = np.zeros((len(users) + 1, len(items)), np.float32), liked(own)
        here = np.flatnonzero((users >= own.span.start) & (users < own.span.stop))
        rows[here], rows[-1] = matrix[users[here] - own.span.start].toarray(), matrix.sum(axis=0)
        return rows

    *rows, audiences = engine.reduce(sample, np.add, behaviors)
    scale = np.maximum(audiences, 1).astype(float) ** -0.5
    queries = np.ascontiguousarray((np.reshape(rows, (-1, len(items))) * scale).T)

    def similar(own: Entries) -> NDArray[np.float64]:
        matrix = liked(own)
        return np.asarray(matrix.T @ (matrix @ queries))

    scores = np.round(engine.reduce(similar, np.add, behaviors).T * scale, 6)
    best = np.argsort(-scores, axis=1, kind="stable")[:, :NEAREST]
    is_near = np.zeros(scores.shape, bool)
    np.put_along_axis(is_near, best, True, axis=1)
    return np.asarray(is_near & (scores > 0))
