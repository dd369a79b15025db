"""The fewest cells that must be suppressed to reach k, exactly, for a table with few keys."""

from __future__ import annotations

from itertools import product

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp


def fewest_suppressed_cells(people: pd.DataFrame, k: int) -> int:
    """Solve an integer program that assigns rows to patterns, each with no rows or at least k.

    A pattern is a row of keys in which some cells are replaced by `*`.
    """
    keys, distinct_rows = list(people), people.value_counts().rename("_rows").reset_index()
    possible = []
    for is_hidden in product([False, True], repeat=len(keys)):
        patterns = distinct_rows.assign(**dict.fromkeys(people.columns[list(is_hidden)], "*"))
        has_rows = patterns.groupby(keys)["_rows"].transform("sum") >= k
        possible.append(patterns[has_rows].assign(_cost=sum(is_hidden)))
    pairs = pd.concat(possible)  # of a distinct row and a pattern that it fits

    ones, places = np.ones(len(pairs)), np.arange(len(pairs))
    pairs_by_row = sparse.csr_array((ones, (pairs.index, places)))
    pairs_by_pattern = sparse.csr_array((ones, (pairs.groupby(keys).ngroup(), places)))
    pattern_count, rows = pairs_by_pattern.shape[0], distinct_rows["_rows"]
    # The unknowns are the number of rows in each pair, and then whether each pattern is used.
    all_rows_placed = (
        [pairs_by_row, sparse.csr_array((len(distinct_rows), pattern_count))],
        rows,
        rows,
    )
    at_least_k = [pairs_by_pattern, -k * sparse.eye(pattern_count)], 0, np.inf
    capacity = pairs_by_pattern.multiply(pairs["_rows"].to_numpy()).T
    only_if_used = [sparse.eye(len(pairs)), -capacity], -np.inf, 0
    is_binary = np.arange(len(pairs) + pattern_count) >= len(pairs)
    solved = milp(
        np.append(pairs["_cost"], np.zeros(pattern_count)),
        constraints=[
            LinearConstraint(sparse.hstack(sides), low, high)
            for sides, low, high in (all_rows_placed, at_least_k, only_if_used)
        ],
        integrality=is_binary,
        bounds=Bounds(0, np.where(is_binary, 1, np.inf)),
    )
    return round(float(solved.fun))
