"""What the published numbers say of each value's count in each cell."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from leakgauge.counts.mechanisms import CountEvidence
from leakgauge.microdata.arrays import Counts, Reals

UNSEEN = 1e10  # the variance of a count that is not published


@dataclass(frozen=True, eq=False)
class CellEvidence:
    """What is known of each true count, in arrays of cells by values.

    A count surely lies from `low` to `high`. `mean` and `variance` are a normal approximation.
    """

    low: Counts
    high: Counts
    mean: Reals
    variance: Reals
    places: NDArray[np.intp]  # each count's position in `evidence`, or -1 if it is not published
    evidence: CountEvidence

    @classmethod
    def of(
        cls,
        evidence: CountEvidence,
        is_published: NDArray[np.bool_],
        sizes: Counts,
        totals: Counts | None = None,
    ) -> CellEvidence:
        """Lay the evidence out by cell and value.

        `totals` are the counts of the first cell, if the attacker knows them exactly. Every cell's
        size is known, so the limits of each count are tightened by those of the cell's other
        counts.
        """
        places = np.where(is_published, is_published.cumsum().reshape(is_published.shape) - 1, -1)
        low = np.where(is_published, evidence.low[places], 0)
        high = np.where(is_published, evidence.high[places], sizes[:, None])
        mean = np.where(is_published, evidence.mean[places], 0.0)
        variance = np.where(is_published, evidence.variance[places], UNSEEN)
        if totals is not None:
            low[0], high[0], mean[0], variance[0] = totals, totals, totals, 0
        spare = (sizes - low.sum(axis=1))[:, None]
        excess = (high.sum(axis=1) - sizes)[:, None]
        low, high = np.maximum(low, high - excess), np.minimum(high, low + spare)
        return cls(low, high, mean, variance, places, evidence)

    def log_likelihood(self, cells: slice, value: int, counts: Reals) -> Reals:
        """The log-likelihood of what was published, if the cells (rows) had these true counts.

        The counts must lie within their cell's limits.
        """
        if self.evidence.likelihood is None:
            return np.zeros(counts.shape)
        places = self.places[cells, value]
        logs = np.zeros(counts.shape)
        seen = places >= 0
        logs[seen] = self.evidence.likelihood(places[seen, None], counts[seen])  # type: ignore[arg-type]
        return logs

    def balanced(self, sizes: Counts) -> tuple[Reals, Reals]:
        """The means and variances, once each cell's counts are made to add up to its size."""
        shares = self.variance / np.maximum(self.variance.sum(axis=1, keepdims=True), 1e-12)
        lacking = (sizes - self.mean.sum(axis=1))[:, None]
        return self.mean + shares * lacking, self.variance * (1 - shares)
