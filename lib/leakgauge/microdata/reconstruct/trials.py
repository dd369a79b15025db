"""One trial of reconstruction: publish the answers under each defense, attack them, and score."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, sqrt

import numpy as np
from pyspark.sql import SparkSession

from leakgauge.counts.decoding.certainty import ONE, UNRESOLVED, ZERO
from leakgauge.counts.decoding.problem import Design, simulate
from leakgauge.counts.defenses import Defense
from leakgauge.counts.publishing import Accountant
from leakgauge.microdata.arrays import Reals
from leakgauge.microdata.groupings import Groupings
from leakgauge.microdata.patterns import PATTERN_DRAWS
from leakgauge.microdata.predicates import hash_predicates
from leakgauge.microdata.query_settings import MAX_RECONSTRUCTION_QUERIES
from leakgauge.microdata.reconstruct.attacks import BitGuesses, Bits, QueryAttacker
from leakgauge.microdata.reconstruct.settings import ReconstructSettings
from leakgauge.risk.bits import Truth, tally_bits
from leakgauge.runs.spark import run_tasks, task_slots
from leakgauge.runs.workspace import Record

LEVELS_PER_ITEM = 100  # the most that one item of work attacks
# The estimates come from the first of these that was run.
BY_STRENGTH = ("bayes", "bayes-alike", "box", "pattern", "least-squares")


@dataclass(frozen=True, eq=False)
class QueryTrials:
    """Runs trials. It is sent to the Spark tasks, which call it with a trial and some levels."""

    inputs: Reals  # each row's public columns, as the random hashes take them
    listed_queries: Design | None  # the user's own queries, which replace the hashes
    queries: int  # past the limit on different queries, they are repeated
    groupings: Groupings
    truth: Truth
    # In the true secrets; it sets how often the noise is drawn, and no attack sees it.
    has_pattern: bool
    settings: ReconstructSettings
    accountant: Accountant

    def run(self, spark: SparkSession, defenses: Sequence[Defense]) -> list[Record]:
        """A record for each defense, attack and trial. One of each defense's has `estimates`."""
        defenses = [self.accountant.calibrate(defense) for defense in defenses]
        count, slots = self.settings.trials, task_slots(spark)
        parts = min(len(defenses), max(ceil(len(defenses) / LEVELS_PER_ITEM), ceil(slots / count)))
        items = [(trial, defenses[part::parts]) for trial in range(count) for part in range(parts)]
        return [row for rows in run_tasks(spark, self, items) for row in rows]

    def __call__(self, item: tuple[int, Sequence[Defense]]) -> list[Record]:
        """A trial's defenses share its queries, so that levels differ by the defense alone."""
        (trial, defenses), settings = item, self.settings
        random = np.random.default_rng([settings.seed, trial])
        different = min(self.queries, MAX_RECONSTRUCTION_QUERIES)
        design = self.listed_queries or Design.of(
            hash_predicates(self.inputs, different, settings.prime, random)
        )
        return [row for defense in defenses for row in self._attack(design, defense, trial)]

    def _attack(self, design: Design, level: Defense, trial: int) -> list[Record]:
        settings, truth = self.settings, self.truth
        bits = truth.ones > 0
        exact = design.counts(truth.ones > 0)
        defense = level
        # Where queries are repeated, the mean of their answers has about normal noise.
        if self.queries > design.articles:
            variance = level.mechanism(len(bits)).squared_errors(float(exact.mean()))[0]
            defense = Defense("noise", sqrt(variance * design.articles / self.queries))
        random = level.random(settings.seed, trial)
        release, sample = simulate(design, bits, defense, random)
        commoner = not truth.rare_bit
        attacker = QueryAttacker(
            release, sample, self.groupings, commoner, truth.pattern_probabilities, trial
        )
        rows: dict[str, Record] = {}
        strongest = next(name for name in BY_STRENGTH if name in settings.attacks)
        for name in dict.fromkeys(settings.attacks):
            draws = [attacker.attack(name)]
            if name == "pattern" and self.has_pattern and defense.draws_noise(len(bits)):
                redrawn = (
                    defense.publish(exact, len(bits), random) for _ in range(1, PATTERN_DRAWS)
                )
                draws += map(attacker.by_pattern, redrawn)
            rows[name] = {
                "defense": level.kind,
                "level": level.level,
                "attack": name,
                "trial": trial,
                "rmse": float(np.sqrt(np.mean((release.published - exact) ** 2))),
                **_score(draws, bits, truth),
                "certain": int((attacker.states != UNRESOLVED).sum()),
                "certain_rare": int((attacker.states == (ZERO if commoner else ONE)).sum()),
            }
            if name == strongest and not trial:
                rows[name]["estimates"] = draws[0].chances.clip(0, 1), attacker.states
        return list(rows.values())


def _score(draws: Sequence[BitGuesses], bits: Bits, truth: Truth) -> Record:
    is_right = np.mean([draw.guesses == bits for draw in draws], axis=0)
    is_rare = truth.rare > 0
    tallies = [tally_bits(draw.chances, draw.guesses, truth) for draw in draws]
    return {
        "accuracy": float(is_right.mean()),
        "rare_recall": float(is_right[is_rare].mean()),
        "common_recall": float(is_right[~is_rare].mean()),
        "converged": bool(draws[0].converged),
        "tally": np.mean(tallies, axis=0).tolist(),
    }
