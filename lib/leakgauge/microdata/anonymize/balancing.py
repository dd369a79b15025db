"""Forming classes whose secrets are mixed as in the whole table, so that the risk meets a limit.

It starts with one class of all rows, with every key suppressed, and splits classes for as long as
it can. A split takes one key a level finer. The parts that are large and mixed enough become
classes, and the others stay together. Rows with equal keys are never parted: a class that was
picked by its secrets would mislead analysts, and tell an attacker about those who were left out.

How far a class may stray is then searched for, so that an attacker who knows each person's class
gains just under the aim. This is stricter than the audit: for an answer that is not rare, it counts
every lift, even where chance explains it. It works on arrays alone.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from leakgauge.arrays import Codes, Counts, Flags, Integers, Reals
from leakgauge.microdata.anonymize.recoding_problem import NO_VALUE
from leakgauge.microdata.release.guessing import counts_in_views
from leakgauge.microdata.release.questions import Secret
from leakgauge.risk.tally import headroom

MIN_COMMON = 0.05  # the share of an answer, and of the others, from which every lift counts
MAX_STRAY = 4.0  # in the view `value`, by one class alone
SEARCH_STEPS = 5
ENTROPY_OFFSET = 0.3  # in nats; without it, a split that parts one small class would always win
_NO_SAVING = 1e-6  # the merit of a level that saves nothing, but leads to others


@dataclass(frozen=True, eq=False)
class Mix:
    """How the secrets lie in some rows. Any sum of rows of `amounts` describes a class.

    Its columns are the people and the rows; and then, for each of the secrets' answers, the rows
    that give it, that the baseline expects to, and that answer its question at all.
    """

    secrets: Sequence[Secret]
    amounts: Reals

    @classmethod
    def of(
        cls,
        secrets: Sequence[Secret],
        people: Reals,
        rows: Reals,
        held: Sequence[Reals],
        chances: Sequence[Reals],
    ) -> Mix:
        """`held` and `chances` have a matrix of rows by answers for each secret."""
        asked = [secret.asked(own) for secret, own in zip(secrets, held, strict=True)]
        expected = map(np.multiply, chances, asked)
        amounts = np.hstack([np.ones((len(rows), 1)), *held, *expected, *asked]) * rows[:, None]
        return cls(secrets, np.column_stack([people, amounts]))

    def sums(self, classes: Integers, rows: Integers | slice = slice(None)) -> Reals:
        members = sparse.csr_array((np.ones(len(classes)), (classes, np.arange(len(classes)))))
        return np.asarray(members @ self.amounts[rows])

    @cached_property
    def _overall(self) -> tuple[Reals, Flags, Reals]:
        """By answer: its variance under the baseline, whether it is common, and `picked_from`."""
        held, expected, asked = np.hsplit(self.amounts[:, 2:], 3)
        total = np.maximum(asked.sum(axis=0), 1e-9)
        chances, shares = expected / np.maximum(asked, 1e-9), held.sum(axis=0) / total
        picked = [[secret.picked_from] * secret.holds.shape[1] for secret in self.secrets]
        variances = (expected * (1 - chances)).sum(axis=0) / total
        is_common = np.minimum(shares, 1 - shares) >= MIN_COMMON
        return np.maximum(variances, 1e-9), is_common, np.concatenate([[], *picked])

    def lifts(self, sums: Reals, is_strict: bool = True) -> tuple[Reals, Reals]:
        """By class and answer: the lifts that count, and the shares that the baseline expects."""
        held, expected, asked = np.hsplit(sums[:, 2:], 3)
        shares, expected = (each / np.maximum(asked, 1e-9) for each in (held, expected))
        people = asked * sums[:, :1] / np.maximum(sums[:, 1:2], 1e-9)
        _, is_common, picked_from = self._overall
        counts = np.tile(is_common & is_strict, (len(sums), 1))
        rare = np.flatnonzero(~(is_common & is_strict))
        counts[:, rare] = counts_in_views(
            shares[:, rare], expected[:, rare], people[:, rare], picked_from[rare]
        )
        return (shares - expected) * counts, expected

    def is_within(self, sums: Reals, aim: float, stray: float) -> Flags:
        """Whether each class keeps the view `surest` within the aim, and strays little enough."""
        lifts, expected = self.lifts(sums)
        is_near = np.abs(lifts) <= 2 * stray * self._overall[0] + 1e-9
        return np.asarray(np.all(is_near & (lifts <= aim * headroom(expected) + 1e-9), axis=1))

    def value_gain(self, sums: Reals, is_strict: bool = True) -> float:
        """The view `value` for an attacker who knows these classes, at its worst answer."""
        asked = np.hsplit(sums[:, 2:], 3)[2]
        extra = self.lifts(sums, is_strict)[0] * asked
        moved = np.maximum(extra.clip(min=0).sum(axis=0), -extra.clip(max=0).sum(axis=0))
        most = np.maximum(asked.sum(axis=0) * self._overall[0], 1e-9)
        return float(np.max(moved / most, initial=0))

    def average_gain(self, sums: Reals) -> float:
        """The same for the view `average`."""
        held, expected, _ = np.hsplit(sums[:, 2:], 3)
        gains, first = [0.0], 0
        for question in (each for secret in self.secrets for each in secret.questions):
            own = slice(first, first := first + question.size)
            answers, guesses = held[:, own], expected[:, own].argmax(axis=1)
            blind = answers[np.arange(len(answers)), guesses].sum()
            gains.append((answers.max(axis=1).sum() - blind) / max(answers.sum() - blind, 1))
        return max(gains)


@dataclass(frozen=True, eq=False)
class BalancingProblem:
    nodes: Sequence[Codes]  # for each key: levels by rows, from the finest that may be written
    losses: Sequence[Reals]  # for each key: of each node
    mix: Mix
    k: int
    secrets: Codes  # by column and row, for those that need several values in a class
    needs: Counts

    def has_values(self, classes: Integers, rows: Integers, count: int) -> Flags:
        """Whether each of so many classes has the distinct values that it needs."""
        has_all = np.ones(count, bool)
        for values, need in zip(self.secrets[:, rows], self.needs, strict=True):
            width = int(values.max(initial=0)) + 1
            pairs = pd.unique((classes.astype(np.int64) * width + values)[values != NO_VALUE])
            has_all &= np.bincount(pairs // width, minlength=count) >= need
        return has_all


def balanced_nodes(problem: BalancingProblem, aim: float) -> Codes:
    """By key and row, the node to write, in the split within the aim that loses least."""
    low, high, sizes = aim / 4, MAX_STRAY, problem.mix.amounts[:, 1]
    best, least = np.array([nodes[-1] for nodes in problem.nodes]), np.inf
    for _ in range(SEARCH_STEPS if aim else 0):
        stray = np.sqrt(low * high)
        written, classes = _split_all(problem, aim, stray)
        sums = problem.mix.sums(classes)
        if max(problem.mix.value_gain(sums), problem.mix.average_gain(sums)) > aim:
            high = stray
            continue
        low = stray
        loss = sum(own[at] @ sizes for own, at in zip(problem.losses, written, strict=True))
        if loss < least:
            best, least = written, loss
    return best


def _split_all(problem: BalancingProblem, aim: float, stray: float) -> tuple[Codes, Integers]:
    """Split all classes side by side, in rounds. Returns the nodes, and each row's class."""
    count = len(problem.mix.amounts)
    levels = np.array([np.full(count, len(nodes) - 1) for nodes in problem.nodes])
    classes, rows = np.zeros(count, np.int64), np.arange(count)
    while len(rows):
        own = pd.factorize(classes[rows])[0]
        sums = problem.mix.sums(own, rows)
        best_merits, best_keys = np.zeros(len(sums)), np.zeros(len(sums), int)
        parts = np.full(len(rows), NO_VALUE)
        for key in range(len(levels)):
            merits, key_parts = _split(problem, key, levels[key, rows], rows, own, sums, aim, stray)
            is_better = merits > best_merits
            best_merits[is_better], best_keys[is_better] = merits[is_better], key
            parts = np.where(is_better[own], key_parts, parts)
        moves = parts != NO_VALUE
        keys = best_keys[own[moves]]
        levels[keys, rows[moves]] -= 1
        new_classes = pd.factorize(parts[moves] * len(levels) + keys)[0]
        classes[rows[moves]] = classes.max() + 1 + new_classes
        rows = rows[best_merits[own] > 0]
    written = [
        nodes[level, np.arange(count)] for nodes, level in zip(problem.nodes, levels, strict=True)
    ]
    return np.array(written), pd.factorize(classes)[0]


