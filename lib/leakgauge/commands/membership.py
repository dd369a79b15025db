"""The membership job."""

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
from leakgauge.commands.options.kinds import InputPath, Number, Numbers
from leakgauge.commands.options.shared import defense_option
from leakgauge.commands.options.tables import read_options
from leakgauge.commands.reconstruct import QUERY_OPTIONS
from leakgauge.commands.running.inputs import open_tables, read_predicates, read_result
from leakgauge.errors import InputError
from leakgauge.microdata.membership.settings import (
    PROBABILITY_RULES,
    THRESHOLD_RULES,
    MembershipSettings,
)

_setting = options_of(MembershipSettings)


def _settings(options: Options) -> MembershipSettings:
    settings = settings_from(MembershipSettings, options)
    settings.check_queries(options["predicates"] is not None)
    read_options(options, settings.schemas)
    return settings


def _common_levels(run: Run) -> list[str]:
    folder, summary = read_result(run.workspace.spark, run.options["reconstruction"])
    if summary["job"] != "reconstruct":
        raise InputError(
            f"--reconstruction {folder} is a result of {summary['job']}, not of reconstruct"
        )
    if summary["common"] is None:
        raise InputError(
            f"in {folder}, rounding, noise and subsampling do not all have a level that stops the "
            "attack. Run reconstruct without --defense, or give --defense here."
        )
    return list(summary["common"]["specs"])


def _run(run: Run) -> Outcome:
    from leakgauge.microdata.membership.audit import audit_membership
    from leakgauge.report.pages.membership import page

    settings = _settings(run.options)
    if run.options["reconstruction"] is not None:
        settings = replace(settings, defense=(*settings.defense, *_common_levels(run)))
    tables = open_tables(run, settings.schemas)
    given = tables["table"], tables["population"], read_predicates(run, settings.schemas)
    found = audit_membership(*given, settings, run.result / "trials", run.workspace)
    return Outcome.of(found, page(found, settings, run.options["max_risk"]))


JOB = Job(
    name="membership",
    help="Measure whether counts over a table's public columns show who is in it.",
    example="--table study.csv --population town.csv --public sex,age,zip --out audit",
    options=(
        option("--table", "A row for each member.", type=InputPath(), required=True),
        option("--population", "Everyone, the members included.", type=InputPath(), required=True),
        option("--id", "The column by which to find the members there.", metavar="NAME"),
        defense_option(
            "Such as none (the default), round:40, noise:10,20, suppress:5 or laplace:1."
        ),
        option(
            "--reconstruction",
            "A result of reconstruct. The levels of rounding, noise and subsampling that stopped "
            "its attack are tried here too.",
            type=InputPath(),
        ),
        ListOption(
            "--queries",
            "The numbers of queries to try.",
            default=MembershipSettings.queries,
            type=Numbers(click.INT),
        ),
        option(
            "--fpr",
            "The share of non-members that an attack aims to accuse at most.  "
            "[default: 1 / (10 members)]",
            type=Number(),
        ),
        _setting(
            "--threshold",
            "How the inner-product attack sets its threshold.",
            type=click.Choice(THRESHOLD_RULES),
        ),
        _setting(
            "--probabilities",
            "Where a query's share of people comes from.",
            type=click.Choice(PROBABILITY_RULES),
        ),
        *QUERY_OPTIONS,
    ),
    check=_settings,
    run=_run,
    tables=lambda options: _settings(options).schemas,
    is_audit=True,
)
