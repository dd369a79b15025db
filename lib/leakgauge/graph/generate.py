"""The job `generate`: a social network whose cities shape friendships and likes.

Users and items are laid out city by city. Within a city the chance of being drawn falls as a power
of the rank (a Chung-Lu graph), which gives degrees and item popularity their heavy tails. Rows are
made in fixed batches, each with its own seeded generator, so partitioning changes nothing.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import asdict
from functools import partial
from math import ceil, isqrt
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema

from leakgauge.engines.choice import engine_for
from leakgauge.engines.engine import PieceAndAnswer, SavedTable, numbers
from leakgauge.engines.hashing import hash_numbers
from leakgauge.graph.settings import GenerateSettings, NetworkSize
from leakgauge.outcome import Outcome, Run
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import Workspace

Ints = NDArray[np.int64]

BATCH_ROWS = 1 << 18
CITY_SIZE_POWER = 0.8
DEGREE_POWER = 0.55  # the chance of rank r is about r ** -power; degrees then have exponent 2.8
ACTIVITY_POWER = 0.45
POPULARITY_POWER = 0.75
LOCAL_FRIEND_SHARE = 0.6
LOCAL_ITEM_SHARE = 0.3
SECOND_CITY_SHARE = 0.15  # of users; such a user spends a third of their local draws there
RATING_SHARES = (0.05, 0.05, 0.1, 0.2, 0.6)  # of the ratings 1 to 5
SCHEMAS = {
    "edges": pa.schema({"src": pa.string(), "dst": pa.string()}),
    "behaviors": pa.schema({"user": pa.string(), "item": pa.string(), "value": pa.float64()}),
    "attributes": pa.schema(dict.fromkeys(["user", "attribute", "value"], pa.string())),
}


class Network(NamedTuple):
    edges: DataFrame
    behaviors: DataFrame
    attributes: DataFrame


def run(settings: GenerateSettings, run: Run) -> Outcome:
    size = settings.size()
    tables = write_network(size, settings.seed, run.result, run.workspace)
    counts = {f"{table.name.removesuffix('s')}_rows": table.count for table in tables}
    line = (
        f"Generated {size.users:,} users in {size.values} cities, with "
        f"{counts['edge_rows']:,} edges, "
        f"{counts['behavior_rows']:,} behaviors and {counts['attribute_rows']:,} disclosed cities."
    )
    return Outcome({"size": asdict(size), "counts": counts}, lines=[line], is_generated=True)


def write_network(
    size: NetworkSize, seed: int, folder: Location, workspace: Workspace
) -> list[SavedTable]:
    """Save the three tables in a folder."""
    engine = engine_for(workspace, size.users + size.edges + size.behaviors)
    model, saved = _NetworkModel(size, seed), []

    def draw(name: str, batch: int) -> PieceAndAnswer[pa.Table]:
        table = model.draw(name, batch)
        return PieceAndAnswer(table, len(table))

    for name, schema in SCHEMAS.items():
        with engine.stage(f"generate {name}") as stage:
            batches = stage.map(partial(draw, name), numbers(model.batches(name)))
            stage.save(lambda table: [table], batches, schema=schema, location=folder / name)
            stage.drop(batches)
        frame = (folder / name).read_table(from_arrow_schema(schema))
        saved.append(SavedTable(name, folder / name, frame, sum(batches.answers)))
    return saved


def generate_network(spark: SparkSession, size: NetworkSize, seed: int) -> Network:
    """The three tables as DataFrames, which Spark draws when they are read."""
    model = _NetworkModel(size, seed)

    def draw(name: str, numbered: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in (number for rows in numbered for number in rows.column(0).to_pylist()):
            yield from model.draw(name, batch).to_batches()

    def table(name: str) -> DataFrame:
        batches = spark.range(model.batches(name), numPartitions=ceil(model.batches(name) / 8))
        return batches.mapInArrow(partial(draw, name), from_arrow_schema(SCHEMAS[name]))

    return Network(*map(table, SCHEMAS))


def _keyed_hash(numbers: NDArray[np.integer], key: int) -> NDArray[np.uint64]:
    """SplitMix64's output for each number as its seed, after `key` steps."""
    return hash_numbers(numbers.astype(np.uint64) + np.uint64(key * 0x9E3779B97F4A7C15 % 2**64))


def shuffle(numbers: Ints, count: int, key: int) -> Ints:
    """Where a random permutation of range(count), chosen by the key, sends these numbers.

    It needs no table of all the numbers: it is a Feistel network on a square that holds them.
    """
    side = isqrt(count - 1) + 1
    result = numbers.copy()
    pending = np.arange(len(numbers))
    while len(pending):  # those that land past `count` go round again
        left, right = np.divmod(result[pending], side)
        for turn in range(4):
            noise = (_keyed_hash(right, 4 * key + turn) >> np.uint64(33)).astype(np.int64)
            left, right = right, (left + noise) % side
        result[pending] = left * side + right
        pending = pending[result[pending] >= count]
    return result


