"""From the rows that fit each person to guesses about their secrets, and to the guesses' tallies.

An attacker takes the share of each answer among the fitting rows. Its *lift* is by how much that
lies above the baseline. Only `Scoring` has the people's own secrets, for the baselines and the
tallies. One attack learns from them how the release was coded, but never from those whom it
guesses.

A person's own row is among those that fit them, so even a secret that goes with nothing gets lifts.
In a small class that is a real disclosure. In a large one it is slight: one holder among 100 people
raises a chance from 0.5% to 1%. But the view `value` would count it in full, and no table with a
rare secret could pass. So in `value` and `surest`, a large class's lift counts only if chance does
not explain it. The view `average` counts every lift.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import rel_entr

from leakgauge.arrays import Flags, Floats, Integers, Reals
from leakgauge.microdata.release.evidence import Evidence
from leakgauge.microdata.release.forest import decode_lifts, learn_lifts, pattern_groups
from leakgauge.microdata.release.people import People
from leakgauge.microdata.release.questions import Question, Secret
from leakgauge.risk import VIEWS
from leakgauge.risk.assessment import TalliedAttack
from leakgauge.risk.tally import LEAST_HEADROOM, Tally, TrueValues, tally_lifts, tally_scores

SMALL_CLASS = 20  # people, among whom every lift counts
# The log-likelihood ratio from which chance does not explain a class's answers. It is about that
# of 3.5 standard errors.
MIN_SURPRISE = 6.0
# Nor does it explain any class, if their mean surprise is clearly above this. By chance it is 0.5.
MAX_MEAN_SURPRISE = 0.8
# A lift counts from this share of the answer's variance, such as from 7% to 8.3%. A release hardly
# shows a smaller one, and a guess that follows it is right or wrong about many people by luck.
MIN_LIFT = 0.2
MOSTLY_ALONE = 0.3  # of the people; where so many have one row, no learner can add to the risk
MIN_CHANCE = 0.02  # no pattern makes an answer rarer than this share of its overall chance


@dataclass(frozen=True, eq=False)
class Scoring:
    """One secret of the scored people, and what could be guessed of it without any release."""

    secret: Secret
    people: People
    places: Integers  # rows by the keys, each a value's place
    seed: int

    @cached_property
    def held(self) -> Floats:
        """Rows by the secret's columns."""
        return self.secret.held_in(self.people.rows[self.secret.name])

    @cached_property
    def is_asked(self) -> Flags:
        return self.secret.asked(self.held) > 0

    @cached_property
    def common(self) -> Reals:
        """Each answer's share."""
        return np.asarray(self.people.shares @ self.held / (self.people.shares @ self.is_asked))

    @cached_property
    def pattern(self) -> Reals | None:
        """Each row's chances by a pattern that the other people show, if there is one."""
        people, groups = self.people, pattern_groups(self.places, self.people.owners)
        lifts = learn_lifts(self.places, self.held, self.is_asked, people.shares, groups, self.seed)
        return chances_with(self.secret, self.common, lifts) if lifts.any() else None


def chances_with(secret: Secret, common: Reals, lifts: Reals) -> Reals:
    chances = np.maximum(common + lifts, MIN_CHANCE * common)
    return np.asarray(chances / secret.asked(chances))


def surprises(shares: Reals, expected: Reals, people: Reals) -> Reals:
    """The log-likelihood ratio of so many people's shares of an answer, against those expected."""
    shares, expected = shares.clip(0, 1), expected.clip(1e-9, 1 - 1e-9)
    return np.asarray(people * (rel_entr(shares, expected) + rel_entr(1 - shares, 1 - expected)))


def counts_in_views(
    shares: Reals, expected: Reals, people: Reals, picked_from: float | Reals
) -> Flags:
    """Whether a lift counts in the views `value` and `surest`, by its own class alone."""
    is_surprising = surprises(shares, expected, people) >= MIN_SURPRISE + picked_from
    return np.asarray((people <= SMALL_CLASS + 0.5) | is_surprising)


def is_shown(lifts: Reals, chances: Reals) -> Flags:
    return np.asarray(np.abs(lifts) >= MIN_LIFT * chances * (1 - chances))


@dataclass(frozen=True, eq=False)
class Shares:
    """What the rows that were found say of one secret. The matrices are rows by its columns."""

    secret: Secret
    shares: Reals
    people: Reals  # who answer the question, in effect; 0 where nothing was found
    classes: Integers  # each row's likeliest class, numbered from 0
    nearness: Reals  # of what was found for each row: 1 if it fits, and less the further it lies
    presence: Reals  # the rows that were found, for each person whom they fit

    @classmethod
    def of(cls, evidence: Evidence, secrets: Sequence[Secret]) -> Iterator[Shares]:
        classes, first = pd.factorize(evidence.top_class)[0], 0
        distances = np.where(evidence.weight > 0, evidence.distance, 0)
        nearness = 1 / (1 + distances / max(distances.mean(), 1e-9))
        for secret in secrets:
            sums = evidence.answers[:, first : (first := first + secret.holds.shape[1])]
            asked = secret.asked(sums)
            people = asked * (evidence.crowd / np.maximum(evidence.weight, 1e-300))[:, None]
            yield cls(
                secret, sums / np.maximum(asked, 1e-30), people, classes, nearness, evidence.weight
            )

    def lifts(self, baseline: Reals) -> tuple[Reals, Reals]:
        """All the lifts above what the baseline expects of each class, and those that count."""
        expected = baseline
        if baseline.ndim == 2:
            expected = pd.DataFrame(baseline).groupby(self.classes).transform("mean").to_numpy()
        lifts = np.round((self.shares - expected) * (self.people > 0), 6)
        counts = counts_in_views(self.shares, expected, self.people, self.secret.picked_from)

        firsts = np.unique(self.classes, return_index=True)[1]
        is_large = self.people[firsts] > SMALL_CLASS + 0.5
        large = is_large.sum(axis=0)
        total = (surprises(self.shares, expected, self.people)[firsts] * is_large).sum(axis=0)
        counts |= total > MAX_MEAN_SURPRISE * large + 3 * np.sqrt(large) + self.secret.picked_from
        return lifts, lifts * (counts & is_shown(lifts, expected)) * self.nearness[:, None]

    def pattern_lifts(self, places: Integers, people: People, common: Reals, seed: int) -> Reals:
        """What the other classes teach about people with like keys."""
        targets = self.shares.astype(np.float32)
        lifts = learn_lifts(places, targets, self.people > 0, people.shares, self.classes, seed)
        return np.asarray(lifts * is_shown(lifts, common))


