"""Signs that a table's cells were not read as they were meant, so that it may look too safe.

Each function yields messages. Those that are called doubts keep the gate from passing.
"""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence

import pyarrow as pa
from pyarrow import compute as pc

from leakgauge.caveats import Caveat, doubt
from leakgauge.engines.engine import Engine
from leakgauge.engines.tables import by_keys, summed
from leakgauge.microdata.cells import LEADING_ZEROS, TidyTable, merged_spellings
from leakgauge.microdata.headings import column_name, column_names, distinct_headings
from leakgauge.sentences import as_note, counted
from leakgauge.tables.schema import BITS, MISSING_MARKS, quoted, shell_option

# Marks for no answer beyond MISSING_MARKS: those of Stata, SAS, spreadsheets and pandas.
_MARK = r"^(\.[a-z_]?|\?+|-+|<na>|nat|n\.a\.|missing|#null!|#value!|#div/0!)$"
MAX_NAMED_MARKS = 30


def secret_spelling_doubts(
    engine: Engine, table: TidyTable, headings: Sequence[str], parts: int
) -> Iterator[str]:
    """Marks for no answer, and secrets in two spellings. Either makes a class look more varied."""
    near = _count_near_matches(engine, [table], column_names(headings), parts)
    for heading in headings:
        yield from missing_mark_doubts(engine, table, heading)
        if near[column_name(heading), "case"]:
            yield (
                f"In {heading!r}, some values differ only in upper and lower case, in spacing, in "
                "how an accent is encoded, or as 1 does from 1.0. They were counted as different "
                "secrets, which can hide a leak, so the table cannot pass. Write each in one way."
            )


def key_spelling_notes(
    engine: Engine, table: TidyTable, headings: Sequence[str], parts: int
) -> Iterator[str]:
    """Keys in two spellings split a class. Whoever has the table sees the difference too."""
    texts = [name for name in column_names(headings) if name not in table.numbers]
    near = _count_near_matches(engine, [table], texts, parts)
    for heading in headings:
        if count := near[column_name(heading), "case"]:
            yield as_note(
                f"The key {heading!r} has {counted(count, 'value')} that another value matches but "
                "for upper and lower case, spacing (such as a no-break space), Unicode form (how "
                "an accent is encoded) or a final .0. Each spelling counts as a value of its own, "
                "so more people may stand out. Write each value in one way."
            )


def merged_number_warnings(
    engine: Engine, table: TidyTable, headings: Sequence[str]
) -> Iterator[str]:
    """Codes such as 250.1 and 250.10 are merged, since as numbers they are equal."""
    merged = merged_spellings(engine, table, column_names(headings))
    for heading in distinct_headings(headings):
        if spellings := merged[column_name(heading)]:
            yield (
                f"In {heading!r}, equal numbers such as 3.0 and 3 were counted as one value, which "
                f"merged {counted(spellings, 'spelling')}. If they are different codes, the risk "
                "may be too low: put a letter before each."
            )


def none_warnings(engine: Engine, table: TidyTable, headings: Sequence[str]) -> Iterator[str]:
    """Python writes a missing value as None. As often it is a true answer, so it is no doubt."""

    def holders(batch: pa.Table) -> list[str]:
        return [
            name for name in headings if pc.any(pc.equal(batch[column_name(name)], "None")).as_py()
        ]

    if headings and (
        with_none := {name for names in engine.ask(holders, table.batches) for name in names}
    ):
        yield (
            f"In {quoted(sorted(with_none))}, 'None' was counted as a real value. If it means no "
            "answer, the risk may be too low: add --missing None."
        )


def missing_mark_doubts(engine: Engine, table: TidyTable, heading: str) -> Iterator[str]:
    """Texts that usually mean no answer, in a column of secrets or of ids."""

    def marks(batch: pa.Table) -> list[str]:
        texts = batch[column_name(heading)].unique()
        lower = pc.utf8_lower(texts)
        is_word = pc.is_in(lower, pa.array(sorted(MISSING_MARKS)))
        is_mark = pc.or_(is_word, pc.match_substring_regex(lower, _MARK))
        return sorted(texts.filter(is_mark).to_pylist())[:MAX_NAMED_MARKS]

    if seen_marks := sorted(
        {mark for in_batch in engine.ask(marks, table.batches) for mark in in_batch}
    ):
        yield (
            f"In {heading!r}, {quoted(seen_marks, MAX_NAMED_MARKS)} was counted as a real value, "
            "which can hide a leak, so the table cannot pass. If it means no answer, add "
            f"{shell_option('--missing', *seen_marks)}; if not, give it a plainer name."
        )


