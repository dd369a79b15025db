"""A search for a graph's remedy in words, a table and a chart."""

from __future__ import annotations

from collections.abc import Iterator

from leakgauge.attributes.defending import Defence
from leakgauge.levels import passing
from leakgauge.report import wording
from leakgauge.report.inference import ASSUMPTIONS
from leakgauge.report.page import Line, Lines, Page, flat


def page(found: Defence, attribute: str, max_risk: float | None) -> Page:
    undefended, *tried = found.levels
    lines = []
    for kind in dict.fromkeys(level.defense for level in tried):
        own = sorted(
            (level for level in tried if level.defense == kind), key=lambda level: level.cost
        )
        points = [(level.cost, level.risk) for level in [undefended, *own] if level.risk]
        lines += [Line(kind, [x for x, _ in points], [y for _, y in points])] * bool(points)
    if lines and max_risk is not None:
        lines.append(flat("--max-risk", lines, max_risk))
    table = wording.levels_table(
        "What each remedy leaves, where guessing is right for "
        f"{undefended.precision['random'].estimate:.1%}",
        found.levels,
        {
            "changed": lambda level: f"{level.cost:.0%}",
            "strongest": lambda level: level.strongest_method or "-",
            "right": lambda level: (
                "-"
                if level.refused
                else f"{level.precision[level.strongest_method or 'random'].estimate:.1%}"
            ),
        },
        max_risk,
    )
    return Page(
        f"Defending {attribute!r} in a network of {found.counts['users']:,} users",
        list(_verdict(found, max_risk)),
        [Lines("The risk that is left", "share of the table's rows hidden or added", "risk", lines)]
        * bool(lines),
        [table, wording.counts_table(found.counts)],
        [
            "All that is left after the remedy, on which the attack is trained anew. No earlier "
            "release.",
            *ASSUMPTIONS,
        ],
    )


def _verdict(found: Defence, max_risk: float | None) -> Iterator[str]:
    best = next(level for level in found.levels if level.spec == found.remedy)
    if best.risk is None:
        yield wording.UNJUDGED
        return
    yield (
        f"Undefended, the risk is {found.undefended_risk}, where 0 is no better than guessing and "
        "1 is always right."
    )
    effect = (
        f"{best.spec}, which changes {best.changed_rows:,} rows ({best.cost:.0%} of those that it "
        f"acts on) and leaves {best.risk}"
    )
    if max_risk is None:
        yield (
            f"The lowest risk comes from {effect}. Give --max-risk to find the cheapest that is "
            "enough."
        )
    elif not passing(found.levels, max_risk):
        yield (
            f"No remedy that was tried gets under {max_risk:g}. The closest is {effect}. Try "
            "stronger levels, or do not publish."
        )
    elif best.defense == "none":
        yield f"That is within {max_risk:g}, so no remedy is needed against these attacks."
    else:
        yield f"The cheapest remedy that gets under {max_risk:g} is {effect}."
    if found.written:
        yield f"The result holds the tables as {found.written} leaves them."
