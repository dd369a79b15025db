"""How a text file is laid out: its encoding, its delimiter and its header."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True)
class TextLayout:
    """All that Spark must be told to read a text file.

    Files with equal layouts are read together.
    """

    delimiter: str
    headings: tuple[str, ...]  # one for each field of a row; its position, if there is no header
    positions: tuple[tuple[str, int], ...]  # of the schema's columns, among `all_headings`
    has_header: bool
    partitions: tuple[str, ...] = ()  # the columns that the folders above it add
    encoding: str = "utf-8"
    line_end: str = "\n"  # a carriage return before a line feed is trimmed as space
    lines_above: int = 0  # the number of lines above the header, blank ones included
    titles: tuple[str, ...] = ()  # the lines above the header that are not blank
    skipped: tuple[str, ...] = ()  # the rows below any header that --skip-rows names
    has_rows: bool = True
    stated_edge_count: int | None = None  # if the first line may state the graph's size
    harmless_comments: tuple[str, ...] = ()  # see `edge_lists.harmless_comments`
    # The first rows below any header, by their numbers from 0.
    sample: dict[int, list[str]] = field(default_factory=dict, compare=False)

    @property
    def width(self) -> int:
        return len(self.headings)

    @property
    def all_headings(self) -> tuple[str, ...]:
        return (*self.headings, *self.partitions)

    @property
    def skips_first_rows(self) -> bool:
        return bool(self.lines_above or self.skipped)
