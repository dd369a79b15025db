"""The defenses of a count: how each publishes it, and what an attacker can read from the result."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakgauge.errors import InputError
from leakgauge.levels import Spec, parse_specs, spec_text

Reals = NDArray[np.floating[Any]]
Integers = NDArray[np.integer[Any]]

KINDS = ("none", "round", "noise", "subsample", "subsample-fixed")
SLACK = 1e-6  # by which a published number may miss the one that it stands for


@dataclass(frozen=True)
class Defense:
    """`level` is the multiple rounded to, the noise's standard deviation, or the rows sampled."""

    kind: str = "none"
    level: float = 0.0

    def __str__(self) -> str:
        return spec_text(self.kind, self.level)

    @property
    def is_fixed_sample(self) -> bool:
        return self.kind == "subsample-fixed"

    def random(self, *seed: int) -> np.random.Generator:
        """Draws that do not depend on which other levels a sweep has."""
        return np.random.default_rng([zlib.crc32(str(self).encode()), *seed])

    def publish(self, counts: Integers, rows: int, random: np.random.Generator) -> Reals:
        """The numbers released. For a fixed sample, `counts` are those within the sample."""
        if self.kind == "round" and self.level:
            return np.floor(counts / self.level + 0.5) * self.level
        if self.kind == "noise":
            return counts + self.level * random.standard_normal(len(counts))
        if self.kind == "subsample":
            counts = random.hypergeometric(counts, rows - counts, int(self.level))
        return counts * (rows / self.level if self.kind.startswith("subsample") else 1.0)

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

    def read(self, published: Reals, sizes: Integers, rows: int) -> Evidence:
        """What the published numbers say of the true counts, or of those within a fixed sample."""
        mean, variance = published, np.zeros(len(published))
        low, high = np.zeros(len(published)), sizes.astype(float)
        kind = self.kind if self.level else "none"
        if kind == "noise":
            variance += self.level**2
        elif kind == "subsample" and self.level < rows:
            low = np.rint(published * self.level / rows)
            high = np.minimum(high, rows - np.maximum(self.level - low, 0))
            typical = (published + sizes * published.sum() / sizes.sum()) / 2
            typical = np.clip(typical, 0.5, rows - 0.5)
            variance = typical * (rows - typical) / (rows - 1) * (rows / self.level - 1)
        else:
            if kind == "round":
                centre, reach = np.rint(published / self.level) * self.level, self.level / 2
            else:
                scale = self.level / rows if kind == "subsample-fixed" else 1.0
                centre, reach = np.rint(published * scale), 0.5
            low = np.maximum(low, np.ceil(centre - reach))
            high = np.minimum(high, np.ceil(centre + reach) - 1)
            mean, variance = (low + high) / 2, ((high - low + 1) ** 2 - 1) / 12
            kind = "interval"
        return Evidence(
            kind, self.level, rows, low.astype(np.int64), high.astype(np.int64), mean, variance
        )


@dataclass(frozen=True, eq=False)
class Evidence:
    """For each true count: limits that surely hold, and a normal curve that is close."""

    kind: str  # noise, subsample, or interval: all counts within the limits are equally likely
    level: float
    rows: int
    low: NDArray[np.int64]
    high: NDArray[np.int64]
    mean: Reals
    variance: Reals

    def log_likelihood(self, queries: Integers, counts: Integers) -> Reals:
        """Of what each query published, for true counts within its limits."""
        from scipy.special import gammaln

        if self.kind == "noise":
            return -0.5 * ((counts - self.mean[queries]) / self.level) ** 2
        if self.kind == "subsample":  # hypergeometric, less what does not depend on the count
            seen, zeros = self.low[queries], self.rows - counts
            ways: Reals = gammaln(counts + 1) - gammaln(counts - seen + 1)
            ways += gammaln(zeros + 1) - gammaln(zeros - (self.level - seen) + 1)
            return ways
        return np.zeros(len(counts))


def base_rate(ones: float, pushes: float) -> float:
    """The share of ones that counts imply, kept off 0 and 1."""
    return float((np.clip(ones, 0, pushes) + 0.5) / (pushes + 1))


def parse_defenses(texts: Sequence[str]) -> list[Spec]:
    """The levels that the texts name, checked as far as can be without the data."""
    specs = parse_specs(texts, KINDS)
    for spec in specs:
        text = spec_text(spec.kind, spec.level) + "%" * spec.is_percent
        is_sample = spec.kind.startswith("subsample")
        if spec.is_percent and not is_sample:
            raise InputError(f"the defense {text} is impossible: only a subsample takes a share")
        if spec.kind != "noise" and not spec.is_percent and not spec.level.is_integer():
            hint = ", or a share such as 10%" if is_sample else ""
            raise InputError(f"the defense {text} is impossible: give a whole number{hint}")
        if is_sample and (not spec.level or (spec.is_percent and spec.level > 100)):
            raise InputError(f"the defense {text} is impossible: sample from one row to all")
    return specs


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
        if spec.kind.startswith("subsample") and level > rows:
            raise InputError(f"the defense {defenses[-1]} is impossible: there are {rows:,} rows")
    return list(dict.fromkeys(defenses))
