"""design, recover and thresholds. Their keywords are the jobs' options."""

from __future__ import annotations

from typing import Any

from pyspark.sql import DataFrame, SparkSession

from leakgauge.api.calls import Path, Result, call
from leakgauge.counts import recovery
from leakgauge.counts.drawing import design_pushes
from leakgauge.counts.settings import DesignSettings, RecoverSettings, ThresholdSettings
from leakgauge.counts.thresholds import Thresholds, sweep_thresholds
from leakgauge.options import make_settings
from leakgauge.tables.reader import Table


def design(spark: SparkSession, **options: Any) -> DataFrame:
    """A random push design's `article` and `user`, as text."""
    pushes = design_pushes(spark, make_settings(DesignSettings, options))
    return pushes.select(*(pushes[name].cast("string") for name in pushes.columns))


def recover(
    *,
    pushes: DataFrame,
    counts: DataFrame | None = None,
    truth: DataFrame | None = None,
    scratch: Path | None = None,
    **options: Any,
) -> Result[recovery.Recovery]:
    """Decode the counts, or those that the truth gives under each defense.

    Gives `estimates`, and with `write_release` a `release` if a level passes.
    """
    settings = make_settings(RecoverSettings, options)
    of_pushes, of_counts, of_truth = settings.schemas
    tables = (
        Table.of(pushes, of_pushes),
        Table.if_given(counts, of_counts),
        Table.if_given(truth, of_truth),
    )
    return call(
        pushes.sparkSession,
        scratch,
        lambda out, workspace: recovery.recover(
            *tables, settings, out / "estimates", out / "release", workspace
        ),
    )


def thresholds(
    spark: SparkSession, *, scratch: Path | None = None, **options: Any
) -> Result[Thresholds]:
    """Simulate recovery on random designs. Gives `trials`."""
    settings = make_settings(ThresholdSettings, options)
    return call(
        spark, scratch, lambda out, workspace: sweep_thresholds(settings, out / "trials", workspace)
    )
