"""The generated tables of people on which the benchmarks of the table jobs run."""

from __future__ import annotations

from collections.abc import Mapping

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F


def generated_people(
    spark: SparkSession, rows: int, seed: int, value_counts: Mapping[str, int]
) -> DataFrame:
    """Independent columns, each with its number of values, of which the first are the commonest.

    The column `diagnosis` holds text, and all others hold integers.
    """

    def skewed(name: str, values: int) -> Column:
        # A hash of the row's number, unlike Spark's rand(), does not depend on the partitioning.
        uniform = F.pmod(F.xxhash64(F.lit(seed), F.lit(name), "id"), F.lit(2**30)) / 2**30
        number = F.floor(values * uniform**2)
        return (F.concat(F.lit("D"), number) if name == "diagnosis" else number).alias(name)

    return spark.range(rows).select(*(skewed(*pair) for pair in value_counts.items()))
