"""Simulated releases: the counts that the truth would give under each defense, made on Spark."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import gcd, sqrt

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from leakgauge.counts.defenses import Defense
from leakgauge.counts.recover.solving import Pushes
from leakgauge.runs.spark import GroupColumns, map_groups
from leakgauge.runs.workspace import Record, Workspace

# Articles draw their noise in groups of this many, each from a generator of its own. The noise then
# does not depend on how Spark partitions the rows.
GROUP_ARTICLES = 1 << 18
_SCHEMA = "release int, article int, count double, exact long, size long"


@dataclass(frozen=True)
class SimulatedReleases:
    """The published counts to attack. Each list has an entry for each release."""

    table: DataFrame  # release, article, count
    defenses: Sequence[Defense]
    rmse: Sequence[float | None]  # None for counts that were given and not simulated
    exact: DataFrame | None = None  # article, count: the true counts behind simulated releases
    risk_deviation: float = 0.0  # see `_risk_deviation`


def simulate_releases(
    pushes: Pushes, bits: DataFrame, defenses: Sequence[Defense], seed: int, workspace: Workspace
) -> SimulatedReleases:
    """One release for each defense, from `bits`, which has rows of `id` and `value`.

    A defense that is listed more than once gets new noise each time.
    """
    users = pushes.users  # tasks run `publish`, so it must not refer to the DataFrame in `pushes`

    def publish(group: int, columns: GroupColumns) -> Iterator[pa.RecordBatch]:
        order = np.argsort(columns["article"])
        articles, exact, sizes = (columns[name][order] for name in ("article", "exact", "size"))
        generators = {defense: defense.random(seed, group) for defense in defenses}
        for release, defense in enumerate(defenses):
            counted = columns[f"sample{release}"][order] if defense.is_fixed_sample else exact
            published = defense.publish(counted, users, generators[defense])
            yield pa.record_batch(
                [np.full(len(order), release, np.int32), articles, published, exact, sizes],
                ["release", "article", "count", "exact", "size"],
            )

    location = workspace / "releases"

    def simulate() -> Record:
        group = F.floor(F.col("article") / GROUP_ARTICLES)
        tasks = 1 + pushes.articles // GROUP_ARTICLES
        true_counts = _true_counts(pushes, bits, defenses, seed)
        location.write_table(map_groups(true_counts, group, tasks, publish, _SCHEMA))
        return _measure(location.read_table(_SCHEMA), pushes)

    record = workspace.stage("simulate the published counts", simulate)
    saved = location.read_table()
    exact = saved.where("release = 0").select("article", F.col("exact").alias("count"))
    return SimulatedReleases(saved.drop("exact", "size"), defenses, exact=exact, **record)


def _true_counts(
    pushes: Pushes, bits: DataFrame, defenses: Sequence[Defense], seed: int
) -> DataFrame:
    """Each `article`, its `exact` count, its `size`, and its count within each fixed sample."""
    place = _shuffled(F.col("user"), pushes.users, seed)
    in_samples = [
        F.sum(F.when(place < defense.level, F.col("value")).otherwise(0)).alias(f"sample{release}")
        for release, defense in enumerate(defenses)
        if defense.is_fixed_sample
    ]
    values = bits.select(F.col("id").alias("user"), "value").hint("shuffle_hash")
    by_article = pushes.table.join(values, "user", "inner").groupBy("article")
    return by_article.agg(F.sum("value").alias("exact"), F.count("*").alias("size"), *in_samples)


def _shuffled(number: Column, count: int, seed: int) -> Column:
    """A seeded permutation of 0 to count - 1, so that a sample has exactly the rows asked for."""
    random = np.random.default_rng(seed)
    step, start = (int(draw) for draw in random.integers(count // 3, count, 2))
    while gcd(step, count) != 1:
        step += 1
    return (number.cast("long") * step + start) % count


def _measure(saved: DataFrame, pushes: Pushes) -> Record:
    """The `rmse` and `risk_deviation` of `SimulatedReleases`, in one pass over the saved counts."""
    ones, size = F.col("exact").cast("double"), F.col("size").cast("double")
    terms = {
        "squared_error": (F.col("count") - ones) ** 2,
        "ones": ones,
        "ones_squared": ones**2,
        "ones_times_size": ones * size,
        "size_squared": size**2,
        "ones_squared_per_size": ones**2 / size,
    }
    sums = [F.sum(term).alias(name) for name, term in terms.items()]
    rows = sorted(saved.groupBy("release").agg(*sums).collect())
    return {
        "rmse": [sqrt(row.squared_error / pushes.articles) for row in rows],
        "risk_deviation": _risk_deviation(rows[0].asDict(), pushes),
    }


def _risk_deviation(sums: dict[str, float], pushes: Pushes) -> float:
    """About how far a risk moves from one draw of a defense's noise to the next.

    It moves because an attack is right or wrong about whole audiences at once, so the figure comes
    from the excess of each true count over what the common rate would give. It is 0 unless a
    chi-square test, at four standard deviations, shows that the audiences differ.
    """
    rate = sums["ones"] / pushes.count
    bit_variance = rate * (1 - rate)
    # The sums of excess² / size and of excess², where excess = ones - rate * size.
    squares_per_size = sums["ones_squared_per_size"] - rate * sums["ones"]
    squares = sums["ones_squared"] + (
        rate**2 * sums["size_squared"] - 2 * rate * sums["ones_times_size"]
    )
    chi_square_limit = pushes.articles + 4 * sqrt(2 * pushes.articles)
    if not bit_variance or squares_per_size <= bit_variance * chi_square_limit:
        return 0.0
    return sqrt(max(0.0, squares - pushes.count * bit_variance)) / (2 * pushes.count * bit_variance)


def exact_counts_by_name(
    simulated: SimulatedReleases, articles: DataFrame, workspace: Workspace
) -> Iterator[pa.Table]:
    """The true counts under the articles' original names, sorted by those, a part at a time."""
    assert simulated.exact is not None
    named = simulated.exact.withColumnRenamed("article", "id").join(articles, "id", "inner")
    location = workspace / "exact-counts"
    ordered = named.select("article", "count").orderBy("article")
    location.write_table(ordered, maxRecordsPerFile=str(GROUP_ARTICLES))
    return (part.replace_schema_metadata() for part in location.read_parts())
