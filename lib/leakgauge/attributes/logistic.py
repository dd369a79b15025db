"""One MLlib logistic regression per value, on the training users' behaviors."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from math import log, sqrt

import numpy as np
from numpy.typing import NDArray
from pyspark import inheritable_thread_target
from pyspark.ml.classification import LogisticRegression
from pyspark.ml.linalg import SparseVector, VectorUDT
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from leakgauge.attributes.split import Training
from leakgauge.graph.dense import Floats
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import Record, Workspace, sql_settings

TOLERANCE = 1e-6
ENTRIES_PER_TASK = 2_000_000  # below this, a second task costs more than it saves
BALLAST = 1e9
# The loss curves along a feature by about variance / 1000 at a sharp fit, and the penalty by
# 1 / (C n). Adding 1000 / (C n) to each variance makes the scaled curvatures alike.
FLATNESS = 1_000


@dataclass(frozen=True)
class Models:
    features: DataFrame  # item, feature: the items that training users have, numbered
    coefficients: Floats  # features by values, with the intercepts as a last row
    iterations: list[int]


def fit_models(
    behaviors: DataFrame, training: Training, c: float, max_iterations: int, workspace: Workspace
) -> Models:
    """LIBLINEAR's L2 model with an unpenalised intercept, on the training users with behaviors."""
    folder = workspace / "models"
    design = workspace.stage("prepare priors", lambda: _save_examples(behaviors, training, folder))
    features = (folder / "features").read_table("item int, feature int")
    width = len(training.values)
    if not design["users"]:
        return Models(features, np.zeros((1, width), np.float32), [0] * width)

    def fit_all() -> Record:
        examples = _examples(folder, design, c).cache()
        finished = []

        def fit(index: int) -> int:
            marker = folder / f"{index}.json"
            saved = marker.read_json()
            if saved is None:
                weights, iterations = _fit(examples, index, design, c, max_iterations)
                (folder / f"{index}.f32").write_bytes(weights.astype("<f4").tobytes())
                workspace.record(marker, saved := {"iterations": iterations})
            else:
                workspace.resumed.append(f"prior {index + 1}")
            finished.append(index)
            workspace.progress.advance(f"{len(finished)} of {width} values")
            return int(saved["iterations"])

        spark = workspace.spark
        is_spark_3 = spark.version.startswith("3.")
        in_thread = inheritable_thread_target if is_spark_3 else inheritable_thread_target(spark)
        pool = ThreadPoolExecutor(min(2 * spark.sparkContext.defaultParallelism, 16))
        try:
            examples.count()
            with sql_settings(spark, {"spark.sql.adaptive.enabled": "false"}):
                return {"iterations": list(pool.map(in_thread(fit), range(width)))}
        finally:
            pool.shutdown(cancel_futures=True)
            examples.unpersist()

    iterations = workspace.stage("fit priors", fit_all)["iterations"]
    columns = [
        np.frombuffer((folder / f"{index}.f32").read_bytes(), "<f4") for index in range(width)
    ]
    return Models(features, np.column_stack(columns), iterations)


def _save_examples(behaviors: DataFrame, training: Training, folder: Location) -> Record:
    """Keep only the items that training users have: MLlib's cost per iteration follows them."""
    (folder / "known").write_table(behaviors.join(training.labels, "id", "inner"))
    known = (folder / "known").read_table()
    items = known.select("item").distinct().repartition(1).sortWithinPartitions("item")
    number = F.monotonically_increasing_id().cast("int").alias("feature")
    (folder / "features").write_table(items.select("item", number))
    features = (folder / "features").read_table()
    entries = F.sort_array(F.collect_list(F.struct("feature", "value"))).alias("entries")
    rows = known.join(features, "item", "inner").groupBy("id", "held").agg(entries)
    (folder / "examples").write_table(rows)
    rows = (folder / "examples").read_table()
    holders: dict[int, int] = dict(rows.select(F.explode("held")).groupBy("col").count().collect())
    return {
        "users": rows.count(),
        "features": features.count(),
        "entries": known.count(),
        "holders": [holders.get(index, 0) for index in range(len(training.values))],
    }


def _examples(folder: Location, design: Record, c: float) -> DataFrame:
    """The training rows as MLlib takes them, and one row of ballast.

    MLlib divides each feature by its standard deviation before it optimises, even when told not
    to standardise. That inflates rare items, and L-BFGS then needs many times the iterations. The
    ballast row, of huge values and vanishing weight, raises every feature's variance by a constant,
    and adds next to nothing to the loss. It comes last, where MLlib's running variance is exact.
    """
    size, users = design["features"], design["users"]

    @F.udf(VectorUDT(), useArrow=False)
    def vector(features: list[int], values: list[float]) -> SparseVector:
        return SparseVector(size, features, values)

    rows = (
        (folder / "examples")
        .read_table()
        .select("id", "held", "entries.feature", "entries.value", F.lit(1.0).alias("weight"))
    )
    deviation = sqrt(FLATNESS / (c * users))
    ballast = folder.spark.range(1).select(
        F.lit(2**31 - 1).alias("id"),
        F.array().cast("array<int>").alias("held"),
        F.sequence(F.lit(0), F.lit(size - 1)).alias("feature"),
        F.array_repeat(F.lit(BALLAST * deviation), size).alias("value"),
        F.lit(users / BALLAST**2).alias("weight"),
    )
    vectors = rows.unionByName(ballast).select(
        "id", "held", "weight", vector("feature", "value").alias("features")
    )
    # MLlib ships its input's whole plan with every iteration's task, so the plan must be short.
    (folder / "vectors").write_table(vectors)
    tasks = 1 + design["entries"] // ENTRIES_PER_TASK
    return (folder / "vectors").read_table().repartition(tasks, "id").sortWithinPartitions("id")


def _fit(
    examples: DataFrame, index: int, design: Record, c: float, max_iterations: int
) -> tuple[NDArray[np.float64], int]:
    """One value's coefficients followed by its intercept, and the iterations taken."""
    users, holders = design["users"], design["holders"][index]
    if holders in (0, users):  # MLlib would return an infinite intercept
        odds = (holders + 0.5) / (users - holders + 0.5)
        return np.append(np.zeros(design["features"]), log(odds)), 0
    regression = LogisticRegression(
        family="binomial",
        regParam=1 / (c * users),
        standardization=False,
        weightCol="weight",
        maxIter=max_iterations,
        tol=TOLERANCE,
    )
    label = F.array_contains("held", index).cast("double")
    model = regression.fit(examples.withColumn("label", label))
    return np.append(model.coefficients.toArray(), model.intercept), model.summary.totalIterations
