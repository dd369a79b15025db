"""How often a simulated release must be drawn again before its risk can be believed.

If a few audiences decide the result, noise makes the attack right or wrong about each of them as a
whole. One draw of the noise can then look much safer than the next.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from math import ceil

from leakgauge.counts.defenses import Defense
from leakgauge.counts.recover.judging import judge_level
from leakgauge.counts.recover.scoring import ScoredRelease
from leakgauge.counts.recover.solving import Pushes
from leakgauge.counts.settings import RecoverSettings

TARGET_DEVIATION = 0.02  # of a level's risk, once it is averaged over its trials
LEAST_TRIALS, MOST_TRIALS = 5, 30  # of a level that needs more than one
MOST_DECODED_PUSHES = 200_000_000  # over all levels and trials, though `LEAST_TRIALS` always run
CLEAR_LEAK = 0.5  # a lower bound in the view `average` that no draw of the noise explains


def defenses_to_repeat(
    first_trials: Sequence[ScoredRelease],
    risk_deviation: float,
    pushes: Pushes,
    settings: RecoverSettings,
) -> list[Defense]:
    """Each defense with random noise, listed once for each further trial that it needs.

    `risk_deviation` is about how far the risk moves from one draw of the noise to the next.
    """
    noisy = [trial for trial in first_trials if trial.defense.draws_noise(pushes.users)]
    if settings.trials and settings.trials > 1:  # one alone would not show how the risk varies
        return [trial.defense for trial in noisy] * (settings.trials - 1)
    if risk_deviation <= TARGET_DEVIATION:
        return []

    average_only = replace(settings, risk=("average",), protect=())
    undecided = []
    for trial in noisy:
        risk = judge_level([trial], pushes.users, average_only, has_truth=True).risk
        if risk and risk.low < CLEAR_LEAK:
            undecided.append(trial.defense)
    needed = ceil((risk_deviation / TARGET_DEVIATION) ** 2)
    affordable = MOST_DECODED_PUSHES // (pushes.count * max(1, len(undecided)))
    trials = max(LEAST_TRIALS, min(needed, MOST_TRIALS, affordable))
    return undecided * (trials - 1)
