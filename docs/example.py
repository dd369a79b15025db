"""Audit a pandas table, coarsen it, and audit it again. The people in it are generated.

Run it as `python docs/example.py [FOLDER]`. It needs no SparkSession, as leakgauge starts one.
"""

import sys

import numpy as np
import pandas as pd

import leakgauge

random = np.random.default_rng(0)
people = pd.DataFrame(
    {
        "region": random.choice(["North", "South", "East", "West"], 500),
        "sex": random.choice(["F", "M"], 500),
        "age": random.integers(20, 80, 500),
    }
)
keys = ["region", "sex", "age"]  # the columns that an outsider could know

before = leakgauge.reidentify(table=people, keys=keys, max_risk=0.05)
print(f"With exact ages, the risk is {before.risk.estimate:.3f}: {before.verdict}")

banded = people.assign(age=people.age // 20 * 20)
after = leakgauge.reidentify(table=banded, keys=keys, max_risk=0.05, compare=before)
print(f"With ages in bands of 20 years, the risk is {after.risk.estimate:.3f}: {after.verdict}")

# In a notebook, a cell that ends with `after` shows the same report as report.html in this folder.
folder = sys.argv[1] if len(sys.argv) > 1 else "example-result"
after.save(folder, overwrite=True)

if after.verdict != "pass":
    sys.exit("This table should not be published.")
