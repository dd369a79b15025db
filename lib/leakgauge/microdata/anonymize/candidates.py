"""Finding the classes that the local search could form, in random trees.

A tree starts with all rows in one branch, at the coarsest layer of every key. A branch is split by
taking one key a layer finer, and each branch that meets the target is a candidate. The combinations
of levels are never listed, so the work does not explode with the number of keys.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from leakgauge.arrays import Codes, Counts, Flags, Reals
from leakgauge.compiling import compiled
from leakgauge.microdata.anonymize.recoding_problem import NO_VALUE, RecodingProblem

NO_MEMBER = -1  # pads a list of members
MAX_COMPARED = 24  # about so many kinds are looked at to choose the key that splits a branch
MIN_COVERED = 0.75  # a candidate is kept if its highest prices cover this share of their rows' loss
MAX_MEMBERS = 1 << 25  # in all the candidates that one search lists
NOISE_DRAWS = 131  # random numbers that a tree uses in turn, again and again
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class CandidateClasses(NamedTuple):
    """Classes that could be formed. Each has a layer for each key, in which its members agree."""

    layers: Codes
    members: Codes  # some of the kinds that fit it, the highest-priced first
    losses: Reals  # of one of its rows
    names: NDArray[np.uint64]  # hashes, which are equal for equal classes

    def take(self, places: NDArray[np.intp]) -> CandidateClasses:
        return CandidateClasses._make(field[places] for field in self)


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
    least_losses, count = np.full(len(left), problem.keys * max(1.0, problem.losses.max())), 0
    # Each tree weights the layers at random. With even weights it splits where that looks best, and
    # with uneven ones it puts off some layers to the very end.
    weights_by_tree = random.random((trees, len(problem.nodes))) ** random.uniform(0, 3, (trees, 1))
    noise = np.sqrt(random.random((trees, NOISE_DRAWS)))
    for weights, draws in zip(weights_by_tree, noise, strict=True):
        count = _grow_tree(
            problem, kinds.copy(), left, prices, weights, draws, least_losses, candidates, count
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
