"""A level of a defense of counts, and the texts that name some."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakgauge.counts.defenses.mechanisms import MECHANISMS, CountEvidence, Exact, Integers, Reals
from leakgauge.errors import InputError
from leakgauge.levels import Spec, parse_specs, spec_text

KINDS = tuple(MECHANISMS)
LEAST_EPSILON, MOST_EPSILON = 0.001, 1_000
DEFAULT_DELTA = 1e-6


@dataclass(frozen=True)
class Guarantee:
    """The differential privacy of a whole release."""

    epsilon: float
    delta: float
    sensitivity: int  # the most counts that one person moves
    scale: float  # of the noise on each count
    ceiling: float  # on any test of one person: its true- less its false-positive rate


@dataclass(frozen=True)
class Defense:
    """`level` is the multiple rounded to, the noise's standard deviation, the rows sampled, the
    least count above 0 that is shown, or ε."""

    kind: str = "none"
    level: float = 0.0
    guarantee: Guarantee | None = field(default=None, compare=False)  # see `Accountant`

    def __str__(self) -> str:
        return spec_text(self.kind, self.level)

    @property
    def is_fixed_sample(self) -> bool:
        return MECHANISMS[self.kind].is_fixed_sample

    @property
    def figures(self) -> dict[str, Any]:
        """The fields of a `CountLevel` that state its guarantee."""
        return asdict(self.guarantee) if self.guarantee else {}

    def mechanism(self, rows: int) -> Exact:
        """For data of so many rows. The level 0 of any kind is no defense."""
        if MECHANISMS[self.kind].is_private:
            assert self.guarantee is not None, "the scale of the noise depends on the queries"
            return MECHANISMS[self.kind](self.guarantee.scale, rows)
        return (MECHANISMS[self.kind] if self.level else Exact)(self.level, rows)

    def draws_noise(self, rows: int) -> bool:
        """Whether each count gets an error of its own, which another draw would change."""
        return not (self.mechanism(rows).is_deterministic or self.is_fixed_sample)

    def random(self, *seed: int) -> np.random.Generator:
        """Draws that do not depend on which other levels a sweep has."""
        return np.random.default_rng([zlib.crc32(str(self).encode()), *seed])

    def publish(self, counts: Integers, rows: int, random: np.random.Generator) -> Reals:
        """The numbers released. For a fixed sample, `counts` are those within the sample."""
        return self.mechanism(rows).publish(counts, random)

    def sample(self, rows: int, random: np.random.Generator) -> NDArray[np.bool_]:
        """The rows that all counts are taken over."""
        return random.permutation(rows) < (self.level if self.is_fixed_sample else rows)

    def hidden_ones(self, seen_rate: float, rows: int) -> float:
        """The share of ones among the users who add nothing to any count."""
        if not self.is_fixed_sample:
            return 0.0
        share = self.level / rows
        rate = min(1.0, seen_rate / share)
        return rate * (1 - share) / max(1 - rate * share, 1e-12)

    def read(self, published: Reals, sizes: Integers, rows: int) -> CountEvidence:
        """What the published numbers say of the true counts, or of those within a fixed sample."""
        return self.mechanism(rows).read(published, sizes)


def base_rate(ones: float, pushes: float) -> float:
    """The share of ones that counts imply, kept off 0 and 1."""
    return float((np.clip(ones, 0, pushes) + 0.5) / (pushes + 1))


def common_rate(chances: Reals, priors: Reals | None, rate: float) -> float:
    """The next rate in expectation maximisation, where people's log-odds may differ from it."""
    from scipy.special import expit, logit

    found = base_rate(chances.sum(), len(chances))
    if priors is None:
        return found
    expected = base_rate(expit(logit(rate) + priors).sum(), len(chances))
    return float(expit(logit(rate) + logit(found) - logit(expected)))


def parse_defenses(texts: Sequence[str]) -> list[Spec]:
    """The levels that the texts name, checked as far as can be without the data."""
    specs = parse_specs(texts, KINDS)
    for spec in specs:
        text = spec_text(spec.kind, spec.level) + "%" * spec.is_percent
        mechanism = MECHANISMS[spec.kind]
        is_sample = mechanism.samples_rows
        if spec.is_percent and not is_sample:
            raise InputError(f"the defense {text} is impossible: only a subsample takes a share")
        if mechanism.has_whole_levels and not spec.is_percent and not spec.level.is_integer():
            hint = ", or a share such as 10%" if is_sample else ""
            raise InputError(f"the defense {text} is impossible: give a whole number{hint}")
        if is_sample and (not spec.level or (spec.is_percent and spec.level > 100)):
            raise InputError(f"the defense {text} is impossible: sample from one row to all")
        if mechanism.is_private and not LEAST_EPSILON <= spec.level <= MOST_EPSILON:
            raise InputError(
                f"the defense {text} is impossible: its level is ε, which must be from "
                f"{LEAST_EPSILON} to {MOST_EPSILON:,}"
            )
    return specs


def has_fixed_sample(texts: Sequence[str]) -> bool:
    return any(MECHANISMS[spec.kind].is_fixed_sample for spec in parse_defenses(texts))


def privacy_rules(delta: float) -> dict[str, bool]:
    """What --delta must meet, by the message for when it does not."""
    return {"--delta must be from 1e-30 to 0.1, such as 1e-6": 1e-30 <= delta <= 0.1}


def release_rules(defense: Sequence[str], max_risk: float | None) -> dict[str, bool]:
    """What --write-release needs, by the message for when it is lacking."""
    return {
        "--write-release needs --max-risk, since only a level that passes is written": (
            max_risk is not None
        ),
        "--write-release cannot write subsample-fixed, since the risk depends on who is in the "
        "sample; draw the sample yourself, and audit that": not has_fixed_sample(defense),
    }


def defenses_for(texts: Sequence[str], rows: int, whole_rows: bool = True) -> list[Defense]:
    """The defenses that the texts name, for data of so many rows.

    A sample that we draw has whole rows. One that a holder drew keeps its share, and so its scale.
    """
    defenses = []
    for spec in parse_defenses(texts):
        level = spec.level * rows / 100 if spec.is_percent else spec.level
        if spec.is_percent and whole_rows:
            level = max(1, round(level))
        defenses.append(Defense(spec.kind, float(level)))
        if MECHANISMS[spec.kind].samples_rows and level > rows:
            raise InputError(f"the defense {defenses[-1]} is impossible: there are {rows:,} rows")
    return list(dict.fromkeys(defenses))
