"""The warnings of `recover`. All but the `other_warnings` keep the audit from passing."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from math import sqrt

from leakgauge.counts.defenses import Defense
from leakgauge.counts.settings import RecoverSettings
from leakgauge.risk import LEAST_PEOPLE
from leakgauge.runs.workspace import Record
from leakgauge.sentences import as_note, counted

FEW_RARE_USERS = 30  # with fewer users who have the rarer bit, the intervals are wide
CHANCE_WRONG_BITS = 30  # that `bayes` may get wrong beyond twice what it expects
MOST_UNMATCHED_SHARE = 0.05  # of the scored users, that the pushes and the truth may both lack
FALSE_ALARM_RATE = 1e-4  # the chance that correctly described counts are doubted, on each side
SQUARED_ERROR_TOLERANCE = 1.25  # a factor that is allowed on top, however many counts there are

_CHECK_INPUTS = "Check that --truth and --released-with match how the counts were made."


def unconverged(decoder: str, specs: Sequence[str]) -> Iterator[str]:
    if specs:
        yield (
            f"The attack ({decoder}) did not converge under {', '.join(specs)}: it was stopped "
            "while its guesses were still changing. The real risk there may be higher, so it "
            "cannot pass. Raise --max-sweeps, and check how the counts were made."
        )


def misdescribed(defense: Defense, users: int, comparison: Record) -> Iterator[str]:
    """Whether the counts' error, from `compare_with_truth`, fits the defense, by a chi-square test.

    A decoder that is told of more noise than there is ignores what the counts give away.
    """
    from scipy.special import chdtri

    if not (articles := comparison["articles"]):
        return
    least, most = defense.mechanism(users).squared_errors(comparison["count"])
    low, high = (
        chdtri(articles, tail) / articles for tail in (1 - FALSE_ALARM_RATE, FALSE_ALARM_RATE)
    )
    error, tolerance = comparison["squared_error"], SQUARED_ERROR_TOLERANCE
    if not least * low / tolerance <= error <= most * high * tolerance:
        yield (
            f"The published counts typically differ from the true ones by {sqrt(error):.3g} "
            f"(RMSE), which {defense} does not explain. The attack relied on that description and "
            f"may understate the risk, so the audit cannot pass. {_CHECK_INPUTS}"
        )


def doubts(
    totals: Mapping[str, int],
    settings: RecoverSettings,
    expected_errors: float,
    wrong_bits: int | None,
) -> Iterator[str]:
    """Reasons why a low risk would mean nothing. `wrong_bits` is None unless counts were given."""
    if settings.decoder != "bayes":
        yield (
            f"Only a weaker attack ({settings.decoder}) was run, so the real risk may be higher "
            "and the audit cannot pass. Run it with --decoder bayes, the strongest attack, which "
            "also works on counts that have a defense."
        )
    if settings.hides_counts and (uncounted := totals["articles_without_count"]):
        yield (
            f"The counts have no row for {counted(uncounted, 'article')}, so the audit cannot "
            "pass. A suppressed count tells an attacker that it is small: give each such article a "
            "row with an empty count. Remove articles that were never published from the pushes."
        )
    if "scored_users" not in totals:
        yield (
            "The attack's guesses could not be checked, because the users' true values were not "
            "given. The figures are the attack's own expectation, so the audit can fail but "
            "cannot pass. Give the true values with --truth."
        )
        return
    scored, rare = totals["scored_users"], totals["users_with_rare_value"]
    if not rare:
        yield (
            "All scored users have the same value, so guessing is always right and no risk can be "
            "measured. The audit cannot pass. Check the values in --truth."
        )
    elif settings.protect and rare < LEAST_PEOPLE:
        yield (
            f"Fewer than {LEAST_PEOPLE} users have the rarer value, which is too few to measure "
            "its risk. --protect asks for that, so the audit cannot pass. Audit more users."
        )
    is_overconfident = wrong_bits and wrong_bits > 2 * expected_errors + CHANCE_WRONG_BITS
    if settings.decoder == "bayes" and is_overconfident:
        yield (
            "The attack is wrong far more often than it expects to be, which suggests that the "
            f"inputs do not belong together. The audit cannot pass. {_CHECK_INPUTS}"
        )
    unmatched = min(totals["users"] - scored, totals["users_without_pushes"])
    if unmatched > MOST_UNMATCHED_SHARE * scored:
        yield (
            "The pushes and the truth each have many users that the other lacks, so the risk may "
            "be measured on the wrong people, and the audit cannot pass. Check that both tables "
            "write user ids in the same way, or keep only the pushes' users in the truth."
        )


def other_warnings(totals: Mapping[str, int]) -> Iterator[str]:
    """What a reader should know, though it does not stop a pass."""
    if 0 < (rare := totals.get("users_with_rare_value", 0)) < FEW_RARE_USERS:
        yield (
            f"The rarer value belongs to only {counted(rare, 'user')}, so its risk is measured "
            "only roughly, and the intervals are wide."
        )
    if unscored := totals["users"] - totals.get("scored_users", totals["users"]):
        yield (
            f"The truth has no value for {counted(unscored, 'user')} of the pushes, so the risk "
            "does not cover them. Add them to --truth to have them scored."
        )
    if uncounted := totals["articles_without_count"]:
        yield (
            f"The counts have no row for {counted(uncounted, 'article')} of the pushes. The audit "
            "assumes that such counts are not published; if they are, the real risk may be higher."
        )
    if absent := totals.get("users_without_pushes"):
        yield as_note(
            f"No published count includes {counted(absent, 'user')} of the truth. Such users are "
            "left out of the risk, which they would only make look lower."
        )
