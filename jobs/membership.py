"""spark-submit entry file of the membership job."""

from leakgauge.cli import run_job

if __name__ == "__main__":
    run_job("membership")
