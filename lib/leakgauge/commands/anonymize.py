"""The anonymize job."""

from __future__ import annotations

from dataclasses import replace

import click

from leakgauge.commands.job import Job, Outcome, Run
from leakgauge.commands.options.declaring import (
    ListOption,
    Options,
    option,
    options_of,
    settings_from,
)
from leakgauge.commands.options.kinds import InputPath
from leakgauge.commands.options.tables import READ_OPTIONS, SURVEY_OPTIONS, read_options
from leakgauge.commands.running.inputs import open_tables
from leakgauge.microdata.anonymize.settings import RECODINGS, AnonymizeSettings
from leakgauge.sentences import as_note

TABLE = "table"
MAX_CSV_ROWS = 20_000_000  # which the driver copies, a few at a time


def _settings(options: Options) -> AnonymizeSettings:
    settings = settings_from(AnonymizeSettings, options)
    read_options(options, settings.schemas)
    return settings


def _run(run: Run) -> Outcome:
    from leakgauge.microdata.anonymize.anonymization import anonymize
    from leakgauge.microdata.anonymize.hierarchy_files import read_hierarchies
    from leakgauge.report.pages.anonymization import page
    from leakgauge.tables.spreadsheets import write_csv

    settings, workspace = _settings(run.options), run.workspace
    table = open_tables(run, settings.schemas)["table"]
    files = read_hierarchies(
        workspace.spark, run.options["hierarchies"], settings.keys, table.options
    )
    found = anonymize(table, files, settings, (run.per_person or workspace.root) / TABLE, workspace)
    written = []
    if found.is_met and run.per_person:
        written = [f"{TABLE}/"]
        if found.rows <= MAX_CSV_ROWS:
            written.append(f"{TABLE}.csv")
            workspace.stage(
                "write CSV", lambda: write_csv(run.result / TABLE, run.result / written[1])
            )
        else:
            note = f"No CSV file was written, as the table has over {MAX_CSV_ROWS:,} rows."
            found = replace(found, warnings=[*found.warnings, as_note(note)])
    return replace(Outcome.of(found, page(found, settings, written)), rules=found.rules)


JOB = Job(
    name="anonymize",
    help="Generalise and suppress a table's keys until everyone shares theirs with enough others, "
    "write that table, and audit it.",
    example="--table people.csv --keys zip,sex,age --ordered age --id name --k 5 --out release",
    options=(
        option("--table", "A row for each person, or give --id.", type=InputPath(), required=True),
        ListOption("--keys", "The columns that an outsider could know.", required=True),
        option("--k", "The fewest people who may share their keys.", type=int, required=True),
        ListOption("--sensitive", "Secret columns. They are kept, and audited."),
        option("--l", "The fewest values of each secret that such a class may have.", type=int),
        option(
            "--hierarchies",
            "A folder of files such as age.csv, with a line for each value: 34;30-39;*",
            type=InputPath(),
            metavar="DIR",
        ),
        ListOption(
            "--ordered",
            "Keys of numbers or dates, which get ranges if they have no hierarchy. Any other key "
            "without one can only be suppressed.",
        ),
        option(
            "--id",
            "The column that tells people apart. It is left out, and where it repeats, --k counts "
            "people.",
            metavar="NAME",
        ),
        ListOption("--drop", "Other columns to leave out. The rest are kept as typed.", adds=True),
        options_of(AnonymizeSettings)(
            "--recoding",
            "local generalises each class only as far as it needs; global gives each key one "
            "level, and drops the rows that still stand out.",
            type=click.Choice(RECODINGS),
        ),
        *SURVEY_OPTIONS,
        *READ_OPTIONS,
    ),
    check=_settings,
    run=_run,
    tables=lambda options: _settings(options).schemas,
    slow_imports=("leakgauge.report.pages.anonymization", "leakgauge.report.charts"),
    is_audit=True,
)
