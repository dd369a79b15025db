"""What a cluster's executors are sent: this package always, and its dependencies if need be.

`python -m leakgauge.runs.packing ARCHIVE` packs the dependencies. That archive holds packages and
no interpreter, so executors need a Python of the same minor version on the same kind of machine.
Its `python` script starts the executor's own Python with these packages first on its path.

venv-pack cannot do this: it refuses the editable installation that submit.sh makes.
"""

from __future__ import annotations

import hashlib
import io
import os
import sys
import tarfile
import zipfile
from importlib import metadata
from pathlib import Path

from leakgauge.runs.installation import PACKAGE, cache_folder

# Spark gives executors its own pyspark.
LEFT_OUT = {"pyspark", "py4j"}

_PYTHON_SCRIPT = """#!/bin/sh
PYTHONPATH="$(cd "$(dirname "$0")" && pwd)/packages:$PYTHONPATH" exec python{0}.{1} "$@"
"""


def package_archive() -> Path:
    """This package as a zip file, which is how executors get it."""
    sources = sorted(
        path for path in PACKAGE.rglob("*") if path.is_file() and "__pycache__" not in path.parts
    )
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]
    archive = cache_folder() / f"leakgauge-{digest}.zip"
    if not archive.exists():
        archive.parent.mkdir(parents=True, exist_ok=True)
        partial = archive.with_suffix(f".{os.getpid()}")
        with zipfile.ZipFile(partial, "w", strict_timestamps=False) as zipped:
            for path in sources:
                zipped.write(path, path.relative_to(PACKAGE.parent))
        partial.replace(archive)
    return archive


def needed_distributions(name: str = "leakgauge") -> dict[str, metadata.Distribution]:
    """The installed packages that a package depends on, directly or not."""
    from packaging.requirements import Requirement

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
