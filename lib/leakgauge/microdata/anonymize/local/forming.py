"""Forming classes in rounds: find candidates, adjust the rows' prices, and form the most wanted.

A class is formed with only the rows that it needs, and stays open to more. Rows that are left at
the end join the open class in which they lose least.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from leakgauge.compiling import compiled
from leakgauge.microdata.anonymize.local.candidates import distinct_candidates, find_candidates
from leakgauge.microdata.anonymize.local.prices import adjust_prices, best_rows
from leakgauge.microdata.anonymize.local.problem import (
    Assignment,
    CandidateClasses,
    RecodingProblem,
)
from leakgauge.microdata.arrays import Codes, Counts, Reals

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

    # Rows that can form a class without any loss do so at once.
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
