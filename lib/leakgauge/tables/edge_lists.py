"""Telling what the columns and the first line of an edge list mean, where its header does not.

Networks are often published without a header, or with headings of their own. Some other files, such
as adjacency matrices, only look like edge lists and must be refused.
"""

from __future__ import annotations

import re
import string
from collections.abc import Iterable, Sequence

from leakgauge.errors import InputError
from leakgauge.sentences import quoted
from leakgauge.tables.numbers import looks_like_number

COMMENT_MARKS = ("#", "%")
MAX_DISTINCT_WEIGHTS = 10  # a column with more values than this may hold ids

Fields = Sequence[str]

# Common headings of an edge's two ends, in lower case and without punctuation or a final 'id'.
# Pairs such as user1,user2 are not among them, since they could as well be two users.
_END_HEADINGS = re.compile(
    r"(src|source) (dst|dest|destination|target)|from to|fromnode tonode|user friend"
    r"|follower (followee|followed)|(node|id|vertex|numericid)[1a] \4[2b]"
)
_CUT_NUMBERS = re.compile(r"\d+([:;]|\s+\d+)")  # what is left of 1: 2, or of 1,2 3,4


def find_end_headings(fields: Fields, below: Sequence[Fields] = ()) -> dict[str, int]:
    """The positions of `src` and `dst`, if two neighbouring fields are common headings for them.

    `below` has the rows under these fields, which can show that the fields are an edge after all.
    """
    words = [re.sub(r"[\W_]|(?<=\w)id\b", "", field.casefold()) for field in fields]
    ids = {field for row in below for field in row}
    for position in range(len(fields) - 1):
        pair = fields[position : position + 2]
        # Above node2,node3 the line node1,node2 is an edge.
        stems = {field.rstrip(string.digits) for field in pair}
        is_known = _END_HEADINGS.fullmatch(" ".join(words[position : position + 2])) and not any(
            field.rstrip(string.digits) in stems - {field} for field in ids
        )
        are_same_id_heading = pair[0] == pair[1] and re.fullmatch(r"\D*id", pair[0], re.IGNORECASE)
        if is_known or (are_same_id_heading and pair[0] not in ids):  # such as Person.id|Person.id
            return {"src": position, "dst": position + 1}
    return {}


def starts_with_header(rows: Sequence[Fields]) -> bool | None:
    """Whether the first row is a header and not an edge. None if it could be either."""
    first, later_ids = rows[0][:2], {field for row in rows[1:] for field in row[:2]}
    if not first[0]:  # pandas gives its index no heading
        return True
    if all("@" in field for field in first) or later_ids & {*first}:
        return False
    if all(map(str.isdecimal, first)) and (not later_ids or any(map(str.isdecimal, later_ids))):
        return False
    if later_ids and all(map(str.isdecimal, later_ids)) and not any(map(str.isdecimal, first)):
        return True
    return None


def stated_edge_count(rows: Sequence[Fields]) -> int | None:
    """The number of edges that the first line states, if it could mean "users edges"; else None."""
    if len(rows) < 3 or not all(
        re.fullmatch(r"[0-9]{1,18}", field) for row in rows for field in row[:2]
    ):
        return None
    users, edges = map(int, rows[0][:2])
    return edges if users >= max(int(field) for row in rows[1:] for field in row[:2]) else None


def check_first_row(rows: Sequence[Fields], line: int, source: str) -> None:
    """Refuse a first row that is unlike the others. It stands on this `line`, counted from 1."""
    widths = {len(row) for row in rows[1:]}
    if len(rows) > 2 and len(widths) == 1 and len(rows[0]) not in widths and widths != {1}:
        raise InputError(
            f"the first line of {source}, {quoted(rows[0])}, has another number of fields than "
            f"those below it. If it is a title or the graph's size, give --skip-rows edges={line}."
        )
    if len(rows[0]) < 2:
        raise InputError(
            f"{source} should have two ids on each line, but starts with {quoted(rows[0])}. Name "
            "its separator with --delimiter."
        )


def refuse_split_brackets(rows: Iterable[Fields], ends: Sequence[int], source: str) -> None:
    """Refuse rows such as (1, 2) (3, 4), in which the separator cuts through a pair of brackets."""
    for row in rows:
        depths = [sum(map(cell.count, "([{<")) - sum(map(cell.count, ")]}>")) for cell in row]
        is_cut = sum(depths) == 0 and next(filter(None, depths), 0) > 0
        if is_cut and any(depth for position, depth in enumerate(depths) if position in ends):
            raise InputError(
                f"{source} has lines in which brackets span several fields, such as {quoted(row)}, "
                "so parts of them would be read as ids. If a pair such as (1, 2) is one id, put it "
                "in double quotes. If it is an edge, remove the brackets and any single quotes."
            )


