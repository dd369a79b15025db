"""A hierarchy of round ranges, for an ordered key that has no file."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from decimal import Decimal, localcontext
from math import floor

import pandas as pd

from leakgauge.errors import InputError
from leakgauge.microdata.cells import SUPPRESSED
from leakgauge.tables.schema import quoted

ROUND_WIDTHS = (1, 5, 10, 20)  # times any power of 100, so that each divides the next
SHORT_SCALE = 20  # whole numbers that span less go in ranges of 2, 4, 8 and 16, from the lowest
MONTHS = (1, 3, 12, 60, 120, 240, 1200)  # the widths of ranges of dates
# A level is kept only if it has at most this share of the previous one's ranges.
MAX_RANGES_LEFT = 0.8
MAX_LEVELS = 8
EXACT_DIGITS = 300  # enough for any number of the form below

_NUMBER = r"[+-]?[0-9]{1,30}(\.[0-9]{1,30})?(e[+-]?[0-9][0-9]?)?"
_DATE = r"[0-9]{4}-(0[1-9]|1[0-2])-[0-3][0-9]([T ][0-9:.]+)?"


def range_paths(heading: str, values: Sequence[str]) -> pd.DataFrame:
    """Each value's ranges from fine to coarse, for `Hierarchy.of`.

    The values are numbers, or dates written as 2024-01-31.
    """
    texts = pd.Series(values, dtype=object)
    is_number = texts.str.fullmatch(_NUMBER)
    is_date = texts.str.fullmatch(_DATE)
    if not values:
        return pd.DataFrame({0: texts})
    if is_number.all():
        ordered = sorted(values, key=lambda text: (Decimal(text), text))
        with localcontext(prec=EXACT_DIGITS):
            candidate_levels = list(_number_ranges(ordered))
    elif is_date.all():
        ordered = sorted(values)
        candidate_levels = list(_date_ranges(ordered))
    else:
        unreadable = sorted(texts[~(is_date if is_date.sum() > is_number.sum() else is_number)])
        raise InputError(
            f"--ordered {heading!r} has no hierarchy, so it must hold plain numbers, or dates such "
            f"as 2024-01-31, but it has {quoted(unreadable, most=5)}. Name texts that mean no "
            "answer with --missing, or give the key a file in --hierarchies, or leave it out of "
            "--ordered."
        )
    levels, count = [], len(ordered)
    for labels in candidate_levels:
        if 1 < (ranges := len(set(labels))) <= MAX_RANGES_LEFT * count:
            levels.append(labels)
            count = ranges
    columns = [ordered, *levels[-MAX_LEVELS:], [SUPPRESSED] * len(ordered)]
    return pd.DataFrame(dict(enumerate(columns)))


def _number_ranges(ordered: Sequence[str]) -> Iterator[list[str]]:
    """Each value's range, at one width after another.

    A range is written `20 to 24`, because a spreadsheet could take one with a dash for a date.
    """
    numbers = [Decimal(text) for text in ordered]
    span = numbers[-1] - numbers[0]
    is_whole = all(number == floor(number) for number in numbers)
    # Codes such as 01234 keep their width.
    digits = max((len(text) for text in ordered if text[0] == "0" and text.isdigit()), default=0)

    def label(low: Decimal, width: Decimal) -> str:
        if is_whole:
            return f"{int(low):0{digits}} to {int(low + width) - 1:0{digits}}"
        return f"{low.normalize():f} to under {(low + width).normalize():f}"

    if is_whole and span < SHORT_SCALE:
        origin = numbers[0]
        widths = [Decimal(2**power) for power in range(1, 5)]
    else:
        origin, top = Decimal(0), span.adjusted() // 2
        powers = range(max(top - 5, 0) if is_whole else top - 5, top + 1)
        widths = [step * Decimal(100) ** power for power in powers for step in ROUND_WIDTHS]
    for width in (width for width in widths if width <= span):
        places = [floor((number - origin) / width) for number in numbers]
        labels = {place: label(origin + place * width, width) for place in set(places)}
        yield [labels[place] for place in places]


def _date_ranges(ordered: Sequence[str]) -> Iterator[list[str]]:
    """By month, quarter, year, and several years."""
    months = [12 * int(text[:4]) + int(text[5:7]) - 1 for text in ordered]

    def label(first: int, width: int) -> str:
        start, end = (
            f"{month // 12:04}-{month % 12 + 1:02}" for month in (first, first + width - 1)
        )
        return f"{start}-01 to {end}-{pd.Period(end, 'M').days_in_month}"

    for width in MONTHS:
        labels = {
            first: label(first, width) for first in {month - month % width for month in months}
        }
        yield [labels[month - month % width] for month in months]
