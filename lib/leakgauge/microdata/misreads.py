"""Signs that a table's cells were not read as they were meant, in a way that looks safe."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence

import pyarrow as pa
from pyarrow import compute as pc

from leakgauge.engines.engine import Engine
from leakgauge.engines.tables import by_keys, summed
from leakgauge.microdata.cells import LEADING_ZEROS, TidyTable, merged_spellings
from leakgauge.microdata.settings import column_name, distinct, names_of
from leakgauge.tables.schema import BITS, MISSING_MARKS, as_typed, quoted

# Also those of Stata, SAS, spreadsheets and pandas.
_MARK = r"^(\.[a-z_]?|\?+|-+|<na>|nat|n\.a\.|missing|#null!|#value!|#div/0!)$"
NAMED_MARKS = 30


def of_secrets(
    engine: Engine, table: TidyTable, headings: Sequence[str], parts: int
) -> Iterator[str]:
    """Each of these passes for another value, and so makes a class look diverse."""
    for heading in headings:
        yield from of_marks(engine, table, heading)
        if _differences(engine, [table], column_name(heading), parts)["case"]:
            yield (
                f"In {heading!r}, some values differ only in upper and lower case, in spacing, in "
                "how an accent is encoded, or as 1 does from 1.0, and counted as different "
                "secrets. Write each in one way."
            )


def of_numbers(engine: Engine, table: TidyTable, headings: Sequence[str]) -> Iterator[str]:
    """Codes such as 250.1 and 250.10, which are one number."""
    merged = merged_spellings(engine, table, names_of(headings))
    for heading in distinct(headings):
        if spellings := merged[column_name(heading)]:
            yield (
                f"In {heading!r}, {spellings:,} spellings were taken for the same number as "
                "another, as 3.0 is for 3. If they are different codes, put a letter before each."
            )


def of_none(engine: Engine, table: TidyTable, headings: Sequence[str]) -> Iterator[str]:
    """Python writes a gap so. It is as often a true answer, so it does not stop a pass."""

    def holders(own: pa.Table) -> list[str]:
        return [
            name for name in headings if pc.any(pc.equal(own[column_name(name)], "None")).as_py()
        ]

    if headings and (found := {name for own in engine.ask(holders, table.batches) for name in own}):
        yield (
            f"In {quoted(sorted(found))}, 'None' counted as a value. If that means no answer, add "
            "--missing None."
        )


def of_marks(engine: Engine, table: TidyTable, heading: str) -> Iterator[str]:
    """Texts that usually mean no answer, in a column of secrets or of ids."""

    def marks(own: pa.Table) -> list[str]:
        texts = own[column_name(heading)].unique()
        lower = pc.utf8_lower(texts)
        is_word = pc.is_in(lower, pa.array(sorted(MISSING_MARKS)))
        is_mark = pc.or_(is_word, pc.match_substring_regex(lower, _MARK))
        return sorted(texts.filter(is_mark).to_pylist())[:NAMED_MARKS]

    if found := sorted({mark for own in engine.ask(marks, table.batches) for mark in own}):
        yield (
            f"In {heading!r}, {quoted(found, NAMED_MARKS)} counted as a value. If that means "
            f"no answer, add {as_typed('--missing', *found)}; if not, give it a plainer name."
        )


def of_values(values: Sequence[str]) -> Iterator[str]:
    """The same for a secret's few values, in lower case. Of just two, none is likely a slip."""
    has_many = len(values) > 2
    marks = [own for own in values if own in MISSING_MARKS or (has_many and re.match(_MARK, own))]
    if marks:
        yield (
            f"{quoted(marks)} was taken for a value of the secret. If it means no answer, remove "
            "those rows; if not, give it a plainer name."
        )
    spellings: dict[str, list[str]] = {}
    for value in values if has_many else ():
        plain = " ".join(unicodedata.normalize("NFKC", value).split()).removesuffix(".0")
        spellings.setdefault(str(BITS.get(plain, plain)), []).append(value)
    for alike in (own for own in spellings.values() if len(own) > 1):
        yield (
            f"{quoted(alike)} were taken for different values of the secret, but look like one. "
            "Write it in one way, or give them names that differ more."
        )


def of_auxiliary(
    engine: Engine, table: TidyTable, auxiliary: TidyTable, headings: Sequence[str], parts: int
) -> Iterator[str]:
    """Keys that the two tables write differently, so that people do not match."""
    for heading in headings:
        found = _differences(engine, [table, auxiliary], column_name(heading), parts)
        if found["zeros"]:
            yield (
                f"In {heading!r}, {found['zeros']:,} values of the auxiliary table match only "
                "without leading zeros, which one of the tables seems to have lost. Add "
                f"{as_typed('--ignore-zeros', heading)}, or restore them."
            )
        if found["case"]:
            yield (
                f"In {heading!r}, {found['case']:,} values of the auxiliary table match only if "
                "case, spacing, the encoding of accents and a final .0 are ignored. Write them "
                "alike in both tables."
            )


def _differences(
    engine: Engine, tables: Sequence[TidyTable], name: str, parts: int
) -> Counter[str]:
    """By `case` and by `zeros`: the last table's values that the first has in another spelling.

    With two tables, those that the first also has in the same spelling do not count.
    """

    def send(own: pa.Table) -> Iterator[tuple[int, pa.Table]]:
        typed = own[name].unique()
        lower = pc.utf8_lower(pc.utf8_normalize(typed, "NFKC"))
        lower = pc.replace_substring_regex(lower, r"\s+", " ")
        lower = pc.replace_substring_regex(lower, r"^(-?\d+)\.0+$", r"\1")
        loose = pc.replace_substring_regex(lower, LEADING_ZEROS, r"\1")
        return by_keys(pa.table({"typed": typed, "lower": lower, "loose": loose}), ["loose"], parts)

    def count(*received: list[pa.Table]) -> Counter[str]:
        if not all(received):
            return Counter()
        first, last = (summed(received[at], ["typed", "lower", "loose"]) for at in (0, -1))
        if len(received) == 1:
            return Counter(case=len(first) - len(first["lower"].unique()))
        typed, lower, loose = (
            pc.is_in(last[form], first[form].combine_chunks()).combine_chunks().true_count
            for form in ("typed", "lower", "loose")
        )
        return Counter(case=lower - typed, zeros=loose - lower)

    mail = [engine.send(send, own.batches) for own in tables]
    return sum(engine.ask(count, *mail), Counter())
