"""The figures of a table's classes against pandas and SciPy, without Spark."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import entropy, wasserstein_distance

from tidy import measured

KEYS = ["a", "b"]
PARTS = pytest.mark.parametrize("parts", [1, 3])


def random_table(**values):
    random = np.random.default_rng(0)
    return pd.DataFrame({name: random.integers(size, size=400) for name, size in values.items()})


@PARTS
def test_people_are_counted_as_pandas_counts_them(parts):
    rows = random_table(id=220, a=15, b=12, x=2, y=6)
    nameless = rows.index % 20 == 0
    table = rows.assign(id=rows.id.astype(str).mask(nameless, ""))
    found = measured(table, parts, keys=("a", "b"), sensitive=("x", "y"), id="id")

    rows["id"] = np.where(nameless, -1 - rows.index, rows.id)
    classes = rows.groupby(KEYS)
    people = classes.id.transform("nunique")
    has_one = classes[["x", "y"]].transform("nunique").min(axis=1) == 1
    for secret in "xy":
        holders = rows.groupby([*KEYS, secret]).id.transform("nunique")
        has_one |= holders.groupby(classes.ngroup()).transform("max") == people
    sets = classes.ngroup().groupby(rows.id).agg(frozenset)
    assert vars(found.exposed) == {
        "unique": rows.id[people == 1].nunique(),
        "with_one_secret": rows.id[has_one].nunique(),
        "unique_by_all_rows": (~sets.duplicated(keep=False)).sum(),
    }
    assert not found.trusted
    assert "the id is missing in 20 rows" in found.doubts[0]


@PARTS
@pytest.mark.parametrize("is_ordered", [True, False])
def test_diversity_and_closeness_equal_their_definitions(parts, is_ordered):
    rows = random_table(a=5, b=4, pay=12)
    numbers = ["pay"] if is_ordered else []
    found = measured(rows, parts, numbers, keys=("a", "b"), sensitive=("pay",)).sensitive["pay"]

    classes, overall = rows.groupby(KEYS).pay, rows.pay.value_counts(normalize=True)

    def distance(pay):
        if is_ordered:
            return wasserstein_distance(pay, rows.pay) / 11
        return pay.value_counts(normalize=True).sub(overall, fill_value=0).abs().sum() / 2

    assert found.distinct_l == classes.nunique().min()
    least_entropy = classes.agg(lambda pay: entropy(pay.value_counts())).min()
    assert found.entropy_l == pytest.approx(np.exp(least_entropy))
    assert found.t_closeness == pytest.approx(classes.agg(distance).max())


@PARTS
def test_households_are_counted_as_pandas_counts_them(parts):
    rows = random_table(a=2, b=2, home=150)
    found = measured(rows, parts, keys=("a", "b"), household=("home",))

    classes = rows.groupby(KEYS)
    compositions = classes.ngroup().groupby(rows.home).agg(lambda own: str(sorted(own)))
    is_unique = ~compositions.duplicated(keep=False)
    missed = (1 - 1 / classes.home.transform("size")).groupby(rows.home).transform("prod")
    assert (found.unique_rows, found.household.unique) == (0, is_unique.sum())
    assert found.household.people_in_unique == rows.home.map(is_unique).sum()
    assert found.household.expected_reidentifications == pytest.approx((1 - missed).sum())


def test_none_is_a_warning_and_other_marks_are_doubts():
    rows = pd.DataFrame({"a": 1, "s": ["None", "flu"] * 2, "t": ["NA", "?", "flu", "gout"]})
    found = measured(rows, keys=("a",), sensitive=("s", "t"))
    assert [caveat.severity for caveat in found.caveats] == ["doubt", "warning"]
    assert "In 't', '?', 'NA'" in found.warnings[0]
    assert "In 's', 'None'" in found.warnings[1]
