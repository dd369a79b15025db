"""The homework's bonus: one person's secret, knowing only their own public columns."""

from __future__ import annotations

from itertools import count

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lstsq

from leakgauge.counts.defenses.mechanisms import Reals
from leakgauge.microdata.settings import is_prime

MAX_ROWS = 300  # the regression has five unknowns for each row
FORMS = ("as-written", "with-offset")


def single_target_prime(rows: int) -> int:
    return next(filter(is_prime, count(5 * rows)))


def attack_each(inputs: Reals, bits: NDArray[np.bool_], seed: int, trial: int) -> dict[str, int]:
    """How many people each form gets right from 2P exact answers, and how many share a hash."""
    random = np.random.default_rng([seed, trial, len(FORMS)])
    prime = single_target_prime(len(bits))
    hashes = (inputs @ random.integers(prime, size=inputs.shape[1])).astype(np.int64) % prime
    factors, offsets = random.integers(prime, size=(2, 2 * prime, 1))
    found = {"colliding": int((np.bincount(hashes)[hashes] > 1).sum())}
    # As written, p(h) + p(-h) = 1 in every query, which halves the rank.
    for form, offset in zip(FORMS, (0, offsets), strict=True):
        queries = ((factors * np.arange(prime) + offset) % prime % 2).astype(float)
        ones = _regress(queries, queries[:, hashes] @ bits)
        found[form] = int(((ones[hashes] > 0.5) == bits).sum())
    return found


def _regress(queries: Reals, answers: Reals) -> Reals:
    """The number of ones with each hash."""
    return np.asarray(lstsq(queries, answers, cond=1e-9, lapack_driver="gelsy")[0])
