"""All of `recover`'s attacks on a release that fits one task."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from leakgauge.counts.decoding.audiences import Spread, audience_rule, rate_sums, spread_gains
from leakgauge.counts.decoding.bounds import States
from leakgauge.counts.decoding.decoders import Course, Release, decode
from leakgauge.counts.defenses.mechanisms import Reals

# Beside bayes: the rule of count / size, and bayes for users who are alike, where that differs.
OTHER_ATTACKS = ("audience", "bayes-alike")
RESULT_ROWS = ("probability", "state", *OTHER_ATTACKS)


def stack_result(chances: Reals, states: States, others: Mapping[str, Reals]) -> Reals:
    """The `RESULT_ROWS` for some users, with NaN for an attack that did not run."""
    absent = np.full(len(chances), np.nan)
    return np.stack([chances, states, *(others.get(name, absent) for name in OTHER_ATTACKS)])


def attack_release(
    decoder: str, release: Release, seed: int, max_sweeps: int
) -> tuple[Reals, Course]:
    """The stacked result, and how the decoder's run went."""
    found, others = decode(decoder, release, seed, max_sweeps), {}
    if decoder == "bayes" and not found.course.contradictions:
        design, evidence, rate = release.design, release.evidence, release.rate
        others["audience"] = audience_rule(rate_sums(design, evidence), rate)
        spread = Spread.likeliest(spread_gains(evidence, design.sizes, rate), rate)
        if spread and not found.is_nearly_solved:
            others["bayes-alike"] = found.probabilities
            found = decode(decoder, release, seed, max_sweeps, spread=spread)
            found = replace(found, course=replace(found.course, audiences_differ=True))
    return stack_result(found.probabilities, found.states, others), found.course
