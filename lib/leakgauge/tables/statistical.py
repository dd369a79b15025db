"""Files of Stata, SPSS and SAS, whose wanted columns the driver reads."""

from __future__ import annotations

import io
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute as pc
from pyreadstat import PyreadstatError, ReadstatError, read_xport

# All of pyreadstat's readers call this, but `read_xport` does not pass `user_missing` on.
from pyreadstat._readstat_parser import parser_entry_point

from leakgauge.caveats import Caveat, doubt, warning
from leakgauge.errors import InputError
from leakgauge.sentences import quoted, shell_option
from leakgauge.tables.columns import ColumnSelection, select_columns
from leakgauge.tables.files import SAS, SAS_TRANSPORT, SPSS, STATA, FileFormat, TableFiles
from leakgauge.tables.frames import as_text, duration_text, part_from_columns
from leakgauge.tables.refusals import is_refusal
from leakgauge.tables.schema import MISSING_MARKS, Reading
from leakgauge.tables.table import TablePart

MAX_CELLS = 50_000_000  # in the wanted columns
RECORD_BYTES = 80  # of a SAS transport file

_PARSERS = {STATA: "dta", SPSS: "sav/zsav", SAS: "sas7bdat", SAS_TRANSPORT: "xport"}
_STATA_IN_UTF8 = rb"<stata_dta><header><release>(?!117)"  # from Stata 14 on


def read(files: TableFiles, reading: Reading) -> list[TablePart]:
    """Read the wanted columns. What the file declares as missing is missing, except in copies.

    Labelled values are read as their codes, since two codes may share a label or have none.
    """
    file = _DataSet(files.content(), files.format, reading)
    selection = select_columns(file.metadata.column_names, reading)
    names = {position: file.metadata.column_names[position] for position in selection.wanted}
    frame = file.load_within_limit(list(names.values()))
    columns = {position: file.values(frame[name]) for position, name in names.items()}

    # Keys and copies need to know the kinds of missing value. A weight has to be there, so a code
    # must not pass for one.
    roles = {column: selection.positions.get(column.name, -1) for column in reading.schema.columns}
    keys = {position for column, position in roles.items() if column.is_key}
    numbers = {position for column, position in roles.items() if column.kind == "number"}
    copied = selection.copied
    with_gaps = {
        position: name
        for position, name in names.items()
        if (position in keys or position in copied)
        and position not in numbers
        and frame[name].isna().any()
    }
    coded = file.load(usecols=list(with_gaps.values()), user_missing=True)[0] if with_gaps else {}
    caveats, copied_codes = list(_label_warnings(selection, file.metadata)), {}
    for position, name in with_gaps.items():
        with_codes = _with_codes(columns[position], coded[name], file.kind)
        missing = with_codes[frame[name].isna()].drop_duplicates()
        codes = sorted(map(as_text, missing.dropna()))
        if position in keys and len(missing) > 1 and not {*codes} <= {*reading.options.missing}:
            caveats.append(_merged_codes_doubt(name, codes))
        if position in copied and codes:
            columns[position], copied_codes[position] = with_codes, codes
    missing_codes = {}
    for column, position in roles.items():
        codes = copied_codes.get(position, [])
        if column.is_secret and position in names:
            codes = [*codes, *file.refusal_codes(frame[names[position]])]
        if codes:
            missing_codes[column.name] = codes
    part = part_from_columns(files.spark, selection, columns)
    return [replace(part, caveats=caveats, missing_codes=missing_codes)]


