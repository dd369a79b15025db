"""Hierarchy files in the ARX tool's form: a line for each value, with ever coarser labels."""

from __future__ import annotations

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd
from pyspark.sql import SparkSession

from leakgauge.caveats import Caveat, note
from leakgauge.errors import InputError
from leakgauge.microdata.cells import MISSING, SUPPRESSED
from leakgauge.sentences import quoted
from leakgauge.tables.files import data_files
from leakgauge.tables.numbers import number_spelling
from leakgauge.tables.reader import read_lines
from leakgauge.tables.schema import ReadOptions, normalized_heading

MAX_VALUES = 250_000  # of one key, and of one file
DELIMITERS = ";\t|,"  # the comma last, since a range such as [0, 5[ has one
MAX_FILE_LEVELS = 20
_ENDING = r"\.(csv|tsv|txt)(\.gz)?$"
_ARX_START = r"^(.*_)?hierarchy_"  # as in adult_hierarchy_age.csv
_HEADER = r"level[ _-]?[01]|value"


@dataclass(frozen=True)
class HierarchyFile:
    name: str
    rows: list[list[str]]
    decimal: str | None = None

    @property
    def holds_codes(self) -> bool:
        """Whether it tells apart what as numbers would be one value, such as 250.1 and 250.10."""
        values = {row[0] for row in self.rows}
        return len({number_spelling(value, self.decimal) for value in values}) < len(values)

    def paths_for(self, heading: str, values: Sequence[str], holds_numbers: bool) -> pd.DataFrame:
        """The file's lines for `Hierarchy.of`, without any header.

        It raises an error unless they form a tree that has all the table's `values`.
        """
        paths = pd.DataFrame(self.rows)
        if holds_numbers:
            paths[0] = paths[0].map(lambda value: number_spelling(value, self.decimal))
        first = paths[0][0]
        is_heading = normalized_heading(first) == normalized_heading(heading) or re.fullmatch(
            _HEADER, normalized_heading(first)
        )
        tops = paths.iloc[:, -1]
        ends_unlike_the_rest = len(tops) > 2 and tops[1:].nunique() == 1 and tops[0] != tops[1]
        if (is_heading or ends_unlike_the_rest) and first not in values:
            paths = paths[1:]
        paths = paths.drop_duplicates(ignore_index=True)
        for level in paths.columns[:-1]:
            steps = paths[[level, level + 1]].drop_duplicates()[level]
            if len(ambiguous := steps[steps.duplicated()]):
                raise InputError(
                    f"{self.name} is not a valid hierarchy: in column {level + 1}, "
                    f"{quoted(list(ambiguous.unique()), most=5)} has more than one label to its "
                    "right. Give each a single one."
                )
        if lacking := sorted(set(values) - {*paths[0], MISSING, SUPPRESSED}):
            raise InputError(
                f"{self.name} lacks {len(lacking):,} of the values of {heading!r}, such as "
                f"{quoted(lacking, most=5)}; its first column has {quoted(list(paths[0]), most=3)}"
                ". Add a line for each, spelt exactly as in the table, or name texts that mean no "
                "answer with --missing."
            )
        return paths


def read_hierarchies(
    spark: SparkSession,
    folder: str | None,
    keys: Sequence[str],
    secrets: Sequence[str],
    options: ReadOptions,
) -> tuple[dict[str, HierarchyFile], list[Caveat]]:
    """The file of each key or secret that has one. It is named after it, as age.csv is."""
    if folder is None:
        return {}, []
    by_key: dict[str, HierarchyFile] = {}
    unused, known = [], {normalized_heading(key): key for key in [*keys, *secrets]}
    for file in (entry.location for entry in data_files(spark, folder)):
        stem = re.sub(_ENDING, "", normalized_heading(file.name))
        key = known.get(stem) or known.get(re.sub(_ARX_START, "", stem))
        if key is None:
            unused.append(file.name)
        elif key in by_key:
            raise InputError(f"{by_key[key].name} and {file} are both for {key!r}; keep one")
        else:
            parsed = parse_hierarchy(str(file), read_lines(spark, file.uri, options))
            by_key[key] = replace(parsed, decimal=options.decimal)
    if not by_key:
        raise InputError(
            f"--hierarchies has no file for any of the --keys; it has {quoted(unused)}. Name each "
            f"file after its key, as in {quoted([f'{keys[0]}.csv'])}."
        )
    without_file = [key for key in keys if key not in by_key]
    maybe_misnamed = note(
        f"--hierarchies has no file for {quoted(without_file)}, and did not use "
        f"{quoted(unused, most=5)}. If such a file is meant for one of those keys, name it after "
        "the key."
    )
    return by_key, [maybe_misnamed] if unused and without_file else []


def parse_hierarchy(name: str, lines: Sequence[str]) -> HierarchyFile:
    filled = [line for line in lines if line.strip(f'{DELIMITERS} "')]
    delimiter = next(
        (candidate for candidate in DELIMITERS if filled and candidate in filled[-1]), DELIMITERS[0]
    )
    ended = (f"{line}\n" for line in lines)
    reader = csv.reader(ended, delimiter=delimiter, skipinitialspace=True, strict=True)
    rows = {}
    try:
        for fields in reader:
            cells = [field.strip() for field in fields]
            while cells and not cells[-1]:  # a spreadsheet may add empty cells at the end
                cells.pop()
            if cells:
                rows[reader.line_num] = cells
    except csv.Error as error:
        raise InputError(f"line {reader.line_num} of {name} is not CSV: {error}") from error
    if not rows:
        raise InputError(f"{name} is empty")
    width = max(map(len, rows.values()))
    if width == 1:
        raise InputError(
            f"{name} has one column. Give each value its labels, as in 'Oslo;Norway;Europe;*'."
        )
    for number, cells in rows.items():
        if len(cells) < width or not all(cells[1:]):
            raise InputError(
                f"line {number} of {name}, {quoted([delimiter.join(cells)])}, lacks some of the "
                f"{width} levels that other lines have. Remove a title, or repeat a label where a "
                "value has no coarser one."
            )
    if width > MAX_FILE_LEVELS or len(rows) > MAX_VALUES:
        raise InputError(
            f"{name} is past the limit of {MAX_VALUES:,} values or {MAX_FILE_LEVELS} levels"
        )
    return HierarchyFile(name, list(rows.values()))
