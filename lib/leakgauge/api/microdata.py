"""The functions on a table of people."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from leakgauge.api.calls import call
from leakgauge.api.functions import function_of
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
from leakgauge.commands import load_job
from leakgauge.microdata.anonymize.anonymization import Anonymization
from leakgauge.microdata.membership.findings import Membership
from leakgauge.microdata.membership.settings import MembershipSettings
from leakgauge.microdata.reconstruct.findings import Reconstruction
from leakgauge.microdata.reconstruct.settings import ATTACK_NAMES
from leakgauge.microdata.reidentify.findings import Reidentification

_REIDENTIFY, _ANONYMIZE = map(load_job, ("reidentify", "anonymize"))
_RECONSTRUCT, _MEMBERSHIP = map(load_job, ("reconstruct", "membership"))


@function_of(_REIDENTIFY)
def reidentify(
    *,
    table: Data,
    keys: Names,
    sensitive: Names | None = None,
    min_k: int | None = None,
    id: str | None = None,
    sampling_fraction: float | None = None,
    region: str | None = None,
    weights: str | None = None,
    household: str | None = None,
    ordered: Names | None = None,
    auxiliary: Data | None = None,
    auxiliary_id: str | None = None,
    ignore_zeros: Names | None = None,
    combination_size: int = 3,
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
) -> Result[Reidentification]:
    """Measure who in a table stands out on the columns that an outsider could know.

    Returns
    -------
    A `Result` with the table `records`, and with `auxiliary` also `links`.

    Examples
    --------
    >>> result = leakgauge.reidentify(table=people, keys=["zip", "sex", "age"], max_risk=0.05)
    """
    return call(_REIDENTIFY, locals(), Result)


@function_of(_ANONYMIZE)
def anonymize(
    *,
    table: Data,
    keys: Names,
    k: int,
    sensitive: Names | None = None,
    l: int | None = None,  # noqa: E741
    hierarchies: Path | None = None,
    ordered: Names | None = None,
    id: str | None = None,
    drop: Names | None = None,
    recoding: str = "local",
    weights: str | None = None,
    household: str | None = None,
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
) -> Result[Anonymization]:
    """Generalise and suppress a table's keys until everyone shares theirs with enough others.

    Returns
    -------
    A `Result` whose `tables["table"]` is the new table, and whose risk is that table's. If `k` and
    `l` cannot be met, the verdict is "fail" and there is no table.

    Examples
    --------
    >>> result = leakgauge.anonymize(table=people, keys=["zip", "age"], ordered="age", k=5)
    """
    return call(_ANONYMIZE, locals(), Result)


@function_of(_RECONSTRUCT)
def reconstruct(
    *,
    table: Data,
    secret: str,
    public: Names | None = None,
    crosstab: str | Iterable[Names] | None = None,
    predicates: Iterable[str] | Path | None = None,
    queries: int | None = None,
    defense: Names | None = None,
    write_release: bool = False,
    baseline: str = "common",
    reference: Data | None = None,
    id: str | None = None,
    risk: Names = "all",
    protect: Values | None = None,
    attacks: Names = ATTACK_NAMES,
    margin: float = 0.2,
    refine: bool | None = None,
    single_target: bool = True,
    delta: float = 1e-6,
    trials: int = 10,
    prime: int = 503,
    as_published: bool = False,
    columns: Renames | None = None,
    no_header: Names | None = None,
    skip_rows: NumberByTable | None = None,
    sheet: TextByTable | None = None,
    encoding: TextByTable | None = None,
    delimiter: TextByTable | None = None,
    escape: TextByTable | None = None,
    missing: Values | None = None,
    max_risk: float | None = None,
    compare: Result[Any] | Path | None = None,
    summary_only: bool = False,
    seed: int = 0,
    scratch: Path | None = None,
) -> Result[Reconstruction]:
    """Measure how much of a secret column can be rebuilt from counts over the public columns.

    Returns
    -------
    A `Result` with the tables `trials` and `estimates`, and with `write_release` a `release` if a
    level passes. Its verdict is that of the worst level.

    Examples
    --------
    >>> result = leakgauge.reconstruct(
    ...     table=people, secret="smoker", crosstab=[["sex", "age"], ["zip"]], max_risk=0.1
    ... )
    """
    return call(_RECONSTRUCT, locals(), Result)


@function_of(_MEMBERSHIP)
def membership(
    *,
    table: Data,
    population: Data,
    public: Names | None = None,
    crosstab: str | Iterable[Names] | None = None,
    predicates: Iterable[str] | Path | None = None,
    queries: Numbers = MembershipSettings.queries,
    id: str | None = None,
    defense: Names | None = None,
    reconstruction: Result[Any] | Path | None = None,
    fpr: float | None = None,
    threshold: str = "normal",
    probabilities: str = "population",
    delta: float = 1e-6,
    trials: int = 10,
    prime: int = 503,
    as_published: bool = False,
    columns: Renames | None = None,
    no_header: Names | None = None,
    skip_rows: NumberByTable | None = None,
    sheet: TextByTable | None = None,
    encoding: TextByTable | None = None,
    delimiter: TextByTable | None = None,
    escape: TextByTable | None = None,
    missing: Values | None = None,
    max_risk: float | None = None,
    compare: Result[Any] | Path | None = None,
    summary_only: bool = False,
    seed: int = 0,
    scratch: Path | None = None,
) -> Result[Membership]:
    """Measure whether counts over a table's public columns show who is in it.

    Returns
    -------
    A `Result` with the table `trials`. Its verdict is that of the worst level.

    Examples
    --------
    >>> result = leakgauge.membership(
    ...     table=study, population=town, public=["sex", "age", "zip"], queries=[100, 200]
    ... )
    """
    return call(_MEMBERSHIP, locals(), Result)
