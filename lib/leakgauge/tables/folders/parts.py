"""Signs that a table in several files is not all there, or is there twice."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from leakgauge.runs.storage import PARQUET_MAGIC, Entry, Location
from leakgauge.tables.folders.listing import partitions_of
from leakgauge.tables.schema import Schema, quoted
from leakgauge.tables.text.head import HEAD_BYTES

NAMED_FILES = 3
UNFINISHED = "_temporary"  # where Spark and Hadoop keep the parts that they are still writing


def doubts_about(
    location: Location, files: Sequence[Entry], schema: Schema, headings: Sequence[str]
) -> Iterator[str]:
    """Reasons why an audit of these files, in the columns with these headings, cannot pass."""

    def folder_values(file: Entry) -> tuple[str, ...]:
        steps, heights = file.location.uri.split("/"), partitions_of(file.location, location)
        return tuple(steps[-1 - heights[name]] for name in heights if name in headings)

    def named(some: Sequence[Entry]) -> str:
        return quoted([_name_within(location, file) for file in some], most=NAMED_FILES)

    if empty := [file for file in files if not file.size]:
        yield (
            f"Of the {len(files):,} files of --{schema.name}, {len(empty):,} "
            f"{'is' if len(empty) == 1 else 'are'} empty ({named(empty)}), so rows may have been "
            "lost. Restore them, or remove them if they never had rows."
        )
    if location.is_folder() and (location / UNFINISHED).exists():
        yield (
            f"The folder of --{schema.name} holds {UNFINISHED}, so whatever wrote it may not have "
            "finished. Write it again, or remove that if the table is whole."
        )
    if schema.counts_repeats and (copies := _copies(files, folder_values)):
        yield (
            f"Some files of --{schema.name} look like copies of each other ({named(copies)}), and "
            "a person who is read twice is never unique. Keep one of each."
        )


def _name_within(folder: Location, file: Entry) -> str:
    return file.location.uri.removeprefix(f"{folder.uri}/").removeprefix("file:")


def _copies(files: Sequence[Entry], folder_values: Callable[[Entry], object]) -> list[Entry]:
    """Files with rows that have the same start, and the same size or name, as a.csv and a.csv.gz.

    They must also get the same values from their folders.
    """
    alike = defaultdict(list)
    for file in (file for file in files if file.size):
        folder, _, name = file.location.uri.rpartition("/")
        for likeness in (file.size, (folder, name.partition(".")[0])):
            alike[likeness, folder_values(file)].append(file)
    for group in (own for own in alike.values() if len(own) > 1):
        seen: dict[int, Entry] = {}
        for file in group:
            head = file.location.read_bytes(HEAD_BYTES)
            first = seen.setdefault(hash(head), file)
            if first is not file and _has_rows(file.location, head):
                return [first, file]
    return []


def _has_rows(file: Location, head: bytes) -> bool:
    if head.startswith(PARQUET_MAGIC):
        return bool(file.parquet_rows())
    return len(head.strip().splitlines()) > 1
