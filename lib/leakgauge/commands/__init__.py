"""One module per job: options in, library call, result folder out."""

from importlib import import_module

from leakgauge.commands.job import Job

JOBS = {
    "demo": "audit a small generated network",
    "generate": "make a social network to try things on",
    "ingest": "turn edges, behaviors and attributes into a graph store",
    "infer": "measure how well a hidden attribute can be inferred, and for whom",
    "defend": "try remedies on a graph, and find the cheapest that is enough",
    "design": "make a random choice of which articles go to which users",
    "recover": "recover users' bits from published counts, or find a defense for them",
    "thresholds": "simulate where recovery from counts stops working",
    "reidentify": "measure who in a table stands out on the keys that outsiders know",
    "anonymize": "generalise a table until nobody stands out, and write it",
    "reconstruct": "measure how much of a secret column published statistics give away",
    "membership": "measure whether published statistics show who is in a table",
    "benchmark": "time leakgauge beside its peers",
}


def load_job(name: str) -> Job:
    job: Job = import_module(f"{__name__}.{name}").JOB
    return job