class _DataSet:
    """One file, as ReadStat reads it."""

    def __init__(self, content: bytes, kind: FileFormat, reading: Reading) -> None:
        self.content, self.kind, self.source = content, kind, reading.source
        given = reading.options.encoding
        self.encoding = given if given and not self._states_its_encoding() else None
        _, self.metadata = self.load(metadataonly=True)
        if kind is SAS_TRANSPORT:
            _check_one_whole_data_set(content, self.metadata, self.source)

    def load(self, **details: Any) -> Any:
        try:
            return parser_entry_point(
                io.BytesIO(self.content),
                _PARSERS[self.kind],
                encoding=self.encoding,
                disable_datetime_conversion=True,
                **details,
            )
        except (ReadstatError, PyreadstatError, UnicodeError) as error:
            raise InputError(
                f"{self.source} cannot be read as {self.kind.name} ({error}). If it was cut short, "
                "copy it again. If it is too old to state its encoding, name that, such as "
                "--encoding windows-1252. Otherwise export it as CSV."
            ) from error

    def load_within_limit(self, names: list[str]) -> pd.DataFrame:
        max_rows, stated_rows = MAX_CELLS // len(names), self.metadata.number_rows
        if (stated_rows or 0) <= max_rows:  # some files do not say
            frame, _ = self.load(usecols=names, row_limit=max_rows + 1)
            if len(frame) <= max_rows:
                return frame
        raise InputError(
            f"{self.source} is past the limit of {MAX_CELLS:,} cells in the wanted columns of "
            f"{self.kind.name}. Export it as CSV or Parquet, which have no such limit."
        )

    def values(self, cells: pd.Series) -> pd.Series:
        """A column as its own program shows it, with dates for the numbers that stand for them."""
        stored_as = self.metadata.readstat_variable_types[cells.name]
        if stored_as == "string":
            return cells
        values = _as_times(cells, self.metadata.original_variable_types[cells.name], self.kind)
        # Stata stores numbers in 32 bits by default, which rounds ids past 16,777,216.
        return values.astype("float32") if values is cells and stored_as == "float" else values

    def refusal_codes(self, cells: pd.Series) -> list[str]:
        """A column's codes whose labels say that they are no answer."""
        labels = self.metadata.variable_value_labels.get(cells.name, {})
        texts = pa.array(labels.values(), pa.string())
        is_mark = pc.is_in(pc.utf8_lower(texts), pa.array([*MISSING_MARKS, "missing"]))
        codes = compress(labels, pc.or_(is_refusal(texts), is_mark).to_pylist())
        return sorted(as_text(code) for code in codes if cells.isin([code]).any())

    def _states_its_encoding(self) -> bool:
        with suppress(ReadstatError, PyreadstatError, UnicodeError):
            _, metadata = parser_entry_point(io.BytesIO(self.content), _PARSERS[self.kind], True)
            if metadata.file_encoding:
                return True
        return bool(re.match(_STATA_IN_UTF8, self.content))


def _check_one_whole_data_set(content: bytes, metadata: Any, source: str) -> None:
    """ReadStat takes a second data set for rows of the first, and stops where a file was cut."""
    members = _headers(content, b"MEMB")
    if len(members) > 1:
        files = (io.BytesIO(content[: members[0]] + content[start:]) for start in members)
        found = (read_xport(file, metadataonly=True, encoding="latin1") for file in files)
        names = [str(member.table_name) for _, member in found]
        raise InputError(
            f"{source} holds the data sets {quoted(names)}. Export the one that you mean to a "
            "file of its own."
        )
    start = _headers(content, b"OBS")[0] + RECORD_BYTES
    rows, rest = divmod(len(content) - start, sum(metadata.variable_storage_width.values()))
    stated = re.search(rb"OBSV8.{23} *(\d+) ", content[start - RECORD_BYTES : start])
    ends_within_a_row = content[len(content) - rest :].strip(b" \0")
    if len(content) % RECORD_BYTES or ends_within_a_row or (stated and rows < int(stated[1])):
        raise InputError(f"{source} is cut short, so rows are missing. Copy or export it again.")


def _headers(content: bytes, name: bytes) -> list[int]:
    return [found.start() for found in re.finditer(rb"HEADER RECORD\*{7}" + name, content)]


def _with_codes(values: pd.Series, coded: pd.Series, kind: FileFormat) -> pd.Series:
    """A column with the file's code, such as 99 or .a, for each kind of missing value."""
    codes = coded[values.isna()].dropna()
    if kind is not SPSS:
        # Their codes are letters. For a plain . among them, pyreadstat can give any number.
        codes = "." + codes[[isinstance(code, str) for code in codes]].astype(str)
    if values.dtype == "float32":  # so that 1.1 does not become 1.100000023841858
        values = values.astype(str).astype(float)
    return values.astype(object).mask(values.index.isin(codes.index), codes).infer_objects()


