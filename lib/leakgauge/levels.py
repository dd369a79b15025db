"""The findings that all audits share, and the levels of defenses that an audit can try.

A level is one defense at one strength, such as `noise:2`, and that text is its spec. An audit that
tries several levels gives each a risk of its own, and reports the worst.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, TypeVar

from leakgauge.caveats import Caveat, by_weight, is_trusted
from leakgauge.errors import InputError
from leakgauge.risk.assessment import Assessment, Group
from leakgauge.statistics import Estimate, strongest_known, verdict

MAX_LEVELS = 2_000

_NUMBER = r"\d{1,12}(?:\.\d+)?|\.\d+"
_RANGE = r"(?P<first>\d{1,12})%?\.\.(?P<last>\d{1,12})"
_RANGE_OR_NUMBER = re.compile(rf"(?:{_RANGE}|(?P<only>{_NUMBER}))%?")


@dataclass(frozen=True)
class Spec:
    """One level of one defense, as the user wrote it."""

    kind: str
    level: float = 0.0
    is_percent: bool = False


@dataclass(frozen=True, kw_only=True)
class Level:
    """The risk that one level of one defense leaves, and what it costs.

    What only some jobs measure is in `figures`, and can be read as an attribute: `level.certain`.
    """

    defense: str
    level: float
    cost: float | None  # the RMSE of the counts, or the share of the data that was changed
    risk: Estimate | None
    caveats: Sequence[Caveat] = ()  # its own, and the doubts about the whole audit
    figures: Mapping[str, Any] = field(default_factory=dict)
    rank: tuple[float, ...] = ()  # orders levels from the cheapest up, where `cost` alone cannot

    def __getattr__(self, name: str) -> Any:
        figures = vars(self).get("figures", {})  # which a level lacks while it is being copied
        if name not in figures:
            raise AttributeError(f"this level has no figure {name!r}")
        return figures[name]

    @property
    def spec(self) -> str:
        return spec_text(self.defense, self.level)

    @property
    def trusted(self) -> bool:
        """Whether a low risk may pass a gate."""
        return self.risk is not None and is_trusted(self.caveats)

    def adding(self, *caveats: Caveat, **figures: Any) -> Level:
        """The same level with further caveats or figures."""
        return replace(self, caveats=[*self.caveats, *caveats], figures={**self.figures, **figures})

    def cost_order(self) -> tuple[float, ...]:
        return self.rank or (self.cost or 0,)

    def record(self) -> dict[str, Any]:
        """The level's entry in a summary's `levels`, which the gate completes with a verdict."""
        plain = asdict(self)
        shared = {name: plain[name] for name in ("defense", "level", "cost", "risk")}
        return {"spec": self.spec, **shared, "trusted": self.trusted, **plain["figures"]}


@dataclass(frozen=True, kw_only=True)
class FormerLevel:
    """The base of the level classes that `Level` replaces."""

    defense: str
    level: float
    cost: float | None  # the RMSE of the counts, or the share of the data that was changed
    risk: Estimate | None
    trusted: bool  # whether a low risk may pass a gate

    @property
    def spec(self) -> str:
        return spec_text(self.defense, self.level)

    def record(self) -> dict[str, Any]:
        return {"spec": self.spec, **asdict(self)}

    def cost_order(self) -> tuple[float, ...]:
        """Sorts levels from the cheapest to the dearest."""
        return (self.cost or 0,)


@dataclass(frozen=True, kw_only=True)
class CountLevel(FormerLevel):
    """A level of a defense of counts, with its differential privacy if it has any."""

    epsilon: float | None = None  # of the whole release
    delta: float | None = None
    sensitivity: int | None = None  # the most counts that one person can change
    scale: float | None = None  # of the noise on each count
    ceiling: float | None = None  # the proven limit on true- minus false-positive rate


@dataclass(frozen=True)
class BitsNotCovered:
    """What a pass says nothing about, because too few people were scored."""

    values: list[str]  # of the secret, that too few people hold
    least_surest_share: float | None  # the smallest group of the view `surest` that is covered


@dataclass(frozen=True, kw_only=True)
class BitLevel(CountLevel):
    """A level of `recover` or `reconstruct`, whose attacks guess each person's secret."""

    risks: dict[str, Estimate | None]  # in each view
    groups: dict[str, Group]  # whom the risk in each view is about
    headline: Group | None  # whom `risk` is about
    not_covered: BitsNotCovered
    certain: int  # people whose value the release proves
    certain_rare: int  # those of them who lack the commonest value


def bit_level_fields(assessment: Assessment, values: Sequence[str]) -> dict[str, Any]:
    """The fields of a `BitLevel` that follow from its assessment, given the secret's values."""
    covered = assessment.covered
    return {
        "risk": assessment.risk,
        "risks": assessment.risks,
        "groups": assessment.groups,
        "headline": assessment.headline,
        "not_covered": BitsNotCovered(
            [value for value in values if all(group.value != value for group in covered)],
            min((group.share for group in covered if group.share), default=None),
        ),
    }


