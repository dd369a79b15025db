"""The job `design`: drawing a random push design with given degrees, spatially coupled or not."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from leakgauge.compiling import compiled
from leakgauge.counts.decoding.problem import Design
from leakgauge.counts.settings import DesignSettings
from leakgauge.counts.theory import Degrees, optimal_beta, threshold_beta, threshold_rate
from leakgauge.outcome import Outcome, Run

SWAP_TRIES = 1_000  # for each push that gives a user the same article a second time
BATCH_ROWS = 1 << 20


def run(settings: DesignSettings, run: Run) -> Outcome:
    pushes = design_pushes(run.workspace.spark, settings)
    counts = run.workspace.stage(
        "draw design",
        lambda: (run.result / "pushes").write_table(pushes, F.count("*").alias("pushes")),
    )
    users, beta, rate = settings.degrees, settings.articles / settings.users, settings.rate
    limit = threshold_rate(users, Degrees.around(max(1, users.mean / beta)))
    figures = {
        "counts": {"users": settings.users, "articles": settings.articles, **counts},
        "beta": beta,
        "user_degrees": {"degrees": users.degrees.tolist(), "edge_shares": users.shares.tolist()},
        "threshold_rate": limit,
        "threshold_beta": threshold_beta(users, rate) if rate else None,
        "optimal_beta": optimal_beta(rate) if rate else None,
    }
    lines = [
        f"Generated {counts['pushes']:,} pushes of {settings.articles:,} articles to "
        f"{settings.users:,} users, which is {beta:.4g} articles per user (β).",
        "In theory, plain deduction from the exact counts of such a design (without coupling) "
        f"finds every user's value if up to {limit:.2%} of users have the value 1.",
    ]
    return Outcome(figures, lines=lines, is_generated=True)


def draw_design(settings: DesignSettings, random: np.random.Generator) -> Design:
    """A random design whose audiences are of near-equal size, and have no user twice.

    In a coupled design the users form a chain of blocks, and the articles a chain of positions.
    Block b spreads its pushes evenly over the articles at positions b to b + window - 1. The ends
    of the chain then have smaller audiences, so decoding starts there and moves inward.
    """
    users, degrees, (blocks, window) = settings.users, settings.degrees, settings.blocks_and_window
    users_by_degree = np.diff(np.rint(np.cumsum([0, *degrees.node_shares]) * users)).astype(int)
    user_degrees = random.permutation(np.repeat(degrees.degrees, users_by_degree))
    starts = np.concatenate([[0], np.cumsum(user_degrees)])
    push_users = np.repeat(np.arange(users, dtype=np.int32), user_degrees)
    block = (np.arange(users) * blocks // users).astype(np.int32)
    position = block[push_users] + np.arange(len(push_users), dtype=np.int32) % window

    positions = blocks + window - 1
    articles = np.empty(len(push_users), np.int32)
    for place in range(positions):
        first, last = (settings.articles * end // positions for end in (place, place + 1))
        pushes = np.flatnonzero(position == place).astype(np.int32)
        slots = np.resize(np.arange(first, last, dtype=np.int32), len(pushes))
        random.shuffle(slots)
        articles[pushes] = slots
    for place in range(positions):
        pushes = np.flatnonzero(position == place).astype(np.int32)
        _swap_away_repeats(articles, pushes, push_users, starts, random)
    return Design.of_pushes(articles, push_users, (settings.articles, users))


@compiled
def _has_article(articles: Any, starts: Any, user: int, article: int, ignored_push: int) -> bool:
    """Whether any push but one gives this user this article. To leave out none, pass -1."""
    for push in range(starts[user], starts[user + 1]):
        if push != ignored_push and articles[push] == article:
            return True
    return False


@compiled
def _swap_away_repeats(
    articles: Any, pushes: Any, push_users: Any, starts: Any, random: Any
) -> None:
    """Where a user got an article twice, swap articles with another push. No degree changes."""
    for push in pushes:
        user, article = push_users[push], articles[push]
        if not _has_article(articles, starts, user, article, push):
            continue
        for _ in range(SWAP_TRIES):
            other = pushes[int(random.random() * len(pushes))]
            if _has_article(articles, starts, user, articles[other], -1):
                continue
            if not _has_article(articles, starts, push_users[other], article, -1):
                articles[push], articles[other] = articles[other], article
                break


def design_pushes(spark: SparkSession, settings: DesignSettings) -> DataFrame:
    """The design's `article` and `user` numbers as text, drawn in one task."""

    def draw(_: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        design = draw_design(settings, np.random.default_rng(settings.seed))
        articles = np.repeat(np.arange(design.articles, dtype=np.int32), design.sizes)
        table = pa.table({"article": articles, "user": design.members})
        yield from table.to_batches(BATCH_ROWS)

    pushes = spark.range(1, numPartitions=1).mapInArrow(draw, "article int, user int")
    return pushes.select(*(pushes[name].cast("string") for name in pushes.columns))
