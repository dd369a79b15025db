"""spark-submit entry file of the benchmark job, whose code lies in the checkout."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
    from benchmarks.job import run_in_driver

    run_in_driver()
