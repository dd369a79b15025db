"""From the trials of reconstruction to each level's risk."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from leakgauge.counts.defenses import KINDS
from leakgauge.counts.publishing import Accountant
from leakgauge.levels import bit_level_fields
from leakgauge.microdata.arrays import Reals
from leakgauge.microdata.reconstruct.findings import AttackScore, ReconstructionLevel
from leakgauge.microdata.reconstruct.settings import ReconstructSettings
from leakgauge.risk import chosen_views
from leakgauge.risk.assessment import Assessment
from leakgauge.risk.bits import Truth, assess_bits, tally_bits
from leakgauge.runs.workspace import Record
from leakgauge.statistics import Estimate, share_over_trials, verdict


@dataclass(frozen=True, eq=False)
class LevelScorer:
    """Turns the records of the trials into a `ReconstructionLevel` for each level.

    The audited people are the very ones whose statistics will be published, and not a sample. So
    the intervals are over the trials, and not over people.
    """

    truth: Truth
    rare_value: str
    settings: ReconstructSettings
    is_free_of_doubts: bool  # no sign of a mistake in the input or the options
    accountant: Accountant

    @property
    def judged_values(self) -> list[str]:
        return [self.rare_value]

    @property
    def baseline_hides_certainty(self) -> bool:
        """Whether the baseline is never wrong, so that even a full leak adds nothing to it."""
        known = self.truth.pattern_probabilities
        return known is not None and bool(((known > 0.5) == self.truth.ones).all())

    def levels(self, records: list[Record]) -> list[ReconstructionLevel]:
        groups = pd.DataFrame(records).groupby(["defense", "level"])
        levels = [self._level(kind, float(level), rows) for (kind, level), rows in groups]
        return sorted(levels, key=lambda level: (KINDS.index(level.defense), level.level))

    def pattern_risks(self, chances: Reals) -> dict[str, float | None]:
        """In each view, the risk of knowing only the pattern, against guessing without it."""
        truth = Truth(self.truth.ones, self.truth.zeros)
        tally = tally_bits(chances, chances > 0.5, truth)
        views = chosen_views(self.settings.risk)
        sizes = (truth.rare.sum(), truth.common.sum())
        risks = assess_bits({"pattern": tally[None]}, *sizes, self.rare_value, views).risks
        return {view: risk.estimate if risk else None for view, risk in risks.items()}

    def assess(self, tallies: dict[str, Reals], views: tuple[str, ...]) -> Assessment:
        truth, known = self.truth, self.truth.pattern_probabilities
        baseline = None if known is None else tally_bits(known, known > 0.5, truth)
        sizes = (truth.rare.sum(), truth.common.sum())
        is_protected = bool(self.settings.protect)
        return assess_bits(tallies, *sizes, self.rare_value, views, is_protected, baseline)

    def _level(self, kind: str, level: float, rows: pd.DataFrame) -> ReconstructionLevel:
        by_attack = {str(name): records for name, records in rows.groupby("attack", sort=False)}
        tallies = {name: np.array(list(records.tally)) for name, records in by_attack.items()}
        attacks = {
            name: self._score(records, self.assess({name: tallies[name]}, ("average",)).risk)
            for name, records in by_attack.items()
        }
        assessment = self.assess(tallies, chosen_views(self.settings.risk))
        converged = bool(rows.converged.all())
        most_certain = rows.loc[rows.certain.idxmax()]
        is_judged = assessment.risk is not None and not (
            self.baseline_hides_certainty and most_certain.certain
        )
        trusted = self.is_free_of_doubts and converged and is_judged
        return ReconstructionLevel(
            defense=kind,
            level=level,
            cost=float(rows.rmse.mean()),
            **self.accountant.guarantee_fields(kind, level),
            **bit_level_fields(assessment, self.judged_values),
            trusted=trusted,
            converged=converged,
            certain=int(most_certain.certain),
            certain_rare=int(most_certain.certain_rare),
            attacks=attacks,
            strongest_attack=max(reversed(attacks), key=lambda n: attacks[n].accuracy.estimate),
            stops_attack=verdict(assessment.risk, self.settings.threshold, trusted) == "pass",
        )

    def _score(self, trials: pd.DataFrame, risk: Estimate | None) -> AttackScore:
        rare = self.truth.rare.sum()
        rows = (self.truth.ones + self.truth.zeros).sum()
        accuracy = share_over_trials(np.round(trials.accuracy * rows, 6), rows)
        return AttackScore(
            accuracy, share_over_trials(np.round(trials.rare_recall * rare, 6), rare), risk
        )
