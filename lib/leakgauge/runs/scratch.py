"""Scratch folders on this machine: private while a run lives, and removed by the next if it dies.

A run holds a lock on each of its folders, which the system releases however the process ends. So a
marked folder that nobody has locked is a dead run's.
"""

from __future__ import annotations

import fcntl
import os
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pyspark.sql import SparkSession

from leakgauge.runs.spark import jvm_of

MARKER = ".leakgauge-scratch"

_locks: dict[Path, int] = {}  # an open descriptor for each folder of this process
_claiming = threading.Lock()


def new_folder() -> Path:
    """A new scratch folder among the system's temporary files."""
    folder = Path(tempfile.mkdtemp(prefix="leakgauge-"))
    claim(folder)
    return folder


@contextmanager
def temporary_folder() -> Iterator[Path]:
    folder = new_folder()
    try:
        yield folder
    finally:
        shutil.rmtree(folder)


def claim_for_spark(spark: SparkSession) -> None:
    """Claim the driver's folders of shuffle files and broadcasts, wherever the site puts them.

    An executor's folders belong to the cluster manager, which keeps them private and removes them.
    """
    core = jvm_of(spark).org.apache.spark
    environment = core.SparkEnv.get()
    shuffles = environment.blockManager().diskBlockManager().localDirsString()
    for folder in [*shuffles, core.util.Utils.getLocalDir(environment.conf())]:
        # In a container of YARN, that last one is the cluster manager's own.
        if Path(folder).name.startswith(("blockmgr-", "spark-")):
            claim(Path(folder))


def claim(folder: Path) -> None:
    """Let only the owner into a folder, and remove those that dead runs left beside it."""
    with _claiming:
        for gone in [path for path in _locks if not path.exists()]:
            os.close(_locks.pop(gone))
        if folder in _locks:
            return
        folder.chmod(0o700)
        _locks[folder] = os.open(folder, os.O_RDONLY)
        with suppress(OSError):  # without a lock it stays unmarked, and no other run removes it
            fcntl.flock(_locks[folder], fcntl.LOCK_EX | fcntl.LOCK_NB)
            (folder / MARKER).touch(0o600)
    with suppress(OSError):  # some temporary folders may be written but not listed
        for neighbour in list(folder.parent.iterdir()):
            with suppress(OSError):  # it is unmarked, locked, gone or another user's
                _remove_if_dead(neighbour)


def keep(folder: Path) -> None:
    """Leave a folder for the user to read, where no later run will remove it."""
    (folder / MARKER).unlink(missing_ok=True)


def _remove_if_dead(folder: Path) -> None:
    if (folder / MARKER).lstat().st_uid == folder.lstat().st_uid == os.getuid():
        descriptor = os.open(folder, os.O_RDONLY | os.O_NOFOLLOW)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(folder)
        finally:
            os.close(descriptor)
