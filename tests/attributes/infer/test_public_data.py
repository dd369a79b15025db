"""Top-1 precision on real graphs, beside that of a SciPy and LIBLINEAR implementation."""

import pytest

from running import run_here, summary_of


def test_blogcatalogs_published_split(spark, data, tmp_path):
    folder = data / "blogcatalog"
    options = ["--edges", folder / "edges.csv", "--behaviors", folder / "behaviors.csv.gz"]
    options += [
        f"--{name}={folder}/published_split/{name}.csv" for name in ("attributes", "targets")
    ]
    options += ["--attribute", "group", "--methods", "all", "--out", tmp_path / "out"]
    assert run_here(spark, "infer", *options) == 0
    summary = summary_of(tmp_path / "out")
    *found, stacked = (
        score["top_k"][0]["precision"]["estimate"] for score in summary["methods"].values()
    )
    # random, behavior, social, ensemble, vial, basic, attriinfer
    assert found == pytest.approx([0.193, 0.854, 0.530, 0.781, 0.371, 0.865, 0.889], abs=0.015)
    assert stacked >= 0.94
    assert summary["exposure"]["calibration_error"] < 0.05
    assert summary["trusted"]
