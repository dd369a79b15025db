"""From the scored trials of each level of a defense to that level's risk."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from leakgauge.counts.defenses import Defense
from leakgauge.counts.mechanisms import Reals
from leakgauge.counts.recover.estimates import rate_among_all_users
from leakgauge.counts.recover.scoring import ScoredRelease
from leakgauge.counts.settings import RecoverSettings
from leakgauge.levels import BitLevel, bit_level_fields
from leakgauge.risk import chosen_views
from leakgauge.risk.bits import AVERAGE_ROW, TALLY_SHAPE, assess_bits
from leakgauge.statistics import Estimate, wilson


@dataclass(frozen=True, kw_only=True)
class RecoveryLevel(BitLevel):
    """What `recover` found at one level of one defense.

    The risks and `converged` are over all trials, and the risks over all attacks too. The other
    figures are the decoder's, in the first trial. Without the truth, the risks and accuracies are
    what the decoder itself expects.
    """

    accuracy: Estimate
    baseline: Estimate  # the accuracy of always guessing the commoner bit
    rare_recall: Estimate | None  # the share of the users with the rarer bit who are found
    wrong_bits: int | None  # None without the truth
    expected_errors: float  # the wrong bits that the decoder itself expects
    certain_users: int  # the same as `certain`
    estimated_rate: float
    audiences_differ: bool  # in their rates, and the decoder made use of that
    trials: int
    sweeps: int
    converged: bool
    sweep_seconds: list[float]  # empty if the release was decoded in one task


def judge_levels(
    trials: Sequence[ScoredRelease], users: int, settings: RecoverSettings, has_truth: bool
) -> list[RecoveryLevel]:
    """A level for each defense, in the order of their first trials."""
    by_defense: dict[Defense, list[ScoredRelease]] = defaultdict(list)
    for trial in trials:
        by_defense[trial.defense].append(trial)
    return [judge_level(repeats, users, settings, has_truth) for repeats in by_defense.values()]


def judge_level(
    trials: Sequence[ScoredRelease], users: int, settings: RecoverSettings, has_truth: bool
) -> RecoveryLevel:
    """The level that these trials of one defense give."""
    first = trials[0]
    sums, defense, rare_value = first.sums, first.defense, first.rare_value
    tallies = _tallies_by_attack(trials, settings.decoder)
    rare, common = sorted([sums["ones"], sums["zeros"]])
    assessment = assess_bits(
        tallies,
        rare,
        common,
        rare_value,
        chosen_views(settings.risk),
        is_protected=bool(settings.protect),
        counts_people_per_trial=False,
    )
    # The baseline always guesses the commoner bit, so it is wrong about exactly the rare users.
    rare_missed, common_missed, rare_found, _ = tallies[settings.decoder][0, AVERAGE_ROW].tolist()
    wrong, scored = rare_missed + common_missed, round(rare + common)
    certain, certain_ones = round(sums["certain"]), round(sums["certain_ones"])
    converged = all(trial.run_status.converged for trial in trials)
    return RecoveryLevel(
        defense=defense.kind,
        level=defense.level,
        cost=first.rmse,
        **defense.guarantee_fields,
        **bit_level_fields(assessment, [rare_value]),
        trusted=converged and assessment.risk is not None,
        certain=certain,
        certain_rare=certain_ones if rare_value == "1" else certain - certain_ones,
        accuracy=wilson(max(0.0, 1 - wrong / scored), scored),
        baseline=wilson(min(1.0, common / scored), scored),
        rare_recall=wilson(min(1.0, rare_found / rare), rare) if rare else None,
        wrong_bits=round(wrong) if has_truth else None,
        expected_errors=sums["expected_errors"],
        certain_users=certain,
        estimated_rate=rate_among_all_users(defense, first.run_status, users),
        audiences_differ=first.run_status.audiences_differ,
        trials=len(trials),
        sweeps=first.run_status.sweeps,
        converged=converged,
        sweep_seconds=first.sweep_seconds,
    )


def _tallies_by_attack(trials: Sequence[ScoredRelease], decoder: str) -> dict[str, Reals]:
    """Each attack's tallies, one for each trial. The decoder comes last, so that it wins a tie.

    A trial in which the audiences looked alike has no tally for `bayes-alike`, because `bayes` was
    then the same attack. The decoder's tally stands in for it.
    """
    per_trial = [trial.tallies for trial in trials]
    others = sorted({attack for tallies in per_trial for attack in tallies} - {decoder})
    return {
        attack: np.reshape(
            [tallies.get(attack, tallies[decoder]) for tallies in per_trial], (-1, *TALLY_SHAPE)
        )
        for attack in [*others, decoder]
    }
