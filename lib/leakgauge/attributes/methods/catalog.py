"""The methods: each is a function of some users' rows of the signals that it names.

`prior` holds residuals from behaviors alone, and `social` and `attriinfer` those of Equation 8
without and with behaviors. `vial` holds votes, `basic` log-odds, and `stacked` probabilities less
the values' `shares`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Scores = NDArray[np.floating]

TIE_TOLERANCE = 5e-7  # a few roundings of a 32-bit float


@dataclass(frozen=True)
class Method:
    signals: tuple[str, ...]
    residual: Callable[[Mapping[str, Scores]], Scores]
    knows: str
    score: Callable[[Scores], Scores] = lambda residuals: residuals  # as it is reported
    can_saturate: bool = False  # its scores are those that --clip holds within bounds
    is_calibrated: bool = False  # its scores are the chances of being right


def _plus_half(residuals: Scores) -> Scores:
    return residuals + 0.5


METHODS = {
    "random": Method((), lambda rows: rows["shares"], "how common each value is"),
    "behavior": Method(("prior",), lambda rows: rows["prior"], "behaviors", _plus_half),
    "social": Method(("social",), lambda rows: rows["social"], "friendships", can_saturate=True),
    "ensemble": Method(
        ("prior", "social"),
        lambda rows: np.maximum(rows["prior"], rows["social"]),
        "both, one at a time",
        _plus_half,
    ),
    "vial": Method(("vial",), lambda rows: rows["vial"], "both, by a random walk"),
    "basic": Method(
        ("basic",),
        lambda rows: rows["basic"],
        "both, by messages",
        lambda log_odds: (1 + np.tanh(log_odds / 2)) / 2,
    ),
    "attriinfer": Method(
        ("attriinfer",), lambda rows: rows["attriinfer"], "both, together", can_saturate=True
    ),
    "stacked": Method(
        ("stacked",),
        lambda rows: rows["stacked"] + rows["shares"],
        "both, as far as each proves useful",
        lambda chances: np.clip(chances, 0, 1),
        is_calibrated=True,
    ),
}


def top_places(scores: Scores, k: int) -> NDArray[np.intp]:
    """Each row's k best columns, best first.

    Columns run from the commonest value down, so ties go to the first. Scores within rounding of
    each other tie, or the order of a sum could change a prediction.
    """
    remaining = scores.copy()
    slack = TIE_TOLERANCE * np.abs(scores).max(axis=1, keepdims=True)
    places = np.empty((len(scores), k), np.intp)
    for rank in range(k):
        places[:, rank] = (remaining >= remaining.max(axis=1, keepdims=True) - slack).argmax(axis=1)
        remaining[np.arange(len(scores)), places[:, rank]] = -np.inf
    return places
