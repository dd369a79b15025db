"""Why a user got their prediction: what it would lose without each friend or item."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F
from scipy.special import logit

from leakgauge.attributes.stacked.combiner import Combiner, Evidence
from leakgauge.attributes.stacked.views import Stack, last_view
from leakgauge.errors import InputError
from leakgauge.graph import dense
from leakgauge.graph.dense import Floats
from leakgauge.graph.store import GraphStore
from leakgauge.graph.tiles import both_ways
from leakgauge.runs import blobs
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import Workspace
from leakgauge.tables.schema import quoted

SHOWN = 5  # friends, and as many items
_WEIGHTS = "owner int, kind string, id int, weight double"


def find_users(wanted: DataFrame, names: Sequence[str]) -> dict[int, str]:
    if not names:
        return {}
    named = wanted.where(F.col("user").isin(list(names)) & F.col("id").isNotNull())
    found: dict[int, str] = dict(named.select("id", "user").collect())
    if lacking := [name for name in names if name not in found.values()]:
        raise InputError(
            f"--explain names {quoted(lacking)}, but takes only users of the graph who are "
            "predicted for: targets, or without --targets those who are undisclosed or held out"
        )
    return found


@dataclass(frozen=True, eq=False)
class _Subject:
    evidence: Evidence  # one row
    terms: dict[int, Floats]  # what each of their features adds to the logits
    value: int
    probability: float

    def losses(
        self, combiner: Combiner, features: Sequence[int], states: Sequence[Floats] = ()
    ) -> NDArray[np.float64]:
        """The fall in the value's log-odds without each feature, and any friend's states."""
        own, count = self.evidence, len(features)
        logits = own.logits - np.array([self.terms.get(at, 0 * own.logits[0]) for at in features])
        degrees, hops = (
            own.degrees.repeat(count, axis=0),
            [hop.repeat(count, axis=0) for hop in own.hops],
        )
        if states:
            hops = [
                np.asarray((hop * degrees - state) / np.maximum(degrees - 1, 1))
                for hop, state in zip(hops, states, strict=False)
            ]
            # What is left of the only labelled friend is rounding, and no label.
            hops = [
                np.where(hop > 1e-5 * before, hop, 0)
                for hop, before in zip(hops, own.hops, strict=True)
            ]
            degrees = degrees - 1
        without = combiner.probabilities(Evidence(degrees, logits, hops))[:, self.value]
        return np.asarray(logit(combiner.probabilities(own)[0, self.value]) - logit(without))


def _subjects(
    ids: Sequence[int], stack: Stack, store: GraphStore, scratch: Location
) -> dict[int, _Subject]:
    shape, grid = stack.profiles.shape, stack.states["hop0"].grid

    def read_states(users: pa.StructArray, parts: dict[str, Floats]) -> Iterator[pa.RecordBatch]:
        states = np.stack(last_view(parts, shape.values), axis=1)
        for user, own in zip(users.to_pylist(), states, strict=True):
            yield blobs.pack(**user, states=own)

    def read_features(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for row in blobs.rows_of(batches):
            users = grid.chunk_range(row["chunk"].as_py())
            for user in (user for user in ids if user in users):
                own = shape.unpack(row).features[[user - users.start]]
                yield blobs.pack(id=user, features=own.indices.astype(np.int32), data=own.data)

    named = store.table("vertices").where(F.col("id").isin(list(ids))).select("id", "degree")
    dense.export(
        named, stack.states, grid, read_states, "id int, degree int, states binary", scratch
    )
    with blobs.one_row_at_a_time(scratch.spark):
        profiles = stack.profiles.frame().mapInArrow(
            read_features, "id int, features binary, data binary"
        )
        rows = scratch.read_table().join(profiles, "id", "inner").collect()
    subjects = {}
    for row in rows:
        states = np.frombuffer(row.states, np.float32).reshape(-1, 1, 2 * shape.values)
        evidence = Evidence.of(np.array([row.degree]), list(states))
        features, amounts = (
            np.frombuffer(row.features, np.int32),
            np.frombuffer(row.data, np.float32),
        )
        terms = dict(
            zip(features.tolist(), amounts[:, None] * stack.weights[features], strict=True)
        )
        chances = (
            stack.scorer.residuals(np.array([row.degree]), list(states))[0] + stack.scorer.shares
        )
        subjects[row.id] = _Subject(evidence, terms, int(chances.argmax()), float(chances.max()))
    return subjects


def explain(
    users: Mapping[int, str],
    stack: Stack,
    store: GraphStore,
    values: Sequence[str],
    location: Location,
    workspace: Workspace,
) -> None:
    """Save and tell, for each user, the friends and items that weigh most for their first guess."""
    scratch, combiner, shape = workspace / "explaining", stack.scorer.combiner, stack.profiles.shape
    subjects = _subjects(list(users), stack, store, scratch / "subjects")

    def weigh(links: pa.StructArray, parts: dict[str, Floats]) -> Iterator[pa.RecordBatch]:
        owners, ids, features = (
            links.field(name).to_numpy() for name in ("owner", "id", "feature")
        )
        for owner in np.unique(owners):
            own = owners == owner
            states = [state[own] for state in last_view(parts, shape.values)]
            losses = subjects[owner].losses(combiner, features[own].tolist(), states)
            cells = [owners[own], pa.repeat("friend", len(losses)), ids[own], losses]
            yield pa.record_batch(cells, ["owner", "kind", "id", "weight"])

    features = stack.profiles.features()
    friends = (
        both_ways(store.table("edges")).toDF("owner", "id").where(F.col("owner").isin(list(users)))
    )
    friends = friends.join(features, F.col("key") == F.col("id") + store.shape.items, "left")
    links = friends.select("owner", "id", "feature").fillna(-1)
    dense.export(
        links, stack.states, stack.states["hop0"].grid, weigh, _WEIGHTS, scratch / "friends"
    )

    liked = [
        (owner, "item", feature, float(loss))
        for owner, subject in subjects.items()
        if (own := [feature for feature in subject.terms if feature < shape.item_features])
        for feature, loss in zip(own, subject.losses(combiner, own), strict=True)
    ]
    items = workspace.spark.createDataFrame(liked, _WEIGHTS).join(
        features, F.col("id") == F.col("feature"), "inner"
    )
    weights = [(scratch / "friends").read_table(_WEIGHTS), items.withColumn("id", F.col("key"))]
    names = [store.table("vertices").select("id", "user"), store.table("items")]
    named = [
        table.join(known.toDF("id", "name"), "id", "inner").select(
            "owner", "kind", "name", "weight"
        )
        for table, known in zip(weights, names, strict=True)
    ]
    order = Window.partitionBy("owner", "kind").orderBy(F.desc("weight"), "name")
    top = (
        named[0]
        .union(named[1])
        .withColumn("rank", F.row_number().over(order))
        .where(F.col("rank") <= SHOWN)
    )
    guesses = pd.DataFrame(
        [(owner, users[owner], values[s.value], s.probability) for owner, s in subjects.items()],
        columns=["owner", "user", "value", "probability"],
    )
    rows = guesses.merge(top.toPandas()).drop(columns="owner").sort_values(["user", "kind", "rank"])
    location.write_rows(rows)
    for user, value, probability in guesses.drop(columns="owner").itertuples(index=False):
        own_rows = rows[rows.user == user].sort_values("weight", ascending=False)
        reasons = ", ".join(
            f"{kind} {name!r} ({weight:+.2f})"
            for kind, name, weight in own_rows[["kind", "name", "weight"]].to_numpy()
        )
        workspace.progress.say(
            f"{user!r} is guessed to have {value!r} ({probability:.1%}). What weighs most, in "
            f"log-odds: {reasons or 'nothing'}."
        )
