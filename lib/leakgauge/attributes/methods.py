"""The methods: each is a function of some users' rows of the signals that it needs.

A signal is a matrix of residuals, users by values:
`prior` from behaviors alone; `social` and `attriinfer` from Equation 8, without and with behaviors.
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
    offset: float  # added to the residual to give the reported score
    knows: str


METHODS = {
    "random": Method((), lambda rows: rows["shares"], 0.0, "how common each value is"),
    "behavior": Method(("prior",), lambda rows: rows["prior"], 0.5, "behaviors"),
    "social": Method(("social",), lambda rows: rows["social"], 0.0, "friendships"),
    "ensemble": Method(
        ("prior", "social"),
        lambda rows: np.maximum(rows["prior"], rows["social"]),
        0.5,
        "both, one at a time",
    ),
    "attriinfer": Method(("attriinfer",), lambda rows: rows["attriinfer"], 0.0, "both, together"),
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
