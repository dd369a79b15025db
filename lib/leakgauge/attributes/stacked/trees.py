"""Boosted trees that correct the combiner, where evidence tells more in combination than alone."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from math import ceil
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakgauge.attributes.stacked import FOLDS, UNMASKED
from leakgauge.graph.chunks import Floats

MAX_ROUNDS = 300
PATIENCE = 12  # rounds without a gain
MIN_GAIN = 0.002  # the share of the held-out loss that trees must save, to be used at all
# A fold gets trees of its own, so that it can be held out. No more folds do than it takes to hold
# out so many users.
HELD_OUT_USERS = 5_000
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

# From some users and the corrections to their outputs, to the loss, its gradients and curvatures.
TreeLoss = Callable[[NDArray[np.bool_], Floats], tuple[float, Floats, Floats]]


@dataclass(frozen=True, eq=False)
class Trees:
    forests: list[bytes]  # for each fold, trees that have not seen it, in XGBoost's own format

    def corrections(self, inputs: Floats, fold: int = UNMASKED) -> Floats:
        """Users by outputs: from one fold's forest, or else the mean of all the forests."""
        forests = self.forests[fold : fold + 1] or self.forests
        each = [
            _load_forest(forest).inplace_predict(inputs).reshape(len(inputs), -1)
            for forest in forests
        ]
        return np.asarray(np.mean(each, axis=0))


@lru_cache(FOLDS)
def _load_forest(forest: bytes) -> Any:
    import xgboost

    return xgboost.Booster({"nthread": 1}, model_file=bytearray(forest))


def fit_trees(
    inputs: Floats, outputs: int, folds: NDArray[np.int8], loss: TreeLoss, seed: int
) -> Trees | None:
    """Grow the folds' forests in step while their held-out users gain. None if they gain little."""
    growing = [
        _GrowingForest(inputs, outputs, folds == fold, loss, seed)
        for fold in range(min(FOLDS, ceil(FOLDS * HELD_OUT_USERS / len(folds))))
    ]
    losses = [sum(forest.held_out_loss() for forest in growing)]
    while len(losses) <= min(MAX_ROUNDS, int(np.argmin(losses)) + PATIENCE):
        for forest in growing:
            forest.grow()
        losses.append(sum(forest.held_out_loss() for forest in growing))
    if not min(losses) < (1 - MIN_GAIN) * losses[0]:
        return None
    rounds = int(np.argmin(losses))
    return Trees([bytes(forest.booster[:rounds].save_raw()) for forest in growing])


class _GrowingForest:
    """One fold's XGBoost model, grown a round at a time on a loss of ours."""

    def __init__(
        self,
        inputs: Floats,
        outputs: int,
        is_held_out: NDArray[np.bool_],
        loss: TreeLoss,
        seed: int,
    ) -> None:
        import xgboost

        self._loss, self._outputs, self._rounds = loss, outputs, 0
        self._training, self._held_out = (
            (users, xgboost.DMatrix(inputs[users], np.zeros((users.sum(), outputs)), nthread=1))
            for users in (~is_held_out, is_held_out)
        )
        settings = SETTINGS | {"seed": seed % 2**31, "seed_per_iteration": True}
        self.booster = xgboost.Booster(settings, [self._training[1], self._held_out[1]])

    def _current_loss(self, users: NDArray[np.bool_], matrix: Any) -> tuple[float, Floats, Floats]:
        corrections = self.booster.predict(matrix, output_margin=True)
        return self._loss(users, corrections.reshape(-1, self._outputs))

    def held_out_loss(self) -> float:
        return self._current_loss(*self._held_out)[0]

    def grow(self) -> None:
        _, gradients, curvatures = self._current_loss(*self._training)
        self.booster.boost(self._training[1], self._rounds, grad=gradients, hess=curvatures)
        self._rounds += 1
