"""leakgauge runs published privacy attacks on a data holder's own data.

The names in `__all__` are the public interface (see docs/python.md). All else may change.
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from leakgauge.version import __version__ as __version__

if TYPE_CHECKING:
    from leakgauge.api import (
        Inference,
        anonymize,
        defend,
        design,
        generate,
        infer,
        ingest,
        local_session,
        membership,
        open_graph,
        reconstruct,
        recover,
        reidentify,
        thresholds,
    )
    from leakgauge.errors import InputError
    from leakgauge.graph.store import GraphStore
    from leakgauge.jobs.result import Result
    from leakgauge.statistics import Estimate

__all__ = [
    "Estimate",
    "GraphStore",
    "Inference",
    "InputError",
    "Result",
    "anonymize",
    "defend",
    "design",
    "generate",
    "infer",
    "ingest",
    "local_session",
    "membership",
    "open_graph",
    "reconstruct",
    "recover",
    "reidentify",
    "thresholds",
]

# The modules of the public names that `api` does not define.
_HOMES = {
    "InputError": "errors",
    "Estimate": "statistics",
    "GraphStore": "graph.store",
    "Result": "jobs.result",
}

if "pyspark.worker" in sys.modules:  # this is one of Spark's Python workers
    import_module("leakgauge.runs.workers").quieten_worker()


def __getattr__(name: str) -> Any:
    """Import on first use: every Spark worker loads this package, and needs none of these."""
    if name in __all__:
        return getattr(import_module(f"leakgauge.{_HOMES.get(name, 'api')}"), name)
    raise AttributeError(f"module 'leakgauge' has no attribute '{name}'")


def __dir__() -> list[str]:
    """For help() and for a notebook's completion."""
    return [*__all__, "__version__"]
