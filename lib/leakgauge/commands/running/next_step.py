"""Choosing what an audit's reader should do next, and the options of the command that does it."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from leakgauge.commands import load_job
from leakgauge.commands.job import Job
from leakgauge.commands.options import spelling
from leakgauge.commands.options.declaring import Options
from leakgauge.commands.options.kinds import UserIds
from leakgauge.commands.running.comparison import Summary
from leakgauge.commands.running.identity import default_settings
from leakgauge.errors import InputError
from leakgauge.report.page import Advice, NextStep
from leakgauge.report.phrases.basics import EXAMPLE_LIMIT
from leakgauge.runs.jvm import is_local_master

ON_A_CLUSTER = "(Put your spark-submit options before the job's name again.)"
# These options are about one run, and the next command does not inherit them.
_NOT_INHERITED = ("out", "overwrite", "compare", "reconstruction")


def next_step(job: Job, options: Options, advice: Advice, summary: Summary) -> dict[str, Any]:
    """The summary's `next_step`. Without --out the caller is Python, and gets a call to make."""
    if summary.get("generated"):
        target = load_job("infer") if job.name == "demo" else job
        own_data = "This was generated data. To audit your own files, start from this command:"
        return {"advice": own_data, "command": spelling.example_command(target)}
    step = _explain_limit(_choose(job, options, advice, summary), options)
    if step.job is None:
        return {"advice": step.advice, "command": None}
    target = load_job(step.job)
    chosen = _options_for(target, options, step)
    if not _are_accepted(target, chosen):
        advice_only = f"{step.advice.rstrip(':.')}. The job for that is {target.name}."
        return {"advice": advice_only, "command": None}
    if options["out"] is None:
        return {"advice": step.advice, "command": spelling.python_call(target, chosen)}
    chosen.setdefault("out", f"{options['out'].rstrip('/')}-{step.folder_suffix}")
    is_local = is_local_master(summary["spark"]["master"])
    return {
        "advice": step.advice if is_local else f"{ON_A_CLUSTER} {step.advice}",
        "command": spelling.shell_command(target, chosen),
    }


def _choose(job: Job, options: Options, advice: Advice, summary: Summary) -> NextStep:
    verdict, risk = summary["verdict"], summary["risk"]
    if verdict == "pass":
        return advice.if_passing or _audit_again(job, options)
    if verdict == "fail":
        return advice.if_leaking
    if risk is None or not summary["trusted"]:
        return advice.if_untrusted or _run_again(job, options)
    if verdict == "inconclusive":
        return advice.if_too_wide or advice.if_leaking
    return advice.if_leaking if risk["low"] > 0 else _set_limit(job)


def _explain_limit(step: NextStep, options: Options) -> NextStep:
    """Nobody should take a limit that the step chose for one that we recommend."""
    limit = step.changes.get("max_risk")
    if limit is None or options.get("max_risk") is not None:
        return step
    example = f"(The limit of {limit:g} is only an example. Choose your own.)"
    return replace(step, advice=f"{step.advice.rstrip(':.')}. {example}")


def _audit_again(job: Job, options: Options) -> NextStep:
    advice = "If you publish, publish only what was audited. Audit each later version of the data"
    if options["out"] is None:
        return NextStep(f"{advice} too, and pass this result as compare= to see the change.")
    changes = {"compare": options["out"]}
    return NextStep(f"{advice} too, and compare it with this one:", job.name, changes, "later")


def _run_again(job: Job, options: Options) -> NextStep:
    advice = "Put right what the warnings name, in the files or in the options, and run it again:"
    changes = {} if options["out"] is None else {"out": options["out"], "overwrite": True}
    return NextStep(advice, job.name, changes)


def _set_limit(job: Job) -> NextStep:
    advice = (
        "No clear leak was found, which does not yet show that the data is safe. For a verdict, "
        "give the highest risk that you accept:"
    )
    return NextStep(advice, job.name, {"max_risk": EXAMPLE_LIMIT}, "gated")


def _options_for(target: Job, options: Options, step: NextStep) -> dict[str, Any]:
    """Those that differ from the target's defaults. A report names no user, so ids are left out."""
    defaults, chosen = default_settings(target), {}
    for option in target.command().params:
        name = str(option.name)
        is_inherited = name not in _NOT_INHERITED and not isinstance(option.type, UserIds)
        value = step.changes.get(name, options.get(name) if is_inherited else None)
        value = list(value) if isinstance(value, tuple) else value
        if value is not None and value != [] and value != defaults[name]:
            chosen[name] = value
    return chosen


def _are_accepted(target: Job, chosen: Options) -> bool:
    """Options may not suit another job, as when --columns names a table that it does not read."""
    try:
        target.check(default_settings(target) | dict(chosen))
    except InputError:
        return False
    return True
