"""Learning a pattern: how a rate, such as the share of smokers, goes with the public columns.

A *grouping* splits the rows into cells: by a column's values, by bands of those values, or by a
pair of columns. A single value, set against all the rest, is a grouping with one cell. A pattern
that shows only in three columns together is missed.

The evidence is linear in the rows' rates, and noisy. A pattern is a sum of a few effects. One
effect gives each cell of one grouping a rate of its own, drawn with some variance. It is fitted by
ridge regression, and averaged over all groupings and variances by how well each explains the
evidence, so nothing has to be held out to choose among them. This is the "sum of single effects"
model (SuSiE) of Wang and others (2020).
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, islice, pairwise, product
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import expit, logit

from leakgauge.arrays import Reals
from leakgauge.counts.defenses import base_rate
from leakgauge.tables.numbers import numbers_in

CellNumbers = NDArray[np.intp]  # for each row, the number of its cell in one grouping

BANDS = (4, 8, 2, 16, 32)  # the numbers of bands to try, the most useful first
MAX_PAIRS = 100
MAX_PAIRED_VALUES = 30  # a column with more values is put in four bands before it is paired
MAX_ENTRIES = 20_000_000  # rows times groupings; past it pairs are left out, and then some bands
# All the columns together get at most as many cells as this many columns with the most cells each.
# All the pairs together get the same.
FULL_COLUMNS = 10
MIN_MEAN_PEOPLE = 3  # on average, in a cell of bands or of a pair
# The prior chance that a pattern lies in one column, in a single value of one, or in two columns.
COLUMN_PRIOR, VALUE_PRIOR, PAIR_PRIOR = 0.55, 0.25, 0.2

MAX_EFFECTS = 8
REFIT_PASSES = 2  # over the effects, each fitted again with the others held fixed
TRIED_VARIANCES = 7  # for each effect
MIN_EXPLAINED_VARIANCE = 0.01  # of a bit's variance, which a pattern must explain to be used
MIN_RATE = 0.1  # no learned prior makes a value rarer than this share of its overall rate
LOGISTIC_ROUNDS = 5
# One draw of the noise makes the attack by pattern right or wrong about many people at once, so it
# says little. Where there truly is a pattern, that attack is scored on the mean of this many draws.
PATTERN_DRAWS = 16


@dataclass(frozen=True, eq=False)
class Groupings:
    """All the groupings side by side: each is a run of the columns of `cells`."""

    cells: Any  # a sparse matrix of rows by cells, with a 1 where a row lies in a cell
    starts: NDArray[np.intp]  # the first column of each grouping
    chances: Reals  # for each grouping, the prior chance that the pattern lies in it


def find_groupings(
    public: pd.DataFrame,
    numbers: Collection[str],
    people: NDArray[Any],
    most_cells: int,
    least_people: int = 2,
) -> Groupings:
    """Group the rows by each column's values, by bands of them in order, and by pairs of columns.

    `people` says how many people each row stands for. Text is put in bands too, since codes that
    start alike are often related. A column gets about `most_cells` cells at most. A value needs
    `least_people` for a cell of its own, and the cells of bands and pairs need as many on average.
    """
    ranked = (ranks_of(texts, name in numbers) for name, texts in public.items())
    columns = [ranks for ranks in ranked if ranks.any()] or [np.zeros(len(public), np.intp)]
    most_groupings = MAX_ENTRIES // len(public)
    most_values = most_cells * FULL_COLUMNS // max(FULL_COLUMNS, len(columns))
    fillable_cells = people.sum() / max(MIN_MEAN_PEOPLE, least_people)
    most_bands = max(1, most_groupings // len(columns) - 2)

    # Each with its prior chance, and whether each of its cells is a grouping by itself.
    groupings: list[tuple[CellNumbers, float, bool]] = []
    for ranks in columns:
        values = _common_value_cells(ranks, people, most_values, least_people)
        usable = [
            count for count in BANDS if 2 * count <= ranks.max() + 1 and count <= fillable_cells
        ]
        band_counts = usable[:most_bands]
        of_column = [values, *(bands_of(ranks, people, count) for count in band_counts)]
        of_column = [codes for codes in of_column if codes.any()] or [values]
        groupings += [(codes, COLUMN_PRIOR / len(of_column), False) for codes in of_column]
        if values.max() > 1:
            groupings.append((values, VALUE_PRIOR / (values.max() + 1), True))
    most_pairs = min(MAX_PAIRS, max(0, most_groupings - len(groupings)))
    all_pairs = _pair_groupings(columns, people, fillable_cells, most_cells * FULL_COLUMNS)
    pairs = list(islice(all_pairs, most_pairs))
    groupings += [(codes, PAIR_PRIOR * len(columns) / len(pairs), False) for codes in pairs]

    widths, chances = [], []
    for codes, chance, is_each_alone in groupings:
        cells = int(codes.max()) + 1
        widths += [1] * cells if is_each_alone else [cells]
        chances += [chance] * (cells if is_each_alone else 1)
    matrix = sparse.hstack([_indicators(codes) for codes, _, _ in groupings], "csr")
    return Groupings(matrix, np.cumsum([0, *widths[:-1]]), np.divide(chances, sum(chances)))


def _pair_groupings(
    columns: Sequence[CellNumbers], people: NDArray[Any], fillable_cells: float, cells_left: int
) -> Iterator[CellNumbers]:
    """Groupings by two columns, those with the fewest cells first, until `cells_left` are used.

    A pair is skipped if it has more cells than the people can fill.
    """
    coarse = [
        ranks if ranks.max() < MAX_PAIRED_VALUES else bands_of(ranks, people, 4)
        for ranks in columns
    ]
    sized = [(int(ranks.max()) + 1, ranks) for ranks in coarse]
    for (_, one), (size, other) in sorted(
        combinations(sized, 2), key=lambda two: two[0][0] * two[1][0]
    ):
        codes = _renumbered(one * size + other)
        if codes.max() < fillable_cells:
            if (cells_left := cells_left - codes.max() - 1) < 0:
                return
            yield codes


def ranks_of(texts: pd.Series, holds_numbers: bool) -> CellNumbers:
    """Each cell's rank among the column's distinct values.

    Text without letters, such as 20,500 or a date, sorts by its length first, as numbers would.
    """
    codes, distinct = pd.factorize(texts, sort=True)
    keys: Any = np.zeros(len(distinct))
    if holds_numbers:
        keys = numbers_in(pa.array(distinct, pa.string()), "point")
    elif not distinct.str.contains(r"[^\W\d_]").any():
        keys = distinct.str.len()
    return np.asarray(np.argsort(np.argsort(np.asarray(keys), kind="stable"))[codes])


def _common_value_cells(
    ranks: CellNumbers, people: NDArray[Any], most: int, least: int
) -> CellNumbers:
    """A cell for each of the `most` commonest values with `least` people, and one for the rest."""
    sizes = np.bincount(ranks, people)
    places = np.argsort(np.argsort(-sizes, kind="stable"))
    return _renumbered(np.where((places < most) & (sizes >= least), places, most)[ranks])


def bands_of(ranks: CellNumbers, people: NDArray[Any], count: int) -> CellNumbers:
    """Merge neighbouring ranks into up to `count` bands, with about as many people in each."""
    sizes = np.bincount(ranks, people)
    middles = (sizes.cumsum() - sizes / 2) / sizes.sum()
    return _renumbered((middles * count).astype(np.intp)[ranks])


def _renumbered(codes: CellNumbers) -> CellNumbers:
    """The same cells, numbered from 0 without gaps."""
    return np.unique(codes, return_inverse=True)[1]


def _indicators(codes: CellNumbers) -> Any:
    return sparse.csr_array((np.ones(len(codes)), codes, np.arange(len(codes) + 1)))


@dataclass(frozen=True, eq=False)
class Pattern:
    lifts: Reals  # each row's rate minus the overall rate, supposing that there is a pattern
    chance: float  # the probability that there is one

    @property
    def expected_lifts(self) -> Reals:
        return self.lifts * self.chance


def rate_variances(rate: float) -> Reals:
    """The variances to try for an effect.

    At the least, cells' rates differ by a fifth of the rarer value's share. At the most, each cell
    is all ones or all zeros.
    """
    return np.geomspace((0.2 * min(rate, 1 - rate)) ** 2, 0.5, TRIED_VARIANCES)


def is_strong_pattern(lifts: Reals, rate: float) -> bool:
    return bool(lifts.var() > MIN_EXPLAINED_VARIANCE * rate * (1 - rate))


def clipped_rates(rates: Reals, rate: float) -> Reals:
    """Keep the rows' rates away from 0 and 1, given the overall `rate`."""
    return np.asarray(rates.clip(MIN_RATE * rate, 1 - MIN_RATE * (1 - rate)))


