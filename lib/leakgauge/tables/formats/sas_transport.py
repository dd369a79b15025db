"""The SAS transport files that ReadStat would misread without any error."""

from __future__ import annotations

import io
import re
from typing import Any

from pyreadstat import read_xport

from leakgauge.errors import InputError
from leakgauge.tables.schema import quoted

RECORD_BYTES = 80


def check_one_whole_data_set(content: bytes, metadata: Any, source: str) -> None:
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
