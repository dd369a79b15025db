"""The k-anonymity of the library anjana, as a script for a Python that need not have leakgauge.

It takes a table, its folder of hierarchies, and k. It prints its runs as JSON, and prints no runs
if anjana is not installed.
"""

from __future__ import annotations

import json
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import pandas as pd

DROP_LIMITS = (1, 5, 10, 20, 50)  # percent of rows; anjana needs such a limit, so we try each


def _mean_loss(written: pd.DataFrame, hierarchies: dict[str, pd.DataFrame], rows: int) -> float:
    """leakgauge's information loss, taking each key at the finest level that has all its labels."""
    total = float((rows - len(written)) * len(hierarchies))
    for key, paths in hierarchies.items():
        level = next(level for level in paths if written[key].isin(paths[level]).all())
        total += (written[key].map(paths[level].value_counts()) - 1).sum() / (len(paths) - 1)
    return total / rows / len(hierarchies)


def main(table: Path, folder: Path, k: int) -> dict[str, dict[str, float]]:
    from anjana.anonymity import k_anonymity

    runs = {}
    for percent in DROP_LIMITS:
        started = time.perf_counter()
        people = pd.read_csv(table, sep=";", dtype=str)
        hierarchies = {
            file.stem: pd.read_csv(file, sep=";", header=None, dtype=str)
            for file in sorted(folder.glob("*.csv"))
        }
        given = {key: dict(paths) for key, paths in hierarchies.items()}
        written = k_anonymity(people.copy(), [], list(hierarchies), k, percent, given)
        runs[f"Adult, anjana, dropping up to {percent}%"] = {
            "seconds": time.perf_counter() - started,
            "rows": len(people),
            "information_loss": _mean_loss(written, hierarchies, len(people)),
            "suppressed_cells": int((written[list(hierarchies)] == "*").sum().sum()),
            "dropped_rows": len(people) - len(written),
        }
    return runs


if __name__ == "__main__":
    arguments = Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3])
    print(json.dumps(main(*arguments) if find_spec("anjana") else {}))
