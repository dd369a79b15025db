"""Each user's items and friends as unit-length TF-IDF features, in a sparse matrix by chunk."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F
from scipy import sparse

from leakgauge.attributes.split import Training, luck
from leakgauge.attributes.stacked import FOLDS
from leakgauge.graph.dense import Floats
from leakgauge.graph.grid import Grid
from leakgauge.graph.store import GraphStore
from leakgauge.graph.tiles import TASK_ENTRIES, both_ways
from leakgauge.runs import blobs
from leakgauge.runs.storage import Location
from leakgauge.runs.tasks import Columns, map_groups
from leakgauge.runs.workspace import Record, Workspace, shuffles_for

FRIEND_WEIGHT = 0.6  # beside the items
# The models are fitted in one task, on a sample where these limits would be passed.
MAX_WEIGHTS = 5_000_000  # features times values
MAX_FEATURES = 500_000
MAX_EXAMPLE_CELLS = 7_500_000  # training users times values
MAX_EXAMPLES = 300_000
UNLABELLED_EXAMPLES = 20_000

SCHEMA = "chunk int, starts binary, columns binary, data binary"
# The matrix's first columns. The shares of the user's values follow, and then the features.
DEGREE, FOLD, IS_EXAMPLE, VALIDATES, LABELS = range(5)


def most_features(values: int) -> int:
    return min(MAX_FEATURES, MAX_WEIGHTS // values)


def most_examples(values: int) -> int:
    return min(MAX_EXAMPLES, MAX_EXAMPLE_CELLS // values)


@dataclass(frozen=True, eq=False)
class Profile:
    """Some users' rows."""

    matrix: Any
    values: int

    def _column(self, column: int) -> Floats:
        return np.asarray(self.matrix[:, [column]].toarray()[:, 0])

    @property
    def degrees(self) -> Floats:
        return self._column(DEGREE)

    @property
    def folds(self) -> NDArray[np.int64]:
        """-1 for a user without a label."""
        return self._column(FOLD).astype(np.int64) - 1

    @property
    def validates(self) -> NDArray[np.bool_]:
        return self._column(VALIDATES) > 0

    @property
    def shares(self) -> Floats:
        return np.asarray(self.matrix[:, LABELS : LABELS + self.values].toarray())

    @property
    def features(self) -> Any:
        return self.matrix[:, LABELS + self.values :]

    @property
    def examples(self) -> Any:
        return self.matrix[self._column(IS_EXAMPLE) > 0]


def pack(chunk: int, matrix: Any) -> pa.RecordBatch:
    starts, columns = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32)
    return blobs.pack(chunk=chunk, starts=starts, columns=columns, data=matrix.data)


@dataclass(frozen=True)
class Shape:
    values: int
    features: int
    item_features: int  # which come first

    def unpack(self, row: dict[str, pa.Scalar]) -> Profile:
        data, columns, starts = (
            blobs.unpack(row[name], kind).copy()
            for name, kind in [("data", np.float32), ("columns", np.int32), ("starts", np.int64)]
        )
        size = len(starts) - 1, LABELS + self.values + self.features
        return Profile(sparse.csr_array((data, columns, starts), size), self.values)


@dataclass(frozen=True)
class Profiles:
    folder: Location
    shape: Shape

    def frame(self) -> DataFrame:
        return (self.folder / "chunks").read_table(SCHEMA)

    def features(self) -> DataFrame:
        """Each `feature`, and its `key`: an item's id, or a friend's plus the number of items."""
        return (self.folder / "features").read_table()

    def training(self) -> DataFrame:
        """id, degree, held, validates, fold and luck."""
        return (self.folder / "users").read_table().where("held is not null")


