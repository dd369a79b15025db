"""The three views of a secret with any number of values, over one trial or several.

A trial's tally is a stack of the tallies that `bits` describes. The first has the rows for the
views `average` and `surest`. Each of the others is for the view `value`, and sets one value against
all the rest.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakgauge.risk import bits
from leakgauge.risk.assessment import Assessment
from leakgauge.risk.bits import AVERAGE_ROW, SCORE_DIGITS, SUREST_ROWS, TALLY_SHAPE, Reals, Truth
from leakgauge.risk.candidates import Candidate
from leakgauge.risk.counting import headroom
from leakgauge.risk.judging import assess


@dataclass(frozen=True, eq=False)
class Holders:
    """The true values of the scored people. A row is a group of people who get the same scores."""

    counts: NDArray[Any]  # how many people of each group (row) hold each value (column)
    judged: Mapping[str, int]  # the values that the view `value` is about, and their columns
    # Each group's probability of each value, under a known pattern.
    pattern_probabilities: Reals | None = None

    def one_against_rest(self, column: int) -> Truth:
        """The same people, with a bit that says whether they hold this value."""
        ones = self.counts[:, column] * 1.0
        known = (
            None if self.pattern_probabilities is None else self.pattern_probabilities[:, column]
        )
        return Truth(ones, self.counts.sum(axis=1) - ones, known, is_about_ones=True)


def tally_values(probabilities: Reals, holders: Holders) -> Reals:
    """One trial's tally, from an attack's probability of each value (column) for each group."""
    counts, people = holders.counts, holders.counts.sum(axis=1) * 1.0
    groups, baseline = np.arange(len(counts)), holders.pattern_probabilities
    if baseline is None:
        baseline = np.broadcast_to(counts.sum(axis=0) / people.sum(), counts.shape)
    tally = np.zeros((1 + len(holders.judged), *TALLY_SHAPE))

    guesses, baseline_guesses = probabilities.argmax(axis=1), baseline.argmax(axis=1)
    hits, baseline_hits = counts[groups, guesses], counts[groups, baseline_guesses]
    both = hits @ (guesses == baseline_guesses)
    outcomes = tally[0, AVERAGE_ROW]
    outcomes[1:] = baseline_hits.sum() - both, hits.sum() - both, both
    outcomes[0] = people.sum() - outcomes.sum()

    lifts = probabilities - baseline
    gains = np.round((lifts - people @ lifts / people.sum()) / headroom(baseline), SCORE_DIGITS)
    surest = groups, gains.argmax(axis=1)
    tally[0, SUREST_ROWS, :3] = bits.tally_surest(
        gains[surest], people, counts[surest], baseline[surest]
    )

    for layer, column in enumerate(holders.judged.values(), 1):
        truth = holders.one_against_rest(column)
        tally[layer] = bits.tally_bits(probabilities[:, column], guesses == column, truth)
    return tally


def assess_values(
    tallies: Mapping[str, Reals],
    holders: Holders,
    views: Collection[str],
    protected: Collection[str] = (),
) -> Assessment:
    """The risk, from each attack's tallies, of which it has one for each trial."""
    candidates = list(_candidates(tallies, holders))
    return assess(candidates, views, lambda group: group.value in protected)


def _candidates(tallies: Mapping[str, Reals], holders: Holders) -> Iterator[Candidate]:
    totals = holders.counts.sum(axis=0)
    pattern_tally = (
        None
        if holders.pattern_probabilities is None
        else tally_values(holders.pattern_probabilities, holders)
    )
    for attack, trials in tallies.items():
        yield from bits.average_over_trials(attack, trials[:, 0])
        for layer, (value, column) in enumerate(holders.judged.items(), 1):
            sizes = float(totals[column]), float(totals.sum() - totals[column])
            baseline = None if pattern_tally is None else pattern_tally[layer]
            yield from bits.value_over_trials(attack, trials[:, layer], *sizes, value, baseline)
        yield from bits.surest_over_trials(attack, trials[:, 0])
