"""leakgauge runs published privacy attacks on a data holder's own data.

The names in `__all__` are the public interface (see docs/python.md). All else may change.
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from leakgauge.api.counts import design, recover, thresholds
    from leakgauge.api.graphs import Inference, defend, generate, infer, ingest, open_graph
    from leakgauge.api.microdata import anonymize, membership, reconstruct, reidentify
    from leakgauge.api.results import Result
    from leakgauge.api.sessions import local_session
    from leakgauge.errors import InputError
    from leakgauge.graph.store import GraphStore
    from leakgauge.statistics import Estimate

__version__ = "0.10.0"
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

_HOMES = {
    "errors": ["InputError"],
    "statistics": ["Estimate"],
    "graph.store": ["GraphStore"],
    "api.results": ["Result"],
    "api.sessions": ["local_session"],
    "api.counts": ["design", "recover", "thresholds"],
    "api.graphs": ["Inference", "defend", "generate", "infer", "ingest", "open_graph"],
    "api.microdata": ["anonymize", "membership", "reconstruct", "reidentify"],
}

if "pyspark.worker" in sys.modules:  # this is one of Spark's Python workers
    import_module("leakgauge.runs.daemon").quieten_worker()


def __getattr__(name: str) -> Any:
    """Import on first use: every Spark worker loads this package, and needs none of these."""
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"leakgauge.{home}"), name)
    raise AttributeError(f"module 'leakgauge' has no attribute '{name}'")


def __dir__() -> list[str]:
    """For help() and for a notebook's completion."""
    return [*__all__, "__version__"]
