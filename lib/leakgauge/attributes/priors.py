"""The priors: how likely each user is to have each value, by their own behaviors alone.

This is Section 4.2 of the paper: one logistic regression for each value. In one task scikit-learn
fits them, and on Spark MLlib does. Priors are kept as residuals, which are probabilities less 0.5.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from math import log
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyspark import inheritable_thread_target
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from leakgauge.arrays import Flags, Floats, Ids
from leakgauge.attributes.attacker import GraphAttacker, signal
from leakgauge.attributes.labels import TrainingLabels, has_label
from leakgauge.caveats import Caveat, doubt
from leakgauge.engines.engine import Engine, PieceAndAnswer, Pieces, numbers
from leakgauge.engines.task import TaskEngine
from leakgauge.graph.chunks import Dense, Entries, UserRows
from leakgauge.graph.product import multiply_chunk
from leakgauge.runs.spark import sql_settings, task_slots
from leakgauge.sentences import counted

LABEL_RESIDUAL = 0.4  # a training user's prior is 0.9 for their own values and 0.1 for the rest
# A fit has converged if no Newton step in one coefficient promises to cut this share of the loss.
MAX_PROMISED_GAIN = 1e-3
NEWTON_TOLERANCE = 1e-6  # of the mean loss's gradient
# Of the gradient's length, as a share of the loss. From `MANY_ENTRIES` on, the looser one is taken.
# It needs half the iterations, and leaves the loss within about a thousandth of its minimum.
MLLIB_TOLERANCE, LOOSE_TOLERANCE = 1e-5, 5e-3
MANY_ENTRIES = 500_000
ENTRIES_PER_TASK = 2_000_000  # below this, a second task costs more than it saves
BLOCK_MEGABYTES = 32  # of rows; each block costs MLlib a pass over all the coefficients
JOINED_CHUNKS = 64
BALLAST = 1e9  # how huge the values of the extra row are; see `_mllib_examples`
# At a sharp fit, the loss curves along a feature by about its variance / 1000, and the penalty
# by 1 / (C n). So adding 1000 / (C n) to each variance makes the scaled curvatures alike.
ADDED_VARIANCE = 1_000
# It curves more along the items of a value's holders, so this share of their mean square is added.
HOLDERS_SHARE = 0.15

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

FittedPrior = tuple[Floats, int]  # the coefficients and then the intercept; the iterations taken


@dataclass(frozen=True, eq=False)
class PriorExamples(UserRows):
    """A chunk's training users who have behaviors."""

    ids: NDArray[np.intp]
    ratings: Any  # a SciPy array of users by features
    has_value: Flags  # users by values


@dataclass(frozen=True)
class PriorProblem:
    """What a solver gets. It fits LIBLINEAR's L2 logistic regression, but frees the intercept."""

    examples: Pieces[PriorExamples]
    users: int
    features: int
    entries: int  # the behaviors of all the examples
    c: float  # LIBLINEAR's C: the larger, the weaker the penalty
    max_iterations: int


@dataclass(frozen=True, eq=False)
class PriorModels:
    items: Ids  # those that training users have, which are the features
    coefficients: Floats  # features by values, with the intercepts as a last row
    iterations: list[int]
    caveats: list[Caveat]  # a doubt, if any value's fit did not converge


