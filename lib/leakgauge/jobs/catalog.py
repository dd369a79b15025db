"""Every job, and where it lives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

from leakgauge.outcome import Outcome, Run
from leakgauge.settings import Settings

# Each job's settings class, and the function that runs it. They are named and not imported, so that
# a command loads only its own job, and --help or a wrong option loads no attack.
JOBS = {
    "demo": ("attributes.settings:DemoSettings", "jobs.demo:run"),
    "generate": ("graph.settings:GenerateSettings", "graph.generate:run"),
    "ingest": ("graph.settings:IngestSettings", "graph.ingest:run"),
    "infer": ("attributes.settings:InferSettings", "attributes.infer.job:run"),
    "defend": ("attributes.defend.settings:DefendSettings", "attributes.defend.job:run"),
    "design": ("counts.settings:DesignSettings", "counts.design:run"),
    "recover": ("counts.settings:RecoverSettings", "counts.recover.job:run"),
    "thresholds": ("counts.settings:ThresholdSettings", "counts.thresholds:run"),
    "reidentify": (
        "microdata.reidentify.settings:ReidentifySettings",
        "microdata.reidentify.job:run",
    ),
    "anonymize": ("microdata.anonymize.settings:AnonymizeSettings", "microdata.anonymize.job:run"),
    "reconstruct": (
        "microdata.reconstruct.settings:ReconstructSettings",
        "microdata.reconstruct.job:run",
    ),
    "membership": (
        "microdata.membership.settings:MembershipSettings",
        "microdata.membership.job:run",
    ),
}


@dataclass(frozen=True)
class Job:
    settings: type[Settings]
    run: Callable[[Any, Run], Outcome]  # which takes an instance of `settings`
    modules: Sequence[str] = ()  # that it will need, and that a command loads while Spark starts

    @property
    def name(self) -> str:
        return self.settings.job


def load_job(name: str) -> Job:
    settings_path, run_path = (f"leakgauge.{path}" for path in JOBS[name])
    settings: type[Settings] = resolve_name(settings_path)

    def run(given: Settings, run: Run) -> Outcome:
        outcome: Outcome = resolve_name(run_path)(given, run)
        return outcome

    return Job(settings, run, [run_path.partition(":")[0], *settings.slow_imports])
