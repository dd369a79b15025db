"""The recover job."""

from __future__ import annotations

import click

from leakgauge.commands.job import Job, Outcome, Run
from leakgauge.commands.options.declaring import Options, option, options_of, settings_from
from leakgauge.commands.options.releasing import DELTA_OPTION, RELEASE, WRITE_OPTION, add_csv
from leakgauge.commands.options.shared import RISK_OPTIONS, defense_option
from leakgauge.commands.options.tables import READ_OPTIONS, read_options, table_option
from leakgauge.commands.running.inputs import open_tables
from leakgauge.counts.settings import DECODER_NAMES, ENGINE_NAMES, RecoverSettings
from leakgauge.tables.schema import COUNTS, PUSHES, TRUTH

SCHEMAS = (PUSHES, COUNTS, TRUTH)
SPECS = (
    "none, round:5, noise:1.5, subsample:90, subsample:10%, subsample-fixed:10%, suppress:5, "
    "laplace:1 or gaussian:1"
)

_setting = options_of(RecoverSettings)


def _settings(options: Options) -> RecoverSettings:
    read_options(options, SCHEMAS)
    settings = settings_from(RecoverSettings, options)
    settings.check_tables(options["counts"] is not None, options["truth"] is not None)
    return settings


def _run(run: Run) -> Outcome:
    from leakgauge.counts.recover.audit import recover
    from leakgauge.report.pages.recovery import page

    settings = _settings(run.options)
    tables, out = open_tables(run, settings.schemas), run.per_person
    found = recover(
        tables["pushes"],
        tables.get("counts"),
        tables.get("truth"),
        settings,
        out / "estimates" if out else None,
        run.result / RELEASE,
        run.workspace,
    )
    add_csv(run)
    return Outcome.of(found, page(found, settings))


JOB = Job(
    name="recover",
    help="Recover each user's bit from published counts. With --truth and no --counts, make the "
    "counts under each defense, and show which level protects them.",
    example="--pushes pushes.csv --truth readers.csv --defense none noise:1,2,4 --out audit",
    options=(
        table_option(PUSHES, "Which article went to which user.", required=True),
        table_option(COUNTS, "A release to decode."),
        _setting("--released-with", f"How the counts were made: {SPECS}.", metavar="SPEC"),
        table_option(TRUTH, "Each user's bit, which only the scoring sees."),
        defense_option("Releases to simulate; a level may be a list or range, as in round:2..5."),
        DELTA_OPTION,
        WRITE_OPTION,
        _setting("--decoder", "bayes is the strongest.", type=click.Choice(DECODER_NAMES)),
        _setting(
            "--engine",
            "Decode in one task, or in sweeps on Spark; auto goes by size.",
            type=click.Choice(ENGINE_NAMES),
        ),
        _setting("--max-sweeps", "The most sweeps of messages."),
        option(
            "--trials",
            "Draws of each simulated release. By default, and with 1, as many as the data needs.",
            type=int,
        ),
        *RISK_OPTIONS,
        *READ_OPTIONS,
    ),
    check=_settings,
    run=_run,
    tables=lambda _: SCHEMAS,
    is_audit=True,
)
