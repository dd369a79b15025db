"""The fewest cells that must be suppressed to reach k, exactly, for a table with few keys."""

from __future__ import annotations

from itertools import product

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp


def fewest_suppressed_cells(people: pd.DataFrame, k: int) -> int:
    """By an integer program: rows go to patterns of kept cells, each with no rows or at least k."""
    keys, kinds = list(people), people.value_counts().rename("_rows").reset_index()
    possible = []
    for is_hidden in product([False, True], repeat=len(keys)):
        patterns = kinds.assign(**dict.fromkeys(people.columns[list(is_hidden)], "*"))
        has_rows = patterns.groupby(keys)["_rows"].transform("sum") >= k
        possible.append(patterns[has_rows].assign(_cost=sum(is_hidden)))
    pairs = pd.concat(possible)  # of a kind of row and a pattern that it fits

    ones, places = np.ones(len(pairs)), np.arange(len(pairs))
    of_kind = sparse.csr_array((ones, (pairs.index, places)))
    of_pattern = sparse.csr_array((ones, (pairs.groupby(keys).ngroup(), places)))
    count, rows = of_pattern.shape[0], kinds["_rows"]
    # The unknowns are each pair's rows, and then whether each pattern is used.
    every_row = [of_kind, sparse.csr_array((len(kinds), count))], rows, rows
    enough = [of_pattern, -k * sparse.eye(count)], 0, np.inf
    room = of_pattern.multiply(pairs["_rows"].to_numpy()).T
    only_if_used = [sparse.eye(len(pairs)), -room], -np.inf, 0
    is_switch = np.arange(len(pairs) + count) >= len(pairs)
    solved = milp(
        np.append(pairs["_cost"], np.zeros(count)),
        constraints=[
            LinearConstraint(sparse.hstack(sides), low, high)
            for sides, low, high in (every_row, enough, only_if_used)
        ],
        integrality=is_switch,
        bounds=Bounds(0, np.where(is_switch, 1, np.inf)),
    )
    return round(float(solved.fun))
