"""The thresholds job."""

from __future__ import annotations

from dataclasses import asdict

import click

from leakgauge.commands.job import Job, Outcome, Run
from leakgauge.commands.options.declaring import Options, options_of, settings_from, switch
from leakgauge.commands.options.kinds import Names, Number, Numbers
from leakgauge.counts.settings import DECODER_NAMES, ThresholdSettings

_setting = options_of(ThresholdSettings)


def _settings(options: Options) -> ThresholdSettings:
    return settings_from(ThresholdSettings, options)


def _run(run: Run) -> Outcome:
    from leakgauge.counts.thresholds.simulation import sweep_thresholds
    from leakgauge.report.pages.thresholds import page

    found = sweep_thresholds(_settings(run.options), run.result / "trials", run.workspace)
    shown = page(found)
    restless = found.unconverged_trials
    warnings = (
        [f"{restless:,} trials did not converge, and count as they stood."] if restless else []
    )
    figures = {"generated": True, **asdict(found)}
    return Outcome(figures, shown.as_text(), warnings, shown, findings=found)


JOB = Job(
    name="thresholds",
    help="Simulate recovery on random designs, beside density evolution. With no design named, run "
    "the slides' four experiments.",
    example="--degrees 8 --betas 0.24,0.25 --decoders bayes --out sweep",
    options=(
        _setting("--degrees", "k-regular designs to sweep.", type=Numbers(click.INT)),
        _setting(
            "--capacities",
            "Capacity-achieving ones, made for the first rate.",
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
