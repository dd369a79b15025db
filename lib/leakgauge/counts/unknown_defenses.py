"""What counts say whose defense is not stated, as when another tool made them.

An attacker is taken to know the tool. We learn what it does by setting its counts beside the true
ones, and pass on only rules that hold of whole kinds of count: which are exact, which multiple they
are rounded to, how large the noise is, and between which limits the hidden ones lie.
"""

from __future__ import annotations

from dataclasses import dataclass
from math import sqrt

import numpy as np
import pandas as pd
from scipy.special import bdtrc, pdtr

from leakgauge.arrays import Counts, Flags, Integers, Reals
from leakgauge.counts.defenses import Defense
from leakgauge.counts.mechanisms import CountEvidence
from leakgauge.engines.hashing import hash_of

FALSE_RULE_CHANCE = 1e-4  # that some counts are taken for exact although they are right by luck
SMALL_RULE_CHANCE = 0.03  # the same for the smallest counts, which are few and matter most
MOSTLY_RIGHT = 0.75  # the share of some counts that must be right for an attacker to rely on them
SIZE_LIMITS = (3, 5, 10, 20, 50, 100, 1_000, np.inf)  # from or up to which counts may be exact
SMALL_ERROR = 3  # tools whose errors are no larger usually keep their zeros
MOST_STAND_INS = 2  # numbers, such as -1 or 0, that a tool may write in place of a hidden count
LEAST_COUNTS = 15  # of one size in one table, to get a variance of their own
LEAST_VARIANCE = 0.05
LEAST_REPEATS = 5  # of each step between two labels, on average, if it is the labels' own order
UNSORTED_SHARE = 0.1  # of the steps against an order that chance would give
SLOPES, SLOPE_DEVIATIONS = (0.3, 1.5), 6  # see `is_on_another_scale`


@dataclass(frozen=True, eq=False, kw_only=True)
class KnownAnswers(Defense):
    """Stands in for a defense, where the counts and what they say are known already."""

    evidence: CountEvidence

    def publish(self, counts: Integers, rows: int, random: np.random.Generator) -> Reals:
        return self.evidence.mean

    def read(self, published: Reals, sizes: Integers, rows: int) -> CountEvidence:
        return self.evidence


def read_counts(
    numbers: Reals,
    marks: Integers,
    exact: Counts,
    sizes: Counts,
    tables: Integers,
    fills_empty: bool = False,
) -> CountEvidence:
    """`numbers` has NaN for a hidden count, and `marks` tells apart what was written for those.

    A count without any row has the mark -1. `tables` has the table that each count lies in. The
    tool `fills_empty` cells if it gives some that hold nobody a count.
    """
    is_hidden, errors = np.isnan(numbers), numbers - exact
    is_exact = _exact_counts(numbers, exact, tables)
    wrong = numbers[~is_hidden & (errors != 0)]
    if len(np.unique(wrong)) <= min(MOST_STAND_INS, len(wrong) / 2) and is_exact.any():
        is_hidden |= np.isin(numbers, wrong)
        is_exact = ~is_hidden
    is_noisy = ~is_hidden & ~is_exact
    reach = _rounding(numbers[is_noisy], errors[is_noisy])

    # If no zero is wrong or lost, and rounding does not explain that, the tool keeps its zeros.
    may_keep = is_hidden.any() if reach else (np.abs(errors[is_noisy]) <= SMALL_ERROR).all()
    if may_keep and not fills_empty and ((numbers == 0) == (exact == 0))[~is_hidden].all():
        is_exact, is_noisy = is_exact | (numbers == 0), is_noisy & (numbers != 0)
    low, high = np.where(is_exact, exact, 0), np.where(is_exact, exact, sizes)
    if reach:
        low[is_noisy], high[is_noisy] = (numbers[is_noisy] + end for end in reach)
        is_noisy[:] = False
    least_shown = exact[~is_hidden & (numbers > 0) & (exact > 0)].min(initial=sizes.max() + 1)
    for mark in np.unique(marks[is_hidden]):
        own = is_hidden & (marks == mark)
        low[own] = exact[own].all()
        if exact[own].max() < least_shown:
            high[own] = (least_shown - 1) * exact[own].any()

    limits = CountEvidence.between(np.maximum(low, 0), np.minimum(high, sizes))
    if not is_noisy.any():
        return limits
    mean, variance = np.where(is_noisy, numbers, limits.mean), limits.variance.copy()
    variance[is_noisy] = _variances(numbers[is_noisy], errors[is_noisy], tables[is_noisy])
    precision = is_noisy / np.maximum(variance, LEAST_VARIANCE)

    def likelihood(places: Integers, counts: Integers) -> Reals:
        return np.asarray(-precision[places] * (counts - mean[places]) ** 2 / 2)

    return CountEvidence(limits.low, limits.high, mean, variance, likelihood)


