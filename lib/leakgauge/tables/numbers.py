"""The one way to read a number, whether from a Python text, an Arrow column or a Spark column.

A number has an optional sign, digits with at most one decimal mark, and an optional exponent:
`-3`, `2.5`, `2,5`, `.5`, `1e-3`. Either mark is accepted wherever it cannot group thousands.
Grouped thousands, as in `1,234.5` or `1.234,5`, are read only if the decimal mark is known. Without
it `1,234` is no number, and `1.234` has a decimal point. Nor are `inf`, `NaN` and all from 1e100 up
numbers, so that sums and squares stay finite.
"""

from __future__ import annotations

import re
from collections.abc import Collection
from decimal import Decimal
from enum import Enum, auto

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute as pc
from pyspark.sql import Column
from pyspark.sql import functions as F

LIMIT = 1e100

# The patterns mean the same to Python, Arrow and Java, and must match a whole text. Each `decimal`
# below is "point", "comma", or None if the mark is not known.
_UNGROUPED = r"[+-]?([0-9]+([.,][0-9]*)?|[.,][0-9]+)([eE][+-]?[0-9]{1,3})?"
_LEADING_GROUP = r"[+-]?[1-9][0-9]{0,2}"
_GROUPED = {
    "point": _LEADING_GROUP + r"(,[0-9]{3})+(\.[0-9]*)?",
    "comma": _LEADING_GROUP + r"(\.[0-9]{3})+(,[0-9]*)?",
}
GROUP_MARKS = {"point": ",", "comma": "."}
_THOUSANDS_OR_DECIMALS = {mark: rf"{_LEADING_GROUP}[{mark}][0-9]{{3}}" for mark in ",."}
_WHOLE = r"0|-?[1-9][0-9]*"
# A text that reads as a number but is more likely a code: 007, 12e345, or a very long one.
_CODE = r"[+-]?0[0-9].*|.*[eE][+-]?[0-9]{3}|.{101,}"


def number_in(text: str, decimal: str | None = None) -> Decimal | None:
    """The number that a text spells, with every digit kept, or None."""
    if decimal and re.fullmatch(_GROUPED[decimal], text):
        text = text.replace(GROUP_MARKS[decimal], "")
    is_unclear = not decimal and re.fullmatch(_THOUSANDS_OR_DECIMALS[","], text)
    if is_unclear or not re.fullmatch(_UNGROUPED, text):
        return None
    number = Decimal(text.replace(",", "."))
    return number if abs(float(number)) < LIMIT else None


def numbers_in(
    texts: pa.Array | pa.ChunkedArray, decimal: str | None = None
) -> NDArray[np.float64]:
    """The number in each text of an Arrow column, or NaN."""
    if decimal:
        ungrouped = pc.replace_substring(texts, GROUP_MARKS[decimal], "")
        texts = pc.if_else(_fit(texts, _GROUPED[decimal]), ungrouped, texts)
    else:
        texts = pc.if_else(_fit(texts, _THOUSANDS_OR_DECIMALS[","]), None, texts)
    plain = pc.if_else(_fit(texts, _UNGROUPED), pc.replace_substring(texts, ",", "."), None)
    numbers = np.asarray(plain.cast(pa.float64()).fill_null(np.nan))
    return np.where(np.abs(numbers) < LIMIT, numbers, np.nan)


def number_column(text: Column, decimal: str | None = None) -> Column:
    """The number in each text of a Spark column, or null."""
    plain = F.when(_matches(text, _UNGROUPED), text)
    if decimal:
        ungrouped = F.replace(text, F.lit(GROUP_MARKS[decimal]))
        plain = F.when(has_groups(text, decimal), ungrouped).otherwise(plain)
    else:
        plain = F.when(~could_be_thousands(text, ","), plain)
    number = F.replace(plain, F.lit(","), F.lit(".")).cast("double")
    # Few texts could spell so large a number, and only those are parsed twice.
    may_be_huge = text.contains("e") | text.contains("E") | (F.octet_length(text) >= 100)
    return F.when(~may_be_huge | (F.abs(number) < LIMIT), number)


def has_groups(text: Column, decimal: str) -> Column:
    """Whether each text of a Spark column is a number with grouped thousands."""
    return text.contains(GROUP_MARKS[decimal]) & _matches(text, _GROUPED[decimal])


def could_be_thousands(text: Column, mark: str) -> Column:
    """Whether the `mark` in each text could be a decimal mark or group thousands, as in 1,234."""
    return text.contains(mark) & _matches(text, _THOUSANDS_OR_DECIMALS[mark])


