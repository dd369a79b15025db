"""Attributes that are numbers, such as age: telling them from others, and putting them in order."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute as pc

from leakgauge.engines.engine import Engine, Pieces
from leakgauge.graph.chunks import Floats
from leakgauge.runs.hashing import seeded_draws

Numbers = NDArray[np.float64]

QUANTILES = (0.01, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
# A cut other than the median needs so many sampled people on each side, or the report's list of
# cuts could give away someone's extreme number.
MIN_BEYOND_CUT = 20
SAMPLED_ROWS = 10_000  # of an attribute, from which its scale is taken
MIN_NUMERIC_SHARE = 0.5  # of those rows must be numbers; the rest may be texts such as "unknown"
MIN_DISTINCT = 3
FEW_NUMBERS = 20  # up to so many distinct numbers, the attack on exact values serves for bands too

_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,2})?$"
# Texts that make sense only with a decimal comma, and those that do only with a decimal point.
_BY_COMMA = r",(\d{1,2}|\d{4,})$|\.\d{3}[.,]|^-?0,"
_BY_POINT = r"\.(\d{1,2}|\d{4,})$|,\d{3}[.,]|^-?0\."


@dataclass(frozen=True, eq=False)
class Scale:
    """The order of an attribute's numbers, taken from a sample of them.

    A number's *rank* is the share of people below it, from 0 to 1. The *cuts* are numbers at
    certain quantiles, and they divide all numbers into *bands*.
    """

    sample: Numbers  # ascending
    decimal_comma: bool = False  # as in 1.234,5

    @property
    def cuts(self) -> Numbers:
        """The largest number of each band but the last."""
        below_top = self.sample[self.sample < self.sample[-1]][-1]
        shares = [
            q for q in QUANTILES if q == 0.5 or min(q, 1 - q) * len(self.sample) >= MIN_BEYOND_CUT
        ]
        return np.unique(np.minimum(np.quantile(self.sample, shares, method="lower"), below_top))

    @property
    def middles(self) -> Numbers:
        """The rank of each band's middle."""
        ends = np.append(np.searchsorted(self.sample, self.cuts, "right"), len(self.sample))
        return np.asarray((ends - np.diff(ends, prepend=0) / 2) / len(self.sample))

    @property
    def knots(self) -> Floats:
        """The rank that each band stands for in `blend`: its middle, or 0 and 1 at the ends."""
        return np.array([0, *self.middles[1:-1], 1], np.float32)

    @property
    def is_above(self) -> NDArray[np.bool_]:
        """Bands by cuts: whether the band lies above the cut."""
        return np.tri(len(self.cuts) + 1, len(self.cuts), -1, bool)

    @property
    def sides(self) -> list[str]:
        """The names of the groups that the cuts make, such as `above 40` and `at most 40`."""
        return [f"{side} {cut:.12g}" for side in ("above", "at most") for cut in self.cuts]

    @property
    def deciding_side(self) -> str | None:
        """The side of the most even cut, which a pass must cover if there are many numbers.

        Among many numbers the exact one is seldom guessed, so that alone would show too little.
        """
        below = np.searchsorted(self.sample, self.cuts, "right") / len(self.sample)
        is_many = len(np.unique(self.sample)) > FEW_NUMBERS
        return self.sides[int(np.abs(below - 0.5).argmin())] if is_many else None

    def ranks(self, numbers: Numbers) -> Floats:
        """The rank of each number, counting half of the people who have just that number."""
        ends = sum(np.searchsorted(self.sample, numbers, side) for side in ("left", "right"))
        return np.where(np.isnan(numbers), np.nan, ends / len(self.sample) / 2).astype(np.float32)

    def numbers(self, ranks: NDArray[Any]) -> Numbers:
        """The number at each rank."""
        positions = (ranks * len(self.sample)).astype(int)
        return np.asarray(self.sample[positions.clip(0, len(self.sample) - 1)])

    def bands(self, numbers: Numbers) -> NDArray[np.bool_]:
        """People by bands: whether the person's number lies in it. NaN lies in none."""
        positions = np.where(np.isnan(numbers), -1, np.searchsorted(self.cuts, numbers))
        return np.asarray(positions[:, None] == np.arange(len(self.cuts) + 1))

    def blend(self, numbers: Numbers) -> Floats:
        """As `bands`, but each person is shared between two neighbouring bands.

        The shares are such that the weighted mean of the bands' `knots` is the person's rank.
        """
        ranks, knots = self.ranks(numbers), self.knots
        shares = [np.interp(ranks, knots, one) for one in np.eye(len(knots))]
        return np.nan_to_num(np.column_stack(shares)).astype(np.float32)


