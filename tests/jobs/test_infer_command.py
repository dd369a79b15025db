import pytest

from leakgauge import InputError
from networks import town
from running import run_here, summary_of


def test_a_summary_only_result_names_nobody_and_shows_text_as_text(spark, tmp_path):
    attribute = "<script>$x^$ =1+1"
    renamed = town().attributes.replace({"attribute": {"city": attribute}})
    options = town().save(tmp_path)
    renamed.to_csv(tmp_path / "attributes.csv", index=False)
    options += ["--attribute", attribute, "--methods", "social", "--homophily", "average-degree"]
    options += ["--max-steps", 3, "--summary-only", "--max-risk", 1, "--out", tmp_path / "out"]
    assert run_here(spark, "infer", *options) == 4  # it has not converged, so it cannot pass

    files = {path.name: path.read_text() for path in (tmp_path / "out").iterdir()}
    assert set(files) == {"summary.json", "report.html", "_SUCCESS", "_leakgauge.json"}
    assert "@example.org" not in "".join(files.values())
    assert "<script>" not in files["report.html"]
    assert "&lt;script&gt;$x^$ =1+1" in files["report.html"]
    assert "http" not in files["report.html"].replace("http-equiv", "").split("data:image/svg")[0]
    summary = summary_of(tmp_path / "out")
    steps = summary["propagation"]["social"]
    assert len(steps["errors"]) == len(steps["step_seconds"]) == 3
    assert summary["homophily"]["clipped"]
    assert summary["homophily"]["theorem_3_bound"] == 0.5 / town().adjacency().sum(0).max()
    assert summary["verdict"] == "inconclusive"


def test_headers_are_checked_before_any_rows(spark, tmp_path):
    options = town().save(tmp_path)
    with (tmp_path / "edges.csv").open("a") as edges:
        edges.write("a short row\n")
    (tmp_path / "targets.csv").write_text("who\n1\n")
    with pytest.raises(InputError, match="no column 'user'"):
        run_here(spark, "infer", *options, "--attribute", "city", "--out", tmp_path / "out")
