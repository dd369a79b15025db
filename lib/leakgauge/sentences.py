"""What every package needs to word a message: counts with their nouns, and users' own texts."""

import shlex
from collections.abc import Sequence


def counted(number: int, noun: str, plural: str | None = None) -> str:
    """Such as `1 row` and `1,200 rows`."""
    return f"{number:,} {noun if number == 1 else plural or f'{noun}s'}"


def quoted(texts: Sequence[str], most: int = 20) -> str:
    """Users' texts for a message: escaped, and cut short where they are long or many."""
    shown = [repr(text if len(text) <= 80 else f"{text[:77]}...") for text in texts[:most]]
    if len(texts) > most:
        shown.append("...")
    return ", ".join(shown)


def shell_option(option: str, *values: str, is_list: bool = True) -> str:
    """An option and its values, as they must be typed into a shell."""
    listed = (
        '"{}"'.format(value.replace('"', '""')) if is_list and "," in value else value
        for value in values
    )
    return f"{option} {shlex.quote(','.join(listed))}"
