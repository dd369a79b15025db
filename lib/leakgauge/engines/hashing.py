"""Seeded random draws that depend neither on the order of rows nor on how they are partitioned.

A row's draw is a hash of the seed and of the row itself, so it is the same on every engine. The
hashes are not cryptographic.
"""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

_SPLITMIX_STEP = np.uint64(0x9E3779B97F4A7C15)

# A constant, such as a seed or the name of what is drawn, or else a column of numbers or of text.
Part: TypeAlias = int | np.integer | str | NDArray[Any] | pa.Array | pa.ChunkedArray


def seeded_draws(seed: int, *parts: Part) -> NDArray[np.float64]:
    """A number from 0 to below 1 for each row, which depends on the seed and its parts alone."""
    return (hash_of(seed, *parts) >> np.uint64(11)) / 2**53


def hash_of(*parts: Part) -> NDArray[np.uint64]:
    """A hash of each row's parts. Each part is a number of SplitMix64 steps from the last hash."""
    hashes = np.ones(1, np.uint64)
    for part in parts:
        hashes = hash_numbers(hashes + _SPLITMIX_STEP * _as_numbers(part))
    return hashes


def hash_numbers(numbers: NDArray[np.integer]) -> NDArray[np.uint64]:
    """A well-mixed hash of each number. pandas uses SplitMix64's mixing function."""
    from pandas.util import hash_array

    return np.asarray(hash_array(numbers.astype(np.uint64)))


def _as_numbers(part: Part) -> NDArray[np.uint64]:
    from pandas.util import hash_array

    if isinstance(part, int | np.integer):
        return np.array([int(part) % 2**64], np.uint64)
    cells = np.array([part], object) if isinstance(part, str) else np.asarray(part)
    if cells.dtype.kind == "f":
        return cells.astype(np.float64).view(np.uint64)
    if cells.dtype.kind in "iub":
        return cells.astype(np.uint64)
    return np.asarray(hash_array(cells, categorize=False))