def _merged_codes_doubt(name: str, codes: list[str]) -> Caveat:
    """About a key column in which several kinds of missing value were read as one.

    The file still shows who refused to answer and who did not know, so an outsider can tell those
    people apart.
    """
    return doubt(
        f"In {name!r}, several kinds of missing value ({quoted(codes)}) counted as one, though "
        "whoever has this file can tell them apart, so more people may stand out than were found. "
        f"If the release will show them alike, give {shell_option('--missing', *codes)}; if not, "
        "export the file as CSV with its codes."
    )


def _label_warnings(selection: ColumnSelection, metadata: Any) -> Iterator[Caveat]:
    labels_matter = sorted({*selection.parsed, *selection.copied})
    names = (metadata.column_names[position] for position in labels_matter)
    if labelled := [name for name in names if name in metadata.variable_value_labels]:
        yield warning(
            f"In --{selection.schema.name}, the values of {quoted(labelled)} were read as their "
            "codes, and not as their labels. If a code means no answer, name it with --missing, or "
            "it counts as an answer."
        )


# Dates and durations are stored as numbers, whose unit a column's format gives. What a format
# hides, such as the day in MOYR, is still in the file and tells people apart, so it is kept.

_DAY = 86_400  # in seconds
_SAS_ORIGIN = datetime(1960, 1, 1)  # and Stata's
_SPSS_ORIGIN = datetime(1582, 10, 14)
_LARGEST = 1e15  # a larger number is no date in any unit, and stays a number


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

_STATA_TIMES: Conversions = {
    r"%-?t[cC](HH|Hh|hH|hh|MM|mm|SS|ss|s|[aA]\.?[mM]|[:._])+": lambda ms: _clock(ms / 1000),
    r"%-?t[cC].*": lambda ms: _moment(ms / 1000),
    r"%-?t?d.*": lambda days: _day(days * _DAY),
    r"%-?tw.*": _week,
    r"%-?tm.*": partial(_period, in_a_year=12, form="{:02}"),
    r"%-?tq.*": partial(_period, in_a_year=4, form="Q{}"),
    r"%-?th.*": partial(_period, in_a_year=2, form="H{}"),
}
_SPSS_TIMES: Conversions = {
    r"[DM]?TIME": duration_text,
    r"DATETIME|YMDHMS": partial(_moment, origin=_SPSS_ORIGIN),
    r"[AEJS]?DATE|(MO|Q|WK)YR": partial(_day, origin=_SPSS_ORIGIN),
}
_SAS_TIMES: Conversions = {
    r"TIME|HHMM|MMSS|HOUR": duration_text,
    r"TOD|TIMEAMPM|NLTIM(E|AP)|([BE]|IS)8601(T[MZX]|LZ)": _clock,
    r"DATETIME|(DATE|MDY)AMPM|DT(DATE|MONYY|WKDATX|YEAR|YYQC)|NLDATM.*|EURDFDT"
    r"|([BE]|IS)8601(D[TNZX]|LX)": _moment,
    r"DATE|DAY|DOWNAME|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|JUL(DAY|IAN)|QTRR?|YEAR"
    r"|MON(NAME|TH|YY)|YYMON|(WEEK|WORD)DAT[EX]|WEEK(DAY|[UVW])|NLDATE.*|([BE]|IS)8601DA"
    r"|EURDF(D[DEN]|DWN|M[NY]|W[DK]X)|MINGUO|NENGO": lambda days: _day(days * _DAY),
}


def _as_times(numbers: pd.Series, declared: str | None, kind: FileFormat) -> pd.Series:
    """A column as the dates or durations that its `declared` format makes it, if any."""
    conversions = {STATA: _STATA_TIMES, SPSS: _SPSS_TIMES}.get(kind, _SAS_TIMES)
    for pattern, convert in conversions.items():
        if re.fullmatch(rf"(?:{pattern})[\d.]*", declared or "", 0 if "%" in pattern else re.I):
            values = {
                number: convert(float(number)) if abs(number) < _LARGEST else number
                for number in numbers.dropna().unique()
            }
            return pd.Series([values.get(cell) for cell in numbers], dtype=object)
    return numbers
