"""The warnings of an audit of cross-tabulations."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from leakgauge.levels import unconverged_warning
from leakgauge.microdata.crosstabs.scoring import (
    CrosstabLevel,
    CrosstabScorer,
)
from leakgauge.sentences import as_note


def crosstab_warnings(
    levels: Sequence[CrosstabLevel], scorer: CrosstabScorer, has_reference: bool
) -> Iterator[str]:
    if unconverged := [level.spec for level in levels if not level.converged]:
        yield unconverged_warning(", ".join(unconverged))
    if scorer.baseline_hides_certainty and any(level.certain for level in levels):
        yield (
            "With --baseline pattern, a level that discloses anybody for certain cannot pass, "
            "because the risk could miss those people: a large cell in which everyone has one "
            "value would count as a pattern that is already known."
        )
    if has_reference and scorer.settings.baseline != "pattern":
        yield as_note(
            "The --reference table was not used. With --crosstab, only --baseline pattern needs it."
        )
