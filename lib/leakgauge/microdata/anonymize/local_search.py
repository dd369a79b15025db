"""The search that puts the rows of one block in classes that lose little. It works on arrays alone.

It runs in rounds. Each round finds candidate classes in random trees, adjusts a price for each row,
and forms the most wanted candidates. The result is not proved to be the best.

Many candidates lose little but need the same rows, and each row can lie in only one class. The
prices are a Lagrangian relaxation of that rule, which works like an auction. A candidate earns the
price of each row that it takes, and pays the row's information loss. It is wanted if that leaves a
profit. A row's price rises while no candidate wants it, and falls while several do.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from leakgauge.arrays import Codes, Counts, Flags, Reals
from leakgauge.compiling import compiled

NO_VALUE = -1  # the code of a missing secret
NO_MEMBER = -1  # pads a list of members


class RecodingProblem(NamedTuple):
    """One block's rows and their target, as arrays.

    Rows that are equal in their keys and secrets are one kind. A layer is one level of one key. The
    layers are numbered through all the keys, and each key's run from its coarsest level to the
    exact one.
    """

    nodes: Codes  # by layer and kind: its node in the key's hierarchy
    losses: Reals  # of each node
    first_layers: Codes  # each key's first layer, and then the number of layers
    secrets: Codes  # by column and kind, numbered from 0
    needs: Counts  # the distinct values of each such column that a class must have
    k: int

    @property
    def keys(self) -> int:
        return len(self.first_layers) - 1

    def among(self, kinds: NDArray[np.integer]) -> Self:
        """The problem of only these kinds, with their nodes and secrets numbered afresh."""
        nodes, places = np.unique(self.nodes[:, kinds], return_inverse=True)
        secrets = np.empty((len(self.needs), len(kinds)), np.int32)
        for codes, values in zip(secrets, self.secrets[:, kinds], strict=True):
            codes[:] = np.where(values == NO_VALUE, NO_VALUE, pd.factorize(values)[0])
        numbered = np.ascontiguousarray(places.reshape(len(self.nodes), -1), np.int32)
        return self._replace(nodes=numbered, losses=self.losses[nodes], secrets=secrets)

    def savings(self) -> Reals:
        """By layer and kind: how much less a cell loses there than in the layer above."""
        savings = -np.diff(self.losses[self.nodes], axis=0, prepend=0)
        savings[self.first_layers[:-1]] = 0
        return savings

    def can_be_met(self, counts: Counts) -> bool:
        """Whether all its rows together would make a class."""
        distinct = [len(np.unique(values[values != NO_VALUE])) for values in self.secrets]
        return bool(counts.sum() >= self.k and np.all(distinct >= self.needs))


class CandidateClasses(NamedTuple):
    """Classes that could be formed. Each has a layer for each key, in which its members agree."""

    layers: Codes
    members: Codes  # some of the kinds that fit it, the highest-priced first
    losses: Reals  # of one of its rows
    names: NDArray[np.uint64]  # hashes, which are equal for equal classes

    def take(self, places: NDArray[np.intp]) -> CandidateClasses:
        return CandidateClasses(
            self.layers[places], self.members[places], self.losses[places], self.names[places]
        )


class Assignment(NamedTuple):
    """Which rows lie in which class. Each entry puts so many rows of one kind in one class.

    The classes are numbered from 0, without gaps.
    """

    classes: Counts
    kinds: Counts
    rows: Counts

    def shared_layers(self, problem: RecodingProblem) -> Flags:
        """By layer and class: whether all the class's rows have one node there."""
        order = np.argsort(self.classes, kind="stable")
        starts = np.flatnonzero(np.diff(self.classes[order], prepend=-1))
        nodes = problem.nodes[:, self.kinds[order]]
        lowest, highest = (end.reduceat(nodes, starts, axis=1) for end in (np.minimum, np.maximum))
        return np.asarray(lowest == highest)

    def written_nodes(self, problem: RecodingProblem) -> Codes:
        """By key and entry: the finest node that covers the entry's whole class."""
        first = problem.first_layers[:-1]
        shared = np.add.reduceat(self.shared_layers(problem), first, dtype=np.int32)
        layers = first[:, None] + shared - 1
        return np.asarray(problem.nodes[layers[:, self.classes], self.kinds])

    def row_losses(self, problem: RecodingProblem) -> Reals:
        """For each entry, the information loss of one of its rows."""
        return np.asarray(problem.losses[self.written_nodes(problem)].sum(axis=0))


@dataclass(frozen=True)
class SearchEffort:
    trees: int  # in a round
    steps: int  # in a round
    warm_up_rounds: int  # which only settle the prices
    rounds: int
    share: float  # of the wanted classes, that one round forms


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


# Forming classes. A class is formed with only the rows that it needs, and stays open to more. Rows
# that are left at the end join the open class in which they lose least.

