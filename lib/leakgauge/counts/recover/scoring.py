"""Counting how often each attack on a release is right. Only here do attacks meet the truth."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from leakgauge.counts.decoding.bounds import ONE, UNRESOLVED
from leakgauge.counts.decoding.iteration import RunStatus
from leakgauge.counts.defenses import Defense
from leakgauge.counts.recover.estimates import user_estimates
from leakgauge.counts.recover.one_task import OTHER_ATTACKS
from leakgauge.counts.recover.releases import SimulatedReleases
from leakgauge.counts.recover.solving import Solution
from leakgauge.errors import InputError
from leakgauge.risk.bits import Truth, tally_bits
from leakgauge.risk.counting import BINS_PER_LOG_ODDS
from leakgauge.runs.spark import GroupColumns, map_groups, task_slots
from leakgauge.runs.workspace import Record, Workspace
from leakgauge.sentences import counted

# What is added up over the users. `_sum_in_bins` defines each.
_SUMS = (
    "ones",
    "zeros",
    "probabilities",
    "expected_errors",
    "certain",
    "certain_ones",
    "certain_but_wrong",
)


@dataclass(frozen=True)
class ScoredRelease:
    """One trial: a release that has been attacked and scored."""

    defense: Defense
    rmse: float | None  # of its counts, if they were simulated
    run_status: RunStatus
    sweep_seconds: list[float]
    sums: dict[str, float]  # the `_SUMS` of the decoder
    tallies: dict[str, list[float]]  # for each attack, its tally as in `risk.bits`, flattened

    @property
    def rare_value(self) -> str:
        return "1" if self.sums["ones"] <= self.sums["zeros"] else "0"

    @property
    def scored_totals(self) -> dict[str, int]:
        """The entries that scoring adds to `Recovery.counts`."""
        ones, zeros = self.sums["ones"], self.sums["zeros"]
        return {
            "scored_users": round(ones + zeros),
            "users_with_rare_value": round(min(ones, zeros)),
        }


def score_releases(
    solution: Solution,
    releases: SimulatedReleases,
    bits: DataFrame | None,
    users: int,
    decoder: str,
    workspace: Workspace,
) -> list[ScoredRelease]:
    """Score the attacks against `bits`, which has rows of `id` and `value`.

    Without them, the decoder alone is scored, against its own probabilities.
    """
    estimates = user_estimates(solution, releases.defenses, users)
    tally = partial(_tally_releases, estimates, bits, decoder, len(releases.defenses))
    records = workspace.stage("score the attacks", tally)["releases"]
    return [
        ScoredRelease(
            defense=releases.defenses[release],
            rmse=releases.rmse[release],
            run_status=solution.run_statuses[release],
            sweep_seconds=solution.sweep_seconds[release],
            **record,
        )
        for release, record in enumerate(records)
    ]


def _tally_releases(
    estimates: DataFrame, bits: DataFrame | None, decoder: str, releases: int
) -> Record:
    """The `sums` and `tallies` of each release."""
    if bits is None:
        rows, other_attacks = estimates.withColumn("value", F.col("belief")), []
    else:
        rows = estimates.join(bits.select("id", "value"), "id", "left")
        other_attacks = list(OTHER_ATTACKS)
    bins = _sum_in_bins(rows, ["belief", *other_attacks])
    schema = "release int, attack int, sums array<double>, tally array<double>"
    tasks = min(releases, task_slots(estimates.sparkSession))
    attacks = [decoder, *other_attacks]
    records: list[Record] = [{"tallies": {}} for _ in range(releases)]
    for row in sorted(map_groups(bins, F.col("release"), tasks, _tally_bins, schema).collect()):
        records[row.release]["tallies"][attacks[row.attack]] = row.tally
        if attacks[row.attack] == decoder:
            records[row.release]["sums"] = dict(zip(_SUMS, row.sums, strict=True))
    # Only given counts can disagree with the truth, and those are always release 0.
    if wrong := round(records[0]["sums"]["certain_but_wrong"]):
        raise InputError(
            f"the counts prove that the truth is wrong about {counted(wrong, 'user')}. Give the "
            "truth that the counts were made from and, if the counts are not exact, say how they "
            "were made with --released-with."
        )
    return {"releases": records}


def _sum_in_bins(rows: DataFrame, attack_columns: list[str]) -> DataFrame:
    """The `_SUMS` for each release, attack and narrow bin of that attack's probability.

    The bins are few, so that no task has to see all users. An attack is given by its position among
    the columns. A user whose `value` is null is not scored, but may still be certain.
    """
    attack_and_probability = F.posexplode(F.array(*attack_columns)).alias("attack", "probability")
    guesses = rows.select("release", "state", "value", attack_and_probability)
    probability, value = F.col("probability"), F.col("value")
    is_certain = F.col("state") != UNRESOLVED
    terms = {
        "ones": value,
        "zeros": 1 - value,
        "probabilities": F.when(value.isNotNull(), probability),
        "expected_errors": F.when(value.isNotNull(), F.least(probability, 1 - probability)),
        "certain": is_certain,
        "certain_ones": F.col("state") == ONE,
        "certain_but_wrong": is_certain & (probability != value),
    }
    sums = [F.coalesce(F.sum(terms[name].cast("double")), F.lit(0.0)).alias(name) for name in _SUMS]
    clipped = F.greatest(F.least(probability, F.lit(1 - 1e-6)), F.lit(1e-6))
    # Rounding up makes a bin's number positive just if its probabilities are above one half.
    bin_number = F.ceil(BINS_PER_LOG_ODDS * F.log(clipped / (1 - clipped))).alias("bin")
    return guesses.where(~F.isnan(probability)).groupBy("release", "attack", bin_number).agg(*sums)


def _tally_bins(release: int, bins: GroupColumns) -> Iterator[pa.RecordBatch]:
    """A row for each attack on one release, with its sums over all bins and its tally."""
    people = bins["ones"] + bins["zeros"]
    for attack in np.unique(bins["attack"]):
        of_attack = bins["attack"] == attack
        sums = [bins[name][of_attack].sum() for name in _SUMS]
        scored = of_attack & (people > 0)
        truth = Truth(bins["ones"][scored], bins["zeros"][scored])
        mean_probabilities = bins["probabilities"][scored] / people[scored]
        tally = tally_bits(mean_probabilities, bins["bin"][scored] > 0, truth)
        keys = np.array([[release], [attack]], np.int32)
        yield pa.record_batch(
            [*keys, [sums], [tally.reshape(-1)]], ["release", "attack", "sums", "tally"]
        )
