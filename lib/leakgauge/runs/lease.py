"""The lease by which a running job holds its result folder.

Each contender writes a file of its own and then looks for others, so no file system needs to offer
an atomic create or rename.
"""

from __future__ import annotations

import hashlib
import os
import random
import socket
import threading
import time
import uuid
from contextlib import suppress
from itertools import count
from pathlib import Path

import psutil
from py4j.protocol import Py4JError

from leakgauge.errors import InputError
from leakgauge.runs.spark import jvm_of
from leakgauge.runs.storage import Entry, Location

FOLDER = "_lease"
RENEW_SECONDS = 15.0
LAPSE_SECONDS = 180.0
TRIES = 3


class Lease:
    """Holds a folder during a `with` block. Entering fails if another live run holds it.

    One that `waits` does so for as long as the other run holds it.
    """

    def __init__(self, out: Location, waits: bool = False) -> None:
        self._out, self._waits = out, waits
        self._folder = out / FOLDER
        # A run lives while both its Python process and its JVM do.
        pids = os.getpid(), jvm_of(out.spark).java.lang.ProcessHandle.current().pid()
        self._file = self._folder / "_".join(
            [_host_id(), *map(_process_id, pids), uuid.uuid4().hex[:8]]
        )
        self._released = threading.Event()
        self._renewer = threading.Thread(target=self._renew, daemon=True)

    def __enter__(self) -> Lease:
        # Two runs that start together both withdraw, and the one that tries again first wins.
        for _ in count() if self._waits else range(TRIES):
            self._file.write_bytes(b"")
            entries = {entry.location.name: entry for entry in self._folder.entries()}
            now_ms = entries.pop(self._file.name).modified_ms  # the file system's clock, not ours
            if not any(_is_live(entry, now_ms) for entry in entries.values()):
                for entry in entries.values():
                    entry.location.delete()
                self._renewer.start()
                return self
            self._file.delete()
            time.sleep(random.SystemRandom().uniform(0.05, 0.5))
        raise InputError(
            f"another run is writing to {self._out}. Wait for it, or choose another --out. If that "
            f"run has died, the folder will be free within {LAPSE_SECONDS:.0f} seconds."
        )

    def __exit__(self, *error: object) -> None:
        self._released.set()
        self._renewer.join()
        self._file.delete()
        self._folder.delete_if_empty()

    def confirm(self) -> None:
        """Stop a run that stalled for so long that another took its folder."""
        if not self._file.exists():
            raise RuntimeError(f"this run's lease on {self._out} lapsed, and another run took it")

    def _renew(self) -> None:
        while not self._released.wait(RENEW_SECONDS):
            with suppress(Py4JError, OSError):  # perhaps temporary; the next renewal may succeed
                if self._file.exists():
                    self._file.write_bytes(b"")


def _host_id() -> str:
    """Identifies the host and its namespace of process ids, as containers may share a host name."""
    namespace = Path("/proc/self/ns/pid")
    identity = f"{socket.gethostname()} {namespace.readlink() if namespace.exists() else ''}"
    return hashlib.sha256(identity.encode()).hexdigest()[:12]


def _process_id(pid: int) -> str:
    """A process's id and its start since boot, which tells it from a later one with the same id."""
    try:
        process = psutil.Process(pid)
        if process.status() != psutil.STATUS_ZOMBIE:
            return f"{pid}-{round(process.create_time() - psutil.boot_time(), 2):.0f}"
    except psutil.Error:
        pass
    return f"{pid}-gone"


def _is_live(entry: Entry, now_ms: int) -> bool:
    """Whether a lease's run is alive: on this host by its processes, elsewhere by its renewals."""
    host, *processes = entry.location.name.split("_")[:3]
    if host == _host_id():
        return all(name == _process_id(int(name.partition("-")[0])) for name in processes)
    return now_ms - entry.modified_ms < 1000 * LAPSE_SECONDS
