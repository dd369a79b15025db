"""What submit.sh runs for a command that names the job `benchmark`."""

from benchmarks.job import submit

if __name__ == "__main__":
    submit()
