"""The design job."""

from __future__ import annotations

from leakgauge.commands.job import Job, Outcome, Run
from leakgauge.commands.options.declaring import Options, option, options_of, settings_from, switch
from leakgauge.commands.options.kinds import Number
from leakgauge.counts.designs.degrees import Degrees, optimal_beta
from leakgauge.counts.settings import DesignSettings
from leakgauge.counts.thresholds import evolution

_setting = options_of(DesignSettings)


def _settings(options: Options) -> DesignSettings:
    return settings_from(DesignSettings, options)


def _run(run: Run) -> Outcome:
    from pyspark.sql import functions as F

    from leakgauge.counts.designs.drawing import design_pushes

    settings = _settings(run.options)
    pushes = design_pushes(run.workspace.spark, settings)
    text = pushes.select(*(pushes[name].cast("string") for name in pushes.columns))
    counts = run.workspace.stage(
        "draw design",
        lambda: (run.result / "pushes").write_counting(text, F.count("*").alias("pushes")),
    )
    users, beta, rate = settings.degrees, settings.articles / settings.users, settings.rate
    limit = evolution.threshold_rate(users, Degrees.around(max(1, users.mean / beta)))
    figures = {
        "generated": True,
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
    return Outcome(figures, lines)


JOB = Job(
    name="design",
    help="Make a random push design: which of some articles go to which users.",
    example="--users 10000 --beta 0.34 --degree 3 --out design",
    options=(
        option("--users", "Users.", type=int, required=True),
        option(
            "--beta", "Articles per user. A capacity-achieving design has its own.", type=Number()
        ),
        option("--degree", "k: every user gets this many articles.", type=int),
        option("--capacity", "N: capacity-achieving, with up to this many for a user.", type=int),
        option("--rate", "The share of interested users that it is made for.", type=Number()),
        switch("coupled", "Couple it spatially, which lets bayes do with fewer articles."),
        _setting("--blocks", "The blocks of users in a coupled design."),
        _setting("--window", "The positions of articles that each block reaches."),
    ),
    check=_settings,
    run=_run,
)
