"""The jobs `design`, `recover` and `thresholds`."""

from __future__ import annotations

from pyspark.sql import functions as F

from leakgauge.caveats import warning
from leakgauge.counts.designs.degrees import Degrees, optimal_beta
from leakgauge.counts.designs.drawing import design_pushes
from leakgauge.counts.recover.audit import recover
from leakgauge.counts.settings import DesignSettings, RecoverSettings, ThresholdSettings
from leakgauge.counts.thresholds import evolution
from leakgauge.counts.thresholds.simulation import sweep_thresholds
from leakgauge.outcome import RELEASE, Outcome, Run
from leakgauge.report.pages import recovery, thresholds
from leakgauge.sentences import counted


def run_design(settings: DesignSettings, run: Run) -> Outcome:
    pushes = design_pushes(run.workspace.spark, settings)
    text = pushes.select(*(pushes[name].cast("string") for name in pushes.columns))
    counts = run.workspace.stage(
        "draw design",
        lambda: (run.result / "pushes").write_counting(text, F.count("*").alias("pushes")),
    )
    users, beta, rate = settings.degrees, settings.articles / settings.users, settings.rate
    limit = evolution.threshold_rate(users, Degrees.around(max(1, users.mean / beta)))
    figures = {
        "counts": {"users": settings.users, "articles": settings.articles, **counts},
        "beta": beta,
        "user_degrees": {"degrees": users.degrees.tolist(), "edge_shares": users.shares.tolist()},
        "threshold_rate": limit,
        "threshold_beta": evolution.threshold_beta(users, rate) if rate else None,
        "optimal_beta": optimal_beta(rate) if rate else None,
    }
    lines = [
        f"Generated {counts['pushes']:,} pushes of {settings.articles:,} articles to "
        f"{settings.users:,} users, which is {beta:.4g} articles per user (β).",
        "In theory, plain deduction from the exact counts of such a design (without "
        "coupling) finds "
        f"every user's value if up to {limit:.2%} of users have the value 1.",
    ]
    return Outcome(figures, lines=lines, is_generated=True)


def run_recover(settings: RecoverSettings, run: Run) -> Outcome:
    tables, out = run.open_tables(), run.per_person
    found = recover(
        tables["pushes"],
        tables.get("counts"),
        tables.get("truth"),
        settings,
        out / "estimates" if out else None,
        run.result / RELEASE,
        run.workspace,
    )
    run.add_release_csv()
    return Outcome(found, recovery.page(found, settings), needs_proof=False)


def run_thresholds(settings: ThresholdSettings, run: Run) -> Outcome:
    found = sweep_thresholds(settings, run.result / "trials", run.workspace)
    caveats = []
    if found.unconverged_trials:
        trials = counted(found.unconverged_trials, "trial")
        caveats.append(
            warning(f"The decoder did not settle in {trials}, so its last guesses were scored.")
        )
    return Outcome(found, thresholds.page(found), caveats=caveats, is_generated=True)
