"""Finding the members in the population."""

from __future__ import annotations

import pandas as pd

from leakgauge.errors import InputError
from leakgauge.microdata.cells import TidyFrame, collect_distinct_rows
from leakgauge.microdata.headings import column_name, column_names
from leakgauge.microdata.membership.settings import MembershipSettings
from leakgauge.microdata.query_settings import MAX_CLASSES
from leakgauge.tables.checks import refuse_rows


def split_population(
    member_table: TidyFrame, population_table: TidyFrame, settings: MembershipSettings
) -> pd.DataFrame:
    """Each distinct row of the public columns, with its numbers of `members` and of `others`."""
    public = column_names(settings.public)
    population = population_table.frame
    if settings.id:
        person = column_name(settings.id)
        for table, what in [(member_table, "table"), (population_table, "population")]:
            repeated = table.frame.groupBy(person).count().where("count > 1").select(person)
            refuse_rows(repeated, f"ids are repeated in the {what}", "Give each person one row.")
        absent = member_table.frame.join(population, person, "left_anti").select(person)
        refuse_rows(absent, "members are not in the population", "It must include them.")
        population = population.join(member_table.frame, person, "left_anti").unionByName(
            member_table.frame
        )
    classes = collect_distinct_rows(population, public, MAX_CLASSES, "the population").merge(
        collect_distinct_rows(member_table.frame, public, MAX_CLASSES, "the table").rename(
            columns={"count": "members"}
        ),
        how="outer",
    )
    classes = classes.fillna(0).assign(others=lambda rows: rows["count"] - rows.members)
    if lacking := -int(classes.others.clip(upper=0).sum()):
        raise InputError(
            f"{lacking:,} of the {member_table.rows:,} members cannot be found in the population. "
            "It must include the members, with their public columns written alike."
        )
    return classes.drop(columns="count")
