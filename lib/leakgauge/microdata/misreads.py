"""Finding signs that a table's cells were not read as they were meant, so that it looks too safe.

There are two kinds: a mark for no answer that passes for a value, and one value in two spellings.
Either makes the secrets of a class look more varied than they are, or hides a match.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence

import pyarrow as pa
from pyarrow import compute as pc

from leakgauge.caveats import Caveat, doubt, note, warning
from leakgauge.engines.engine import Engine
from leakgauge.engines.tables import parts_for, with_size
from leakgauge.microdata.cells import TidyTable, without_leading_zeros
from leakgauge.microdata.headings import column_name, column_names, distinct_headings
from leakgauge.microdata.sums import LabelledTables, add_up_labelled, send_labelled_sums
from leakgauge.sentences import counted, quoted, shell_option
from leakgauge.tables.schema import BITS, MISSING_MARKS

# Marks for no answer beyond MISSING_MARKS: those of Stata, SAS, spreadsheets and pandas.
_MARK = r"^(\.[a-z_]?|\?+|-+|<na>|nat|n\.a\.|missing|#null!|#value!|#div/0!)$"
MAX_NAMED_MARKS = 30


def find_missing_marks(
    engine: Engine, table: TidyTable, secrets: Sequence[str], ids: Sequence[str | None]
) -> tuple[list[str], list[Caveat]]:
    """Texts that usually mean no answer, in the columns of secrets and of ids with these headings.

    Python writes a missing value as None. As a secret that may well be true, and is only warned of.
    """
    headings, caveats = distinct_headings([*secrets, *ids]), []

    def marks_in(batch: pa.Table) -> set[tuple[str, str]]:
        found: set[tuple[str, str]] = set()
        for heading in headings:
            texts = batch[column_name(heading)].unique()
            lower = pc.utf8_lower(texts)
            is_word = pc.is_in(lower, pa.array(sorted(MISSING_MARKS)))
            is_mark = pc.or_(is_word, pc.match_substring_regex(lower, _MARK))
            marks = sorted(texts.filter(is_mark).to_pylist())[:MAX_NAMED_MARKS]
            marks += texts.filter(pc.equal(texts, "None")).to_pylist()
            found.update((heading, mark) for mark in marks)
        return found

    found = engine.reduce(marks_in, set.union, table.batches) if headings else set()
    with_none = sorted(heading for heading in secrets if (heading, "None") in found)
    found -= {(heading, "None") for heading in with_none}
    for heading in headings:
        if marks := sorted({mark for column, mark in found if column == heading}):
            caveats.append(
                doubt(
                    f"In {heading!r}, {quoted(marks, MAX_NAMED_MARKS)} was counted as a real "
                    "value, which can hide a leak, so the table cannot pass. If it means no "
                    f"answer, add {shell_option('--missing', *marks)}; if not, give it a plainer "
                    "name."
                )
            )
    if with_none:
        caveats.append(
            warning(
                f"In {quoted(with_none)}, 'None' was counted as a real value. If it means no "
                "answer, the risk may be too low: add --missing None."
            )
        )
    return sorted({mark for _, mark in found}), caveats


def spelling_caveats(
    engine: Engine, table: TidyTable, *, secrets: Sequence[str] = (), keys: Sequence[str] = ()
) -> Iterator[Caveat]:
    """Values in two spellings, in the columns with these headings.

    A key's spellings split a class. That is only a note, as whoever has the table sees them too.
    """
    text_keys = [name for name in column_names(keys) if name not in table.numbers]
    near = _count_near_matches(engine, [table], [*column_names(secrets), *text_keys])
    for heading in secrets:
        if near[column_name(heading), "case"]:
            yield doubt(
                f"In {heading!r}, some values differ only in upper and lower case, in spacing, in "
                "how an accent is encoded, in a final stop or comma, or as 1 does from 1.0. They "
                "were counted as different secrets, which can hide a leak, so the table cannot "
                "pass. Write each in one way."
            )
    for heading in keys:
        if count := near[column_name(heading), "case"]:
            yield note(
                f"The key {heading!r} has {counted(count, 'value')} that another value matches but "
                "for upper and lower case, spacing (such as a no-break space), Unicode form (how "
                "an accent is encoded) or an ending such as .0. Each spelling counts as a value of "
                "its own, so more people may stand out. Write each value in one way."
            )


def auxiliary_caveats(
    engine: Engine, table: TidyTable, auxiliary: TidyTable, headings: Sequence[str]
) -> Iterator[Caveat]:
    """Keys that the two tables write differently, so that people do not match."""
    near = _count_near_matches(engine, [table, auxiliary], column_names(headings))
    for heading in headings:
        if count := near[column_name(heading), "zeros"]:
            yield doubt(
                f"In {heading!r}, {counted(count, 'value')} of the auxiliary table would match "
                "only without leading zeros, which one table seems to have lost. Matches are "
                f"missed, so the table cannot pass. Add {shell_option('--ignore-zeros', heading)}, "
                "or restore the zeros."
            )
        if count := near[column_name(heading), "case"]:
            yield doubt(
                f"In {heading!r}, {counted(count, 'value')} of the auxiliary table would match "
                "only if case, spacing, the encoding of accents and endings like .0 were ignored. "
                "Matches are missed, so the table cannot pass. Write them alike in both tables."
            )


def _without_slips(texts: pa.Array) -> pa.Array:
    """Texts in one case, spacing and Unicode form, without the ending of `1.50` or `flu.`."""
    plain = pc.utf8_lower(pc.utf8_normalize(texts, "NFKC"))
    plain = pc.replace_substring_regex(plain, r"\s+", " ")
    plain = pc.replace_substring_regex(plain, r"^(-?\d+\.\d*?)0+$", r"\1")
    return pc.replace_substring_regex(plain, r"([\pL\pN])[.,;]+$", r"\1")


def _count_near_matches(
    engine: Engine, tables: Sequence[TidyTable], names: Sequence[str]
) -> Counter[tuple[str, str]]:
    """Count the values of each column that differ from another only in spelling.

    `case` counts the differences that `_without_slips` removes, and `zeros` those of
    leading zeros. One table is compared with itself. Of two, the second's values are looked up in
    the first, and a value that is there in exactly its own spelling does not count.
    """

    def spellings(batch: pa.Table) -> LabelledTables[str]:
        for name in names:
            typed = batch[name].unique()
            lower = _without_slips(typed)
            forms = {"loose": without_leading_zeros(lower), "lower": lower, "typed": typed}
            yield name, with_size(pa.table(forms))

    def count(*mail: LabelledTables[str]) -> Counter[tuple[str, str]]:
        near: Counter[tuple[str, str]] = Counter()
        first, *others = map(add_up_labelled, mail)
        for name, values in first.items():
            if not others:
                near[name, "case"] = len(values) - len(values["lower"].unique())
            elif (sought := others[0].get(name)) is not None:
                typed, lower, loose = (
                    pc.sum(pc.is_in(sought[form], values[form].combine_chunks())).as_py()
                    for form in ("typed", "lower", "loose")
                )
                near[name, "case"], near[name, "zeros"] = lower - typed, loose - lower
        return near

    if not names:
        return Counter()
    parts = parts_for(max(table.rows for table in tables))
    mail = [send_labelled_sums(engine, spellings, table.batches, parts) for table in tables]
    return sum(engine.ask(count, *mail), Counter())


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
    texts = _without_slips(pa.array(values, pa.string())).to_pylist()
    for text, name in zip(texts, names, strict=True) if has_many else ():
        plain = " ".join(text.split()).removesuffix(".0")
        spellings.setdefault(str(BITS.get(plain, plain)), []).append(name)
    for alike in (group for group in spellings.values() if len(group) > 1):
        yield doubt(
            f"{quoted(alike)} look like one value of the secret, but were counted as different "
            "ones. That can hide a leak, so no level can pass. Write the value in one way, or use "
            "names that differ more."
        )
