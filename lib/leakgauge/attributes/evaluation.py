"""Scoring predictions against the hidden labels, which no other code of the audit sees."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from leakgauge.runs.workspace import Record
from leakgauge.statistics import Estimate, gain_over_baseline, pooled_share


@dataclass(frozen=True)
class TopK:
    """The paper's three figures, for the k best values of each scored user."""

    k: int
    precision: Estimate
    recall: Estimate
    f_score: Estimate


@dataclass(frozen=True)
class MethodScore:
    top_k: list[TopK]  # for k = 1, 2, ...; empty if no target has a known value
    risk: Estimate | None
    no_evidence_users: int  # among all the predicted users, as is the next
    saturated_share: float


def tally(predictions: DataFrame, truth: DataFrame, commonest: str) -> Record:
    """Count users by their pattern of hits, which is all that the figures depend on."""
    hit = F.when(F.array_contains("truth", F.col("value")), F.col("rank"))
    per_user = (
        predictions.where("is_target")
        .join(truth, "user", "inner")
        .groupBy(
            "method",
            "user",
            "has_evidence",
            F.size("truth").alias("owned"),
            F.array_contains("truth", F.lit(commonest)).alias("baseline_hit"),
        )
        .agg(F.sort_array(F.collect_list(hit)).alias("hit_ranks"))
        .drop("user")
    )
    patterns = sorted(per_user.groupBy(per_user.columns).count().collect())
    informed: Counter[str] = Counter()
    for pattern in patterns:
        informed[pattern.method] += pattern.has_evidence * pattern["count"]
    coverage = (
        predictions.where("rank = 1")
        .groupBy("method")
        .agg(
            F.count_if(~F.col("has_evidence")).alias("no_evidence"),
            F.avg(F.col("saturated").cast("int")).alias("saturated"),
        )
    )
    return {
        "patterns": [row.asDict() for row in patterns],
        "informed_users": max(informed.values(), default=0),
        "coverage": {row.method: [row.no_evidence, row.saturated] for row in coverage.collect()},
    }


def score_method(name: str, tallied: Record, most: int) -> MethodScore:
    patterns = [pattern for pattern in tallied["patterns"] if pattern["method"] == name]
    no_evidence, saturated = tallied["coverage"].get(name, (0, 0.0))
    if not patterns:
        return MethodScore([], None, no_evidence, saturated)
    users = [pattern["count"] for pattern in patterns]
    owned = np.array([pattern["owned"] for pattern in patterns])
    top_k = []
    for k in range(1, most + 1):
        hits = np.array([sum(rank <= k for rank in pattern["hit_ranks"]) for pattern in patterns])
        precision = pooled_share(hits, np.full(len(hits), k), users)
        recall = pooled_share(hits, owned, users)
        harmonic_mean = pooled_share(hits, (k + owned) / 2, users)
        top_k.append(TopK(k, precision, recall, harmonic_mean))
    pairs: Counter[tuple[bool, bool]] = Counter()
    for pattern in patterns:
        pairs[1 in pattern["hit_ranks"], pattern["baseline_hit"]] += pattern["count"]
    risk = gain_over_baseline(
        pairs[True, True], pairs[True, False], pairs[False, True], pairs[False, False]
    )
    return MethodScore(top_k, risk, no_evidence, saturated)
