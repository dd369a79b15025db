"""Counting scores against the truth, for the views `value` and `surest`.

A lift is a person's calibrated probability of holding a value, less the value's share.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

LEAST_ROOM = 0.5  # keeps "surely not in the 3%" from counting as a full leak
STEPS_PER_UNIT = 50  # of a gain's log-odds
LARGEST_STEP = 700  # either way, for a gain that is kept 1e-6 from 0 and 1


@dataclass(frozen=True, eq=False)
class Separation:
    """How well one attack's scores set people apart."""

    flags: NDArray[np.float64]  # people by value, by holding it, and by being flagged for it
    guesses: NDArray[np.float64]  # by step, the surest first: people, hits, and summed shares
    is_crossed: bool = False  # each half of the people was calibrated on the other

    def __add__(self, other: Separation) -> Separation:
        return Separation(self.flags + other.flags, self.guesses + other.guesses, self.is_crossed)


def room_above(shares: Any) -> Any:
    return np.maximum(1 - shares, LEAST_ROOM)


def count_lifts(lifts: NDArray[Any], truth: NDArray[np.bool_], shares: NDArray[Any]) -> Separation:
    """From matrices of people by values. Flagging each positive lift maximises `value`."""
    cells = [
        [((truth == holds) & ((lifts > 0) == flagged)).sum(axis=0) for flagged in (False, True)]
        for holds in (False, True)
    ]
    gains = lifts / room_above(shares)
    people, guesses = np.arange(len(gains)), gains.argmax(axis=1)
    return Separation(
        np.array(cells, float).transpose(2, 0, 1),
        count_guesses(gains[people, guesses], truth[people, guesses], shares[guesses]),
    )


def count_guesses(
    gains: NDArray[Any], hits: NDArray[np.bool_], shares: NDArray[Any]
) -> NDArray[np.float64]:
    """From each person's one guess: how sure it is, whether it is right, and its value's share."""
    kept = gains.astype(float).clip(1e-6, 1 - 1e-6)
    steps = LARGEST_STEP - np.rint(STEPS_PER_UNIT * np.log(kept / (1 - kept))).astype(int)
    sums = [np.bincount(steps, own, 2 * LARGEST_STEP + 1) for own in (None, hits, shares)]
    return np.column_stack(sums).astype(float)
