"""Lists of files and their sizes, which show whether a store or a result is still complete."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from leakgauge.runs.storage import Location


def file_sizes(entry: Location, root: Location) -> dict[str, int]:
    """The size of each file at or below `entry`, by its path from `root`."""
    return {file.location.uri.removeprefix(f"{root.uri}/"): file.size for file in entry.files()}


def take_inventory(folder: Location) -> dict[str, int]:
    """The size of each file, by its path in the folder. Checksums and markers do not count."""
    return {
        path: size
        for path, size in file_sizes(folder, folder).items()
        if not path.rpartition("/")[2].startswith((".", "_"))
    }


def losses(recorded: Mapping[str, int], found: Mapping[str, int]) -> Iterator[str]:
    """A phrase for each recorded file that is now missing, or has another size."""
    for path, size in recorded.items():
        if path not in found:
            yield f"the file {path} is missing"
        elif found[path] != size:
            yield f"the file {path} has {found[path]:,} bytes in place of {size:,}"
