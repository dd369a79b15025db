"""What the attacks of `recover` hand to one another, and then to the scoring."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from leakgauge.arrays import Reals
from leakgauge.counts.decoding.certainty import States


@dataclass(frozen=True, eq=False)
class Guesses:
    """What the attacks on one release say about the counted users of one user block."""

    ids: NDArray[np.int32]  # ascending
    probabilities: Reals  # the decoder's, that a user added 1 to the counts
    states: States
    # The probabilities of the attacks that run beside `bayes`, by their names. `bayes-alike` is
    # `bayes` with one rate for all users, and is kept if `bayes` goes on to use more.
    others: dict[str, Reals] = field(default_factory=dict)
