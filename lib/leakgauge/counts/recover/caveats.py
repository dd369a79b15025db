"""What a reader must know before trusting a recovery's figures."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from math import sqrt

from leakgauge.counts.defenses.defense import Defense
from leakgauge.counts.settings import RecoverSettings
from leakgauge.risk import LEAST_PEOPLE
from leakgauge.runs.workspace import Record

FEW_RARE_USERS = 30
MOST_UNMATCHED = 0.05  # of the scored users, on both sides at once
RARE_ERROR = 1e-4  # the chance that a rightly described release is doubted
SLACK = 1.25  # by which a mean squared error may miss, however many counts there are


def unconverged(decoder: str, specs: Sequence[str]) -> Iterator[str]:
    if specs:
        yield (
            f"{decoder} did not converge under {', '.join(specs)}, so a low risk there means "
            "nothing. Raise --max-sweeps, and check how the counts were made."
        )


def misdescribed(defense: Defense, users: int, compared: Record) -> Iterator[str]:
    """A decoder that is told of more noise than there is ignores what the counts give away."""
    from scipy.special import chdtri

    if not (articles := compared["articles"]):
        return
    least, most = defense.mechanism(users).squared_errors(compared["count"])
    low, high = (chdtri(articles, tail) / articles for tail in (1 - RARE_ERROR, RARE_ERROR))
    if not least * low / SLACK <= compared["squared_error"] <= most * high * SLACK:
        yield (
            f"The counts differ from the truth's by {sqrt(compared['squared_error']):.3g} (RMSE), "
            f"which {defense} does not explain. Check that the truth and --released-with are those "
            "that the counts were made with."
        )


def doubts(
    counts: Mapping[str, int], settings: RecoverSettings, expected: float, wrong: int | None
) -> Iterator[str]:
    """Reasons why a low risk would mean nothing. `wrong` are the errors on a given release."""
    if settings.decoder != "bayes":
        yield (
            f"Only bayes can pass a gate: it succeeds where {settings.decoder} fails, and under "
            "defenses."
        )
    if settings.hides_counts and counts["articles_without_count"]:
        yield (
            "Some articles have no row in the counts. If they were suppressed, that tells an "
            "attacker that they are small: give each a row with an empty count. If they were never "
            "published, remove them from the pushes."
        )
    if "scored_users" not in counts:
        yield (
            "Without --truth the figures are the decoder's own expectation, which can fail a gate "
            "but not pass one."
        )
        return
    scored, rare = counts["scored_users"], counts["users_with_rare_value"]
    if not rare:
        yield "All scored users have the same bit, so no attack can be judged against guessing."
    elif settings.protect and rare < LEAST_PEOPLE:
        yield f"Under {LEAST_PEOPLE} users have the rarer value, so --protect cannot be met."
    if settings.decoder == "bayes" and wrong and wrong > 2 * expected + FEW_RARE_USERS:
        yield (
            "bayes is wrong far more often than it expects. Check that the truth and "
            "--released-with are those that the counts were made with."
        )
    if min(counts["users"] - scored, counts["users_without_pushes"]) > MOST_UNMATCHED * scored:
        yield (
            "The pushes and the truth each have many users that the other lacks. Check that both "
            "write users alike, or keep only the pushes' users in the truth."
        )


def remarks(counts: Mapping[str, int]) -> Iterator[str]:
    if 0 < (rare := counts.get("users_with_rare_value", 0)) < FEW_RARE_USERS:
        yield f"Only {rare} users have the rarer value, so the intervals are wide."
    if unscored := counts["users"] - counts.get("scored_users", counts["users"]):
        yield f"{unscored:,} users of the pushes are not in the truth, and were not scored."
    if absent := counts.get("users_without_pushes"):
        yield (
            f"{absent:,} users of the truth are in no published count. They are left out of the "
            "risk, which they would dilute."
        )
    if silent := counts["articles_without_count"]:
        yield f"{silent:,} articles have no count, and were taken as unpublished."
