"""Keeping Spark's Python workers quiet, and quick between tasks.

Run as a module, this is PySpark's daemon of workers, without the stack trace that it prints on a
disconnection. The JVM closes its connection to a worker whose rows it no longer needs, as after
`show`, and to idle workers at exit. Neither is a fault. A worker's real errors reach the driver
another way, which this module leaves alone.
"""

from __future__ import annotations

import gc
import sys
import traceback
from functools import cache
from importlib import import_module, metadata
from types import SimpleNamespace
from typing import Any
from zipimport import zipimporter

DAEMON = "pyspark.daemon"


def speed_up_worker() -> None:
    """Call this as a task starts. It saves a worker about a quarter of a second a task.

    Before each task pyspark has every importer refresh itself. Until Python 3.13, each importer of
    a zip archive then reads the archive's whole index again. So those importers are forgotten here,
    and Python remakes any that it needs.
    """
    for path, importer in list(sys.path_importer_cache.items()):
        if isinstance(importer, zipimporter):
            del sys.path_importer_cache[path]
    _freeze_loaded_modules(len(sys.modules))


@cache
def _freeze_loaded_modules(module_count: int) -> None:
    """Spare the loaded modules from the garbage collection that pyspark runs after each task.

    `module_count` is only the cache's key, so that this runs again once more modules are loaded.
    """
    gc.collect()
    gc.freeze()


def daemon_properties(workers_python: str) -> dict[str, str]:
    """The Spark properties that make a new local session use this module as its daemon.

    There are none unless the workers can surely import it.
    """
    if workers_python != sys.executable or not any(metadata.distributions(name="leakgauge")):
        return {}
    return {"spark.python.daemon.module": __name__}


def quieten_worker() -> None:
    """Silence that trace in a worker of any other session, as soon as it imports leakgauge."""
    main = sys.modules["__main__"]
    if getattr(getattr(main, "__spec__", None), "name", None) == DAEMON:
        _silence_broken_pipes(main)


def _silence_broken_pipes(daemon: Any) -> None:
    """Replace `traceback` in the daemon's module alone, so that other code prints as before."""
    daemon.traceback = SimpleNamespace(
        **vars(traceback) | {"print_exc": _print_unless_disconnected}
    )


def _print_unless_disconnected(*args: Any, **keywords: Any) -> None:
    if not isinstance(sys.exception(), BrokenPipeError | ConnectionResetError):
        traceback.print_exc(*args, **keywords)


if __name__ == "__main__":
    _silence_broken_pipes(import_module(DAEMON))
    import_module(DAEMON).manager()
