"""PySpark's daemon of Python workers, less the trace that it prints when the JVM hangs up.

The JVM hangs up on a worker whose rows it no longer needs, as after `show`, and on idle workers at
exit. Neither is a fault. A worker's real errors reach the driver another way, and still do.
"""

from __future__ import annotations

import sys
import traceback
from importlib import import_module, metadata
from types import SimpleNamespace
from typing import Any

DAEMON = "pyspark.daemon"


def daemon_properties(workers_python: str) -> dict[str, str]:
    """Those by which a new local session runs this module, if its workers can surely import it."""
    if workers_python != sys.executable or not any(metadata.distributions(name="leakgauge")):
        return {}
    return {"spark.python.daemon.module": __name__}


def quieten_worker() -> None:
    """For a worker of any other session, once it has been handed some of our code."""
    main = sys.modules["__main__"]
    if getattr(getattr(main, "__spec__", None), "name", None) == DAEMON:
        _quieten(main)


def _quieten(daemon: Any) -> None:
    """Only the daemon's own name for the module changes, so other code prints what it did."""
    daemon.traceback = SimpleNamespace(**vars(traceback) | {"print_exc": _print_unless_hung_up})


def _print_unless_hung_up(*args: Any, **keywords: Any) -> None:
    if not isinstance(sys.exception(), BrokenPipeError | ConnectionResetError):
        traceback.print_exc(*args, **keywords)


if __name__ == "__main__":
    _quieten(import_module(DAEMON))
    import_module(DAEMON).manager()
