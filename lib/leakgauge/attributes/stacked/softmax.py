"""SciPy's softmax and its loss, for matrices of users by values."""

from __future__ import annotations

import numpy as np

from leakgauge.graph.chunks import Floats

SHORT_ROW = 8  # values


def log_softmax(logits: Floats) -> Floats:
    """The logarithm of each user's probability of each value."""
    from scipy import special

    if logits.shape[1] <= SHORT_ROW:
        # NumPy sums along short rows several times faster if they are stored column by column.
        logits = np.asfortranarray(logits)
    return np.ascontiguousarray(special.log_softmax(logits, axis=1))


def softmax(logits: Floats) -> Floats:
    return np.exp(log_softmax(logits))


def log_loss(logits: Floats, label_shares: Floats) -> tuple[float, Floats]:
    """The users' summed cross-entropy with their labels, and its gradient in the logits."""
    logs = log_softmax(logits)
    return -float((label_shares * logs).sum(dtype=np.float64)), np.exp(logs) - label_shares
