"""leakgauge runs published privacy attacks on a data holder's own data.

The names in `__all__` are the public interface (see docs/python.md). All else may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from leakgauge.api import Inference, generate, infer, ingest, local_session
    from leakgauge.errors import InputError
    from leakgauge.graph.store import GraphStore, open_graph
    from leakgauge.statistics import Estimate

__version__ = "0.1.0"
__all__ = [
    "Estimate",
    "GraphStore",
    "Inference",
    "InputError",
    "generate",
    "infer",
    "ingest",
    "local_session",
    "open_graph",
]

_HOMES = {"Estimate": "statistics", "InputError": "errors", "open_graph": "graph.store"}


def __getattr__(name: str) -> Any:
    """Import on first use: every Spark worker loads this package, and needs none of these."""
    if name not in __all__:
        raise AttributeError(f"module 'leakgauge' has no attribute '{name}'")
    return getattr(import_module(f"leakgauge.{_HOMES.get(name, 'api')}"), name)
