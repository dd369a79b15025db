"""The options that settle how a job's input tables are read."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from leakgauge.errors import InputError
from leakgauge.options import (
    Choice,
    ListOf,
    OptionError,
    Repeated,
    Text,
    did_you_mean,
    option,
)
from leakgauge.settings import Settings
from leakgauge.tables.schema import WHITESPACE, ReadOptions, Schema

_DELIMITERS = {"tab": "\t", "space": WHITESPACE, r"\s+": WHITESPACE, "comma": ",", "semicolon": ";"}
_ESCAPES = {"quote": "quote", '"': "quote", "backslash": "backslash", "\\": "backslash"}


class ByTable(Repeated):
    """One value for all tables, or `TABLE=VALUE` for one. `parse` gives it for `ReadOptions`."""

    def __init__(self, metavar: str, parse: Callable[[str], object] = str) -> None:
        super().__init__(Text(f"[TABLE=]{metavar}"))
        self.parse = parse

    def read(self, value: Any) -> Any:
        # A dict stays one. As text, a misspelt table's name would be read as part of the value.
        return value if isinstance(value, Mapping) else super().read(value)


def _delimiter(text: str) -> str:
    """Cells are trimmed, so the spaces around a longer delimiter are no part of it."""
    text = _DELIMITERS.get(text, text.replace(r"\t", "\t"))
    return text if len(text) <= 1 else text.strip(" \t") or WHITESPACE


def _escape(text: str) -> str:
    if text not in _ESCAPES:
        raise InputError(f"--escape takes quote or backslash, not {text!r}")
    return _ESCAPES[text]


def _rows(text: str) -> int:
    if not re.fullmatch("[0-9]{1,9}", text):
        raise InputError(f"--skip-rows takes N or TABLE=N, where N is a number; not {text!r}")
    return int(text)


def with_columns(help: str, schema: Schema) -> str:
    """The help of a table's option, with the columns that the table must have."""
    columns = [f"[{column.name}]" if column.optional else column.name for column in schema.columns]
    if schema.wide:
        columns.append("and one for each attribute")
    return f"{help} Columns: {', '.join(columns)}."


class ReadSettings(Settings):
    """For a job that reads tables."""

    columns: Sequence[str] | Mapping[str, Any] = option(
        "Your names for columns, as in src=follower,targets.user=id.",
        ListOf(Text("OURS=YOURS")),
        default=(),
    )
    no_header: Sequence[str] = option(
        "Tables that have no header. --columns then takes positions from 1, as in user=2.",
        ListOf(Text("TABLE")),
        default=(),
    )
    skip_rows: int | Sequence[str] | Mapping[str, int] = option(
        "Skip a text file's or sheet's first rows, but not its header.",
        ByTable("N", _rows),
        default=(),
    )
    sheet: Sequence[str] | Mapping[str, str] = option(
        "The sheet of a workbook that has several.", ByTable("NAME"), default=()
    )
    encoding: Sequence[str] | Mapping[str, str] = option(
        "Of text files, such as windows-1252. By default UTF-8, or UTF-16 with its mark.",
        ByTable("NAME"),
        default=(),
    )
    delimiter: Sequence[str] | Mapping[str, str] = option(
        "Of text files, such as tab, space or ::. By default told from the file.",
        ByTable("TEXT", _delimiter),
        default=(),
    )
    escape: Sequence[str] | Mapping[str, str] = option(
        "What precedes a quote within quotes: quote (the default) or backslash.",
        ByTable("MARK", _escape),
        default=(),
    )
    missing: Sequence[str] = option(
        "Texts that mean no value, such as NA,NULL.", ListOf(Text("TEXT")), default=()
    )

    @property
    def schemas(self) -> Sequence[Schema]:
        """The tables that the job can read. Each has an option of its name."""
        raise NotImplementedError

    def check_inputs(self) -> None:
        super().check_inputs()
        options = self.read_options()
        for schema in self.schemas:
            options.of(schema)  # which checks them

    def read_options(self) -> ReadOptions:
        tables = [schema.name for schema in self.schemas]
        if unknown := [name for name in self.no_header if name not in tables]:
            raise InputError(f"--no-header takes some of {', '.join(tables)}; not {unknown[0]!r}")
        shared: dict[str, Any] = {}
        by_table: dict[str, dict[str, Any]] = defaultdict(dict)
        for table in self.no_header:
            by_table[table]["no_header"] = True
        for name, declared in self.options.items():
            if not isinstance(kind := declared.kind, ByTable):
                continue
            given = getattr(self, name)
            if isinstance(given, Mapping) and (unknown := [k for k in given if k not in tables]):
                raise OptionError(
                    f"the keys of {declared.flag} must be among {', '.join(tables)}, and "
                    f"{unknown[0]!r} is not{did_you_mean(str(unknown[0]), tables)}"
                )
            for text in kind.to_flags(given):
                table, sign, value = text.partition("=")
                is_for_one = bool(sign) and table in tables
                chosen = by_table[table] if is_for_one else shared
                if name in chosen:
                    raise InputError(
                        f"{declared.flag} takes one value for each table, but is given twice. "
                        "Give it once, or write TABLE=VALUE for each table that differs."
                    )
                chosen[name] = kind.parse(value if is_for_one else text)
        return ReadOptions(
            self._renamed_columns(),
            decimal=getattr(self, "decimal", None),
            edges_header=getattr(self, "edges_header", None),
            missing=tuple(self.missing),
            withheld=tuple(getattr(self, "withheld", ())),
            by_table=dict(by_table),
            **shared,
        )

    def _renamed_columns(self) -> dict[str, str]:
        known = [
            (prefix + column.label, column)
            for schema in self.schemas
            for column in schema.columns
            for prefix in ("", f"{schema.name}.")
        ]
        columns: dict[str, str] = {}
        for pair in self.columns:
            ours, sign, theirs = (part.strip() for part in pair.partition("="))
            meant = [column for name, column in known if name == ours]
            # In a table without a header, any column may be given a name.
            is_known = meant or ("." in ours and ours.partition(".")[0] in self.no_header)
            if not (is_known and sign and (theirs or any(column.optional for column in meant))):
                names = sorted({column.label for _, column in known})
                raise InputError(
                    "--columns takes OURS=YOURS or TABLE.OURS=YOURS, where OURS is one of "
                    f"{', '.join(names)}; not '{pair}'"
                )
            if ours in columns:
                raise InputError(f"--columns names your column for '{ours}' twice; name it once")
            columns[ours] = theirs
        return columns


class DecimalSettings(ReadSettings):
    """For a job whose tables have columns of numbers."""

    decimal: Literal["point", "comma"] | None = option(
        "The decimal mark, where 1,234 could be read in two ways.",
        Choice(["point", "comma"]),
        default=None,
    )
