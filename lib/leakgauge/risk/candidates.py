"""The figures among which the headline is chosen: one for each attack, view, and value or group."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import erfc
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakgauge.risk import LEAST_PEOPLE
from leakgauge.risk.counting import Separation, room_above
from leakgauge.statistics import Estimate, clopper_pearson, gain_over_baseline

SUREST_SHARES = (0.01, 0.05, 0.2)
# With fewer people, even a release that leaks nothing could seldom show it.
ENOUGH_HOLDERS = 200  # and as many others
ENOUGH_SUREST = 400


@dataclass(frozen=True, kw_only=True)
class Group:
    """Some scored people, and how an attack does on them."""

    view: str
    attack: str
    value: str | None = None  # in `value`: what they hold
    is_one_value: bool = True  # or else what is guessed is a set of values, such as "above 30"
    share: float | None = None  # in `surest`: of all who were scored
    scored: int
    right: float  # the share of them on whom the attack is right
    baseline: float  # the same by guessing; in `value`, the share of the others who are flagged
    people: int  # on whom it would be right, in the whole population


@dataclass(frozen=True)
class Candidate:
    group: Group
    interval: Callable[[float], Estimate]  # at an error rate; a view's own may go below 0
    is_large: bool  # enough for a pass to cover it


def average_candidates(
    attack: str,
    pairs: NDArray[Any],
    population: float,
    is_large: bool = True,
    least: int = LEAST_PEOPLE,
) -> Iterator[Candidate]:
    """From the people counted by the attack's hit and by the baseline's.

    Here and below, each scored person stands for `population` people.
    """
    (neither, baseline_only), (attack_only, both) = pairs.tolist()
    scored, hits = round(pairs.sum()), attack_only + both

    def interval(error: float) -> Estimate:
        gain = gain_over_baseline(both, attack_only, baseline_only, neither, error)
        assert gain is not None
        return gain

    if scored >= least and attack_only + neither:
        group = Group(
            view="average",
            attack=attack,
            scored=scored,
            right=hits / scored,
            baseline=(baseline_only + both) / scored,
            people=round(hits * population),
        )
        yield Candidate(group, interval, is_large)


def value_candidates(
    attack: str,
    flags: NDArray[np.float64],
    values: Sequence[str],
    population: float,
    is_one_value: bool = True,
) -> Iterator[Candidate]:
    for value, ((cleared, accused), (missed, found)) in zip(values, flags.tolist(), strict=True):
        holders, others = round(missed + found), round(cleared + accused)
        if min(holders, others) >= LEAST_PEOPLE:
            group = Group(
                view="value",
                attack=attack,
                value=value,
                is_one_value=is_one_value,
                scored=holders,
                right=found / holders,
                baseline=accused / others,
                people=round(found * population),
            )
            interval = partial(_rates_apart, found, holders, accused, others)
            yield Candidate(group, interval, min(holders, others) >= ENOUGH_HOLDERS)


def _rates_apart(found: float, holders: int, accused: float, others: int, error: float) -> Estimate:
    true, false = clopper_pearson(found, holders, error), clopper_pearson(accused, others, error)
    return Estimate(true.estimate - false.estimate, true.low - false.high, true.high - false.low)


def surest_candidates(
    attack: str, counted: Separation, population: float, is_one_value: bool = True
) -> Iterator[Candidate]:
    """People who tie at a group's edge count in proportion, as if drawn by lot."""
    guesses = counted.guesses
    running = np.vstack([np.zeros(3), guesses[guesses[:, 0] > 0].cumsum(axis=0)])
    for share in SUREST_SHARES:
        scored = round(share * running[-1, 0])
        sums = [np.interp(scored, running[:, 0], own) for own in running.T[1:]]
        yield from surest_candidate(
            attack, share, np.array([*sums, scored]), population, is_one_value, counted.is_crossed
        )


def surest_candidate(
    attack: str,
    share: float,
    sums: NDArray[Any],
    population: float,
    is_one_value: bool = True,
    is_crossed: bool = False,
) -> Iterator[Candidate]:
    """From one group's hits, its baseline's hits and its people, unless they are too few."""
    hits, shares, people = sums.tolist()
    if (scored := round(people)) >= LEAST_PEOPLE:
        group = Group(
            view="surest",
            attack=attack,
            is_one_value=is_one_value,
            share=share,
            scored=scored,
            right=hits / scored,
            baseline=shares / scored,
            people=round(hits * population),
        )
        yield Candidate(group, partial(_precision_gain, group, is_crossed), scored >= ENOUGH_SUREST)


def _precision_gain(group: Group, is_crossed: bool, error: float) -> Estimate:
    """Halves that calibrate each other also share their luck, which can double the variance.

    The interval of `value` adds up two margins, and so has that room already.
    """
    hits = group.right * group.scored
    precision = clopper_pearson(hits, group.scored, error)
    if is_crossed:
        stricter = erfc(-NormalDist().inv_cdf(error / 2))
        precision = replace(precision, low=clopper_pearson(hits, group.scored, stricter).low)
    room = float(room_above(group.baseline))
    return Estimate(*((end - group.baseline) / room for end in vars(precision).values()))
