"""The thresholds job."""

from __future__ import annotations

from dataclasses import asdict

import click

from leakgauge.commands.job import Job, Outcome, Run
from leakgauge.commands.options.declaring import Options, options_of, settings_from, switch
from leakgauge.commands.options.kinds import Names, Number, Numbers
from leakgauge.counts.settings import DECODER_NAMES, ThresholdSettings
from leakgauge.sentences import counted

_setting = options_of(ThresholdSettings)


def _settings(options: Options) -> ThresholdSettings:
    return settings_from(ThresholdSettings, options)


def _run(run: Run) -> Outcome:
    from leakgauge.counts.thresholds.simulation import sweep_thresholds
    from leakgauge.report.pages.thresholds import page

    found = sweep_thresholds(_settings(run.options), run.result / "trials", run.workspace)
    warnings = []
    if found.unconverged_trials:
        trials = counted(found.unconverged_trials, "trial")
        warnings.append(f"The decoder did not settle in {trials}, so its last guesses were scored.")
    figures = {"generated": True, **asdict(found)}
    return Outcome(figures, warnings=warnings, page=page(found), findings=found)


JOB = Job(
    name="thresholds",
    help="Simulate recovery on random push designs, to find where it stops working, and compare "
    "that with theory. With no design named, run four standard experiments.",
    example="--degrees 8 --betas 0.24,0.25 --decoders bayes --out sweep",
    options=(
        _setting(
            "--degrees",
            "Designs in which every user gets this many articles.",
            type=Numbers(click.INT),
        ),
        _setting(
            "--capacities",
            "Designs that need the fewest articles at the first rate, with up to this "
            "many for a user.",
            type=Numbers(click.INT),
        ),
        switch("coupled", "Couple the designs spatially."),
        _setting("--betas", "Articles per user.  [default: 0.2 to 0.8]", type=Numbers(Number())),
        _setting("--rates", "Shares of interested users.  [default: 0.1]", type=Numbers(Number())),
        _setting("--decoders", f"Of {', '.join(DECODER_NAMES)}.", type=Names()),
        _setting("--defense", "One defense of the counts, such as noise:0.5.", metavar="SPEC"),
        _setting("--users", "Users in each trial."),
        _setting("--trials", "Trials at each point."),
    ),
    check=_settings,
    run=_run,
)
