"""An attack on one person's secret that needs only that person's public columns.

Everyone is hashed to a number below a prime P, and the queries depend on that hash alone. A
regression then finds how many people with each hash have the secret. It is the bonus question of
Harvard's CS208, Homework 1 (2019), run both as written there and with a random offset.
"""

from __future__ import annotations

from itertools import count

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lstsq

from leakgauge.microdata.arrays import Reals
from leakgauge.microdata.query_settings import is_prime

MAX_ROWS = 300  # the regression has five unknowns for each row
FORMS = ("as-written", "with-offset")


def single_target_prime(rows: int) -> int:
    return next(filter(is_prime, count(5 * rows)))


def attack_each(inputs: Reals, bits: NDArray[np.bool_], seed: int, trial: int) -> dict[str, int]:
    """Attack everyone with 2P exact answers.

    Returns how many people each form gets right, and how many have the same hash as another.
    """
    random = np.random.default_rng([seed, trial, len(FORMS)])
    prime = single_target_prime(len(bits))
    hashes = (inputs @ random.integers(prime, size=inputs.shape[1])).astype(np.int64) % prime
    factors, offsets = random.integers(prime, size=(2, 2 * prime, 1))
    counts = {"colliding": int((np.bincount(hashes)[hashes] > 1).sum())}
    # Without an offset, exactly one of h and -h is in each query, which halves the system's rank.
    for form, offset in zip(FORMS, (0, offsets), strict=True):
        queries = ((factors * np.arange(prime) + offset) % prime % 2).astype(float)
        ones = _regress(queries, queries[:, hashes] @ bits)
        counts[form] = int(((ones[hashes] > 0.5) == bits).sum())
    return counts


def _regress(queries: Reals, answers: Reals) -> Reals:
    """Estimate how many people with each hash have the value 1."""
    return np.asarray(lstsq(queries, answers, cond=1e-9, lapack_driver="gelsy")[0])
