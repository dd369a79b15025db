"""The first rows of one text table, from which its layout is worked out."""

from __future__ import annotations

import re
from collections.abc import Sequence

from leakgauge.tables.columns.headings import added_by_folders, find_columns, match_columns
from leakgauge.tables.schema import SAMPLE_ROWS, WHITESPACE, ReadOptions, Schema
from leakgauge.tables.text import edge_lists
from leakgauge.tables.text.file_start import (
    BLANK,
    NETWORKX_ATTRIBUTES,
    sniff_delimiter,
    split_into_fields,
)

DELIMITER_ADVICE = " If its fields are separated by spaces or other marks, give --delimiter."


class FirstRows:
    """A table's first rows as text, with all that is needed to split them and find columns.

    Rows go by their number in the file, from 0. `non_blank` has those that hold anything, and
    `content` the same without an edge list's comments and NetworkX attributes.
    """

    def __init__(
        self,
        rows: Sequence[str],
        schema: Schema,
        options: ReadOptions,
        source: str,
        partitions: Sequence[str],
    ) -> None:
        self.schema, self.options, self.source = schema, options, source
        self.partitions, self.skip_rows = partitions, options.skip_rows or 0
        self.non_blank = {number: row for number, row in enumerate(rows) if row.strip(BLANK)}
        self.content = self.non_blank
        if schema.edge_list:
            self.content = {
                number: re.sub(NETWORKX_ATTRIBUTES, "", row)
                for number, row in self.non_blank.items()
                if not row.lstrip().startswith(edge_lists.COMMENT_MARKS)
            }

    def split(self, row: str, delimiter: str) -> list[str]:
        return split_into_fields(row, delimiter, self.options)

    def sample_from(self, first: int, delimiter: str) -> dict[int, list[str]]:
        """The fields of some rows from the number `first` on; for an edge list, of all."""
        numbers = [number for number in self.content if number >= first]
        kept = numbers if self.schema.edge_list else numbers[:SAMPLE_ROWS]
        return {number: self.split(self.content[number], delimiter) for number in kept}

    def folder_columns(self, headings: Sequence[str]) -> list[str]:
        """The columns that the file's folders add to these."""
        return added_by_folders(headings, self.partitions)

    def find_columns(self, headings: Sequence[str]) -> dict[str, int]:
        """The positions of the schema's columns that a file with these headings would have."""
        return find_columns([*headings, *self.folder_columns(headings)], self.schema, self.options)

    def require_columns(self, headings: Sequence[str], advice: str = "") -> dict[str, int]:
        """As `find_columns`, but a missing column is an error, which ends in `advice`."""
        all_headings = [*headings, *self.folder_columns(headings)]
        return match_columns(all_headings, self.schema, self.options, self.source, advice)

    def delimiter_of(self, rows: list[str]) -> str:
        """That of --delimiter if the first row has it, and otherwise the one that the rows show."""
        given = self.options.delimiter
        if given and len(self.split(rows[0], given)) > 1:
            return given
        return sniff_delimiter(rows, WHITESPACE if self.schema.edge_list else given or ",")
