"""How far each method's estimate of a number is from the truth."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from math import sqrt

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from leakgauge.attributes.labels.numbers import Numbers
from leakgauge.attributes.labels.roles import Roles
from leakgauge.attributes.labels.split import has_label
from leakgauge.attributes.methods.ranking import MethodGuesses, predicted_users
from leakgauge.graph.chunks import Flags
from leakgauge.statistics import Z_95, Estimate

SCHEMA = pa.schema(
    {"method": pa.string(), "user": pa.string(), "estimate": pa.float64(), "is_target": pa.bool_()}
)

ErrorSums = NDArray[np.float64]  # the count of scored users, and sums of their errors and squares


def sum_errors(
    guesses: Mapping[str, MethodGuesses], truth: Flags, numbers: Numbers, roles: Roles
) -> dict[str, ErrorSums]:
    is_scored, sums = has_label(truth), {}
    for name, guessed in guesses.items():
        estimates = guessed.numbers[np.flatnonzero(is_scored[roles.is_predicted])]
        errors = np.abs(estimates - numbers[is_scored])
        sums[name] = np.array([len(errors), errors.sum(), errors @ errors])
    return sums


def mean_error(sums: ErrorSums) -> Estimate:
    """The mean absolute error, with its normal interval."""
    users, total, squares = sums.tolist()
    mean = total / users
    half = Z_95 * sqrt(max(0.0, squares / users - mean**2) / (users - 1))
    return Estimate(mean, max(0.0, mean - half), mean + half)


def estimate_rows(
    guesses: Mapping[str, MethodGuesses], roles: Roles, users: pa.Table
) -> Iterator[pa.Table]:
    """A chunk's rows of the table `estimates`."""
    names, is_target = predicted_users(roles, users)
    for method, guessed in guesses.items():
        yield pa.table(
            [pa.repeat(method, len(names)), names, guessed.numbers, is_target], schema=SCHEMA
        )
