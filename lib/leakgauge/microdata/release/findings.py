"""What the audit of a release finds, and what a gate makes of it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy import sparse

from leakgauge.caveats import Caveat, doubt
from leakgauge.microdata.groupings import bands_of
from leakgauge.microdata.headings import column_name, is_among
from leakgauge.microdata.reidentify.settings import KeySettings
from leakgauge.microdata.release.forest import MIN_LEAF_PEOPLE
from leakgauge.microdata.release.guessing import MIN_SURPRISE, surprises
from leakgauge.microdata.release.inputs import Original
from leakgauge.microdata.release.scoring import Scoring
from leakgauge.microdata.release.singling import SingledOut
from leakgauge.report.phrases import EXAMPLE_LIMIT
from leakgauge.risk.assessment import Group
from leakgauge.sentences import quoted
from leakgauge.statistics import Estimate

# A pattern is told in so many bands of an ordered key, if most of its values have fewer rows.
PATTERN_BANDS, MIN_VALUE_ROWS = 8, 200
MOST_NAMED = 6


@dataclass(frozen=True)
class Giveaway:
    column: str | None  # None for the order of the released rows
    what: str

    def __str__(self) -> str:
        subject = f"The column {self.column!r}" if self.column else "The order of the released rows"
        return f"{subject} gives away {self.what}."


@dataclass(frozen=True, kw_only=True)
class TableRisk:
    """A *crowd* is the number of people among whom someone hides. It is None beside a control."""

    risk: Estimate
    risks: dict[str, Estimate | None]  # `singled_out`, and with a secret the three views
    headline: Group | None  # whom the risk is about, unless it is that of being singled out
    groups: dict[str, Group]
    singled_out: SingledOut
    smallest_crowd: int | None
    # The same two if the columns without a role were left out; and if also each file stood alone.
    named_risk: Estimate
    named_crowd: int | None
    separate_risk: Estimate
    separate_crowd: int | None
    secret_risk: Estimate | None  # the part of `separate_risk` that is about the secrets
    baseline_risks: dict[str, Estimate]  # `named_risk` under each baseline
    pattern: str | None  # the clearest way in which a secret goes with a key
    unnamed_columns: list[str]
    renamed_columns: dict[str, str]  # that a release seems to have, with their heading there or ""
    giveaways: list[Giveaway]
    repeating_column: str | None  # which looks like an id, though no option says so
    scored_rows: int
    caveats: Sequence[Caveat]

    def gate(
        self, settings: KeySettings, flag: str, k: int | None
    ) -> tuple[dict[str, bool], list[Caveat]]:
        """The rules that it must meet beside --max-risk, by name, and all its caveats."""
        rules, caveats = {}, [*self.caveats, *(doubt(str(each)) for each in self.giveaways)]
        if k and self.smallest_crowd is not None:
            rules[f"{flag} {k}"] = self.smallest_crowd >= k
        if k or settings.max_risk is not None:
            for column in (each.column for each in self.giveaways):
                role = "--weights" if is_among(column, [settings.weights]) else "--keep"
                rules[
                    f"the rule for {role} {column}" if column else "the rule for the order of rows"
                ] = False
        return rules, caveats

    def without_limit(self, settings: KeySettings) -> Iterator[Caveat]:
        """For a gate on the size of classes alone, which says nothing of the secrets."""
        views = [risk for view, risk in self.risks.items() if view != "singled_out" and risk]
        if settings.max_risk is None and any(
            risk.low > 0 and risk.estimate > EXAMPLE_LIMIT for risk in views
        ):
            yield doubt(
                f"The keys give too much away of {quoted(settings.sensitive)} for a pass without a "
                "limit on the risk. Give the highest risk that you accept as --max-risk."
            )


def describe_pattern(original: Original, scorings: Sequence[Scoring]) -> str | None:
    """The clearest way in which a secret goes with the keys, in words."""
    with_pattern = [each for each in scorings if not original.control and each.pattern is not None]
    if not with_pattern:
        return None
    of_several = 0.0, f"{with_pattern[0].secret.heading!r} goes with several keys together."
    by_one_key = (
        found
        for scoring, heading in product(with_pattern, original.settings.keys)
        for found in _patterns_in(original, scoring, heading)
    )
    return max([of_several, *by_one_key], key=lambda found: found[0])[1]


def _patterns_in(original: Original, scoring: Scoring, heading: str) -> Iterator[tuple[float, str]]:
    """For each answer, the key's values where it is clearly commoner: a weight and a sentence."""
    secret, values = scoring.secret, original.values[column_name(heading)]
    groups, labels = np.arange(len(values)), list(map(repr, values.texts.to_pylist()))
    if values.is_ordered and np.median(values.rows) < MIN_VALUE_ROWS:
        groups = bands_of(groups, values.rows, PATTERN_BANDS)
        labels = values.band_names(groups)
    of_rows = groups[original.places([heading])[:, 0]]
    members = sparse.csr_array((original.people.shares, (of_rows, np.arange(len(of_rows)))))
    held, asked, common = members @ scoring.held, members @ scoring.is_asked, scoring.common
    shares = held / np.maximum(asked, 1e-9)
    is_high = (shares > common) & (asked >= MIN_LEAF_PEOPLE)
    is_high &= surprises(shares, common, asked) >= MIN_SURPRISE

    for question, own in zip(secret.questions, secret.slices, strict=True):
        for column, name in enumerate(question.names, own.start):
            if not (high := is_high[:, column]).any():
                continue
            inside, outside = (
                held[at, column].sum() / asked[at, column].sum() for at in (high, ~high)
            )
            named = [labels[at] for at in np.flatnonzero(high)]
            more = f" or {len(named) - MOST_NAMED} more" if len(named) > MOST_NAMED else ""
            # Of two answers, each as telling as the other, the rarer is named.
            weight = (inside - common[column]) * asked[high, column].sum() * (1 - common[column])
            sentence = (
                f"{secret.heading!r} is {repr(name) if question.is_one_value else name} for "
                f"{inside:.0%} of the people whose {heading!r} is "
                f"{', '.join(named[:MOST_NAMED])}{more}, and for {outside:.0%} of the others."
            )
            yield weight, sentence
