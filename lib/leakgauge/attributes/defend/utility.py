"""How useful the data is after a remedy. Each use is tried in one task, on a sample if need be."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from leakgauge.arrays import Counts, Floats, Ids, Reals
from leakgauge.attributes.defend import uses
from leakgauge.attributes.defend.uses import Circles, NearestItems, Recall
from leakgauge.attributes.labels import count_by_column
from leakgauge.engines.engine import Engine, Pieces, numbers
from leakgauge.engines.hashing import seeded_draws
from leakgauge.graph.chunks import Entries, find_sorted, lowest_rows
from leakgauge.graph.communities import MAX_EDGES, louvain_runs
from leakgauge.graph.network import Links
from leakgauge.graph.product import row_means
from leakgauge.graph.rows import Rows

# The recommenders learn from the rows of so many random users that they have about this many.
MAX_LEARNED_ROWS = 2_000_000
TESTED_USERS, HELD_OUT_SHARE = 2_500, 0.2
# Past `MAX_EDGES`, communities are found among so many users who lie close together.
REGION_USERS, REGION_STEPS = 50_000, 10
MIN_AGREEMENT = 0.3  # of two runs beyond chance, for the original to have communities
LEAST_GAIN = 0.25  # in some use, for a release to be worth publishing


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


@dataclass(frozen=True)
class UtilityMeter:
    """Compares a level's tables with the undefended ones, which it measures once for all levels."""

    engine: Engine  # whose pieces outlive a level
    links: Links
    rows: Mapping[str, Rows]
    seed: int

    def measure(
        self, engine: Engine, released: Links, changed: Mapping[str, Rows], value_shares: float = 1
    ) -> Utility:
        shape, recall, circles = self.links.shape, self._recall, self.circles
        degrees = 1.0 if shape.edges else None
        popularity = nearest = 1.0 if shape.behaviors else None
        if shape.edges and "edges" in changed:
            degrees = _correlation(engine, Entries.row_counts, self.links.friends, released.friends)
            circles = self._circles_in(engine, released.friends)
        if self._recommended in changed:
            sample = self._sample(engine, changed[self._recommended])
            recall = self._recall_from(engine, sample)
        if shape.behaviors and "behaviors" in changed:
            (before, near), now = self._of_behaviors, audiences_of(engine, released)
            popularity = _correlation(engine, lambda counts: counts.sum(axis=1), before, now)
            (nearest,) = engine.ask(lambda own, rows: own.share_kept(np.vstack(rows)), near, sample)
        gains, figures = _compare(self._recall, recall, self.circles, circles)
        if gains:
            figures |= {"mean_gain": float(np.mean(gains)), "best_gain": max(gains)}
        rounded = {name: round(figure, 6) for name, figure in figures.items()}
        return Utility(degrees, popularity, nearest, round(value_shares, 9), **rounded)

    @property
    def _recommended(self) -> str:
        """The table of which rows are recommended. Without behaviors, friends are."""
        return "behaviors" if self.links.shape.behaviors else "edges"

    def _sample(self, engine: Engine, rows: Rows) -> Pieces[list[Counts]]:
        shape, is_edges = self.links.shape, self._recommended == "edges"
        share = min(1, MAX_LEARNED_ROWS / (2 * shape.edges if is_edges else shape.behaviors))
        draw = partial(_sample_rows, self.seed, is_edges, share, TESTED_USERS / shape.linked_users)
        return engine.map(draw, rows).whole()

    @cached_property
    def _real_sample(self) -> Pieces[list[Counts]]:
        with self.engine.stage("hold out rows") as stage:
            return self._sample(stage, self.rows[self._recommended])

    @cached_property
    def _recall(self) -> Recall | None:
        if self._recommended not in self.rows:
            return None
        with self.engine.stage("recommend") as stage:
            return self._recall_from(stage, self._real_sample)

    def _recall_from(self, engine: Engine, sample: Pieces[list[Counts]]) -> Recall | None:
        """Learn from these rows, but for the held-out ones, wherever a remedy has put those."""
        seed = self.seed

        def recall(_: int, real: list[Counts], learned: list[Counts]) -> Recall | None:
            return uses.recall_of(np.vstack(real), np.vstack(learned), seed)

        return engine.ask(recall, numbers(1), self._real_sample, sample)[0]

    @cached_property
    def _of_behaviors(self) -> tuple[Pieces[Any], Pieces[NearestItems]]:
        seed, inputs = self.seed, (numbers(1), self._real_sample)
        with self.engine.stage("find nearest items") as stage:
            nearest = stage.map(lambda _, rows: NearestItems.of(np.vstack(rows), seed), *inputs)
            return audiences_of(stage, self.links), nearest

    @cached_property
    def circles(self) -> Circles | None:
        """Those of the original, by a second run of Louvain's method."""
        if not self.links.shape.edges:
            return None
        with self.engine.stage("find communities again") as stage:
            return self._circles_in(stage, self.links.friends)

    def _circles_in(self, engine: Engine, friends: Pieces[Entries]) -> Circles:
        (users, communities), seed = self._communities, self.seed

        def compare(users: Ids, communities: Counts, parts: list[Ids]) -> Circles:
            return uses.circles_of(_adjacency(parts, len(users)), communities, seed + 2)

        parts = engine.map(_among, friends, users.shared()).whole()
        return engine.ask(compare, users, communities, parts)[0]

    @cached_property
    def _communities(self) -> tuple[Pieces[Ids], Pieces[Counts]]:
        """One piece each: the sampled users and their communities. `blend` finds its own."""
        friends, seed = self.links.friends, self.seed

        def find(users: Ids, parts: list[Any]) -> Counts:
            return louvain_runs(_adjacency(parts, len(users)), seed + 1, uses.RUNS)

        with self.engine.stage("find communities") as stage:
            users = _sample_region(stage, self.links, seed)
            return users, stage.map(find, users, stage.map(_among, friends, users.shared()).whole())


