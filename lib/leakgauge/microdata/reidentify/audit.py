"""The audit of a table: who stands out on the keys that an outsider could know."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from leakgauge.engines.engine import Engine
from leakgauge.engines.tables import Tables, count_by, join, parts_for
from leakgauge.errors import InputError
from leakgauge.levels import Judged
from leakgauge.microdata import misreads
from leakgauge.microdata.cells import (
    MISSING,
    SUPPRESSED,
    TidyTable,
    tidy_tables,
)
from leakgauge.microdata.reidentify import uniqueness
from leakgauge.microdata.reidentify.diversity import Diversity, measure_diversity
from leakgauge.microdata.reidentify.households import Households, measure_households
from leakgauge.microdata.reidentify.keyless import Keyless
from leakgauge.microdata.reidentify.keys import (
    KeyUniqueness,
    count_values,
    describe_keys,
    rank_keys,
)
from leakgauge.microdata.reidentify.linkage import Linkage, link, save_links
from leakgauge.microdata.reidentify.people import (
    Exposed,
    People,
    count_classes,
    count_exposed,
    find_people,
    shared_secrets,
)
from leakgauge.microdata.reidentify.population import (
    PopulationUnique,
    Region,
    chances_by_size,
    estimate_regions,
    estimate_unique,
)
from leakgauge.microdata.reidentify.records import save_records
from leakgauge.microdata.reidentify.weights import IndividualRisk, weigh_classes
from leakgauge.microdata.settings import ReidentifySettings, column_name, distinct, names_of
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import Workspace
from leakgauge.statistics import Estimate
from leakgauge.tables.table import Table, doubts_of, notes_of

SMALL_CLASSES = (2, 3, 5)


@dataclass(frozen=True)
class Under:
    k: int
    rows: int
    classes: int


@dataclass(frozen=True)
class MatchRisk:
    """The chance that an attacker picks the right row; None where a model has no fit."""

    highest: float | None
    average: float | None


@dataclass(frozen=True, kw_only=True)
class Reidentification(Judged):
    """Where an id repeats, a person's rows in one class count as one, except in `rows`.

    Rows whose keys are all suppressed are in no class.
    """

    keys: list[str]
    rows: int
    people: int
    exposed: Exposed
    classes: int
    unique_rows: int
    k_anonymity: int
    class_sizes: list[tuple[int, int]]  # a size, and how many classes have it
    under_k: list[Under]
    baseline: float  # the chance of the right row without any key
    prosecutor_risk: MatchRisk
    journalist_risk: MatchRisk
    marketer_risk: float | None
    population_unique: PopulationUnique
    regions: list[Region]
    sensitive: dict[str, Diversity]
    combinations: list[KeyUniqueness]
    remedies: list[KeyUniqueness]
    linkage: Linkage | None
    rows_with_missing_key: int
    rows_with_suppressed_key: int
    expected_reidentifications: float | None  # the sum of the individual risks
    individual_risk: IndividualRisk | None
    household: Households | None
    doubts: list[str]  # those of the warnings that keep it from passing

    def meets(self, flag: str, k: int) -> dict[str, bool]:
        """The rules of a gate on the classes' size, and whether each is met."""
        rules = {f"{flag} {k}": self.k_anonymity >= k}
        if self.household:
            rules[f"{flag} {k} for households"] = self.household.fewest_alike >= k
        return rules


def reidentify(
    table: Table,
    auxiliary: Table | None,
    settings: ReidentifySettings,
    out: Location | None,
    workspace: Workspace,
) -> Reidentification:
    """Measure the table, and write `records` and any `links` into `out`."""
    engine, tidied = tidy_tables(
        [table, *filter(None, [auxiliary])], workspace, names_of(settings.ignore_zeros)
    )
    return measure(engine, tidied, settings, out)


