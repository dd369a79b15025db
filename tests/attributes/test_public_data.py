"""Top-1 precision on real graphs, beside that of a SciPy and LIBLINEAR implementation."""

import pytest

from running import run_here, summary_of

REFERENCE = {
    ("lastfm_asia", "country"): (0.215, 0.215, 0.880, 0.865, 0.880),
    ("blogcatalog", "group"): (0.179, 0.934, 0.626, 0.933, 0.948),
}


@pytest.mark.parametrize(("name", "attribute"), REFERENCE)
def test_precision(spark, data, tmp_path, name, attribute):
    tables = [
        part
        for file in (data / name).glob("*.csv*")
        for part in (f"--{file.name.split('.')[0]}", file)
    ]
    assert (
        run_here(spark, "infer", *tables, "--attribute", attribute, "--out", tmp_path / "out") == 0
    )
    summary = summary_of(tmp_path / "out")
    found = [method["top_k"][0]["precision"]["estimate"] for method in summary["methods"].values()]
    assert found == pytest.approx(REFERENCE[name, attribute], abs=0.015)
    assert summary["trusted"]
