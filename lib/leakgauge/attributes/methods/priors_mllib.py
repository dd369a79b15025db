"""The priors' solver on Spark: one MLlib logistic regression for each value."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from math import sqrt

import numpy as np
import pyarrow as pa
from pyspark import inheritable_thread_target
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from leakgauge.attributes.methods.priors import FittedPrior, PriorExamples, PriorProblem
from leakgauge.engines.engine import Engine
from leakgauge.runs.spark import sql_settings, task_slots

TOLERANCE = 1e-5  # of the loss, gained over 20 iterations
ENTRIES_PER_TASK = 2_000_000  # below this, a second task costs more than it saves
BALLAST = 1e9  # how huge the values of the extra row are; see `_examples`
# At a sharp fit, the loss curves along a feature by about its variance / 1000, and the penalty
# by 1 / (C n). So adding 1000 / (C n) to each variance makes the scaled curvatures alike.
ADDED_VARIANCE = 1_000

# How Parquet holds one of MLlib's vectors. The type 0 is a sparse one.
_VECTOR = pa.struct(
    {
        "type": pa.int8(),
        "size": pa.int32(),
        "indices": pa.list_(pa.int32()),
        "values": pa.list_(pa.float64()),
    }
)
_ROWS = pa.schema(
    {
        "id": pa.int64(),
        "value_positions": pa.list_(pa.string()),
        "weight": pa.float64(),
        "features": _VECTOR,
    }
)


def fit_with_mllib(
    engine: Engine, problem: PriorProblem, positions: Sequence[int]
) -> list[FittedPrior]:
    """Several values are fitted at once, and each is saved as it finishes."""
    workspace, spark = engine.workspace, engine.workspace.spark
    examples, finished = _examples(engine, problem).cache(), []

    def fit(position: int) -> FittedPrior:
        marker, weights = workspace / f"{position}.json", workspace / f"{position}.f32"
        if saved := marker.read_json():
            fitted, iterations = np.frombuffer(weights.read_bytes(), "<f4"), saved["iterations"]
        else:
            fitted, iterations = _fit(examples, position, problem)
            weights.write_bytes(fitted.astype("<f4").tobytes())
            workspace.record(marker, {"iterations": iterations})
        finished.append(position)
        engine.show_progress(f"{len(finished)} of {len(positions)} values")
        return fitted.astype(np.float32), iterations

    is_spark_3 = spark.version.startswith("3.")
    in_thread = inheritable_thread_target if is_spark_3 else inheritable_thread_target(spark)
    pool = ThreadPoolExecutor(min(2 * task_slots(spark), 16))
    try:
        examples.count()
        with sql_settings(spark, {"spark.sql.adaptive.enabled": "false"}):
            return list(pool.map(in_thread(fit), positions))
    finally:
        pool.shutdown(cancel_futures=True)
        examples.unpersist()


def _examples(engine: Engine, problem: PriorProblem) -> DataFrame:
    """The training rows as MLlib takes them, and one row of ballast.

    MLlib divides each feature by its standard deviation before it optimises, even when told not
    to standardise. That inflates rare items, and L-BFGS then needs many times the iterations. The
    ballast row, of huge values and vanishing weight, raises every feature's variance by a constant,
    and adds next to nothing to the loss. It comes last, where MLlib's running variance is exact.
    """
    from pyspark.ml.linalg import VectorUDT

    size, users = problem.features, problem.users
    deviation = sqrt(ADDED_VARIANCE / problem.c / users)

    def rows(chunk: int, examples: PriorExamples) -> Iterator[pa.Table]:
        from scipy import sparse

        yield _rows(examples, 1.0)
        if chunk == 0:
            ballast = sparse.csr_array(np.full((1, size), BALLAST * deviation))
            nothing = np.zeros((1, examples.has_value.shape[1]), bool)
            yield _rows(PriorExamples(np.array([2**31 - 1]), ballast, nothing), users / BALLAST**2)

    # MLlib ships its input's whole plan with every iteration's task, so the plan must be short.
    saved = engine.workspace / "examples"
    engine.save(rows, problem.examples.numbers(), problem.examples, schema=_ROWS, location=saved)
    schema = from_arrow_schema(_ROWS.remove(3)).add("features", VectorUDT())
    tasks = 1 + problem.entries // ENTRIES_PER_TASK
    return saved.read_table(schema).repartition(tasks, "id").sortWithinPartitions("id")


def _rows(examples: PriorExamples, weight: float) -> pa.Table:
    ratings, (count, size) = examples.ratings, examples.ratings.shape
    lists = (
        pa.ListArray.from_arrays(ratings.indptr, part) for part in (ratings.indices, ratings.data)
    )
    fields = [np.zeros(count, np.int8), np.full(count, size), *lists]
    vectors = pa.StructArray.from_arrays(fields, [field.name for field in _VECTOR])
    positions = pa.array(np.nonzero(examples.has_value)[1]).cast(pa.string())
    has_value = pa.ListArray.from_arrays(
        np.append(0, examples.has_value.sum(axis=1).cumsum()), positions
    )
    return pa.table([examples.ids, has_value, np.full(count, weight), vectors], _ROWS.names).cast(
        _ROWS
    )


def _fit(examples: DataFrame, position: int, problem: PriorProblem) -> FittedPrior:
    from pyspark.ml.classification import LogisticRegression

    regression = LogisticRegression(
        family="binomial",
        regParam=1 / (problem.c * problem.users),
        standardization=False,
        weightCol="weight",
        maxIter=problem.max_iterations,
        tol=TOLERANCE,
    )
    # The position is given as text. Spark writes a number into its generated code, which Java would
    # then compile anew for every value.
    label = F.array_contains("value_positions", str(position)).cast("double")
    model = regression.fit(examples.withColumn("label", label))
    return np.append(model.coefficients.toArray(), model.intercept), model.summary.totalIterations
