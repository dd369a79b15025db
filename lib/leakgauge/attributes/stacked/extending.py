"""Extending the content model by whatever else in the files tells something.

A second regression learns from the features that passed the screening. It starts from what the
first says of each user without their own label, so it learns only what is new, and it gets a
penalty of its own. The two then add up to one model. If nothing passes, the first stays as it is.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from leakgauge.arrays import Floats
from leakgauge.attributes.attacker import GraphAttacker, signal
from leakgauge.attributes.further.sample import DrawnSample, drawn_sample
from leakgauge.attributes.further.screening import Screened, screen
from leakgauge.attributes.further.sources import sources_of_stacked
from leakgauge.attributes.stacked.content import (
    ContentFeatures,
    LinearModel,
    content_model,
    feature_rows,
    fit_linear,
)
from leakgauge.attributes.stacked.fitting import UNLABELLED_EXAMPLES, UserSample, user_sample
from leakgauge.engines.engine import PieceAndAnswer, Pieces


@signal("screen columns", drawn_sample, reads=("edges", "behaviors"))
def screened(attacker: GraphAttacker, sample: DrawnSample) -> Screened:
    return screen(attacker, sample, sources_of_stacked(attacker))


@signal("fit columns", user_sample, content_model, screened, reads=("disclosures", "validation"))
def extended_model(
    attacker: GraphAttacker, sample: Pieces[UserSample], first: LinearModel, found: Screened
) -> LinearModel:
    if not found.blocks:
        return first
    engine, scale, usual = attacker.engine, first.scale, np.log(attacker.training.base_rates)
    # What passed by chance is found out on the examples, before it is computed for everyone.
    is_few = 2 * (attacker.training.users + UNLABELLED_EXAMPLES) < attacker.links.shape.users
    is_wanted = engine.map(lambda users: users.is_example, sample) if is_few else None
    tried = feature_rows(replace(attacker, is_wanted=is_wanted), sample, found.blocks)
    second = fit_linear(attacker, sample, tried, first)
    if second.features is first.features:
        return second

    def rows(of_first: Any, of_second: Any) -> Any:
        from scipy import sparse

        return sparse.csr_array(sparse.hstack([of_first[:, :-1], of_second], "csr"))

    def weights(of_first: Floats, of_second: Floats) -> PieceAndAnswer[Floats]:
        intercepts = usual + scale * (of_first[-1:] - usual) + of_second[-1:]
        both = np.vstack([scale * of_first[:-1], of_second[:-1], intercepts], dtype=np.float32)
        return PieceAndAnswer(both, both[-1:].copy())

    ours, theirs = first.features, second.features
    features = ContentFeatures(
        engine.map(rows, ours.rows, theirs.read(attacker) if is_few else theirs.rows),
        [*ours.blocks, *theirs.blocks],
        np.append(ours.kinds, theirs.kinds),
        ours.capped or theirs.capped,
        lambda seen: seen.engine.map(rows, ours.read(seen), theirs.read(seen)),
    )
    both = engine.map(weights, first.weights, second.weights)
    return replace(
        first, features=features, weights=both, loss=second.loss, converged=second.converged
    )
