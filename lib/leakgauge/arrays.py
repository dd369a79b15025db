"""Short names for the types of array that are passed around."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Flags = NDArray[np.bool_]
Integers = NDArray[np.integer[Any]]
Counts = NDArray[np.int64]
Codes = NDArray[np.int32]  # numbers that stand for values
Ids = NDArray[np.int32]  # numbers that stand for users or items
Reals = NDArray[np.floating[Any]]
Floats = NDArray[np.float32]  # for matrices with a row for each user, which are large
