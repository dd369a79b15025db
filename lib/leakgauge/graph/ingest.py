"""Building the graph store from checked tables."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from functools import reduce

from graphframes import GraphFrame
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from leakgauge.errors import require
from leakgauge.graph.grid import CHUNK_ROWS
from leakgauge.graph.spectral import spectral_radius
from leakgauge.graph.store import MANIFEST, TABLES, TILES, GraphShape, GraphStore
from leakgauge.graph.tiles import both_ways, build_tiles
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import Record, Workspace, shuffles_for
from leakgauge.tables.checks import LARGEST_NUMBER
from leakgauge.tables.numbering import number_names, with_ids
from leakgauge.tables.reader import Table
from leakgauge.tables.schema import ATTRIBUTES, BEHAVIORS, EDGES, quoted

log = logging.getLogger("leakgauge")

LIKE_VALUE = 5.0


@dataclass(frozen=True)
class Sources:
    edges: Table | None
    behaviors: Table | None
    attributes: Table
    like_value: float = LIKE_VALUE

    def __post_init__(self) -> None:
        require(
            {
                "give edges, behaviors or both": bool(self.edges or self.behaviors),
                "--like-value must be a finite number": abs(self.like_value) <= LARGEST_NUMBER,
            }
        )


def parquet_sources(folder: Location) -> Sources:
    """The three tables of a folder that the generator wrote."""
    schemas = (EDGES, BEHAVIORS, ATTRIBUTES)
    edges, behaviors, attributes = (Table.of((folder / s.name).read_table(), s) for s in schemas)
    return Sources(edges, behaviors, attributes)


def build_store(
    sources: Sources, location: Location, workspace: Workspace, chunk_rows: int = CHUNK_ROWS
) -> GraphStore:
    """Write the store's tables and manifest into a folder."""
    spark = workspace.spark

    def load(table: Table | None, schema: str) -> tuple[DataFrame, int]:
        return table.load(workspace) if table else (spark.createDataFrame([], schema).limit(0), 0)

    attributes, attribute_rows = sources.attributes.load(workspace)
    edges, edge_rows = load(sources.edges, "src string, dst string")
    behaviors, behavior_rows = load(sources.behaviors, "user string, item string, value double")
    counts = {
        "edge_rows": edge_rows,
        "behavior_rows": behavior_rows,
        "attribute_rows": attribute_rows,
    }

    with shuffles_for(spark, max(2 * edge_rows + behavior_rows, attribute_rows)):
        ends = edges.select(F.explode(F.array("src", "dst")).alias("user"))
        named = [ends, behaviors.select("user"), attributes.select("user")]
        everyone = reduce(lambda left, right: left.union(right), named)
        user_ids = workspace / "user-ids"
        users = workspace.stage("number users", lambda: number_names(everyone, user_ids, workspace))
        ids = user_ids.read_table("id int, user string")
        items = workspace.stage(
            "number items",
            lambda: number_names(behaviors.select("item"), location / "items", workspace),
        )
        counts |= workspace.stage("merge edges", lambda: _merge_edges(edges, ids, location))
        counts |= workspace.stage(
            "merge behaviors",
            lambda: _merge_behaviors(behaviors, ids, sources.like_value, location),
        )
        counts |= workspace.stage(
            "merge attributes", lambda: _merge_attributes(attributes, ids, location)
        )
        counts["repeated_edges"] = edge_rows - counts["self_loops"] - counts["edges"]
        counts["repeated_behaviors"] = behavior_rows - counts["behaviors"]
        counts["repeated_attributes"] = (
            attribute_rows - counts["empty_attribute_values"] - counts["attributes"]
        )
        structure = workspace.stage(
            "count degrees",
            lambda: save_vertices(
                ids, _read(location, "edges"), _read(location, "behaviors"), location
            ),
        )
        counts |= workspace.stage("match ids", lambda: _match_ids(location))

        size, entries = users["count"], 2 * counts["edges"]
        workspace.stage(
            "build tiles",
            lambda: build_tiles(
                both_ways(_read(location, "edges")),
                entries,
                (size, size),
                chunk_rows,
                location / TILES,
            ),
        )
    radius = workspace.stage(
        "spectral radius",
        lambda: {"radius": spectral_radius(location / TILES, size, entries, chunk_rows, workspace)},
    )["radius"]

    shape = GraphShape(
        users=size,
        edges=counts["edges"],
        items=items["count"],
        behaviors=counts["behaviors"],
        spectral_radius=radius,
        chunk_rows=chunk_rows,
        **structure,
    )
    counts = {"users": size, "items": items["count"], **counts}
    store = GraphStore(location, shape, counts, tuple(_warnings(counts, shape.linked_users)))
    (location / MANIFEST).write_json(store.describe())
    return store


