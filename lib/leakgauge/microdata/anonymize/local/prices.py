"""Choosing among overlapping candidate classes, by putting a price on each row.

Many candidates lose little but need the same rows, and each row can lie in only one class. This is
a Lagrangian relaxation of that rule. A candidate earns the price of each row that it takes, and
pays the row's information loss. It is wanted if that leaves a profit. A row's price rises while no
candidate wants it, and falls while several do.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from leakgauge.compiling import compiled
from leakgauge.microdata.anonymize.local.problem import (
    NO_MEMBER,
    NO_VALUE,
    CandidateClasses,
    RecodingProblem,
)
from leakgauge.microdata.arrays import Codes, Counts, Reals

MOMENTUM = 0.6
FAR_EVERY = 4  # a candidate that is far from a profit is looked at only once in so many steps
MAX_DEMAND = 4.0  # demand above this multiple of a kind's rows lowers its price no faster


@compiled
def adjust_prices(
    problem: RecodingProblem,
    candidates: CandidateClasses,
    left: Counts,
    prices: Reals,
    ceilings: Reals,
    steps: Reals,
    usual_price: float,
) -> tuple[Reals, Reals]:
    """Move the prices by each step in turn, as a share of their size.

    Returns how often each class was wanted, later steps counting more, and its last profit.
    """
    wanted = np.zeros(len(candidates.losses))
    profits = np.zeros(len(candidates.losses))
    taken = np.zeros(candidates.members.shape[1], np.int64)
    is_seen = np.zeros(len(left), np.bool_)
    demand = np.zeros(len(left))
    trend = np.zeros(len(left))
    weights = 0.0
    for number, step in enumerate(steps):
        weights += number + 1
        for index, loss in enumerate(candidates.losses):
            is_far = profits[index] < -2 * step * problem.k * (loss + usual_price)
            if is_far and number % FAR_EVERY:
                continue
            members = candidates.members[index]
            profits[index] = best_rows(problem, members, loss, left, prices, taken, is_seen)
            if profits[index] > 0:
                wanted[index] += number + 1
                for place, kind in enumerate(members):
                    demand[kind] += taken[place]
        for kind in range(len(left)):
            if left[kind]:
                unwanted = 1 - min(demand[kind] / left[kind], MAX_DEMAND)
                trend[kind] = MOMENTUM * trend[kind] + (1 - MOMENTUM) * unwanted
                moved = prices[kind] + step * trend[kind] * (abs(prices[kind]) + usual_price)
                prices[kind], demand[kind] = min(moved, ceilings[kind]), 0
    for index in range(len(wanted)):
        wanted[index] /= weights
    return wanted, profits


@compiled
def best_rows(
    problem: RecodingProblem,
    members: Codes,
    loss: float,
    left: Counts,
    prices: Reals,
    taken: Counts,
    is_seen: NDArray[np.bool_],
) -> float:
    """Fill `taken` with the rows that a candidate would take of each member, and return its profit.

    It takes all the rows whose price exceeds its loss, and then the highest-priced ones that it
    still needs to meet the target. The profit is minus infinity if it cannot meet the target.
    """
    count = _sort_by_price(members, left, prices)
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
def _sort_by_price(members: Codes, left: Counts, prices: Reals) -> int:
    """Sort the members that have rows left by falling price, drop the rest, and count them."""
    count = 0
    for index in range(len(members)):
        kind = members[index]
        if kind == NO_MEMBER:
            break
        members[index] = NO_MEMBER
        if left[kind]:
            place = count
            while place and prices[members[place - 1]] < prices[kind]:
                members[place], place = members[place - 1], place - 1
            members[place], count = kind, count + 1
    return count
