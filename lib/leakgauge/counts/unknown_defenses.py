"""What counts say whose defense is not stated, as when another tool made them.

An attacker is taken to know the tool. We learn what it does by setting its counts beside the true
ones, and pass on only rules that hold of whole kinds of count: which are exact, which multiple they
are rounded to, how large the noise is, and between which limits the hidden ones lie.
"""

from __future__ import annotations

from math import log, sqrt

import numpy as np
import pandas as pd

from leakgauge.arrays import Counts, Flags, Integers, Reals
from leakgauge.counts.mechanisms import CountEvidence

FALSE_RULE_CHANCE = 1e-4  # that some counts are taken for exact although they are right by luck
MOST_STAND_INS = 2  # numbers, such as -1 or 0, that a tool may write in place of a hidden count
LEAST_COUNTS = 15  # of one size in one table, to get a variance of their own
LEAST_VARIANCE = 0.05
SLOPES, SLOPE_DEVIATIONS = (0.3, 1.5), 6  # see `is_on_another_scale`


def read_counts(
    numbers: Reals, marks: Integers, exact: Counts, sizes: Counts, tables: Integers
) -> CountEvidence:
    """`numbers` has NaN for a hidden count, and `marks` tells apart what was written for those.

    A count without any row has the mark -1. `tables` has the table that each count lies in.
    """
    is_hidden, errors = np.isnan(numbers), numbers - exact
    is_exact = _exact_counts(numbers, exact, tables)
    stand_ins = np.unique(numbers[~is_hidden & (errors != 0)])
    if len(stand_ins) <= MOST_STAND_INS and is_exact.any():
        is_hidden |= np.isin(numbers, stand_ins)
        is_exact = ~is_hidden
    low, high = np.where(is_exact, exact, 0), np.where(is_exact, exact, sizes)

    is_noisy = ~is_hidden & ~is_exact
    if reach := _rounding(numbers[is_noisy], errors[is_noisy]):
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
    """Tools leave alone their large counts, or some tables, or their zeros."""
    is_shown, is_right = ~np.isnan(numbers), numbers == exact

    def unless_luck(chosen: Flags, least_luck: float = 0.0) -> Flags:
        others = is_shown & ~chosen
        luck = max(least_luck, (is_right[others].sum() + 1) / (others.sum() + 2))
        is_rule = not others.any() or chosen.sum() * log(luck) < log(FALSE_RULE_CHANCE)
        return chosen & bool(is_rule and is_right[chosen].all())

    def above_errors(among: Flags) -> Flags:
        return np.asarray(among & (numbers > numbers[among & ~is_right].max(initial=-np.inf)))

    found = unless_luck(above_errors(is_shown)) | unless_luck(numbers == 0, np.mean(exact == 0))
    for table in np.unique(tables):
        found |= unless_luck(above_errors(is_shown & (tables == table)))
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
    squares, sizes = (
        pd.Series(errors**2),
        np.sign(numbers) * np.ceil(np.log2(1 + np.abs(numbers)) / 2),
    )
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
