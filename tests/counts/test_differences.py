import numpy as np
import pandas as pd
import pytest
from scipy import stats

from leakgauge.counts.decoding.iteration import RunStatus
from leakgauge.counts.defenses import Defense
from leakgauge.counts.designs.degrees import Degrees
from leakgauge.counts.recover.differences import apply_differences, find_pairs
from leakgauge.counts.recover.solving import Pushes, Solution


def test_repeated_counts_average_their_noise_away(spark, workspace):
    """Sixteen articles go to six users, and sixteen more to all but user 0."""
    rows = [(article, user) for article in range(32) for user in range(article % 2, 6)]
    table = spark.createDataFrame(pd.DataFrame(rows, columns=["article", "user"], dtype="int32"))
    pushes = Pushes(table, 6, 32, len(rows), Degrees.around(32))
    counts = pd.DataFrame({"release": 0, "article": range(32), "count": [3.0, 2.1] * 16})
    decoded = pd.DataFrame({"release": 0, "id": range(6), "probability": 0.5, "state": 0.0})
    solution = Solution(spark.createDataFrame(decoded), [RunStatus(0.5, 1, True)], [[]], 1)
    pairs, releases = find_pairs(pushes, workspace), spark.createDataFrame(counts)
    found = apply_differences(
        solution, pairs, releases, [Defense("noise", 1)], pushes
    ).table.toPandas()
    if_zero, if_one = stats.norm.pdf(0.9, [0, 1], np.sqrt(2 / 16))
    expected = [if_one / (if_zero + if_one)] + [0.5] * 5
    assert list(found.sort_values("id").probability) == pytest.approx(expected, abs=0.015)
    assert not found.state.any()
