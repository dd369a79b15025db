"""Which keys expose most, and which change to one key helps most."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from math import comb, floor, log10

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from leakgauge.microdata.cells import MISSING, SUPPRESSED, as_number
from leakgauge.microdata.settings import column_name

MAX_COMBINATIONS = 200
MOST_BANDS = 16
RARE = 0.05  # of the rows; rarer texts are merged in coarsening
VARIANTS_PER_PASS = 40


@dataclass(frozen=True)
class Key:
    """One key's own distribution."""

    heading: str
    values: int
    collision: float  # the chance that two rows share it
    missing: int
    suppressed: int
    span: float | None  # of a key that holds numbers
    common: list[str]


@dataclass(frozen=True)
class Exposure:
    keys: list[str]
    change: str | None
    classes: int
    unique_rows: int
    rows_under_5: int


def describe_keys(
    classes: DataFrame, headings: Sequence[str], numbers: frozenset[str], rows: int
) -> list[Key]:
    names = [column_name(heading) for heading in headings]
    cells = classes.select(F.posexplode(F.array(*names)).alias("key", "value"), "size")
    values = cells.groupBy("key", "value").agg(F.sum("size").alias("size"))
    size, value = F.col("size"), F.col("value")
    is_number = F.col("key").isin([at for at, name in enumerate(names) if name in numbers])
    number = F.when(is_number, as_number("value"))
    described = values.groupBy("key").agg(
        F.count("*"),
        F.sum((size / rows) ** 2),
        F.sum(F.when(value == MISSING, size).otherwise(0)),
        F.sum(F.when(value == SUPPRESSED, size).otherwise(0)),
        F.max(number) - F.min(number),
        F.sort_array(F.collect_list(F.when(size >= RARE * rows, value))),
    )
    return [Key(headings[row[0]], *row[1:]) for row in sorted(described.collect())]


def rank_keys(
    classes: DataFrame, keys: Sequence[Key], largest: int
) -> tuple[list[Exposure], list[Exposure]]:
    """Combinations of a few keys, the most exposing first; and single changes, the best first."""
    cells = {key.heading: F.col(column_name(key.heading)) for key in keys}
    variants: list[tuple[dict[str, Column], str | None]] = []
    for count in range(1, min(largest, len(keys)) + 1):
        if len(variants) + comb(len(keys), count) > MAX_COMBINATIONS:
            break
        variants += [(dict(chosen), None) for chosen in combinations(cells.items(), count)]
    for key in keys:
        others = {heading: cell for heading, cell in cells.items() if heading != key.heading}
        variants.append((others, f"remove {key.heading}"))
        if coarse := _coarsen(key):
            variants.append((cells | {key.heading: coarse[0]}, coarse[1]))

    found = []
    for first in range(0, len(variants), VARIANTS_PER_PASS):
        part = variants[first : first + VARIANTS_PER_PASS]
        # Among a billion classes, 64-bit hashes would merge less than one pair.
        hashes = F.array(*(F.xxhash64(F.lit(0), *columns.values()) for columns, _ in part))
        merged = classes.select(F.posexplode(hashes).alias("variant", "hash"), "size")
        sizes = merged.groupBy("variant", "hash").agg(F.sum("size").alias("size"))
        size = F.col("size")
        counted = sizes.groupBy("variant").agg(
            F.count("*"), F.count_if(size == 1), F.sum(F.when(size < 5, size).otherwise(0))
        )
        for (columns, change), row in zip(part, sorted(counted.collect()), strict=True):
            found.append(Exposure(list(columns), change, *row[1:]))

    def exposure(variant: Exposure) -> tuple[int, int, int]:
        return variant.unique_rows, variant.rows_under_5, variant.classes

    return (
        sorted((variant for variant in found if not variant.change), key=exposure, reverse=True),
        sorted((variant for variant in found if variant.change), key=exposure),
    )


def _coarsen(key: Key) -> tuple[Column, str] | None:
    """Numbers go into round bands, and rare texts together."""
    name = column_name(key.heading)
    if key.span is None:
        if key.values - len(key.common) < 2 or not key.common:
            return None
        merged = F.when(F.col(name).isin(key.common), F.col(name))
        return F.coalesce(
            merged, F.lit("\0")
        ), f"merge the values of {key.heading} under {RARE:.0%}"
    if key.values < 6 or not key.span:
        return None
    least = key.span / min(MOST_BANDS, key.values // 2)
    unit = 10.0 ** floor(log10(least))
    width = next(step * unit for step in (1, 2, 5, 10) if step * unit >= least)
    band = F.floor(as_number(name) / width).cast("string")
    return F.coalesce(band, F.col(name)), f"put {key.heading} in bands of {width:,.12g}"
