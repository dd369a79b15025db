import re
import tempfile
from pathlib import Path

import leakgauge
from running import ROOT


def test_repeated_runs_leave_the_callers_session_as_it_was(spark, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    table = spark.range(9).selectExpr("id % 4 as zip").cache()
    table.count()
    settings, cached = (
        set(map(tuple, spark.sql("set").collect())),
        spark.sparkContext._jsc.getPersistentRDDs().size(),
    )
    for run in range(6):
        if run % 3:
            result = leakgauge.thresholds(spark, degrees=3, betas=0.5, users=50, trials=1, seed=run)
        else:
            result = leakgauge.reidentify(table=table, keys="zip")
        with result:
            assert isinstance(result, leakgauge.Result)
            assert all(frame.count() for frame in result.tables.values())
    assert set(map(tuple, spark.sql("set").collect())) == settings
    assert (table.is_cached, spark.sparkContext._jsc.getPersistentRDDs().size()) == (True, cached)
    assert not list(Path(tmp_path).glob("leakgauge-*"))
    table.unpersist(blocking=True)


def test_the_manual_lists_every_public_name():
    listed = re.findall(r"^\| `(\w+)", (ROOT / "docs/python.md").read_text(), re.MULTILINE)
    assert sorted(listed) == leakgauge.__all__
    assert all(callable(getattr(leakgauge, name)) for name in listed)
