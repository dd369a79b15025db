"""A generated social network whose cities shape friendships and likes.

Users and items are laid out city by city. Within a city the chance of being drawn falls as a power
of the rank (a Chung-Lu graph), which gives degrees and item popularity their heavy tails. Rows are
made in fixed batches, each with its own seeded generator, so partitioning changes nothing.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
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
from leakgauge.errors import require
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
MAX_USERS = 2**31 - 1
SCHEMAS = {
    "edges": pa.schema({"src": pa.string(), "dst": pa.string()}),
    "behaviors": pa.schema({"user": pa.string(), "item": pa.string(), "value": pa.float64()}),
    "attributes": pa.schema(dict.fromkeys(["user", "attribute", "value"], pa.string())),
}


@dataclass(frozen=True)
class NetworkSize:
    """Rows to draw. A few repeat, so small dense networks shrink somewhat when ingested."""

    users: int = 10_000
    edges: int = 50_000
    behaviors: int = 60_000
    values: int = 10
    items: int | None = None  # by default one for 20 users, and at least 20 a city
    disclosed: float = 0.3

    def __post_init__(self) -> None:
        pairs = self.users * (self.users - 1) // 2
        is_countable = max(self.users, self.item_count) <= MAX_USERS
        behaviors_fit = 0 <= self.behaviors <= self.users * self.item_count
        require(
            {
                "--values must be at least 2": self.values >= 2,
                "--users must be at least twice --values": self.users >= 2 * self.values,
                f"--users and --items are limited to {MAX_USERS:,}": is_countable,
                f"--edges must be from 0 to the {pairs:,} pairs of users": 0 <= self.edges <= pairs,
                "--behaviors must be from 0 to users times items": behaviors_fit,
                "--items must be at least twice --values": self.item_count >= 2 * self.values,
                "--disclosed must be above 0 and at most 1": 0 < self.disclosed <= 1,
            }
        )

    @property
    def item_count(self) -> int:
        return self.items if self.items is not None else max(self.users // 20, 20 * self.values)

    def resized(self, **given: Any) -> NetworkSize:
        """This size with the given fields, and the other counts in proportion to the users."""
        ratio = given.get("users", self.users) / self.users
        counts = {name: getattr(self, name) for name in ("edges", "behaviors", "items")}
        scaled = {name: round(count * ratio) for name, count in counts.items() if count}
        return replace(self, **(scaled | given))


DEMO_SIZE = NetworkSize(users=5_000, edges=20_000, behaviors=30_000, values=5)
PRESETS = {"paper": NetworkSize(5_735_175, 30_644_909, 35_528_322, 50, 300_000, 0.0325)}


class Network(NamedTuple):
    edges: DataFrame
    behaviors: DataFrame
    attributes: DataFrame


@dataclass(frozen=True)
class _TableGenerator:
    """Draws one table of a network, in numbered batches of rows."""

    name: str
    size: NetworkSize
    seed: int

    @property
    def rows(self) -> int:
        return self.size.users if self.name == "attributes" else int(getattr(self.size, self.name))

    @property
    def batches(self) -> int:
        return max(1, ceil(self.rows / BATCH_ROWS))

    def draw(self, number: int) -> pa.Table:
        model, stream = _NetworkModel(self.size, self.seed), list(SCHEMAS).index(self.name) + 1
        positions = np.arange(number * BATCH_ROWS, min((number + 1) * BATCH_ROWS, self.rows))
        random = np.random.default_rng([self.seed % 2**64, stream, number])
        make = {
            "edges": model.friendships,
            "behaviors": model.likes,
            "attributes": model.disclosures,
        }
        schema = SCHEMAS[self.name]
        return pa.table(list(make[self.name](positions, random)), schema.names).cast(schema)


def generate_network(spark: SparkSession, size: NetworkSize, seed: int) -> Network:
    """The three tables as DataFrames, which Spark draws when they are read."""

    def table(generator: _TableGenerator) -> DataFrame:
        def build(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for number in (number for batch in batches for number in batch.column(0).to_pylist()):
                yield from generator.draw(number).to_batches()

        batches = spark.range(generator.batches, numPartitions=ceil(generator.batches / 8))
        return batches.mapInArrow(build, from_arrow_schema(SCHEMAS[generator.name]))

    return Network(*(table(_TableGenerator(name, size, seed)) for name in SCHEMAS))


def write_network(
    size: NetworkSize, seed: int, folder: Location, workspace: Workspace
) -> list[SavedTable]:
    """Save the three tables in a folder."""
    engine, saved = engine_for(workspace, size.users + size.edges + size.behaviors), []
    for name, schema in SCHEMAS.items():
        generator, location = _TableGenerator(name, size, seed), folder / name
        with engine.stage(f"generate {name}") as stage:
            batches = stage.map(partial(_draw_and_count, generator), numbers(generator.batches))
            stage.save(lambda table: [table], batches, schema=schema, location=location)
            stage.drop(batches)
        frame = location.read_table(from_arrow_schema(schema))
        saved.append(SavedTable(name, location, frame, sum(batches.answers)))
    return saved


def _draw_and_count(generator: _TableGenerator, number: int) -> PieceAndAnswer[pa.Table]:
    table = generator.draw(number)
    return PieceAndAnswer(table, len(table))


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
        self.size, self.key = size, 8 * seed
        self.shares = weights / weights.sum()
        self.users = _Cities(size.users, self.shares)
        self.items = _Cities(size.item_count, self.shares)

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
