from pathlib import Path

import pandas as pd
import pytest

from benchmarks import scaling
from running import run_here, summary_of


@pytest.mark.slow
def test_the_script_guesses_as_attriinfer_does_and_a_difference_is_noticed(spark, workspace):
    pytest.importorskip("duckdb")

    def run_job(out, *words):  # on the task engine, which is quicker here
        quick = [word for word in words if word != "--engine=tiled"]
        assert run_here(spark, *quick, "--out", out) == 0
        return summary_of(Path(str(out)))

    ours, folder = scaling.time_jobs(run_job, 20_000, 4, workspace), Path(f"{workspace.root}/20000")
    script = scaling.time_script(folder, 4, ours["graph"])
    assert script["spectral_radius"] == pytest.approx(ours["graph"]["spectral_radius"], rel=1e-3)
    assert script["agrees"]
    ratios = scaling.describe(ours, ours | {"script": script}).figures["ratios_to_script"]
    assert list(ratios) == ["step", "ingest", "ingest and infer", "ingest and default infer"]

    (part,) = (folder / "infer/predictions").glob("*.parquet")
    pd.read_parquet(part).assign(value="elsewhere").to_parquet(part)
    assert not scaling.time_script(folder, 4, ours["graph"])["agrees"]
