"""Keeping a reused Python worker quick between tasks."""

from __future__ import annotations

import gc
import sys
from functools import cache
from zipimport import zipimporter


def keep_quick() -> None:
    """To be called as a task starts. It saves a worker about a quarter of a second a task.

    Before each task pyspark has every importer refresh itself, and until Python 3.13 each one in an
    archive then reads the archive's whole index again. Python remakes those that it needs.
    """
    for path, importer in list(sys.path_importer_cache.items()):
        if isinstance(importer, zipimporter):
            del sys.path_importer_cache[path]
    _set_aside(len(sys.modules))


@cache
def _set_aside(modules: int) -> None:
    """After each task pyspark looks for garbage, which need not search the modules again."""
    gc.collect()
    gc.freeze()