def _exact_counts(numbers: Reals, exact: Counts, tables: Integers) -> Flags:
    """The right counts of any kind that is mostly right, and not by luck.

    A tool may leave alone its large or small counts, some tables, or its zeros. And if it swapped a
    few rows, or counted another day's, an attacker who takes the counts as exact is mostly right.
    """
    is_shown, is_right = ~np.isnan(numbers), np.rint(numbers) == exact

    def unless_luck(
        chosen: Flags, least_luck: float = 0.0, bar: float = FALSE_RULE_CHANCE
    ) -> Flags:
        others, right = is_shown & ~chosen & (numbers != 0), int(is_right[chosen].sum())
        luck = max(least_luck, (is_right[others].sum() + 1) / (others.sum() + 2))
        is_rule = bdtrc(right - 1, chosen.sum(), luck) < bar
        is_rule |= not (least_luck or others.any())
        return np.asarray(chosen & is_right & (is_rule and right >= MOSTLY_RIGHT * chosen.sum()))

    # Where nearly all counts are 0, any tool gets its zeros right.
    found = unless_luck(numbers == 0, np.mean(exact == 0))
    smallest = numbers < numbers[is_shown & ~is_right].min(initial=np.inf)
    if (numbers[smallest] > 0).any():
        found |= unless_luck(smallest, bar=SMALL_RULE_CHANCE)
    for among in [is_shown, *(is_shown & (tables == table) for table in np.unique(tables))]:
        highest_wrong = numbers[among & ~is_right].max(initial=-np.inf)
        found |= unless_luck(among & (numbers > highest_wrong))
        for limit in SIZE_LIMITS:
            small = unless_luck(among & (numbers > 0) & (numbers < limit))
            found |= small | (among & is_right & (numbers == 0) & small.any())
            found |= unless_luck(among & (numbers >= limit))
    return found


def _rounding(numbers: Reals, errors: Reals) -> tuple[int, int] | None:
    """If the numbers are rounded to a multiple: how far below and above them a count can lie."""
    if not errors.any() or (numbers % 1).any() or np.abs(numbers).max() >= 2**53:
        return None
    unit, largest = int(np.gcd.reduce(numbers.astype(np.int64))), np.abs(errors).max()
    if not largest < unit <= 5 * largest:
        return None
    if largest <= unit / 2:  # to the nearest, with halves going either way or only up
        return -(unit // 2), unit // 2 if (errors == -unit / 2).any() else (unit - 1) // 2
    return -(unit - 1) * bool((errors > 0).any()), (unit - 1) * bool((errors < 0).any())


def _variances(numbers: Reals, errors: Reals, tables: Integers) -> Reals:
    """The mean squared error of each table, or of its counts of about one size."""
    squares = pd.Series(errors**2)
    sizes = np.sign(numbers) * np.ceil(np.log2(1 + np.abs(numbers)) / 2)
    of_table, of_size = squares.groupby(tables), squares.groupby([tables, sizes])
    is_enough = of_size.transform("size") >= LEAST_COUNTS
    variances = np.where(is_enough, of_size.transform("mean"), of_table.transform("mean"))
    return np.asarray(np.maximum(variances, LEAST_VARIANCE))


def is_on_another_scale(numbers: Reals, exact: Counts) -> bool:
    """Whether the numbers clearly rise much more or less than the counts, as no defense does."""
    spread = exact - exact.mean() if len(exact) > 2 else np.zeros(0)
    if not spread.any() or not np.ptp(numbers):
        return False
    slope = float(spread @ numbers / (spread @ spread))
    deviation = np.std(numbers - slope * spread, ddof=2) / sqrt(spread @ spread)
    return not SLOPES[0] <= slope <= SLOPES[1] and bool(
        abs(slope - 1) > SLOPE_DEVIATIONS * deviation
    )


def are_parts(numbers: Reals, exact: Counts, labels: Integers) -> bool:
    """Whether rows that are labelled alike add up to their count, rather than each repeating it."""
    rows = pd.DataFrame({"number": np.nan_to_num(numbers), "exact": exact})
    cells = rows.groupby(hash_of(*labels.T))
    means, sums = cells.mean(), cells["number"].sum()
    is_repeated = cells.size() > 1
    as_parts = (sums - means["exact"])[is_repeated].abs().sum()
    as_copies = (means["number"] - means["exact"])[is_repeated].abs().sum()
    return bool(as_parts < as_copies / 2)


def order_tells(numbers: Reals, exact: Counts, labels: Integers) -> bool:
    """Whether some rows seem to be sorted by their true counts, where the numbers do not show that.

    `labels` are rows by columns, with the secret's last. Neighbouring rows are compared by which of
    those differ, since a file may be sorted within each area.
    """
    changes, rises = labels[:-1] != labels[1:], np.sign(np.diff(exact))
    shown = np.sign(np.diff(np.nan_to_num(numbers, nan=0.5)))
    is_asked = ~changes[
        :, [_is_in_order(labels, changes, at) for at in range(labels.shape[1])]
    ].any(axis=1)
    # Two random rows that look alike differ this often, and rise in half of those cases.
    rows = pd.DataFrame({"value": labels[:, -1], "number": numbers, "exact": exact})
    alike, equal = (
        rows.groupby(by, dropna=False)["exact"].transform("size")
        for by in (["value", "number"], list(rows))
    )
    chances = np.where(shown == 0, np.asarray(1 - equal / alike)[1:] / 2, 0)
    kinds = hash_of(*changes.T)
    for among in [is_asked, *(is_asked & (kinds == kind) for kind in np.unique(kinds))]:
        for way in (1, -1):
            # Steps the other way that chance would give: among equal numbers, or where noise swaps
            # two.
            expected = chances[among].sum() + np.sum(among & (shown == -way)) / 2
            against = np.sum(among & (rises == -way))
            is_rare = (
                against <= UNSORTED_SHARE * expected and pdtr(against, expected) < FALSE_RULE_CHANCE
            )
            if is_rare and (rises == way).any():
                return True
    return False


def _is_in_order(labels: Integers, changes: Flags, column: int) -> bool:
    """Whether this column alone often takes the same steps between rows, and never goes back."""
    is_alone = changes[:, column] & (changes.sum(axis=1) == 1)
    before, after = labels[:-1, column][is_alone], labels[1:, column][is_alone]
    steps = hash_of(before, after)
    is_repeated = 0 < LEAST_REPEATS * len(np.unique(steps)) <= len(steps)
    return bool(is_repeated and not np.isin(hash_of(after, before), steps).any())