def build_profiles(
    store: GraphStore, training: Training, grid: Grid, seed: int, workspace: Workspace
) -> Profiles:
    folder, size = workspace / "profiles", store.shape.behaviors + 2 * store.shape.edges

    def save() -> Record:
        (folder / "users").write_table(_users(store, training, seed))
        users, links = (folder / "users").read_table(), _links(store)
        counts = (folder / "features").write_counting(
            _features(store, links, users, most_features(grid.width)),
            F.count("*").alias("features"),
            F.count_if(F.col("key") < store.shape.items).alias("item_features"),
        )
        shape, first = Shape(grid.width, **counts), LABELS + grid.width
        chosen = links.join(F.broadcast((folder / "features").read_table()), "key", "inner")
        entries = chosen.select("id", F.col("feature") + first, F.col("often") * F.col("rare"))

        def build(chunk: int, columns: Columns) -> Iterator[pa.RecordBatch]:
            height, places = len(grid.chunk_range(chunk)), columns["column"]
            rows, weights = columns["id"] - chunk * grid.chunk_rows, columns["weight"].copy()
            are_friends = places >= first + shape.item_features
            for part, length in [
                ((places >= first) & ~are_friends, 1.0),
                (are_friends, FRIEND_WEIGHT),
            ]:
                norms = np.sqrt(np.bincount(rows[part], weights[part].astype(float) ** 2, height))
                weights[part] *= length / norms[rows[part]]
            yield pack(
                chunk, sparse.csr_array((weights, (rows, places)), (height, first + shape.features))
            )

        cells = _facts(users).union(entries).withColumn("weight", F.col("weight").cast("float"))
        tasks = min(grid.chunks, 1 + (size + grid.rows) // TASK_ENTRIES)
        chunks = map_groups(cells, F.floor(F.col("id") / grid.chunk_rows), tasks, build, SCHEMA)
        (folder / "chunks").write_table(chunks, **blobs.PARQUET_OPTIONS)
        return counts

    with shuffles_for(workspace.spark, size):
        return Profiles(folder, Shape(grid.width, **workspace.stage("build profiles", save)))


def _users(store: GraphStore, training: Training, seed: int) -> DataFrame:
    """Each value's users are dealt out evenly among the folds."""
    chance = luck(seed, F.lit("stacked"), "id")
    order = Window.partitionBy(F.array_min("held")).orderBy(chance, "id")
    folded = training.labels.withColumn(
        "fold", (F.row_number().over(order) + F.array_min("held")) % FOLDS
    )
    most = most_examples(len(training.values))
    others = UNLABELLED_EXAMPLES * (training.users < UNLABELLED_EXAMPLES)
    share = F.when(F.col("held").isNotNull(), most / training.users).otherwise(
        others / max(1, store.shape.users - training.users)
    )
    users = store.table("vertices").select("id", "degree").join(folded, "id", "left")
    return users.withColumns({"luck": chance, "is_example": chance < share})


def _links(store: GraphStore) -> DataFrame:
    size = F.abs("value")  # below 1, a value still differs from another, and 0 from none
    often = F.when(size < 1, (1 + size) / 2).otherwise(1 + F.log(size))
    often = F.when(F.col("value") < 0, -often).otherwise(often)
    friends = both_ways(store.table("edges")).select(
        "row", F.col("column").cast("long") + store.shape.items, F.lit(1.0)
    )
    return (
        store.table("behaviors")
        .select("id", "item", often)
        .union(friends)
        .toDF("id", "key", "often")
    )


def _features(store: GraphStore, links: DataFrame, users: DataFrame, most: int) -> DataFrame:
    """The items and friends that two or more examples have, the commonest first, with their IDF."""
    seen = links.join(F.broadcast(users.where("is_example").select("id")), "id", "left_semi")
    common = (
        seen.groupBy("key").count().where("count > 1").orderBy(F.desc("count"), "key").limit(most)
    )
    audiences = store.table("behaviors").groupBy("item").count()
    friends = store.table("vertices").select(F.col("id").cast("long") + store.shape.items, "degree")
    chosen = (
        audiences.union(friends).toDF("key", "users").join(F.broadcast(common), "key", "left_semi")
    )
    rare = 1 + F.log((1 + store.shape.users) / (1 + F.col("users")))
    ordered = chosen.repartition(1).sortWithinPartitions("key")
    return ordered.select(
        "key", F.monotonically_increasing_id().cast("int").alias("feature"), rare.alias("rare")
    )


def _facts(users: DataFrame) -> DataFrame:
    def cell(column: Column, weight: Column) -> Column:
        return F.struct(column.alias("column"), weight.cast("double").alias("weight"))

    facts = {
        DEGREE: F.col("degree"),
        FOLD: F.col("fold") + 1,
        IS_EXAMPLE: F.col("is_example"),
        VALIDATES: F.col("validates"),
    }
    labels = F.transform("held", lambda place: cell(place + LABELS, 1 / F.size("held")))
    own = F.array(*(cell(F.lit(column), fact) for column, fact in facts.items()))
    cells = F.when(F.col("held").isNull(), own).otherwise(F.concat(own, labels))
    return users.select("id", F.inline(cells)).where(f"weight > 0 or column = {DEGREE}")
