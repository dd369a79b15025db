"""Tables with noise, as they are published: their guarantee, and drawing them.

The guarantee holds if one person is added, removed, or changed in any way. Such a person moves at
most two counts of each measured table for each of their rows, and likewise two in the list of each
column's values. The lists and the tables share ε and δ.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import log, prod, sqrt

import numpy as np
import pandas as pd

from leakgauge.arrays import Counts, Reals
from leakgauge.counts.defenses import Defense
from leakgauge.counts.mechanisms import MECHANISMS, Noise, any_ceiling
from leakgauge.microdata.crosstabs.fitting import fit_counts
from leakgauge.microdata.crosstabs.listing import OTHER, ListedValues
from leakgauge.microdata.crosstabs.tables import Margin, finest

MAX_COUNTS = 2_000_000  # in the measured tables
LISTING_SHARE = 0.5  # of ε, that the lists would take if the user listed no column's values
POOL_DEVIATIONS = 5  # by which a pool's noisy total must be above 0, in a column of --values

Draw = Callable[[Noise, Counts], Reals]  # adds a mechanism's noise, in earnest or in a simulation


@dataclass(frozen=True, eq=False)
class ListedCounts:
    """Tables over all combinations of the listed values, which agree and are never negative."""

    labels: Mapping[str, Sequence[str]]  # of each axis: the values, and their pool if it is shown
    tables: Mapping[Margin, Reals]


@dataclass(frozen=True)
class NoisyTables:
    """What the user asks to publish. Nothing in it comes from the data but `most_rows`."""

    margins: Sequence[Margin]
    secret: str
    given: Mapping[str, ListedValues]  # by --values
    delta: float
    counted_rows: int  # of one person, under differential privacy
    most_rows: int  # that one person has, all of which `noise` counts

    @property
    def columns(self) -> list[str]:
        return [*dict.fromkeys(name for margin in self.margins for name in margin), self.secret]

    @property
    def unlisted(self) -> list[str]:
        return [name for name in self.columns if name not in self.given]

    def measured(self, defense: Defense) -> list[Margin]:
        """Under differential privacy the margins are added up, and so cost nothing."""
        return finest(self.margins) if MECHANISMS[defense.kind].is_private else list(self.margins)

    def calibrated(self, defense: Defense) -> Defense:
        """With the noise of the tables, and the guarantee of the whole release."""
        counts = 2 * len(self.measured(defense))
        if not MECHANISMS[defense.kind].is_private:
            defense = defense.calibrated(counts, self.delta, self.most_rows)
            return replace(defense, guarantee=None) if self.unlisted else defense
        if not self.unlisted:
            return defense.calibrated(counts, self.delta, self.counted_rows)
        part = Defense(defense.kind, defense.level - self._listing_epsilon(defense))
        part = part.calibrated(counts, self.delta / 2, self.counted_rows)
        assert part.guarantee is not None
        ceiling = any_ceiling(defense.level, self.delta)
        whole = replace(part.guarantee, epsilon=defense.level, delta=self.delta, ceiling=ceiling)
        return replace(part, level=defense.level, guarantee=whole)

    def _listing_epsilon(self, defense: Defense) -> float:
        return defense.level * LISTING_SHARE * len(self.unlisted) / len(self.columns)

    def threshold(self, defense: Defense) -> tuple[Noise, float]:
        """The noise on the counts of the unlisted columns' values, and what those must be above.

        Half of δ goes to the tables, a quarter to this noise, and a quarter to the chance that
        a value which only one person holds is listed.
        """
        rows, epsilon, columns = self.most_rows, 0.0, max(1, len(self.unlisted))
        if MECHANISMS[defense.kind].is_private and self.unlisted:
            rows, epsilon = self.counted_rows, self._listing_epsilon(defense)
            defense = Defense(defense.kind, epsilon).calibrated(2 * columns, self.delta / 4, rows)
        noise = _noise_of(defense)
        log_chance = log(self.delta / 4 / (rows * columns)) - float(np.logaddexp(0, epsilon))
        return noise, rows + noise.reach(log_chance)

    def list_values(
        self, rows: pd.DataFrame, defense: Defense, draw: Draw
    ) -> dict[str, ListedValues]:
        """`rows` has the distinct rows of all the columns, and their `count`."""
        noise, threshold = self.threshold(defense)
        return {
            name: self.given.get(name)
            or ListedValues.above(
                threshold, rows, name, name == self.secret, lambda counts: draw(noise, counts)
            )
            for name in self.columns
        }

    def expected_values(self, rows: pd.DataFrame, defense: Defense) -> dict[str, ListedValues]:
        """Those that would be listed if the threshold's noise were 0."""
        return self.list_values(rows, defense, lambda _, counts: counts * 1.0)

    def size(self, values: Mapping[str, ListedValues], defense: Defense) -> int:
        """How many counts are measured."""
        tables = self.measured(defense)
        return sum(prod(len(values[n].labels) + 1 for n in (*own, self.secret)) for own in tables)

    def draw(
        self, rows: pd.DataFrame, values: Mapping[str, ListedValues], defense: Defense, draw: Draw
    ) -> ListedCounts:
        """Measure the tables with noise, and fit counts to those.

        Every pool is measured. That of a column of --values is usually empty, so it is shown only
        if its noisy counts say otherwise.
        """
        places = {name: own.places(rows[name]) for name, own in values.items()}
        noise, noisy = _noise_of(defense), {}
        for margin in self.measured(defense):
            names = *margin, self.secret
            shape = [len(values[name].labels) + 1 for name in names]
            at = np.ravel_multi_index([places[name] for name in names], shape)
            exact = np.bincount(at, rows["count"], prod(shape)).astype(np.int64)
            noisy[margin] = draw(noise, exact).reshape(shape)
        labels = {name: [*own.labels, OTHER] for name, own in values.items()}
        for name in self.given:
            if not self._has_pool(name, noisy, noise.squared_errors(0)[1]):
                labels[name].pop()
        shown = {
            margin: table[tuple(slice(len(labels[name])) for name in (*margin, self.secret))]
            for margin, table in noisy.items()
        }
        return ListedCounts(labels, fit_counts(shown))

    def _has_pool(self, name: str, noisy: Mapping[Margin, Reals], variance: float) -> bool:
        pools = [
            table.take(-1, (*margin, self.secret).index(name))
            for margin, table in noisy.items()
            if name in (*margin, self.secret)
        ]
        precision = sum(1 / pool.size for pool in pools)
        total = sum(pool.mean() for pool in pools) / precision
        # The further 1 keeps the long tails of a few draws of little noise from passing.
        return bool(total > POOL_DEVIATIONS * sqrt(variance / precision) + 1)


def _noise_of(defense: Defense) -> Noise:
    noise = defense.mechanism(0)
    assert isinstance(noise, Noise)
    return noise
