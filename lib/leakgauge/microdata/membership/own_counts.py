"""The user's own cross-tabulations and predicates about the members, as a kind of release.

Being a member is treated as a secret column of the whole population, of which only the members'
counts are published. The attacks in `crosstabs/` then apply. A predicate is a table of two cells,
of which one is published.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np
from pyspark.sql import SparkSession

from leakgauge.counts.sweep import Trial
from leakgauge.errors import InputError
from leakgauge.microdata.crosstabs.attacks import attack
from leakgauge.microdata.crosstabs.certainty import CertaintyProver
from leakgauge.microdata.crosstabs.tables import (
    CellEvidence,
    Crosstabs,
    RankedColumns,
    check_size,
    with_margins,
)
from leakgauge.microdata.membership.scoring import MemberRelease, Population
from leakgauge.microdata.membership.settings import MembershipSettings
from leakgauge.microdata.predicates import Predicates, conditions_in, sql_predicates
from leakgauge.microdata.query_settings import CROSSTAB_ATTACKS
from leakgauge.runs.workspace import Record

CHANCE_DIGITS = 9  # classes whose chances agree to so many digits are tied


def own_predicates(
    spark: SparkSession,
    population: Population,
    lines: Sequence[str] | None,
    settings: MembershipSettings,
) -> Predicates | None:
    """Evaluate any predicates on the classes, once it is clear that the counts are not too many."""
    tables = len(with_margins(settings.tables)) + len(conditions_in(lines or ()))
    check_size(tables, len(population.public))
    if lines is None:
        return None
    return sql_predicates(
        spark, population.public, settings.known_columns, population.numbers, lines
    )


class OwnCounts(MemberRelease):
    def __init__(
        self, population: Population, settings: MembershipSettings, predicates: Predicates | None
    ) -> None:
        super().__init__(population, settings)
        margins, people = with_margins(settings.tables), population.people
        columns = RankedColumns.of(population.public, population.numbers, people)
        holds = predicates.holds if predicates else np.zeros((0, len(people)), bool)
        holds = holds[holds.any(axis=1) & ~holds.all(axis=1)]
        self._tables = Crosstabs.of([*map(columns.cells, margins), *holds], people)
        self._pools = columns.pools(margins, self._tables)
        self._is_published = np.ones(len(self._tables.sizes), bool)  # of each cell
        self._is_published[0] = False  # the attacker knows how many members there are
        self._is_published[self._tables.starts[len(margins) : -1]] = False
        if not self._is_published.any():
            raise InputError(
                "every predicate matches nobody or everybody; there is nothing to audit"
            )
        # A replaced member leaves the counts that they were in, and their replacement joins others.
        busiest = np.sort(holds.sum(axis=0))[-2:].sum()
        self.sensitivity = 2 * (len(margins) - 1) + min(int(busiest), len(holds))

    def shared_work(self, trial: Trial) -> Hashable:
        return trial.release()

    def attack(self, trials: Sequence[Trial]) -> list[Record]:
        """Attack one release, and score it in each of the trials."""
        tables, is_shown, members = self._tables, self._is_published, self.people
        defense, holders = trials[0].defense, np.column_stack([self.others, self.members])
        exact = tables.counts(holders)[is_shown, 1]
        random = defense.random(self.settings.seed, trials[0].number)
        published = defense.publish(exact, members, random)
        evidence = defense.read(published, np.minimum(tables.sizes[is_shown], members), members)
        is_published = np.column_stack([np.zeros_like(is_shown), is_shown])
        cell_evidence = CellEvidence.of(evidence, is_published, tables.sizes, holders.sum(axis=0))
        certainty = CertaintyProver(tables, cell_evidence, holders).certainty
        guesses = attack(CROSSTAB_ATTACKS, tables, self._pools, cell_evidence, certainty.possible)
        scores = {name: each.chances[:, 1].round(CHANCE_DIGITS) for name, each in guesses.items()}
        share = round(members / holders.sum(), CHANCE_DIGITS)
        attacks = {
            "likelihood-ratio": (scores["bayes"], None),
            "even-odds": (scores["bayes"], share),
            "even-odds-alike": (scores["bayes-alike"], share),
            "pattern": (scores["pattern"], share),
        }
        shared = {
            "rmse": float(np.sqrt(np.mean((published - exact) ** 2))),
            "certain": int(self.members @ certainty.is_certain),
            "converged": all(each.converged for each in guesses.values()),
        }
        records = []
        for scorer in map(self.scorer, trials):
            rows = [
                {"attack": name, "queries": len(exact), **scorer.rates(its_scores, threshold)}
                | {**shared, "roc": scorer.roc(its_scores)}
                for name, (its_scores, threshold) in attacks.items()
            ]
            records.append({"rows": rows})
        return records
