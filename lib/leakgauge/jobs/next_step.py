"""Choosing what an audit's reader should do next, and writing the command that does it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from leakgauge.errors import InputError
from leakgauge.jobs.catalog import Job, load_job
from leakgauge.jobs.command_line import command_options, example_command, shell_command
from leakgauge.jobs.gate import Summary
from leakgauge.options import InMemory, Path
from leakgauge.report.page import Advice, NextStep
from leakgauge.report.phrases import EXAMPLE_LIMIT
from leakgauge.runs.spark import is_local_master
from leakgauge.settings import AuditSettings, Destination

ON_A_CLUSTER = "(Put your spark-submit options before the job's name again.)"


def next_step(
    settings: AuditSettings, out: str | None, advice: Advice, summary: Summary
) -> dict[str, Any]:
    """The summary's `next_step`. Without `out` the caller is Python, and gets a call to make."""
    if summary.get("generated"):
        own_data = "This was generated data. To audit your own files, start from this command:"
        target = load_job("infer" if settings.job == "demo" else settings.job)
        return {"advice": own_data, "command": example_command(target)}
    step = _choose(settings.job, out, advice, summary)
    if settings.max_risk is None and (limit := step.changes.get("max_risk")) is not None:
        # Nobody should take a limit that the step chose for one that we recommend.
        example = f"(The limit of {limit:g} is only an example. Choose your own.)"
        step = replace(step, advice=f"{step.advice.rstrip(':.')}. {example}")
    if step.job is None:
        return {"advice": step.advice, "command": None}
    target = load_job(step.job)
    try:
        values = _values_for(target, settings, step)
    except InputError:  # as when --columns names a table that the other job does not read
        advice_only = f"{step.advice.rstrip(':.')}. The job for that is {target.name}."
        return {"advice": advice_only, "command": None}
    if out is None:
        return {"advice": step.advice, "command": _python_call(target, values)}
    values.setdefault("out", f"{out.rstrip('/')}-{step.folder_suffix}")
    is_local = is_local_master(summary["spark"]["master"])
    return {
        "advice": step.advice if is_local else f"{ON_A_CLUSTER} {step.advice}",
        "command": shell_command(target, values),
    }


def _choose(job: str, out: str | None, advice: Advice, summary: Summary) -> NextStep:
    verdict, risk = summary["verdict"], summary["risk"]
    if verdict == "pass":
        return advice.if_passing or _audit_again(job, out)
    if verdict == "fail":
        return advice.if_leaking
    if risk is None or not summary["trusted"]:
        return advice.if_untrusted or _run_again(job, out)
    if verdict == "inconclusive":
        return advice.if_too_wide or advice.if_leaking
    return advice.if_leaking if risk["low"] > 0 else _set_limit(job)


def _audit_again(job: str, out: str | None) -> NextStep:
    advice = "If you publish, publish only what was audited. Audit each later version of the data"
    if out is None:
        return NextStep(f"{advice} too, and pass this result as compare= to see the change.")
    return NextStep(f"{advice} too, and compare it with this one:", job, {"compare": out}, "later")


def _run_again(job: str, out: str | None) -> NextStep:
    advice = "Put right what the warnings name, in the files or in the options, and run it again:"
    return NextStep(advice, job, {} if out is None else {"out": out, "overwrite": True})


def _set_limit(job: str) -> NextStep:
    advice = (
        "No clear leak was found, which does not yet show that the data is safe. For a verdict, "
        "give the highest risk that you accept:"
    )
    return NextStep(advice, job, {"max_risk": EXAMPLE_LIMIT}, "gated")


def _values_for(target: Job, settings: AuditSettings, step: NextStep) -> dict[str, Any]:
    """The target's options that differ from their defaults. Raises if it would refuse them."""
    inherited = {
        name: getattr(settings, name)
        for name, option in settings.options.items()
        # A report names no user, and another result was named for this run alone.
        if not (
            option.names_people or (isinstance(option.kind, Path) and option.kind.of == "result")
        )
        if getattr(settings, name) != option.default
    }
    values = {
        name: value
        for name, option in command_options(target).items()
        if (value := option.read(step.changes.get(name, inherited.get(name)))) != option.default
    }
    own = {name: value for name, value in values.items() if name not in Destination.options}
    target.settings(**own).check_inputs()
    return values


def _python_call(job: Job, values: Mapping[str, Any]) -> str:
    """A DataFrame is written as a variable that has its keyword's name."""
    options = job.settings.options
    keywords = [
        f"{name}={name if _is_in_memory(value) else repr(options[name].saved(value))}"
        for name, value in values.items()
    ]
    return f"leakgauge.{job.name}({', '.join(keywords)})"


def _is_in_memory(value: object) -> bool:
    parts = value if isinstance(value, tuple) else [value]
    return any(isinstance(part, InMemory) for part in parts)