@signal("fit priors", reads=("behaviors", "disclosures"))
def prior_models(attacker: GraphAttacker) -> PriorModels:
    """Fit each value's regression on the training users' behaviors, and check that it converged."""
    engine, behaviors, training = attacker.engine, attacker.links.behaviors, attacker.training
    c, max_iterations = attacker.settings.prior_c, attacker.settings.prior_iterations
    solve = _fit_in_memory if isinstance(engine, TaskEngine) else _fit_with_mllib

    def rated(behaviors: Entries, has_value: Flags) -> Ids:
        return np.unique(behaviors.columns[has_label(has_value)[behaviors.rows]])

    def examples_of(behaviors: Entries, has_value: Flags) -> PieceAndAnswer[PriorExamples]:
        behaviors = behaviors[has_label(has_value)[behaviors.rows]]
        rows = np.flatnonzero(behaviors.row_counts())
        ratings = behaviors.in_columns(items).matrix(len(items)).tocsr()[rows].astype(float)
        sizes = np.array([len(rows), ratings.nnz, *has_value[rows].sum(axis=0)])
        return PieceAndAnswer(
            PriorExamples(rows + behaviors.span.start, ratings, has_value[rows]), sizes
        )

    items = engine.reduce(rated, _union, behaviors, training.has_value)
    examples = engine.map(examples_of, behaviors, training.has_value)
    users, entries, *holders = np.sum(examples.answers, axis=0).tolist()
    coefficients = np.zeros((len(items) + 1, len(holders)), np.float32)
    # For a value that all of them have, or none, a solver would give an infinite intercept.
    coefficients[-1] = [log((count + 0.5) / (users - count + 0.5)) for count in holders]
    iterations, caveats = [0] * len(holders), []
    if positions := [position for position, count in enumerate(holders) if 0 < count < users]:
        problem = PriorProblem(examples, users, len(items), entries, c, max_iterations)
        for position, fit in zip(positions, solve(engine, problem, positions), strict=True):
            coefficients[:, position], iterations[position] = fit

        def has_converged(index: int, parts: list[PriorExamples]) -> bool:
            position = positions[index]
            return iterations[position] < max_iterations and is_minimum(
                parts, position, coefficients[:, position], c
            )

        converged = engine.ask(has_converged, numbers(len(positions)), examples.whole())
        if not all(converged):
            caveats.append(
                doubt(
                    f"{converged.count(False)} of the {counted(len(holders), 'model')} that guess "
                    "a value from behaviors did not converge in "
                    f"{counted(max_iterations, 'iteration')}, so the risk may be understated; "
                    "raise --prior-iterations."
                )
            )
    return PriorModels(items, coefficients, iterations, caveats)


def _union(first: Ids, second: Ids) -> Ids:
    """Of two ascending lists, which a stable sort merges faster than `np.union1d` does."""
    merged = np.sort(np.append(first, second), kind="stable")
    return merged[np.diff(merged, prepend=-1) > 0]


def _in_groups(parts: Sequence[PriorExamples]) -> Iterator[PriorExamples]:
    """Several chunks at a time, for sums that have a number for every feature."""
    for start in range(0, len(parts), JOINED_CHUNKS):
        yield PriorExamples.joined(*parts[start : start + JOINED_CHUNKS])


def is_minimum(parts: Sequence[PriorExamples], position: int, fitted: Floats, c: float) -> bool:
    """Whether a fit is at its minimum. A solver also stops when its line search fails."""
    weights = fitted[:-1].astype(float)
    loss = weights @ weights / c / 2
    slope, curvature = np.append(weights / c, 0), np.append(np.full(len(weights), 1 / c), 1e-12)
    for part in _in_groups(parts):
        log_odds, labels = part.ratings @ weights + fitted[-1], part.has_value[:, position]
        probabilities = (1 + np.tanh(log_odds / 2)) / 2
        errors, variances = probabilities - labels, probabilities * (1 - probabilities)
        loss += np.logaddexp(0, np.where(labels, -log_odds, log_odds)).sum()
        slope += np.append(errors @ part.ratings, errors.sum())
        curvature += np.append(variances @ part.ratings.power(2), variances.sum())
    return bool((slope**2 / curvature / 2).max() <= MAX_PROMISED_GAIN * max(loss, 1))


def label_prior(has_value: Flags) -> Floats:
    """The prior that knows the training users' labels, and nothing of anyone else."""
    residuals = np.where(has_value, np.float32(LABEL_RESIDUAL), np.float32(-LABEL_RESIDUAL))
    residuals[~has_label(has_value)] = 0
    return residuals


def behavior_prior(
    engine: Engine, behaviors: Pieces[Entries], training: TrainingLabels, models: PriorModels
) -> Dense:
    """Each user's prior as residuals: from the regressions, or a training user's own labels."""

    def residuals(behaviors: Entries, has_value: Flags) -> Floats:
        """q - 0.5 for q = 1 / (1 + exp(-h)), where h is 0 for a user without behaviors."""
        h = multiply_chunk(behaviors.in_columns(models.items), models.coefficients[:-1])
        np.add(h, models.coefficients[-1], out=h, where=behaviors.row_counts()[:, None] > 0)
        prior: Floats = np.tanh(np.multiply(h, 0.5, out=h), out=h)
        prior *= 0.5
        is_training = has_label(has_value)
        prior[is_training] = label_prior(has_value[is_training])
        return prior

    return engine.map(residuals, behaviors, training.has_value)


