"""The methods that `--methods` can name, and the rule that ranks their scores.

A method does no heavy work itself. It names signals (see signals.py), and turns some users' rows of
them into a score for each value. Besides those rows it gets `shares`: how common each value is.
What a report says of each method is in report/phrases/terms.py.

| signal | what its rows hold |
| --- | --- |
| `prior` | residuals (probabilities less 0.5) from behaviors alone |
| `social`, `attriinfer` | residuals from Equation 8, without and with behaviors |
| `vial` | the votes that a random walk collects |
| `basic` | log-odds from belief propagation |
| `stacked` | probabilities less the `shares` |
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

ScoreMatrix = NDArray[np.floating]  # users by values

TIE_TOLERANCE = 5e-7  # a few roundings of a 32-bit float


@dataclass(frozen=True)
class Method:
    signals: tuple[str, ...]  # their names in `SIGNALS`
    raw_scores: Callable[[Mapping[str, ScoreMatrix]], ScoreMatrix]  # by which values are ranked
    reported: Callable[[ScoreMatrix], ScoreMatrix] = lambda raw: raw  # as `predictions` has them
    can_saturate: bool = False  # --clip bounds its scores, so a user's may all be at the bound
    is_calibrated: bool = False  # its scores are the probabilities of being right


def _plus_half(residuals: ScoreMatrix) -> ScoreMatrix:
    return residuals + 0.5


METHODS = {
    "random": Method((), lambda rows: rows["shares"]),
    "behavior": Method(("prior",), lambda rows: rows["prior"], _plus_half),
    "social": Method(("social",), lambda rows: rows["social"], can_saturate=True),
    "ensemble": Method(
        ("prior", "social"),
        lambda rows: np.maximum(rows["prior"], rows["social"]),
        _plus_half,
    ),
    "vial": Method(("vial",), lambda rows: rows["vial"]),
    "basic": Method(
        ("basic",),
        lambda rows: rows["basic"],
        lambda log_odds: (1 + np.tanh(log_odds / 2)) / 2,
    ),
    "attriinfer": Method(
        ("attriinfer",),
        lambda rows: rows["attriinfer"],
        can_saturate=True,
    ),
    "stacked": Method(
        ("stacked",),
        lambda rows: rows["stacked"] + rows["shares"],
        lambda probabilities: np.clip(probabilities, 0, 1),
        is_calibrated=True,
    ),
}


def top_positions(scores: ScoreMatrix, k: int) -> NDArray[np.intp]:
    """Each row's k best columns, best first.

    Columns run from the commonest value down, so ties go to the first. Scores within rounding of
    each other tie, or the order of a sum could change a prediction.
    """
    remaining = scores.copy()
    slack = TIE_TOLERANCE * np.abs(scores).max(axis=1, keepdims=True)
    positions = np.empty((len(scores), k), np.intp)
    for rank in range(k):
        positions[:, rank] = (remaining >= remaining.max(axis=1, keepdims=True) - slack).argmax(
            axis=1
        )
        remaining[np.arange(len(scores)), positions[:, rank]] = -np.inf
    return positions
