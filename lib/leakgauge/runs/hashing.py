"""Seeded random choices that do not depend on the order of rows or on how they are partitioned.

Each row's draw is a hash of the seed and of the row itself. The hash equals Spark SQL's `xxhash64`.
"""

from __future__ import annotations

from typing import TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from xxhash import xxh64_intdigest

SPARK_SEED = 42  # from which Spark's hash functions start
_PRIMES = [
    np.uint64(prime)
    for prime in (0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9, 0x27D4EB2F165667C5)
]

# What is hashed: constants first, and then either columns of 32-bit numbers or one column of text.
Part: TypeAlias = str | np.integer | NDArray[np.int32] | NDArray[np.float32] | pa.ChunkedArray


def seeded_draws(seed: int, *parts: Part) -> NDArray[np.float64]:
    """A number from 0 to 1 for each row, which depends on the seed and that row's parts alone."""
    return (xxhash64(np.int64(seed), *parts) & np.uint64(2**32 - 1)) / 2**32


def xxhash64(*parts: Part) -> NDArray[np.uint64]:
    """Spark's `xxhash64` of each row. Each part's hash is the seed for hashing the next part."""
    start = SPARK_SEED
    hashes = None
    for part in parts:
        if isinstance(part, str):
            start = xxh64_intdigest(part.encode(), start)
        elif isinstance(part, np.integer):
            start = xxh64_intdigest(part.tobytes(), start)
        elif isinstance(part, np.ndarray):
            before = np.full(len(part), start, np.uint64) if hashes is None else hashes
            hashes = _xxhash64_of_words(part.view(np.uint32), before)
        else:
            texts = part.cast(pa.large_binary()).to_pylist()
            hashes = np.array([xxh64_intdigest(text, start) for text in texts], np.uint64)
    assert hashes is not None
    return hashes


def _xxhash64_of_words(words: NDArray[np.uint32], seeds: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """XXH64 of each 4-byte word, with a seed for each. The xxhash package takes one at a time."""
    first, second, third, last = _PRIMES
    state = (seeds + last + np.uint64(4)) ^ (words.astype(np.uint64) * first)
    state = (state << np.uint64(23) | state >> np.uint64(41)) * second + third
    state = (state ^ state >> np.uint64(33)) * second
    state = (state ^ state >> np.uint64(29)) * third
    return np.asarray(state ^ state >> np.uint64(32))
