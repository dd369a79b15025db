"""The warnings of `reconstruct`. Those that are called doubts keep a level from passing."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from leakgauge.levels import unconverged_warning
from leakgauge.microdata import misreads
from leakgauge.microdata.predicates import PredicateCounts
from leakgauge.microdata.reconstruct.findings import Protection, ReconstructionLevel
from leakgauge.microdata.reconstruct.secrets import SecretTable
from leakgauge.microdata.reconstruct.settings import ReconstructSettings
from leakgauge.risk import LEAST_PEOPLE
from leakgauge.sentences import counted

FEW_RARE_ROWS = 30

PERFECT_PATTERN_DOUBT = (
    "The pattern that --baseline pattern assumes to be known already gets every row right, so "
    "even a full leak would add little to the risk. No level that discloses anybody for certain "
    "can pass. If an outsider would not know that pattern, leave out --baseline pattern."
)


def unlimited_queries_doubt(queries: int) -> str:
    return (
        f"Nothing limits the number of queries, and an attacker who asks more than the {queries:,} "
        "tried here learns more, so no level can pass. State your limit with --queries, or list "
        "your own queries with --predicates."
    )


def secret_doubts(
    values: Sequence[str], names: Sequence[str], settings: ReconstructSettings
) -> Iterator[str]:
    """Reasons why a low risk would mean nothing, for queries and cross-tabulations alike."""
    if "bayes" not in settings.attacks:
        yield "The strongest attack was not run, so no level can pass. Add bayes to --attacks."
    yield from misreads.secret_value_doubts(values, names)


def query_doubts(
    secrets: SecretTable, predicates: PredicateCounts | None, settings: ReconstructSettings
) -> Iterator[str]:
    """All the reasons why a low risk would mean nothing that are known before the attack."""
    yield from secret_doubts(secrets.values, secrets.names, settings)
    if settings.protect and secrets.rare_rows * settings.trials < LEAST_PEOPLE:
        yield (
            "So few people have the secret's rarer value that these trials cannot judge it, as "
            "--protect asks, so no level can pass. Raise --trials."
        )
    if predicates:
        yield from predicates.doubts()


def result_warnings(
    levels: Sequence[ReconstructionLevel],
    protection: dict[str, Protection],
    secrets: SecretTable,
    predicates: PredicateCounts | None,
) -> Iterator[str]:
    if unconverged := [level.spec for level in levels if not level.converged]:
        yield unconverged_warning(_short_list(unconverged))
    if predicates and (predicates.matching_nobody or predicates.matching_everybody):
        yield (
            f"Of {counted(predicates.count, 'predicate')}, {predicates.matching_nobody:,} matched "
            f"nobody and {predicates.matching_everybody:,} matched everybody. If that is not what "
            "you meant, the risk may be too low: check how they write the table's values."
        )
    if secrets.rare_rows < FEW_RARE_ROWS:
        yield (
            f"The secret's rarer value is in only {secrets.rare_rows} of the "
            f"{len(secrets.bits):,} rows, so the intervals are wide, and hold for this table only."
        )
    for advice in protection.values():
        if advice.leaks_again:
            yield (
                f"{advice.spec} stops the attack, but it succeeds again at "
                f"{counted(len(advice.leaks_again), 'stronger level')}: "
                f"{_short_list(advice.leaks_again)}. Do not assume that a stronger level is safer."
            )
    if look_alikes := secrets.public.duplicated(keep=False).sum():
        yield (
            f"{look_alikes:,} rows share all their public columns with another row, so no query "
            "can tell them apart. If queries can use further columns, add those to --public."
        )


def _short_list(specs: Sequence[str], most: int = 8) -> str:
    return ", ".join(specs if len(specs) <= most else [*specs[: most - 1], "...", specs[-1]])