def _sample_rows(seed: int, is_edges: bool, share: float, tested: float, rows: pa.Table) -> Counts:
    ids, others, links = (rows[name].to_numpy() for name in ("id", "other", "link"))
    owners = [links >> 32, links & 0xFFFFFFFF][: 1 + is_edges]
    is_tested = np.any([seeded_draws(seed, "use", each) < min(share, tested) for each in owners], 0)
    is_held = is_tested & (seeded_draws(seed, "held out", links) < HELD_OUT_SHARE)
    if is_edges:
        ids, others, is_held = np.append(ids, others), np.append(others, ids), np.tile(is_held, 2)
    draws = seeded_draws(seed, "use", ids)
    return np.column_stack([ids, others, is_held * (1 + (draws < tested))])[draws < share]


def _sample_region(engine: Engine, links: Links, seed: int) -> Pieces[Ids]:
    """All users with friends, or else those with whom a random number is lowest once it has spread.

    Random users would have hardly any friendships among them.
    """
    shape, friends = links.shape, links.friends
    is_large = shape.edges > MAX_EDGES
    most = min(REGION_USERS, int(MAX_EDGES / shape.average_degree)) if is_large else shape.users

    def start(own: Entries) -> Floats:
        return seeded_draws(seed, "region", np.array(own.span))[:, None].astype(np.float32)

    def lowest(own: Entries, heights: Floats) -> Reals:
        return lowest_rows(most, np.column_stack([own.span, heights])[own.row_counts() > 0])

    def join(_: int, parts: list[Any]) -> Ids:
        return np.sort(lowest_rows(most, *parts)[:, 0]).astype(np.int32)

    heights = engine.map(start, friends)
    for _ in range(REGION_STEPS * is_large):
        heights = row_means(engine, friends, heights, shape.chunking, 1)
    return engine.map(join, numbers(1), engine.map(lowest, friends, heights).whole())


def _among(friends: Entries, users: Ids) -> Ids:
    """The two ends of the friendships among these users, as positions among them."""
    (rows, has_own), (columns, has_other) = (
        find_sorted(users, end) for end in (friends.ids, friends.columns)
    )
    return np.array([rows, columns], np.int32)[:, has_own & has_other]


def _adjacency(parts: list[Ids], users: int) -> Any:
    from scipy import sparse

    rows, columns = np.hstack(parts)
    return sparse.csr_matrix((np.ones(len(rows)), (rows, columns)), (users, users))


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
