"""Counting an attack's right and wrong guesses, for the views `value` and `surest`.

A value's share is the fraction of people who hold it. A person's lift for a value is their
calibrated probability of holding it, minus its share. A lift divided by `headroom` is a gain, which
says how sure a guess is. Gains are counted in narrow bins, so that the counts of different parts of
the data can be added, and nobody has to sort all people.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

LEAST_HEADROOM = 0.5
BINS_PER_LOG_ODDS = 50
MIDDLE_BIN = 700  # leaves enough bins on either side for gains from 1e-6 to 1 - 1e-6


@dataclass(frozen=True, eq=False)
class Separation:
    """The counts that show how well one attack sets people apart."""

    # Numbers of people, indexed by [value, whether they hold it, whether they are flagged for it].
    flags: NDArray[np.float64]
    # A row for each bin of gains, the surest first: its people, the right guesses among them, and
    # the right guesses to expect by chance, which is the sum of the guessed values' shares.
    guesses: NDArray[np.float64]
    is_cross_calibrated: bool = False  # each half of the people was calibrated on the other half

    def __add__(self, other: Separation) -> Separation:
        return Separation(
            self.flags + other.flags, self.guesses + other.guesses, self.is_cross_calibrated
        )


def headroom(shares: Any) -> Any:
    """By how much a guess could beat these shares, which is the divisor in the view `surest`.

    The floor keeps "surely not among the 3% with the rare value" from counting as a full leak.
    """
    return np.maximum(1 - shares, LEAST_HEADROOM)


def count_lifts(lifts: NDArray[Any], truth: NDArray[np.bool_], shares: NDArray[Any]) -> Separation:
    """Count an attack's lifts against the truth. Both are matrices of people by values.

    A person is flagged for every value with a positive lift, since that rule gives the highest
    figure in the view `value`. For `surest`, each person's one guess is the value of largest gain.
    """
    flags = [
        [((truth == holds) & ((lifts > 0) == flagged)).sum(axis=0) for flagged in (False, True)]
        for holds in (False, True)
    ]
    gains = lifts / headroom(shares)
    people, guesses = np.arange(len(gains)), gains.argmax(axis=1)
    return Separation(
        np.array(flags, float).transpose(2, 0, 1),
        count_guesses(gains[people, guesses], truth[people, guesses], shares[guesses]),
    )


def count_guesses(
    gains: NDArray[Any], hits: NDArray[np.bool_], shares: NDArray[Any]
) -> NDArray[np.float64]:
    """Make `Separation.guesses` from each person's one guess: its gain, whether it is right, and
    the share of the value that was guessed."""
    clipped = gains.astype(float).clip(1e-6, 1 - 1e-6)
    bins = MIDDLE_BIN - np.rint(BINS_PER_LOG_ODDS * np.log(clipped / (1 - clipped))).astype(int)
    sums = [np.bincount(bins, weights, 2 * MIDDLE_BIN + 1) for weights in (None, hits, shares)]
    return np.column_stack(sums).astype(float)
