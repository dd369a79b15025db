"""What the audits of counts say of differential privacy, and of a release that they wrote."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from leakgauge.counts.defenses.mechanisms import MECHANISMS
from leakgauge.counts.defenses.publishing import Published
from leakgauge.levels import BitLevel, CountLevel, largest_passing_epsilon
from leakgauge.report.page import Line, Lines, flat
from leakgauge.report.phrases.wording import number

NO_GUARANTEE = {
    "round": "rounding",
    "subsample": "subsampling",
    "subsample-fixed": "subsampling",
    "suppress": "suppression",
}


@dataclass(frozen=True)
class Neighbours:
    """The change in the data that a guarantee hides."""

    change: str
    left_open: str


CHANGED_BIT = Neighbours("one user's bit changes, with the pushes known", "who got which article")
CHANGED_SECRET = Neighbours(
    "one person's secret changes, with the public columns known",
    "who is in the table, their public columns, or which values the secret takes",
)
REPLACED_MEMBER = Neighbours(
    "one member is replaced by another person of the population", "how many members there are"
)


def columns(levels: Sequence[CountLevel]) -> dict[str, Callable[[CountLevel], str]]:
    """For a table of levels, if any has a guarantee."""
    if all(level.epsilon is None for level in levels):
        return {}
    return {
        "ε": lambda level: number(level.epsilon),
        "ceiling": lambda level: number(level.ceiling, ".3f"),
    }


def _private(levels: Sequence[CountLevel]) -> list[CountLevel]:
    return [level for level in levels if MECHANISMS[level.defense].is_private]


def sentences(
    levels: Sequence[CountLevel], limit: float, neighbours: Neighbours, people: int
) -> Iterator[str]:
    if bare := dict.fromkeys(NO_GUARANTEE[own.defense] for own in levels if _is_bare(own)):
        yield f"There is no ε for {' or '.join(bare)}: only these attacks speak for such a level."
    if not (private := _private(levels)):
        return
    best = largest_passing_epsilon(levels, limit)
    if best is None:
        yield f"No ε tried passes at a risk of {limit:g}."
    else:
        delta = f" with δ = {best.delta:g}" if best.delta else ""
        yield (
            f"The largest ε tried that passes at a risk of {limit:g} is {best.epsilon:.3g}{delta} "
            f"({best.spec}). It changes a count by {best.cost:.3g} (RMSE), and its proven ceiling "
            f"is {best.ceiling:.3f}."
        )
    yield (
        f"The guarantee covers all these counts together, published once, against any attacker: "
        f"they look almost the same if {neighbours.change}. That moves up to "
        f"{private[0].sensitivity:,} of them."
    )
    yield (
        "It does not cover patterns, such as a rate that differs between groups, so a measured "
        f"risk can lie above the ceiling. Nor does it hide {neighbours.left_open}, or cover other "
        "releases, this report, or a choice of ε that was made by looking at the data."
    )
    if any(level.defense == "gaussian" and isinstance(level, BitLevel) for level in private):
        yield (
            "Under gaussian the ceiling holds for the views average and value. The surest few "
            "guesses can do better."
        )
    if any((level.delta or 0) * people >= 1 for level in private):
        yield f"δ should be well below 1 in {people:,}, the number of people; lower --delta."


def _is_bare(level: CountLevel) -> bool:
    return level.defense in NO_GUARANTEE and level.level > 0


def charts(levels: Sequence[CountLevel], limit: float) -> Iterator[Lines]:
    """ε against the measured risk, the ceiling and the error, if a level is private."""
    lines = []
    for colour, kind in enumerate(dict.fromkeys(level.defense for level in _private(levels))):
        own = sorted(
            (level for level in levels if level.defense == kind and level.risk),
            key=lambda level: level.level,
        )
        epsilons = [level.level for level in own]
        ceilings, errors = [level.ceiling or 0 for level in own], [level.cost or 0 for level in own]
        risks = [level.risk for level in own if level.risk]
        lines += [
            Line(f"{kind}: measured risk", epsilons, risks, colour=colour),
            Line(f"{kind}: proven ceiling", epsilons, ceilings, dashed=True, colour=colour),
        ]
        # Normal noise leaves a few guesses far surer than the rest, which its ceiling allows.
        values = [level.risks.get("value") for level in own if isinstance(level, BitLevel)]
        if kind == "gaussian" and values and all(values):
            known = [risk for risk in values if risk]
            lines.append(Line(f"{kind}: view value", epsilons, known, colour=colour + 4))
        if any(errors):
            lines.append(Line(f"{kind}: error", epsilons, errors, colour=colour + 2, on_right=True))
    if any(line.x for line in lines):
        yield Lines(
            "What each ε buys",
            "ε of the whole release",
            "risk",
            [*lines, flat("limit", lines, limit)],
            log_x=True,
            right_axis="error of a count (RMSE)",
        )


def release_sentences(release: Published | None, is_wanted: bool) -> Iterator[str]:
    if release is None:
        if is_wanted:
            yield "No release was written, because no level passed."
        return
    hidden = f", of which {release.hidden:,} are hidden" if release.hidden else ""
    guarantee = "no ε" if release.epsilon is None else f"ε = {release.epsilon:.3g}"
    counts = f"counts under {release.spec}" if release.level else "exact counts"
    yield (
        f"The release holds {release.counts:,} {counts}{hidden}, with {guarantee}. It is in "
        "release/ and release.csv."
    )
