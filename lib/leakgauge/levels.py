"""The findings that all audits share, and the levels of defenses that an audit can try.

A level is one defense at one strength, such as `noise:2`, and that text is its spec. An audit that
tries several levels gives each a risk of its own, and reports the worst.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from leakgauge.caveats import Caveat, by_weight, is_trusted
from leakgauge.errors import InputError
from leakgauge.statistics import Estimate, Verdict, verdict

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
    argument: str = ""  # what follows the colon in its spec, if that is no number
    breaks_rule: bool = False  # it fails a gate whatever its risk
    decides: bool = True  # whether the verdict of the whole audit rests on it

    def __getattr__(self, name: str) -> Any:
        figures = vars(self).get("figures", {})  # which a level lacks while it is being copied
        if name not in figures:
            raise AttributeError(f"this level has no figure {name!r}")
        return figures[name]

    @property
    def spec(self) -> str:
        return spec_text(self.defense, self.argument or self.level)

    @property
    def trusted(self) -> bool:
        """Whether a low risk may pass a gate."""
        return self.risk is not None and is_trusted(self.caveats)

    def verdict(self, limit: float, views: Collection[str] = ()) -> Verdict:
        return "fail" if self.breaks_rule else verdict(self.risk, limit, self.trusted, views)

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


def deciding(levels: Sequence[Level]) -> list[Level]:
    return [level for level in levels if level.decides]


def riskiest(levels: Sequence[Level]) -> Level:
    return max(levels, key=lambda level: level.risk.estimate if level.risk else -1)


def spec_text(kind: str, level: float | str) -> str:
    """A level as a user would write it, such as `noise:2` or `none`."""
    if isinstance(level, str):
        return f"{kind}:{level}"
    return kind if kind in ("none", "released") else f"{kind}:{level:.12g}"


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


def largest_passing_epsilon(levels: Sequence[Level], limit: float) -> Level | None:
    """Of the levels that pass and have differential privacy, the one with the largest ε."""
    private = [level for level in passing(levels, limit) if level.figures.get("epsilon")]
    return max(private, key=lambda level: level.epsilon, default=None)


def passing(levels: Sequence[Level], limit: float) -> list[Level]:
    """The levels that would pass a gate, the cheapest first."""
    passed = (level for level in levels if level.verdict(limit) == "pass")
    return sorted(passed, key=Level.cost_order)
