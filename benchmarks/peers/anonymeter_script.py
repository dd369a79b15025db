"""The three attacks of Anonymeter, as a script for a Python that need not have leakgauge.

It takes a secret column, a table, a control group and some releases, all as CSV files. It prints
each release's risks and seconds as JSON, and prints none if Anonymeter is not installed. Every
attack has its default size of 500 tries.
"""

from __future__ import annotations

import json
import sys
import time
from importlib.util import find_spec
from typing import Any

import numpy as np
import pandas as pd


def attack(secret: str, table: str, control: str, release: str) -> dict[str, Any]:
    from anonymeter import evaluators

    started = time.perf_counter()
    np.random.seed(0)  # the only way to seed two of the three
    frames = {"ori": table, "control": control, "syn": release}
    frames = {name: pd.read_csv(path) for name, path in frames.items()}
    known = [name for name in pd.read_csv(table, nrows=0) if name != secret]
    attacks = {
        "singling out": evaluators.SinglingOutEvaluator(**frames, seed=0),
        "linkability": evaluators.LinkabilityEvaluator(
            **frames, aux_cols=(known[::2], known[1::2])
        ),
        "inference": evaluators.InferenceEvaluator(**frames, aux_cols=known, secret=secret),
    }
    risks = {name: each.evaluate().risk() for name, each in attacks.items()}
    return {
        "risks": {name: [risk.value, *risk.ci] for name, risk in risks.items()},
        "seconds": time.perf_counter() - started,
    }


if __name__ == "__main__":
    secret, table, control, *releases = sys.argv[1:]
    runs = []
    if find_spec("anonymeter"):
        attack(secret, table, control, releases[0])  # so that no timed run compiles its search
        runs = [attack(secret, table, control, release) for release in releases]
    print(json.dumps(runs))
