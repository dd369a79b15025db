"""What the audit of a release finds, and what a gate makes of it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from leakgauge.caveats import Caveat, doubt
from leakgauge.microdata.headings import column_name, is_among
from leakgauge.microdata.patterns import bands_of
from leakgauge.microdata.reidentify.settings import KeySettings
from leakgauge.microdata.release.forest import MIN_LEAF_PEOPLE
from leakgauge.microdata.release.giveaways import Giveaway
from leakgauge.microdata.release.guessing import MIN_SURPRISE, Scoring, surprises
from leakgauge.microdata.release.inputs import Original
from leakgauge.microdata.release.singling import SingledOut
from leakgauge.report.phrases import EXAMPLE_LIMIT
from leakgauge.risk.assessment import Group
from leakgauge.sentences import quoted
from leakgauge.statistics import Estimate

PATTERN_BANDS = 8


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
    """The answer and the key for which the view `value` is highest, in words."""
    best: tuple[float, str | None] = 0.0, None
    for scoring in (
        each for each in scorings if original.control is None and each.pattern is not None
    ):
        secret, weights = scoring.secret, original.people.shares[:, None]
        names = {
            own.start + at: repr(name) if question.is_one_value else name
            for question, own in zip(secret.questions, secret.slices, strict=True)
            for at, name in enumerate(question.names)
        }
        for heading in original.settings.keys:
            values = original.values[column_name(heading)]
            groups, labels = np.arange(len(values)), list(map(repr, values.texts.to_pylist()))
            if values.is_ordered and np.median(values.rows) < 20 * MIN_LEAF_PEOPLE:
                groups = bands_of(groups, values.rows, PATTERN_BANDS)
                ends = (np.flatnonzero(groups == band)[[0, -1]] for band in range(groups.max() + 1))
                labels = [f"from {values.texts[low]} to {values.texts[high]}" for low, high in ends]
            held, asked = np.zeros((2, len(labels), len(scoring.common)))
            for sums, amounts in ((held, scoring.held), (asked, scoring.is_asked)):
                np.add.at(sums, groups[original.places([heading])[:, 0]], amounts * weights)
            shares = held / np.maximum(asked, 1e-9)
            is_high = (shares > scoring.common) & (asked >= MIN_LEAF_PEOPLE)
            is_high &= surprises(shares, scoring.common, asked) >= MIN_SURPRISE
            for column, name in names.items():
                high, common = is_high[:, column], scoring.common[column]
                extra = (held - common * asked)[high, column].sum()
                gain = extra / (asked[:, column].sum() * common * (1 - common) + 1e-9)
                if (
                    gain * (1 + (common < 0.5) / 100) > best[0]
                ):  # of two answers, the rarer is named
                    inside, outside = (
                        held[at, column].sum() / asked[at, column].sum() for at in (high, ~high)
                    )
                    named = [
                        label for label, is_named in zip(labels, high, strict=True) if is_named
                    ]
                    which = ", ".join(named[:6]) + (
                        f" or {len(named) - 6} more" if len(named) > 6 else ""
                    )
                    best = (
                        gain * (1 + (common < 0.5) / 100),
                        (
                            f"{secret.heading!r} is {name} for {inside:.0%} of the people whose "
                            f"{heading!r} is {which}, and for {outside:.0%} of the others."
                        ),
                    )
    return best[1]
