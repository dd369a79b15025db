"""Finding classes that are worth forming, in random trees that part the rows key by key.

The combinations of levels are never listed, so the work does not explode with the keys.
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

MOST_COMPARED = 24  # kinds, in judging which key to part a branch by
NEAR = 0.75  # a class is kept if its dearest rows' prices cover this share of their loss
MOST_MEMBERS = 1 << 25  # of all the classes that one search lists
NOISE_DRAWS = 131  # random numbers that a tree uses in turn, again and again
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def find_candidates(
    problem: Problem, left: Counts, prices: Reals, trees: int, random: np.random.Generator
) -> tuple[Candidates, Reals]:
    """Classes among the rows that are left, and the least loss that was seen for each kind."""
    kinds = np.flatnonzero(left)
    kinds = kinds[np.argsort(-prices[kinds], kind="stable")].astype(np.int32)
    width = min(len(left), 2 * problem.k) + 2 * int(problem.needs.sum())
    room = min(trees * len(kinds), MOST_MEMBERS // width) + 1
    found = Candidates(
        np.empty((room, problem.keys), np.int32),
        np.empty((room, width), np.int32),
        np.empty(room),
        np.empty(room, np.uint64),
    )
    least, count = np.full(len(left), float(problem.keys)), 0
    # Some trees keep to the layers that look best, and others put off a few to the very end.
    likings = random.random((trees, len(problem.nodes))) ** random.uniform(0, 3, (trees, 1))
    noise = np.sqrt(random.random((trees, NOISE_DRAWS)))
    for liking, own in zip(likings, noise, strict=True):
        count = _grow_tree(problem, kinds.copy(), left, prices, liking, own, least, found, count)
    return found.take(np.arange(count)), least


def united(*sets: Candidates) -> Candidates:
    """Each class once, as the first set has it."""
    every = Candidates._make(np.concatenate(own) for own in zip(*sets, strict=True))
    return every.take(np.unique(every.names, return_index=True)[1])


@compiled
def _grow_tree(
    problem: Problem,
    order: Codes,
    left: Counts,
    prices: Reals,
    liking: Reals,
    noise: Reals,
    least: Reals,
    found: Candidates,
    count: int,
) -> int:
    """Add its branches to the `count` classes in `found`, and return the new count.

    A branch is a run of `order`, in which the dearest kinds stay first.
    """
    keys = len(problem.first_layers) - 1
    runs, layers_of = np.empty((len(order), 2), np.int32), np.empty((len(order), keys), np.int32)
    runs[0, 0], runs[0, 1] = 0, len(order)
    for key in range(keys):
        layers_of[0, key] = problem.first_layers[key]
    layers, spare = np.empty(keys, np.int32), np.empty(len(order), np.int32)
    ends, children = np.zeros(len(problem.losses), np.int32), np.empty(len(order), np.int32)
    is_seen = np.zeros(len(left), np.bool_)
    waiting, drawn = 1, 0
    while waiting:
        waiting -= 1
        start, kinds = runs[waiting, 0], order[runs[waiting, 0] : runs[waiting, 1]]
        worth = _worth_of_dearest(problem, kinds, left, prices, is_seen)
        if np.isnan(worth):
            continue
        _finest_layers(problem, layers_of[waiting], kinds, layers)
        loss, name = 0.0, np.uint64(0)
        for key in range(keys):
            node = problem.nodes[layers[key], kinds[0]]
            loss += problem.losses[node]
            name = (name ^ name >> np.uint64(29) ^ np.uint64(node)) * _MIXER
        for kind in kinds:
            least[kind] = min(least[kind], loss)
        if worth >= NEAR * loss and count < len(found.members):
            for key in range(keys):
                found.layers[count, key] = layers[key]
            found.losses[count], found.names[count] = loss, name
            _list_members(problem, kinds, found.members[count], is_seen)
            count += 1
        drawn = (drawn + keys + 1) % (len(noise) - keys)
        key = _key_to_part_by(problem, kinds, layers, liking, noise[drawn:])
        if key < 0:
            continue
        layers[key] += 1
        for child in range(_part(problem.nodes[layers[key]], kinds, ends, children, spare)):
            first, rows = children[child - 1] if child else 0, 0
            for at in range(first, min(first + problem.k, children[child])):
                rows += left[kinds[at]]
            if rows >= problem.k:  # most are too small, and need no further look
                runs[waiting, 0], runs[waiting, 1] = start + first, start + children[child]
                for key in range(keys):
                    layers_of[waiting, key] = layers[key]
                waiting += 1
    return count


@compiled
def _finest_layers(problem: Problem, shared: Codes, kinds: Codes, finest: Codes) -> None:
    """Fill in each key's last layer in which the kinds agree, as they do in its `shared` one."""
    for key, layer in enumerate(shared):
        is_shared = True
        while is_shared and layer + 1 < problem.first_layers[key + 1]:
            for kind in kinds:
                if problem.nodes[layer + 1, kind] != problem.nodes[layer + 1, kinds[0]]:
                    is_shared = False
                    break
            layer += is_shared
        finest[key] = layer


@compiled
def _worth_of_dearest(
    problem: Problem, kinds: Codes, left: Counts, prices: Reals, is_seen: NDArray[np.bool_]
) -> float:
    """The mean price of the k dearest rows, or NaN if these kinds cannot form a class."""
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
def _list_members(
    problem: Problem, kinds: Codes, members: Codes, is_seen: NDArray[np.bool_]
) -> None:
    """The dearest kinds, and then the dearest that bring other secrets."""
    count = min(len(kinds), len(members) - 2 * problem.needs.sum())
    looked = count
    for at in range(len(members)):
        members[at] = kinds[at] if at < count else NOBODY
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
def _key_to_part_by(
    problem: Problem, kinds: Codes, layers: Codes, liking: Reals, noise: Reals
) -> int:
    """Likely one whose next layer saves a random kind much loss, and parts it from few others."""
    chosen, step = kinds[int(noise[0] ** 2 * len(kinds))], 1 + len(kinds) // MOST_COMPARED
    best, best_score = -1, -1.0
    for key in range(len(layers)):
        if layers[key] + 1 < problem.first_layers[key + 1]:
            above, below = problem.nodes[layers[key]], problem.nodes[layers[key] + 1]
            compared = alike = 0
            for at in range(0, len(kinds), step):
                compared, alike = compared + 1, alike + (below[kinds[at]] == below[chosen])
            saved = problem.losses[above[chosen]] - problem.losses[below[chosen]]
            score = saved * (alike + 1) / np.sqrt(compared - alike + 1)
            score *= liking[layers[key]] * noise[key + 1]
            if score > best_score:
                best, best_score = key, score
    return best


@compiled
def _part(nodes: Codes, kinds: Codes, ends: Codes, children: Codes, spare: Codes) -> int:
    """Sort the kinds by their nodes, stably. Returns how many runs, whose ends are in `children`.

    `ends` is zero before and after.
    """
    count = 0
    for at, kind in enumerate(kinds):
        if not ends[nodes[kind]]:
            children[count], count = nodes[kind], count + 1
        ends[nodes[kind]] += 1
        spare[at] = kind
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