def tally_guesses(
    name: str,
    found: Shares,
    scoring: Scoring,
    people: People,
    rows: Integers,
    places: Integers,
    baseline: str,
    may_be_recoded: bool,
) -> Iterator[TalliedAttack]:
    """Judge one attack on each question about one secret.

    `people` are those `rows` of the scoring's own, and `may_be_recoded` adds an attacker who knows
    how the release was made: which value was written for which, or whose rows were picked. `places`
    has what the attacker knows of them.
    """
    pattern = scoring.pattern if baseline == "pattern" else None
    chances = scoring.common if pattern is None else pattern[rows]
    lifts, counted = found.lifts(chances)
    guesses, has_control = {name: (lifts, counted)}, people.in_control.any()
    if baseline == "common" and not has_control:
        if np.mean(np.isclose(found.people[:, 0], 1) & (found.nearness == 1)) < MOSTLY_ALONE:
            learned = found.pattern_lifts(places, people, chances, scoring.seed)
            guesses |= {f"the pattern in the {name}": (learned, learned)} if learned.any() else {}
        if may_be_recoded:
            signs = np.column_stack([counted, found.presence.clip(max=2) * (found.nearness == 1)])
            decoded = decode_lifts(signs, scoring.held[rows], scoring.is_asked[rows], people.owners)
            decoded *= is_shown(decoded, chances)
            guesses |= {f"the decoded {name}": (decoded, decoded)} if decoded.any() else {}

    held, is_first = scoring.held[rows], np.diff(people.owners, prepend=-1) > 0
    for (question, own), (attack, (lifts, counted)) in product(
        zip(scoring.secret.questions, scoring.secret.slices, strict=True), guesses.items()
    ):
        # A tie goes to the commoner answer, as it does for the baseline.
        best = (chances[..., own] + lifts[:, own] + 1e-7 * scoring.common[own]).argmax(axis=1)
        groups = [group & held[:, own].any(axis=1) for group in people.groups]
        if has_control:
            groups = [group & is_first for group in groups]
        if not all(group.any() for group in groups):
            continue
        tallies = []
        for at in groups:
            if has_control:
                tallies.append(
                    _tally_alike(question, counted[at, own], best[at], held[at, own], chances[own])
                )
            else:
                known = None if pattern is None else chances[at, own]
                truth = TrueValues(
                    held[at, own] * people.shares[at, None], range(len(question.names)), known
                )
                scores = counted[at, own] + (chances[own] if known is None else known)
                tallies.append(tally_scores(scores, truth, best[at]))
        judged = TalliedAttack(
            f"{scoring.secret.heading}: {attack}",
            tallies[0],
            question.names,
            float(people.stands_for[0]),
            () if question.is_one_value else VIEWS,
            is_exact=people.is_everyone and not has_control,
            least_room=LEAST_HEADROOM,  # a nearly perfect pattern leaves hardly any
            control=tallies[1] if has_control else None,
        )
        yield judged
        if people.have_several_rows and pattern is None and not has_control:
            yield replace(
                judged, tally=_tally_by_person(question, counted[:, own], held[:, own], people)
            )


def _tally_by_person(question: Question, lifts: Reals, held: Reals, people: People) -> Tally:
    """Someone with several rows holds each answer that any of them has."""
    holds = pd.DataFrame(held).groupby(people.owners).max().to_numpy() > 0
    lifts, has_answer = (
        pd.DataFrame(lifts).groupby(people.owners).mean().to_numpy(),
        holds.any(axis=1),
    )
    tally = tally_lifts(lifts[has_answer], holds[has_answer], holds[has_answer].mean(axis=0))
    return replace(tally, flags=tally.flags[:, : len(question.names)])


def _tally_alike(
    question: Question, lifts: Reals, best: Integers, held: Reals, common: Reals
) -> Tally:
    """For the table's people or the control's, by rules that do not depend on which it is.

    Otherwise the least difference between the groups could decide a tie among many guesses.
    """
    tally, blind = tally_lifts(lifts, held > 0, common), common.argmax()
    is_right, is_right_blind = held[np.arange(len(best)), best] > 0, held[:, blind] > 0
    outcomes = np.bincount(2 * is_right + is_right_blind, minlength=4).reshape(1, 2, 2)
    return replace(tally, outcomes=outcomes, flags=tally.flags[:, : len(question.names)])
