"""The demo job."""

from __future__ import annotations

from leakgauge.commands import infer
from leakgauge.commands.job import Job, Options, Outcome, Run
from leakgauge.graph.generator import NetworkSize, write_network
from leakgauge.graph.ingest import build_store, parquet_sources

SIZE = NetworkSize(users=5_000, edges=20_000, behaviors=30_000, values=5)


def _check(options: Options) -> None:
    infer.settings_of(options, attribute="city")


def _run(run: Run) -> Outcome:
    workspace = run.workspace
    write_network(SIZE, run.options["seed"], workspace / "network", workspace)
    store = build_store(parquet_sources(workspace / "network"), workspace / "store", workspace)
    settings = infer.settings_of(run.options, attribute="city")
    return infer.audit_store(run, store, None, settings, generated=True)


JOB = Job(
    name="demo",
    help="Generate a small social network, and measure how well its users' cities can be inferred.",
    example="--out demo-result",
    options=infer.ATTACK_OPTIONS,
    check=_check,
    run=_run,
    is_audit=True,
    default_out="demo-result",
)