def _read(location: Location, name: str) -> DataFrame:
    return (location / name).read_table(TABLES[name])


def _merge_edges(edges: DataFrame, ids: DataFrame, location: Location) -> Record:
    pairs = with_ids(with_ids(edges, ids, "src", "a"), ids, "dst", "b")
    ordered = pairs.select(F.least("a", "b").alias("src"), F.greatest("a", "b").alias("dst"))
    # Repeats are rare, so merging before the shuffle, as Spark would, only costs time.
    merged = ordered.repartition("src", "dst").where("src < dst").distinct()
    counts = (location / "edges").write_counting(merged, F.count("*").alias("edges"))
    return counts | {"self_loops": edges.where("src = dst").count()}


def _merge_behaviors(
    behaviors: DataFrame, ids: DataFrame, like_value: float, location: Location
) -> Record:
    """Of several rows for one user and item, the largest value stays."""
    rows = with_ids(behaviors, _read(location, "items"), "item", "item")
    rows = rows.select(
        "user", "item", F.coalesce("value", F.lit(like_value)).cast("float").alias("value")
    )
    merged = rows.repartition("user").groupBy("user", "item").agg(F.max("value").alias("value"))
    final = with_ids(merged, ids, "user", "id").select("id", "item", "value")
    counts = (location / "behaviors").write_counting(final, F.count("*").alias("behaviors"))
    return counts | {"bare_likes": behaviors.where(F.col("value").isNull()).count()}


def _merge_attributes(attributes: DataFrame, ids: DataFrame, location: Location) -> Record:
    disclosed = with_ids(attributes.where(F.col("value").isNotNull()), ids, "user", "id")
    merged = disclosed.select("id", "attribute", "value").distinct()
    counts = (location / "attributes").write_counting(merged, F.count("*").alias("attributes"))
    return counts | {"empty_attribute_values": attributes.where(F.col("value").isNull()).count()}


def save_vertices(
    ids: DataFrame, edges: DataFrame, behaviors: DataFrame, location: Location
) -> Record:
    degrees = GraphFrame(ids, edges).degrees
    activity = behaviors.groupBy("id").agg(F.count("*").alias("behaviors"))
    vertices = ids.join(degrees, "id", "left").join(activity, "id", "left")
    counted = (
        F.coalesce(name, F.lit(0)).cast("int").alias(name) for name in ("degree", "behaviors")
    )
    return (location / "vertices").write_counting(
        vertices.select("id", "user", *counted),
        F.count_if((F.col("degree") > 0) | (F.col("behaviors") > 0)).alias("linked_users"),
        F.max("degree").alias("max_degree"),
    )


def _match_ids(location: Location) -> Record:
    """Count the users whom one table knows and the others do not: the sign of mismatched ids."""
    vertices = _read(location, "vertices")
    disclosing = vertices.join(_read(location, "attributes"), "id", "left_semi")
    unlinked = (F.col("degree") == 0) & (F.col("behaviors") == 0)
    counts = (
        disclosing.agg(
            F.count("*").alias("users_with_attributes"),
            F.count_if(unlinked).alias("users_only_in_attributes"),
        )
        .collect()[0]
        .asDict()
    )
    counts |= (
        vertices.agg(
            F.count_if(F.col("behaviors") > 0).alias("users_with_behaviors"),
            F.count_if(F.col("degree") > 0).alias("users_with_friends"),
        )
        .collect()[0]
        .asDict()
    )
    if counts["users_only_in_attributes"]:
        for description, users in [
            ("only in attributes", disclosing.where(unlinked)),
            ("in edges or behaviors", vertices.where(~unlinked)),
        ]:
            log.warning("ids %s: %s", description, quoted([row.user for row in users.head(5)]))
    return counts


def _warnings(counts: dict[str, int], linked_users: int) -> list[str]:
    warnings = []
    if unmatched := counts["users_only_in_attributes"]:
        warnings.append(
            f"{unmatched:,} of the {counts['users_with_attributes']:,} users with attributes have "
            "no friend and no behavior. If the tables write ids differently, the risk is "
            "understated; the log has examples of both."
        )
    friends, active = counts["users_with_friends"], counts["users_with_behaviors"]
    if friends and active and friends + active - linked_users < 0.01 * min(friends, active):
        warnings.append(
            "Hardly any user with behaviors appears in the edges. If the tables write ids "
            "differently, the risk is understated."
        )
    if not counts["edges"]:
        warnings.append("There are no edges, so only behaviors inform the attack.")
    if not counts["behaviors"]:
        warnings.append("There are no behaviors, so only friendships inform the attack.")
    return warnings
