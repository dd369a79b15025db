"""The options of the audits that sweep over levels of defenses of counts."""

from __future__ import annotations

from collections.abc import Sequence

from leakgauge.counts.defenses import DEFAULT_DELTA, parse_defenses, release_rules
from leakgauge.counts.mechanisms import MECHANISMS
from leakgauge.errors import require
from leakgauge.options import Number, Spaced, Switch, Text, option
from leakgauge.settings import AuditSettings, ViewSettings

MAX_TRIALS = 10_000


class SweepSettings(AuditSettings):
    defense: Sequence[str] = option(
        f"Defenses to simulate: of {', '.join(MECHANISMS)}. After a colon comes a level, a list or "
        "a range, as in laplace:1, noise:1,2.5, round:1..100 or subsample:10%.",
        Spaced(Text("SPEC")),
        default=(),
    )
    delta: float = option(
        "The δ that goes with the ε of gaussian.", Number(1e-30, 0.1), default=DEFAULT_DELTA
    )

    def check(self) -> None:
        super().check()
        parse_defenses(self.defense)


class ReleaseSettings(SweepSettings, ViewSettings):
    """For an audit that guesses each person's secret from counts, and can write those counts."""

    write_release: bool = option(
        "Write the counts under the most accurate level that passes.", Switch(), default=False
    )

    def check(self) -> None:
        super().check()
        if self.write_release:
            require(release_rules(self.defense, self.max_risk))
