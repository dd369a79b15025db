"""Measuring the classes of one table as it is written, and the risk of each of its records.

These are the figures that ARX and sdcMicro give. The gate's risk comes from `microdata/release/`.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pyarrow as pa

from leakgauge.caveats import by_weight, note
from leakgauge.engines.engine import Engine
from leakgauge.engines.tables import Tables, join
from leakgauge.errors import InputError
from leakgauge.levels import Findings
from leakgauge.microdata import misreads
from leakgauge.microdata.cells import TidyTable, merged_number_caveats, save_rows
from leakgauge.microdata.headings import column_name, column_names, is_among
from leakgauge.microdata.reidentify import survey
from leakgauge.microdata.reidentify.classes import (
    Classes,
    ExposedPeople,
    People,
    count_exposed,
    find_people,
    form_classes,
)
from leakgauge.microdata.reidentify.keys import KeyUniqueness, RegionEstimate
from leakgauge.microdata.reidentify.linkage import Linkage
from leakgauge.microdata.reidentify.population import PopulationUnique, estimate_population
from leakgauge.microdata.reidentify.secrets import Diversity, measure_secret
from leakgauge.microdata.reidentify.settings import KeySettings
from leakgauge.risk.assessment import Group
from leakgauge.runs.storage import Location
from leakgauge.sentences import counted
from leakgauge.statistics import Estimate

if TYPE_CHECKING:
    from leakgauge.microdata.release.findings import TableRisk

SMALL_CLASS_LIMITS = (2, 3, 5)  # the summary counts the classes that are smaller than each

_NO_MODEL = note(
    "The population cannot be modelled from a sample in which no row or every row is unique. So "
    "there is no figure for an attacker who does not know who is in the table. Their risk is at "
    "most that of an attacker who does, which is reported."
)


@dataclass(frozen=True)
class SmallClasses:
    """The classes that have fewer than k rows, and the rows in them."""

    k: int
    rows: int
    classes: int


@dataclass(frozen=True)
class MatchRisk:
    """The chance that an attacker picks a person's row; None if its model cannot be fitted."""

    highest: float | None
    average: float | None


@dataclass(frozen=True, kw_only=True)
class Reidentification(Findings):
    """The figures of a table's classes. docs/reidentify.md defines them.

    Where an id repeats, a person's rows in one class count as one row, except in `rows`. Rows whose
    keys are all suppressed count only in `exposed`, `k_anonymity` and the figures of secrets
    and surveys.
    """

    SUMMARY_PROPERTIES: ClassVar[tuple[str, ...]] = ("doubts",)

    keys: list[str]
    rows: int
    people: int
    exposed: ExposedPeople
    classes: int
    unique_rows: int
    k_anonymity: int
    class_sizes: list[tuple[int, int]]  # a size, and how many classes have it
    under_k: list[SmallClasses]
    baseline: float  # the chance of picking a person's row without knowing any key
    prosecutor_risk: MatchRisk  # for an attacker who knows that the person is in the table
    journalist_risk: MatchRisk  # for one who does not, and so matches against the population
    marketer_risk: float | None  # the share of right matches for one who tries everybody
    population_unique: PopulationUnique
    sensitive: dict[str, Diversity]
    rows_with_missing_key: int
    rows_with_suppressed_key: int
    expected_reidentifications: float | None  # the sum of the individual risks
    individual_risk: survey.IndividualRisk | None
    household: survey.Households | None
    missing_marks: list[str]  # texts among the secrets and ids that look like no answer
    # The jobs add these to what `measure` finds, and the risk.
    risks: dict[str, Estimate | None] = field(default_factory=dict)
    headline: Group | None = None
    audit: TableRisk | None = None
    combinations: list[KeyUniqueness] = field(default_factory=list)
    remedies: list[KeyUniqueness] = field(default_factory=list)
    regions: list[RegionEstimate] = field(default_factory=list)
    linkage: Linkage | None = None

    @property
    def doubts(self) -> list[str]:
        """Those of the warnings that keep the table from passing."""
        return [caveat.text for caveat in by_weight(self.caveats) if caveat.severity == "doubt"]

    def households_stand_out(self, settings: KeySettings, k: int) -> bool:
        """Whether ids are published of a household that shares its keys with under k - 1 others."""
        is_dropped = any(is_among(heading, settings.drop) for heading in settings.household)
        return self.household is not None and not is_dropped and self.household.fewest_alike < k

    def with_risk(self, audit: TableRisk) -> Reidentification:
        return replace(
            self, risk=audit.risk, risks=audit.risks, headline=audit.headline, audit=audit
        )


