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
from leakgauge.runs.hashing import chances

Numbers = NDArray[np.float64]

QUANTILES = (0.01, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
LEAST_BEYOND = 20  # sampled people past a cut other than the median, so that it shows no extreme
SAMPLED_ROWS = 10_000  # of an attribute, from which its scale is taken
LEAST_NUMERIC_SHARE = 0.5  # of those rows; the rest may be marks such as "unknown"
LEAST_DISTINCT = 3
FEW_NUMBERS = 20  # up to which the attack on the categories serves for their order as well

_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,2})?$"
# What only a decimal comma explains, and what only a decimal point does.
_BY_COMMA = r",(\d{1,2}|\d{4,})$|\.\d{3}[.,]|^-?0,"
_BY_POINT = r"\.(\d{1,2}|\d{4,})$|,\d{3}[.,]|^-?0\."


@dataclass(frozen=True, eq=False)
class Scale:
    """A number's rank is the share of people below it. Cuts at the quantiles part it into bands."""

    sample: Numbers  # ascending
    decimal_comma: bool = False  # as in 1.234,5

    @property
    def cuts(self) -> Numbers:
        """The largest number of each band but the last."""
        below_top = self.sample[self.sample < self.sample[-1]][-1]
        shares = [
            q for q in QUANTILES if q == 0.5 or min(q, 1 - q) * len(self.sample) >= LEAST_BEYOND
        ]
        return np.unique(np.minimum(np.quantile(self.sample, shares, method="lower"), below_top))

    @property
    def middles(self) -> Numbers:
        """The rank of each band's middle."""
        ends = np.append(np.searchsorted(self.sample, self.cuts, "right"), len(self.sample))
        return np.asarray((ends - np.diff(ends, prepend=0) / 2) / len(self.sample))

    @property
    def knots(self) -> Floats:
        """The rank that each band stands for in `blend`."""
        return np.array([0, *self.middles[1:-1], 1], np.float32)

    @property
    def is_above(self) -> NDArray[np.bool_]:
        """Bands by cuts."""
        return np.tri(len(self.cuts) + 1, len(self.cuts), -1, bool)

    @property
    def sides(self) -> list[str]:
        return [f"{side} {cut:.12g}" for side in ("above", "at most") for cut in self.cuts]

    @property
    def deciding_side(self) -> str | None:
        """The most even cut of many numbers, where guessing the exact one would show too little."""
        below = np.searchsorted(self.sample, self.cuts, "right") / len(self.sample)
        is_many = len(np.unique(self.sample)) > FEW_NUMBERS
        return self.sides[int(np.abs(below - 0.5).argmin())] if is_many else None

    def ranks(self, numbers: Numbers) -> Floats:
        ends = sum(np.searchsorted(self.sample, numbers, side) for side in ("left", "right"))
        return np.where(np.isnan(numbers), np.nan, ends / len(self.sample) / 2).astype(np.float32)

    def numbers(self, ranks: NDArray[Any]) -> Numbers:
        places = (ranks * len(self.sample)).astype(int)
        return np.asarray(self.sample[places.clip(0, len(self.sample) - 1)])

    def bands(self, numbers: Numbers) -> NDArray[np.bool_]:
        """People by bands. One without a number is in none."""
        places = np.where(np.isnan(numbers), -1, np.searchsorted(self.cuts, numbers))
        return np.asarray(places[:, None] == np.arange(len(self.cuts) + 1))

    def blend(self, numbers: Numbers) -> Floats:
        """As `bands`, but shared between two, so that the mean of their knots is the rank."""
        ranks, knots = self.ranks(numbers), self.knots
        shares = [np.interp(ranks, knots, one) for one in np.eye(len(knots))]
        return np.nan_to_num(np.column_stack(shares)).astype(np.float32)


def _bare(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    """Without signs of currency and spaces, and with any kind of minus as a plain one."""
    bare = pc.replace_substring_regex(texts, r"[\p{Sc}%'\s\p{Zs}]", "")
    return pc.replace_substring_regex(bare, r"^\x{2212}(.*)$|^\((.*)\)$|^(.*)-$", r"-\1\2\3")


def parse_numbers(texts: pa.ChunkedArray, decimal_comma: bool = False) -> Numbers:
    """NaN for any other text."""
    grouping = r"\.(\d{3})" if decimal_comma else r",(\d{3})"
    plain = pc.replace_substring(
        pc.replace_substring_regex(_bare(texts), grouping, r"\1"), ",", "."
    )
    numbers = pc.if_else(pc.match_substring_regex(plain, _NUMBER), plain, None).cast(pa.float64())
    found = numbers.fill_null(np.nan).to_numpy()
    return np.where(np.abs(found) < 1e100, found, np.nan)


def numbers_of(rows: pa.Table, span: range, scale: Scale) -> Numbers:
    """Each user's number in the rows of one attribute: the mean of several, or NaN."""
    numbers = parse_numbers(rows["value"], scale.decimal_comma)
    is_number = ~np.isnan(numbers)
    users = rows["id"].to_numpy()[is_number] - span.start
    sums, counts = (np.bincount(users, own, len(span)) for own in (numbers[is_number], None))
    return np.where(counts > 0, sums / np.maximum(counts, 1), np.nan)


def sample_values(
    engine: Engine, tables: Pieces[pa.Table], names: Sequence[str], seed: int
) -> dict[str, pa.ChunkedArray]:
    """The values in a seeded sample of each named attribute's rows."""
    order = [("draw", "ascending"), ("value", "ascending")]

    def lowest(*parts: dict[str, pa.Table]) -> dict[str, pa.Table]:
        joined = {name: pa.concat_tables(part[name] for part in parts) for name in names}
        return {
            n: own.take(pc.sort_indices(own, order)[:SAMPLED_ROWS]) for n, own in joined.items()
        }

    def sample(rows: pa.Table) -> dict[str, pa.Table]:
        draws = chances(seed, "scale", rows["id"].to_numpy())
        drawn = pa.table({"value": rows["value"], "draw": draws})
        places = places_among(rows["attribute"], names)
        return lowest({name: drawn.filter(places == at) for at, name in enumerate(names)})

    return {name: own["value"] for name, own in engine.reduce(sample, lowest, tables).items()}


def scale_of(sample: pa.ChunkedArray) -> Scale | None:
    """None, unless the values are numbers. Where nothing tells, the decimal mark is a point."""
    bare = _bare(sample)
    by_comma, by_point = (
        len(bare.filter(pc.match_substring_regex(bare, sign))) for sign in (_BY_COMMA, _BY_POINT)
    )
    decimal_comma = by_comma > by_point
    parsed = parse_numbers(sample, decimal_comma)
    numbers = np.sort(parsed[~np.isnan(parsed)])
    is_number = len(numbers) >= LEAST_NUMERIC_SHARE * len(parsed)
    is_number &= len(set(numbers)) >= LEAST_DISTINCT
    return Scale(numbers, decimal_comma) if is_number else None


def places_among(texts: pa.ChunkedArray, known: Sequence[str] | pa.Array) -> NDArray[np.int32]:
    """-1 for a text that is not known."""
    return np.asarray(pc.index_in(texts, pa.array(known, pa.string())).fill_null(-1).to_numpy())
