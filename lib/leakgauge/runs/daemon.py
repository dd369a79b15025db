"""PySpark's daemon of Python workers, without the stack trace that it prints on a disconnection.

The JVM closes its connection to a worker whose rows it no longer needs, as after `show`, and to
idle workers at exit. Neither is a fault. A worker's real errors reach the driver another way, which
this module leaves alone.
"""

from __future__ import annotations

import sys
import traceback
from importlib import import_module, metadata
from types import SimpleNamespace
from typing import Any

DAEMON = "pyspark.daemon"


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
