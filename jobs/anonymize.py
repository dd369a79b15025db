"""spark-submit entry file of the anonymize job."""

from leakgauge.cli import run_job

if __name__ == "__main__":
    run_job("anonymize")
