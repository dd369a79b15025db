"""Finding, once for a log, which counts to subtract from which. `differences.py` then does that.

An audience is known by its hash here, so that articles which repeat an audience count as one.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy import sparse

from leakgauge.arrays import Ids, Integers
from leakgauge.counts.decoding.problem import Design, Twins
from leakgauge.counts.decoding.related import (
    NEAREST,
    SKETCH_SUMS,
    audiences_of,
    find_families,
    nearest_rows,
    sketch_audiences,
)
from leakgauge.counts.recover.log import ArticleBlock, LogShape, PushLog
from leakgauge.counts.settings import MAX_TASK_PUSHES
from leakgauge.engines.engine import Engine, Pieces
from leakgauge.engines.tables import by_hash, scatter, summed

Hashes = NDArray[np.uint64]

_NO_REQUEST = pa.schema({"hash": pa.uint64(), "block": pa.int64()}).empty_table()


@dataclass(frozen=True, eq=False)
class Audiences:
    """Some audiences, which one block mails to another."""

    articles: Integers  # their own, or those of the receiver from which they are to be subtracted
    hashes: Hashes
    matrix: Any  # with a column for each user id

    @classmethod
    def together(cls, mail: list[Audiences]) -> Audiences:
        """In an order that does not depend on the order of the mail."""
        articles = np.concatenate([each.articles for each in mail])
        hashes = np.concatenate([each.hashes for each in mail])
        order = np.lexsort((hashes, articles))
        matrix = sparse.vstack([each.matrix for each in mail], format="csr")
        return cls(articles[order], hashes[order], matrix[order])


@dataclass(frozen=True, eq=False)
class Family:
    hashes: Hashes  # of its audiences
    users: Integers
    twins: Twins


@dataclass(frozen=True, eq=False)
class RelationBlock:
    """The related audiences that one article block compares."""

    users: Ids  # ascending: the block's own, and all others who occur here
    pairs: Hashes  # two rows: the larger and the smaller audience of each pair of neighbours
    differences: Any  # a row for each pair, which is +1 or -1 for the `users` in only one of them
    families: list[Family]


@dataclass(frozen=True)
class Relations:
    hashes: Pieces[Hashes]  # of each article block's audiences
    blocks: Pieces[RelationBlock]
    wanted: Pieces[pa.Table]  # each `hash` whose count a `block` needs, placed by the hash


def find_relations(engine: Engine, log: PushLog) -> Relations | None:
    """The log's neighbours and families, or None if it has neither."""
    shape, keys = log.shape, log.articles.numbers()
    sketches = engine.map(_sketch, log.articles)
    buckets = engine.send(partial(_fill_buckets, shape), log.articles, sketches)
    hashes = engine.map(lambda sketched: sketched[0], sketches)
    candidates = engine.send(partial(_compare, shape), buckets)
    engine.drop(sketches, buckets)
    largest = engine.send(partial(_send_largest, shape), log.articles, hashes)
    families = engine.send(partial(_find_families, shape), keys, largest)
    engine.drop(largest)
    if not candidates.keys and not families.keys:
        return None
    pairs = engine.send(partial(_choose, shape), keys, candidates)
    smaller = engine.send(partial(_send_smaller, shape), log.articles, hashes, pairs)
    blocks = engine.map(partial(_subtract, shape), log.articles, hashes, smaller, families)
    requests = engine.send(partial(_request, shape), keys, blocks)
    wanted = engine.map(lambda _, mail: pa.concat_tables([_NO_REQUEST, *mail]), keys, requests)
    engine.drop(candidates, families, pairs, smaller, requests)
    return Relations(hashes, blocks, wanted)


def _sketch(block: ArticleBlock) -> tuple[Any, Any, Any]:
    return sketch_audiences(block.design, block.users)


def _fill_buckets(
    shape: LogShape, block: ArticleBlock, sketched: tuple[Any, Any, Any]
) -> Iterator[tuple[int, pa.Table]]:
    hashes, buckets, sketches = sketched
    at = np.unique(hashes, return_index=True)[1]
    rows = {
        "audience": hashes[at],
        "article": block.articles[at],
        "size": block.design.sizes[at],
        "sketch": pa.FixedSizeListArray.from_arrays(sketches[at].ravel(), SKETCH_SUMS),
    }
    for bucket in buckets:
        yield from by_hash(pa.table({"hash": bucket[at], **rows}), shape.blocks)