STEPS = (0.1, 0.02)  # by which the prices move, at the start and at the end of a round
MIN_USUAL_PRICE = 0.01  # so that prices of 0 can still move
MIN_WANTED = 0.1  # the share of a round's steps in which a candidate must be wanted to be formed
LAST_ROUNDS = 3  # in which all the wanted classes are formed
# The share of a candidate's loss that its rows' prices may leave uncovered, for it to be formed,
# and for it to be kept for the next round.
MAX_SHORTFALL_TO_FORM, MAX_SHORTFALL_TO_KEEP = 0.03, 0.15
NO_CLASS = -1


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


# Finding candidates. A tree starts with all rows in one branch, at the coarsest layer of every key.
# A branch is split by taking one key a layer finer, and each branch that meets the target is a
# candidate. The combinations of levels are never listed, so the work does not explode with the
# number of keys.

MAX_COMPARED = 24  # about so many kinds are looked at to choose the key that splits a branch
MIN_COVERED = 0.75  # a candidate is kept if its highest prices cover this share of their rows' loss
MAX_MEMBERS = 1 << 25  # in all the candidates that one search lists
NOISE_DRAWS = 131  # random numbers that a tree uses in turn, again and again
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def find_candidates(
    problem: RecodingProblem, left: Counts, prices: Reals, trees: int, random: np.random.Generator
) -> tuple[CandidateClasses, Reals]:
    """Candidates among the rows that are `left`, and the least loss that was seen for each kind."""
    kinds = np.flatnonzero(left)
    kinds = kinds[np.argsort(-prices[kinds], kind="stable")].astype(np.int32)
    width = min(len(left), 2 * problem.k) + 2 * int(problem.needs.sum())
    capacity = min(trees * len(kinds), MAX_MEMBERS // width) + 1
    candidates = CandidateClasses(
        np.empty((capacity, problem.keys), np.int32),
        np.empty((capacity, width), np.int32),
        np.empty(capacity),
        np.empty(capacity, np.uint64),
    )
    least_losses, count = np.full(len(left), float(problem.keys)), 0
    # Each tree weights the layers at random. With even weights it splits where that looks best, and
    # with uneven ones it puts off some layers to the very end.
    weights_by_tree = random.random((trees, len(problem.nodes))) ** random.uniform(0, 3, (trees, 1))
    noise = np.sqrt(random.random((trees, NOISE_DRAWS)))
    for layer_weights, tree_noise in zip(weights_by_tree, noise, strict=True):
        count = _grow_tree(
            problem,
            kinds.copy(),
            left,
            prices,
            layer_weights,
            tree_noise,
            least_losses,
            candidates,
            count,
        )
    return candidates.take(np.arange(count)), least_losses


def distinct_candidates(*sets: CandidateClasses) -> CandidateClasses:
    """All the candidates of these sets, each once and as the first set has it."""
    every = CandidateClasses._make(np.concatenate(field) for field in zip(*sets, strict=True))
    return every.take(np.unique(every.names, return_index=True)[1])


@compiled
def _grow_tree(
    problem: RecodingProblem,
    order: Codes,
    left: Counts,
    prices: Reals,
    layer_weights: Reals,
    noise: Reals,
    least_losses: Reals,
    candidates: CandidateClasses,
    count: int,
) -> int:
    """Grow one tree, add its branches after the first `count` candidates, and return the new count.

    A branch is a run of `order`, within which the kinds stay sorted by falling price. `runs` and
    `layers_of` are a stack of the branches that wait to be looked at.
    """
    keys = len(problem.first_layers) - 1
    runs = np.empty((len(order), 2), np.int32)
    layers_of = np.empty((len(order), keys), np.int32)
    runs[0, 0], runs[0, 1] = 0, len(order)
    for key in range(keys):
        layers_of[0, key] = problem.first_layers[key]
    layers = np.empty(keys, np.int32)
    spare = np.empty(len(order), np.int32)
    ends = np.zeros(len(problem.losses), np.int32)
    children = np.empty(len(order), np.int32)
    is_seen = np.zeros(len(left), np.bool_)
    waiting, drawn = 1, 0
    while waiting:
        waiting -= 1
        start = runs[waiting, 0]
        kinds = order[runs[waiting, 0] : runs[waiting, 1]]
        top_price = _mean_of_top_prices(problem, kinds, left, prices, is_seen)
        if np.isnan(top_price):
            continue
        _finest_layers(problem, layers_of[waiting], kinds, layers)
        loss, class_hash = 0.0, np.uint64(0)
        for key in range(keys):
            node = problem.nodes[layers[key], kinds[0]]
            loss += problem.losses[node]
            class_hash = (class_hash ^ class_hash >> np.uint64(29) ^ np.uint64(node)) * _MIXER
        for kind in kinds:
            least_losses[kind] = min(least_losses[kind], loss)
        if top_price >= MIN_COVERED * loss and count < len(candidates.members):
            for key in range(keys):
                candidates.layers[count, key] = layers[key]
            candidates.losses[count], candidates.names[count] = loss, class_hash
            _list_members(problem, kinds, candidates.members[count], is_seen)
            count += 1
        drawn = (drawn + keys + 1) % (len(noise) - keys)
        key = _key_to_split_by(problem, kinds, layers, layer_weights, noise[drawn:])
        if key < 0:
            continue
        layers[key] += 1
        for child in range(_split_branch(problem.nodes[layers[key]], kinds, ends, children, spare)):
            first, rows = children[child - 1] if child else 0, 0
            for index in range(first, min(first + problem.k, children[child])):
                rows += left[kinds[index]]
            if rows >= problem.k:  # most are too small, and need no further look
                runs[waiting, 0], runs[waiting, 1] = start + first, start + children[child]
                for key in range(keys):
                    layers_of[waiting, key] = layers[key]
                waiting += 1
    return count


@compiled
def _finest_layers(problem: RecodingProblem, shared: Codes, kinds: Codes, finest: Codes) -> None:
    """Fill `finest` with each key's finest layer in which all the kinds have the same node.

    They are known to agree in the `shared` layers.
    """
    for key, layer in enumerate(shared):
        is_shared = True
        while is_shared and layer + 1 < problem.first_layers[key + 1]:
            for kind in kinds:
                if problem.nodes[layer + 1, kind] != problem.nodes[layer + 1, kinds[0]]:
                    is_shared = False
                    break
            if is_shared:
                layer += 1
        finest[key] = layer


@compiled
def _mean_of_top_prices(
    problem: RecodingProblem, kinds: Codes, left: Counts, prices: Reals, is_seen: Flags
) -> float:
    """The mean price of the k highest-priced rows, or NaN if these kinds cannot form a class."""
    rows, total = 0, 0.0
    for kind in kinds:
        taken = min(left[kind], problem.k - rows)
        rows, total = rows + taken, total + taken * prices[kind]
        if rows == problem.k:
            break
    if rows < problem.k:
        return np.nan
    for column in range(len(problem.needs)):
        values, distinct, looked = problem.secrets[column], 0, 0
        while looked < len(kinds) and distinct < problem.needs[column]:
            value, looked = values[kinds[looked]], looked + 1
            if value != NO_VALUE and not is_seen[value]:
                is_seen[value], distinct = True, distinct + 1
        for kind in kinds[:looked]:
            is_seen[values[kind]] = False
        if distinct < problem.needs[column]:
            return np.nan
    return total / rows


@compiled
def _list_members(problem: RecodingProblem, kinds: Codes, members: Codes, is_seen: Flags) -> None:
    """Fill `members` with the highest-priced kinds, and then with those that add other secrets."""
    count = min(len(kinds), len(members) - 2 * problem.needs.sum())
    looked = count
    for index in range(len(members)):
        members[index] = kinds[index] if index < count else NO_MEMBER
    for column in range(len(problem.needs)):
        values, wanted = problem.secrets[column], 2 * problem.needs[column]
        for member in members[:count]:
            if values[member] != NO_VALUE and not is_seen[values[member]]:
                is_seen[values[member]], wanted = True, wanted - 1
        for kind in kinds[looked:]:
            if wanted <= 0:
                break
            if values[kind] != NO_VALUE and not is_seen[values[kind]]:
                is_seen[values[kind]], wanted = True, wanted - 1
                members[count], count = kind, count + 1
        for member in members[:count]:
            is_seen[values[member]] = False


@compiled
def _key_to_split_by(
    problem: RecodingProblem, kinds: Codes, layers: Codes, layer_weights: Reals, noise: Reals
) -> int:
    """The key to take a layer finer, or -1 if all are exact.

    One kind is drawn, likely a high-priced one. A key scores well if its next layer saves that kind
    much loss, and separates it from few others. The scores are then scaled at random.
    """
    chosen = kinds[int(noise[0] ** 2 * len(kinds))]
    step = 1 + len(kinds) // MAX_COMPARED
    best, best_score = -1, -1.0
    for key in range(len(layers)):
        if layers[key] + 1 < problem.first_layers[key + 1]:
            above = problem.nodes[layers[key]]
            below = problem.nodes[layers[key] + 1]
            compared = alike = 0
            for index in range(0, len(kinds), step):
                compared = compared + 1
                alike = alike + (below[kinds[index]] == below[chosen])
            saved = problem.losses[above[chosen]] - problem.losses[below[chosen]]
            score = saved * (alike + 1) / np.sqrt(compared - alike + 1)
            score *= layer_weights[layers[key]] * noise[key + 1]
            if score > best_score:
                best, best_score = key, score
    return best


@compiled
def _split_branch(nodes: Codes, kinds: Codes, ends: Codes, children: Codes, spare: Codes) -> int:
    """Sort the kinds by their nodes, stably, and return the number of runs of equal nodes.

    The runs' ends are put in `children`. `ends` is scratch space, which is zero before and after.
    """
    count = 0
    for index, kind in enumerate(kinds):
        if not ends[nodes[kind]]:
            children[count], count = nodes[kind], count + 1
        ends[nodes[kind]] += 1
        spare[index] = kind
    total = 0
    for node in children[:count]:
        ends[node], total = total, total + ends[node]
    for kind in spare[: len(kinds)]:
        kinds[ends[nodes[kind]]] = kind
        ends[nodes[kind]] += 1
    for child in range(count):
        node = children[child]
        children[child], ends[node] = ends[node], 0
    return count


# Adjusting the prices.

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
