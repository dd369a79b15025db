"""What every package needs to word a message: a count with its noun, and the mark of a note."""

NOTE = "Note: "


def counted(number: int, noun: str, plural: str | None = None) -> str:
    """Such as `1 row` and `1,200 rows`."""
    return f"{number:,} {noun if number == 1 else plural or f'{noun}s'}"


def as_note(warning: str) -> str:
    """Mark a warning that does not weaken the verdict.

    A report shows every unmarked warning right under the verdict, and folds the notes away. The
    mark is part of the text, so that it lasts through saved stages and graph stores.
    """
    return NOTE + warning


def is_note(warning: str) -> bool:
    return warning.startswith(NOTE)