def _compare(shape: LogShape, mail: list[pa.Table]) -> Iterator[tuple[int, pa.Table]]:
    """Tell each article its nearest neighbours in these buckets."""
    rows = pa.concat_tables(mail)
    bucket, audience, article, size = (column.to_numpy() for column in rows.columns[:4])
    order = np.lexsort((article, audience, size, bucket))
    is_first = np.append(True, (np.diff(audience[order]) | np.diff(bucket[order])) != 0)
    order = order[is_first]  # of the articles that repeat an audience
    sketches = rows["sketch"].combine_chunks().flatten().to_numpy().reshape(-1, SKETCH_SUMS)
    nearest, distances = nearest_rows(bucket[order], size[order], sketches[order])
    at, slot = np.nonzero(nearest >= 0)
    own, other = order[at], order[nearest[at, slot]]
    found = {
        "article": article[own],
        "is_smaller": slot == NEAREST - 1,
        "distance": distances[at, slot],
        "other": article[other],
    }
    yield from scatter(article[own] % shape.blocks, pa.table(found))


def _choose(shape: LogShape, _: int, mail: list[pa.Table]) -> Iterator[tuple[int, pa.Table]]:
    """Keep each article's nearest over all its buckets, and send each pair to its smaller one."""
    if mail:
        rows = pa.concat_tables(mail).to_pandas().drop_duplicates()
        rows = rows.sort_values(list(rows.columns))
        ranks = rows.groupby(["article", "is_smaller"]).cumcount()
        rows = rows[ranks < np.where(rows.is_smaller, 1, NEAREST - 1)]
        ends = rows[["article", "other"]].to_numpy().T
        smaller, larger = np.where(rows.is_smaller, ends, ends[::-1])
        yield from scatter(smaller % shape.blocks, pa.table({"smaller": smaller, "larger": larger}))


def _send_smaller(
    shape: LogShape, block: ArticleBlock, hashes: Hashes, mail: list[pa.Table]
) -> Iterator[tuple[int, Audiences]]:
    if mail:
        pairs = summed(mail, ["smaller", "larger"])
        matrix = _by_user_id(block, shape)
        for key, rows in scatter(pairs["larger"].to_numpy() % shape.blocks, pairs):
            at = np.searchsorted(block.articles, rows["smaller"].to_numpy())
            yield key, Audiences(rows["larger"].to_numpy(), hashes[at], matrix[at])


def _send_largest(
    shape: LogShape, block: ArticleBlock, hashes: Hashes
) -> Iterator[tuple[int, Audiences]]:
    """Send one task the log's largest audiences, as many as it can hold."""
    if shape.is_small_and_dense:  # the decoder proves all that can be
        return
    at = np.argsort(-block.design.sizes, kind="stable")
    if shape.pushes > MAX_TASK_PUSHES:
        at = at[block.design.sizes[at].cumsum() <= MAX_TASK_PUSHES / shape.blocks]
    yield 0, Audiences(block.articles[at], hashes[at], _by_user_id(block, shape)[at])


def _find_families(shape: LogShape, _: int, mail: list[Audiences]) -> Iterator[tuple[int, Family]]:
    if any(len(audiences.hashes) for audiences in mail):
        largest = Audiences.together(mail)
        hashes, at = np.unique(largest.hashes, return_index=True)
        design = Design.of(largest.matrix[at])
        for number, articles in enumerate(find_families(design)):
            users, own = audiences_of(design, articles)
            yield number % shape.blocks, Family(hashes[articles], users, own.twins)


def _subtract(
    shape: LogShape,
    block: ArticleBlock,
    hashes: Hashes,
    mail: list[Audiences],
    families: list[Family],
) -> RelationBlock:
    own = _by_user_id(block, shape)
    smaller = Audiences.together([Audiences(block.articles[:0], hashes[:0], own[:0]), *mail])
    at = np.searchsorted(block.articles, smaller.articles)
    signs = own[at] - smaller.matrix
    users = np.unique(np.concatenate([block.users, signs.indices, *(f.users for f in families)]))
    parts = signs.data, np.searchsorted(users, signs.indices), signs.indptr
    differences = sparse.csr_array(parts, (len(at), len(users)))
    pairs = np.stack([hashes[at], smaller.hashes])
    return RelationBlock(users.astype(np.int32), pairs, differences, families)


def _request(shape: LogShape, key: int, block: RelationBlock) -> Iterator[tuple[int, pa.Table]]:
    hashes = np.unique(np.concatenate([*block.pairs, *(each.hashes for each in block.families)]))
    return by_hash(
        pa.table([hashes, np.full(len(hashes), key)], _NO_REQUEST.column_names), shape.blocks
    )


def _by_user_id(block: ArticleBlock, shape: LogShape) -> Any:
    parts = np.ones(len(block.members), np.int8), block.users[block.members], block.starts
    return sparse.csr_array(parts, (len(block.articles), shape.user_ids))