def measure(
    engine: Engine,
    tables: Sequence[TidyTable],
    settings: ReidentifySettings,
    out: Location | None = None,
    ranks_keys: bool = True,
) -> Reidentification:
    """Audit the first table. A second one is the auxiliary table."""
    cells, *outside = tables
    headings, keys = distinct(settings.keys), names_of(settings.keys)
    person = column_name(settings.id) if settings.id else ""
    parts = parts_for(max(own.rows for own in [cells, *outside]))
    with engine.stage("count classes") as stage:
        people, visits = People(cells.rows, 0), None
        if person:
            people, visits = find_people(stage, cells.batches, keys, person, parts)
        visits, individual = visits if people.count < cells.rows else None, None
        if settings.is_survey:
            _refuse_repeated_ids(people, cells.rows)
            weights = column_name(settings.weights) if settings.weights else None
            individual, classes = weigh_classes(stage, cells.batches, keys, weights, parts)
        elif visits is None:
            classes = count_by(stage, cells.batches, keys, parts)
        else:
            classes = count_classes(stage, visits, keys, parts)
        keyless = Keyless.among(stage, classes, keys)
        sizes, marked, without_keys = _count(stage, classes, keys, keyless)
        spellings = list(misreads.of_numbers(stage, cells, [*headings, *settings.sensitive]))
        spellings += misreads.of_none(stage, cells, distinct(settings.sensitive))
    rows = sum(size * count for size, count in sizes.items())
    model = uniqueness.Pitman.fit(sizes) if settings.sampling_fraction else None
    chances = chances_by_size(sizes, rows, settings.sampling_fraction or 1, model)

    exposing, helping, regions = list[KeyUniqueness](), list[KeyUniqueness](), list[Region]()
    if ranks_keys:
        with engine.stage("rank keys") as stage:
            known = stage.map(keyless.left_out, classes) if without_keys else classes
            values = count_values(stage, known, keys, parts)
            ordered = cells.numbers.intersection(names_of(settings.ordered))
            described = describe_keys(stage, values, headings, ordered, rows)
            largest = settings.combination_size
            exposing, helping = rank_keys(stage, known, values, described, largest, parts)
            regions = estimate_regions(stage, values, described, sizes, settings)
    secrets, by_class, linkage = {}, [classes], None
    if settings.sensitive:
        with engine.stage("measure diversity") as stage:
            for heading in distinct(settings.sensitive):
                secrets[heading], only = measure_diversity(
                    stage, cells, keys, column_name(heading), parts
                )
                by_class.append(only)
    doubts = doubts_of(*(own.saved for own in tables))
    with engine.stage("count exposed people") as stage:
        shared = [
            shared_secrets(stage, cells.batches, classes, [*keys, secret], person, parts)
            for secret in (names_of(settings.sensitive) if visits else ())
        ]
        exposed = count_exposed(stage, visits, [*by_class, *shared], keys, keyless, parts)
        doubts += misreads.of_secrets(stage, cells, distinct(settings.sensitive), parts)
        for heading in distinct([settings.id if visits else None, settings.household]):
            doubts += misreads.of_marks(stage, cells, heading)
    if outside:
        with engine.stage("link") as stage:
            linkage, matched = link(stage, cells, by_class, outside[0], settings, parts)
            doubts += misreads.of_auxiliary(stage, cells, outside[0], headings, parts)
            if out is not None:
                save_links(stage, outside[0], matched, settings, parts, out / "links")
    households = records = None
    if settings.household:
        with engine.stage("measure households") as stage:
            records = join(stage, cells.batches, classes, keys, parts)
            column = column_name(settings.household)
            households, records = measure_households(
                stage, records, keys, column, parts, per_record=out is not None
            )
    if out is not None:
        with engine.stage("save records") as stage:
            records = records or join(stage, cells.batches, classes, keys, parts)
            if without_keys:
                records = stage.map(partial(keyless.sized, people.count), records)
            by_size = dict(zip(sizes, chances, strict=True)) if chances else {}
            save_records(stage, records, by_size, settings, out / "records")

    count, unique = sum(sizes.values()), sizes.get(1, 0)
    marketer = None
    if chances:
        pairs = zip(sizes, chances, strict=True)
        marketer = sum(size * sizes[size] * chance for size, chance in pairs) / rows
    doubts += _doubts(people, cells.rows, secrets, linkage, households)
    warnings = [
        *spellings,
        *_warnings(marked, without_keys, settings, bool(chances), secrets, exposed),
    ]
    warnings += _survey_warnings(individual, households, settings)
    for heading in distinct(settings.ordered):
        if column_name(heading) not in cells.numbers:
            warnings.append(
                f"{heading!r} holds more than plain numbers, so no bands were tried for it. If "
                "some cells mean no answer, name them with --missing."
            )
    by_household = households.people_in_unique if households else 0
    risk = max(exposed.unique, exposed.with_one_secret, by_household) / people.count
    return Reidentification(
        risk=Estimate(risk, risk, risk),
        trusted=not doubts,
        warnings=[*doubts, *warnings, *notes_of(*(own.saved for own in tables))],
        people=people.count,
        exposed=exposed,
        keys=list(headings),
        rows=cells.rows,
        classes=count,
        unique_rows=unique,
        k_anonymity=min(sizes),
        class_sizes=list(sizes.items()),
        under_k=[_under(k, sizes) for k in SMALL_CLASSES],
        baseline=1 / people.count,
        prosecutor_risk=MatchRisk(1 / min(sizes), count / rows),
        journalist_risk=MatchRisk(max(chances, default=None), marketer),
        marketer_risk=marketer,
        population_unique=estimate_unique(sizes, rows, settings.sampling_fraction, model),
        regions=regions,
        sensitive=secrets,
        combinations=exposing,
        remedies=helping,
        linkage=linkage,
        rows_with_missing_key=marked[MISSING],
        rows_with_suppressed_key=marked[SUPPRESSED],
        expected_reidentifications=individual.average * rows if individual else None,
        individual_risk=individual,
        household=households,
        doubts=doubts,
    )


