"""Counting who is singled out by the rows that were found for them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import astuple, dataclass

import numpy as np
import pandas as pd

from leakgauge.arrays import Flags, Reals
from leakgauge.microdata.release.evidence import Evidence
from leakgauge.microdata.release.people import People
from leakgauge.microdata.release.search import TOLERANCE
from leakgauge.risk.tally import headroom
from leakgauge.statistics import ERROR_RATE, Estimate, change, clopper_pearson

# A row is near if it is as near as for these shares of the control group, or if it fits exactly.
NEAR_SHARES = (0.01, 0.05, 0.2, 0.5)


@dataclass(frozen=True)
class SingledOut:
    """One attack's share of the people."""

    attack: str
    risk: Estimate
    share: float
    baseline: float | None = None  # the same share of the control group

    @classmethod
    def counted(cls, attack: str, share: float) -> SingledOut:
        """An exact count has no interval."""
        return cls(attack, Estimate(share, share, share), share)


def own_row_chances(evidence: Evidence, people: People, twins: Reals | None) -> Reals:
    """For each row, whether the attack points to one person's rows, and its chance to be right.

    It does if those rows are likelier than all others together. Of several people who are led to
    the same rows, only one can own them.
    """
    points = evidence.top_chance > 0.5 + TOLERANCE
    chances = np.zeros(len(people))
    for group in people.groups:
        claims = pd.DataFrame({"rows": evidence.top_class, "person": people.owners})[points & group]
        chances[points & group] = 1 / claims.groupby("rows").person.transform("nunique")
    return chances if twins is None or people.in_control.any() else np.minimum(chances, 1 / twins)


def singled_out(attack: str, chances: Reals, people: People) -> SingledOut:
    """A person is singled out if any of their rows is."""
    by_person = pd.Series(chances).groupby(people.owners).transform("max").to_numpy()
    if people.in_control.any():
        # Whether others are led to the same row depends on a group's size, so it is left out here.
        return _beyond_control(attack, by_person > 0, people, tries=1)
    risk = clopper_pearson(by_person @ people.shares, people.shares.sum())
    share = min(1.0, float(risk.estimate))
    return (
        SingledOut.counted(attack, share) if people.is_everyone else SingledOut(attack, risk, share)
    )


def copied_rows(distances: Reals, people: People) -> Iterator[SingledOut]:
    """Whether released rows lie nearer to the table's people than to the control's."""
    limits = np.unique([0, *np.quantile(distances[people.in_control], NEAR_SHARES, method="lower")])
    for limit in limits:
        yield _beyond_control("copied rows", distances <= limit + TOLERANCE, people, len(limits))


def _beyond_control(attack: str, is_hit: Flags, people: People, tries: int) -> SingledOut:
    """(the table's share - the control's) / (1 - the control's), after Giomi and others (2023).

    The divisor is at least a half. The lower end allows for the number of `tries`.
    """

    def difference(error_rate: float) -> Estimate:
        return change(*(clopper_pearson(*counts, error_rate) for counts in (ours, theirs)))

    ours, theirs = (
        (float(is_hit[at] @ people.shares[at]), float(people.shares[at].sum()))
        for at in people.groups
    )
    baseline, usual = theirs[0] / theirs[1], difference(ERROR_RATE)
    ends = Estimate(usual.estimate, difference(ERROR_RATE / tries).low, usual.high)
    risk = Estimate(*(float(np.clip(end / headroom(baseline), 0, 1)) for end in astuple(ends)))
    return SingledOut(attack, risk, float(ours[0] / ours[1]), baseline)
