"""What all audits have in common: a judged risk, and perhaps a sweep over defenses' levels."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from leakgauge.errors import InputError
from leakgauge.risk.candidates import Group
from leakgauge.risk.judging import Assessment
from leakgauge.statistics import Estimate, strongest_known, verdict

MAX_LEVELS = 2_000

_NUMBER = r"\d{1,12}(?:\.\d+)?|\.\d+"
_ITEM = re.compile(rf"(?:(?P<first>\d{{1,12}})%?\.\.(?P<last>\d{{1,12}})|(?P<only>{_NUMBER}))%?")


@dataclass(frozen=True)
class Spec:
    """One level of one defense, as the user wrote it."""

    kind: str
    level: float = 0.0
    is_percent: bool = False


@dataclass(frozen=True, kw_only=True)
class Level:
    """The risk that one level of one defense leaves, and what it costs."""

    defense: str
    level: float
    cost: float | None  # the counts' RMSE, or the share of data changed
    risk: Estimate | None
    trusted: bool

    @property
    def spec(self) -> str:
        return spec_text(self.defense, self.level)


@dataclass(frozen=True, kw_only=True)
class CountLevel(Level):
    """A level of a defense of counts, with its differential privacy if it has any."""

    epsilon: float | None = None  # of the whole release
    delta: float | None = None
    sensitivity: int | None = None  # the most counts that one person moves
    scale: float | None = None  # of the noise on each count
    ceiling: float | None = None  # on any test of one person: true- less false-positive rate


@dataclass(frozen=True)
class Uncovered:
    """What a pass leaves out, for want of people."""

    values: list[str]
    least_surest_share: float | None  # the smallest of the surest groups that is covered


@dataclass(frozen=True, kw_only=True)
class BitLevel(CountLevel):
    """A level of a defense of counts of a secret."""

    risks: dict[str, Estimate | None]
    groups: dict[str, Group]
    headline: Group | None
    not_covered: Uncovered
    certain: int  # people whose value the release proves
    certain_rare: int  # those of them who lack the commonest value


def in_views(assessment: Assessment, values: Sequence[str]) -> dict[str, Any]:
    """The fields of a `BitLevel` that follow from its assessment of these values."""
    covered = assessment.covered
    return {
        "risk": assessment.risk,
        "risks": assessment.risks,
        "groups": assessment.groups,
        "headline": assessment.headline,
        "not_covered": Uncovered(
            [value for value in values if all(group.value != value for group in covered)],
            min((group.share for group in covered if group.share), default=None),
        ),
    }


Kind = TypeVar("Kind", bound=Level)


@dataclass(frozen=True, kw_only=True)
class Judged:
    """The head of an audit's findings."""

    risk: Estimate | None
    trusted: bool  # whether a low risk may pass a gate
    warnings: list[str]
    levels: Sequence[Level] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class JudgedBits(Judged):
    """The risks are the worst of all levels, and the headline is the riskiest level's."""

    risks: dict[str, Estimate | None]
    headline: Group | None
    certain: int  # the most at any level
    rare_value: str


def over_levels(levels: Sequence[BitLevel]) -> dict[str, Any]:
    """The fields of `JudgedBits` that follow from its levels."""
    risks = {view: [level.risks[view] for level in levels] for view in levels[0].risks}
    return {
        "levels": levels,
        "risk": worst_risk(levels),
        "risks": {view: strongest_known(own) for view, own in risks.items()},
        "headline": riskiest(levels).headline,
        "trusted": all(level.trusted for level in levels),
        "certain": max(level.certain for level in levels),
    }


def riskiest(levels: Sequence[Kind]) -> Kind:
    return max(levels, key=lambda level: level.risk.estimate if level.risk else -1)


def spec_text(kind: str, level: float) -> str:
    return kind if kind == "none" else f"{kind}:{level:.12g}"


def worst_risk(levels: Sequence[Level]) -> Estimate | None:
    return strongest_known([level.risk for level in levels])


def split_specs(texts: Sequence[str]) -> list[str]:
    """One text may name several defenses, with commas or spaces between them."""
    return [part for text in texts for part in re.split(r"[,\s]+(?=[A-Za-z])", text.strip())]


def parse_specs(texts: Sequence[str], kinds: Collection[str]) -> list[Spec]:
    """Each level of texts such as `none`, `noise:1,2.5`, `round:1..100` or `subsample:10%`."""
    specs: list[Spec] = []
    for text in split_specs(texts):
        kind, _, levels = "".join(text.lower().split()).partition(":")
        if kind not in kinds:
            raise InputError(f"'{text}' is no defense; the defenses are {', '.join(kinds)}")
        if kind == "none" and not levels.strip("0"):
            specs.append(Spec(kind))
            continue
        for item in levels.split(","):
            found = _ITEM.fullmatch(item)
            if not found or kind == "none":
                raise InputError(
                    f"the defense '{text}' has no usable level: none takes no level, and the "
                    "others take numbers of 0 or more, in plain digits, such as 0.5 or 1,2,5 or "
                    "1..100"
                )
            numbers: Sequence[float] = (
                [float(found["only"])]
                if found["only"]
                else range(int(found["first"]), int(found["last"]) + 1)
            )
            if not numbers:
                raise InputError(f"the range in the defense '{text}' must rise")
            if len(specs) + len(numbers) > MAX_LEVELS:
                raise InputError(f"the defenses have more levels than the limit of {MAX_LEVELS:,}")
            specs += [Spec(kind, float(number), item.endswith("%")) for number in numbers]
    return list(dict.fromkeys(specs))


def unconverged_warning(levels: str) -> str:
    return f"An attack did not converge under {levels}, so a low risk there means nothing."


def largest_passing_epsilon(levels: Sequence[Level], limit: float) -> CountLevel | None:
    counted = [level for level in passing(levels, limit) if isinstance(level, CountLevel)]
    guaranteed = (level for level in counted if level.epsilon)
    return max(guaranteed, key=lambda level: level.epsilon or 0, default=None)


def passing(levels: Sequence[Kind], limit: float) -> list[Kind]:
    """The levels that would pass a gate, the cheapest first."""
    passed = (level for level in levels if verdict(level.risk, limit, level.trusted) == "pass")
    return sorted(passed, key=lambda level: level.cost or 0)
