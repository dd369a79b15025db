"""Running all of one attribute's rounds, in the same way for `infer` and for `defend`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from leakgauge.attributes.labels.numbers import Numbers
from leakgauge.attributes.methods.catalog import METHODS
from leakgauge.attributes.methods.signals import Attacker
from leakgauge.attributes.rounds import Case, Round
from leakgauge.attributes.scoring.evaluation import Measurement, measure, pool_folds
from leakgauge.attributes.scoring.judging import Judgement, judge
from leakgauge.graph.chunks import Dense, Floats

Signals = dict[str, Any]


def attack_case(
    case: Case,
    signals_of: Callable[[Attacker], Signals],
    counts: dict[str, int],
    first_shares: Dense | None = None,
    changed: Callable[[Round], Round] = lambda own: own,
) -> Judgement:
    """Each round is `changed` just before it runs, and its signals are let go after it."""
    categories: list[Measurement] = []
    numbers: list[Measurement] = []
    for fold, own in enumerate(case.categories):
        attacker, split = changed(own)
        signals = signals_of(attacker)
        categories.append(measure(attacker, signals, split, counts, first_shares))
        if case.numbers:
            attacker, split = changed(case.numbers[fold])
            if case.few_numbers is None:
                del signals
                signals = signals_of(attacker)
            else:
                with attacker.stage("put values in order") as stage:
                    signals = _in_bands(stage, signals, case.few_numbers)
            numbers.append(measure(attacker, signals, split, counts, first_shares))
        del signals
    as_number = pool_folds(numbers) if numbers else None
    return judge(case.attribute, case.protected, pool_folds(categories), as_number)


def _in_bands(attacker: Attacker, signals: Signals, numbers: Numbers) -> Signals:
    """The scores of a number's bands, from those of its values."""
    scale = attacker.training.scale
    assert scale is not None

    def times(name: str, matrix: Floats) -> Dense:
        return attacker.engine.map(lambda own: own @ matrix, signals[name].scores)

    members = scale.bands(numbers).astype(np.float32)
    means, banded = members / np.maximum(members.sum(axis=0), 1), dict(signals)
    read = {own for name in attacker.settings.method_names for own in METHODS[name].signals}
    for name in sorted(read - {"stacked"}):
        banded[name] = replace(signals[name], scores=times(name, means))
    if "stacked" in read:  # whose scores are chances, and so add up
        ranks = times("stacked", np.nan_to_num(scale.ranks(numbers) - 0.5)[:, None])
        banded["stacked"] = replace(
            signals["stacked"], scores=times("stacked", members), ranks=ranks
        )
    return banded