def secret_value_caveats(values: Sequence[str], names: Sequence[str]) -> Iterator[Caveat]:
    """Marks for no answer, and twin spellings, among the few values of a secret (in lower case).

    A secret with just two values, such as + and -, probably means both. So only the plainest marks
    are doubted there. `names` are what a report may call the values.
    """
    has_many = len(values) > 2
    marks = [
        value for value in values if value in MISSING_MARKS or (has_many and re.match(_MARK, value))
    ]
    if marks:
        yield doubt(
            f"{quoted(marks)} was counted as a real value of the secret, which can hide a leak, "
            "so no level can pass. If it means no answer, remove those rows; if not, give it a "
            "plainer name."
        )
    spellings: dict[str, list[str]] = {}
    for value, name in zip(values, names, strict=True) if has_many else ():
        plain = " ".join(unicodedata.normalize("NFKC", value).split()).removesuffix(".0")
        spellings.setdefault(str(BITS.get(plain, plain)), []).append(name)
    for alike in (group for group in spellings.values() if len(group) > 1):
        yield doubt(
            f"{quoted(alike)} look like one value of the secret, but were counted as different "
            "ones. That can hide a leak, so no level can pass. Write the value in one way, or use "
            "names that differ more."
        )


def secret_value_doubts(values: Sequence[str], names: Sequence[str]) -> Iterator[str]:
    return map(str, secret_value_caveats(values, names))


def auxiliary_doubts(
    engine: Engine, table: TidyTable, auxiliary: TidyTable, headings: Sequence[str], parts: int
) -> Iterator[str]:
    """Keys that the two tables write differently, so that people do not match."""
    near = _count_near_matches(engine, [table, auxiliary], column_names(headings), parts)
    for heading in headings:
        if count := near[column_name(heading), "zeros"]:
            yield (
                f"In {heading!r}, {counted(count, 'value')} of the auxiliary table would "
                "match only without leading zeros, which one table seems to have lost. Matches are "
                "missed, so the table cannot pass. Add "
                f"{shell_option('--ignore-zeros', heading)}, or "
                "restore the zeros."
            )
        if count := near[column_name(heading), "case"]:
            yield (
                f"In {heading!r}, {counted(count, 'value')} of the auxiliary table would "
                "match only if case, spacing, the encoding of accents and a final .0 were ignored. "
                "Matches are missed, so the table cannot pass. Write them alike in both tables."
            )


def _count_near_matches(
    engine: Engine, tables: Sequence[TidyTable], names: Sequence[str], parts: int
) -> Counter[tuple[str, str]]:
    """Count the values of each column that differ from another only in spelling.

    `case` counts differences of case, spacing, Unicode form or a final .0, and `zeros` those of
    leading zeros. One table is compared with itself. Of two, the second's values are looked up in
    the first, and a value that is there in exactly its own spelling does not count.
    """

    def send(batch: pa.Table) -> Iterator[tuple[int, tuple[str, pa.Table]]]:
        for name in names:
            typed = batch[name].unique()
            lower = pc.utf8_lower(pc.utf8_normalize(typed, "NFKC"))
            lower = pc.replace_substring_regex(lower, r"\s+", " ")
            lower = pc.replace_substring_regex(lower, r"^(-?\d+)\.0+$", r"\1")
            loose = pc.replace_substring_regex(lower, LEADING_ZEROS, r"\1")
            forms = pa.table({"typed": typed, "lower": lower, "loose": loose})
            yield from ((part, (name, piece)) for part, piece in by_keys(forms, ["loose"], parts))

    def count(*received: list[tuple[str, pa.Table]]) -> Counter[tuple[str, str]]:
        near: Counter[tuple[str, str]] = Counter()
        for name in names:
            pieces = [[piece for column, piece in mail if column == name] for mail in received]
            if not all(pieces):
                continue
            first, last = (summed(pieces[index], ["typed", "lower", "loose"]) for index in (0, -1))
            if len(received) == 1:
                near[name, "case"] = len(first) - len(first["lower"].unique())
                continue
            typed, lower, loose = (
                pc.is_in(last[form], first[form].combine_chunks()).combine_chunks().true_count
                for form in ("typed", "lower", "loose")
            )
            near[name, "case"], near[name, "zeros"] = lower - typed, loose - lower
        return near

    if not names:
        return Counter()
    mail = [engine.send(send, table.batches) for table in tables]
    return sum(engine.ask(count, *mail), Counter())
