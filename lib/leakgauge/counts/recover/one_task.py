"""The decoder and the simpler attacks beside it, on a release that fits one task."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from leakgauge.counts.decoding.audiences import (
    RateSpread,
    audience_rate_sums,
    log_likelihood_gains,
    mean_audience_rates,
)
from leakgauge.counts.decoding.bounds import States
from leakgauge.counts.decoding.decoders import Release, decode
from leakgauge.counts.decoding.iteration import RunStatus
from leakgauge.counts.mechanisms import Reals

# These run beside `bayes`. `audience` gives each user the mean count / size of their audiences.
# `bayes-alike` is `bayes` with one rate for all users, and is kept if `bayes` goes on to use more.
OTHER_ATTACKS = ("audience", "bayes-alike")
# A result has these rows, and a column for each user. The first two are the decoder's.
RESULT_ROWS = ("probability", "state", *OTHER_ATTACKS)


def stack_result(probabilities: Reals, states: States, other_attacks: Mapping[str, Reals]) -> Reals:
    """The `RESULT_ROWS` for some users, with NaN for an attack that did not run."""
    absent = np.full(len(probabilities), np.nan)
    others = [other_attacks.get(name, absent) for name in OTHER_ATTACKS]
    return np.stack([probabilities, states, *others])


def attack_release(
    decoder: str, release: Release, seed: int, max_sweeps: int
) -> tuple[Reals, RunStatus]:
    """The `RESULT_ROWS` for all users, and how the decoder's run ended.

    `bayes` first takes all users to be alike. If the counts show that the audiences differ, and
    that run has left something to find out, it runs again with that knowledge.
    """
    decoded, other_attacks = decode(decoder, release, seed, max_sweeps), {}
    status = decoded.run_status
    if decoder == "bayes" and not status.contradictions:
        design, evidence, rate = release.design, release.evidence, release.rate
        other_attacks["audience"] = mean_audience_rates(audience_rate_sums(design, evidence), rate)
        spread = RateSpread.likeliest(log_likelihood_gains(evidence, design.sizes, rate), rate)
        if spread and not decoded.is_nearly_solved:
            other_attacks["bayes-alike"] = decoded.probabilities
            decoded = decode(decoder, release, seed, max_sweeps, spread=spread)
            status = replace(decoded.run_status, audiences_differ=True)
    return stack_result(decoded.probabilities, decoded.states, other_attacks), status
