"""Forming classes in rounds: find candidates, adjust the rows' prices, and keep the most wanted."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from leakgauge.compiling import compiled
from leakgauge.microdata.anonymize.local.candidates import find_candidates, united
from leakgauge.microdata.anonymize.local.prices import adjust_prices, best_rows
from leakgauge.microdata.anonymize.local.problem import (
    Assignment,
    Candidates,
    Codes,
    Counts,
    Problem,
    Reals,
)

STEPS = (0.1, 0.02)  # of the prices, at the start and the end of a round
LEAST_PRICE = 0.01  # that counts as usual
LEAST_WANTED = 0.1  # share of a round's steps, for a class to be formed
LAST_ROUNDS = 3  # in which all the wanted classes are formed
# Shares of a class's loss that its rows' prices may leave uncovered:
SHORT_IF_FORMED, SHORT_IF_KEPT = 0.03, 0.15
NO_CLASS = -1


@dataclass(frozen=True)
class Effort:
    trees: int  # in a round
    steps: int  # in a round
    first_rounds: int  # which only settle the prices
    rounds: int
    share: float  # of the wanted classes, that one round forms


class _Rows(NamedTuple):
    """For each kind. A formed class has only the rows that it needs, and is open to more."""

    left: Counts
    prices: Reals
    homes: Counts  # the cheapest formed class that it fits
    ceilings: Reals  # its loss there


def form_classes(
    problem: Problem, counts: Counts, effort: Effort, random: np.random.Generator
) -> tuple[Assignment, Reals]:
    """Put every row in a class. Also gives the prices from before any choice was made."""
    kinds = len(counts)
    pool, least = find_candidates(problem, counts, np.zeros(kinds), effort.trees, random)
    rows = _Rows(counts.copy(), least, np.full(kinds, NO_CLASS), np.full(kinds, np.inf))
    usual_price, steps = max(least.mean(), LEAST_PRICE), np.geomspace(*STEPS, effort.steps)
    by_node = np.argsort(problem.nodes, axis=None, kind="stable") % kinds
    starts = np.append(0, np.bincount(problem.nodes.ravel()).cumsum())
    first_prices, entries = least, np.empty((0, 3), np.int64)  # a class, a kind, and its rows

    def form(chosen: Candidates, most: int) -> Counts:
        new = np.empty((chosen.members.size, 3), np.int64)
        number = entries[-1, 0] + 1 if len(entries) else 0
        filled = _form(problem, chosen, number, number + most, rows, by_node, starts, new)
        return np.concatenate([entries, new[:filled]])

    entries = form(united(pool.take(np.flatnonzero(pool.losses == 0))), kinds)
    for number in range(-effort.first_rounds, effort.rounds):
        if rows.left.sum() < problem.k or not rows.ceilings[rows.left > 0].any():
            break
        found, _ = find_candidates(problem, rows.left, rows.prices, effort.trees, random)
        pool = united(found, pool)
        wanted, profits = adjust_prices(
            problem, pool, rows.left, rows.prices, rows.ceilings, steps, usual_price
        )
        if number < 0:
            first_prices = rows.prices.copy()
        else:
            order = np.argsort(-wanted, kind="stable")[: np.sum(wanted > LEAST_WANTED)]
            is_last = number >= effort.rounds - LAST_ROUNDS
            most = len(order) if is_last else 1 + int(effort.share * wanted.sum())
            entries = form(pool.take(order), most)
        is_near = profits > -SHORT_IF_KEPT * problem.k * pool.losses
        pool = pool.take(np.flatnonzero(is_near | (wanted > 0)))
    return _with_the_rest(problem, entries, rows), first_prices


@compiled
def _form(
    problem: Problem,
    pool: Candidates,
    number: int,
    last: int,
    rows: _Rows,
    by_node: Counts,
    starts: Counts,
    entries: Counts,
) -> int:
    """Form those classes that still pay, from `number` to `last`. Returns the `entries` filled."""
    taken, is_seen = np.zeros(pool.members.shape[1], np.int64), np.zeros(len(rows.left), np.bool_)
    filled = 0
    for at, loss in enumerate(pool.losses):
        members = pool.members[at]
        profit = best_rows(problem, members, loss, rows.left, rows.prices, taken, is_seen)
        if number == last or profit < -SHORT_IF_FORMED * problem.k * loss:
            continue
        best_rows(problem, members, np.inf, rows.left, rows.prices, taken, is_seen)
        for place, kind in enumerate(members):
            if taken[place]:
                rows.left[kind] -= taken[place]
                entries[filled, 0], entries[filled, 1] = number, kind
                entries[filled, 2], filled = taken[place], filled + 1
        _offer(problem, pool.layers[at], members[0], loss, number, rows, by_node, starts)
        number += 1
    return filled


@compiled
def _offer(
    problem: Problem,
    layers: Codes,
    member: int,
    loss: float,
    number: int,
    rows: _Rows,
    by_node: Counts,
    starts: Counts,
) -> None:
    """Make a new class the home of the kinds that fit it and have none as cheap."""
    rarest = problem.nodes[layers[0], member]
    for layer in layers:
        node = problem.nodes[layer, member]
        if starts[node + 1] - starts[node] < starts[rarest + 1] - starts[rarest]:
            rarest = node
    for kind in by_node[starts[rarest] : starts[rarest + 1]]:
        if rows.left[kind] and loss < rows.ceilings[kind]:
            for layer in layers:
                if problem.nodes[layer, kind] != problem.nodes[layer, member]:
                    break
            else:
                rows.homes[kind], rows.ceilings[kind] = number, loss
                rows.prices[kind] = min(rows.prices[kind], loss)


def _with_the_rest(problem: Problem, entries: Counts, rows: _Rows) -> Assignment:
    """Rows that no class needed go to their homes. Any without one widen a class to fit them."""
    rest = np.flatnonzero(rows.left)
    if not len(entries):
        return Assignment(np.zeros_like(rest), rest, rows.left[rest])
    entries = np.concatenate([entries, np.stack([rows.homes[rest], rest, rows.left[rest]], 1)])
    homeless = np.flatnonzero(entries[:, 0] == NO_CLASS)
    if len(homeless):
        placed = Assignment(*entries[entries[:, 0] != NO_CLASS].T)
        entries[homeless, 0] = _widen_classes(problem, placed, entries[homeless, 1:])
    return Assignment(*entries.T)


def _widen_classes(problem: Problem, placed: Assignment, homeless: Counts) -> list[int]:
    """For each kind and its rows in turn, the class in which they add the least loss."""
    sizes, shared = np.bincount(placed.classes, placed.rows), placed.shared_layers(problem).T
    members = placed.kinds[np.unique(placed.classes, return_index=True)[1]]
    nodes, savings = problem.nodes.T[members], problem.savings().T[members] * shared
    chosen = []
    for kind, count in homeless:
        widened = savings * (nodes == problem.nodes[:, kind])
        best = int(np.argmax((sizes + count) * widened.sum(1) - sizes * savings.sum(1)))
        savings[best], sizes[best] = widened[best], sizes[best] + count
        chosen.append(best)
    return chosen
