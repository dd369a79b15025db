"""The jobs on a table of people. Their keywords are the jobs' options."""

from __future__ import annotations

from collections.abc import Sequence
from os import PathLike
from typing import Any

from pyspark.sql import DataFrame

from leakgauge.api.calls import Path, Result, call
from leakgauge.errors import require
from leakgauge.microdata import anonymization, reconstruction, reidentification
from leakgauge.microdata.crosstabs.audit import audit_crosstabs
from leakgauge.microdata.membership import Membership, trace_members
from leakgauge.microdata.recoding.files import read_hierarchies
from leakgauge.microdata.recoding.settings import AnonymizeSettings
from leakgauge.microdata.settings import MembershipSettings, ReconstructSettings, ReidentifySettings
from leakgauge.options import make_settings
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import Workspace
from leakgauge.tables.reader import Table


def reidentify(
    *,
    table: DataFrame,
    auxiliary: DataFrame | None = None,
    scratch: Path | None = None,
    **options: Any,
) -> Result[reidentification.Reidentification]:
    """Measure who stands out on the keys. Gives `records`, and with an auxiliary table `links`."""
    settings = make_settings(ReidentifySettings, options)
    tables = Table.of(table, settings.schemas[0]), Table.if_given(auxiliary, settings.schemas[1])
    return call(
        table.sparkSession,
        scratch,
        lambda out, workspace: reidentification.reidentify(*tables, settings, out, workspace),
    )


def anonymize(
    *,
    table: DataFrame,
    hierarchies: Path | None = None,
    scratch: Path | None = None,
    **options: Any,
) -> Result[anonymization.Anonymization]:
    """Recode the keys until every class has `k` people. Gives `table`, if that can be done.

    `hierarchies` is a folder with a file for each key.
    """
    settings, spark = make_settings(AnonymizeSettings, options), table.sparkSession
    require({"hierarchies takes a folder's path": isinstance(hierarchies, str | PathLike | None)})
    given, folder = Table.of(table, settings.schemas[0]), str(hierarchies) if hierarchies else None
    files = read_hierarchies(spark, folder, settings.keys, given.options)
    return call(
        spark,
        scratch,
        lambda out, workspace: anonymization.anonymize(
            given, files, settings, out / "table", workspace
        ),
    )


def reconstruct(
    *,
    table: DataFrame,
    reference: DataFrame | None = None,
    predicates: Sequence[str] | None = None,
    scratch: Path | None = None,
    **options: Any,
) -> Result[reconstruction.Reconstruction]:
    """Rebuild the secret from counts; `predicates` are SQL conditions.

    Gives `trials` and `estimates`, and with `write_release` a `release` if a level passes.
    """
    settings = make_settings(ReconstructSettings, options)
    tables = Table.of(table, settings.schemas[0]), Table.if_given(reference, settings.schemas[1])
    settings.check_queries(predicates is not None)

    def run(out: Location, workspace: Workspace) -> reconstruction.Reconstruction:
        estimates, lines = out / "estimates", _lines(predicates)
        if settings.crosstab:
            return audit_crosstabs(*tables, settings, out, estimates, workspace)
        return reconstruction.reconstruct(*tables, lines, settings, out, estimates, workspace)

    return call(table.sparkSession, scratch, run)


def membership(
    *,
    table: DataFrame,
    population: DataFrame,
    predicates: Sequence[str] | None = None,
    scratch: Path | None = None,
    **options: Any,
) -> Result[Membership]:
    """Tell the table's members from the rest of the population. Gives `trials`."""
    settings, lines = make_settings(MembershipSettings, options), _lines(predicates)
    settings.check_queries(predicates is not None)
    tables = Table.of(table, settings.schemas[0]), Table.of(population, settings.schemas[1])
    return call(
        table.sparkSession,
        scratch,
        lambda out, workspace: trace_members(*tables, lines, settings, out / "trials", workspace),
    )


def _lines(predicates: Sequence[str] | None) -> Sequence[str] | None:
    return predicates.splitlines() if isinstance(predicates, str) else predicates
