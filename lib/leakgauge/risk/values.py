"""The three views of a secret with any number of values, over one trial or several.

A trial's tally is a stack of those in `bits`. The first has `average` and `surest`, and each of the
others has `value` for one value against the rest.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakgauge.risk import bits
from leakgauge.risk.bits import DIGITS, TALLY_SHAPE, Reals, Truth
from leakgauge.risk.candidates import Candidate
from leakgauge.risk.counting import room_above
from leakgauge.risk.judging import Assessment, assess


@dataclass(frozen=True, eq=False)
class Holders:
    """The scored people, as groups (rows) who get the same scores, by values."""

    counts: NDArray[Any]
    judged: Mapping[str, int]  # the values that the view `value` is about, and their columns
    known: Reals | None = None  # each value's chance without the release, if it differs by person

    def of(self, value: int) -> Truth:
        ones = self.counts[:, value] * 1.0
        known = None if self.known is None else self.known[:, value]
        return Truth(ones, self.counts.sum(axis=1) - ones, known, is_about_ones=True)


def tally_values(chances: Reals, holders: Holders) -> Reals:
    """Count an attack's chance of each value, for each group."""
    counts, people = holders.counts, holders.counts.sum(axis=1) * 1.0
    groups, known = np.arange(len(counts)), holders.known
    if known is None:
        known = np.broadcast_to(counts.sum(axis=0) / people.sum(), counts.shape)
    guess, usual = chances.argmax(axis=1), known.argmax(axis=1)
    right, usually = counts[groups, guess], counts[groups, usual]
    both = right @ (guess == usual)
    tally = np.zeros((1 + len(holders.judged), *TALLY_SHAPE))
    tally[0, 0, 1:] = usually.sum() - both, right.sum() - both, both
    tally[0, 0, 0] = people.sum() - tally[0, 0].sum()

    news = chances - known
    gains = np.round((news - people @ news / people.sum()) / room_above(known), DIGITS)
    surest = groups, gains.argmax(axis=1)
    tally[0, 3:, :3] = bits.tally_surest(gains[surest], people, counts[surest], known[surest])
    for place, value in enumerate(holders.judged.values(), 1):
        tally[place] = bits.tally_bits(chances[:, value], guess == value, holders.of(value))
    return tally


def assess_values(
    tallies: Mapping[str, Reals],
    holders: Holders,
    views: Collection[str],
    protected: Collection[str] = (),
) -> Assessment:
    """From each attack's tallies, one a trial."""
    return assess(list(_candidates(tallies, holders)), views, lambda own: own.value in protected)


def _candidates(tallies: Mapping[str, Reals], holders: Holders) -> Iterator[Candidate]:
    totals, known = holders.counts.sum(axis=0), holders.known
    baselines = None if known is None else tally_values(known, holders)
    for attack, own in tallies.items():
        yield from bits.in_average(attack, own[:, 0])
        for place, (name, value) in enumerate(holders.judged.items(), 1):
            sizes = float(totals[value]), float(totals.sum() - totals[value])
            baseline = None if baselines is None else baselines[place]
            yield from bits.in_value(attack, own[:, place], *sizes, name, baseline)
        yield from bits.in_surest(attack, own[:, 0])
