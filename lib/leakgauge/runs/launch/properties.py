"""Java's properties format, read as Spark reads it."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from leakgauge.errors import InputError

_BLANKS = " \t\f"
_ENTRY = re.compile(r"((?:\\.|[^\\=: \t\f])*)[ \t\f]*[=:]?[ \t\f]*(.*)")
_ESCAPES = {"t": "\t", "n": "\n", "r": "\r", "f": "\f"}


def read_properties(path: Path) -> dict[str, str]:
    try:
        return parse_properties(path.read_text(encoding="utf-8", errors="replace"))
    except OSError as error:
        raise InputError(f"cannot read the Spark properties {path}: {error.strerror}") from error
    except ValueError:
        raise InputError(
            f"the Spark properties {path} hold a \\u that four hexadecimal digits do not follow. "
            "Write a backslash as two."
        ) from None


def parse_properties(text: str) -> dict[str, str]:
    """A key ends at '=', ':' or a blank. Of two entries with one key, the later wins."""
    entries = filter(None, map(_ENTRY.match, _entry_lines(text)))
    return {_unescape(entry[1]): _unescape(entry[2]).strip(_BLANKS) for entry in entries}


def format_properties(properties: Mapping[str, str]) -> str:
    """For keys without blanks or separators. Java reads the escapes that JSON writes."""
    return "".join(f"{key}={json.dumps(value)[1:-1]}\n" for key, value in properties.items())


def _entry_lines(text: str) -> Iterator[str]:
    """The lines without comments, each joined to the next if it ends in a lone backslash."""
    entry = ""
    for line in [*re.split(r"\r\n|\r|\n", text), ""]:
        line = line.lstrip(_BLANKS)
        if not entry and line.startswith(("#", "!")):
            continue
        entry += line
        if (len(line) - len(line.rstrip("\\"))) % 2:
            entry = entry[:-1]
        elif entry:
            yield entry
            entry = ""


def _unescape(text: str) -> str:
    def character(escape: re.Match[str]) -> str:
        code = escape[1]
        return chr(int(code[1:], 16)) if code[0] == "u" else _ESCAPES.get(code, code)

    units = re.sub(r"\\(u[0-9a-fA-F]{4}|.)", character, text)
    return units.encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # joins \u pairs
