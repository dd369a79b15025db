"""Complementary suppression, against linear programs on the published counts, and enumeration."""

from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog

from leakgauge.counts import suppression
from leakgauge.counts.suppression import counts_to_hide
from leakgauge.microdata.crosstabs.layout import Layout
from leakgauge.microdata.crosstabs.tables import RankedColumns, margins_of
from leakgauge.microdata.reconstruct.observations import hidden_counts
from leakgauge.microdata.reconstruct.secrets import SecretTable
from leakgauge.microdata.reconstruct.table_trials import CountedRows


def table_of(seed, shape, tables=None, mean=9):
    """A matrix of counts by cells, each cell's holders, and the sums."""
    random, names = np.random.default_rng(seed), "abcd"[: len(shape)]
    cells = pd.DataFrame(product(*map(range, shape)), columns=list(names)).astype(str)
    holders = random.poisson(random.exponential(mean, len(cells)))
    layout = Layout.of(RankedColumns.of(cells, holders + 5), margins_of(tables or [names]))
    return layout.tables.matrix().toarray(), holders, layout.sums()


def pinned(members, holders, hidden, asked=None):
    """The hidden counts whose least and greatest value agree, if each is known to be 1 or more."""
    counts = members @ holders
    limits = -members[hidden], -np.ones(hidden.sum()), members[~hidden], counts[~hidden]
    for at in np.flatnonzero(hidden if asked is None else asked):
        least, most = (linprog(sign * members[at], *limits) for sign in (1, -1))
        if most.status == 0 and -most.fun - least.fun < 1e-6:
            yield at


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("shape", "tables", "mean"),
    [
        ((6,), None, 9),
        ((4, 5), None, 9),
        ((5, 5), None, 1),
        ((3, 2, 3), None, 15),
        ((3, 3, 3), ["ab", "bc", "ac"], 2),
    ],
)
def test_no_hidden_count_follows_from_the_published_ones(shape, tables, mean, seed):
    members, holders, sums = table_of(seed, shape, tables, mean)
    counts, hidden = members @ holders, counts_to_hide(members, holders, holders + 5, 5, sums)
    assert hidden[(counts > 0) & (counts < 5)].all()
    assert not hidden[counts == 0].any()
    assert not list(pinned(members, holders, hidden))


@pytest.mark.parametrize(
    "limits",
    [{"MAX_WHOLE_ENTRIES": 0}, {"MAX_WHOLE_ENTRIES": 0, "REPAIR_ENTRIES": 1}, {"MAX_ENTRIES": 0}],
)
def test_nor_does_it_by_the_methods_for_large_tables(monkeypatch, limits):
    for name, limit in limits.items():
        monkeypatch.setattr(suppression, name, limit)
    members, holders, _ = table_of(0, (3, 4, 2), mean=20)
    hidden = counts_to_hide(members, holders, holders + 5, 5)
    assert 0 < hidden.mean() < 0.8
    assert not list(pinned(members, holders, hidden))


@pytest.mark.parametrize("seed", range(5))
def test_on_a_small_table_no_fewer_counts_would_do(seed):
    members, holders, sums = table_of(seed, (3, 4), mean=20)
    counts, hidden = members @ holders, counts_to_hide(members, holders, holders + 5, 5, sums)
    is_small = (counts > 0) & (counts < 5)
    further = int((hidden & ~is_small).sum())
    for chosen in combinations(np.flatnonzero(counts >= 5), further - 1) if further else ():
        fewer = is_small | np.isin(np.arange(len(counts)), chosen)
        has_lone = any(fewer[own].sum() == 1 and is_small[own].any() for own in sums)
        assert has_lone or next(pinned(members, holders, fewer, is_small), None) is not None


def test_two_ones_do_not_hide_each_other():
    members, holders = np.vstack([np.ones(4), np.eye(4)]), np.array([1, 1, 30, 90])
    hidden = counts_to_hide(members, holders, 2 * holders, 5)
    assert list(hidden) == [False, True, True, True, False]


def test_the_order_in_which_tables_are_named_changes_no_choice():
    """Its cells have equal sizes, so that many choices are equally cheap."""
    cells = pd.DataFrame(product(range(4), range(4), range(3)), columns=list("abc")).astype(str)
    ones = np.random.default_rng(0).integers(9, size=len(cells)) ** 2 // 9
    table = SecretTable(
        cells, np.column_stack([ones, 20 - ones]), frozenset(), ["0", "1"], ["0", "1"]
    )
    chosen = []
    for tables, columns in [(["ab", "bc"], "abc"), (["cb", "ba"], "cba")]:
        counted = CountedRows(table, columns, np.ones(len(cells), bool))
        layout = Layout.of(counted.columns, margins_of(tables))
        members = layout.tables.matrix().toarray()[:, counted.classes]
        chosen.append(sorted(map(list, members[hidden_counts(layout, counted, 7)[:, 0]])))
    assert chosen[0] == chosen[1] != []