def _without_units(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    """Take out signs of currency and percent, and spaces. Make any kind of minus a plain one."""
    bare = pc.replace_substring_regex(texts, r"[\p{Sc}%'\s\p{Zs}]", "")
    return pc.replace_substring_regex(bare, r"^\x{2212}(.*)$|^\((.*)\)$|^(.*)-$", r"-\1\2\3")


def parse_numbers(texts: pa.ChunkedArray, decimal_comma: bool = False) -> Numbers:
    """Read numbers as people type them. Any other text gives NaN."""
    grouping = r"\.(\d{3})" if decimal_comma else r",(\d{3})"
    plain = pc.replace_substring(
        pc.replace_substring_regex(_without_units(texts), grouping, r"\1"), ",", "."
    )
    numbers = pc.if_else(pc.match_substring_regex(plain, _NUMBER), plain, None).cast(pa.float64())
    found = numbers.fill_null(np.nan).to_numpy()
    return np.where(np.abs(found) < 1e100, found, np.nan)


def numbers_of(rows: pa.Table, span: range, scale: Scale) -> Numbers:
    """Each user's number in the rows of one attribute: the mean of several, or NaN."""
    numbers = parse_numbers(rows["value"], scale.decimal_comma)
    is_number = ~np.isnan(numbers)
    users = rows["id"].to_numpy()[is_number] - span.start
    sums, counts = (
        np.bincount(users, weights, len(span)) for weights in (numbers[is_number], None)
    )
    return np.where(counts > 0, sums / np.maximum(counts, 1), np.nan)


def sample_values(
    engine: Engine, tables: Pieces[pa.Table], names: Sequence[str], seed: int
) -> dict[str, pa.ChunkedArray]:
    """The values in a seeded sample of each named attribute's rows."""
    order = [("draw", "ascending"), ("value", "ascending")]

    def lowest_draws(*parts: dict[str, pa.Table]) -> dict[str, pa.Table]:
        joined = {name: pa.concat_tables(part[name] for part in parts) for name in names}
        return {
            name: drawn.take(pc.sort_indices(drawn, order)[:SAMPLED_ROWS])
            for name, drawn in joined.items()
        }

    def sample(rows: pa.Table) -> dict[str, pa.Table]:
        draws = seeded_draws(seed, "scale", rows["id"].to_numpy())
        drawn = pa.table({"value": rows["value"], "draw": draws})
        positions = positions_among(rows["attribute"], names)
        return lowest_draws(
            {name: drawn.filter(positions == index) for index, name in enumerate(names)}
        )

    return {
        name: drawn["value"] for name, drawn in engine.reduce(sample, lowest_draws, tables).items()
    }


def scale_of(sample: pa.ChunkedArray, decimal: str | None = None) -> Scale | None:
    """The scale of sampled values, or None if they are not numbers.

    Unless `decimal` names it, the mark is a point, or a comma if more of the values show that.
    """
    bare = _without_units(sample)
    by_comma, by_point = (
        len(bare.filter(pc.match_substring_regex(bare, sign))) for sign in (_BY_COMMA, _BY_POINT)
    )
    decimal_comma = decimal == "comma" if decimal else by_comma > by_point
    parsed = parse_numbers(sample, decimal_comma)
    numbers = np.sort(parsed[~np.isnan(parsed)])
    is_number = len(numbers) >= MIN_NUMERIC_SHARE * len(parsed)
    is_number &= len(set(numbers)) >= MIN_DISTINCT
    return Scale(numbers, decimal_comma) if is_number else None


def positions_among(texts: pa.ChunkedArray, known: Sequence[str] | pa.Array) -> NDArray[np.int32]:
    """The position of each text among the known ones, or -1 if it is not among them."""
    return np.asarray(pc.index_in(texts, pa.array(known, pa.string())).fill_null(-1).to_numpy())
