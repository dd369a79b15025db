"""The audit of a table: who stands out on the keys that an outsider could know.

A class is the rows that have the same keys. Each stage below adds some figures about the classes.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from leakgauge.engines.engine import Engine
from leakgauge.engines.tables import count_by, join, parts_for
from leakgauge.errors import InputError
from leakgauge.microdata import misreads
from leakgauge.microdata.cells import TidyTable, tidy_tables
from leakgauge.microdata.headings import column_name, column_names, distinct_headings
from leakgauge.microdata.reidentify import caveats, uniqueness
from leakgauge.microdata.reidentify.class_sizes import count_class_sizes
from leakgauge.microdata.reidentify.diversity import measure_diversity
from leakgauge.microdata.reidentify.findings import MatchRisk, Reidentification
from leakgauge.microdata.reidentify.households import measure_households
from leakgauge.microdata.reidentify.keyless import KeylessRows
from leakgauge.microdata.reidentify.keys import (
    KeyUniqueness,
    count_values,
    describe_keys,
    rank_keys,
)
from leakgauge.microdata.reidentify.linkage import link, save_links
from leakgauge.microdata.reidentify.people import (
    PeopleCount,
    count_classes,
    count_exposed,
    find_people,
    shared_secrets,
)
from leakgauge.microdata.reidentify.population import (
    RegionEstimate,
    chances_by_size,
    estimate_regions,
    estimate_unique,
)
from leakgauge.microdata.reidentify.records import save_records
from leakgauge.microdata.reidentify.settings import ReidentifySettings
from leakgauge.microdata.reidentify.weights import weigh_classes
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import Workspace
from leakgauge.sentences import counted
from leakgauge.statistics import Estimate
from leakgauge.tables.table import Table, doubts_of, other_warnings_of

SMALL_CLASS_LIMITS = (2, 3, 5)  # the summary counts the classes that are smaller than each


def reidentify(
    table: Table,
    auxiliary: Table | None,
    settings: ReidentifySettings,
    out: Location | None,
    workspace: Workspace,
) -> Reidentification:
    """Measure the table, and write `records` and any `links` into `out`."""
    tables = [table, auxiliary] if auxiliary else [table]
    engine, tidied = tidy_tables(tables, workspace, column_names(settings.ignore_zeros))
    return measure(engine, tidied, settings, out)


def measure(
    engine: Engine,
    tables: Sequence[TidyTable],
    settings: ReidentifySettings,
    out: Location | None = None,
    ranks_keys: bool = True,
) -> Reidentification:
    """Audit the first of the tables. A second one is the auxiliary table of known people.

    Without `ranks_keys`, the combinations, remedies, regions and keys' spellings are left out.
    """
    table = tables[0]
    auxiliary = tables[1] if len(tables) > 1 else None
    headings = distinct_headings(settings.keys)
    keys = column_names(settings.keys)
    sensitive = distinct_headings(settings.sensitive)
    id_column = column_name(settings.id) if settings.id else ""
    parts = parts_for(max(given.rows for given in tables))

    with engine.stage("group rows by their keys") as stage:
        people = PeopleCount(table.rows, 0)
        person_classes = None
        individual = None
        if id_column:
            people, person_classes = find_people(stage, table.batches, keys, id_column, parts)
        if people.count == table.rows:  # no id repeats, so rows and people are the same
            person_classes = None
        if settings.is_survey:
            _refuse_repeated_ids(people, table.rows)
            weights = column_name(settings.weights) if settings.weights else None
            individual, classes = weigh_classes(stage, table.batches, keys, weights, parts)
        elif person_classes is None:
            classes = count_by(stage, table.batches, keys, parts)
        else:
            classes = count_classes(stage, person_classes, keys, parts)
        keyless = KeylessRows.among(stage, classes, keys)
        counts = count_class_sizes(stage, classes, keys, keyless)
        spelling_warnings = [
            *misreads.merged_number_warnings(stage, table, [*headings, *sensitive]),
            *misreads.none_warnings(stage, table, sensitive),
            *(misreads.key_spelling_notes(stage, table, headings, parts) if ranks_keys else ()),
        ]
    sizes, rows = counts.sizes, counts.rows
    model = uniqueness.PitmanModel.fit(sizes) if settings.sampling_fraction else None
    chances = chances_by_size(sizes, rows, settings.sampling_fraction or 1, model)

    combinations: list[KeyUniqueness] = []
    remedies: list[KeyUniqueness] = []
    regions: list[RegionEstimate] = []
    if ranks_keys:
        with engine.stage("find the keys that expose most") as stage:
            keyed = stage.map(keyless.drop_from, classes) if counts.keyless_rows else classes
            values = count_values(stage, keyed, keys, parts)
            ordered = table.numbers.intersection(column_names(settings.ordered))
            described = describe_keys(stage, values, headings, ordered, rows)
            largest = settings.combination_size
            combinations, remedies = rank_keys(stage, keyed, values, described, largest, parts)
            regions = estimate_regions(stage, values, described, sizes, settings)

    # For each sensitive column: its figures, and each class's secret if the class has only one.
    diversities, only_secrets = {}, []
    if sensitive:
        with engine.stage("measure how varied the secrets are") as stage:
            for heading in sensitive:
                diversities[heading], only_secret = measure_diversity(
                    stage, table, keys, column_name(heading), parts
                )
                only_secrets.append(only_secret)

    saved = [given.saved for given in tables]
    doubts = doubts_of(*saved)
    with engine.stage("count exposed people") as stage:
        shared = [
            shared_secrets(stage, table.batches, classes, [*keys, secret], id_column, parts)
            for secret in (column_names(sensitive) if person_classes else ())
        ]
        by_class = [classes, *only_secrets, *shared]
        exposed = count_exposed(stage, person_classes, by_class, keys, keyless, parts)
        doubts += misreads.secret_spelling_doubts(stage, table, sensitive, parts)
        repeated_id = settings.id if person_classes else None
        for heading in distinct_headings([repeated_id, settings.household]):
            doubts += misreads.missing_mark_doubts(stage, table, heading)

    linkage = None
    if auxiliary:
        with engine.stage("match the auxiliary table") as stage:
            by_class = [classes, *only_secrets]
            linkage, matched = link(stage, table, by_class, auxiliary, settings, parts)
            doubts += misreads.auxiliary_doubts(stage, table, auxiliary, headings, parts)
            if out is not None:
                save_links(stage, auxiliary, matched, settings, parts, out / "links")

    households = records = None
    if settings.household:
        with engine.stage("measure households") as stage:
            records = join(stage, table.batches, classes, keys, parts)
            column = column_name(settings.household)
            households, records = measure_households(
                stage, records, keys, column, parts, per_record=out is not None
            )
    if out is not None:
        with engine.stage("save records") as stage:
            records = records or join(stage, table.batches, classes, keys, parts)
            if counts.keyless_rows:
                records = stage.map(partial(keyless.with_class_size, people.count), records)
            by_size = dict(zip(sizes, chances, strict=True)) if chances else {}
            save_records(stage, records, by_size, settings, out / "records")

    marketer_risk = None
    if chances:
        pairs = zip(sizes, chances, strict=True)
        marketer_risk = sum(size * sizes[size] * chance for size, chance in pairs) / rows
    doubts += caveats.doubts(people, table.rows, diversities, linkage, households)
    in_unique_households = households.people_in_unique if households else 0
    risk = max(exposed.unique, exposed.with_one_secret, in_unique_households) / people.count
    return Reidentification(
        risk=Estimate(risk, risk, risk),
        trusted=not doubts,
        warnings=[
            *doubts,
            *spelling_warnings,
            *caveats.exposure_warnings(diversities, exposed),
            *caveats.key_warnings(counts),
            *caveats.survey_warnings(individual, households, settings),
            *caveats.missing_figure_notes(settings, bool(chances), table.numbers),
            *other_warnings_of(*saved),
        ],
        people=people.count,
        exposed=exposed,
        keys=list(headings),
        rows=table.rows,
        classes=sum(sizes.values()),
        unique_rows=sizes.get(1, 0),
        k_anonymity=min(sizes),
        class_sizes=list(sizes.items()),
        under_k=[counts.smaller_than(k) for k in SMALL_CLASS_LIMITS],
        baseline=1 / people.count,
        prosecutor_risk=MatchRisk(1 / min(sizes), sum(sizes.values()) / rows),
        journalist_risk=MatchRisk(max(chances, default=None), marketer_risk),
        marketer_risk=marketer_risk,
        population_unique=estimate_unique(sizes, rows, settings.sampling_fraction, model),
        regions=regions,
        sensitive=diversities,
        combinations=combinations,
        remedies=remedies,
        linkage=linkage,
        rows_with_missing_key=counts.rows_with_missing_key,
        rows_with_suppressed_key=counts.rows_with_suppressed_key,
        expected_reidentifications=individual.average * rows if individual else None,
        individual_risk=individual,
        household=households,
        doubts=doubts,
    )


def _refuse_repeated_ids(people: PeopleCount, rows: int) -> None:
    if people.count < rows:
        raise InputError(
            f"--weights and --household need one row for each person, but by --id the {rows:,} "
            f"rows belong to {counted(people.count, 'person', 'people')}. If that column numbers "
            "the members within each household, leave out --id; otherwise keep one row for each "
            "person."
        )
