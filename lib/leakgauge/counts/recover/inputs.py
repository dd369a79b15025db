"""A holder's push log, counts and truth: checked against each other, and numbered."""

from __future__ import annotations

from dataclasses import dataclass

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from leakgauge.counts.defenses.defense import Defense
from leakgauge.counts.designs.degrees import Degrees
from leakgauge.counts.recover.solving import Pushes
from leakgauge.errors import InputError
from leakgauge.runs.workspace import Record, Workspace
from leakgauge.tables.checks import refuse_rows
from leakgauge.tables.numbering import number_names, with_ids


@dataclass(frozen=True)
class Log:
    pushes: Pushes
    users: DataFrame  # id, user: those in a published count
    articles: DataFrame  # id, article, size
    article_degrees: Degrees
    counts: dict[str, int]


def number_log(pushes: DataFrame, rows: int, counts: DataFrame | None, workspace: Workspace) -> Log:
    """Number the articles that have a count, or all of them, and their users."""
    users, articles = workspace / "user-ids", workspace / "articles"

    def number() -> Record:
        log, uncounted, dropped = pushes, 0, 0
        if counts is not None:
            repeated = counts.groupBy("article").count().where("count > 1").select("article")
            refuse_rows(repeated, "articles have more than one count", "Keep one for each.")
            unknown = counts.join(pushes, "article", "left_anti").select("article")
            remedy = "Check that both tables write articles alike."
            refuse_rows(unknown, "counts are for articles that the pushes lack", remedy)
            silent = pushes.join(counts, "article", "left_anti")
            uncounted, dropped = silent.agg(F.count_distinct("article"), F.count("*")).collect()[0]
            log = pushes.join(counts, "article", "left_semi") if uncounted else pushes
        article_ids = workspace / "article-ids"
        found = {
            "users": number_names(log.select("user"), users, workspace)["count"],
            "articles": number_names(log.select("article"), article_ids, workspace)["count"],
        }
        named = with_ids(log, article_ids.read_table(), "article", "article")
        numbered = with_ids(named, users.read_table(), "user", "user").select("article", "user")
        found |= (workspace / "pushes").write_counting(
            numbered.distinct(), F.count("*").alias("pushes")
        )
        table = (workspace / "pushes").read_table()
        sizes = table.groupBy(F.col("article").alias("id")).agg(F.count("*").alias("size"))
        articles.write_table(article_ids.read_table().join(sizes, "id", "inner"))
        degrees = table.groupBy("user").agg(F.count("*").alias("size"))
        found["repeated_pushes"] = rows - dropped - found["pushes"]
        return {
            "counts": found | {"articles_without_count": uncounted},
            "user_degrees": degrees.groupBy("size").count().collect(),
            "article_degrees": articles.read_table().groupBy("size").count().collect(),
        }

    record = workspace.stage("number pushes", number)
    found = record["counts"]
    user_degrees, article_degrees = (
        Degrees.of_nodes(dict(record[name])) for name in ("user_degrees", "article_degrees")
    )
    table = (workspace / "pushes").read_table("article int, user int")
    numbered = Pushes(table, found["users"], found["articles"], found["pushes"], user_degrees)
    return Log(numbered, users.read_table(), articles.read_table(), article_degrees, found)


def given_release(log: Log, counts: DataFrame, defense: Defense) -> DataFrame:
    """The holder's own counts as case 0, if the defense could have published them."""
    rows = counts.join(log.articles, "article", "inner")
    count, size = F.col("count"), F.col("size")
    impossible: dict[str, Column] = {}
    if grid := defense.mechanism(log.pushes.users).grid():
        steps = F.round(count / grid.unit)
        off_grid = "not whole numbers" if grid.unit == 1 else f"no multiple of {grid.unit:.6g}"
        impossible = {
            "are negative": count < 0,
            "are above what their audience could give": steps
            > F.floor(size / grid.users_per_unit + 0.5),
            f"are {off_grid}": F.abs(count - steps * grid.unit) > grid.slack,
        }
    if defense.kind == "suppress":
        impossible["are small, and yet not empty"] = (count > 0) & (count < defense.level)
    remedy = (
        f"They were taken to be released with '{defense}'; if not, say so with --released-with."
    )
    for problem, applies in impossible.items():
        example = F.format_string("%s: %s, of %d users", "article", count.cast("string"), size)
        refuse_rows(rows.where(applies).select(example), f"counts {problem}", remedy)
    if defense.kind == "suppress":
        rows = rows.fillna(defense.level / 2, ["count"])
    return rows.select(F.lit(0).alias("case"), F.col("id").alias("article"), "count")


def match_truth(
    log: Log, truth: DataFrame, is_needed: bool, workspace: Workspace
) -> tuple[DataFrame, Record]:
    """Rows of `user`, `value` and `id`, which is null for a user in no published count; and how
    many those are."""

    def match() -> Record:
        values = truth.groupBy("user").agg(
            F.min("value").alias("value"), F.max("value").alias("top")
        )
        both = values.where("value < top").select("user")
        refuse_rows(both, "users of the truth have both values", "Keep one for each.")
        if is_needed:
            lacking = log.users.join(truth, "user", "left_anti").select("user")
            remedy = "Counts cannot be made without them; check that both write users alike."
            refuse_rows(lacking, "users of the pushes are not in the truth", remedy)
        elif log.users.join(truth, "user", "left_semi").isEmpty():
            raise InputError(
                "no user of the truth is in the pushes; check that both write users alike"
            )
        rows = values.drop("top").join(log.users, "user", "left")
        absent = F.count_if(F.col("id").isNull()).alias("users_without_pushes")
        return (workspace / "truth").write_counting(rows, absent)

    counts = workspace.stage("match truth", match)
    return (workspace / "truth").read_table(), counts


def compare_with_truth(log: Log, releases: DataFrame, bits: DataFrame) -> Record:
    """Over the articles whose users are all in the truth: how many they are, their mean true
    count, and the mean squared error of the given counts."""
    known = bits.select(F.col("id").alias("user"), "value")
    reads = log.pushes.table.join(known, "user", "left").groupBy("article")
    exact = reads.agg(
        F.sum("value").alias("exact"), (F.count("value") == F.count("*")).alias("all")
    )
    squares = (F.col("count") - F.col("exact")) ** 2
    figures = F.count("*").alias("articles"), F.avg("exact").alias("count")
    rows = exact.where("all").join(releases, "article", "inner")
    return rows.agg(*figures, F.avg(squares).alias("squared_error")).collect()[0].asDict()