class _Cities:
    """Users or items, numbered city by city."""

    def __init__(self, count: int, shares: NDArray[np.float64]) -> None:
        spare = np.cumsum([0, *shares]) * (count - 2 * len(shares))
        self.starts = np.rint(spare).astype(np.int64) + 2 * np.arange(len(shares) + 1)

    def home(self, members: Ints) -> Ints:
        return np.searchsorted(self.starts, members, side="right") - 1

    def draw(self, cities: Ints, power: float, random: np.random.Generator) -> Ints:
        """A member of each of these cities, whose chance falls with this power of their rank."""
        sizes = np.diff(self.starts)[cities]
        top = (sizes + 1.0) ** (1 - power)
        ranks = (1 + random.random(len(cities)) * (top - 1)) ** (1 / (1 - power)) - 1
        members: Ints = self.starts[cities] + np.minimum(ranks.astype(np.int64), sizes - 1)
        return members


class _NetworkModel:
    """The rows of each table. Users are numbered city by city, and get shuffled ids at the end."""

    def __init__(self, size: NetworkSize, seed: int) -> None:
        weights = np.arange(1, size.values + 1) ** -CITY_SIZE_POWER
        self.size, self.seed, self.key = size, seed, 8 * seed
        self.rows = {"edges": size.edges, "behaviors": size.behaviors, "attributes": size.users}
        self.shares = weights / weights.sum()
        self.users = _Cities(size.users, self.shares)
        self.items = _Cities(size.item_count, self.shares)

    def batches(self, name: str) -> int:
        return max(1, ceil(self.rows[name] / BATCH_ROWS))

    def draw(self, name: str, batch: int) -> pa.Table:
        """One batch of the table that has this name."""
        table = list(SCHEMAS).index(name)
        row_numbers = np.arange(batch * BATCH_ROWS, min((batch + 1) * BATCH_ROWS, self.rows[name]))
        random = np.random.default_rng([self.seed % 2**64, table + 1, batch])
        columns = (self.friendships, self.likes, self.disclosures)[table](row_numbers, random)
        return pa.table(list(columns), SCHEMAS[name].names).cast(SCHEMAS[name])

    def friendships(self, row_numbers: Ints, random: np.random.Generator) -> tuple[Ints, ...]:
        # The first rows give every user one friend, so that all of them are in the graph.
        first = self.users.draw(self._any_city(len(row_numbers), random), DEGREE_POWER, random)
        early = row_numbers < self.size.users
        first[early] = shuffle(row_numbers[early], self.size.users, self.key + 1)
        second = first.copy()
        while (loops := np.flatnonzero(first == second)).size:
            cities = self._city_near(first[loops], LOCAL_FRIEND_SHARE, random)
            second[loops] = self.users.draw(cities, DEGREE_POWER, random)
        return self._user_ids(first), self._user_ids(second)

    def likes(self, row_numbers: Ints, random: np.random.Generator) -> tuple[Ints, ...]:
        users = self.users.draw(self._any_city(len(row_numbers), random), ACTIVITY_POWER, random)
        cities = self._city_near(users, LOCAL_ITEM_SHARE, random)
        items = self.items.draw(cities, POPULARITY_POWER, random)
        ratings = 1 + random.choice(len(RATING_SHARES), len(row_numbers), p=RATING_SHARES)
        return self._user_ids(users), shuffle(items, self.size.item_count, self.key + 2), ratings

    def disclosures(self, row_numbers: Ints, random: np.random.Generator) -> tuple[Any, ...]:
        chosen = row_numbers[random.random(len(row_numbers)) < self.size.disclosed]
        users = shuffle(chosen, self.size.users, self.key + 3)
        home, second = self.users.home(users), self._second_city(users)
        moved = home != second
        ids = self._user_ids(users)
        cities, count = np.concatenate([home, second[moved]]), self.size.values
        names = pa.array([f"city-{city + 1:0{len(str(count))}d}" for city in range(count)])
        return np.concatenate([ids, ids[moved]]), pa.repeat("city", len(cities)), names.take(cities)

    def _user_ids(self, users: Ints) -> Ints:
        return shuffle(users, self.size.users, self.key + 4)

    def _any_city(self, count: int, random: np.random.Generator) -> Ints:
        return random.choice(self.size.values, count, p=self.shares)

    def _second_city(self, users: Ints) -> Ints:
        """The other city that each user has lived in, or their home again."""
        draws = _keyed_hash(users, self.key + 5) / 2**64 / SECOND_CITY_SHARE
        other = np.searchsorted(np.cumsum(self.shares)[:-1], draws)
        return np.where(draws < 1, other, self.users.home(users))

    def _city_near(self, users: Ints, local_share: float, random: np.random.Generator) -> Ints:
        """For each user a city: with chance `local_share` one that they lived in, or else any."""
        draws = random.random(len(users))
        lived_in = np.where(
            draws < local_share / 3, self._second_city(users), self.users.home(users)
        )
        return np.where(draws < local_share, lived_in, self._any_city(len(users), random))
