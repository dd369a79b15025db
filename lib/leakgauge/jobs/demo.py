"""The job `demo`: `infer`, and with --all the other audits too, on small generated data."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from leakgauge.attributes.infer.job import infer_from
from leakgauge.attributes.settings import AttackSettings, DemoSettings, InferSettings
from leakgauge.graph.generate import write_network
from leakgauge.graph.settings import DEMO_SIZE
from leakgauge.jobs.running import run_within
from leakgauge.outcome import Outcome, Run
from leakgauge.report.page import Link, Page, Section
from leakgauge.report.phrases import UNJUDGED
from leakgauge.runs.result_folder import REPORT
from leakgauge.statistics import Estimate

QUESTIONS = {
    "infer": "Do friendships and likes give away a hidden city?",
    "recover": "Do reads per article give away who read?",
    "reidentify": "Do postcode, age and sex single people out?",
    "reconstruct": "Do counts about a table give away who smokes?",
    "membership": "Do counts about a study give away who took part?",
}
ABOUT_RISK = (
    "A risk runs from 0, where a release gives nothing away, to 1. Each report says who is "
    "exposed, and what helps."
)


def run(settings: DemoSettings, run: Run) -> Outcome:
    tables = write_network(DEMO_SIZE, settings.seed, run.workspace / "network", run.workspace)
    attack = {name: getattr(settings, name) for name in AttackSettings.options}
    outcome = infer_from(tables, None, InferSettings(attribute="city", **attack), run, True)
    if not settings.all:
        return outcome
    risks = {"infer": outcome.findings.risk} | dict(_other_audits(settings, run))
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


def _other_audits(settings: DemoSettings, run: Run) -> Iterator[tuple[str, Estimate]]:
    data, seed = run.workspace / "data", settings.seed
    people = generate_people(5_000, seed)
    tables = {"town": people, "study": people.head(100), "readers": generate_readers(3_000, seed)}
    for name, table in tables.items():
        run.workspace.stage(f"generate {name}", partial((data / name).write_rows, table))
    run_within(run, data / "design", "design", users=3_000, degree=8, beta=0.3)
    study = {"table": str(data / "study"), "public": "postcode,age,sex,job", "trials": 5}
    audits: dict[str, dict[str, Any]] = {
        "recover": {
            "pushes": str(data / "design/pushes"),
            "truth": str(data / "readers"),
            "defense": "none noise:0.5,1,2,4 round:2,3,5,9",
        },
        "reidentify": {
            "table": str(data / "town"),
            "keys": "postcode,age,sex",
            "ordered": "age",
            "sensitive": "smoker",
            "drop": "job",
        },
        "reconstruct": {
            **study,
            "secret": "smoker",
            "queries": 200,
            "defense": "none noise:1,2,4,8,16,32 round:4,8,16,64 subsample:5,20,50,80,95",
        },
        "membership": {**study, "population": str(data / "town"), "defense": "none noise:10,40"},
    }
    for name, options in audits.items():
        options["summary_only"] = settings.summary_only
        yield name, Estimate(**run_within(run, run.result / name, name, **options)["risk"])


def generate_people(count: int, seed: int) -> pd.DataFrame:
    """Postcodes and jobs of uneven size, and a secret that about a quarter have."""
    random = np.random.default_rng(seed)
    age = np.rint(18 + 72 * random.beta(1.5, 2.2, count)).astype(int)
    return pd.DataFrame(
        {
            "postcode": [f"P{number}" for number in random.geometric(0.08, count)],
            "age": age,
            "sex": random.choice(["female", "male"], count),
            "job": [f"job {number}" for number in random.geometric(0.1, count)],
            "smoker": np.where(random.random(count) < 0.4 - age / 300, "yes", "no"),
        }
    )


def generate_readers(count: int, seed: int) -> pd.DataFrame:
    """A truth table in which a tenth of the users are interested."""
    is_interested = np.random.default_rng(seed).permutation(count) < count // 10
    return pd.DataFrame({"user": np.arange(count), "value": is_interested.astype(int)})
