"""The warnings of `membership` that do not keep a level from passing."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from leakgauge.microdata.membership.findings import MembershipLevel
from leakgauge.sentences import as_note, counted

MAX_NAMED_LEVELS = 8


def result_warnings(
    levels: Sequence[MembershipLevel], non_members: int, look_alikes: int, nominal_fpr: float
) -> Iterator[str]:
    if non_members // 2 * nominal_fpr < 1:
        yield (
            f"The population's {non_members:,} non-members are too few to tune an attack so that "
            f"it wrongly accuses only a share of {nominal_fpr:.2g} of them. The attacks that aim "
            "at that rate may look weaker than they are. Give a larger population, or raise --fpr."
        )
    if near_chance := [level.spec for level in levels if level.risk and level.risk.low == 0]:
        named = ", ".join(near_chance[:MAX_NAMED_LEVELS])
        if len(near_chance) > MAX_NAMED_LEVELS:
            named += f" and {counted(len(near_chance) - MAX_NAMED_LEVELS, 'other level')}"
        yield as_note(
            f"No attack clearly beats chance under {named}. One still may if you publish more "
            "counts than were tried here."
        )
    too_high = [
        (rate, level) for level in levels for rate in level.rates if rate.breaks_nominal_fpr
    ]
    if too_high:
        rate, level = max(too_high, key=lambda pair: pair[0].fpr.estimate)
        yield as_note(
            f"In {counted(len(too_high), 'setting')}, an attack wrongly accused more non-members "
            f"than the share of {nominal_fpr:.2g} that it aimed at: up to "
            f"{rate.fpr.estimate / nominal_fpr:.1f} times as many, under {level.spec} with "
            f"{counted(rate.queries, 'query', 'queries')}. The risk uses the measured share. "
            "Non-members who have all the same public columns as a member look like one, and the "
            f"population has {look_alikes:,} of them."
        )