def looks_like_number(text: str) -> bool:
    """Whether a text has only a number's characters, however its marks are placed.

    This tells data from headings, so a date such as 1.2.2024, or a lone point, counts too.
    """
    return bool(re.fullmatch(r"[-+]?[\d.,]+([eE][-+]?\d+)?", text))


def _fit(texts: pa.Array | pa.ChunkedArray, pattern: str) -> pa.Array | pa.ChunkedArray:
    return pc.match_substring_regex(texts, rf"\A(?:{pattern})\z")


def _matches(text: Column, pattern: str) -> Column:
    return text.rlike(rf"\A(?:{pattern})\z")


# Numbers as people type them, which an attacker can read although they are not plain.


def without_units(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    """Take out signs of currency and percent, and spaces. Make any kind of minus a plain one."""
    bare = pc.replace_substring_regex(texts, r"[\p{Sc}%'\s\p{Zs}]", "")
    return pc.replace_substring_regex(bare, r"^\x{2212}(.*)$|^\((.*)\)$|^(.*)-$", r"-\1\2\3")


def likely_decimal(texts: pa.ChunkedArray) -> str:
    """The decimal mark of some texts: a point, unless more of them make sense only with a comma."""
    by_comma, by_point = (
        pc.sum(pc.match_substring_regex(texts, sign), min_count=0).as_py()
        for sign in (
            r",(\d{1,2}|\d{4,})$|\.\d{3}[.,]|^-?0,",
            r"\.(\d{1,2}|\d{4,})$|,\d{3}[.,]|^-?0\.",
        )
    )
    return "comma" if by_comma > by_point else "point"


# Whether a whole column holds numbers, so that 3, 3.0 and 3e0 are one value.


class Form(Enum):
    """How a cell is written. A column is judged by the set of its cells' forms."""

    WHOLE = auto()  # 3
    WHOLE_AS_FLOAT = auto()  # 3.0
    WITH_POINT = auto()  # 2.5, and also +3 and 3e0
    WITH_COMMA_OR_GROUPS = auto()  # 2,5, or 1,234 under a known decimal mark
    MAYBE_THOUSANDS = auto()  # 1.000 without a known decimal mark
    TEXT = auto()  # all else, including codes such as 007


def forms_of(texts: pa.Array | pa.ChunkedArray, decimal: str | None = None) -> set[Form]:
    """The forms that occur among some texts. Give each text once, and no marks for empty cells."""
    patterns = [  # the first that fits a text holds
        (_CODE, Form.TEXT),
        (_WHOLE, Form.WHOLE),
        (_GROUPED[decimal], Form.WITH_COMMA_OR_GROUPS)
        if decimal
        else (_THOUSANDS_OR_DECIMALS["."], Form.MAYBE_THOUSANDS),
        (r"(0|-?[1-9][0-9]{0,14})\.0+", Form.WHOLE_AS_FLOAT),
        ("[^,]*", Form.WITH_POINT),
        (".*", Form.WITH_COMMA_OR_GROUPS),
    ]
    numbers = texts.filter(~np.isnan(numbers_in(texts, decimal)))
    forms = {Form.TEXT} if len(numbers) < len(texts) else set()
    for pattern, form in patterns:
        others = numbers.filter(pc.invert(_fit(numbers, pattern)))
        if len(others) < len(numbers):
            forms.add(form)
        numbers = others
    return forms


def are_numbers(forms: Collection[Form], are_ids: bool = False) -> bool:
    """Whether a column with cells of these forms holds numbers.

    Ids do only if all are whole: 1.1 and 1.10 are two people, while 1 and 1.0 are one.
    """
    if not forms or Form.TEXT in forms:
        return False
    if are_ids:
        return set(forms) <= {Form.WHOLE, Form.WHOLE_AS_FLOAT}
    # Beside 800 or 2,5 the cell 1.000 may be a thousand. Beside 2.5, or among its like, it is not.
    shows_point = Form.WITH_POINT in forms or Form.WHOLE_AS_FLOAT in forms or len(forms) == 1
    return Form.MAYBE_THOUSANDS not in forms or shows_point


def number_spelling(text: str, decimal: str | None = None) -> str:
    """The one spelling that a column of numbers gives this text. Other texts stay as they are."""
    exact = None if re.fullmatch(f"{_WHOLE}|{_CODE}", text) else number_in(text, decimal)
    if exact is None:
        return text
    number = float(exact)
    if exact.as_tuple().exponent == 0:  # whole as written, so it keeps more digits than a float
        return str(int(exact))
    return str(int(number)) if number.is_integer() and abs(number) < 2**53 else repr(number)
