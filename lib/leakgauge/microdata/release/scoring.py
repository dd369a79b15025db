"""Judging the guesses about a secret. Only this file reads the scored people's own answers."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np
import pandas as pd

from leakgauge.arrays import Flags, Floats, Integers, Reals
from leakgauge.microdata.release.forest import learn_lifts, pattern_groups
from leakgauge.microdata.release.guessing import Shares, chances_with, decoded_lifts, is_shown
from leakgauge.microdata.release.people import People
from leakgauge.microdata.release.questions import Question, Secret
from leakgauge.risk import VIEWS
from leakgauge.risk.assessment import TalliedAttack
from leakgauge.risk.tally import LEAST_HEADROOM, Tally, TrueValues, tally_lifts, tally_scores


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
        return self.secret.held_in(self.people.rows)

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

    def tallies(
        self,
        name: str,
        found: Shares,
        people: People,
        known: Integers,
        baseline: str,
        may_be_recoded: bool,
    ) -> Iterator[TalliedAttack]:
        """Judge one attack on each question, for some of the people and what is `known` of them."""
        pattern = self.pattern if baseline == "pattern" else None
        chances = self.common if pattern is None else pattern[people.places]
        has_pattern = pattern is not None
        lifts, counted = found.lifts(chances)
        learned, has_control = {}, people.in_control.any()
        if baseline == "common" and not has_control:
            learned["the pattern in the"] = found.pattern_lifts(
                known, people.shares, chances, self.seed
            )
            if may_be_recoded:
                signs = np.column_stack([counted, found.presence])
                learned["the decoded"] = self._decoded(signs, people)
        guesses = {name: (lifts, counted)}
        guesses |= {f"{kind} {name}": (own, own) for kind, own in learned.items() if own.any()}

        held, is_first = self.held[people.places], np.diff(people.owners, prepend=-1) > 0
        for (question, own), (attack, (lifts, counted)) in product(
            zip(self.secret.questions, self.secret.slices, strict=True), guesses.items()
        ):
            # A tie goes to the commoner answer, as it does for the baseline.
            best = (chances[..., own] + lifts[:, own] + 1e-7 * self.common[own]).argmax(axis=1)
            is_scored = held[:, own].any(axis=1) & (is_first | ~has_control)
            groups = [group & is_scored for group in people.groups]
            if not all(group.any() for group in groups):
                continue
            if has_control:
                tally, control = (
                    _tally_alike(question, counted[at, own], best[at], held[at, own], chances[own])
                    for at in groups
                )
            else:
                (ours,) = groups
                expected = chances[ours, own] if has_pattern else chances[own]
                counts, judged = (
                    held[ours, own] * people.shares[ours, None],
                    range(len(question.names)),
                )
                truth = TrueValues(counts, judged, expected if has_pattern else None)
                tally = tally_scores(counted[ours, own] + expected, truth, best[ours])
            tallied = TalliedAttack(
                f"{self.secret.heading}: {attack}",
                tally,
                question.names,
                float(people.stands_for[0]),
                () if question.is_one_value else VIEWS,
                is_exact=people.is_everyone and not has_control,
                least_room=LEAST_HEADROOM,  # a nearly perfect pattern leaves hardly any
                control=control if has_control else None,
            )
            yield tallied
            if people.have_several_rows and not (has_pattern or has_control):
                by_person = _tally_by_person(question, counted[:, own], held[:, own], people)
                yield replace(tallied, tally=by_person)

    def _decoded(self, signs: Reals, people: People) -> Reals:
        """Each half of the people is guessed by an attacker who is told only the other half."""
        is_asked, lifts = self.is_asked[people.places], np.zeros((len(people), len(self.common)))
        answers = np.where(is_asked, self.held[people.places], self.common)
        for half in (people.owners % 2 == 0, people.owners % 2 == 1) if people.owners.any() else ():
            lifts[~half] = decoded_lifts(signs[half], answers[half], signs[~half])
        return np.asarray(lifts * is_shown(lifts, self.common))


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
