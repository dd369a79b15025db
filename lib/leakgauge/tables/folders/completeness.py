"""Signs that a table in several files is incomplete, or holds the same rows twice."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from leakgauge.runs.storage import PARQUET_MAGIC, Entry, Location
from leakgauge.tables.folders.listing import partition_columns
from leakgauge.tables.schema import Schema, quoted
from leakgauge.tables.text.file_start import SAMPLE_BYTES

MAX_NAMED_FILES = 3
UNFINISHED = "_temporary"  # where Spark and Hadoop keep the parts that they are still writing


def doubts_about(
    location: Location, files: Sequence[Entry], schema: Schema, headings: Sequence[str]
) -> Iterator[str]:
    """Reasons why an audit of these files cannot pass.

    `headings` names the columns that it reads.
    """

    def folder_values(file: Entry) -> tuple[str, ...]:
        steps, levels_up = file.location.uri.split("/"), partition_columns(file.location, location)
        return tuple(steps[-1 - levels_up[name]] for name in levels_up if name in headings)

    def named(entries: Sequence[Entry]) -> str:
        return quoted([_name_within(location, file) for file in entries], most=MAX_NAMED_FILES)

    if empty := [file for file in files if not file.size]:
        yield (
            f"Of the {len(files):,} files of --{schema.name}, {len(empty):,} "
            f"{'is' if len(empty) == 1 else 'are'} empty ({named(empty)}), so rows may have been "
            "lost. Restore them, or remove them if they never had rows."
        )
    if location.is_folder() and (location / UNFINISHED).exists():
        yield (
            f"The folder of --{schema.name} holds a folder {UNFINISHED}, so the program that "
            "wrote it may not have finished, and rows may be missing. Write the table again, or "
            f"remove {UNFINISHED} if the table is complete."
        )
    if schema.counts_repeats and (copies := _find_copies(files, folder_values)):
        yield (
            f"Some files of --{schema.name} look like copies of each other ({named(copies)}). A "
            "person who is read twice never looks unique, which hides risk. Keep one copy of each."
        )


def _name_within(folder: Location, file: Entry) -> str:
    return file.location.uri.removeprefix(f"{folder.uri}/").removeprefix("file:")


def _find_copies(files: Sequence[Entry], folder_values: Callable[[Entry], object]) -> list[Entry]:
    """Two files that look like copies of each other, such as a.csv and a.csv.gz, or else none.

    Such files have rows, start with the same bytes, have the same size or base name, and get the
    same column values from their folders.
    """
    alike = defaultdict(list)
    for file in (file for file in files if file.size):
        folder, _, name = file.location.uri.rpartition("/")
        for likeness in (file.size, (folder, name.partition(".")[0])):
            alike[likeness, folder_values(file)].append(file)
    for group in (group for group in alike.values() if len(group) > 1):
        seen: dict[int, Entry] = {}
        for file in group:
            head = file.location.read_bytes(SAMPLE_BYTES)
            first = seen.setdefault(hash(head), file)
            if first is not file and _has_rows(file.location, head):
                return [first, file]
    return []


def _has_rows(file: Location, head: bytes) -> bool:
    if head.startswith(PARQUET_MAGIC):
        return bool(file.parquet_rows())
    return len(head.strip().splitlines()) > 1
