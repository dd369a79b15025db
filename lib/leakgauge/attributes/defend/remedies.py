"""The changes to a graph that `defend` tries.

No choice here sees a target's label, or who is a target. A choice that did would treat targets and
training users differently. That would mislead our retrained attacker, but not a real one who knew
the trick, and so would look safer than it is. So edges and disclosures are ranked by the graph's
shape alone. Items are ranked by the labels of half of the training users, and the attacker compares
its models on the other half.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from math import ceil
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from leakgauge.engines.engine import Engine, PieceAndAnswer, Pieces
from leakgauge.engines.tables import scatter
from leakgauge.graph import network as assembly
from leakgauge.graph.chunks import Chunking, Entries, Flags, Ids, row_batches, take_rows
from leakgauge.graph.network import GraphShape
from leakgauge.runs.hashing import SPARK_SEED, seeded_draws, xxhash64

MINHASH_COUNT = 64  # hash functions, by which two circles of friends are compared
ITEM_SHRINKAGE = 5  # imagined users of each item who tell nothing, so that a rare one ranks lower
DECOY_POOL = 1_000  # about so many behaviors form a pool, within which users copy each other's
POOLS_PER_KEY = 1_000

SparseTable = Pieces[Entries]
# A whole number for each entry of a table; the highest are hidden first. Each chunk's answer counts
# its entries by priority.
Priorities = Pieces[Ids]


@dataclass(frozen=True)
class RankingLabels:
    """The labels of one audited attribute that may be used to rank items."""

    has_value: Pieces[Flags]  # users by values
    holders: list[int]  # of each value


@dataclass(frozen=True)
class UndefendedGraph:
    """What remedies start from. A user who discloses is an entry in column 0 of `disclosures`."""

    tables: Mapping[str, SparseTable]  # edges, behaviors and disclosures
    shape: GraphShape
    labels: list[RankingLabels]
    seed: int


def is_item_ranker(seed: int, span: range) -> Flags:
    """A seeded half of the users: those whose labels may be used to rank items."""
    return seeded_draws(seed, "chooses", np.array(span, np.int32)) < 0.5


def _hide(
    engine: Engine, original: UndefendedGraph, name: str, share: float, ranked: Priorities | None
) -> SparseTable:
    """Hide a share of a table's rows, the highest priorities first.

    Within the last priority that is reached, or if there is no ranking, the seed chooses.
    """
    counts = sorted(sum(ranked.answers, Counter()).items()) if ranked else [(0, 1)]
    to_hide, seed = share * sum(count for _, count in counts), original.seed
    while len(counts) > 1 and to_hide > counts[-1][1]:
        to_hide -= counts.pop()[1]
    last, rows = counts[-1]

    def mask(entries: Entries, priority: Ids | int = 0) -> Entries:
        ids, columns = entries.ids, entries.columns
        keys = {
            "edges": (np.minimum(ids, columns), np.maximum(ids, columns)),  # alike from either end
            "behaviors": (ids, columns),
            "disclosures": (ids,),
        }
        is_spared = seeded_draws(seed, name, *keys[name]) >= to_hide / rows
        return entries[(priority < last) | ((priority == last) & is_spared)]

    return engine.map(mask, original.tables[name], *([ranked] if ranked else []))


def _as_priorities(priorities: NDArray[np.number]) -> PieceAndAnswer[Ids]:
    whole = np.rint(priorities).astype(np.int32)
    present, counts = np.unique(whole, return_counts=True)
    return PieceAndAnswer(whole, Counter(dict(zip(present.tolist(), counts.tolist(), strict=True))))


def rank_edges(engine: Engine, original: UndefendedGraph) -> Priorities:
    """Friends whose circles of friends overlap most are the likeliest to be alike.

    MinHash estimates that overlap: under a random hash, it is the chance that the same user has the
    lowest hash in both circles.
    """
    friends, seed = original.tables["edges"], original.seed

    def signatures_of(friends: Entries) -> Ids:
        """Users by hash functions: the lowest hash among the user and their friends."""
        ids = np.array(friends.span, np.int32)
        signatures = np.array([_minhash(seed, number, ids) for number in range(MINHASH_COUNT)])
        for number, lowest in enumerate(signatures):
            np.minimum.at(lowest, friends.rows, _minhash(seed, number, friends.columns))
        return signatures.T.copy()

    def overlap(friends: Entries, ours: Ids, everyone: list[Ids]) -> PieceAndAnswer[Ids]:
        matches = [
            (ours[friends.rows[part]] == take_rows(everyone, friends.columns[part])).sum(axis=1)
            for part in row_batches(len(friends), MINHASH_COUNT)
        ]
        return _as_priorities(np.concatenate(matches))

    signatures = engine.map(signatures_of, friends)
    return engine.map(overlap, friends, signatures, signatures.whole())


def _minhash(seed: int, number: int, ids: Ids) -> Ids:
    """The ids under one of the seed's hash functions. This is Spark's `hash(seed, number, id)`."""
    from sklearn.utils import murmurhash3_32  # late, since it takes over a second to load

    start = SPARK_SEED
    for word in np.array([seed % 2**32, number], np.uint32).view(np.int32):
        start = murmurhash3_32(int(word), start, positive=True)
    return np.asarray(murmurhash3_32(ids, start))


def rank_behaviors(engine: Engine, original: UndefendedGraph) -> Priorities:
    """Whole items are hidden, by how unusual their users' values are.

    With several attributes, an item counts for the one that it tells most about.
    """

    def rank(behaviors: Entries, *strengths: list[NDArray[np.float64]]) -> PieceAndAnswer[Ids]:
        return _as_priorities(
            np.max([take_rows(each, behaviors.columns) for each in strengths], axis=0)
        )

    items = [_item_strengths(engine, original, labels).whole() for labels in original.labels]
    return engine.map(rank, original.tables["behaviors"], *items)


def _item_strengths(
    engine: Engine, original: UndefendedGraph, labels: RankingLabels
) -> Pieces[Any]:
    """For each item, the chi-squared statistic of its users' values, per user.

    It is put on a logarithmic scale, on which rounding to a whole priority loses little.
    """
    item_chunking, seed = Chunking.of(original.shape.items, 0), original.seed
    shares = np.divide(labels.holders, sum(labels.holders))

    def send(behaviors: Entries, has_value: Flags) -> Iterator[tuple[int, pa.Table]]:
        from scipy import sparse

        items = np.unique(behaviors.columns)
        known = has_value & is_item_ranker(seed, behaviors.span)[:, None]
        liked = behaviors.weighted(np.ones(len(behaviors))).in_columns(items).matrix(len(items))
        cells = (liked.T @ sparse.csr_array(known, dtype=np.float32)).tocoo()
        rows = pa.table({"item": items[cells.row], "position": cells.col, "users": cells.data})
        return item_chunking.scatter(items[cells.row], rows)

    def strengths_of(chunk: int, parts: list[pa.Table]) -> NDArray[np.float64]:
        span = item_chunking.span(chunk)
        cells = np.zeros((len(span), len(shares)))
        for part in parts:
            item, position, count = (column.to_numpy() for column in part.columns)
            cells[item - span.start, position] += count
        users = cells.sum(axis=1)
        chi_squared = (cells**2 / shares).sum(axis=1) / np.maximum(users, 1) - users
        strength = (chi_squared - (len(shares) - 1)) / (users + ITEM_SHRINKAGE)
        return np.where(users > 0, 100 * np.arcsinh(20 * strength), 0)

    mail = engine.send(send, original.tables["behaviors"], labels.has_value)
    return engine.map(strengths_of, item_chunking.chunks, mail)


def rank_disclosures(engine: Engine, original: UndefendedGraph) -> Priorities:
    """Users with the most friends and behaviors teach the attacker most."""

    def rank(disclosers: Entries, friends: Entries, behaviors: Entries) -> PieceAndAnswer[Ids]:
        return _as_priorities(
            20 * np.log1p(friends.row_counts() + behaviors.row_counts())[disclosers.rows]
        )

    tables = (original.tables[name] for name in ("disclosures", "edges", "behaviors"))
    return engine.map(rank, *tables)


def _add_decoys(
    engine: Engine, original: UndefendedGraph, name: str, share: float, _: None
) -> SparseTable:
    """Add `share` times as many behaviors, each a copy of another user's item and rating.

    So popular items stay popular. The behaviors are shuffled into pools, and the user of each takes
    the next few in its pool as decoys.

    The draw is seeded with a digest of the real table. From the seed alone, which is no secret,
    an attacker could replay it on the published rows and tell the decoys apart.
    """
    real, chunking = original.tables[name], original.shape.chunking
    seed = np.int32(original.seed) if original.seed < 2**31 else np.int64(original.seed)
    pools = 1 + original.shape.behaviors // DECOY_POOL

    def digest(entries: Entries) -> np.uint64:
        hashes = xxhash64(seed, entries.ids, entries.columns, entries.weights_or_ones)
        return np.uint64(np.bitwise_xor.reduce(hashes))

    secret = int(np.int64(engine.reduce(digest, np.bitwise_xor, real).view(np.int64)))

    def send_to_pools(entries: Entries) -> Iterator[tuple[int, pa.Table]]:
        pool_draw, order, extra_draw = (
            seeded_draws(secret, np.int32(use), entries.ids, entries.columns) for use in range(3)
        )
        pool = (pool_draw * pools).astype(int)
        rows = {"id": entries.ids, "item": entries.columns, "value": entries.weights_or_ones}
        draws = {"pool": pool, "order": order, "extra_draw": extra_draw}
        return scatter(pool // POOLS_PER_KEY, pa.table(rows | draws))

    def copy_within_pools(parts: list[pa.Table]) -> Iterator[tuple[int, pa.Table]]:
        order = [(column, "ascending") for column in ("pool", "order", "id", "item")]
        rows = pa.concat_tables(parts).sort_by(order)
        # A behavior's extra draw decides on its last decoy, where `share` is not a whole number.
        pool, extra_draws = rows["pool"].to_numpy(), rows["extra_draw"].to_numpy()
        for step in range(1, ceil(share) + 1):
            takers = np.flatnonzero(
                (pool[step:] == pool[:-step]) & (step - 1 + extra_draws[:-step] < share)
            )
            decoys = rows.select(["item", "value"]).take(takers + step)
            yield from assembly.route_to_chunks(
                chunking, decoys.append_column("id", rows["id"].take(takers))
            )

    def with_decoys(entries: Entries, decoys: Entries) -> Entries:
        new = decoys[~np.isin(decoys.cell_keys, entries.cell_keys)]
        columns = ((part.ids, part.columns, part.weights_or_ones) for part in (entries, new))
        return Entries.of(entries.span, *map(np.concatenate, zip(*columns, strict=True)))

    drawn = engine.send(copy_within_pools, engine.send(send_to_pools, real))
    return engine.map(
        with_decoys, real, assembly.gather_links(engine, chunking, drawn, assembly.BEHAVIORS)
    )


@dataclass(frozen=True)
class Remedy:
    # Each table that it changes, with any function that ranks the rows to change first.
    tables: Mapping[str, Callable[[Engine, UndefendedGraph], Priorities] | None]
    change: Callable[..., SparseTable] = _hide
    max_share: float = 1.0
    default_shares: tuple[float, ...] = (0.3, 0.6, 0.9)  # to try without --max-risk
    search_shares: tuple[float, ...] = (  # among which to search with it
        *(0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6),
        *(0.7, 0.8, 0.85, 0.9, 0.94, 0.96, 0.98, 0.99),
    )
    uses_labels: bool = False  # those of the users for whom `is_item_ranker` holds


_EDGES, _BEHAVIORS = {"edges": rank_edges}, {"behaviors": rank_behaviors}

REMEDIES = {
    "hide-edges": Remedy({"edges": None}),
    "hide-revealing-edges": Remedy(_EDGES),
    "hide-behaviors": Remedy({"behaviors": None}),
    "hide-revealing-behaviors": Remedy(_BEHAVIORS, uses_labels=True),
    "hide-disclosures": Remedy({"disclosures": None}),
    "hide-revealing-disclosures": Remedy({"disclosures": rank_disclosures}),
    "hide-both": Remedy({"edges": None, "behaviors": None}),
    "hide-revealing-both": Remedy(_EDGES | _BEHAVIORS, uses_labels=True),
    "decoys": Remedy(
        {"behaviors": None},
        _add_decoys,
        max_share=10,
        default_shares=(1, 3),
        search_shares=(0.1, 0.25, 0.5, 0.75, 1, 1.5, 2, 3),
    ),
}
