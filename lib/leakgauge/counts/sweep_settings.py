"""The options of the audits that sweep over levels of defenses of counts."""

from __future__ import annotations

from collections.abc import Sequence

from leakgauge.counts.defenses import EXAMPLE_SPECS, has_fixed_sample, parse_defenses
from leakgauge.errors import require
from leakgauge.options import Number, Spaced, Switch, Text, option
from leakgauge.settings import AuditSettings, ViewSettings

MAX_TRIALS = 10_000


class SweepSettings(AuditSettings):
    defense: Sequence[str] = option(
        f"Defenses to simulate, such as {EXAMPLE_SPECS}. A level may also be a list or a range, as "
        "in noise:1,2.5 or round:1..100.",
        Spaced(Text("SPEC")),
        default=(),
    )
    delta: float = option(
        "The δ that goes with the ε of gaussian.", Number(1e-30, 0.1), default=1e-6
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
            require(
                {
                    "--write-release needs --max-risk, since only a level that passes is written": (
                        self.max_risk is not None
                    ),
                    "--write-release cannot write subsample-fixed, since the risk depends on who "
                    "is in the sample; draw the sample yourself, and audit that": (
                        not has_fixed_sample(self.defense)
                    ),
                }
            )