def check_ends(rows: Sequence[Fields], source: str) -> None:
    """Refuse rows without a header whose first two fields may not be an edge's ends."""
    columns = list(zip(*(row for row in rows if len(row) == len(rows[0])), strict=True))
    for whole, other in (columns[:2], columns[1::-1]):
        if all(map(str.isdecimal, whole)) and all(map(_CUT_NUMBERS.fullmatch, other)):
            raise InputError(
                f"{source} has more than one separator in lines such as {quoted(rows[0])}. Give "
                "two ids on each line, and put an id that holds a separator in double quotes. If "
                "the first two of these fields are the ids, give --no-header edges."
            )
    if len(rows[0]) <= 2:
        return
    inner = [column[1:] for column in columns[1:]]  # its rows and columns may have names
    if any(map(_is_matrix, (columns, columns[1:], inner))):
        raise InputError(
            f"{source} looks like an adjacency matrix. Give it as a line for each edge. If it has "
            "that already, with the ends in its first two columns, give --no-header edges."
        )
    src, dst = (
        (1, 2) if _starts_with_row_numbers(columns) else _likely_ends(list(map(set, columns)))
    )
    if (src, dst) != (0, 1):
        raise InputError(
            f"{source} has no header, and in lines such as {quoted(rows[0])} it is unclear which "
            "fields are the edge. If names hold spaces, put each name in double quotes. Otherwise "
            "give --no-header edges with the ends' positions, such as "
            f"--columns src={src + 1},dst={dst + 1}."
        )


def _is_matrix(columns: Sequence[Fields]) -> bool:
    """Whether these could be an adjacency matrix, with one value on the diagonal or two in all."""
    rows = len(columns[0])
    if not 3 <= rows <= len(columns) or not _are_numbers(columns[0]):
        return False
    diagonal = {columns[position][position] for position in range(rows)}
    return len(diagonal) == 1 or len({cell for column in columns for cell in column}) <= 2


def _starts_with_row_numbers(columns: Sequence[Fields]) -> bool:
    """Whether the first column holds row numbers, as pandas and R write them.

    The edges of a path (1 2, 2 3, ...) count up too, but there each row starts where the row above
    it ends.
    """
    first, second, third = columns[:3]
    numbers = [str(number) for number in range(len(first) + 2)]
    counts_up = list(first) in (numbers[:-2], numbers[1:-1])
    is_path = first[1:] == second[:-1]
    are_alike = bool({*second} & {*third}) or len({*third}) > MAX_DISTINCT_WEIGHTS
    return len(first) >= 3 and counts_up and not is_path and are_alike


def _likely_ends(columns: Sequence[set[str]]) -> tuple[int, int]:
    """The positions of the two columns that most likely hold the edge. Each column is a set.

    An edge's two ends draw on the same ids, while a weight, a time or a label is unlike them.
    """
    first, second = columns[:2]
    others = dict(enumerate(columns[2:], 2))
    for position, values in others.items():
        if values & first and not _are_numbers(values):
            return 0, position
    if first & second:
        return 0, 1
    if len(second & others[2]) > MAX_DISTINCT_WEIGHTS:  # such as a time, and then two people
        return 1, 2
    if _are_codes(first) != _are_codes(second):  # such as 1 cites 2, or e 1 2
        end, label = (0, second) if _are_codes(first) else (1, first)
        is_end = others[2] & columns[end] or (len(label) == 1 and _are_codes(others[2]))
        return (end, 2) if is_end else (0, 1)
    words = [position for position, values in others.items() if not _are_codes(values)]
    is_label = len(words) == 1 and len(others[words[0]]) < len(second)
    return (0, 1) if _are_codes(first) or not words or is_label else (0, words[0])


def _are_numbers(cells: Iterable[str]) -> bool:
    return all(map(looks_like_number, cells))


def _are_codes(cells: Iterable[str]) -> bool:
    """Whether every cell looks like an id and not a word, because it holds a digit or an @."""
    return all(re.search(r"[\d@]", cell) for cell in cells)


def harmless_comments(comments: Sequence[Fields], rows: Sequence[Fields]) -> tuple[str, ...]:
    """The first fields of comments like '#From To', which have an edge's form but name no user."""
    ids = {field for row in rows for field in row}
    return tuple(
        fields[0]
        for fields in comments
        if len(fields) == len(rows[0]) and fields[0].lstrip("#%") and ids.isdisjoint(fields)
    )
