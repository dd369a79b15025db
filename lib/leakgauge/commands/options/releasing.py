"""The options and files of the jobs that can write a release."""

from __future__ import annotations

from leakgauge.commands.job import Run
from leakgauge.commands.options.declaring import Options, option, switch
from leakgauge.commands.options.kinds import Number
from leakgauge.counts.defenses import DEFAULT_DELTA
from leakgauge.runs.storage import Location

RELEASE = "release"
SPENT_TWICE = (
    "If it was published, a second draw spends the privacy budget twice: the two ε add up, and "
    "the noise can be averaged away."
)
REPLACED = f"This release replaces an earlier one. {SPENT_TWICE}"

DELTA_OPTION = option(
    "--delta", "The δ that goes with the ε of gaussian.", type=Number(), default=DEFAULT_DELTA
)
WRITE_OPTION = switch(
    "write-release", "Write the counts under the most accurate level that passes."
)


def add_csv(run: Run) -> None:
    """Put a copy for spreadsheets beside the release, if one was written."""
    from leakgauge.tables.spreadsheets import write_csv

    if (run.result / RELEASE).exists():
        write_csv(run.result / RELEASE, run.result / f"{RELEASE}.csv")


def overwrites_release(options: Options, out: Location) -> bool:
    return bool(options["overwrite"]) and (out / RELEASE).exists()
