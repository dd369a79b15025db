"""The infer job."""

from __future__ import annotations

from typing import TYPE_CHECKING

from leakgauge.attributes.settings import InferSettings
from leakgauge.commands.job import Job, Outcome, Run
from leakgauge.commands.options import graphs
from leakgauge.commands.options.declaring import Options, option, settings_from
from leakgauge.commands.options.kinds import UserIds
from leakgauge.errors import require

if TYPE_CHECKING:
    from leakgauge.attributes.loading import GraphSource
    from leakgauge.tables.table import Table


def _settings(options: Options) -> InferSettings:
    graphs.check_graph(options)
    wanted = not (options["explain"] and options["summary_only"])
    require({"--explain is about persons, which --summary-only rules out": wanted})
    return settings_from(InferSettings, options)


def run_audit(
    run: Run,
    source: GraphSource,
    targets: Table | None,
    settings: InferSettings,
    generated: bool = False,
) -> Outcome:
    from leakgauge.attributes.audit import audit
    from leakgauge.report.pages.inference import page

    found = audit(source, targets, settings, run.per_person, run.workspace)
    return Outcome.of(found, page(found, settings, generated, run.options["max_risk"]))


JOB = Job(
    name="infer",
    help="Measure how well a hidden attribute can be inferred, and predict it for each user.",
    example="--edges friends.csv --profiles users.csv --attribute city --max-risk 0.2 --out audit",
    options=(
        *graphs.INPUT_OPTIONS,
        *graphs.ATTACK_OPTIONS,
        option("--explain", "Users whose stacked prediction to explain.", type=UserIds()),
    ),
    check=_settings,
    run=lambda run: run_audit(run, *graphs.open_inputs(run), _settings(run.options)),
    tables=lambda _: graphs.SCHEMAS,
    slow_imports=graphs.SLOW_IMPORTS,
    is_audit=True,
    subject=("attribute",),
)
