"""A survey's words for no answer, which a cell may hold, or the label of a code."""

import pyarrow as pa
from pyarrow import compute as pc

_REFUSALS = [
    "refus(ed|al)|declined?|dk|unknown|undisclosed|withheld|unanswered|skipped",
    "(prefer(s|red)?|(would |i.d )?rather) not",
    "(do|does|did)(n.?t| not) (know|answer|say|wish|want)",
    "no (answer|response|reply)",
    "not (known|stated|given|answered|reported|disclosed|specified|recorded|provided|asked|sure)",
]
_MORE_WORDS = "to|say|answer|disclose|state|refused|don.?t|know"
_REFUSAL = rf"^\W*(-?\d+\W+)?({'|'.join(_REFUSALS)})(\W+({_MORE_WORDS}))*\W*$"


def is_refusal(texts: pa.Array) -> pa.Array:
    """Whether each text is such words, perhaps after a code. Marks such as NA are not."""
    words = pc.replace_substring(texts, "_", " ")
    return pc.match_substring_regex(words, _REFUSAL, ignore_case=True)
