"""Prices on rows, which tell the classes that fit together from those that only look cheap.

This is a Lagrangian relaxation of the rule that each row lies in exactly one class. A class is
wanted if its rows' prices exceed their loss in it. A row's price rises while no class wants it,
and falls while several do.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from leakgauge.compiling import compiled
from leakgauge.microdata.anonymize.local.problem import (
    NO_VALUE,
    NOBODY,
    Candidates,
    Codes,
    Counts,
    Problem,
    Reals,
)

MOMENTUM = 0.6
FAR_EVERY = 4  # steps, between two looks at a class that is far from being wanted
MOST_DEMAND = 4.0  # times a kind's rows, that count toward one fall in its price


@compiled
def adjust_prices(
    problem: Problem,
    candidates: Candidates,
    left: Counts,
    prices: Reals,
    ceilings: Reals,
    steps: Reals,
    usual_price: float,
) -> tuple[Reals, Reals]:
    """Move the prices by each step in turn, as a share of their size.

    Returns how often each class was wanted, later steps counting more, and its last profit.
    """
    wanted, profits = np.zeros(len(candidates.losses)), np.zeros(len(candidates.losses))
    taken, is_seen = np.zeros(candidates.members.shape[1], np.int64), np.zeros(len(left), np.bool_)
    demand, trend, weights = np.zeros(len(left)), np.zeros(len(left)), 0.0
    for number, step in enumerate(steps):
        weights += number + 1
        for at, loss in enumerate(candidates.losses):
            is_far = profits[at] < -2 * step * problem.k * (loss + usual_price)
            if is_far and number % FAR_EVERY:
                continue
            members = candidates.members[at]
            profits[at] = best_rows(problem, members, loss, left, prices, taken, is_seen)
            if profits[at] > 0:
                wanted[at] += number + 1
                for place, kind in enumerate(members):
                    demand[kind] += taken[place]
        for kind in range(len(left)):
            if left[kind]:
                unwanted = 1 - min(demand[kind] / left[kind], MOST_DEMAND)
                trend[kind] = MOMENTUM * trend[kind] + (1 - MOMENTUM) * unwanted
                moved = prices[kind] + step * trend[kind] * (abs(prices[kind]) + usual_price)
                prices[kind], demand[kind] = min(moved, ceilings[kind]), 0
    for at in range(len(wanted)):
        wanted[at] /= weights
    return wanted, profits


@compiled
def best_rows(
    problem: Problem,
    members: Codes,
    loss: float,
    left: Counts,
    prices: Reals,
    taken: Counts,
    is_seen: NDArray[np.bool_],
) -> float:
    """Fill `taken` with the rows that a class would have of each member, and return its profit.

    It takes all whose price exceeds its loss, and then the dearest that it still needs.
    """
    count = _dearest_first(members, left, prices)
    rows, profit = 0, 0.0
    for place in range(len(members)):
        is_gain = place < count and prices[members[place]] > loss
        taken[place] = left[members[place]] if is_gain else 0
        rows += taken[place]
    for column in range(len(problem.needs)):
        values, lacking = problem.secrets[column], problem.needs[column]
        for is_taken in (True, False):
            for place in range(count):
                value = values[members[place]]
                is_new = value != NO_VALUE and not is_seen[value]
                if lacking and is_new and (taken[place] > 0) == is_taken:
                    is_seen[value], lacking = True, lacking - 1
                    if not is_taken:
                        taken[place], rows = 1, rows + 1
        for place in range(count):
            is_seen[values[members[place]]] = False
        if lacking:
            return -np.inf
    for place in range(count):
        more = max(0, min(problem.k - rows, left[members[place]] - taken[place]))
        taken[place], rows = taken[place] + more, rows + more
        profit += taken[place] * (prices[members[place]] - loss)
    return profit if rows >= problem.k else -np.inf


@compiled
def _dearest_first(members: Codes, left: Counts, prices: Reals) -> int:
    """Sort the members that have rows left, and forget the others. Returns how many remain."""
    count = 0
    for at in range(len(members)):
        kind = members[at]
        if kind == NOBODY:
            break
        members[at] = NOBODY
        if left[kind]:
            place = count
            while place and prices[members[place - 1]] < prices[kind]:
                members[place], place = members[place - 1], place - 1
            members[place], count = kind, count + 1
    return count
