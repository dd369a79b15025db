"""An archive of the Java classes that jobs load, with which Spark starts seconds sooner.

Run as a module, this makes the archive from a tiny audit. Java ignores one that was made with
another Java or other jars, so a stale one only costs those seconds again.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from leakgauge.runs import installation

_QUIET = "-Xlog:cds*=off"
_USERS = 60


def archive_path() -> Path:
    return installation.cache_folder() / "classes.jsa"


def java_options() -> list[str]:
    """The options that make Java use the archive, if there is one."""
    path = archive_path()
    is_one_word = len(str(path).split()) == 1  # as Spark splits these options at spaces
    return [f"-XX:SharedArchiveFile={path}", _QUIET] if is_one_word and path.exists() else []


def make_archive() -> bool:
    """Replace the archive, and tell whether that worked."""
    path = archive_path()
    path.unlink(missing_ok=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    tables = {
        "edges": ["src,dst", *(f"{user},{(user + 2) % _USERS}" for user in range(_USERS))],
        "behaviors": ["user,item", *(f"{user},{user % 6}" for user in range(_USERS))],
        "profiles": ["user,side", *(f"{user},{'ab'[user % 2]}" for user in range(_USERS))],
    }
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        command = [sys.executable, "-P", "-m", "leakgauge", "--master", "local[*]", "infer"]
        command += ["--attribute=side", "--methods=behavior", "--engine=tiled"]
        for name, lines in tables.items():
            Path(folder, f"{name}.csv").write_text("\n".join(lines))
            command.append(f"--{name}=file:{folder}/{name}.csv")
        java = f"{os.environ.get('SPARK_SUBMIT_OPTS', '')} -XX:ArchiveClassesAtExit={path.name}"
        done = subprocess.run(
            [*command, f"--out=file:{folder}/result"],
            cwd=folder,
            env={**os.environ, "SPARK_SUBMIT_OPTS": java},
            capture_output=True,
            check=False,
        )
        if not done.returncode and Path(folder, path.name).exists():
            Path(folder, path.name).replace(path)
    return path.exists()


if __name__ == "__main__":
    print("Preparing Java for quicker starts (once; it takes about a minute)", file=sys.stderr)
    if not make_archive():
        print("That did not work. Jobs still run, and start a little later.", file=sys.stderr)
