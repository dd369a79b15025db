"""Sweeney's attack: matching a list of known people to the table by the keys."""

from __future__ import annotations

from dataclasses import dataclass

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from leakgauge.microdata.cells import Cells, as_given
from leakgauge.microdata.diversity import known_secrets
from leakgauge.microdata.settings import ReidentifySettings, column_name, distinct, names_of
from leakgauge.runs.storage import Location

OUR_COLUMNS = ("match", "table_rows", "auxiliary_rows")


@dataclass(frozen=True)
class Linkage:
    """Counts of the auxiliary's people. A match is unique if both sides have one such row."""

    people: int
    unique_matches: int
    ambiguous_matches: int
    unmatched: int
    secrets_disclosed: dict[str, int]  # matched people whose rows all show one secret
    journalist_risk: float | None  # the highest chance, and the mean, that a row is matched rightly
    marketer_risk: float


def link(
    table: Cells,
    classes: DataFrame,
    auxiliary: Cells,
    settings: ReidentifySettings,
    links: Location | None,
) -> Linkage:
    keys, secrets = names_of(settings.keys), distinct(settings.sensitive)
    known = auxiliary.frame.groupBy(keys).agg(F.count("*").alias("auxiliary_rows"))
    matched = known.join(classes.withColumnRenamed("size", "table_rows"), keys, "inner")
    for at, secret in enumerate(map(column_name, secrets)):
        only = F.when(F.min(secret) == F.max(secret), F.min(secret)).alias(f"secret{at}")
        matched = matched.join(known_secrets(table, secret).groupBy(keys).agg(only), keys, "left")

    people, rows = F.col("auxiliary_rows"), F.col("table_rows")
    is_unique = (people == 1) & (rows == 1)
    chance = 1 / F.greatest(people, rows)
    highest, *sums = matched.agg(
        F.max(chance),
        F.sum(rows * chance),
        F.count_if(is_unique),
        F.sum(people),
        *(F.sum(F.when(F.col(f"secret{at}").isNotNull(), people)) for at in range(len(secrets))),
    ).collect()[0]
    expected, unique, found, *disclosed = (total or 0 for total in sums)

    if links is not None:
        shown = {f"secret{at}": f"disclosed_{heading}" for at, heading in enumerate(secrets)}
        ours = [*OUR_COLUMNS, *map(str.casefold, shown.values())]
        links.write_table(
            auxiliary.frame.join(matched, keys, "inner").select(
                *(
                    as_given(column_name(heading), heading, ours)
                    for heading in distinct([settings.auxiliary_id, *settings.keys])
                ),
                F.when(is_unique, "unique").otherwise("ambiguous").alias("match"),
                rows,
                people,
                *(F.col(name).alias(label) for name, label in shown.items()),
            )
        )
    return Linkage(
        auxiliary.rows,
        unique,
        found - unique,
        auxiliary.rows - found,
        dict(zip(secrets, disclosed, strict=True)),
        highest,
        expected / table.rows,
    )
