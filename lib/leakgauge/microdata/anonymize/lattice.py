"""The search for the best single level of each key, by branch and bound.

A combination loses what its levels lose on every row, and a penalty: the rest of the information in
the rows that it must drop. Finer levels drop those rows too, so their penalty is at least as large.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from leakgauge.microdata.anonymize.local.problem import Counts

AT_ONCE = 24  # combinations that are counted in one pass over the table

Levels = NDArray[np.intp]  # by combination and key


@dataclass(frozen=True)
class Best:
    levels: list[int]
    loss: int
    least_loss: int  # that any combination could have; equal to `loss` if the search finished
    counted: int  # combinations


def search(losses: Sequence[Counts], penalties_of: Callable[[Levels], Counts], most: int) -> Best:
    """`losses` has each key's at each level. The coarsest levels together must drop no row."""
    plain = reduce(np.add.outer, losses)
    penalties, is_counted = np.zeros_like(plain), np.zeros(plain.shape, bool)
    best, random = tuple(size - 1 for size in plain.shape), np.random.default_rng(0)
    loss, counted = plain[best], 0
    while True:
        bounds = plain + penalties
        is_open = (bounds < loss) & ~is_counted
        if not is_open.any() or counted >= most:
            least = bounds[is_open].min(initial=loss)
            return Best(list(map(int, best)), int(loss), int(least), counted)
        chosen = _choose(is_open, best, random)
        for levels, penalty in zip(map(tuple, chosen), penalties_of(chosen), strict=True):
            finer = penalties[tuple(slice(level + 1) for level in levels)]
            np.maximum(finer, penalty, out=finer)
            is_counted[levels] = True
            if plain[levels] + penalty < loss:
                best, loss = levels, plain[levels] + penalty
        counted += len(chosen)


def _choose(is_open: NDArray[np.bool_], best: Sequence[int], random: np.random.Generator) -> Levels:
    """Open combinations: some beside the best one, and the others at random."""
    steps = np.vstack([np.zeros(len(best), int), np.eye(len(best), dtype=int)])
    beside = (best + steps[:, None] - steps).reshape(-1, len(best))
    near = np.unique(np.ravel_multi_index(beside.T, is_open.shape, mode="clip"))
    near = random.permutation(near[is_open.flat[near]])[: AT_ONCE // 3]
    every = np.flatnonzero(is_open)
    places = np.union1d(near, random.choice(every, min(len(every), AT_ONCE - len(near)), False))
    return np.transpose(np.unravel_index(places, is_open.shape))
