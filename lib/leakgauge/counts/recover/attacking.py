"""All attacks of `recover`, from published counts to their results. None sees the truth."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from pyspark.sql import DataFrame

from leakgauge.counts.defenses import Defense
from leakgauge.counts.recover.differences import AudiencePairs, apply_differences, find_pairs
from leakgauge.counts.recover.solving import Pushes, Solution, solve
from leakgauge.counts.settings import RecoverSettings
from leakgauge.errors import InputError
from leakgauge.runs.workspace import Workspace
from leakgauge.sentences import counted


@dataclass(frozen=True, eq=False)
class CountAttacker:
    """Attacks any number of releases that are counted over the same pushes."""

    pushes: Pushes
    settings: RecoverSettings
    workspace: Workspace  # for what all releases share

    def attack(
        self, releases: DataFrame, defenses: Sequence[Defense], engine: str, workspace: Workspace
    ) -> Solution:
        """`releases` has rows of `release`, `article` and `count`, and each has its defense."""
        settings = replace(self.settings, engine=engine)
        solution = solve(self.pushes, releases, defenses, settings, workspace)
        # Only given counts can contradict each other, and those are always release 0.
        if contradictions := solution.run_statuses[0].contradictions:
            raise InputError(
                "these counts cannot all be right: what they prove about the users contradicts "
                f"{counted(contradictions, 'count')}, which a single wrong count can cause. If the "
                "counts are not exact, say how they were made with --released-with (such as "
                "noise:0.5, or round:5 with halves going up), and use --decoder bayes."
            )
        if self._audience_pairs is None:
            return solution
        return apply_differences(solution, self._audience_pairs, releases, defenses, self.pushes)

    @cached_property
    def _audience_pairs(self) -> AudiencePairs | None:
        """`bounds` and `box` run alone, so only `bayes` looks for these."""
        return find_pairs(self.pushes, self.workspace) if self.settings.decoder == "bayes" else None
