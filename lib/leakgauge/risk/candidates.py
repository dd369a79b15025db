"""The candidates for the reported risk: one for each attack, view, and value or group of people.

Each function here yields no candidate for a group that is too small to be given a figure. Its
`people_per_scored` scales the scored people up to the whole population.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple, dataclass, replace
from functools import partial
from math import erfc
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakgauge.risk import LEAST_PEOPLE
from leakgauge.risk.assessment import ENOUGH_HOLDERS, ENOUGH_SUREST, Group
from leakgauge.risk.counting import Separation, headroom
from leakgauge.statistics import Estimate, clopper_pearson, gain_over_baseline, normal_half_width

SUREST_SHARES = (0.01, 0.05, 0.2)  # of the scored people; each is a group of the view `surest`


@dataclass(frozen=True)
class Candidate:
    """A group whose figure might be reported as the risk."""

    group: Group
    interval: Callable[[float], Estimate]  # for a given error rate; it may reach below 0
    has_enough_people: bool  # for a pass to cover it


def average_candidates(
    attack: str,
    outcomes: NDArray[Any],
    people_per_scored: float,
    has_enough_people: bool = True,
    least_people: int = LEAST_PEOPLE,
) -> Iterator[Candidate]:
    """The view `average`, unless the baseline is always right.

    `outcomes` counts the people by [whether the attack is right, whether the baseline is].
    """
    (neither, baseline_only), (attack_only, both) = outcomes.tolist()
    scored, hits, baseline_misses = round(outcomes.sum()), attack_only + both, attack_only + neither

    def interval(error_rate: float) -> Estimate:
        gain = gain_over_baseline(both, attack_only, baseline_only, neither, error_rate)
        assert gain is not None
        return gain

    if scored >= least_people and baseline_misses:
        group = Group(
            view="average",
            attack=attack,
            scored=scored,
            right=hits / scored,
            baseline=(baseline_only + both) / scored,
            people=round(hits * people_per_scored),
        )
        yield Candidate(group, interval, has_enough_people)


def value_candidates(
    attack: str,
    flags: NDArray[np.float64],
    values: Sequence[str],
    people_per_scored: float,
    is_one_value: bool = True,
) -> Iterator[Candidate]:
    """The view `value`, for each of the values. `flags` is as in `Separation`."""
    for value, counts in zip(values, flags.tolist(), strict=True):
        (true_negatives, false_positives), (false_negatives, true_positives) = counts
        holders = round(false_negatives + true_positives)
        others = round(true_negatives + false_positives)
        if min(holders, others) >= LEAST_PEOPLE:
            group = Group(
                view="value",
                attack=attack,
                value=value,
                is_one_value=is_one_value,
                scored=holders,
                right=true_positives / holders,
                baseline=false_positives / others,
                people=round(true_positives * people_per_scored),
            )
            interval = partial(_rate_difference, true_positives, holders, false_positives, others)
            yield Candidate(group, interval, min(holders, others) >= ENOUGH_HOLDERS)


def _rate_difference(
    true_positives: float, holders: int, false_positives: float, others: int, error_rate: float
) -> Estimate:
    """The true-positive rate minus the false-positive rate."""
    true = clopper_pearson(true_positives, holders, error_rate)
    false = clopper_pearson(false_positives, others, error_rate)
    return Estimate(true.estimate - false.estimate, true.low - false.high, true.high - false.low)


def surest_candidates(
    attack: str, separation: Separation, people_per_scored: float, is_one_value: bool = True
) -> Iterator[Candidate]:
    """The view `surest`, for each of the `SUREST_SHARES`.

    People who tie at the edge of a group count in proportion, as if they were drawn by lot.
    """
    filled_bins = separation.guesses[separation.guesses[:, 0] > 0]
    people, hits, chance_hits = np.vstack([np.zeros(3), filled_bins.cumsum(axis=0)]).T
    for share in SUREST_SHARES:
        size = round(share * people[-1])
        sums = np.array([np.interp(size, people, hits), np.interp(size, people, chance_hits), size])
        yield from surest_candidate(
            attack, share, sums, people_per_scored, is_one_value, separation.is_cross_calibrated
        )


def surest_candidate(
    attack: str,
    share: float,
    sums: NDArray[Any],
    people_per_scored: float,
    is_one_value: bool = True,
    is_cross_calibrated: bool = False,
) -> Iterator[Candidate]:
    """One group of `surest`. `sums` are its hits, the hits to expect by chance, and its people."""
    hits, chance_hits, people = sums.tolist()
    if (scored := round(people)) >= LEAST_PEOPLE:
        group = Group(
            view="surest",
            attack=attack,
            is_one_value=is_one_value,
            share=share,
            scored=scored,
            right=hits / scored,
            baseline=chance_hits / scored,
            people=round(hits * people_per_scored),
        )
        interval = partial(_precision_gain, group, is_cross_calibrated)
        yield Candidate(group, interval, scored >= ENOUGH_SUREST)


def _precision_gain(group: Group, is_cross_calibrated: bool, error_rate: float) -> Estimate:
    """(precision - baseline) / headroom, for a group of `surest`.

    Where two halves calibrate each other, a chance pattern that both have is counted in both. That
    can double the variance, so the lower bound then lies √2 times as many standard errors away.
    The view `value` needs no such care, since its interval already adds up two margins.
    """
    hits = group.right * group.scored
    precision = clopper_pearson(hits, group.scored, error_rate)
    if is_cross_calibrated:
        stricter_rate = erfc(normal_half_width(error_rate))
        precision = replace(precision, low=clopper_pearson(hits, group.scored, stricter_rate).low)
    divisor = float(headroom(group.baseline))
    return Estimate(*((end - group.baseline) / divisor for end in astuple(precision)))
