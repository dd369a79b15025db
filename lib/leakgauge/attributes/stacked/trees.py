"""Boosted trees that correct the combiner, where evidence tells more in combination than alone."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from math import ceil
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakgauge.attributes.stacked import FOLDS
from leakgauge.graph.chunks import Floats

MAX_ROUNDS = 300
PATIENCE = 12  # rounds without a gain
LEAST_GAIN = 0.002  # of the held-out loss, for which trees are used at all
JUDGES = 5_000  # users; no more folds get trees of their own than it takes to have so many
SETTINGS = {
    "max_depth": 4,
    "eta": 0.1,
    "subsample": 0.8,
    "colsample_bynode": 0.5,
    "min_child_weight": 3,
    "lambda": 10,
    "max_bin": 128,
    "base_score": 0,
    "nthread": 1,
    "disable_default_eval_metric": True,
}

# For some users and the corrections to their outputs: the loss, its slopes and its curvatures.
Loss = Callable[[NDArray[np.bool_], Floats], tuple[float, Floats, Floats]]


@dataclass(frozen=True, eq=False)
class Trees:
    forests: list[bytes]  # in XGBoost's own format; each has not seen the fold of its number

    def corrections(self, inputs: Floats, fold: int = FOLDS) -> Floats:
        """Users by outputs: from one fold's trees, or else the mean of all."""
        forests = self.forests[fold : fold + 1] or self.forests
        each = [_opened(own).inplace_predict(inputs).reshape(len(inputs), -1) for own in forests]
        return np.asarray(np.mean(each, axis=0))


@lru_cache(FOLDS)
def _opened(forest: bytes) -> Any:
    import xgboost

    return xgboost.Booster({"nthread": 1}, model_file=bytearray(forest))


def fit_trees(
    inputs: Floats, outputs: int, folds: NDArray[np.int8], loss: Loss, seed: int
) -> Trees | None:
    """All folds' trees grow in step, for as long as their held-out users gain."""
    growing = [
        _Growing(inputs, outputs, folds == fold, loss, seed)
        for fold in range(min(FOLDS, ceil(FOLDS * JUDGES / len(folds))))
    ]
    losses = [sum(own.held_out_loss() for own in growing)]
    while len(losses) <= min(MAX_ROUNDS, int(np.argmin(losses)) + PATIENCE):
        for own in growing:
            own.grow()
        losses.append(sum(own.held_out_loss() for own in growing))
    if not min(losses) < (1 - LEAST_GAIN) * losses[0]:
        return None
    rounds = int(np.argmin(losses))
    return Trees([bytes(own.booster[:rounds].save_raw()) for own in growing])


class _Growing:
    def __init__(
        self, inputs: Floats, outputs: int, judges: NDArray[np.bool_], loss: Loss, seed: int
    ) -> None:
        import xgboost

        self._loss, self._outputs, self._rounds = loss, outputs, 0
        self._learning, self._judging = (
            (users, xgboost.DMatrix(inputs[users], np.zeros((users.sum(), outputs)), nthread=1))
            for users in (~judges, judges)
        )
        settings = SETTINGS | {"seed": seed % 2**31, "seed_per_iteration": True}
        self.booster = xgboost.Booster(settings, [self._learning[1], self._judging[1]])

    def _now(self, users: NDArray[np.bool_], matrix: Any) -> tuple[float, Floats, Floats]:
        corrections = self.booster.predict(matrix, output_margin=True)
        return self._loss(users, corrections.reshape(-1, self._outputs))

    def held_out_loss(self) -> float:
        return self._now(*self._judging)[0]

    def grow(self) -> None:
        _, slopes, curvatures = self._now(*self._learning)
        self.booster.boost(self._learning[1], self._rounds, grad=slopes, hess=curvatures)
        self._rounds += 1
