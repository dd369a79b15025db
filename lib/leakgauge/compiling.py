"""How numeric loops are compiled."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

# Executors get this package as a zip file, beside which compiled code cannot be kept.
_CAN_CACHE = os.access(Path(__file__).parent, os.W_OK)

Compiler = Callable[[Callable[..., Any]], Callable[..., Any]]

compiled: Compiler = numba.njit(cache=_CAN_CACHE, nogil=True, error_model="numpy")
# For sums whose order does not matter, so that they may use vector instructions.
vectorised: Compiler = numba.njit(cache=_CAN_CACHE, nogil=True, error_model="numpy", fastmath=True)
