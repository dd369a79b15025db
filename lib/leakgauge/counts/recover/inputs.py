"""The pushes, counts and truth of `recover`: checked against each other, and numbered."""

from __future__ import annotations

from dataclasses import dataclass

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from leakgauge.counts.defenses import Defense
from leakgauge.counts.designs.degrees import Degrees
from leakgauge.counts.recover.solving import Pushes
from leakgauge.errors import InputError
from leakgauge.runs.workspace import Record, Workspace
from leakgauge.tables.checks import refuse_rows
from leakgauge.tables.numbering import number_names, with_ids

_CHECK_USER_IDS = "Check that both tables write user ids in the same way."


@dataclass(frozen=True)
class PushLog:
    """The pushes of the published articles, with tables that give each number's original name."""

    pushes: Pushes
    users: DataFrame  # id, user
    articles: DataFrame  # id, article, size
    article_degrees: Degrees
    totals: dict[str, int]  # how many users, articles and pushes were kept and left out


def number_log(
    pushes: DataFrame, rows: int, counts: DataFrame | None, workspace: Workspace
) -> PushLog:
    """Number the articles and their users. With `counts`, keep only articles that have one."""
    users, articles = workspace / "user-ids", workspace / "articles"

    def number() -> Record:
        kept, uncounted, dropped = pushes, 0, 0
        if counts is not None:
            _refuse_stray_counts(counts, pushes)
            unpublished = pushes.join(counts, "article", "left_anti")
            left_out = unpublished.agg(F.count_distinct("article"), F.count("*"))
            uncounted, dropped = left_out.collect()[0]
            kept = pushes.join(counts, "article", "left_semi") if uncounted else pushes
        article_ids = workspace / "article-ids"
        totals = {
            "users": number_names(kept.select("user"), users, workspace)["count"],
            "articles": number_names(kept.select("article"), article_ids, workspace)["count"],
        }
        named = with_ids(kept, article_ids.read_table(), "article", "article")
        numbered = with_ids(named, users.read_table(), "user", "user").select("article", "user")
        totals |= (workspace / "pushes").write_counting(
            numbered.distinct(), F.count("*").alias("pushes")
        )
        table = (workspace / "pushes").read_table()
        sizes = table.groupBy(F.col("article").alias("id")).agg(F.count("*").alias("size"))
        articles.write_table(article_ids.read_table().join(sizes, "id", "inner"))
        degrees = table.groupBy("user").agg(F.count("*").alias("size"))
        totals["repeated_pushes"] = rows - dropped - totals["pushes"]
        return {
            "totals": totals | {"articles_without_count": uncounted},
            "user_degrees": degrees.groupBy("size").count().collect(),
            "article_degrees": articles.read_table().groupBy("size").count().collect(),
        }

    record = workspace.stage("number the users and articles", number)
    totals = record["totals"]
    user_degrees, article_degrees = (
        Degrees.of_nodes(dict(record[name])) for name in ("user_degrees", "article_degrees")
    )
    table = (workspace / "pushes").read_table("article int, user int")
    numbered = Pushes(table, totals["users"], totals["articles"], totals["pushes"], user_degrees)
    return PushLog(numbered, users.read_table(), articles.read_table(), article_degrees, totals)


def _refuse_stray_counts(counts: DataFrame, pushes: DataFrame) -> None:
    repeated = counts.groupBy("article").count().where("count > 1").select("article")
    refuse_rows(repeated, "articles have more than one count", "Keep one count for each article.")
    unknown = counts.join(pushes, "article", "left_anti").select("article")
    remedy = "Check that both tables write article ids in the same way."
    refuse_rows(unknown, "counts are for articles that the pushes lack", remedy)


def given_release(log: PushLog, counts: DataFrame, defense: Defense) -> DataFrame:
    """The given counts as release 0. Any that this defense could not publish are refused."""
    rows = counts.join(log.articles, "article", "inner")
    count, size = F.col("count"), F.col("size")
    impossible: dict[str, Column] = {}
    if publishable := defense.mechanism(log.pushes.users).publishable_numbers():
        unit = publishable.unit
        units, most_units = F.round(count / unit), F.floor(size / publishable.users_per_unit + 0.5)
        multiples = "whole numbers" if unit == 1 else f"multiples of {unit:.6g}"
        impossible = {
            "are negative": count < 0,
            "are above what their audience could give": units > most_units,
            f"are not {multiples}": F.abs(count - units * unit) > publishable.tolerance,
        }
    if defense.kind == "suppress":
        is_small = (count > 0) & (count < defense.level)
        impossible["are small enough to be hidden, but are not empty"] = is_small
    remedy = (
        f"The audit assumed that the counts were made with the defense '{defense}'. If they were "
        "not, name the right one with --released-with."
    )
    example = F.format_string("%s: %s, in an audience of %d", "article", count.cast("string"), size)
    for problem, applies in impossible.items():
        refuse_rows(rows.where(applies).select(example), f"counts {problem}", remedy)
    if defense.kind == "suppress":  # as in `Suppress.publish`, half the level marks a hidden count
        rows = rows.fillna(defense.level / 2, ["count"])
    return rows.select(F.lit(0).alias("release"), F.col("id").alias("article"), "count")


def match_truth(
    log: PushLog, truth: DataFrame, needs_every_user: bool, workspace: Workspace
) -> tuple[DataFrame, Record]:
    """The truth as rows of `user`, `value` and `id`, and its number of `users_without_pushes`.

    The id of such a user, who is in no published count, is null.
    """

    def match() -> Record:
        values = truth.groupBy("user").agg(
            F.min("value").alias("value"), F.max("value").alias("highest")
        )
        both = values.where("value < highest").select("user")
        refuse_rows(both, "users of the truth have both values", "Keep one value for each user.")
        if needs_every_user:
            lacking = log.users.join(truth, "user", "left_anti").select("user")
            remedy = f"The counts cannot be simulated without their values. {_CHECK_USER_IDS}"
            refuse_rows(lacking, "users of the pushes are not in the truth", remedy)
        elif log.users.join(truth, "user", "left_semi").isEmpty():
            raise InputError(f"no user of the truth is in the pushes. {_CHECK_USER_IDS}")
        rows = values.drop("highest").join(log.users, "user", "left")
        absent = F.count_if(F.col("id").isNull()).alias("users_without_pushes")
        return (workspace / "truth").write_counting(rows, absent)

    unmatched = workspace.stage("match the truth to the pushes", match)
    return (workspace / "truth").read_table(), unmatched


def compare_with_truth(log: PushLog, releases: DataFrame, bits: DataFrame) -> Record:
    """Compare the given counts with the true ones, for the articles whose users all have a bit.

    Returns the number of those `articles`, their mean true `count`, and the mean `squared_error`.
    """
    known = bits.select(F.col("id").alias("user"), "value")
    reads = log.pushes.table.join(known, "user", "left").groupBy("article")
    exact = reads.agg(
        F.sum("value").alias("exact"), (F.count("value") == F.count("*")).alias("is_complete")
    )
    squares = (F.col("count") - F.col("exact")) ** 2
    figures = F.count("*").alias("articles"), F.avg("exact").alias("count")
    rows = exact.where("is_complete").join(releases, "article", "inner")
    return rows.agg(*figures, F.avg(squares).alias("squared_error")).collect()[0].asDict()
