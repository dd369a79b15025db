import pandas as pd
import pytest

from leakgauge.counts.settings import ThresholdSettings
from leakgauge.counts.thresholds import Thresholds, curves_of, page, run_trial
from running import run_here, summary_of


def test_the_measured_threshold_is_the_hardest_point_that_succeeds():
    settings = ThresholdSettings(degrees=[3], rates=[0.02, 0.05, 0.2], betas=[0.3], trials=3)
    (series,) = settings.series()
    rows = [
        row
        for design, rate in series.points
        for trial in range(3)
        for row in run_trial(settings, (series.experiment, series.label, design, rate, trial))
    ]
    (curve,) = curves_of(series, pd.DataFrame(rows), settings)
    assert (curve.axis, curve.exact_threshold) == ("rate", 0.05)
    section = page(Thresholds(10_000, 3, "none", 0, [curve])).main
    assert section.tables[0].rows == [
        ["chosen", "k = 3, β = 0.3", "bounds", "rate", "0.0906", "0.05", "0.05"]
    ]


def test_thresholds_sets_simulation_beside_theory(spark, tmp_path):
    options = "--degrees", 3, "--betas", "0.26,0.36", "--decoders", "bounds,bayes", "--trials", 4
    assert run_here(spark, "thresholds", *options, "--out", tmp_path / "out") == 0
    bounds = next(
        curve for curve in summary_of(tmp_path / "out")["curves"] if curve["decoder"] == "bounds"
    )
    assert bounds["exact_threshold"] == 0.36
    for point in bounds["points"]:
        assert point["error"]["estimate"] == pytest.approx(point["theory"], abs=0.03)
    assert len(pd.read_parquet(tmp_path / "out/trials")) == 16
