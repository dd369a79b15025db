"""Made-up reports, and what must hold of every real one."""

import ast
import re
import shlex

from leakgauge.jobs.catalog import load_job
from leakgauge.jobs.command_line import parse
from leakgauge.report.page import Advice, AuditPage, NextStep, Section


def audit_page(**parts):
    usual = {
        "title": "An audit",
        "main": Section("Evidence"),
        "exposed": ["Ten are exposed."],
        "assumptions": ["It knows the keys."],
        "not_covered": ["Rare values."],
        "advice": Advice(NextStep("Defend it.")),
        "risk_meaning": "0 is guessing.",
    }
    return AuditPage(**usual | parts)


def audit_summary(**keys):
    return {
        "settings": {"max_risk": 0.2},
        "verdict": "pass",
        "risk": {"estimate": 0.05, "low": 0.0, "high": 0.1},
        "trusted": True,
        "warnings": [],
        "next_step": {"advice": "Run this:", "command": "leakgauge demo"},
        "leakgauge_version": "0",
        "spark": {"version": "0"},
        "finished_at": "",
    } | keys


def suggested_command(summary):
    """The job and the arguments of a result's next command."""
    _, name, *arguments = shlex.split(summary["next_step"]["command"])
    return name, arguments


def check_readable(summary, html):
    """The next command is one that its job accepts, and the words need no source at hand."""
    command = summary["next_step"]["command"] or ""
    if command.startswith("leakgauge."):  # the result of a Python call suggests another
        ast.parse(command)
    elif command:
        name, arguments = suggested_command(summary)
        parse(load_job(name), arguments)
    words = re.sub(r"<style>.*?</style>|<pre>.*?</pre>|<[^>]*>", " ", html, flags=re.DOTALL)
    words = words.partition("Settings")[0]
    assert not re.search(r"homework|slides|(?<![\d.,])\b1 (rows|users|people|values)\b", words)
    assert html.partition("<details>")[0].count("<img") <= 3
