"""The attack on the order of rows, as in an export that was sorted by the attribute.

It knows only where each user's first rows stand in each table, and lets the training users
in the same stretches of the table vote. No other attack sees the order, so no other depends on it.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from leakgauge.arrays import Floats
from leakgauge.attributes.attacker import GraphAttacker, Scores, signal
from leakgauge.attributes.further.sample import DrawnSample, drawn_sample
from leakgauge.attributes.further.screening import screen
from leakgauge.attributes.further.sources import sources_of_order
from leakgauge.attributes.labels import shares_of
from leakgauge.attributes.stacked.content import feature_rows
from leakgauge.attributes.stacked.fitting import UserSample, user_sample
from leakgauge.engines.engine import Pieces

BY_ORDER = "the order of rows"  # as an attack, by the name that a report gives it
SHRINKAGE = 0.5  # added to the weight of each stretch, so that one with few users counts for less


@signal("attack order", user_sample, drawn_sample, reads=("edges", "behaviors", "disclosures"))
def by_order(
    attacker: GraphAttacker, sample: Pieces[UserSample], drawn: DrawnSample
) -> Scores | None:
    """None if the order tells nothing of the training users that their own links do not."""
    if not (blocks := screen(attacker, drawn, sources_of_order(attacker), is_simple=True).blocks):
        return None
    rows, base_rates = feature_rows(attacker, sample, blocks).rows, attacker.training.base_rates

    def add_up(features: Any, sample: UserSample, labels: Any) -> Floats:
        """For each feature: its training users' labels less the usual, and then their weight."""
        voters = features[sample.folds >= 0]
        votes = voters.T @ (shares_of(labels[sample.folds >= 0]) - base_rates)
        return np.column_stack([votes, voters.power(2).sum(axis=0)]).astype(np.float32)

    sums = attacker.engine.reduce(add_up, np.add, rows, sample, attacker.training.labels)
    votes = sums[:, :-1] / (sums[:, -1:] + SHRINKAGE)
    return Scores(attacker.engine.map(lambda features: features @ votes, rows))
