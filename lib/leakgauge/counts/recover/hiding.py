"""Which articles' counts a release under `suppress` leaves blank."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from leakgauge.arrays import Flags, Integers
from leakgauge.counts.decoding.problem import Design
from leakgauge.counts.recover.log import (
    ArticleBlock,
    Mail,
    Part,
    PushLog,
    gathered,
    joined,
    replies,
    split,
)
from leakgauge.counts.suppression import counts_to_hide
from leakgauge.engines.engine import Engine

MAX_DRIVER_ARTICLES, MAX_DRIVER_PUSHES = 2_000, 2_000_000  # of a log that comes to the driver


def articles_to_hide(engine: Engine, log: PushLog, bits: Mail, level: float) -> Flags:
    """By their ids: those with small counts, and those that would give them away."""
    shape = log.shape
    if shape.articles > MAX_DRIVER_ARTICLES or shape.pushes > MAX_DRIVER_PUSHES:
        return _hide_in_blocks(engine, log, bits, level)

    def pushes(block: ArticleBlock, parts: list[Part]) -> Integers:
        held = joined(parts)[block.members] if parts else block.members
        articles = np.repeat(block.articles, np.diff(block.starts))
        return np.array([articles, block.users[block.members], held], np.int64)

    articles, members, held = np.hstack(engine.ask(pushes, log.articles, bits))
    _, firsts, members = np.unique(members, return_index=True, return_inverse=True)
    twins = Design.of_pushes(articles, members, (shape.articles, shape.users)).twins
    holders = np.bincount(twins.of_user, held[firsts]).astype(np.int64)
    return counts_to_hide(twins.merged.matrix, holders, twins.sizes, level)


def _hide_in_blocks(engine: Engine, log: PushLog, bits: Mail, level: float) -> Flags:
    """Choose one user of each small count, and hide all the counts of those users.

    Another bit for such a user would change each of their counts, and no published one. A user
    costs as many counts as are hidden only for their sake. Nobody in a count of 0 can be chosen,
    since zeros are published. A user with a 1 comes last, since a hidden 1 cannot fall to 0.
    """
    shape, keys = log.shape, log.articles.numbers()

    def send_costs(key: int, block: ArticleBlock, bits: list[Part]) -> Iterator[tuple[int, Part]]:
        if bits:
            counts = block.count(joined(bits).astype(float))
            costs = block.design.user_sums(np.where(counts, counts >= level, np.inf))
            yield from split(key, block.users, shape.block_users, costs)

    def add_up(key: int, parts: list[Part]) -> Iterator[tuple[int, Part]]:
        span = shape.user_span(key)
        return replies(key, parts, span, gathered(parts, 0, span))

    def choose(
        key: int, block: ArticleBlock, bits: list[Part], costs: list[Part]
    ) -> Iterator[tuple[int, Part]]:
        if bits:
            held = joined(bits).astype(float)
            counts, of_push = block.count(held), np.repeat(block.articles, block.design.sizes)
            order = np.lexsort(((joined(costs) + shape.articles * held)[block.members], of_push))
            chosen = block.members[order[block.starts[:-1][(counts > 0) & (counts < level)]]]
            times = np.bincount(chosen, minlength=len(held))
            yield from split(key, block.users, shape.block_users, times)

    def has_chosen_user(block: ArticleBlock, chosen: list[Part]) -> Flags:
        return block.count(joined(chosen)) > 0 if chosen else np.zeros(0, bool)

    costs = engine.send(add_up, keys, engine.send(send_costs, keys, log.articles, bits))
    chosen = engine.send(add_up, keys, engine.send(choose, keys, log.articles, bits, costs))
    is_hidden = np.zeros(shape.articles, bool)
    for key, of_block in enumerate(engine.ask(has_chosen_user, log.articles, chosen)):
        is_hidden[key :: shape.blocks] = of_block
    return is_hidden