def _split(
    problem: BalancingProblem,
    key: int,
    levels: Integers,
    rows: Integers,
    classes: Integers,
    sums: Reals,
    aim: float,
    stray: float,
) -> tuple[Reals, Integers]:
    """Each class's merit if this key were a level finer, and the part that each row leaves for.

    The merit is the loss that it saves, divided by how finely it divides the rows.
    """

    def is_class(amounts: Reals) -> Flags:
        fits = amounts[:, 0] >= problem.k - 1e-9
        fits[fits] = problem.mix.is_within(amounts[fits], aim, stray)
        return np.asarray(fits)

    leaves_for, at = np.full(len(rows), NO_VALUE), np.flatnonzero(levels > 0)
    if not len(at):
        return np.zeros(len(sums)), leaves_for
    nodes, losses = problem.nodes[key], problem.losses[key]
    above, below = (nodes[levels[at] - step, rows[at]] for step in (0, 1))
    parts, names = pd.factorize(classes[at] * len(losses) + below)
    owners, part_sums = names // len(losses), problem.mix.sums(parts, rows[at])
    able = np.flatnonzero(is_class(part_sums) & problem.has_values(parts, rows[at], len(names)))

    # What stays must be a class too. Parts stay with it until it is, those first that even it out.
    staying = sums.copy()
    np.subtract.at(staying, owners[able], part_sums[able])
    extras = (
        np.subtract(*np.hsplit(each[:, 2:], 3)[:2])
        for each in (part_sums[able], staying[owners[able]])
    )
    likeness = np.einsum("ij,ij->i", *extras) / part_sums[able, 1]
    able = able[np.lexsort([part_sums[able, 1], np.round(likeness, 9), owners[able]])]
    firsts = np.searchsorted(owners[able], owners[able])
    before = part_sums[able].cumsum(axis=0) - part_sums[able]
    stays = staying[owners[able]] + before - before[firsts]
    is_enough = (stays[:, 1] < 0.5) | is_class(stays)
    enough_so_far = is_enough.cumsum()
    leaves = np.zeros(len(names), bool)
    leaves[able] = enough_so_far > (enough_so_far - is_enough)[firsts]

    rest = at[~leaves[parts]]
    has_rest = np.bincount(classes[rest], minlength=len(sums)) > 0
    leaves &= (~has_rest | problem.has_values(classes[rest], rows[rest], len(sums)))[owners]
    leaves_for[at] = np.where(leaves[parts], parts, NO_VALUE)

    savings = (losses[above] - losses[below] + _NO_SAVING) * problem.mix.amounts[rows[at], 1]
    saved = np.bincount(classes[at], savings * leaves[parts], len(sums)) / sums[:, 1]
    shares = part_sums[:, 1] / sums[owners, 1]
    left = (1 - np.bincount(owners, shares * leaves, len(sums))).clip(1e-12)
    spread = -np.bincount(owners, leaves * shares * np.log(shares), len(sums)) - left * np.log(left)
    return saved / (spread + ENTROPY_OFFSET), leaves_for
