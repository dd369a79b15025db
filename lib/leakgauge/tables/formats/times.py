"""Dates and durations, from the numbers that Stata, SPSS and SAS store for them.

A column's format gives the numbers' unit. What a format hides, such as the day in MOYR, is still in
the file and tells people apart, so it is kept.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from functools import partial

import numpy as np
import pandas as pd

from leakgauge.tables.formats import detection

_DAY = 86_400  # in seconds
_SAS_ORIGIN = datetime(1960, 1, 1)  # and Stata's
_SPSS_ORIGIN = datetime(1582, 10, 14)
_LARGEST = 1e15  # a larger number is no date in any unit, and stays a number


def duration_text(seconds: float) -> str:
    """A duration in hours, minutes and seconds, such as 26:00:00."""
    minutes, microseconds = divmod(round(abs(seconds) * 10**6), 60 * 10**6)
    clock = f"{minutes // 60:02}:{minutes % 60:02}:{microseconds / 10**6:09.6f}"
    return ("-" if seconds < 0 else "") + clock.removesuffix(".000000")


def _moment(seconds: float, origin: datetime = _SAS_ORIGIN) -> datetime | str:
    try:
        return origin + timedelta(seconds=seconds)
    except OverflowError:  # Python's years end at 9999
        days, clock = divmod(seconds, _DAY)
        return f"{np.datetime64(origin.date()) + int(days)} {duration_text(clock)}"


def _day(seconds: float, origin: datetime = _SAS_ORIGIN) -> date | str:
    moment = _moment(seconds, origin)
    if isinstance(moment, str):
        return moment.removesuffix(" 00:00:00")
    return moment.date() if moment.time() == time() else moment


def _clock(seconds: float) -> datetime | str:
    """A time of day, with its date if one is stored."""
    return duration_text(seconds) if 0 <= seconds < _DAY else _moment(seconds)


def _period(number: float, in_a_year: int, form: str) -> str | float:
    """One of Stata's months, quarters or half-years."""
    years, part = divmod(int(number), in_a_year)
    return f"{1960 + years:04}-{form.format(part + 1)}" if number.is_integer() else number


def _week(number: float) -> date | str:
    """The first day of one of Stata's weeks, of which each year has 52 from 1 January."""
    years, weeks = divmod(number, 52)
    first_day = np.datetime64(int(years) - 10, "Y") - np.datetime64(_SAS_ORIGIN.date())
    return _day((int(first_day.astype(int)) + 7 * weeks) * _DAY)


Conversions = dict[str, Callable[[float], object]]  # the first pattern that fits a format holds

_STATA: Conversions = {
    r"%-?t[cC](HH|Hh|hH|hh|MM|mm|SS|ss|s|[aA]\.?[mM]|[:._])+": lambda ms: _clock(ms / 1000),
    r"%-?t[cC].*": lambda ms: _moment(ms / 1000),
    r"%-?t?d.*": lambda days: _day(days * _DAY),
    r"%-?tw.*": _week,
    r"%-?tm.*": partial(_period, in_a_year=12, form="{:02}"),
    r"%-?tq.*": partial(_period, in_a_year=4, form="Q{}"),
    r"%-?th.*": partial(_period, in_a_year=2, form="H{}"),
}
_SPSS: Conversions = {
    r"[DM]?TIME": duration_text,
    r"DATETIME|YMDHMS": partial(_moment, origin=_SPSS_ORIGIN),
    r"[AEJS]?DATE|(MO|Q|WK)YR": partial(_day, origin=_SPSS_ORIGIN),
}
_SAS: Conversions = {
    r"TIME|HHMM|MMSS|HOUR": duration_text,
    r"TOD|TIMEAMPM|NLTIM(E|AP)|([BE]|IS)8601(T[MZX]|LZ)": _clock,
    r"DATETIME|(DATE|MDY)AMPM|DT(DATE|MONYY|WKDATX|YEAR|YYQC)|NLDATM.*|EURDFDT"
    r"|([BE]|IS)8601(D[TNZX]|LX)": _moment,
    r"DATE|DAY|DOWNAME|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|JUL(DAY|IAN)|QTRR?|YEAR"
    r"|MON(NAME|TH|YY)|YYMON|(WEEK|WORD)DAT[EX]|WEEK(DAY|[UVW])|NLDATE.*|([BE]|IS)8601DA"
    r"|EURDF(D[DEN]|DWN|M[NY]|W[DK]X)|MINGUO|NENGO": lambda days: _day(days * _DAY),
}


def converted(numbers: pd.Series, declared: str | None, kind: detection.FileFormat) -> pd.Series:
    """A column as the dates or durations that its `declared` format makes it, if any."""
    conversions = {detection.STATA: _STATA, detection.SPSS: _SPSS}.get(kind, _SAS)
    for pattern, convert in conversions.items():
        if re.fullmatch(rf"(?:{pattern})[\d.]*", declared or "", 0 if "%" in pattern else re.I):
            values = {
                number: convert(float(number)) if abs(number) < _LARGEST else number
                for number in numbers.dropna().unique()
            }
            return pd.Series([values.get(cell) for cell in numbers], dtype=object)
    return numbers
