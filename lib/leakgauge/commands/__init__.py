"""One module per job: options in, library call, result folder out."""

from importlib import import_module

from leakgauge.commands.job import Job

JOBS = {
    "demo": "audit a small generated network",
    "generate": "make a social network to try things on",
    "ingest": "turn edges, behaviors and attributes into a graph store",
    "infer": "measure how well a hidden attribute can be inferred, and for whom",
    "benchmark": "time leakgauge beside its peers",
}


def load_job(name: str) -> Job:
    job: Job = import_module(f"{__name__}.{name}").JOB
    return job
