"""The generate job."""

from __future__ import annotations

from dataclasses import asdict

import click

from leakgauge.commands.job import Job, Outcome, Run
from leakgauge.commands.options.declaring import Options, option
from leakgauge.commands.options.kinds import Number
from leakgauge.graph.generator import PRESETS, NetworkSize, write_network

SIZE_OPTIONS = (
    option(
        "--preset",
        "paper: the size of the AttriInfer paper's graph.",
        type=click.Choice(list(PRESETS)),
    ),
    option("--users", f"Users.  [default: {NetworkSize.users}]", type=int),
    option("--edges", "Friendships to draw.  [default: in proportion to --users]", type=int),
    option("--behaviors", "Ratings to draw.  [default: in proportion to --users]", type=int),
    option("--values", f"Cities.  [default: {NetworkSize.values}]", type=int),
    option("--items", "Items.  [default: in proportion to --users]", type=int),
    option(
        "--disclosed",
        f"The share who disclose a city.  [default: {NetworkSize.disclosed}]",
        type=Number(),
    ),
)


def size_of(options: Options) -> NetworkSize:
    """The preset's size, scaled to --users, with whatever else was given."""
    base = PRESETS[options["preset"]] if options["preset"] else NetworkSize()
    given = {name: options[name] for name in asdict(base) if options[name] is not None}
    return base.resized(**given)


def _run(run: Run) -> Outcome:
    size = size_of(run.options)
    tables = write_network(size, run.options["seed"], run.result, run.workspace)
    counts = {f"{table.name.removesuffix('s')}_rows": table.count for table in tables}
    line = (
        f"Generated {size.users:,} users in {size.values} cities, with "
        f"{counts['edge_rows']:,} edges, "
        f"{counts['behavior_rows']:,} behaviors and {counts['attribute_rows']:,} disclosed cities."
    )
    return Outcome({"generated": True, "size": asdict(size), "counts": counts}, [line])


JOB = Job(
    name="generate",
    help="Make a seeded social network, whose attribute 'city' shapes friendships and likes.",
    example="--users 100000 --edges 500000 --behaviors 600000 --values 20 --out network",
    options=SIZE_OPTIONS,
    check=size_of,
    run=_run,
)
