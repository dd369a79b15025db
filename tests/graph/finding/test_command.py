"""`reidentify` for a graph, from the command's words, a settings file and Python."""

import numpy as np
import pandas as pd
import pytest

import leakgauge
from leakgauge import InputError
from reports import suggested_command
from running import ROOT, run_here, settings_of, summary_of


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "needs --table with --keys, or else --edges"),
        ("--profiles p", "needs --table with --keys, or else --edges"),
        ("--table t", "needs --keys"),
        ("--keys a", "needs --table"),
        ("--table t --keys a --edges e", "a table does not take --edges"),
        ("--table t --keys a --known 3 --engine task", "a table does not take --known,"),
        ("--behaviors b --keys a --min-k 2", "a graph does not take --keys, --min-k"),
        ("--graph g --edges e", "--graph already holds the tables"),
        ("--behaviors b --directed", "--directed needs --edges"),
        ("--behaviors b --known 0", "--known takes a whole number from 1"),
    ],
)
def test_options_that_do_not_go_together_are_refused(words, message):
    with pytest.raises(InputError, match=message):
        settings_of("reidentify", *words.split())


def test_times_fail_a_release_and_the_next_command_withholds_them(spark, tmp_path):
    rows = pd.DataFrame({"user": np.arange(400) // 4, "item": np.arange(400) % 4})
    rows.assign(time=1_600_000_000 + rows.index).to_csv(tmp_path / "likes.csv", index=False)
    config = tmp_path / "job.toml"
    config.write_text(f'behaviors = "{tmp_path}/likes.csv"\nknown = 3\nmax-risk = 0.2')
    assert run_here(spark, "reidentify", "--config", config, "--out", tmp_path / "out") == 3
    summary = summary_of(tmp_path / "out")
    assert (summary["risk"]["estimate"], summary["baseline"]) == (1, 0.01)
    assert [point["known"] for point in summary["attacks"]["items"]["curve"]] == [1, 2, 3, 4, 8, 16]
    assert "<img" in (tmp_path / "out/report.html").read_text()
    found = pd.read_parquet(tmp_path / "out/found")
    assert sorted(found.user.astype(int)) == list(range(100))
    assert (found[["known", "best_rows", "found"]] == [3, 1, 1]).all(axis=None)

    name, arguments = suggested_command(summary)
    assert run_here(spark, name, *arguments, "--summary-only") == 0
    assert not (tmp_path / "out-withheld/found").exists()


def test_both_engines_find_the_same_users_in_a_store(spark, town_store, tmp_path):
    options = ["--graph", town_store.location, "--known=2", "--engine=tiled", "--max-risk=0.1"]
    assert run_here(spark, "reidentify", *options, "--out", tmp_path / "out") == 3
    tiled = summary_of(tmp_path / "out")
    with leakgauge.reidentify(graph=town_store, known=2) as result:
        assert (tiled["engine"]["name"], result.summary["engine"]["name"]) == ("tiled", "task")
        assert tiled["attacks"] == result.summary["attacks"]
        tables = pd.read_parquet(tmp_path / "out/found"), result.tables["found"].toPandas()
    pd.testing.assert_frame_equal(
        *(table.sort_values(["attack", "user"], ignore_index=True) for table in tables)
    )
    assert list(tiled["attacks"]) == ["items", "friends", "together", "spreading"]


def test_a_store_that_dropped_columns_is_searched_but_not_trusted(spark):
    store = ROOT / "tests/releases/first/store"
    with leakgauge.reidentify(graph=store, summary_only=True) as result:
        assert result.risk.low > result.findings.baseline
        assert not result.trusted
        assert "Run ingest again" in result.warnings[0]
