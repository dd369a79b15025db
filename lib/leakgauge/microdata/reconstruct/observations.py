"""What the attacker sees of the tables under each kind of defense, and how far off the counts are.

The error is always taken over the cells that hold somebody, in all the tables and margins.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from math import sqrt

import numpy as np
import pandas as pd
from scipy import sparse

from leakgauge.arrays import Counts, Flags, Reals
from leakgauge.counts.defenses import Defense
from leakgauge.counts.mechanisms import CountEvidence, Noise
from leakgauge.counts.suppression import counts_to_hide
from leakgauge.microdata.crosstabs.fitting import margin_of
from leakgauge.microdata.crosstabs.layout import Layout
from leakgauge.microdata.crosstabs.listing import ListedValues
from leakgauge.microdata.crosstabs.noisy import MAX_COUNTS, NoisyTables
from leakgauge.microdata.crosstabs.tables import CellEvidence, RankedColumns
from leakgauge.microdata.groupings import Partition
from leakgauge.microdata.reconstruct.table_trials import CountedRows, Observation, Observed


def one_by_one(layout: Layout, holders: Counts, defense: Defense) -> Observation:
    """A defense that treats each count by itself."""
    exact, people = layout.tables.counts(holders), int(holders.sum())
    read = partial(read_one_by_one, layout, exact, people, defense)
    return Observation(layout, lambda random: read(defense.publish(exact.ravel(), people, random)))


def read_one_by_one(
    layout: Layout, exact: Counts, people: int, defense: Defense, published: Reals
) -> Observed:
    """`published` has a number for each of the `exact` counts, which give only the error."""
    sizes = layout.tables.sizes
    evidence = defense.read(published, np.repeat(sizes, exact.shape[1]), people)
    rmse = sqrt(np.mean((published - exact.ravel()) ** 2))
    return Observed(CellEvidence.of(evidence, np.ones(exact.shape, bool), sizes), rmse)


def hidden_counts(layout: Layout, counted: CountedRows, level: float) -> Flags:
    """Cells by values. No published sum joins two values, so each is a problem of its own.

    Two ways to hide counts would undo each other. So the cells and classes are put in an order that
    does not depend on that in which the user named the tables and columns.
    """
    ranks, tables, names = counted.columns.ranks, layout.tables, list(map(sorted, layout.margins))
    classes = np.lexsort([ranks[name] for name in sorted(ranks)])
    members = sparse.csr_array(tables.matrix()[:, classes]).sorted_indices()
    table_places = np.argsort(sorted(range(len(names)), key=names.__getitem__))
    cells = np.lexsort([members.indices[members.indptr[:-1]], table_places[tables.cell_tables]])
    places, holders = np.argsort(cells), counted.holders[classes]
    sums = sorted((np.sort(places[own]) for own in layout.sums()), key=list)
    hide = partial(
        counts_to_hide, members[cells], people=holders.sum(axis=1), level=level, sums=sums
    )
    return np.column_stack([hide(own)[places] for own in holders.T])


def suppressed(layout: Layout, holders: Counts, is_hidden: Flags, level: float) -> Observation:
    """A blank does not show whether it is a small count or a further one; only that it is not 0.

    In the error, a small count stands at half the level, and a further one is that far off.
    """
    exact, sizes = layout.tables.counts(holders), layout.tables.sizes
    low, high = np.where(is_hidden, 1, exact), np.where(is_hidden, sizes[:, None], exact)
    errors = is_hidden * np.where(exact < level, exact - level / 2, level / 2)
    evidence = CountEvidence.between(low.ravel(), high.ravel())
    observed = Observed(
        CellEvidence.of(evidence, np.ones(exact.shape, bool), sizes),
        sqrt(np.mean(errors**2)),
        int(is_hidden.sum()),
    )
    return Observation.fixed(layout, observed)


def with_noise(
    request: NoisyTables,
    counted: CountedRows,
    everyone: CountedRows,
    plain: Layout | None,
    defense: Defense,
) -> Observation:
    """The attacker sees the noisy counts before they are fitted, which can only tell more.

    Which values a threshold keeps is random. So the attacker gets the counts of all values, and
    also of the pools that are to be expected. `plain` has all the margins, of `everyone`. Without
    it, the error is that of the noisy counts, and not of what would be written.
    """
    secret, spellings = request.secret, counted.table.spellings
    rows = distinct_rows(counted, secret)
    expected = request.expected_values(rows, defense)
    layout, is_shown = _noisy_layout(request, counted, expected, defense)
    exact, sizes = layout.tables.counts(counted.holders)[is_shown], layout.tables.sizes
    is_published = np.repeat(is_shown[:, None], len(spellings), axis=1)
    is_pooled = expected[secret].pools(spellings)
    has_pool = 1 < is_pooled.sum() < len(spellings)

    def draw(random: np.random.Generator) -> Observed:
        noise = defense.publish(np.zeros(exact.size, np.int64), 0, random).reshape(exact.shape)
        if has_pool:  # whose sum has the noise of one count
            of_pool = defense.publish(np.zeros(len(exact), np.int64), 0, random)
            noise[:, is_pooled] += ((of_pool - noise @ is_pooled) / is_pooled.sum())[:, None]
        evidence = defense.read((exact + noise).ravel(), sizes[is_published.nonzero()[0]], 0)
        rmse = sqrt(np.mean(noise**2))
        return Observed(CellEvidence.of(evidence, is_published, sizes), rmse=rmse)

    pool = [Partition("pool", is_pooled.astype(np.intp))] if has_pool else []
    if plain is None:
        return Observation(layout, draw, None, pool)
    cells, truth = everyone.cells, plain.tables.counts(everyone.holders)

    def error_as_written(random: np.random.Generator) -> float:
        """The RMSE of a simulated release. A count that is pooled away is taken to be 0."""

        def simulate(noise: Noise, counts: Counts) -> Reals:
            return noise.publish(counts, random)

        values = request.list_values(rows, defense, simulate)
        if request.size(values, defense) > MAX_COUNTS:  # so it could not be written
            return sqrt(defense.mechanism(0).squared_errors(0)[1])
        tables = request.draw(rows, values, defense, simulate).tables
        places = {name: values[str(name)].places(texts) for name, texts in cells.items()}
        of_values, written = values[secret].places(spellings), np.zeros(truth.shape)
        for margin, (own, _) in zip(plain.margins, plain.tables, strict=True):
            named = tuple(slice(len(values[name].labels)) for name in (*margin, secret))
            at = (places[name][plain.tables.example_classes[own], None] for name in margin)
            written[own] = np.pad(margin_of(tables, margin)[named], (0, 1))[*at, of_values]
        return sqrt(np.mean((written - truth) ** 2))

    return Observation(layout, draw, error_as_written, pool)


def distinct_rows(counted: CountedRows, secret: str) -> pd.DataFrame:
    classes, values = np.nonzero(counted.holders)
    more = {
        secret: np.take(counted.table.spellings, values),
        "count": counted.holders[classes, values],
    }
    return counted.cells.iloc[classes].assign(**more)


def _noisy_layout(
    request: NoisyTables,
    counted: CountedRows,
    expected: Mapping[str, ListedValues],
    defense: Defense,
) -> tuple[Layout, Flags]:
    """The measured tables, and then those again with the pools; and which cells are shown."""
    columns: RankedColumns = counted.columns
    renamed = {}
    for name, cells in counted.cells.items():
        is_pooled = expected[str(name)].pools(cells)
        if cells[is_pooled].nunique() > 1:
            renamed[name] = name if name in request.given else f"{name} pooled"
            columns = columns.pooling(str(name), is_pooled, str(renamed[name]))
    measured = request.measured(defense)
    pooled = {own: tuple(str(renamed.get(name, name)) for name in own) for own in measured}
    pooled = {own: other for own, other in pooled.items() if other != own}
    layout = Layout.of(columns, measured, list(map(columns.cells, pooled.values())))
    tables, is_shown = layout.tables, np.ones(len(layout.tables.sizes), bool)
    for table, margin in enumerate(pooled, len(measured)):
        cells = np.arange(*tables.starts[table : table + 2])
        unpooled = tables.cells[measured.index(margin), tables.example_classes[cells]]
        is_shown[cells] = tables.sizes[cells] > tables.sizes[unpooled]
    return layout, is_shown
