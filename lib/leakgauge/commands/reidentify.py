"""The reidentify job."""

from __future__ import annotations

from dataclasses import replace

from leakgauge.commands.job import Job, Outcome, Run
from leakgauge.commands.options.declaring import (
    ListOption,
    Options,
    option,
    options_of,
    settings_from,
)
from leakgauge.commands.options.kinds import InputPath, Number
from leakgauge.commands.options.tables import READ_OPTIONS, SURVEY_OPTIONS, read_options
from leakgauge.commands.running.inputs import open_tables
from leakgauge.microdata.reidentify.settings import ReidentifySettings


def _settings(options: Options) -> ReidentifySettings:
    settings = settings_from(ReidentifySettings, options)
    read_options(options, settings.schemas)
    return settings


def _run(run: Run) -> Outcome:
    from leakgauge.microdata.reidentify.audit import reidentify
    from leakgauge.report.pages.reidentification import page

    settings = _settings(run.options)
    tables = open_tables(run, settings.schemas)
    found = reidentify(
        tables["table"], tables.get("auxiliary"), settings, run.per_person, run.workspace
    )
    rules = found.meets("--min-k", settings.min_k) if settings.min_k else {}
    return replace(Outcome.of(found, page(found, settings)), rules=rules)


JOB = Job(
    name="reidentify",
    help="Measure who in a table stands out on the columns that an outsider could know.",
    example="--table people.csv --keys zip,sex,age --sensitive diagnosis --out audit",
    options=(
        option("--table", "A row for each person, or give --id.", type=InputPath(), required=True),
        ListOption("--keys", "The columns that an outsider could know.", required=True),
        ListOption("--sensitive", "Secret columns, which people with the same keys may all share."),
        option(
            "--sampling-fraction",
            "The share of the population that the table holds.",
            type=Number(),
        ),
        option(
            "--region", "The key for each of whose values to make a rough estimate.", metavar="NAME"
        ),
        option("--min-k", "Gate: exit 3 if a class has fewer people.", type=int, metavar="K"),
        option(
            "--id",
            "The column that tells people apart, where one may have several rows. It is carried "
            "into the per-record results.",
            metavar="NAME",
        ),
        *SURVEY_OPTIONS,
        ListOption("--ordered", "Keys whose numbers have an order, and may go in bands."),
        option("--auxiliary", "Known people with the same keys, to link.", type=InputPath()),
        option("--auxiliary-id", "Its column to carry into the links.", metavar="NAME"),
        ListOption("--ignore-zeros", "Keys in which 007 and 7 are the same."),
        options_of(ReidentifySettings)(
            "--combination-size", "Rank combinations of up to this many keys."
        ),
        *READ_OPTIONS,
    ),
    check=_settings,
    run=_run,
    tables=lambda options: _settings(options).schemas,
    slow_imports=("leakgauge.report.pages.reidentification", "leakgauge.report.charts"),
    is_audit=True,
)