AnyLevel = TypeVar("AnyLevel", bound=Level | FormerLevel)


@dataclass(frozen=True, kw_only=True)
class Findings:
    """What every audit finds. A job's own class adds its figures, which become summary keys."""

    risk: Estimate | None
    caveats: Sequence[Caveat]
    levels: Sequence[Level] = ()

    @property
    def trusted(self) -> bool:
        """Whether a low risk may pass a gate."""
        return is_trusted(self.caveats)

    @property
    def warnings(self) -> list[str]:
        return [str(caveat) for caveat in by_weight(self.caveats)]


@dataclass(frozen=True, kw_only=True)
class AuditFindings:
    """The fields with which every audit's findings start."""

    risk: Estimate | None
    trusted: bool  # whether a low risk may pass a gate
    warnings: list[str]
    levels: Sequence[Any] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class BitFindings(AuditFindings):
    """The fields that the findings of `recover` and `reconstruct` share."""

    risks: dict[str, Estimate | None]  # in each view, the worst of all levels
    headline: Group | None  # of the riskiest level
    certain: int  # the most people whom any one level discloses for certain
    rare_value: str  # the secret's rarer value


def bit_findings_fields(levels: Sequence[BitLevel]) -> dict[str, Any]:
    """The fields of `BitFindings` that follow from its levels."""
    risks = {view: [level.risks[view] for level in levels] for view in levels[0].risks}
    return {
        "levels": levels,
        "risk": worst_risk(levels),
        "risks": {view: strongest_known(by_level) for view, by_level in risks.items()},
        "headline": riskiest(levels).headline,
        "trusted": all(level.trusted for level in levels),
        "certain": max(level.certain for level in levels),
    }


def riskiest(levels: Sequence[AnyLevel]) -> AnyLevel:
    return max(levels, key=lambda level: level.risk.estimate if level.risk else -1)


def spec_text(kind: str, level: float) -> str:
    """A level as a user would write it, such as `noise:2` or `none`."""
    return kind if kind == "none" else f"{kind}:{level:.12g}"


def worst_risk(levels: Sequence[AnyLevel]) -> Estimate | None:
    return strongest_known([level.risk for level in levels])


def split_specs(texts: Sequence[str]) -> list[str]:
    """One text for each defense, since a user may join several with commas or spaces."""
    return [part for text in texts for part in re.split(r"[,\s]+(?=[A-Za-z])", text.strip())]


def parse_specs(texts: Sequence[str], kinds: Collection[str]) -> list[Spec]:
    """Each level of texts such as `none`, `noise:1,2.5`, `round:1..100` or `subsample:10%`."""
    specs: list[Spec] = []
    for text in split_specs(texts):
        kind, _, levels = "".join(text.lower().split()).partition(":")
        if kind not in kinds:
            raise InputError(f"'{text}' is not a defense; the defenses are {', '.join(kinds)}")
        if kind == "none" and not levels.strip("0"):
            specs.append(Spec(kind))
            continue
        for item in levels.split(","):
            match = _RANGE_OR_NUMBER.fullmatch(item)
            if not match or kind == "none":
                raise InputError(
                    f"the defense '{text}' has no usable level; after the colon, write a number "
                    "of 0 or more (0.5), a list (1,2,5) or a range (1..100), in plain digits. The "
                    "defense 'none' takes no level."
                )
            numbers: Sequence[float] = (
                [float(match["only"])]
                if match["only"]
                else range(int(match["first"]), int(match["last"]) + 1)
            )
            if not numbers:
                raise InputError(f"the range in the defense '{text}' must rise, as in 1..100")
            if len(specs) + len(numbers) > MAX_LEVELS:
                raise InputError(f"the defenses have more levels than the limit of {MAX_LEVELS:,}")
            specs += [Spec(kind, float(number), item.endswith("%")) for number in numbers]
    return list(dict.fromkeys(specs))


def unconverged_warning(levels: str) -> str:
    return (
        f"An attack did not converge under {levels}: it was stopped while its guesses were still "
        "changing. The real risk there may be higher than reported, so it cannot pass."
    )


def largest_passing_epsilon(levels: Sequence[Any], limit: float) -> Any:
    """Of the levels that pass and have differential privacy, the one with the largest ε."""
    private = [level for level in passing(levels, limit) if getattr(level, "epsilon", None)]
    return max(private, key=lambda level: level.epsilon, default=None)


def passing(levels: Sequence[AnyLevel], limit: float) -> list[AnyLevel]:
    """The levels that would pass a gate, the cheapest first."""
    passed = (level for level in levels if verdict(level.risk, limit, level.trusted) == "pass")
    return sorted(passed, key=lambda level: level.cost_order())
