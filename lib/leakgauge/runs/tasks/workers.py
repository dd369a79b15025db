"""Keeping a reused Python worker quick between tasks."""

from __future__ import annotations

import gc
import sys
from functools import cache
from zipimport import zipimporter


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
