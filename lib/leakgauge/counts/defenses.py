"""A defense of counts at one level, and reading such defenses from specs like `noise:1,2`."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cache
from typing import Any

import numpy as np

from leakgauge.arrays import Flags, Integers, Reals
from leakgauge.counts.mechanisms import (
    MECHANISMS,
    CountEvidence,
    Exact,
    Guarantee,
    Noise,
)
from leakgauge.errors import InputError
from leakgauge.levels import MAX_LEVELS, Level, Spec, parse_specs, spec_text, split_specs
from leakgauge.sentences import counted

KINDS = tuple(kind for kind in MECHANISMS if kind != "released")  # that a user can name
SEARCHED_KINDS = tuple(kind for kind in KINDS if kind not in ("none", "subsample-fixed"))
EXAMPLE_SPECS = ", ".join(  # for --help
    f"{kind}:{MECHANISMS[kind].example}".removesuffix(":") for kind in KINDS
)
LEAST_EPSILON, MOST_EPSILON = 0.001, 1_000


@dataclass(frozen=True)
class Defense:
    """One kind of defense at one level.

    The level is the multiple for `round`, the standard deviation for `noise`, the number of rows
    for a subsample, the smallest count above 0 that `suppress` shows, and ε for `laplace` and
    `gaussian`. In the methods, `rows` is the number of people in the data.
    """

    kind: str = "none"
    level: float = 0.0
    guarantee: Guarantee | None = field(default=None, compare=False)  # see `calibrated`
    step: int = field(default=1, compare=False)  # the most that one person adds to one count

    @classmethod
    def of(cls, level: Level) -> Defense:
        return cls(level.defense, level.level)

    def __str__(self) -> str:
        return spec_text(self.kind, self.level)

    @property
    def is_fixed_sample(self) -> bool:
        return MECHANISMS[self.kind].is_fixed_sample

    @property
    def draws_noise(self) -> bool:
        """Whether each count gets an error of its own, which another draw would change."""
        is_random = bool(self.level) and not MECHANISMS[self.kind].is_deterministic
        return is_random and not self.is_fixed_sample

    @property
    def adds_noise(self) -> bool:
        """Whether it adds a random number to each count, even to a count of nobody."""
        return bool(self.level) and issubclass(MECHANISMS[self.kind], Noise)

    @property
    def is_slight(self) -> bool:
        """Whether it adds so little noise that it hides nobody whom the exact counts disclose."""
        scale = self.guarantee.scale if self.guarantee else self.level
        mechanism = MECHANISMS[self.kind]
        return issubclass(mechanism, Noise) and 0 < scale <= mechanism.slight_scale * self.step

    @property
    def guarantee_fields(self) -> dict[str, Any]:
        """The figures of a level that state its guarantee. They are None if it has none."""
        if self.guarantee is None:
            return {figure.name: None for figure in fields(Guarantee)}
        return asdict(self.guarantee)

    def calibrated(self, counts: int, delta: float, step: int = 1) -> Defense:
        """The defense with any guarantee, if one person can change so many counts by `step`."""
        if not self.level:
            return self
        return replace(self, guarantee=_guarantee(self, max(1, counts), step, delta), step=step)

    def mechanism(self, rows: int) -> Exact:
        """The code that applies this defense. The level 0 of any kind means no defense."""
        if MECHANISMS[self.kind].is_private:
            assert self.guarantee is not None, "`calibrated` must first set the noise's scale"
            return MECHANISMS[self.kind](self.guarantee.scale, rows)
        return (MECHANISMS[self.kind] if self.level else Exact)(self.level, rows)

    def random(self, *seed: int) -> np.random.Generator:
        """A generator for this level, whose draws do not depend on which other levels are run."""
        return np.random.default_rng([zlib.crc32(str(self).encode()), *seed])

    def publish(self, counts: Integers, rows: int, random: np.random.Generator) -> Reals:
        """The numbers released. For a fixed sample, `counts` are those within the sample."""
        return self.mechanism(rows).publish(counts, random)

    def sample(self, rows: int, random: np.random.Generator) -> Flags:
        """Which rows the counts are taken over: a random choice for a fixed sample, or else all."""
        return random.permutation(rows) < (self.level if self.is_fixed_sample else rows)

    def read(self, published: Reals, sizes: Integers, rows: int) -> CountEvidence:
        """What the published numbers say of the true counts, or of those within a fixed sample."""
        return self.mechanism(rows).read(published, sizes)


@cache
def _guarantee(defense: Defense, counts: int, step: int, delta: float) -> Guarantee | None:
    """It is cached, because OpenDP has to search for the scale that gives an ε."""
    return MECHANISMS[defense.kind].guarantee(defense.level, counts, step, delta)


def base_rate(ones: float, total: float) -> float:
    """The share of ones, kept away from 0 and 1 so that its log-odds are finite."""
    return float((np.clip(ones, 0, total) + 0.5) / (total + 1))


def searched_kinds(texts: Sequence[str]) -> list[str]:
    """The kinds that the texts name without a level, which is then searched for."""
    named = (text.lower().rstrip(",") for text in split_specs(texts))
    return [kind for kind in dict.fromkeys(named) if kind in SEARCHED_KINDS]


def parse_defenses(texts: Sequence[str]) -> list[Spec]:
    """The levels that the texts name, checked as far as can be without the data."""
    specs = parse_specs([text for text in split_specs(texts) if not searched_kinds([text])], KINDS)
    for spec in specs:
        text = spec_text(spec.kind, spec.level) + ("%" if spec.is_percent else "")
        mechanism = MECHANISMS[spec.kind]
        is_sample = mechanism.samples_rows
        if spec.is_percent and not is_sample:
            raise InputError(f"the defense {text} is impossible: only a subsample takes a share")
        if mechanism.has_whole_levels and not spec.is_percent and not spec.level.is_integer():
            hint = ", or a share such as 10%" if is_sample else ""
            raise InputError(f"the defense {text} is impossible: give a whole number{hint}")
        if is_sample and (not spec.level or (spec.is_percent and spec.level > 100)):
            raise InputError(
                f"the defense {text} is impossible: a sample has at least one row, and at most all"
            )
        if mechanism.is_private and not LEAST_EPSILON <= spec.level <= MOST_EPSILON:
            raise InputError(
                f"the defense {text} is impossible: its level is ε, which must be from "
                f"{LEAST_EPSILON} to {MOST_EPSILON:,}"
            )
    return specs


def has_fixed_sample(texts: Sequence[str]) -> bool:
    return any(MECHANISMS[spec.kind].is_fixed_sample for spec in parse_defenses(texts))


def defenses_for(
    texts: Sequence[str], rows: int, whole_rows: bool = True, most_levels: int = MAX_LEVELS
) -> list[Defense]:
    """The defenses that the texts name, for data of so many rows.

    A percentage becomes a number of rows. That is rounded for a sample which we draw. For one that
    was drawn already, `whole_rows=False` keeps the exact share by which its counts were scaled.
    """
    defenses = []
    for spec in parse_defenses(texts):
        level = spec.level * rows / 100 if spec.is_percent else spec.level
        if spec.is_percent and whole_rows:
            level = max(1, round(level))
        defenses.append(Defense(spec.kind, float(level)))
        if MECHANISMS[spec.kind].samples_rows and level > rows:
            raise InputError(
                f"the defense {defenses[-1]} is impossible: the data has only "
                f"{counted(rows, 'row')} to sample from"
            )
    if len(defenses := list(dict.fromkeys(defenses))) > most_levels:
        raise InputError(f"{len(defenses):,} levels of defense are past the limit of {most_levels}")
    return defenses
