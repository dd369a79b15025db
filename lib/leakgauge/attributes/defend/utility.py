"""How useful the data is after a remedy, measured as its users would."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakgauge.arrays import Flags, Floats, Ids
from leakgauge.attributes.defend.uses import Circles, Recall, Uses
from leakgauge.attributes.labels import count_by_column
from leakgauge.engines.engine import Engine, Pieces
from leakgauge.engines.hashing import seeded_draws
from leakgauge.graph.chunks import Entries, lowest_rows
from leakgauge.graph.network import Graph, Links
from leakgauge.graph.rows import Rows

SAMPLED_USERS = 200
POPULAR_ITEMS = 5_000  # among which the nearest are looked for
NEAREST = 10
MIN_AGREEMENT = 0.3  # of two runs beyond chance, for the original to have communities
LEAST_GAIN = 0.25  # in some use, for a release to be worth publishing

SparseTable = Pieces[Entries]


@dataclass(frozen=True)
class Utility:
    """A figure is None where the graph lacks its table.

    The first seven are 1 if nothing is lost, and 0 at worst.
    """

    degrees: float | None  # the correlation of users' numbers of friends, before and after
    item_popularity: float | None  # the same for items' numbers of users
    nearest_items: float | None  # the share of a user's ten nearest items that stay among them
    value_shares: float  # 1 less the distance between the values' shares, before and after
    recommendation: float | None = None  # `recall`, as a share of `original_recall`
    communities: float | None = None  # their agreement with the original's, as NMI
    clustering: float | None = None  # the smaller of the two coefficients over the larger
    recall: float | None = None
    original_recall: float | None = None
    popularity_recall: float | None = None
    original_communities: float | None = None  # the agreement of two runs on the original
    clustering_coefficient: float | None = None
    original_clustering_coefficient: float | None = None
    # A *gain* is the share of a use that is kept beyond what popularity or chance would give. These
    # are the mean and the highest gain in those of the three uses that the original has.
    mean_gain: float | None = None
    best_gain: float | None = None

    @property
    def score(self) -> float:
        """By which levels are compared."""
        if self.mean_gain is not None:
            return self.mean_gain
        plain = self.degrees, self.item_popularity, self.nearest_items, self.value_shares
        return float(np.mean([each for each in plain if each is not None]))

    @property
    def is_useless(self) -> bool:
        return self.best_gain is not None and self.best_gain < LEAST_GAIN


@dataclass(frozen=True, eq=False)
class NearestItems:
    """For a sample of the users, the popular items that a recommender would put first."""

    users: Ids
    items: Ids
    nearest: Flags  # users by items


class UtilityMeter:
    """Compares a level's tables with the undefended ones, which it measures once for all levels."""

    def __init__(self, engine: Engine, graph: Graph, rows: Mapping[str, Rows], seed: int) -> None:
        self._engine, self._links, self._seed = engine, graph.links, seed
        self.uses = Uses(engine, graph.links, rows, seed)

    def measure(
        self, engine: Engine, released: Graph, changed: Mapping[str, Rows], value_shares: float = 1
    ) -> Utility:
        shape, uses = self._links.shape, self.uses
        degrees = 1.0 if shape.edges else None
        popularity = nearest = 1.0 if shape.behaviors else None
        recall, circles = uses.recall, uses.circles
        if shape.edges and "edges" in changed:
            friends = released.links.friends
            degrees = _correlation(engine, Entries.row_counts, self._links.friends, friends)
            circles = uses.circles_in(engine, friends)
        if shape.behaviors and "behaviors" in changed:
            behaviors, (audiences, before) = released.links.behaviors, self._of_original_behaviors
            now = audiences_of(engine, released.links)
            popularity = _correlation(engine, lambda counts: counts.sum(axis=1), audiences, now)
            still_near = before.nearest & _nearest(engine, behaviors, before.users, before.items)
            nearest = float(still_near.sum() / max(1, before.nearest.sum()))
        if uses.recommended in changed:
            recall = uses.recall_from(engine, changed[uses.recommended])
        gains, figures = _compare(uses.recall, recall, uses.circles, circles)
        if gains:
            figures |= {"mean_gain": float(np.mean(gains)), "best_gain": max(gains)}
        rounded = {name: round(figure, 6) for name, figure in figures.items()}
        return Utility(degrees, popularity, nearest, round(value_shares, 9), **rounded)

    @cached_property
    def _of_original_behaviors(self) -> tuple[Pieces[Any], NearestItems]:
        behaviors, seed = self._links.behaviors, self._seed
        chunking = self._links.shape.item_chunking

        def active(entries: Entries) -> NDArray[np.float64]:
            ids = np.unique(entries.ids)
            return lowest_rows(
                SAMPLED_USERS, np.column_stack([ids, seeded_draws(seed, "utility", ids)])
            )

        def popular(chunk: int, counts: Any) -> NDArray[np.float64]:
            pairs = np.column_stack([chunking.span(chunk), -counts.sum(axis=1)])
            return lowest_rows(POPULAR_ITEMS, pairs)

        with self._engine.stage("find nearest items") as engine:
            audiences = audiences_of(engine, self._links)
            sampled = engine.reduce(active, partial(lowest_rows, SAMPLED_USERS), behaviors)
            liked = engine.reduce(
                popular, partial(lowest_rows, POPULAR_ITEMS), chunking.chunks, audiences
            )
            users, items = (np.sort(pairs[:, 0]).astype(np.int32) for pairs in (sampled, liked))
            return audiences, NearestItems(users, items, _nearest(engine, behaviors, users, items))


def audiences_of(engine: Engine, links: Links) -> Pieces[Any]:
    """One column, with each item's number of users."""

    def everyone(entries: Entries) -> NDArray[np.float64]:
        return np.ones((len(entries.span), 1))

    return count_by_column(engine, links.behaviors, links.shape.item_chunking, 1, everyone)


def _compare(
    original_recall: Recall | None,
    recall: Recall | None,
    original: Circles | None,
    now: Circles | None,
) -> tuple[list[float], dict[str, float]]:
    """The gains in the uses that the original clearly has, and the fields of `Utility` on all."""
    figures: dict[str, float] = {}
    kept = []  # for each use: how far the release is above its floor, and how far the original is
    if original_recall and recall:
        best, floor = original_recall.by_model, original_recall.by_popularity
        figures |= {"recall": recall.by_model, "original_recall": best, "popularity_recall": floor}
        figures["recommendation"] = min(1.0, recall.by_model / best) if best else 1.0
        if best - floor > max(0.1 * best, 4 * np.sqrt(best / recall.held_out)):
            kept.append((recall.by_model - floor, best - floor))
    if original and now:
        coefficients = original.clustering, now.clustering
        figures |= {
            "communities": now.agreement,
            "original_communities": original.agreement,
            "clustering": min(coefficients) / max(coefficients) if max(coefficients) else 1.0,
            "clustering_coefficient": now.clustering,
            "original_clustering_coefficient": original.clustering,
        }
        if (room := original.agreement - original.chance_agreement) > MIN_AGREEMENT:
            kept.append((now.agreement - now.chance_agreement, room))
        if original.is_clustered:
            kept.append((now.extra_clustering, original.extra_clustering))
    return [float(np.clip(above / room, 0, 1)) for above, room in kept], figures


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
