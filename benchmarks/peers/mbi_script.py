"""Private-PGM's fit to noisy tables, as a script for a Python that need not have leakgauge.

It reads a JSON list of draws, each with its `deviation`, the `sizes` of the columns and the noisy
`tables`. It prints each draw's fitted tables and seconds, and prints none if mbi is not installed.
"""

from __future__ import annotations

import json
import sys
import time
from importlib.util import find_spec
from typing import Any

import numpy as np


def fit(draw: dict[str, Any]) -> dict[str, Any]:
    import mbi

    started = time.perf_counter()
    domain = mbi.Domain(list(draw["sizes"]), list(draw["sizes"].values()))
    measured = [
        mbi.LinearMeasurement(np.ravel(counts), tuple(columns), draw["deviation"])
        for columns, counts in draw["tables"]
    ]
    model = mbi.estimation.MirrorDescent().estimate(domain, measured)
    tables = [np.asarray(model.project(own.clique).datavector()).tolist() for own in measured]
    return {"tables": tables, "seconds": time.perf_counter() - started}


if __name__ == "__main__":
    draws, fits = json.load(sys.stdin), []
    if find_spec("mbi"):
        fit(draws[0])  # so that no timed fit is the first to be compiled
        fits = list(map(fit, draws))
    print(json.dumps(fits))
