"""The softmax function and its loss, for matrices of users by values.

The fits call these in every iteration. `scipy.special.log_softmax` gives the same to within
rounding, but it is slow along short rows: on 20,000 users it takes about 6 times as long for 2
values, 3 times for 6 values, and 1.5 times for 50.
"""

from __future__ import annotations

from functools import reduce

import numpy as np

from leakgauge.graph.chunks import Floats

SHORT_ROW = 16  # values; up to this, a row's largest is found by going down the columns


def log_softmax(logits: Floats) -> Floats:
    """The logarithm of each user's probability of each value."""
    if logits.shape[1] > SHORT_ROW:
        largest = logits.max(axis=1, keepdims=True)
    else:
        largest = reduce(np.maximum, logits.T)[:, None]
    shifted: Floats = logits - largest
    # A product with ones adds up short rows faster than `sum` does.
    shifted -= np.log(np.exp(shifted) @ np.ones((shifted.shape[1], 1), shifted.dtype))
    return shifted


def softmax(logits: Floats) -> Floats:
    return np.exp(log_softmax(logits))


def log_loss(logits: Floats, label_shares: Floats) -> tuple[float, Floats]:
    """The users' summed cross-entropy with their labels, and its gradient in the logits."""
    logs = log_softmax(logits)
    return -float((label_shares * logs).sum(dtype=np.float64)), np.exp(logs) - label_shares
