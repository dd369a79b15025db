"""The reconstruct job."""

from __future__ import annotations

import click

from leakgauge.commands.job import Job, Outcome, Run
from leakgauge.commands.options.declaring import (
    ListOption,
    Options,
    option,
    options_of,
    settings_from,
    switch,
)
from leakgauge.commands.options.kinds import InputPath, Names, Number
from leakgauge.commands.options.releasing import DELTA_OPTION, WRITE_OPTION, add_csv
from leakgauge.commands.options.shared import RISK_OPTIONS, defense_option
from leakgauge.commands.options.tables import TEXT_OPTIONS, read_options
from leakgauge.commands.running.inputs import open_tables, read_predicates
from leakgauge.microdata.reconstruct.settings import (
    ATTACK_NAMES,
    BASELINE_NAMES,
    ReconstructSettings,
)

_setting = options_of(ReconstructSettings)

QUERY_OPTIONS = (
    option(
        "--crosstab",
        "The public columns of a table that you will publish with its margins. It may be repeated.",
        type=Names(),
        multiple=True,
    ),
    option(
        "--predicates", "A file of your own queries, one SQL condition a line.", type=InputPath()
    ),
    ListOption("--public", "The columns that the attacker knows. --crosstab needs none."),
    DELTA_OPTION,
    _setting("--trials", "Trials at each level."),
    _setting("--prime", "The modulus of the hash predicates."),
    switch("as-published", "Leave the random offset out of the hash queries, which weakens them."),
    *TEXT_OPTIONS,
)


def _settings(options: Options) -> ReconstructSettings:
    settings = settings_from(ReconstructSettings, options)
    settings.check_queries(options["predicates"] is not None)
    read_options(options, settings.schemas)
    return settings


def _run(run: Run) -> Outcome:
    from leakgauge.microdata.crosstabs.audit import audit_crosstabs
    from leakgauge.microdata.reconstruct.audit import reconstruct
    from leakgauge.report.pages import crosstabs, reconstruction

    settings = _settings(run.options)
    tables = open_tables(run, settings.schemas)
    given = tables["table"], tables.get("reference")
    estimates = run.per_person and run.per_person / "estimates"
    if settings.crosstab:
        audit = audit_crosstabs(*given, settings, run.result, estimates, run.workspace)
        outcome = Outcome.of(audit, crosstabs.page(audit, settings))
    else:
        lines = read_predicates(run, settings.schemas)
        found = reconstruct(*given, lines, settings, run.result, estimates, run.workspace)
        outcome = Outcome.of(found, reconstruction.page(found, settings))
    add_csv(run)
    return outcome


JOB = Job(
    name="reconstruct",
    help="Measure how much of a secret column can be rebuilt from counts over the public columns, "
    "under each level of each defense.",
    example="--table people.csv --secret smoker --crosstab sex,age --crosstab zip --out audit",
    options=(
        option("--table", "A row for each person.", type=InputPath(), required=True),
        option(
            "--secret",
            "A column with two values, or with --crosstab up to 100.",
            required=True,
            metavar="NAME",
        ),
        defense_option(
            "Such as none, round:1..100, noise:1,2.5, subsample:10%, suppress:5, laplace:0.5,1 or "
            "gaussian:1. By default none for --crosstab, and else a sweep of the first four."
        ),
        option(
            "--queries",
            "The most queries that will be answered. Without it, twice the rows are asked, "
            "and then more, and no level can pass.",
            type=int,
        ),
        WRITE_OPTION,
        _setting(
            "--baseline",
            "What is known without the release: the commoner value, or the secret's pattern in "
            "the public columns.",
            type=click.Choice(BASELINE_NAMES),
        ),
        option(
            "--reference", "A like table of other people, to fit the pattern on.", type=InputPath()
        ),
        option("--id", "A column to carry into the estimates.", metavar="NAME"),
        *RISK_OPTIONS,
        ListOption(
            "--attacks", f"The attacks to run: of {', '.join(ATTACK_NAMES)}.", default=ATTACK_NAMES
        ),
        _setting(
            "--margin",
            "Without --max-risk, the risk within which a level is advised.",
            type=Number(),
        ),
        switch(
            "refine",
            "Try more levels near where the attack stops working; by default, only "
            "without --defense.",
            None,
        ),
        switch(
            "single-target",
            "On up to 300 rows, also attack with only one person's public columns known.",
            True,
        ),
        *QUERY_OPTIONS,
    ),
    check=_settings,
    run=_run,
    tables=lambda options: _settings(options).schemas,
    is_audit=True,
    subject=("secret",),
)
