"""95% intervals, and the gate that turns a risk into a verdict."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from math import hypot, sqrt
from statistics import NormalDist
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

ERROR = 0.05  # of an interval, both ends together
Z = 1.959963984540054
RESOLUTION = 10**7  # of an interval's end that is found by bisection

Verdict = Literal["pass", "fail", "inconclusive"]


@dataclass(frozen=True)
class Estimate:
    """A figure with its 95% interval."""

    estimate: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.estimate:.3f} ({self.low:.3f} to {self.high:.3f})"

    def percent(self, digits: int = 1) -> str:
        return f"{self.estimate:.{digits}%} ({self.low:.{digits}%} to {self.high:.{digits}%})"


def wilson(share: float, trials: float) -> Estimate:
    """Wilson's interval for a proportion, which stays valid at 0 and 1."""
    centre = (share + Z**2 / (2 * trials)) / (1 + Z**2 / trials)
    half = Z * sqrt(share * (1 - share) / trials + Z**2 / (4 * trials**2)) / (1 + Z**2 / trials)
    return Estimate(share, min(share, max(0.0, centre - half)), max(share, min(1.0, centre + half)))


def clopper_pearson(hits: float, trials: float, error: float = ERROR) -> Estimate:
    """The exact interval for a proportion."""
    from scipy.special import betaincinv

    misses = trials - hits
    low = float(betaincinv(hits, misses + 1, error / 2)) if hits > 1e-9 else 0.0
    high = float(betaincinv(hits + 1, misses, 1 - error / 2)) if misses > 1e-9 else 1.0
    return Estimate(hits / trials, low, high)


def pooled_share(hits: ArrayLike, chances: ArrayLike, counts: ArrayLike) -> Estimate:
    """Sum of hits over sum of chances, where each (hits, chances) pair stands for `counts` users.

    One user's chances are not independent trials, so Wilson's interval is given the number of
    trials that would have the variance seen between users.
    """
    hit, chance, count = (np.asarray(column, float) for column in (hits, chances, counts))
    total = count @ chance
    share = float(count @ hit / total)
    variance = count @ (hit - share * chance) ** 2 / total**2
    trials = min(total, share * (1 - share) / variance) if variance > 1e-15 else count.sum()
    return wilson(share, float(trials))


def gain_over_baseline(
    both: float, attack_only: float, baseline_only: float, neither: float, error: float = ERROR
) -> Estimate | None:
    """(attack - baseline) / (1 - baseline), from how often each was right on the same people.

    That is one less the ratio of two paired miss rates, and gets Nam and Blackwelder's score
    interval for such a ratio. It is cut to [0, 1], and undefined if the baseline never misses.
    """
    people = both + attack_only + baseline_only + neither
    attack_misses, baseline_misses = baseline_only + neither, attack_only + neither
    any_miss = people - both
    if not baseline_misses:
        return None

    def score(step: int) -> float:
        """Standard errors by which the data fall short of the risk step / RESOLUTION."""
        ratio = 1 - step / RESOLUTION
        a = people * (1 + ratio)
        b = baseline_misses * ratio**2 - (any_miss + attack_only)
        c = attack_only * (1 - ratio) * any_miss / people
        likeliest_attack_only = (sqrt(max(0.0, b**2 - 4 * a * c)) - b) / (2 * a)
        variance = a * likeliest_attack_only + any_miss * (ratio - 1)
        return (attack_misses - ratio * baseline_misses) / sqrt(max(variance, 1e-30))

    estimate = max(0.0, 1 - attack_misses / baseline_misses)
    z = -NormalDist().inv_cdf(error / 2)
    low, high = (bisect_left(range(RESOLUTION), end, key=score) / RESOLUTION for end in (-z, z))
    return Estimate(estimate, min(low, estimate), max(high, estimate))


def over_trials(pooled: Estimate, figures: ArrayLike, error: float = ERROR) -> Estimate:
    """Widen a pooled share's interval to Student's for the trials' own figures, if that is wider.

    Pooling takes all people in all trials as independent, but an attack often succeeds or fails
    for many at once.
    """
    from scipy.special import stdtrit

    each = np.asarray(figures, float)
    if len(each) < 2:
        return pooled
    half = float(stdtrit(len(each) - 1, 1 - error / 2) * each.std(ddof=1) / sqrt(len(each)))
    low, high = max(0.0, float(each.mean()) - half), min(1.0, float(each.mean()) + half)
    return Estimate(pooled.estimate, min(pooled.low, low), max(pooled.high, high))


def share_over_trials(hits: ArrayLike, chances: ArrayLike) -> Estimate:
    """The share of chances that were hits, given both for each trial."""
    hit, chance = np.broadcast_arrays(np.asarray(hits, float), np.asarray(chances, float))
    return over_trials(wilson(float(hit.sum() / chance.sum()), float(chance.sum())), hit / chance)


def strongest(risks: Sequence[Estimate]) -> Estimate:
    """The largest risk. Its upper end covers every attack, since any of them may be the best."""
    best = max(risks, key=lambda risk: risk.estimate)
    return Estimate(best.estimate, best.low, max(risk.high for risk in risks))


def strongest_known(risks: Sequence[Estimate | None]) -> Estimate | None:
    return strongest(known) if (known := [risk for risk in risks if risk]) else None


def change(now: Estimate, before: Estimate) -> Estimate:
    """The difference of two independent estimates, with Newcombe's interval."""
    difference = now.estimate - before.estimate
    return Estimate(
        difference,
        difference - hypot(now.estimate - now.low, before.high - before.estimate),
        difference + hypot(now.high - now.estimate, before.estimate - before.low),
    )


def verdict(
    risk: Estimate | None, max_risk: float, trusted: bool, views: Collection[str] = ()
) -> Verdict:
    """A pass needs the whole interval within the limit, and attacks that all ran to their end.

    In any `views` but `average` alone, a risk fails only if chance cannot explain it.
    """
    if risk is None:
        return "inconclusive"
    if risk.estimate > max_risk and (risk.low > 0 or set(views) <= {"average"}):
        return "fail"
    return "pass" if trusted and risk.high <= max_risk else "inconclusive"