def _refuse_repeated_ids(people: People, rows: int) -> None:
    if people.count < rows:
        raise InputError(
            f"--weights and --household need one row for each person, but by --id the {rows:,} "
            f"rows belong to {people.count:,} people. If that column numbers the members within "
            "each household, leave out --id; otherwise keep one row for each person."
        )


def _count(
    engine: Engine, classes: Tables, keys: Sequence[str], keyless: Keyless
) -> tuple[dict[int, int], Counter[str], int]:
    """The classes of each size; the rows that have each mark in some key; and those in no class."""

    def count(own: pa.Table) -> tuple[Counter[int], Counter[str], int]:
        sizes, marked = own["size"].to_numpy(), Counter[str]()
        for mark in (MISSING, SUPPRESSED):
            marked[mark] = int(
                sizes[np.any([pc.equal(own[key], mark) for key in keys], axis=0)].sum()
            )
        is_keyless = keyless.marks(own)
        return Counter(sizes[~is_keyless].tolist()), marked, int(sizes[is_keyless].sum())

    sizes, marked, without_keys = zip(*engine.ask(count, classes), strict=True)
    return dict(sorted(sum(sizes, Counter()).items())), sum(marked, Counter()), sum(without_keys)


def _under(k: int, sizes: uniqueness.Sizes) -> Under:
    small = {size: count for size, count in sizes.items() if size < k}
    return Under(k, sum(size * count for size, count in small.items()), sum(small.values()))


def _doubts(
    people: People,
    rows: int,
    secrets: Mapping[str, Diversity],
    linkage: Linkage | None,
    households: Households | None,
) -> Iterator[str]:
    for heading in (name for name, own in secrets.items() if own.missing_secrets == rows):
        yield f"{heading!r} is empty in every row. Check it, or leave it out of --sensitive."
    if people.rows_without_id and people.count < rows:
        yield (
            f"Ids repeat, and {people.rows_without_id:,} rows have none. Each was taken for "
            "another person, which can hide a unique one. Fill in their ids."
        )
    if linkage and linkage.unmatched == linkage.people:
        yield "Nobody in the auxiliary table matches. Check that both tables write the keys alike."
    if households and households.households == rows:
        yield "No two rows share a --household. Check that it names the right column."


def _survey_warnings(
    individual: IndividualRisk | None, households: Households | None, settings: ReidentifySettings
) -> Iterator[str]:
    if individual and individual.weights_under_1:
        yield (
            f"{individual.weights_under_1:,} weights are under 1, and counted as 1, since each "
            "person stands at least for themselves. If the weights were scaled to a mean of 1, "
            "give those that add up to the population; the individual risks here are too high."
        )
    if households and households.rows_without_id:
        yield (
            f"{households.rows_without_id:,} rows have no {settings.household!r}, and each was "
            "taken for a household of one."
        )


def _warnings(
    marked: Mapping[str, int],
    without_keys: int,
    settings: ReidentifySettings,
    has_model: bool,
    secrets: Mapping[str, Diversity],
    exposed: Exposed,
) -> Iterator[str]:
    partly = marked[SUPPRESSED] - without_keys
    for count, what in [(marked[MISSING], "a missing key"), (partly, "a key suppressed as *")]:
        if count > 0:
            yield f"{count:,} rows have {what}, which counts as a value of its own."
    if without_keys:
        yield (
            f"{without_keys:,} rows have every key suppressed as *, so they are in no class and "
            "are not unique. Someone who knows that a person is in the table, and finds no class "
            "for them, can still tell that theirs is one of these rows."
        )
    if settings.sampling_fraction not in (None, 1) and not has_model:
        yield (
            "Pitman's model cannot be fitted where no row or every row is unique. So the "
            "journalist's and marketer's risks are unknown; the prosecutor's bounds them."
        )
    for heading, figures in secrets.items():
        if figures.rows_with_one_secret:
            yield (
                f"The keys give {heading!r} away for {figures.rows_with_one_secret:,} of the rows, "
                "whose classes have a single value of it."
            )
    if exposed.unique_by_all_rows > exposed.unique:
        yield (
            f"{exposed.unique_by_all_rows:,} people are unique by the keys of all their rows "
            "together. The risk leaves that out, so publish nothing that ties a person's rows to "
            "each other, such as an id."
        )
