"""Packing the environment's packages for a cluster: python -m leakgauge.runs.packing ARCHIVE.

The archive holds packages and no interpreter, so executors need a Python of the same minor version
on the same kind of machine. The archive's `python` script starts the executor's own Python with
these packages first on its path.
"""

from __future__ import annotations

import io
import sys
import tarfile
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

# Spark gives executors its own pyspark.
LEFT_OUT = {"pyspark", "py4j"}

_PYTHON_SCRIPT = """#!/bin/sh
PYTHONPATH="$(cd "$(dirname "$0")" && pwd)/packages:$PYTHONPATH" exec python{0}.{1} "$@"
"""


def needed_distributions(name: str = "leakgauge") -> dict[str, metadata.Distribution]:
    """The installed packages that a package depends on, directly or not."""
    found: dict[str, metadata.Distribution] = {}
    for requirement in map(Requirement, metadata.requires(name) or []):
        applies = requirement.marker is None or requirement.marker.evaluate({"extra": ""})
        if applies and requirement.name not in LEFT_OUT:
            distribution = metadata.distribution(requirement.name)
            found |= {distribution.name: distribution} | needed_distributions(requirement.name)
    return found


def pack(archive: Path) -> None:
    with tarfile.open(archive, "w:gz", compresslevel=1, dereference=True) as packed:
        for distribution in needed_distributions().values():
            for file in distribution.files or []:
                if ".." not in file.parts and Path(str(file.locate())).is_file():
                    packed.add(str(file.locate()), f"packages/{file}")
        script = _PYTHON_SCRIPT.format(*sys.version_info).encode()
        entry = tarfile.TarInfo("python")
        entry.size, entry.mode = len(script), 0o755
        packed.addfile(entry, io.BytesIO(script))


if __name__ == "__main__":
    pack(Path(sys.argv[1]))
    print(f"Packed {sys.argv[1]}. Submit with: --archives '{sys.argv[1]}#environment'")
