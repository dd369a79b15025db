"""95% intervals, and the gate that turns a risk into a verdict. docs/risk.md explains both."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from math import hypot, sqrt
from statistics import NormalDist
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

ERROR_RATE = 0.05  # the chance that an interval misses the true figure, on either side
Z_95 = 1.959963984540054  # the half-width of a normal 95% interval, in standard errors
BISECTION_STEPS = 10**7  # between 0 and 1, when the end of an interval has to be searched for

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


def normal_half_width(error_rate: float) -> float:
    """The half-width, in standard errors, of a normal interval that misses at this rate."""
    return -NormalDist().inv_cdf(error_rate / 2)


def wilson(share: float, trials: float) -> Estimate:
    """Wilson's interval for a proportion, which stays valid at 0 and 1.

    Unlike SciPy's, it takes a number of trials that is not whole, as `pooled_share` needs.
    """
    centre = (share + Z_95**2 / (2 * trials)) / (1 + Z_95**2 / trials)
    half = (
        Z_95
        * sqrt(share * (1 - share) / trials + Z_95**2 / (4 * trials**2))
        / (1 + Z_95**2 / trials)
    )
    return Estimate(share, min(share, max(0.0, centre - half)), max(share, min(1.0, centre + half)))


def clopper_pearson(hits: float, trials: float, error_rate: float = ERROR_RATE) -> Estimate:
    """The exact interval for a proportion. Hits may be fractions, since ties count in part."""
    from scipy.special import betaincinv

    misses = trials - hits
    low = float(betaincinv(hits, misses + 1, error_rate / 2)) if hits > 1e-9 else 0.0
    high = float(betaincinv(hits + 1, misses, 1 - error_rate / 2)) if misses > 1e-9 else 1.0
    return Estimate(hits / trials, low, high)


def pooled_share(hits: ArrayLike, attempts: ArrayLike, users: ArrayLike) -> Estimate:
    """The share of attempts that were hits, where one user may have several attempts.

    Entry i says that `users[i]` users each had `hits[i]` hits in `attempts[i]` attempts. One
    user's attempts are not independent, so Wilson's interval is given the number of independent
    trials that would have the variance that is seen between users.
    """
    hit, tried, weight = (np.asarray(column, float) for column in (hits, attempts, users))
    total = weight @ tried
    share = float(weight @ hit / total)
    variance = weight @ (hit - share * tried) ** 2 / total**2
    trials = min(total, share * (1 - share) / variance) if variance > 1e-15 else weight.sum()
    return wilson(share, float(trials))


def gain_over_baseline(
    both: float,
    attack_only: float,
    baseline_only: float,
    neither: float,
    error_rate: float = ERROR_RATE,
) -> Estimate | None:
    """(attack's accuracy - baseline's) / (1 - baseline's), when both guess about the same people.

    The arguments count the people by who was right about them. The figure equals one minus the
    ratio of the two miss rates, so it gets Nam and Blackwelder's score interval for a ratio of
    paired proportions. It is clipped to [0, 1], and is None if the baseline never misses.
    """
    people = both + attack_only + baseline_only + neither
    attack_misses, baseline_misses = baseline_only + neither, attack_only + neither
    any_miss = people - both
    if not baseline_misses:
        return None

    def score(step: int) -> float:
        """By how many standard errors the data fall short of a gain of step / BISECTION_STEPS."""
        ratio = 1 - step / BISECTION_STEPS
        # Given that ratio, the likeliest share of `attack_only` solves a x² + b x + c = 0.
        a = people * (1 + ratio)
        b = baseline_misses * ratio**2 - (any_miss + attack_only)
        c = attack_only * (1 - ratio) * any_miss / people
        likeliest_attack_only = (sqrt(max(0.0, b**2 - 4 * a * c)) - b) / (2 * a)
        variance = a * likeliest_attack_only + any_miss * (ratio - 1)
        return (attack_misses - ratio * baseline_misses) / sqrt(max(variance, 1e-30))

    estimate = max(0.0, 1 - attack_misses / baseline_misses)
    z, steps = normal_half_width(error_rate), range(BISECTION_STEPS)
    low, high = (bisect_left(steps, end, key=score) / BISECTION_STEPS for end in (-z, z))
    return Estimate(estimate, min(low, estimate), max(high, estimate))


def over_trials(pooled: Estimate, per_trial: ArrayLike, error_rate: float = ERROR_RATE) -> Estimate:
    """Widen an interval that pools all trials, so that it holds Student's t interval over them.

    `per_trial` has the same figure for each trial alone. Pooling takes all people in all trials
    as independent, but an attack often succeeds or fails for many people at once.
    """
    from scipy.special import stdtrit

    figures = np.asarray(per_trial, float)
    trials = len(figures)
    if trials < 2:
        return pooled
    half = float(stdtrit(trials - 1, 1 - error_rate / 2) * figures.std(ddof=1) / sqrt(trials))
    low, high = max(0.0, float(figures.mean()) - half), min(1.0, float(figures.mean()) + half)
    return Estimate(pooled.estimate, min(pooled.low, low), max(pooled.high, high))


def share_over_trials(hits: ArrayLike, attempts: ArrayLike) -> Estimate:
    """The share of attempts that were hits, given the number of both in each trial."""
    hit, tried = np.broadcast_arrays(np.asarray(hits, float), np.asarray(attempts, float))
    return over_trials(wilson(float(hit.sum() / tried.sum()), float(tried.sum())), hit / tried)


def strongest(risks: Sequence[Estimate]) -> Estimate:
    """The largest risk. Its upper end covers every attack, since any of them may be the best."""
    best = max(risks, key=lambda risk: risk.estimate)
    return Estimate(best.estimate, best.low, max(risk.high for risk in risks))


def strongest_known(risks: Sequence[Estimate | None]) -> Estimate | None:
    """The largest of the risks that could be measured, or None if none could."""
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
    """Compare a risk with the limit. A pass needs the whole interval within it, and `trusted`.

    An estimate above the limit fails. The exception is a risk that is the worst of `views` other
    than `average`: the worst of many figures can be high by chance alone, so it fails only if its
    interval excludes 0.
    """
    if risk is None:
        return "inconclusive"
    could_be_chance = risk.low <= 0 and any(view != "average" for view in views)
    if risk.estimate > max_risk and not could_be_chance:
        return "fail"
    return "pass" if trusted and risk.high <= max_risk else "inconclusive"
