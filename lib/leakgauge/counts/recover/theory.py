"""What density evolution predicts for the design that is being audited."""

from __future__ import annotations

from dataclasses import dataclass

from leakgauge.counts.designs.degrees import optimal_beta
from leakgauge.counts.recover.inputs import PushLog
from leakgauge.counts.thresholds import evolution


@dataclass(frozen=True)
class TheoryPrediction:
    """What `bounds` would do with exact counts, on a large random design with the same degrees.

    Other decoders can do better, so none of this shows that a design is safe.
    """

    rate: float  # the estimated share of users whose bit is 1
    beta: float  # the number of articles over the number of users
    threshold_rate: float  # every bit is found if the rarer bit's share is at most this
    threshold_beta: float  # or if beta is at least this, with audiences of near-equal size
    optimal_beta: float  # the lowest that any degrees could make `threshold_beta`
    unresolved_share: float  # of the users
    recoverable: bool  # whether every bit is found


def predict_threshold(log: PushLog, rate: float) -> TheoryPrediction:
    users, articles = log.pushes.user_degrees, log.article_degrees
    clipped_rate = min(max(rate, 1e-9), 1 - 1e-9)
    return TheoryPrediction(
        rate=rate,
        beta=log.pushes.articles / log.pushes.users,
        threshold_rate=evolution.threshold_rate(users, articles),
        threshold_beta=evolution.threshold_beta(users, clipped_rate),
        optimal_beta=optimal_beta(rate),
        unresolved_share=evolution.unresolved_share(users, articles, clipped_rate),
        recoverable=evolution.recovers(users, articles, clipped_rate),
    )
