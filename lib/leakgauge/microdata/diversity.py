"""How much a class gives away of a sensitive column: l-diversity and t-closeness."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql.pandas.functions import pandas_udf

from leakgauge.microdata.cells import MISSING, SUPPRESSED, Cells, as_number

MAX_ORDERED_VALUES = 100_000


@dataclass(frozen=True)
class Diversity:
    """Missing secrets are no value, so a class that has only those has an l of 0."""

    distinct_l: int
    entropy_l: float
    t_closeness: float | None
    distance: str  # ordered for numbers, and otherwise equal
    rows_with_one_secret: int  # in classes whose known secrets are all the same
    classes_without_secret: int
    missing_secrets: int


def known_secrets(table: Cells, secret: str) -> DataFrame:
    return table.frame.where(~F.col(secret).isin(MISSING, SUPPRESSED))


def measure_diversity(
    table: Cells, classes: DataFrame, keys: Sequence[str], secret: str
) -> Diversity:
    known = known_secrets(table, secret)
    overall = known.groupBy(secret).agg(F.count("*").alias("overall"))
    values, total = overall.agg(F.count("*"), F.coalesce(F.sum("overall"), F.lit(0))).collect()[0]
    is_ordered = secret in table.numbers and 2 < values <= MAX_ORDERED_VALUES

    pairs = known.groupBy(*keys, secret).count()
    share = F.col("count") / F.sum("count").over(Window.partitionBy(*keys))
    if is_ordered:
        ordered: pd.DataFrame = overall.select(
            as_number(secret).alias("value"), "overall"
        ).toPandas()
        pairs = pairs.withColumn("share", share)
        gap = _ordered_gap(ordered.sort_values("value"), keys, as_number(secret))
    else:
        pairs = pairs.join(overall, secret, "inner").withColumn("share", share)
        gap = F.greatest(F.col("share") - F.col("overall") / max(total, 1), F.lit(0.0))
    per_class = (
        pairs.withColumn("gap", gap)
        .groupBy(*keys)
        .agg(
            F.count("*").alias("values"),
            F.exp(-F.sum(F.col("share") * F.log("share"))).alias("entropy_l"),
            F.sum("gap").alias("t"),
        )
    )
    every = classes.join(per_class, list(keys), "left").fillna(0, ["values", "entropy_l"])
    least, entropy_l, t, uniform, empty = every.agg(
        F.min("values"),
        F.min("entropy_l"),
        F.max("t"),
        F.sum(F.when(F.col("values") == 1, F.col("size")).otherwise(0)),
        F.count_if(F.col("values") == 0),
    ).collect()[0]
    distance = "ordered" if is_ordered else "equal"
    return Diversity(least, entropy_l, t, distance, uniform, empty, table.rows - total)


def _ordered_gap(overall: pd.DataFrame, keys: Sequence[str], value: Column) -> Column:
    """A value's part of its class's earth mover's distance: from it to the class's next value."""
    values = overall.value.to_numpy()
    curve = overall.overall.cumsum().to_numpy() / overall.overall.sum()
    areas = np.concatenate([[0], np.cumsum(curve)])

    def area(cells: pd.DataFrame) -> pd.Series:
        first, last = (np.searchsorted(values, cells[name]) for name in ("value", "next"))
        height = cells["height"].to_numpy()
        crossing = np.clip(np.searchsorted(curve, height), first, last)
        between = height * (2 * crossing - first - last)
        between += areas[first] + areas[last] - 2 * areas[crossing]
        return pd.Series((between + cells["is_first"] * areas[first]) / (len(values) - 1))

    rising = Window.partitionBy(*keys).orderBy(value)
    cells = F.struct(
        value.alias("value"),
        F.lead(value, 1, float("inf")).over(rising).alias("next"),
        F.sum("share").over(rising).alias("height"),
        (F.row_number().over(rising) == 1).alias("is_first"),
    )
    gap: Column = pandas_udf(area, "double")(cells)  # type: ignore[call-overload]
    return gap
