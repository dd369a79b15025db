"""Parting the labels into what the attack may learn from and what only the scoring may see."""

from __future__ import annotations

from dataclasses import dataclass

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from leakgauge.attributes.settings import InferSettings
from leakgauge.errors import InputError
from leakgauge.graph.store import GraphStore
from leakgauge.runs.workspace import Record, Workspace
from leakgauge.tables.schema import quoted


@dataclass(frozen=True)
class Training:
    """All that the attack knows of the attribute."""

    values: list[str]  # the commonest first
    holders: list[int]  # training users with each value
    users: int
    # id; `held`, the places in `values` of the user's own; `validates`, if they may judge models
    labels: DataFrame

    @property
    def shares(self) -> list[float]:
        return [count / self.users for count in self.holders]

    def vectors(self, own: Column, other: float) -> DataFrame:
        """Each training user's `id`, and a `vector` with a number for each value."""
        places = F.sequence(F.lit(0), F.lit(len(self.values) - 1))
        vector = F.transform(
            places, lambda at: F.when(F.array_contains("held", at), own).otherwise(other)
        )
        return self.labels.select("id", vector.cast("array<float>").alias("vector"))


@dataclass(frozen=True)
class Split:
    training: Training
    wanted: DataFrame  # id (null for a target that the graph lacks), user, is_target
    truth: DataFrame  # user, degree, behaviors, and `truth`: their hidden values that are modelled
    counts: dict[str, int]


def luck(seed: int, *columns: Column | str) -> Column:
    """A number from 0 to 1 for each row. Unlike a random draw, partitioning cannot move it."""
    return F.pmod(F.xxhash64(F.lit(seed).cast("long"), *columns), F.lit(2**32)) / 2**32


def split_labels(
    store: GraphStore, targets: DataFrame | None, settings: InferSettings, workspace: Workspace
) -> Split:
    record = workspace.stage("split labels", lambda: _split(store, targets, settings, workspace))
    labels = (
        (workspace / "training")
        .read_table("id int, held array<int>")
        .withColumn("validates", F.lit(True))
    )
    return Split(
        Training(record["values"], record["holders"], record["counts"]["training_users"], labels),
        (workspace / "wanted").read_table("id int, user string, is_target boolean"),
        (workspace / "truth").read_table(
            "user string, truth array<string>, degree int, behaviors int"
        ),
        record["counts"],
    )


def check_attribute(attributes: DataFrame, name: str) -> None:
    if attributes.where(F.col("attribute") == F.lit(name)).isEmpty():
        names = attributes.select("attribute").distinct().orderBy("attribute").head(51)
        raise InputError(
            f"no user has the attribute {quoted([name])}; --attribute can be "
            f"{quoted([row.attribute for row in names], most=50)}"
        )


def _split(
    store: GraphStore, targets: DataFrame | None, settings: InferSettings, workspace: Workspace
) -> Record:
    check_attribute(store.table("attributes"), settings.attribute)
    vertices = store.table("vertices")
    rows = store.table("attributes").where(F.col("attribute") == F.lit(settings.attribute))
    disclosed = rows.groupBy("id").agg(F.sort_array(F.collect_set("value")).alias("own"))
    labelled = vertices.join(disclosed, "id", "inner")
    if targets is None:
        is_target = (luck(settings.seed, "user") < settings.holdout) & (
            F.col("behaviors") >= settings.min_behaviors
        )
        labelled = labelled.withColumn("is_target", is_target)
    else:
        targets = targets.distinct().withColumn("is_target", F.lit(True))
        labelled = labelled.join(targets, "user", "left").fillna({"is_target": False})
    (workspace / "labelled").write_table(labelled)
    labelled = (workspace / "labelled").read_table()

    known = labelled.where(~F.col("is_target"))
    tally = known.select(F.explode("own").alias("value")).groupBy("value").count()
    commonest = tally.orderBy(F.desc("count"), "value").head(settings.top_values)
    if not commonest:
        raise InputError(
            f"every user with {quoted([settings.attribute])} is a target, so the attack has "
            "nothing to learn from; name fewer --targets or lower --holdout"
        )
    values = [row["value"] for row in commonest]
    listed = F.array(*map(F.lit, values))
    in_list = F.array_intersect("own", listed)
    places = F.transform(
        in_list, lambda value: (F.call_function("array_position", listed, value) - 1).cast("int")
    )
    has_listed = F.size(in_list) > 0
    (workspace / "training").write_table(known.where(has_listed).select("id", places.alias("held")))
    hidden = labelled.where(F.col("is_target") & has_listed)
    (workspace / "truth").write_table(
        hidden.select("user", in_list.alias("truth"), "degree", "behaviors")
    )

    if targets is None:
        status = vertices.join(labelled.select("id", "is_target"), "id", "left")
        wanted = status.where(F.coalesce("is_target", F.lit(True))).fillna({"is_target": False})
    else:
        wanted = targets.join(vertices, "user", "left")
    (workspace / "wanted").write_table(wanted.select("id", "user", "is_target"))

    counts = (
        labelled.agg(
            F.count("*").alias("labelled_users"),
            F.count_if(~F.col("is_target") & has_listed).alias("training_users"),
            F.count_if(F.col("is_target") & has_listed).alias("scored_users"),
            F.count_if(F.col("degree") > 0).alias("labelled_users_with_friends"),
            F.count_if(F.col("behaviors") > 0).alias("labelled_users_with_behaviors"),
            F.count_if(~has_listed).alias("labelled_users_left_out"),
            F.count_if(F.col("is_target") & ~has_listed).alias("targets_left_out"),
        )
        .collect()[0]
        .asDict()
    )
    counts |= (
        (workspace / "wanted")
        .read_table()
        .agg(
            F.count("*").alias("predicted_users"),
            F.count_if("is_target").alias("targets"),
            F.count_if(F.col("id").isNull()).alias("targets_not_in_graph"),
        )
        .collect()[0]
        .asDict()
    )
    return {"values": values, "holders": [row["count"] for row in commonest], "counts": counts}