def measure(
    engine: Engine,
    table: TidyTable,
    settings: KeySettings,
    parts: int,
    sampling_fraction: float | None = None,
    out: Location | None = None,
) -> tuple[Reidentification, Classes]:
    """Find a table's classes and their figures, and write `records` into `out`."""
    keys, secrets = settings.keys, settings.sensitive
    caveats = list(table.caveats)

    with engine.stage("group rows by their keys") as stage:
        people, classes = _group(stage, table, settings, parts)
        individual = survey.measure_individual_risk(stage, classes) if settings.is_survey else None
    with engine.stage("look for misread cells") as stage:
        ids = [settings.id if people else None, *settings.household]
        caveats += merged_number_caveats(stage, table, [*keys, *secrets])
        marks, about_marks = misreads.find_missing_marks(stage, table, secrets, ids)
        caveats += about_marks
        caveats += misreads.spelling_caveats(stage, table, secrets=secrets)

    diversities, with_secrets = {}, classes
    with engine.stage("count exposed people") as stage:
        for heading in secrets:
            diversities[heading], with_secrets = measure_secret(
                stage, table, with_secrets, people, heading
            )
        exposed = count_exposed(stage, with_secrets, people)
    for counts in (people, classes, individual):
        caveats += counts.caveats() if counts else ()

    households = records = None
    if settings.household:
        with engine.stage("measure households") as stage:
            records = join(stage, table.batches, classes.tables, classes.keys, parts)
            households, records = survey.measure_households(
                stage, records, classes, column_names(settings.household), out is not None
            )
            caveats += households.caveats(settings.household, table.rows)

    sizes, rows, count = classes.sizes, classes.rows, people.count if people else table.rows
    population_unique, chances = estimate_population(sizes, sampling_fraction)
    marketer_risk = None
    if chances:
        marketer_risk = sum(size * sizes[size] * chances[size] for size in sizes) / rows
    else:
        caveats.append(_NO_MODEL)
    if out is not None:
        with engine.stage("save records") as stage:
            records = records or join(stage, table.batches, classes.tables, classes.keys, parts)
            _save_records(stage, records, classes, chances, settings, out / "records")

    found = Reidentification(
        risk=None,
        caveats=caveats,
        keys=list(keys),
        rows=table.rows,
        people=count,
        exposed=exposed,
        classes=sum(sizes.values()),
        unique_rows=sizes.get(1, 0),
        k_anonymity=classes.smallest,
        class_sizes=list(sizes.items()),
        under_k=[_smaller_than(k, sizes) for k in SMALL_CLASS_LIMITS],
        baseline=1 / count,
        prosecutor_risk=MatchRisk(1 / classes.smallest, sum(sizes.values()) / rows),
        journalist_risk=MatchRisk(max(chances.values(), default=None), marketer_risk),
        marketer_risk=marketer_risk,
        population_unique=population_unique,
        sensitive=diversities,
        rows_with_missing_key=classes.rows_with_missing_key,
        rows_with_suppressed_key=classes.rows_with_suppressed_key,
        expected_reidentifications=individual.average * rows if individual else None,
        individual_risk=individual,
        household=households,
        missing_marks=marks,
    )
    return found, with_secrets


def _group(
    engine: Engine, table: TidyTable, settings: KeySettings, parts: int
) -> tuple[People | None, Classes]:
    """The people, if ids repeat, and the classes. Those of a survey have their weights."""
    keys, people = column_names(settings.keys), None
    if settings.id:
        people = find_people(engine, table, keys, column_name(settings.id), parts)
    if not settings.is_survey:
        return people, form_classes(engine, table, people, keys, parts)
    if people:
        raise InputError(
            "--weights and --household need one row for each person, but by --id the "
            f"{table.rows:,} rows belong to {counted(people.count, 'person', 'people')}. If that "
            "column numbers the members within each household, leave out --id; otherwise keep one "
            "row for each person."
        )
    weights = partial(survey.weights_of, settings.weights and column_name(settings.weights))
    return None, form_classes(engine, table, None, keys, parts, weights)


def _smaller_than(k: int, sizes: Mapping[int, int]) -> SmallClasses:
    small = {size: count for size, count in sizes.items() if size < k}
    return SmallClasses(k, sum(size * count for size, count in small.items()), sum(small.values()))


def _save_records(
    engine: Engine,
    records: Tables,
    classes: Classes,
    chances: Mapping[int, float],
    settings: KeySettings,
    location: Location,
) -> None:
    """Write each row's id and keys, with the size of its class and its risks.

    `chances` maps each size of class, in rising order, to its risk in the population, if known.
    """
    is_keyless = classes.is_keyless
    of_households = survey.HOUSEHOLD_COLUMNS if settings.household else {}
    ours = {"class_size": pa.int64(), "risk": pa.float64(), "population_risk": pa.float64()}
    if settings.is_survey:
        ours |= {"individual_risk": pa.float64(), **of_households}

    def our_cells(rows: pa.Table) -> list[Any]:
        sizes, in_population = rows["size"].to_numpy(), pa.nulls(len(rows), pa.float64())
        if chances:
            by_size = np.interp(sizes, list(chances), list(chances.values()))
            in_population = pa.array(by_size, mask=is_keyless(rows))
        cells = [sizes, 1 / sizes, in_population]
        if settings.is_survey:
            cells.append(survey.individual_risk(rows["size"], rows["weight"]))
        return [*cells, *(rows[name] for name in of_households)]

    headings = [settings.id, *settings.household, *settings.keys]
    save_rows(engine, records, headings, ours, our_cells, location)
