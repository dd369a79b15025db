"""Local recoding of one block: each class is generalised only as far as its own rows need."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from leakgauge.microdata.anonymize.local.forming import Effort, form_classes
from leakgauge.microdata.anonymize.local.problem import Assignment, Counts, Problem, Reals

QUICK = Effort(trees=8, steps=10, first_rounds=2, rounds=10, share=0.45)
THOROUGH = Effort(trees=16, steps=20, first_rounds=4, rounds=28, share=0.2)
AGAIN = Effort(trees=12, steps=20, first_rounds=1, rounds=7, share=0.4)
NEIGHBOURS = 40  # classes that are formed again together
PASSES, MOST_REWORKED = 15, 250_000  # kinds formed again: times the block's, and in all
LEAST_REGRET = 0.05  # of a row's loss, so that any row that loses something may be drawn


def recode(problem: Problem, counts: Counts, is_thorough: bool, seed: int) -> Assignment:
    """Classes for a problem that can be met, whose kinds have so many rows."""
    random = np.random.default_rng(seed)
    found, prices = form_classes(problem, counts, THOROUGH if is_thorough else QUICK, random)
    return _reworked(problem, found, prices, random) if is_thorough else found


def _reworked(
    problem: Problem, found: Assignment, prices: Reals, random: np.random.Generator
) -> Assignment:
    """Form the classes around one row again and again, and keep whatever loses no more.

    The row is likely one that loses more than its price.
    """
    budget, losses = min(PASSES * len(prices), MOST_REWORKED), found.row_losses(problem)
    nodes, savings = problem.nodes.T.copy(), problem.savings().T
    while budget > 0 and losses.any():
        regrets = np.maximum(losses - prices[found.kinds], 0) + LEAST_REGRET * losses
        centre = random.choice(found.kinds, p=regrets / regrets.sum())
        likeness, shared = np.zeros(found.classes.max() + 1), nodes == nodes[centre]
        np.maximum.at(likeness, found.classes, (shared @ savings[centre])[found.kinds])
        nearest = np.argsort(-likeness, kind="stable")[:NEIGHBOURS]
        is_near = np.isin(found.classes, nearest, kind="table")

        kinds, places = np.unique(found.kinds[is_near], return_inverse=True)
        part, counts = problem.among(kinds), np.bincount(places, found.rows[is_near])
        other, _ = form_classes(part, counts.astype(np.int64), AGAIN, random)
        other_losses = other.row_losses(part)
        if other_losses @ other.rows <= losses[is_near] @ found.rows[is_near]:
            other = Assignment(other.classes + len(likeness), kinds[other.kinds], other.rows)
            found = _replaced(found, is_near, other)
            losses = np.append(losses[~is_near], other_losses)
        budget -= len(kinds)
    return found


def _replaced(found: Assignment, is_gone: NDArray[np.bool_], other: Assignment) -> Assignment:
    classes, kinds, rows = (
        np.append(old[~is_gone], new) for old, new in zip(found, other, strict=True)
    )
    return Assignment((np.bincount(classes) > 0).cumsum()[classes] - 1, kinds, rows)