class PatternLearner:
    """Fits patterns to evidence whose log-likelihood is h·f - f·Mf/2, for the rows' rates f.

    `information` is the matrix M, or its diagonal if each row is observed independently. The vector
    h is called `scores`, and is given to `fit`, so one learner serves many draws of the noise. The
    overall rate is left free: only differences between rows make a pattern.
    """

    def __init__(self, groupings: Groupings, information: Reals, variances: Reals) -> None:
        self._information, self._starts = information, groupings.starts
        self._totals = information if information.ndim == 1 else information.sum(axis=1)
        self._total = max(float(self._totals.sum()), 1e-300)
        self._basis: Any = groupings.cells
        if information.ndim == 1:
            precisions = information @ self._basis
        else:
            self._basis, precisions = self._decorrelated(groupings)
        self._widths = np.diff(self._starts, append=len(precisions))
        self._posterior_variances = variances / (1 + precisions[:, None] * variances)
        costs = np.add.reduceat(np.log1p(precisions[:, None] * variances), self._starts) / 2
        self._log_priors = np.log(groupings.chances[:, None] / len(variances)) - costs

    def _decorrelated(self, groupings: Groupings) -> tuple[Reals, Reals]:
        """Rotate each grouping's cells so that the evidence on them is independent.

        Returns the new basis, and the precision of the evidence along each of its vectors.
        """
        basis = groupings.cells.toarray()
        weighted = self._centred((groupings.cells.T @ self._information).T)
        precisions = np.einsum("ij,ij->j", basis, weighted)
        for first, end in pairwise([*self._starts, basis.shape[1]]):
            if end > first + 1:
                columns = slice(first, end)
                precisions[columns], axes = np.linalg.eigh(
                    basis[:, columns].T @ weighted[:, columns]
                )
                basis[:, columns] = basis[:, columns] @ axes
        return basis, np.maximum(precisions, 0)

    def _centred(self, scores: Reals) -> Reals:
        """The scores without the part that a change in the overall rate would explain."""
        return np.asarray(
            scores - np.multiply.outer(self._totals, scores.sum(axis=0)) / self._total
        )

    def _weighted(self, rates: Reals) -> Reals:
        """The product Mf."""
        information = self._information
        return information * rates if information.ndim == 1 else information @ rates

    def _fit_effect(self, scores: Reals) -> Pattern:
        """One effect: the posterior mean of the ridge fits of all groupings and variances."""
        projections = self._centred(scores) @ self._basis
        gains = np.add.reduceat(
            self._posterior_variances * projections[:, None] ** 2 / 2, self._starts
        )
        logs = gains + self._log_priors
        weights = np.exp(logs - logs.max())
        evidence = logs.max() + np.log(weights.sum())
        weights = np.repeat(weights / weights.sum(), self._widths, axis=0)
        lifts = self._basis @ (projections * (weights * self._posterior_variances).sum(axis=1))
        return Pattern(lifts, float(expit(evidence)))

    def fit(self, scores: Reals) -> Pattern:
        """Add effects as long as one more is likelier than not, and then fit each again."""
        first = self._fit_effect(scores)
        effects = [first.lifts]
        while first.chance > 0.5 and len(effects) < MAX_EFFECTS:
            more = self._fit_effect(scores - self._weighted(np.sum(effects, axis=0)))
            if more.chance < 0.5:
                break
            effects.append(more.expected_lifts)
        if len(effects) > 1:
            for _, index in product(range(REFIT_PASSES), range(len(effects))):
                others = np.sum(effects, axis=0) - effects[index]
                effects[index] = self._fit_effect(scores - self._weighted(others)).expected_lifts
        return Pattern(np.sum(effects, axis=0), first.chance)

    def common_rate(self, scores: Reals, lifts: Reals) -> float:
        """The overall rate which, added to these lifts, fits the evidence best."""
        return float((scores.sum() - self._totals @ lifts) / self._total)


def learn_log_odds(groupings: Groupings, ones: NDArray[Any], people: NDArray[Any]) -> Reals:
    """Learn a pattern from known secrets, and return each row's log-odds minus the overall ones.

    Each row has so many `people`, of whom so many are `ones`. A row without people only gets a
    prediction. Each round is a Newton step of a logistic regression.
    """
    common = logit(base_rate(ones.sum(), people.sum()))
    odds = np.full(len(ones), common)
    variances = np.geomspace(0.03, 10, TRIED_VARIANCES)
    for _ in range(LOGISTIC_ROUNDS):
        chances = expit(odds)
        information = people * chances * (1 - chances)
        scores = information * odds + ones - people * chances
        learner = PatternLearner(groupings, information, variances)
        lifts = learner.fit(scores).expected_lifts
        odds += np.clip(lifts + learner.common_rate(scores, lifts) - odds, -2, 2)
    return np.asarray(odds - common)
