"""Loading one sheet of a workbook, in a process of its own whose memory is watched.

Calamine sets memory aside for every cell up to the farthest filled one, and copies a shared text
into each cell that uses it. So a tiny file can take all the memory, and no option prevents that.
"""

from __future__ import annotations

import io
import os
import pickle
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from datetime import time
from typing import Any

import psutil
from python_calamine import CalamineSheet, SheetTypeEnum, SheetVisibleEnum, load_workbook
from xlrd import cellname

from leakgauge.errors import InputError
from leakgauge.tables.formats.sheet_marks import Place, marks_of
from leakgauge.tables.schema import normalized_heading, quoted, shell_option

BASE_MEMORY = 1 << 30
MEMORY_PER_BYTE = 30  # of the file
# A sheet that spans more cells than the first of these may have only so many for each filled one.
FEW_CELLS, CELLS_PER_FILLED = 2_000_000, 50

_STRAY_CELLS = "Delete any cells far outside the table, or save the table as CSV."
_SERVE = f"from {__name__} import serve; serve()"


@dataclass(frozen=True)
class Sheet:
    """Rows and columns count from 0, and an empty cell is an empty text."""

    rows: list[list[Any]]
    merged: list[tuple[Place, Place]]  # first and last cells
    hidden_rows: list[int]  # those that hold something
    hidden_columns: list[int]
    lost_dates: list[Place]  # the cells of which only the time of day is known


def load_sheet(content: bytes, wanted: str | None, table: str, source: str) -> Sheet:
    """The sheet that --sheet names, or else the only one that holds something."""
    limit = BASE_MEMORY + MEMORY_PER_BYTE * len(content)
    child = subprocess.Popen(
        [sys.executable, "-P", "-c", _SERVE],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
    )
    with ThreadPoolExecutor(1) as pool:
        answer = pool.submit(child.communicate, pickle.dumps((content, wanted, table, source)))
        try:
            with suppress(psutil.NoSuchProcess):
                while wait([answer], 0.02).not_done:
                    if psutil.Process(child.pid).memory_info().rss > limit:
                        break
        finally:
            child.kill()
    output, errors = answer.result()
    if child.returncode < 0 or re.search(b"MemoryError|Cell limit", errors):
        raise InputError(
            f"{source} needs more memory than a workbook of its size may take ({limit >> 20:,} "
            "MB). On one of its sheets, a stray cell lies far from the others, or a long text "
            f"fills many cells. {_STRAY_CELLS}"
        )
    if child.returncode:
        reason = errors.decode(errors="replace").strip().rpartition("\n")[2]
        raise InputError(
            f"{source} cannot be read as a workbook ({reason}). Save it again without a password, "
            "or as CSV."
        )
    result: Sheet | str = pickle.loads(output)
    if isinstance(result, str):
        raise InputError(result)
    return result


def serve() -> None:
    """The other process's work: it answers with the sheet, or with the reason to refuse it."""
    result: Sheet | str
    try:
        result = _load(*pickle.load(sys.stdin.buffer))
    except InputError as error:
        result = str(error)
    pickle.dump(result, sys.stdout.buffer)


def _load(content: bytes, wanted: str | None, table: str, source: str) -> Sheet:
    sheet = _chosen_sheet(content, wanted, table, source)
    rows = sheet.to_python(skip_empty_area=False)
    name, merged = sheet.name, sheet.merged_cell_ranges
    del sheet
    width = len(rows[0]) if rows else 0
    filled = [width - row.count("") for row in rows]
    if len(rows) * width > max(FEW_CELLS, CELLS_PER_FILLED * sum(filled)):
        raise InputError(
            f"the sheet {name!r} of {source} reaches to {cellname(len(rows) - 1, width - 1)}, "
            f"though only {sum(filled):,} of its cells are filled. {_STRAY_CELLS}"
        )
    marks = marks_of(content, name, any(time in map(type, row) for row in rows))
    return Sheet(
        rows,
        merged or marks.merged,
        [row for span in marks.hidden_rows for row in span if row < len(rows) and filled[row]],
        [column for column in range(width) if any(column in s for s in marks.hidden_columns)],
        sorted(
            (row, column)
            for row, column in marks.negative
            if row < len(rows) and column < width and isinstance(rows[row][column], time)
        ),
    )


def _chosen_sheet(content: bytes, wanted: str | None, table: str, source: str) -> CalamineSheet:
    book = load_workbook(io.BytesIO(content))
    names = [sheet.name for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if wanted is None:
        filled = names
        if len(names) > 1:
            filled = [name for name in names if book.get_sheet_by_name(name).height]
        if len(filled) > 1:
            raise InputError(
                f"{source} has the sheets {quoted(filled)}. Name one, such as with "
                f"{shell_option('--sheet', f'{table}={filled[0]}', is_list=False)}."
            )
        hidden = [s.name for s in book.sheets_metadata if s.visible != SheetVisibleEnum.Visible]
        if filled and filled[0] in hidden:
            raise InputError(
                f"the only sheet of {source} that holds something, {filled[0]!r}, is hidden. If "
                "you mean that one, show it or name it with --sheet."
            )
        return book.get_sheet_by_name((filled or book.sheet_names)[0])
    known = {str(number): name for number, name in enumerate(names, 1)}
    known |= {normalized_heading(name): name for name in names}
    if normalized_heading(wanted) not in known:
        raise InputError(
            f"{source} has no sheet {wanted!r}; --sheet takes one of {quoted(names)}, or its "
            "position from 1"
        )
    return book.get_sheet_by_name(known[normalized_heading(wanted)])
