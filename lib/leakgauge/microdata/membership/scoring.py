"""From the trials of the membership attacks to each level's rates and risk."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd

from leakgauge.counts.publishing import Accountant
from leakgauge.microdata.membership.findings import AttackRates, MembershipLevel
from leakgauge.statistics import Estimate, change, over_trials, share_over_trials, strongest, wilson

NOMINAL_ATTACKS = ("inner-product", "likelihood-ratio")  # that aim at --fpr


def _rate_gap(trials: pd.DataFrame, members: int) -> Estimate:
    """The true-positive rate minus the false-positive rate, with its interval.

    The two can rise and fall together, so the interval uses their difference in each trial.
    """
    accused = np.average(trials.fpr, weights=trials.non_members)
    pooled = change(
        wilson(float(trials.tpr.mean()), members * len(trials)),
        wilson(float(accused), float(trials.non_members.sum())),
    )
    gap = over_trials(pooled, trials.tpr - trials.fpr)
    return Estimate(*(min(1.0, max(0.0, end)) for end in (gap.estimate, gap.low, gap.high)))


def score_level(
    rows: pd.DataFrame, members: int, nominal_fpr: float, trusted: bool, accountant: Accountant
) -> MembershipLevel:
    """One level's findings, from its rows for each attack, number of queries and trial."""
    rates = []
    for (attack, queries), trials in rows.groupby(["attack", "queries"]):
        shares = {}
        for prefix in ("", "calibrated_"):
            for rate, people in [("tpr", members), ("fpr", trials[f"{prefix}non_members"])]:
                shares[prefix + rate] = share_over_trials(
                    np.round(trials[prefix + rate] * people, 6), people
                )
        breaks = attack in NOMINAL_ATTACKS and shares["fpr"].low > nominal_fpr
        rates.append(
            AttackRates(
                attack,
                int(queries),
                **shares,
                breaks_nominal_fpr=breaks,
                risk=_rate_gap(trials, members),
            )
        )
    rates.sort(key=lambda rate: rate.attack not in NOMINAL_ATTACKS)
    curves = rows.dropna(subset="roc").groupby("attack").roc
    with_most_queries = rows[rows.queries == rows.queries.max()]
    risks = [rate.risk for rate in rates]
    even_odds = [rate for rate in rates if rate.attack == "even-odds"]
    kind = rows.defense.iloc[0]
    level = float(rows.level.iloc[0])
    is_own_counts = "certain" in rows
    return MembershipLevel(
        defense=kind,
        level=level,
        **accountant.guarantee_fields(kind, level),
        certain=int(rows.certain.max()) if is_own_counts else None,
        cost=float(with_most_queries.rmse.mean()),
        risk=replace(strongest(risks), low=max(risk.low for risk in risks)),
        even_odds_risk=even_odds[-1].risk,
        trusted=trusted and (not is_own_counts or bool(rows.converged.all())),
        rates=rates,
        roc={str(attack): np.mean(list(roc), axis=0).tolist() for attack, roc in curves},
    )
