"""Running all of one attribute's rounds, in the same way for `infer` and for `defend`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from leakgauge.attributes.labels.numbers import Numbers
from leakgauge.attributes.methods.catalog import METHODS
from leakgauge.attributes.methods.signals import GraphAttacker
from leakgauge.attributes.rounds import AttackRound, AttributePlan
from leakgauge.attributes.scoring.evaluation import Measurement, measure, pool_folds
from leakgauge.attributes.scoring.judging import AttributeJudgement, judge
from leakgauge.graph.chunks import Dense, Floats

Signals = dict[str, Any]


def attack_attribute(
    plan: AttributePlan,
    signals_of: Callable[[GraphAttacker], Signals],
    counts: dict[str, int],
    first_shares: Dense | None = None,
    changed: Callable[[AttackRound], AttackRound] = lambda attack_round: attack_round,
) -> AttributeJudgement:
    """Run and score each round of one attribute, and judge the attribute by them all.

    `signals_of` computes a round's signals. They are large, so they are let go before the next
    round's are computed. `defend` passes `changed`, which applies a remedy to a round just before
    it runs. `counts` and `first_shares` are the graph's.
    """
    as_categories: list[Measurement] = []
    as_number: list[Measurement] = []
    for fold, attack_round in enumerate(plan.categories):
        attacker, split = changed(attack_round)
        signals = signals_of(attacker)
        as_categories.append(measure(attacker, signals, split, counts, first_shares))
        if plan.numbers:
            attacker, split = changed(plan.numbers[fold])
            if plan.few_numbers is None:
                del signals
                signals = signals_of(attacker)
            else:
                with attacker.stage("put values in order") as stage:
                    signals = _in_bands(stage, signals, plan.few_numbers)
            as_number.append(measure(attacker, signals, split, counts, first_shares))
        del signals
    pooled_number = pool_folds(as_number) if as_number else None
    return judge(plan.attribute, plan.protected, pool_folds(as_categories), pooled_number)


def _in_bands(attacker: GraphAttacker, signals: Signals, numbers: Numbers) -> Signals:
    """Turn scores for a number's few values into scores for its bands, without a second attack."""
    scale = attacker.training.scale
    assert scale is not None

    def multiplied(name: str, matrix: Floats) -> Dense:
        return attacker.engine.map(lambda scores: scores @ matrix, signals[name].scores)

    band_of_value = scale.bands(numbers).astype(np.float32)
    mean_in_band, banded = band_of_value / np.maximum(band_of_value.sum(axis=0), 1), dict(signals)
    needed = {signal for name in attacker.settings.method_names for signal in METHODS[name].signals}
    for name in sorted(needed - {"stacked"}):
        banded[name] = replace(signals[name], scores=multiplied(name, mean_in_band))
    if "stacked" in needed:  # its scores are probabilities, so a band's is the sum of its values'
        ranks = multiplied("stacked", np.nan_to_num(scale.ranks(numbers) - 0.5)[:, None])
        banded["stacked"] = replace(
            signals["stacked"], scores=multiplied("stacked", band_of_value), ranks=ranks
        )
    return banded
