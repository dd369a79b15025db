"""The demo job."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from leakgauge.attributes.settings import InferSettings
from leakgauge.commands import infer
from leakgauge.commands.job import Job, Outcome, Run
from leakgauge.commands.options import graphs
from leakgauge.commands.options.declaring import Options, settings_from, switch
from leakgauge.commands.running.runner import run_within
from leakgauge.graph.generator import DEMO_SIZE, write_network
from leakgauge.report.page import Link, Page, Section
from leakgauge.report.phrases.basics import UNJUDGED
from leakgauge.runs.results.result_folder import REPORT
from leakgauge.statistics import Estimate

QUESTIONS = {
    "infer": "Do friendships and likes give away a hidden city?",
    "recover": "Do reads per article give away who read?",
    "reidentify": "Do postcode, age and sex single people out?",
    "reconstruct": "Do counts about a table give away who smokes?",
    "membership": "Do counts about a study give away who took part?",
}
ABOUT_RISK = (
    "A risk runs from 0, where a release gives nothing away, to 1. Each report says who "
    "is exposed, "
    "and what helps."
)


def _settings(options: Options) -> InferSettings:
    return settings_from(InferSettings, options, attribute="city")


def _run(run: Run) -> Outcome:
    tables = write_network(DEMO_SIZE, run.options["seed"], run.workspace / "network", run.workspace)
    outcome = infer.run_audit(run, tables, None, _settings(run.options), generated=True)
    outcome = replace(outcome, figures=outcome.figures | {"generated": True})
    if not run.options["all"]:
        return outcome
    risks = {"infer": outcome.risk} | dict(_other_audits(run))
    links = [
        Link(
            REPORT if name == "infer" else f"{name}/{REPORT}",
            QUESTIONS[name],
            f"The job {name} finds a risk of {risk}." if risk else UNJUDGED,
        )
        for name, risk in risks.items()
    ]
    index = Page(
        title="Five audits of generated data",
        main=Section("What each audit asks", [ABOUT_RISK]),
        links=links,
    )
    lines = ["", *(f"{link.text} {link.about}" for link in links)]
    return replace(outcome, index=index, lines=lines)


def _other_audits(run: Run) -> Iterator[tuple[str, Estimate]]:
    from leakgauge.microdata.generator import generate_people, generate_readers

    data, seed = run.workspace / "data", run.options["seed"]
    people = generate_people(5_000, seed)
    tables = {"town": people, "study": people.head(100), "readers": generate_readers(3_000, seed)}
    for name, table in tables.items():
        run.workspace.stage(f"generate {name}", partial((data / name).write_rows, table))
    run_within(run, data / "design", "design", "--users=3000", "--degree=8", "--beta=0.3")
    study = f"--table={data / 'study'}", "--public=postcode,age,sex,job", "--trials=5"
    audits = {
        "recover": [
            f"--pushes={data / 'design/pushes'}",
            f"--truth={data / 'readers'}",
            "--defense=none noise:0.5,1,2,4 round:2,3,5,9",
        ],
        "reidentify": [
            f"--table={data / 'town'}",
            "--keys=postcode,age,sex",
            "--ordered=age",
            "--sensitive=smoker",
        ],
        "reconstruct": [
            *study,
            "--secret=smoker",
            "--queries=200",
            "--defense=none noise:1,2,4,8,16,32 round:4,8,16,64 subsample:5,20,50,80,95",
        ],
        "membership": [*study, f"--population={data / 'town'}", "--defense=none noise:10,40"],
    }
    for name, arguments in audits.items():
        quiet = ["--summary-only"] if run.options["summary_only"] else []
        yield name, Estimate(**run_within(run, run.result / name, name, *arguments, *quiet)["risk"])


JOB = Job(
    name="demo",
    help="Generate a small social network, and measure how well its users' cities can be inferred.",
    example="--all --out demo-result",
    options=(
        switch("all", "Also audit generated counters and a generated table, with an index page."),
        *graphs.ATTACK_OPTIONS,
    ),
    check=_settings,
    run=_run,
    slow_imports=graphs.SLOW_IMPORTS,
    is_audit=True,
    default_out="demo-result",
)