def _fit_in_memory(
    engine: Engine, problem: PriorProblem, positions: Sequence[int]
) -> list[FittedPrior]:
    """By scikit-learn's Newton method, for each of the values at the given positions."""
    from sklearn.linear_model import LogisticRegression

    def fit(index: int, joined: PriorExamples) -> FittedPrior:
        ratings, labels = joined.ratings, joined.has_value[:, positions[index]]
        model = LogisticRegression(
            C=problem.c, solver="newton-cg", tol=NEWTON_TOLERANCE, max_iter=problem.max_iterations
        ).fit(ratings, labels)
        return np.append(model.coef_, model.intercept_).astype(np.float32), int(model.n_iter_[0])

    joined = engine.map(
        lambda _, parts: PriorExamples.joined(*parts), numbers(1), problem.examples.whole()
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the audit reports a fit that did not converge
        return engine.ask(fit, numbers(len(positions)), joined.shared())


def _fit_with_mllib(
    engine: Engine, problem: PriorProblem, positions: Sequence[int]
) -> list[FittedPrior]:
    """Several values are fitted at once, and each is saved as it finishes."""
    workspace, spark = engine.workspace, engine.workspace.spark
    examples, finished = _mllib_examples(engine, problem).cache(), []

    def fit(position: int) -> FittedPrior:
        marker, weights = workspace / f"{position}.json", workspace / f"{position}.f32"
        if saved := marker.read_json():
            fitted, iterations = np.frombuffer(weights.read_bytes(), "<f4"), saved["iterations"]
        else:
            fitted, iterations = _fit_one_with_mllib(examples, position, problem)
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


def _mllib_examples(engine: Engine, problem: PriorProblem) -> DataFrame:
    """The training rows as MLlib takes them, and rows of ballast.

    MLlib divides each feature by its standard deviation before it optimises, even when told not
    to standardise. That inflates rare items, and L-BFGS then needs many times the iterations. The
    ballast rows, of huge values and vanishing weight, raise the features' variances, and add next
    to nothing to the loss. One is for all values, and one more for each. They come last, where
    MLlib's running variance is exact.
    """
    from pyspark.ml.linalg import VectorUDT

    size, users, c = problem.features, problem.users, problem.c

    def ballast(parts: list[PriorExamples]) -> PriorExamples:
        from scipy import sparse

        holders = np.maximum(sum(part.has_value.sum(axis=0) for part in parts), 1)
        squares = sum(
            sparse.csr_array(part.has_value.T * (HOLDERS_SHARE / holders[:, None]))
            @ part.ratings.power(2)
            for part in _in_groups(parts)
        )
        common = sparse.csr_array(np.full((1, size), ADDED_VARIANCE / c / users))
        added = sparse.vstack([common, squares], "csr").sorted_indices()
        has_value = np.eye(len(holders) + 1, len(holders), -1, bool)
        return PriorExamples(2**31 + np.arange(len(has_value)), BALLAST * added.sqrt(), has_value)

    def rows(chunk: int, examples: PriorExamples, parts: list[PriorExamples]) -> Iterator[pa.Table]:
        yield _mllib_rows(examples, 1.0)
        if chunk == 0:
            yield _mllib_rows(ballast(parts), users / BALLAST**2)

    # MLlib ships its input's whole plan with every iteration's task, so the plan must be short.
    saved = engine.workspace / "examples"
    parts = problem.examples
    engine.save(rows, parts.numbers(), parts, parts.whole(), schema=_ROWS, location=saved)
    schema = from_arrow_schema(_ROWS.remove(3)).add("features", VectorUDT())
    tasks = 1 + problem.entries // ENTRIES_PER_TASK
    return saved.read_table(schema).repartition(tasks, "id").sortWithinPartitions("id")


def _mllib_rows(examples: PriorExamples, weight: float) -> pa.Table:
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


def _fit_one_with_mllib(examples: DataFrame, position: int, problem: PriorProblem) -> FittedPrior:
    from pyspark.ml.classification import LogisticRegression

    regression = LogisticRegression(
        family="binomial",
        regParam=1 / (problem.c * problem.users),
        standardization=False,
        weightCol="weight",
        maxIter=problem.max_iterations,
        tol=MLLIB_TOLERANCE if problem.entries < MANY_ENTRIES else LOOSE_TOLERANCE,
        maxBlockSizeInMB=BLOCK_MEGABYTES,
    )
    # The position is given as text. Spark writes a number into its generated code, which Java would
    # then compile anew for every value.
    label = F.array_contains("value_positions", str(position))
    is_other_ballast = (F.col("id") > 2**31) & ~label
    model = regression.fit(
        examples.where(~is_other_ballast).withColumn("label", label.cast("double"))
    )
    return np.append(model.coefficients.toArray(), model.intercept), model.summary.totalIterations
