"""The changes to a graph that `defend` tries.

No choice here sees a target's label, or who is a target. A choice that did would treat targets and
training users differently, and mislead the retrained attacker in a way that an informed one would
see through. So edges and disclosures are ranked by the graph's shape alone. Items are ranked by
half of the training users, and the attacker judges its models on the other half.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import reduce
from math import ceil

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from leakgauge.attributes.split import Training, luck
from leakgauge.graph.store import GraphStore
from leakgauge.graph.tiles import both_ways
from leakgauge.runs.workspace import Record, Workspace

MIN_HASHES = 64
ITEM_SHRINKAGE = 5  # imagined users who say nothing of an item
DECOY_POOL = 1_000  # behaviors among which items are passed round

_KEYS = {"edges": ("src", "dst"), "behaviors": ("id", "item"), "disclosures": ("id",)}


def tables_of(remedy: str) -> tuple[str, ...]:
    what = remedy.rpartition("-")[2]
    return {"both": ("edges", "behaviors"), "decoys": ("behaviors",)}.get(what, (what,))


@dataclass(frozen=True)
class Remedies:
    store: GraphStore
    training: Training
    disclosers: DataFrame  # the ids of all who disclose the attribute, less the targets
    seed: int
    workspace: Workspace

    def apply(self, remedy: str, share: float) -> dict[str, DataFrame]:
        """What is left of each table that the remedy changes."""
        if remedy == "decoys":
            return {"behaviors": self._with_decoys(share)}
        hide = self._without_most_revealing if "revealing" in remedy else self._without_random
        return {table: hide(table, share) for table in tables_of(remedy)}

    def training_for(self, remedy: str, changed: dict[str, DataFrame]) -> Training | None:
        """What the attacker can then learn from, if anything."""
        training = self.training
        if "revealing" in remedy and "behaviors" in changed:
            return replace(
                training, labels=training.labels.withColumn("validates", ~self._chooses())
            )
        if "disclosures" not in changed:
            return training
        labels = training.labels.join(changed["disclosures"], "id", "left_semi")
        counts: dict[int, int] = dict(
            labels.select(F.explode("held")).groupBy("col").count().collect()
        )
        holders = [counts.get(place, 0) for place in range(len(training.values))]
        return (
            replace(training, labels=labels, holders=holders, users=labels.count())
            if counts
            else None
        )

    def _table(self, name: str) -> DataFrame:
        return self.disclosers if name == "disclosures" else self.store.table(name)

    def _luck(self, name: str) -> Column:
        return luck(self.seed, F.lit(name), *_KEYS[name])

    def _chooses(self) -> Column:
        return luck(self.seed, F.lit("chooses"), "id") < 0.5

    def _without_random(self, name: str, share: float) -> DataFrame:
        return self._table(name).where(self._luck(name) >= share)

    def _without_most_revealing(self, name: str, share: float) -> DataFrame:
        """Rows go in the order of their `priority`, and by chance within the last one reached."""
        location = self.workspace / f"ranked-{name}"

        def rank() -> Record:
            ranker = {
                "edges": self._edges,
                "behaviors": self._behaviors,
                "disclosures": self._disclosures,
            }
            location.write_table(ranker[name]())
            return {"rows": sorted(location.read_table().groupBy("priority").count().collect())}

        counts = self.workspace.stage(f"rank {name}", rank)["rows"]
        left = share * sum(count for _, count in counts)
        while len(counts) > 1 and left > counts[-1][1]:
            left, counts = left - counts[-1][1], counts[:-1]
        last, rows = counts[-1]
        priority = F.col("priority")
        is_kept = (priority < last) | ((priority == last) & (self._luck(name) >= left / rows))
        return location.read_table().where(is_kept).drop("priority")

    def _edges(self) -> DataFrame:
        """Friends whose circles overlap most, by MinHash, are the likeliest to be alike."""
        edges, vertices = self.store.table("edges"), self.store.table("vertices")
        circles = both_ways(edges).union(vertices.select("id", "id"))
        least = (F.min(F.hash(F.lit(self.seed), F.lit(at), "column")) for at in range(MIN_HASHES))
        marks = circles.groupBy("row").agg(F.array(*least))
        both = edges.join(marks.toDF("src", "ours"), "src", "inner").join(
            marks.toDF("dst", "theirs"), "dst", "inner"
        )
        matches = (
            (F.col("ours")[at] == F.col("theirs")[at]).cast("int") for at in range(MIN_HASHES)
        )
        return both.select(
            "src", "dst", reduce(lambda left, right: left + right, matches).alias("priority")
        )

    def _behaviors(self) -> DataFrame:
        """Items go by how unusual their users' values are: chi-squared, for each user."""
        behaviors, training = self.store.table("behaviors"), self.training
        held = training.labels.where(self._chooses()).select("id", F.explode("held").alias("place"))
        shares = F.lit([count / sum(training.holders) for count in training.holders])
        cells = behaviors.join(held, "id", "inner").groupBy("item", "place").count()
        users = F.sum("count")
        chi_squared = F.sum(F.col("count") ** 2 / F.get(shares, "place")) / users - users
        strength = (chi_squared - (len(training.values) - 1)) / (users + ITEM_SHRINKAGE)
        items = cells.groupBy("item").agg(
            F.round(100 * F.asinh(20 * strength)).cast("int").alias("priority")
        )
        return (
            behaviors.join(items, "item", "left").select(*behaviors.columns, "priority").fillna(0)
        )

    def _disclosures(self) -> DataFrame:
        """Those with most friends and behaviors teach the attacker most."""
        links = F.round(20 * F.log1p(F.col("degree") + F.col("behaviors"))).cast("int")
        return (
            self.store.table("vertices")
            .join(self.disclosers, "id", "left_semi")
            .select("id", links.alias("priority"))
        )

    def _with_decoys(self, share: float) -> DataFrame:
        """A decoy is some other behavior's item and value, so popular items stay popular.

        The draw is seeded with a digest of the real table. From the seed alone, which is no secret,
        an attacker could replay it on the published rows and tell the decoys apart.
        """
        real = self.store.table("behaviors")
        secret = real.agg(F.bit_xor(F.xxhash64(F.lit(self.seed), *real.columns))).collect()[0][0]
        pool, chance, taking = (luck(secret, F.lit(use), "id", "item") for use in range(3))
        pools = F.floor(pool * (1 + self.store.shape.behaviors // DECOY_POOL))
        order = Window.partitionBy(pools).orderBy(chance, "id", "item")
        others = [
            F.lead(F.struct("item", "value"), step + 1).over(order) for step in range(ceil(share))
        ]
        drawn = real.withColumn("others", F.array(*others)).select(
            "id", "item", F.posexplode("others")
        )
        taken = drawn.where(F.col("col").isNotNull() & (F.col("pos") + taking < share))
        decoys = (
            taken.select("id", "col.*").groupBy("id", "item").agg(F.max("value").alias("value"))
        )
        return real.unionByName(decoys.join(real, ["id", "item"], "left_anti"))
