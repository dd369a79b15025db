"""Forming classes from candidates, by putting a price on each row.

It runs in rounds. Each round finds candidates, adjusts the prices, and forms the most wanted
candidates. A class is formed with only the rows that it needs, and stays open to more. Rows that
are left at the end join the open class in which they lose least.

Many candidates lose little but need the same rows, and each row can lie in only one class. The
prices are a Lagrangian relaxation of that rule, which works like an auction. A candidate earns the
price of each row that it takes, and pays the row's information loss. It is wanted if that leaves a
profit. A row's price rises while no candidate wants it, and falls while several do.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from leakgauge.arrays import Codes, Counts, Flags, Reals
from leakgauge.compiling import compiled
from leakgauge.microdata.anonymize.candidates import (
    NO_MEMBER,
    CandidateClasses,
    distinct_candidates,
    find_candidates,
)
from leakgauge.microdata.anonymize.recoding_problem import NO_VALUE, Assignment, RecodingProblem

STEPS = (0.1, 0.02)  # by which the prices move, at the start and at the end of a round
MIN_USUAL_PRICE = 0.01  # so that prices of 0 can still move
MIN_WANTED = 0.1  # the share of a round's steps in which a candidate must be wanted to be formed
LAST_ROUNDS = 3  # in which all the wanted classes are formed
# The share of a candidate's loss that its rows' prices may leave uncovered, for it to be formed,
# and for it to be kept for the next round.
MAX_SHORTFALL_TO_FORM, MAX_SHORTFALL_TO_KEEP = 0.03, 0.15
NO_CLASS = -1


@dataclass(frozen=True)
class SearchEffort:
    trees: int  # in a round
    steps: int  # in a round
    warm_up_rounds: int  # which only settle the prices
    rounds: int
    share: float  # of the wanted classes, that one round forms


class _KindState(NamedTuple):
    """What changes during the search. Each array has an entry for each kind."""

    left: Counts  # its rows that are in no class yet
    prices: Reals
    best_classes: Counts  # of the formed classes that it fits, the one in which it loses least
    ceilings: Reals  # its loss there, above which its price cannot rise


def form_classes(
    problem: RecodingProblem, counts: Counts, effort: SearchEffort, random: np.random.Generator
) -> tuple[Assignment, Reals]:
    """Put every row in a class. Also returns the prices as they were after the warm-up rounds."""
    kinds = len(counts)
    pool, least_losses = find_candidates(problem, counts, np.zeros(kinds), effort.trees, random)
    state = _KindState(
        counts.copy(), least_losses, np.full(kinds, NO_CLASS), np.full(kinds, np.inf)
    )
    usual_price = max(least_losses.mean(), MIN_USUAL_PRICE)
    steps = np.geomspace(*STEPS, effort.steps)
    # The kinds under node n are by_node[starts[n] : starts[n + 1]].
    by_node = np.argsort(problem.nodes, axis=None, kind="stable") % kinds
    starts = np.append(0, np.bincount(problem.nodes.ravel()).cumsum())
    first_prices = least_losses
    entries = np.empty((0, 3), np.int64)  # a class, a kind, and its rows

    def form(chosen: CandidateClasses, most: int) -> Counts:
        new = np.empty((chosen.members.size, 3), np.int64)
        number = entries[-1, 0] + 1 if len(entries) else 0
        filled = _form(problem, chosen, number, number + most, state, by_node, starts, new)
        return np.concatenate([entries, new[:filled]])

    # Rows that can form a class without any loss do so at once. But where some keys weigh more,
    # such rows may have to give up the other keys, to hide a row that would lose one of those.
    if problem.losses.max() <= 1:
        entries = form(distinct_candidates(pool.take(np.flatnonzero(pool.losses == 0))), kinds)
    for number in range(-effort.warm_up_rounds, effort.rounds):
        if state.left.sum() < problem.k or not state.ceilings[state.left > 0].any():
            break
        candidates, _ = find_candidates(problem, state.left, state.prices, effort.trees, random)
        pool = distinct_candidates(candidates, pool)
        wanted, profits = adjust_prices(
            problem, pool, state.left, state.prices, state.ceilings, steps, usual_price
        )
        if number < 0:
            first_prices = state.prices.copy()
        else:
            order = np.argsort(-wanted, kind="stable")[: np.sum(wanted > MIN_WANTED)]
            is_last = number >= effort.rounds - LAST_ROUNDS
            most = len(order) if is_last else 1 + int(effort.share * wanted.sum())
            entries = form(pool.take(order), most)
        is_near = profits > -MAX_SHORTFALL_TO_KEEP * problem.k * pool.losses
        pool = pool.take(np.flatnonzero(is_near | (wanted > 0)))
    return _assign_the_rest(problem, entries, state), first_prices


@compiled
def _form(
    problem: RecodingProblem,
    pool: CandidateClasses,
    number: int,
    last: int,
    state: _KindState,
    by_node: Counts,
    starts: Counts,
    entries: Counts,
) -> int:
    """Form the candidates whose rows' prices still about cover their loss, in the pool's order.

    The new classes are numbered from `number`, and stop before `last`. Returns how many `entries`
    were filled.
    """
    taken = np.zeros(pool.members.shape[1], np.int64)
    is_seen = np.zeros(len(state.left), np.bool_)
    filled = 0
    for index, loss in enumerate(pool.losses):
        members = pool.members[index]
        profit = best_rows(problem, members, loss, state.left, state.prices, taken, is_seen)
        if number == last or profit < -MAX_SHORTFALL_TO_FORM * problem.k * loss:
            continue
        best_rows(problem, members, np.inf, state.left, state.prices, taken, is_seen)
        for place, kind in enumerate(members):
            if taken[place]:
                state.left[kind] -= taken[place]
                entries[filled, 0], entries[filled, 1] = number, kind
                entries[filled, 2], filled = taken[place], filled + 1
        _offer_class(problem, pool.layers[index], members[0], loss, number, state, by_node, starts)
        number += 1
    return filled


@compiled
def _offer_class(
    problem: RecodingProblem,
    layers: Codes,
    member: int,
    loss: float,
    number: int,
    state: _KindState,
    by_node: Counts,
    starts: Counts,
) -> None:
    """Make a new class the best one of each kind that fits it and loses less there than before."""
    rarest = problem.nodes[layers[0], member]
    for layer in layers:
        node = problem.nodes[layer, member]
        if starts[node + 1] - starts[node] < starts[rarest + 1] - starts[rarest]:
            rarest = node
    for kind in by_node[starts[rarest] : starts[rarest + 1]]:
        if state.left[kind] and loss < state.ceilings[kind]:
            for layer in layers:
                if problem.nodes[layer, kind] != problem.nodes[layer, member]:
                    break
            else:
                state.best_classes[kind], state.ceilings[kind] = number, loss
                state.prices[kind] = min(state.prices[kind], loss)


def _assign_the_rest(problem: RecodingProblem, entries: Counts, state: _KindState) -> Assignment:
    """Put the rows that are left in their best classes. Rows that fit none widen a class."""
    rest = np.flatnonzero(state.left)
    if not len(entries):
        return Assignment(np.zeros_like(rest), rest, state.left[rest])
    entries = np.concatenate(
        [entries, np.stack([state.best_classes[rest], rest, state.left[rest]], 1)]
    )
    unplaced = np.flatnonzero(entries[:, 0] == NO_CLASS)
    if len(unplaced):
        placed = Assignment(*entries[entries[:, 0] != NO_CLASS].T)
        entries[unplaced, 0] = _widen_classes(problem, placed, entries[unplaced, 1:])
    return Assignment(*entries.T)


def _widen_classes(problem: RecodingProblem, placed: Assignment, unplaced: Counts) -> list[int]:
    """For each unplaced kind and its rows in turn, the class to which they add the least loss."""
    sizes = np.bincount(placed.classes, placed.rows)
    shared = placed.shared_layers(problem).T
    members = placed.kinds[np.unique(placed.classes, return_index=True)[1]]
    nodes = problem.nodes.T[members]
    savings = problem.savings().T[members] * shared
    chosen = []
    for kind, count in unplaced:
        widened = savings * (nodes == problem.nodes[:, kind])
        best = int(np.argmax((sizes + count) * widened.sum(1) - sizes * savings.sum(1)))
        savings[best], sizes[best] = widened[best], sizes[best] + count
        chosen.append(best)
    return chosen


# Adjusting the prices. This shares a file with `_form`, which calls `best_rows`, because numba
# would keep a cached function whose callee had changed in another file.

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
    is_seen: Flags,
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
