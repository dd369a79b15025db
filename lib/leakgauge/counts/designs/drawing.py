"""Drawing a random push design with given degrees, spatially coupled or not."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from leakgauge.compiling import compiled
from leakgauge.counts.designs.design import Design
from leakgauge.counts.settings import DesignSettings

SWAP_TRIES = 1_000
BATCH_ROWS = 1 << 20


def draw_design(settings: DesignSettings, random: np.random.Generator) -> Design:
    """Articles of near-equal size, and no user twice in one.

    Coupled, the users form a chain of blocks, and block b spreads its pushes evenly over the
    articles at positions b to b + window - 1. The ends of the chain have smaller articles, so
    decoding starts there and moves inward.
    """
    users, degrees, (blocks, window) = settings.users, settings.degrees, settings.chain
    having = np.diff(np.rint(np.cumsum([0, *degrees.node_shares]) * users)).astype(int)
    counts = random.permutation(np.repeat(degrees.degrees, having))
    starts = np.concatenate([[0], np.cumsum(counts)])
    owners = np.repeat(np.arange(users, dtype=np.int32), counts)
    block = (np.arange(users) * blocks // users).astype(np.int32)
    position = block[owners] + np.arange(len(owners), dtype=np.int32) % window

    positions = blocks + window - 1
    articles = np.empty(len(owners), np.int32)
    for place in range(positions):
        first, last = (settings.articles * end // positions for end in (place, place + 1))
        pushes = np.flatnonzero(position == place).astype(np.int32)
        slots = np.resize(np.arange(first, last, dtype=np.int32), len(pushes))
        random.shuffle(slots)
        articles[pushes] = slots
    for place in range(positions):
        pushes = np.flatnonzero(position == place).astype(np.int32)
        _part_repeats(articles, pushes, owners, starts, random)
    return Design.of_pushes(articles, owners, (settings.articles, users))


@compiled
def _has(articles: Any, starts: Any, user: int, article: int, but: int) -> bool:
    for push in range(starts[user], starts[user + 1]):
        if push != but and articles[push] == article:
            return True
    return False


@compiled
def _part_repeats(articles: Any, pushes: Any, owners: Any, starts: Any, random: Any) -> None:
    """Swap each push that repeats an article with another, which keeps all degrees and sizes."""
    for push in pushes:
        user, article = owners[push], articles[push]
        if not _has(articles, starts, user, article, push):
            continue
        for _ in range(SWAP_TRIES):
            other = pushes[int(random.random() * len(pushes))]
            if not _has(articles, starts, user, articles[other], -1) and not _has(
                articles, starts, owners[other], article, -1
            ):
                articles[push], articles[other] = articles[other], article
                break


def design_pushes(spark: SparkSession, settings: DesignSettings) -> DataFrame:
    """The design's `article` and `user` numbers, drawn in one task."""

    def draw(_: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        design = draw_design(settings, np.random.default_rng(settings.seed))
        articles = np.repeat(np.arange(design.articles, dtype=np.int32), design.sizes)
        table = pa.table({"article": articles, "user": design.members})
        yield from table.to_batches(BATCH_ROWS)

    return spark.range(1, numPartitions=1).mapInArrow(draw, "article int, user int")
