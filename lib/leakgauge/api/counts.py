"""The functions on counters, such as reads per article."""

from __future__ import annotations

from typing import Any

from pyspark.sql import DataFrame, SparkSession

from leakgauge.api.calls import call
from leakgauge.api.functions import function_of
from leakgauge.api.keywords import check_keywords
from leakgauge.api.kinds import (
    Data,
    Names,
    NumberByTable,
    Numbers,
    Path,
    Renames,
    TextByTable,
    Values,
)
from leakgauge.api.results import Result
from leakgauge.api.sessions import session_for
from leakgauge.commands import load_job
from leakgauge.commands.options.declaring import settings_from
from leakgauge.counts.designs.drawing import design_pushes
from leakgauge.counts.recover.audit import Recovery
from leakgauge.counts.settings import DesignSettings
from leakgauge.counts.thresholds.simulation import Thresholds

_DESIGN, _RECOVER, _THRESHOLDS = map(load_job, ("design", "recover", "thresholds"))


@function_of(_DESIGN)
def design(
    spark: SparkSession | None = None,
    *,
    users: int,
    beta: float | None = None,
    degree: int | None = None,
    capacity: int | None = None,
    rate: float | None = None,
    coupled: bool = False,
    blocks: int = 24,
    window: int = 4,
    seed: int = 0,
) -> DataFrame:
    """Generate a random push design: which of some articles go to which users.

    Give either `degree` with `beta`, or `capacity` with `rate`.

    Returns
    -------
    A Spark DataFrame of `article` and `user`, as text.

    Examples
    --------
    >>> pushes = leakgauge.design(users=2000, beta=0.3, degree=8)
    """
    settings = settings_from(DesignSettings, check_keywords(_DESIGN, locals()))
    pushes = design_pushes(session_for(spark), settings)
    return pushes.select(*(pushes[name].cast("string") for name in pushes.columns))


@function_of(_RECOVER)
def recover(
    *,
    pushes: Data,
    counts: Data | None = None,
    released_with: str = "none",
    truth: Data | None = None,
    defense: Names | None = None,
    delta: float = 1e-6,
    write_release: bool = False,
    decoder: str = "bayes",
    engine: str = "auto",
    max_sweeps: int = 500,
    trials: int | None = None,
    risk: Names = "all",
    protect: Values | None = None,
    columns: Renames | None = None,
    no_header: Names | None = None,
    skip_rows: NumberByTable | None = None,
    sheet: TextByTable | None = None,
    encoding: TextByTable | None = None,
    delimiter: TextByTable | None = None,
    escape: TextByTable | None = None,
    missing: Values | None = None,
    decimal: str | None = None,
    max_risk: float | None = None,
    compare: Result[Any] | Path | None = None,
    summary_only: bool = False,
    seed: int = 0,
    scratch: Path | None = None,
) -> Result[Recovery]:
    """Recover each user's bit from published counts.

    A user's bit is a private yes or no, such as an interest in a topic. With `truth` and no
    `counts`, simulate the counts under each defense, and show which level protects the bits.

    Returns
    -------
    A `Result` with the table `estimates`, and with `write_release` a `release` if a level passes.

    Examples
    --------
    >>> result = leakgauge.recover(pushes=pushes, truth=readers, defense="noise:1,4", max_risk=0.2)
    """
    return call(_RECOVER, locals(), Result)


@function_of(_THRESHOLDS)
def thresholds(
    spark: SparkSession | None = None,
    *,
    degrees: Numbers | None = None,
    capacities: Numbers | None = None,
    coupled: bool = False,
    betas: Numbers | None = None,
    rates: Numbers | None = None,
    decoders: Names = "bounds",
    defense: str = "none",
    users: int = 10_000,
    trials: int = 20,
    seed: int = 0,
    scratch: Path | None = None,
) -> Result[Thresholds]:
    """Simulate how many counts it takes to recover the bits, beside what theory predicts.

    Returns
    -------
    A `Result` with the table `trials`. This is no audit, so it has no risk and no verdict.

    Examples
    --------
    >>> result = leakgauge.thresholds(degrees=8, betas=[0.24, 0.25], decoders="bayes")
    """
    return call(_THRESHOLDS, locals(), Result)
