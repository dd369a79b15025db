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
from leakgauge.attributes.methods.ranking import Guesses, predicted_users
from leakgauge.graph.chunks import Flags
from leakgauge.statistics import Estimate, Z

SCHEMA = pa.schema(
    {"method": pa.string(), "user": pa.string(), "estimate": pa.float64(), "is_target": pa.bool_()}
)

ErrorSums = NDArray[np.float64]  # the scored users, their absolute errors, and those squared


def sum_errors(
    guesses: Mapping[str, Guesses], truth: Flags, numbers: Numbers, roles: Roles
) -> dict[str, ErrorSums]:
    is_scored, sums = has_label(truth), {}
    for name, own in guesses.items():
        errors = np.abs(
            own.numbers[np.flatnonzero(is_scored[roles.is_predicted])] - numbers[is_scored]
        )
        sums[name] = np.array([len(errors), errors.sum(), errors @ errors])
    return sums


def mean_error(sums: ErrorSums) -> Estimate:
    users, total, squares = sums.tolist()
    mean = total / users
    half = Z * sqrt(max(0.0, squares / users - mean**2) / (users - 1))
    return Estimate(mean, max(0.0, mean - half), mean + half)


def estimate_rows(
    guesses: Mapping[str, Guesses], roles: Roles, users: pa.Table
) -> Iterator[pa.Table]:
    names, is_target = predicted_users(roles, users)
    for method, own in guesses.items():
        yield pa.table(
            [pa.repeat(method, len(names)), names, own.numbers, is_target], schema=SCHEMA
        )
