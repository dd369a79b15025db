"""From the tallies of a defense's releases to that level's risk."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from leakgauge.counts.decoding.decoders import Course
from leakgauge.counts.defenses.defense import Defense
from leakgauge.counts.defenses.mechanisms import Reals
from leakgauge.counts.recover import scoring
from leakgauge.counts.settings import RecoverSettings
from leakgauge.levels import BitLevel, in_views
from leakgauge.risk import chosen_views
from leakgauge.risk.bits import TALLY_SHAPE, assess_bits
from leakgauge.runs.workspace import Record
from leakgauge.statistics import Estimate, wilson


@dataclass(frozen=True, kw_only=True)
class RecoveryLevel(BitLevel):
    """Without the truth, the risk and accuracies are what the decoder itself expects.

    The risks are over all attacks and trials. The rest is of the decoder, in the first trial.
    """

    accuracy: Estimate
    baseline: Estimate
    rare_recall: Estimate | None
    wrong_bits: int | None
    expected_errors: float
    certain_users: int  # the same as `certain`
    estimated_rate: float
    audiences_differ: bool
    trials: int
    sweeps: int
    converged: bool
    sweep_seconds: list[float]


@dataclass(frozen=True)
class Case:
    """One release, decoded and tallied."""

    defense: Defense
    cost: float | None
    course: Course
    seconds: list[float]
    sums: Record


def rare_value_of(case: Case) -> str:
    return "1" if case.sums["ones"] <= case.sums["zeros"] else "0"


def _tallies(trials: Sequence[Case], decoder: str) -> dict[str, Reals]:
    """Each attack's, the decoder's last. Where bayes found audiences alike, it was bayes-alike."""
    each = [case.sums["tallies"] for case in trials]
    others = sorted({name for own in each for name in own} - {decoder})
    return {
        name: np.reshape([own.get(name, own[decoder]) for own in each], (-1, *TALLY_SHAPE))
        for name in [*others, decoder]
    }


def judge_level(
    trials: Sequence[Case], users: int, settings: RecoverSettings, is_scored: bool
) -> RecoveryLevel:
    first, rare_value = trials[0], rare_value_of(trials[0])
    sums, defense = first.sums, first.defense
    tallies = _tallies(trials, settings.decoder)
    rare, common = sorted([sums["ones"], sums["zeros"]])
    views = chosen_views(settings.risk)
    assessment = assess_bits(
        tallies, rare, common, rare_value, views, bool(settings.protect), counts_repeats=False
    )
    missed, accused, found, _ = tallies[settings.decoder][0, 0].tolist()
    scored, certain = round(rare + common), round(sums["certain"])
    certain_ones = round(sums["certain_ones"])
    converged = all(own.course.converged for own in trials)
    return RecoveryLevel(
        defense=defense.kind,
        level=defense.level,
        cost=first.cost,
        **defense.figures,
        **in_views(assessment, [rare_value]),
        trusted=converged and assessment.risk is not None,
        certain=certain,
        certain_rare=certain_ones if rare_value == "1" else certain - certain_ones,
        accuracy=wilson(max(0.0, 1 - (missed + accused) / scored), scored),
        baseline=wilson(min(1.0, common / scored), scored),
        rare_recall=wilson(min(1.0, found / rare), rare) if rare else None,
        wrong_bits=round(missed + accused) if is_scored else None,
        expected_errors=sums["errors"],
        certain_users=certain,
        estimated_rate=scoring.true_rate(defense, first.course, users),
        audiences_differ=first.course.audiences_differ,
        trials=len(trials),
        sweeps=first.course.sweeps,
        converged=converged,
        sweep_seconds=first.seconds,
    )
