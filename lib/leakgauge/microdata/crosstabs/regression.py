"""The attack `features`: a regression of the cells' counts on what their people are like.

Cells that share a feature, such as the start of a postcode, pool their evidence. A column that is
in no table counts too, as far as the cells differ in their mix of it: if the wards with more French
speakers have more yes votes, French speakers probably vote yes. That is an ecological regression.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from leakgauge.arrays import Counts, Flags, Reals
from leakgauge.microdata.crosstabs.tables import Crosstabs
from leakgauge.microdata.groupings import CellNumbers, Groupings, find_groupings
from leakgauge.microdata.patterns import MIN_RATE, Pattern, PatternLearner, rate_variances

MAX_GROUPING_CELLS, MAX_ENTRIES = 2_000, 5_000_000
MAX_QUESTIONS = 12  # values, or groups of them, that get a regression each


def groupings_for_regression(public: pd.DataFrame, people: Counts) -> Groupings:
    """Fewer than elsewhere, since they are fitted in every draw of the noise."""
    return find_groupings(public, people, MAX_GROUPING_CELLS, most_entries=MAX_ENTRIES)


@dataclass(frozen=True, eq=False)
class CellRegression:
    cells: NDArray[np.intp]  # whose counts are used
    sizes: Counts  # of those cells
    of_cells: Groupings
    of_rows: Any  # the groupings' matrix for the rows that are guessed

    @classmethod
    def of(cls, tables: Crosstabs, is_used: Flags, groupings: Groupings) -> CellRegression:
        """The groupings are of the tables' classes. Margins would count their people again."""
        cells = np.flatnonzero(is_used)
        members = sparse.csr_array(tables.matrix())[cells] @ sparse.diags_array(tables.people * 1.0)
        shares = sparse.diags_array(1 / tables.sizes[cells]) @ members @ groupings.cells
        of_cells = replace(groupings, cells=sparse.csr_array(shares), splits_rows=True)
        return cls(cells, tables.sizes[cells], of_cells, groupings.cells)

    def chances(
        self, mean: Reals, variance: Reals, shares: Reals, value_sets: Sequence[CellNumbers]
    ) -> tuple[Reals, float]:
        """Rows by values, and the chance that there is any pattern. `shares` are the overall ones.

        Each way to group the secret's values gets its regressions. The coarsest have the least
        noise, so the chances are scaled to agree with those last.
        """
        commonest = np.minimum(np.argsort(np.argsort(-shares, kind="stable")), MAX_QUESTIONS - 1)
        coarser = sorted((each for each in value_sets if each.max() < MAX_QUESTIONS), key=np.max)
        chances, likeliest = np.tile(shares, (self.of_rows.shape[0], 1)), 0.0
        for sets in [commonest, *reversed(coarser)]:
            members = np.eye(sets.max() + 1)[sets]
            counts, noise = (figure[self.cells] @ members for figure in (mean, variance))
            rates = shares @ members
            asked = range(len(rates) == 2, len(rates))  # of two, the first follows from the second
            patterns = [self._pattern(counts[:, at], noise[:, at], rates[at]) for at in asked]
            lifts = np.column_stack([pattern.expected_lifts for pattern in patterns])
            lifts = np.outer(lifts, [-1, 1]) if len(rates) == 2 else lifts
            wanted = np.maximum(rates + lifts, MIN_RATE * rates)
            chances *= (wanted / wanted.sum(axis=1, keepdims=True) / (chances @ members))[:, sets]
            likeliest = max(likeliest, *(pattern.chance for pattern in patterns))
        return chances, likeliest

    def _pattern(self, counts: Reals, noise: Reals, rate: float) -> Pattern:
        weights = self.sizes / (self.sizes * rate * (1 - rate) + noise)
        learner = PatternLearner(self.of_cells, weights * self.sizes, rate_variances(rate))
        pattern = learner.fit_cells(weights * counts)
        overall = np.average(self.of_cells.cells @ pattern.lifts, weights=self.sizes)
        return Pattern(self.of_rows @ pattern.lifts - overall, pattern.chance)
