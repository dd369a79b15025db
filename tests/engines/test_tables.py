"""Counts and joins in several parts equal those of pandas."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from leakgauge.engines.engine import numbers
from leakgauge.engines.tables import commonest, count_by, join
from leakgauge.engines.task import TaskEngine

ENGINE, KEYS = TaskEngine(None), ["town", "job"]
ROWS = pd.DataFrame(np.random.default_rng(0).zipf(1.8, (900, 2)).astype(str), columns=KEYS)
SIZES = ROWS.groupby(KEYS).size().rename("size").reset_index()


@pytest.fixture
def tables():
    return ENGINE.map(lambda key: pa.table(ROWS[key::4].to_dict("list")), numbers(4))


@pytest.mark.parametrize("parts", [1, 5])
def test_each_row_is_joined_to_the_count_of_its_keys(tables, parts):
    joined = join(ENGINE, tables, count_by(ENGINE, tables, KEYS, parts), KEYS, parts)
    found = pa.concat_tables(ENGINE.fetch(joined)).to_pandas()
    assert sorted(found.to_numpy().tolist()) == sorted(ROWS.merge(SIZES).to_numpy().tolist())


def test_the_commonest_come_first_and_ties_go_by_their_keys(tables):
    expected = SIZES.sort_values(["size", *KEYS], ascending=[False, True, True]).head(30)
    assert commonest(ENGINE, tables, KEYS, 5, 30).to_pylist() == expected.to_dict("records")
