"""From the trials of reconstruction to each level's risk."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from leakgauge.counts.defenses.defense import KINDS
from leakgauge.counts.defenses.mechanisms import Reals
from leakgauge.counts.defenses.privacy import Accountant
from leakgauge.levels import in_views
from leakgauge.microdata.reconstruct.sweep import AttackScore, ReconstructionLevel
from leakgauge.microdata.settings import ReconstructSettings
from leakgauge.risk import chosen_views
from leakgauge.risk.bits import Truth, assess_bits, tally_bits
from leakgauge.risk.judging import Assessment
from leakgauge.runs.workspace import Record
from leakgauge.statistics import Estimate, share_over_trials, verdict


@dataclass(frozen=True, eq=False)
class Scorer:
    """The table is the one to be published, so the intervals are over trials, not over people."""

    truth: Truth
    rare_value: str
    settings: ReconstructSettings
    is_sound: bool  # nothing but the attacks themselves casts doubt
    accountant: Accountant

    @property
    def judged_values(self) -> list[str]:
        return [self.rare_value]

    @property
    def hides_certainty(self) -> bool:
        """Whether the baseline is never wrong, so that even a full leak adds nothing to it."""
        known = self.truth.known
        return known is not None and bool(((known > 0.5) == self.truth.ones).all())

    def levels(self, found: list[Record]) -> list[ReconstructionLevel]:
        groups = pd.DataFrame(found).groupby(["defense", "level"])
        levels = [self._level(kind, float(level), rows) for (kind, level), rows in groups]
        return sorted(levels, key=lambda level: (KINDS.index(level.defense), level.level))

    def of_pattern(self, chances: Reals) -> dict[str, float | None]:
        """In each view, the risk that a pattern alone gives beside guessing."""
        truth = Truth(self.truth.ones, self.truth.zeros)
        tally = tally_bits(chances, chances > 0.5, truth)
        views, sizes = chosen_views(self.settings.risk), (truth.rare.sum(), truth.common.sum())
        risks = assess_bits({"pattern": tally[None]}, *sizes, self.rare_value, views).risks
        return {view: risk.estimate if risk else None for view, risk in risks.items()}

    def assess(self, tallies: dict[str, Reals], views: tuple[str, ...]) -> Assessment:
        truth, known = self.truth, self.truth.known
        baseline = None if known is None else tally_bits(known, known > 0.5, truth)
        sizes, is_protected = (truth.rare.sum(), truth.common.sum()), bool(self.settings.protect)
        return assess_bits(tallies, *sizes, self.rare_value, views, is_protected, baseline)

    def _level(self, kind: str, level: float, rows: pd.DataFrame) -> ReconstructionLevel:
        by_attack = {str(name): own for name, own in rows.groupby("attack", sort=False)}
        tallies = {name: np.array(list(own.tally)) for name, own in by_attack.items()}
        attacks = {
            name: self._score(own, self.assess({name: tallies[name]}, ("average",)).risk)
            for name, own in by_attack.items()
        }
        assessment = self.assess(tallies, chosen_views(self.settings.risk))
        converged = bool(rows.converged.all())
        most_certain = rows.loc[rows.certain.idxmax()]
        is_judged = assessment.risk is not None and not (
            self.hides_certainty and most_certain.certain
        )
        trusted = self.is_sound and converged and is_judged
        return ReconstructionLevel(
            defense=kind,
            level=level,
            cost=float(rows.rmse.mean()),
            **self.accountant.figures(kind, level),
            **in_views(assessment, self.judged_values),
            trusted=trusted,
            converged=converged,
            certain=int(most_certain.certain),
            certain_rare=int(most_certain.certain_rare),
            attacks=attacks,
            strongest_attack=max(reversed(attacks), key=lambda n: attacks[n].accuracy.estimate),
            stops_attack=verdict(assessment.risk, self.settings.threshold, trusted) == "pass",
        )

    def _score(self, trials: pd.DataFrame, risk: Estimate | None) -> AttackScore:
        rare, rows = self.truth.rare.sum(), (self.truth.ones + self.truth.zeros).sum()
        accuracy = share_over_trials(np.round(trials.accuracy * rows, 6), rows)
        return AttackScore(
            accuracy, share_over_trials(np.round(trials.rare_recall * rare, 6), rare), risk
        )
