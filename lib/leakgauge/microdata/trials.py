"""One trial of reconstruction: publish the answers under each defense, attack them, and score."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from leakgauge.counts.decoders import Release, decode, least_squares, simulate
from leakgauge.counts.defenses import Defense
from leakgauge.counts.design import Design
from leakgauge.counts.mechanisms import Reals
from leakgauge.microdata.predicates import hash_predicates
from leakgauge.microdata.settings import ReconstructSettings
from leakgauge.runs.workspace import Record

Bits = NDArray[np.bool_]


def attack(
    name: str, release: Release, sample: Bits, commoner: bool, seed: int
) -> tuple[Bits, bool]:
    """Each row's guess, and whether the attack converged.

    Whoever can ask queries can learn which rows a fixed sample holds, so the decoders are told.
    For the other rows they guess the commoner value, as the baseline does.
    """
    if name == "least-squares":
        return least_squares(release) > 0.5, True
    if not sample.all():
        counts = np.rint(release.published * sample.mean())
        release = Release(Design.of(release.design.matrix[:, sample]), counts, Defense())
    found = decode(name, release, seed)
    guesses = np.full(len(sample), commoner)
    guesses[sample] = found.guesses
    return guesses, found.course.converged


@dataclass(frozen=True, eq=False)
class Trials:
    inputs: Reals  # to the hashes
    given: Design | None  # the holder's own queries, in their place
    queries: int
    bits: Bits
    commoner: bool
    settings: ReconstructSettings

    def __call__(self, item: tuple[int, Sequence[Defense]]) -> list[Record]:
        """A trial's defenses share its queries, so that levels differ by the defense alone."""
        (trial, defenses), settings, bits = item, self.settings, self.bits
        random = np.random.default_rng([settings.seed, trial])
        design = self.given or Design.of(
            hash_predicates(self.inputs, self.queries, settings.prime, random)
        )
        is_rare = bits != self.commoner
        rows = []
        for defense in defenses:
            release, sample = simulate(design, bits, defense, defense.random(settings.seed, trial))
            rmse = float(np.sqrt(np.mean((release.published - design.counts(bits)) ** 2)))
            for name in dict.fromkeys(settings.attacks):
                guesses, converged = attack(name, release, sample, self.commoner, trial)
                is_right = guesses == bits
                rows.append(
                    {
                        "defense": defense.kind,
                        "level": defense.level,
                        "attack": name,
                        "trial": trial,
                        "rmse": rmse,
                        "accuracy": float(is_right.mean()),
                        "rare_recall": float(is_right[is_rare].mean()),
                        "common_recall": float(is_right[~is_rare].mean()),
                        "converged": bool(converged),
                    }
                )
        return rows
