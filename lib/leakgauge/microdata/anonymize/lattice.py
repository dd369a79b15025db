"""The search for the best single level of each key, by branch and bound.

A combination's loss has two parts. Its levels lose some information on every row, which is known in
advance. Its penalty is the remaining information of the rows that it must drop, which takes a pass
over the table to count. Finer levels drop those rows too, so their penalty is at least as large,
and many combinations need never be counted.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from leakgauge.microdata.arrays import Counts

COMBINATIONS_PER_PASS = 24  # over the table

LevelCombinations = NDArray[np.intp]  # by combination and key


@dataclass(frozen=True)
class SearchResult:
    levels: list[int]
    loss: int
    least_loss: int  # no combination could lose less; it equals `loss` if the search finished
    counted: int  # combinations


def search(
    losses: Sequence[Counts], penalties_of: Callable[[LevelCombinations], Counts], most: int
) -> SearchResult:
    """Find the combination that loses least, counting the penalties of about `most` at most.

    `losses` has each key's loss at each of its levels. The coarsest levels together must drop no
    row.
    """
    level_losses = reduce(np.add.outer, losses)
    penalties = np.zeros_like(level_losses)
    is_counted = np.zeros(level_losses.shape, bool)
    best = tuple(size - 1 for size in level_losses.shape)
    random = np.random.default_rng(0)
    loss, counted = level_losses[best], 0
    while True:
        bounds = level_losses + penalties
        is_open = (bounds < loss) & ~is_counted
        if not is_open.any() or counted >= most:
            least = bounds[is_open].min(initial=loss)
            return SearchResult(list(map(int, best)), int(loss), int(least), counted)
        chosen = _choose(is_open, best, random)
        for levels, penalty in zip(map(tuple, chosen), penalties_of(chosen), strict=True):
            finer = penalties[tuple(slice(level + 1) for level in levels)]
            np.maximum(finer, penalty, out=finer)
            is_counted[levels] = True
            if level_losses[levels] + penalty < loss:
                best, loss = levels, level_losses[levels] + penalty
        counted += len(chosen)


def _choose(
    is_open: NDArray[np.bool_], best: Sequence[int], random: np.random.Generator
) -> LevelCombinations:
    """The next open combinations to count: some beside the best one, and the others at random."""
    steps = np.vstack([np.zeros(len(best), int), np.eye(len(best), dtype=int)])
    beside = (best + steps[:, None] - steps).reshape(-1, len(best))
    near = np.unique(np.ravel_multi_index(beside.T, is_open.shape, mode="clip"))
    near = random.permutation(near[is_open.flat[near]])[: COMBINATIONS_PER_PASS // 3]
    every = np.flatnonzero(is_open)
    places = np.union1d(
        near, random.choice(every, min(len(every), COMBINATIONS_PER_PASS - len(near)), False)
    )
    return np.transpose(np.unravel_index(places, is_open.shape))
