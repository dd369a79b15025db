"""The warnings of `reidentify`, apart from the signs of misread cells in `microdata/misreads.py`.

A doubt keeps the gate from passing. A warning does not, but qualifies the verdict. A note gives no
reason to think that the risk is higher than reported.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping

from leakgauge.microdata.headings import column_name, distinct_headings
from leakgauge.microdata.reidentify.class_sizes import ClassCounts
from leakgauge.microdata.reidentify.diversity import Diversity
from leakgauge.microdata.reidentify.households import Households
from leakgauge.microdata.reidentify.linkage import Linkage
from leakgauge.microdata.reidentify.people import ExposedPeople, PeopleCount
from leakgauge.microdata.reidentify.settings import ReidentifySettings
from leakgauge.microdata.reidentify.weights import IndividualRisk
from leakgauge.sentences import as_note, counted


def doubts(
    people: PeopleCount,
    rows: int,
    secrets: Mapping[str, Diversity],
    linkage: Linkage | None,
    households: Households | None,
) -> Iterator[str]:
    """Signs that an option names the wrong column, or that the ids are incomplete."""
    for heading, diversity in secrets.items():
        if diversity.missing_secrets == rows:
            yield (
                f"The sensitive column {heading!r} is empty in every row, so the table cannot "
                "pass. Check the column, or leave it out of --sensitive."
            )
    if people.rows_without_id and people.count < rows:
        yield (
            f"Some people have several rows, but the id is missing in "
            f"{counted(people.rows_without_id, 'row')}. Each such row was counted as one more "
            "person, which can hide a unique one, so the table cannot pass. Fill in the ids."
        )
    if linkage and linkage.unmatched == linkage.people:
        yield (
            "Nobody in the auxiliary table matches any row, which suggests a mistake, so the "
            "table cannot pass. Check that both tables write the keys alike."
        )
    if households and households.households == rows:
        yield (
            "No two rows share a household, which suggests a mistake, so the table cannot pass. "
            "Check that --household names the right column."
        )


def exposure_warnings(secrets: Mapping[str, Diversity], exposed: ExposedPeople) -> Iterator[str]:
    """Ways in which people are exposed without having a unique row."""
    for heading, diversity in secrets.items():
        if diversity.rows_with_one_secret:
            yield (
                f"The keys give {heading!r} away for "
                f"{counted(diversity.rows_with_one_secret, 'row')}, because the rows with those "
                "keys show only one value of it. The risk counts these people."
            )
    if exposed.unique_by_all_rows > exposed.unique:
        yield (
            "The keys of all of a person's rows, taken together, single out "
            f"{counted(exposed.unique_by_all_rows, 'person', 'people')}. The risk leaves that out, "
            "so publish nothing that ties a person's rows to each other, such as an id."
        )


def key_warnings(counts: ClassCounts) -> Iterator[str]:
    """How missing and suppressed keys were treated."""
    if counts.keyless_rows:
        yield (
            f"Every key is suppressed as * in {counted(counts.keyless_rows, 'row')}, and no such "
            "row counts as unique. But someone who knows that a person is in the table, and finds "
            "no row with their keys, can tell that theirs is a suppressed one."
        )
    if counts.rows_with_missing_key:
        yield as_note(
            f"A key is missing in {counted(counts.rows_with_missing_key, 'row')}. A missing key "
            "counts as a value of its own."
        )
    if (partly_suppressed := counts.rows_with_suppressed_key - counts.keyless_rows) > 0:
        yield as_note(
            f"A key is suppressed as * in {counted(partly_suppressed, 'row')}. The * counts as a "
            "value of its own."
        )


def survey_warnings(
    individual: IndividualRisk | None, households: Households | None, settings: ReidentifySettings
) -> Iterator[str]:
    if households and households.rows_without_id:
        yield (
            f"The household id {settings.household!r} is missing in "
            f"{counted(households.rows_without_id, 'row')}. Each such row was counted as a "
            "household of one; if it belongs to a larger household, fill in its id."
        )
    if individual and individual.weights_under_1:
        yield as_note(
            f"The weight is under 1 in {counted(individual.weights_under_1, 'row')}, and was "
            "counted as 1, since each person stands at least for themselves. If the weights were "
            "scaled to a mean of 1, the individual risks here are too high: give weights that add "
            "up to the population."
        )


def missing_figure_notes(
    settings: ReidentifySettings, has_population_risks: bool, numbers: Collection[str]
) -> Iterator[str]:
    """Figures that were asked for, but could not be worked out. The gate needs none of them."""
    if settings.sampling_fraction not in (None, 1) and not has_population_risks:
        yield as_note(
            "The population cannot be modelled from a sample in which no row or every row is "
            "unique. So there is no figure for an attacker who does not know who is in the table. "
            "Their risk is at most that of an attacker who does, which is reported."
        )
    for heading in distinct_headings(settings.ordered):
        if column_name(heading) not in numbers:
            yield as_note(
                f"{heading!r} is in --ordered but does not hold only plain numbers, so putting it "
                "in bands was not tried as a remedy. If some cells mean no answer, name them with "
                "--missing."
            )
