"""The defend job."""

from __future__ import annotations

from leakgauge.attributes.defend.remedies import REMEDIES
from leakgauge.attributes.settings import DefendSettings
from leakgauge.commands.job import Job, Outcome, Run
from leakgauge.commands.options import graphs
from leakgauge.commands.options.declaring import Options, settings_from, switch
from leakgauge.commands.options.shared import defense_option
from leakgauge.errors import require


def _settings(options: Options) -> DefendSettings:
    graphs.check_graph(options)
    wanted = not (options["write_tables"] and options["summary_only"])
    require({"--write-tables writes about persons, which --summary-only rules out": wanted})
    return settings_from(DefendSettings, options)


def _run(run: Run) -> Outcome:
    from leakgauge.attributes.defend.search import try_remedies
    from leakgauge.report.pages.defense import page

    settings = _settings(run.options)
    found = try_remedies(*graphs.open_inputs(run), settings, run.result, run.workspace)
    return Outcome.of(found, page(found, settings))


JOB = Job(
    name="defend",
    help="Try remedies on a graph, with the attacker trained anew each time, and name the cheapest "
    "that gets under --max-risk.",
    example="--graph store --attribute city --defense hide-edges --max-risk 0.2 --out remedies",
    options=(
        *graphs.INPUT_OPTIONS,
        defense_option(
            f"One of {', '.join(REMEDIES)}, with shares as in decoys:50%,200%. By default, all. "
            "Without a share, it searches for the least that passes --max-risk, or tries a few."
        ),
        switch("write-tables", "Write the tables as the cheapest remedy that passes leaves them."),
        *graphs.ATTACK_OPTIONS,
    ),
    check=_settings,
    run=_run,
    tables=lambda _: graphs.SCHEMAS,
    slow_imports=graphs.SLOW_IMPORTS,
    is_audit=True,
    subject=("attribute",),
)
