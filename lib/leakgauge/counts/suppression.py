"""Complementary suppression: hiding further counts, until no hidden one follows from the others.

Each count is a sum over some classes of people. A hidden count is *pinned* if it is the same for
all numbers of holders, whole or not, that give the published counts. The attacker is taken to know
that no number is negative, and that a hidden count is at least 1, since zeros are never hidden.

A *move* is a change to the classes' numbers that keeps those limits. A count is not pinned if some
move changes it and no published count. So to free a pinned count is to choose a move, and to hide
all that it changes. While the problem is small, an integer program chooses the moves of all counts
that were ever pinned together, as Fischetti and Salazar (2000) do, which gives nearly the fewest
hidden counts. Past that, linear programs add moves one after another.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import ceil
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.optimize import LinearConstraint, linprog, milp

from leakgauge.arrays import Counts, Flags, Reals

# Sizes are in entries: one for each count and each class in it.
MAX_WHOLE_ENTRIES = 1_500  # of a problem for an integer program
MAX_MOVE_ENTRIES = 2_400  # of all the moves that it chooses together
MAX_ENTRIES = 2_000_000  # past it, all the counts of one class in each small count are hidden
# The same is done past so many counts of several classes, if a class lies in more counts than one
# table of three columns has. A linear program would then take many minutes.
MAX_TANGLED_TOTALS, TANGLED_COUNTS = 10_000, 8
REPAIR_ENTRIES = 3_000_000  # for all the linear programs that add moves
MAX_NODES = 50  # of a branch and bound. A limit on time would let the machine change the result.
OPTIMALITY_GAP = 0.03
SIZE_COST = 0.1  # how much more it costs to hide the count of the most people than of the fewest
TOLERANCE = 1e-6

Places = NDArray[np.intp]


def counts_to_hide(
    members: Any, holders: Counts, people: Counts, level: float, sums: Sequence[Places] = ()
) -> Flags:
    """The counts above 0 and under the level, and those that would give them away.

    `members` is a matrix of counts by classes. Each class has so many `people`, of whom so many
    `holders` are counted. Each of the `sums` lists some counts and their total, if any are known:
    they change only how quickly a good answer is found.
    """
    members = sparse.csr_array(members, dtype=float)
    counts = members @ holders
    is_small, is_filled = (counts > 0) & (counts < level), counts > 0
    if not is_small.any():
        return np.asarray(is_small)
    is_free = ~is_filled @ members == 0  # a published zero fixes all its classes
    ranks = np.unique((members @ people)[is_filled], return_inverse=True)[1]
    places = np.cumsum(is_filled) - 1
    problem = _Problem(
        members[is_filled][:, is_free],
        holders[is_free] > 0,
        counts[is_filled] > 1,
        1 + SIZE_COST * ranks / max(1, ranks.max()),
        [places[own[is_filled[own]]] for own in sums if is_filled[own].any()],
    )
    is_hidden = np.zeros(len(counts), bool)
    is_hidden[is_filled] = problem.protect(is_small[is_filled])
    return is_hidden


@dataclass(frozen=True, eq=False)
class _Problem:
    """The counts that are not 0, and the classes that no zero fixes."""

    members: Any
    class_may_fall: Flags
    count_may_fall: Flags
    costs: Reals  # of hiding each count
    sums: Sequence[Places]

    def protect(self, is_small: Flags) -> Flags:
        entries = self.members.nnz
        is_tangled = entries > TANGLED_COUNTS * self.members.shape[1]
        totals = np.count_nonzero(np.diff(self.members.indptr) > 1)
        if entries > MAX_ENTRIES or (is_tangled and totals > MAX_TANGLED_TOTALS):
            return self._with_totals(is_small)
        targets: list[int] = []
        hidden, is_whole = self._without_lone_counts(is_small), entries <= MAX_WHOLE_ENTRIES
        if is_whole:
            hidden = self._fewest(is_small, targets, hidden)
        pinned = self._pinned(hidden, is_small)
        while is_whole and pinned.any() and (len(targets) + 1) * entries <= MAX_MOVE_ENTRIES:
            targets.append(int(pinned.argmax()))
            hidden = self._fewest(is_small, targets, hidden)
            pinned = self._pinned(hidden, is_small)
            if pinned[targets].any():  # the program was stopped without an answer
                break
        rounds = max(1, REPAIR_ENTRIES // entries // 4)
        while pinned.any():
            batch = np.flatnonzero(pinned)[: ceil(pinned.sum() / max(1, rounds))]
            hidden, rounds = hidden | self._cheapest_move(hidden, batch), rounds - 1
            pinned[batch] = False
            pinned = self._pinned(hidden, pinned)
        # A further count that is pinned itself protects nothing.
        return np.asarray(hidden & ~self._pinned(hidden, hidden & ~is_small))

    def _with_totals(self, is_small: Flags) -> Flags:
        """The move that adds one holder to one class of each small count."""
        raised = np.zeros(self.members.shape[1])
        raised[self.members.indices[self.members.indptr[:-1][is_small]]] = 1
        return np.asarray(self.members @ raised > 0)

    @cached_property
    def _terms(self) -> Any:
        """A matrix of sums by counts."""
        starts = np.cumsum([0, *map(len, self.sums)])
        entries = np.ones(starts[-1]), np.concatenate([starts[:0], *self.sums]), starts
        return sparse.csr_array(entries, (len(self.sums), len(self.costs)))

    def _without_lone_counts(self, is_small: Flags) -> Flags:
        """Give each lone hidden count of a sum a partner, which leaves the fewest sums with one."""
        hidden, sums_of = is_small.copy(), sparse.csr_array(self._terms.T)
        in_sums = self._terms @ hidden
        while len(lone := np.flatnonzero(in_sums == 1)):
            for number in (each for each in lone.tolist() if in_sums[each] == 1):
                partners = self.sums[number][~hidden[self.sums[number]]]
                theirs = sums_of[partners]
                already = in_sums[theirs.indices]
                added = np.add.reduceat((already == 0) * 1 - (already == 1), theirs.indptr[:-1])
                best = (added + self.costs[partners]).argmin()
                hidden[partners[best]] = True
                in_sums[theirs[[best]].indices] += 1
        return hidden

    @property
    def _class_limits(self) -> Reals:
        return np.where(self.class_may_fall, -np.inf, 0)

    def _pinned(self, hidden: Flags, asked: Flags) -> Flags:
        """Which of the asked counts no move changes.

        If no move raises a random weighted sum of them, and none lowers it, none changes any. The
        sum counts each change only up to 1, so that one move frees as many counts as it can.
        """
        classes, each = self.members.shape[1], sparse.eye_array(len(hidden), format="csc")
        pinned, random = asked.copy(), np.random.default_rng(0)
        while pinned.any():
            weights, before = random.uniform(1, 2, len(pinned)), pinned.sum()
            weights[self.count_may_fall] *= random.choice([-1, 1], self.count_may_fall.sum())
            for sign in (1, -1):
                # The unknowns are the move, the changes that count, and those that do not.
                is_loose = hidden & ~(pinned & self.count_may_fall)
                least = -1.0 * self.count_may_fall[pinned]
                least_loose = np.where(self.count_may_fall[is_loose], -np.inf, 0)
                move = _solve(
                    np.pad(-sign * weights[pinned], (classes, is_loose.sum())),
                    sparse.hstack([self.members, -each[:, pinned], -each[:, is_loose]]),
                    np.concatenate([self._class_limits, least, least_loose]),
                    np.pad(np.ones(len(least)), (classes, is_loose.sum()), constant_values=np.inf),
                )
                pinned &= np.abs(self.members @ move[:classes]) < TOLERANCE
                if not pinned.any():
                    break
            if pinned.sum() == before:
                break
        return pinned

    def _cheapest_move(self, hidden: Flags, raised: Places) -> Flags:
        """The counts changed by a move that raises these, and changes published ones least.

        The unknowns are the move, and by how much each count rises and falls.
        """
        counts, classes = self.members.shape
        each, costs = sparse.eye_array(counts), self.costs * ~hidden + TOLERANCE**0.5
        is_raised = np.isin(np.arange(counts), raised)
        most_fall = np.where(self.count_may_fall & ~is_raised, np.inf, 0)
        move = _solve(
            np.concatenate([np.zeros(classes), costs, costs]),
            sparse.hstack([self.members, -each, each]),
            np.concatenate([self._class_limits, is_raised, np.zeros(counts)]),
            np.concatenate([np.full(classes + counts, np.inf), most_fall]),
        )
        return np.asarray(np.abs(self.members @ move[:classes]) > TOLERANCE)

    def _fewest(self, is_small: Flags, targets: Sequence[int], otherwise: Flags) -> Flags:
        """The cheapest counts to hide so that each target has a move, and no sum hides just one.

        The unknowns come in blocks: whether each count is hidden, whether each sum has a hidden
        count, and for each target its move and whether that raises it.
        """
        (counts, classes), sums = self.members.shape, len(self.sums)
        each, rows = sparse.eye_array(counts, format="csr"), []
        in_sum, terms = self._terms.tocoo().row, each[self._terms.indices]  # of each term of a sum
        of_sum = sparse.eye_array(sums, format="csr")

        def require(blocks: dict[int, Any], least: Any, most: Any) -> None:
            height = next(iter(blocks.values())).shape[0]
            widths = [counts, sums, *[classes, 1] * len(targets)]
            row = (blocks.get(at, sparse.csr_array((height, n))) for at, n in enumerate(widths))
            rows.append(LinearConstraint(sparse.hstack(list(row)), least, most))

        require({0: terms, 1: -of_sum[in_sum]}, -np.inf, 0)
        require({0: self._terms, 1: -2 * of_sum}, 0, np.inf)
        for number, target in enumerate(targets):
            move, rises = 2 + 2 * number, 3 + 2 * number
            require({0: -each, move: self.members}, -np.inf, 0)
            require(
                {0: sparse.diags_array(1.0 * self.count_may_fall), move: self.members}, 0, np.inf
            )
            require({move: self.members[[target]], rises: sparse.csr_array([[-2.0]])}, -1, -1)
        least: list[Any] = [is_small, np.zeros(sums), *[self._class_limits, [0]] * len(targets)]
        most = [np.ones(counts + sums), *[np.full(classes, np.inf), np.ones(1)] * len(targets)]
        solution = milp(
            np.pad(self.costs * ~is_small, (0, sums + (classes + 1) * len(targets))),
            integrality=1,
            bounds=(np.concatenate(least), np.concatenate(most)),
            constraints=rows,
            options={"node_limit": MAX_NODES, "mip_rel_gap": OPTIMALITY_GAP},
        )
        return otherwise if solution.x is None else solution.x[:counts] > 0.5


def _solve(costs: Reals, equations: Any, least: Reals, most: Reals) -> Reals:
    """The cheapest unknowns within these limits whose product with the equations is 0."""
    zeros, limits = np.zeros(equations.shape[0]), np.column_stack([least, most])
    solution = linprog(costs, A_eq=equations, b_eq=zeros, bounds=limits, method="highs-ipm")
    if not solution.success:
        raise RuntimeError(f"a linear program on the hidden counts failed: {solution.message}")
    return np.asarray(solution.x)
