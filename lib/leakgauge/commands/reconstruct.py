"""The reconstruct job."""

from __future__ import annotations

import click

from leakgauge.commands.job import (
    RISK_OPTIONS,
    InputPath,
    Job,
    Names,
    Number,
    Options,
    Outcome,
    Run,
    defense_option,
    option,
    options_of,
    settings_from,
    switch,
)
from leakgauge.commands.tables import TEXT_OPTIONS, open_given, read_options
from leakgauge.errors import require
from leakgauge.microdata.settings import ATTACK_NAMES, BASELINE_NAMES, ReconstructSettings
from leakgauge.tables.reader import read_lines

_setting = options_of(ReconstructSettings)

QUERY_OPTIONS = (
    option("--public", "The columns that the attacker knows.", type=Names(), required=True),
    _setting("--trials", "Trials at each level."),
    _setting("--prime", "The modulus of the hash predicates."),
    switch("as-published", "Hash as the homework prints it, without a random offset."),
    *TEXT_OPTIONS,
)


def _settings(options: Options) -> ReconstructSettings:
    require(
        {
            "give either --queries or --predicates": None
            in (options["queries"], options["predicates"])
        }
    )
    settings = settings_from(ReconstructSettings, options)
    read_options(options, settings.schemas)
    return settings


def _run(run: Run) -> Outcome:
    from leakgauge.microdata.reconstruction import reconstruct
    from leakgauge.report.reconstruction import page

    options, settings = run.options, _settings(run.options)
    tables, lines = open_given(run, settings.schemas), None
    if options["predicates"] is not None:
        lines = read_lines(
            run.workspace.spark, options["predicates"], read_options(options, settings.schemas)
        )
    out = run.result / "trials", run.per_person and run.per_person / "estimates"
    found = reconstruct(
        tables["table"], tables.get("reference"), lines, settings, *out, run.workspace
    )
    return Outcome.of(found, page(found, settings.secret, options["max_risk"]))


JOB = Job(
    name="reconstruct",
    help="Measure how much of a secret column can be rebuilt from counts over the public columns, "
    "under each level of each defense.",
    example="--table people.csv --public sex,age,zip --secret smoker --out audit",
    options=(
        option("--table", "A row for each person.", type=InputPath(), required=True),
        option("--secret", "A column with two values.", required=True, metavar="NAME"),
        defense_option(
            "Such as none, round:1..100, noise:1,2.5 or subsample:10%. By default, a sweep of all."
        ),
        option(
            "--queries",
            "The most queries that will be answered. Without it, twice the rows are asked, "
            "and then more, and no level can pass.",
            type=int,
        ),
        option(
            "--predicates",
            "A file of your own queries, one SQL condition a line.",
            type=InputPath(),
        ),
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
        _setting("--attacks", f"Of {', '.join(ATTACK_NAMES)}.", type=Names()),
        _setting(
            "--margin",
            "Without --max-risk, the risk within which a level is advised.",
            type=Number(),
        ),
        switch(
            "refine", "Add levels around the transition; by default, only without --defense.", None
        ),
        switch("single-target", "Also run the homework's bonus attack, on up to 300 rows.", True),
        *QUERY_OPTIONS,
    ),
    check=_settings,
    run=_run,
    tables=lambda options: _settings(options).schemas,
    is_audit=True,
    subject=("secret",),
)
