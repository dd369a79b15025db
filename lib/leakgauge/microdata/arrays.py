"""Short names for the types of array that the audits of a table pass around."""

import numpy as np
from numpy.typing import NDArray

Codes = NDArray[np.int32]  # numbers that stand for values
Counts = NDArray[np.int64]
Flags = NDArray[np.bool_]
Reals = NDArray[np.floating]
