"""A hierarchy of round ranges, for an ordered key that has no file."""

from __future__ import annotations

from calendar import monthrange
from collections.abc import Iterator, Sequence
from decimal import Decimal, localcontext
from math import floor

import pandas as pd

from leakgauge.errors import InputError
from leakgauge.microdata.cells import SUPPRESSED
from leakgauge.tables.frames import duration_text
from leakgauge.tables.schema import quoted

ROUND_WIDTHS = (1, 5, 10, 20)  # times any power of 100, so that each divides the next
SHORT_SCALE = 20  # whole numbers that span less go in ranges of 2, 4, 8 and 16, from the lowest
MONTHS = (1, 3, 12, 60, 120, 240, 1200)  # the widths of ranges of dates
# The widths of ranges of durations.
SECONDS = (1, 10, 60, 300, 900, *(3600 * hours for hours in (1, 3, 6, 24, 120, 240, 1200, 2400)))
# A level is kept only if it has at most this share of the previous one's ranges.
MAX_RANGES_LEFT = 0.8
MAX_LEVELS = 8
EXACT_DIGITS = 300  # enough for any number of the form below

_NUMBER = r"[+-]?[0-9]{1,30}(\.[0-9]{1,30})?(e[+-]?[0-9][0-9]?)?"
_DATE = r"[0-9]{4,5}-((0[1-9]|1[0-2])(-[0-3][0-9]([T ][0-9:.]+)?)?|Q[1-4]|H[12])"
_DURATION = r"-?[0-9]{1,9}:[0-5][0-9]:[0-5][0-9](\.[0-9]{1,9})?"


def range_paths(heading: str, values: Sequence[str]) -> pd.DataFrame:
    """Each value's ranges from fine to coarse, for `Hierarchy.of`.

    The values are numbers, durations such as 26:00:00, or dates such as 2024-01-31, 2024-01,
    2024-Q1 or 2024-H1.
    """
    texts = pd.Series(values, dtype=object)
    is_number, is_date, is_duration = map(texts.str.fullmatch, (_NUMBER, _DATE, _DURATION))
    if not values:
        return pd.DataFrame({0: texts})
    if is_number.all():
        ordered = sorted(values, key=lambda text: (Decimal(text), text))
        with localcontext(prec=EXACT_DIGITS):
            candidate_levels = list(_number_ranges(ordered))
    elif is_date.all():
        ordered = sorted(values, key=lambda text: (_first_month(text), text))
        candidate_levels = list(_date_ranges(ordered))
    elif is_duration.all():
        ordered = sorted(values, key=lambda text: (_seconds(text), text))
        candidate_levels = list(_duration_ranges(ordered))
    else:
        unreadable = sorted(texts[~max(is_number, is_date, is_duration, key=sum)])
        raise InputError(
            f"--ordered {heading!r} has no hierarchy, so it must hold plain numbers, dates such as "
            "2024-01-31 or 2024-01, or durations such as 26:00:00, but it has "
            f"{quoted(unreadable, most=5)}. Name texts that mean no answer with --missing, or give "
            "the key a file in --hierarchies, or leave it out of --ordered."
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
    months = [_first_month(text) for text in ordered]

    def label(first: int, width: int) -> str:
        start, end = (
            f"{month // 12:04}-{month % 12 + 1:02}" for month in (first, first + width - 1)
        )
        year, month = divmod(first + width - 1, 12)
        return f"{start}-01 to {end}-{monthrange(year, month + 1)[1]}"

    for width in MONTHS:
        labels = {
            first: label(first, width) for first in {month - month % width for month in months}
        }
        yield [labels[month - month % width] for month in months]


def _first_month(date: str) -> int:
    """The month in which a day, month, quarter or half-year starts, counted from the year 0."""
    year, part, *_ = date.split("-")
    return 12 * int(year) + {"Q": 3, "H": 6}.get(part[0], 1) * (int(part.lstrip("QH")) - 1)


def _duration_ranges(ordered: Sequence[str]) -> Iterator[list[str]]:
    seconds = [floor(_seconds(text)) for text in ordered]
    for width in SECONDS:
        labels = {
            low: f"{duration_text(low)} to under {duration_text(low + width)}"
            for low in {second - second % width for second in seconds}
        }
        yield [labels[second - second % width] for second in seconds]


def _seconds(duration: str) -> float:
    hours, minutes, seconds = map(float, duration.lstrip("-").split(":"))
    return (-1 if duration[0] == "-" else 1) * (3600 * hours + 60 * minutes + seconds)
