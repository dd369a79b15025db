"""What the audits of counts say of differential privacy."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from leakgauge.counts.mechanisms import MECHANISMS
from leakgauge.levels import BitLevel, CountLevel, largest_passing_epsilon
from leakgauge.report.page import Line, Lines, Section, flat
from leakgauge.report.phrases import basics, terms

NO_GUARANTEE = {
    "round": "rounding",
    "subsample": "subsampling",
    "subsample-fixed": "subsampling",
    "suppress": "suppression",
}


@dataclass(frozen=True)
class HiddenChange:
    """The change in the data that a guarantee hides, and what it does not hide."""

    change: str
    not_hidden: str


CHANGED_BIT = HiddenChange("one user's value changes", "who got which article")
CHANGED_SECRET = HiddenChange(
    "one person's secret changes",
    "who is in the table, their public columns, or which values the secret takes",
)
REPLACED_MEMBER = HiddenChange(
    "one member is replaced by another person of the population", "how many members there are"
)


def section(
    levels: Sequence[CountLevel], limit: float, hidden: HiddenChange, people: int
) -> Section:
    sentences = [*_sentences(levels, limit, hidden), *not_covered(levels, people)]
    return Section("What differential privacy guarantees here", sentences, [*_chart(levels, limit)])


def not_covered(levels: Sequence[CountLevel], people: int) -> Iterator[str]:
    if any((level.delta or 0) * people >= 1 for level in _private(levels)):
        yield (
            "δ, the chance that the guarantee fails, is too large to mean much. Set --delta well "
            f"below 1 in {people:,}, the number of people."
        )


def _private(levels: Sequence[CountLevel]) -> list[CountLevel]:
    return [level for level in levels if MECHANISMS[level.defense].is_private]


def _sentences(levels: Sequence[CountLevel], limit: float, hidden: HiddenChange) -> Iterator[str]:
    unguaranteed = dict.fromkeys(
        NO_GUARANTEE[level.defense]
        for level in levels
        if level.defense in NO_GUARANTEE and level.level
    )
    if unguaranteed:
        yield (
            f"There is no guarantee for {' or '.join(unguaranteed)}. The only evidence that such "
            "a defense works is that these attacks fail."
        )
    if not (private := _private(levels)):
        return
    yield (
        "Differential privacy is a proof that holds against any attacker. It says that all these "
        f"counts together, published once, look almost the same if {hidden.change}. Such a change "
        f"moves up to {private[0].sensitivity:,} of the counts. {terms.EPSILON}"
    )
    if best := largest_passing_epsilon(levels, limit):
        delta = f" with δ = {best.delta:g}" if best.delta else ""
        yield (
            f"The largest ε tried that keeps the risk within {limit:g} is {best.epsilon:.3g}"
            f"{delta} ({best.spec}). It typically changes a count by "
            f"{basics.amount(best.cost or 0)}, and its ceiling is {best.ceiling:.3f}."
        )
    else:
        yield f"No ε tried is shown to keep the risk within {limit:g}."
    yield (
        "The guarantee does not cover patterns, such as a rate that differs between groups, so a "
        f"measured risk can lie above the ceiling. Nor does it hide {hidden.not_hidden}, or cover "
        "other releases, this report, or a choice of ε that was made by looking at the data."
    )
    if any(level.defense == "gaussian" and isinstance(level, BitLevel) for level in private):
        yield (
            "Under gaussian noise, the ceiling holds for the risk to everyone and to the holders "
            "of one value. An attacker's few surest guesses can do better."
        )


def _chart(levels: Sequence[CountLevel], limit: float) -> Iterator[Lines]:
    """ε against the measured risk, the ceiling and the error, if a level is private."""
    lines, kinds = [], list(dict.fromkeys(level.defense for level in _private(levels)))
    for colour, kind in enumerate(kinds):
        of_kind = sorted(
            (level for level in levels if level.defense == kind and level.risk),
            key=lambda level: level.level,
        )
        epsilons = [level.level for level in of_kind]
        risks = [level.risk for level in of_kind if level.risk]
        ceilings = [level.ceiling or 0 for level in of_kind]
        lines += [
            Line(f"{kind}: measured risk", epsilons, risks, colour=colour),
            Line(f"{kind}: proven ceiling", epsilons, ceilings, dashed=True, colour=colour),
        ]
        # Normal noise leaves a few guesses far surer than the rest, which its ceiling allows.
        by_value = [level.risks.get("value") for level in of_kind if isinstance(level, BitLevel)]
        if kind == "gaussian" and by_value and all(by_value):
            known = [risk for risk in by_value if risk]
            lines.append(Line(f"{kind}: risk to one value", epsilons, known, colour=colour + 4))
        if any(errors := [level.cost or 0 for level in of_kind]):
            lines.append(Line(f"{kind}: error", epsilons, errors, colour=colour + 2, on_right=True))
    if any(line.x for line in lines):
        yield Lines(
            "The risk and the error at each ε",
            "ε of the whole release",
            "risk",
            [*lines, flat("limit", lines, limit)],
            log_x=True,
            right_axis="error of a count",
            caption=terms.explain_defenses(kinds, terms.COUNT_DEFENSES),
        )
