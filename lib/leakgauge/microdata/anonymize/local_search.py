"""The search that puts the rows of one block in classes that lose little. It works on arrays alone.

`forming.py` forms the classes from those that `candidates.py` finds, and a thorough search then
forms parts of them anew. The result is not proved to be the best.
"""

from __future__ import annotations

import numpy as np

from leakgauge.arrays import Counts, Flags, Reals
from leakgauge.microdata.anonymize.forming import SearchEffort, form_classes
from leakgauge.microdata.anonymize.recoding_problem import Assignment, RecodingProblem

QUICK = SearchEffort(trees=8, steps=10, warm_up_rounds=2, rounds=10, share=0.45)
THOROUGH = SearchEffort(trees=16, steps=20, warm_up_rounds=4, rounds=28, share=0.2)
REWORK = SearchEffort(trees=12, steps=20, warm_up_rounds=1, rounds=7, share=0.4)
NEIGHBOURS = 40  # classes that are formed again together
# Reworking stops when it has handled each kind this often on average, or this many kinds in all.
REWORK_PASSES, MAX_REWORKED = 15, 250_000
MIN_REGRET = 0.05  # as a share of a row's loss, so that any row that loses something may be drawn


def assign_rows(
    problem: RecodingProblem, counts: Counts, is_thorough: bool, seed: int
) -> Assignment:
    """Put the rows in classes. `counts` has each kind's rows, which together meet the target.

    The thorough search has more rounds, and then reworks its classes. On the Adult table, the quick
    one loses 5% more.
    """
    random = np.random.default_rng(seed)
    assignment, prices = form_classes(problem, counts, THOROUGH if is_thorough else QUICK, random)
    return _reworked(problem, assignment, prices, random) if is_thorough else assignment


def _reworked(
    problem: RecodingProblem, assignment: Assignment, prices: Reals, random: np.random.Generator
) -> Assignment:
    """Again and again, take apart the classes around one row, and form them anew.

    The new classes are kept unless they lose more. The row is drawn by its regret: how much more it
    loses than its price.
    """
    budget = min(REWORK_PASSES * len(prices), MAX_REWORKED)
    losses = assignment.row_losses(problem)
    nodes, savings = problem.nodes.T.copy(), problem.savings().T
    while budget > 0 and losses.any():
        regrets = np.maximum(losses - prices[assignment.kinds], 0) + MIN_REGRET * losses
        centre = random.choice(assignment.kinds, p=regrets / regrets.sum())
        likeness = np.zeros(assignment.classes.max() + 1)
        shared = nodes == nodes[centre]
        np.maximum.at(likeness, assignment.classes, (shared @ savings[centre])[assignment.kinds])
        nearest = np.argsort(-likeness, kind="stable")[:NEIGHBOURS]
        is_near = np.isin(assignment.classes, nearest, kind="table")

        kinds, places = np.unique(assignment.kinds[is_near], return_inverse=True)
        part = problem.among(kinds)
        counts = np.bincount(places, assignment.rows[is_near])
        reformed, _ = form_classes(part, counts.astype(np.int64), REWORK, random)
        reformed_losses = reformed.row_losses(part)
        if reformed_losses @ reformed.rows <= losses[is_near] @ assignment.rows[is_near]:
            reformed = Assignment(
                reformed.classes + len(likeness), kinds[reformed.kinds], reformed.rows
            )
            assignment = _replaced(assignment, is_near, reformed)
            losses = np.append(losses[~is_near], reformed_losses)
        budget -= len(kinds)
    return assignment


def _replaced(assignment: Assignment, is_gone: Flags, reformed: Assignment) -> Assignment:
    """Swap some entries for new ones, and close the gaps in the classes' numbers."""
    classes, kinds, rows = (
        np.append(old[~is_gone], new) for old, new in zip(assignment, reformed, strict=True)
    )
    return Assignment((np.bincount(classes) > 0).cumsum()[classes] - 1, kinds, rows)
