"""Scoring the attacks' guesses against the truth, and writing them as the table `estimates`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from leakgauge.arrays import Reals
from leakgauge.counts.decoding.certainty import ONE, UNRESOLVED, ZERO, status_words
from leakgauge.counts.decoding.problem import RunStatus, expected_errors
from leakgauge.counts.defenses import Defense
from leakgauge.counts.recover.guesses import Guesses
from leakgauge.counts.recover.log import PushLog, UserBlock, Users
from leakgauge.counts.recover.releases import Releases
from leakgauge.engines.engine import DRIVER, Engine, Pieces
from leakgauge.engines.numbering import send_names
from leakgauge.errors import InputError
from leakgauge.risk.tally import BINS_PER_LOG_ODDS, MIDDLE_BIN, Tally, TrueValues, tally_scores
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import Record
from leakgauge.sentences import counted

ESTIMATES_SCHEMA = pa.schema(
    {
        "defense": pa.string(),
        "level": pa.float64(),
        "user": pa.string(),
        "probability": pa.float64(),
        "status": pa.string(),
    }
)


@dataclass(frozen=True, eq=False)
class Estimates:
    """One release's guesses about one block of users, made to be about their true bits."""

    defense: Defense
    rate: float  # the estimated share of ones among all users
    guesses: Guesses
    is_silent: bool  # whether the decoder says nothing about unresolved users

    @classmethod
    def of(
        cls, guesses: Guesses, defense: Defense, status: RunStatus, users: int, decoder: str
    ) -> Estimates:
        """A decoder finds out whether a user added 1 to the counts. Under a fixed sample, a user
        who did not may still have the bit 1."""
        rate, is_silent = overall_rate(defense, status, users), decoder == "bounds"
        share = defense.level / users if defense.is_fixed_sample else 1
        # Of the users who added 0, the share whose bit is 1 all the same.
        if not (unsampled := rate * (1 - share) / max(1 - rate * share, 1e-12)):
            return cls(defense, rate, guesses, is_silent)

        def of_true_bit(added_one: Reals) -> Reals:
            return added_one + (1 - added_one) * unsampled

        adjusted = Guesses(
            guesses.ids,
            np.where(
                is_silent & (guesses.states == UNRESOLVED), 0.5, of_true_bit(guesses.probabilities)
            ),
            np.where(guesses.states == ZERO, UNRESOLVED, guesses.states).astype(np.int8),
            {name: of_true_bit(other) for name, other in guesses.others.items()},
        )
        return cls(defense, rate, adjusted, is_silent)

    @property
    def beliefs(self) -> Reals:
        """The probabilities, with the rate in place of 0.5 where the decoder says nothing."""
        is_unknown = self.is_silent & (self.guesses.states == UNRESOLVED)
        return np.where(is_unknown, self.rate, self.guesses.probabilities)


def overall_rate(defense: Defense, status: RunStatus, users: int) -> float:
    """The estimated share of ones. Under a fixed sample, the decoder saw only the sample's."""
    return min(1.0, status.rate * users / defense.level) if defense.is_fixed_sample else status.rate


def score_block(
    estimates: Estimates, bits: Reals | None, decoder: str
) -> tuple[Counter[str], dict[str, Reals]]:
    """The decoder's totals, and each attack's `sum_in_bins`. Both can be added up over blocks.

    A user whose bit is NaN is not scored, but may still be certain. Without any `bits`, the decoder
    alone is scored, against its own beliefs.
    """
    beliefs, states = estimates.beliefs, estimates.guesses.states
    attacks = {decoder: beliefs} | ({} if bits is None else estimates.guesses.others)
    values = beliefs if bits is None else bits
    is_scored, is_certain = ~np.isnan(values), states != UNRESOLVED
    totals = {
        "expected_errors": expected_errors(beliefs[is_scored]),
        "certain": int(is_certain.sum()),
        "certain_ones": int((states == ONE).sum()),
        "certain_but_wrong": int((is_certain & is_scored & (beliefs != values)).sum()),
    }
    scored = values[is_scored]
    return Counter(totals), {
        name: sum_in_bins(attacks[name][is_scored], scored) for name in attacks
    }


def sum_in_bins(probabilities: Reals, bits: Reals) -> Reals:
    """The ones, the zeros and the summed probabilities in each narrow bin of the probability.

    The bins are few, so that no task has to see all users.
    """
    clipped = probabilities.clip(1e-6, 1 - 1e-6)
    # Rounding up puts a bin past the middle just if its probabilities are above one half.
    bins = MIDDLE_BIN + np.ceil(BINS_PER_LOG_ODDS * np.log(clipped / (1 - clipped))).astype(int)
    terms = bits, 1 - bits, probabilities
    return np.stack([np.bincount(bins, term, 2 * MIDDLE_BIN + 1) for term in terms])


def tally_bins(sums: Reals) -> Tally:
    ones, zeros, probabilities = sums
    (bins,) = np.nonzero(people := ones + zeros)
    truth = TrueValues.of_bits(ones[bins], zeros[bins])
    return tally_scores(probabilities[bins] / people[bins], truth, bins > MIDDLE_BIN)


def score(
    engine: Engine,
    log: PushLog,
    users: Users,
    releases: Releases,
    guesses: Pieces[list[Guesses]],
    statuses: Sequence[RunStatus],
    decoder: str,
) -> tuple[list[Record], Pieces[list[Estimates]]]:
    """Each release's record for the sweep, and the estimates, which go to their user blocks."""
    blocks, people, defenses = log.shape.blocks, log.shape.users, releases.defenses
    has_truth = users.scored > 0

    def work(key: int, guessed: list[Guesses], block: UserBlock) -> Iterator[tuple[int, Any]]:
        release, user_block = divmod(key, blocks)
        estimates = Estimates.of(guessed[0], defenses[release], statuses[release], people, decoder)
        bits = block.bits[block.is_counted].astype(float) if has_truth else None
        yield DRIVER, score_block(estimates, bits, decoder)
        yield user_block, replace(estimates, guesses=replace(estimates.guesses, others={}))

    estimates = engine.send(work, releases.keys, guesses, log.for_releases(users.blocks))
    records = []
    for release, (defense, status) in enumerate(zip(defenses, statuses, strict=True)):
        answers = estimates.answers[release * blocks : (release + 1) * blocks]
        totals = sum((of_block for of_block, _ in answers), Counter[str]())
        if wrong := totals["certain_but_wrong"]:
            raise InputError(
                f"the counts prove that the truth is wrong about {counted(wrong, 'user')}. Give "
                "the truth that the counts were made from and, if the counts are not exact, say "
                "how they were made with --released-with."
            )
        sums: dict[str, Reals] = {}
        for _, bins in answers:
            sums |= {name: sums.get(name, 0) + bins[name] for name in bins}
        tallies = {name: tally_bins(sums[name]) for name in sums}
        wrong_bits = float(tallies[decoder].outcomes[0, 0].sum())
        row = {
            "rmse": releases.rmse[release],
            "converged": bool(status.converged),
            "certain": totals["certain"],
            "wrong_bits": round(wrong_bits) if has_truth else None,
            "expected_errors": float(totals["expected_errors"]),
            "estimated_rate": overall_rate(defense, status, people),
            "audiences_differ": status.audiences_differ,
            "sweeps": int(status.iterations),
        }
        record = {
            "rows": [row],
            "ones": float(sums[decoder][0].sum()),
            "zeros": float(sums[decoder][1].sum()),
            "certain_by_bit": [totals["certain"] - totals["certain_ones"], totals["certain_ones"]],
            "sweep_seconds": list(status.seconds),
            "tallies": {name: tally.to_record() for name, tally in tallies.items()},
        }
        records.append(record)
    return records, estimates


def save_estimates(
    engine: Engine, log: PushLog, batches: Sequence[Pieces[list[Estimates]]], location: Location
) -> None:
    """Write a row for each user and level. A user who is in no published count gets the rate."""
    shape = log.shape

    def rows(key: int, names: list[pa.Table], *mail: list[Estimates]) -> Iterator[pa.Table]:
        if not (span := shape.user_span(key)):
            return
        users = pa.concat_tables(names).sort_by("id")["user"].cast(pa.string())
        for estimates in (each for batch in mail for each in batch):
            guesses, defense = estimates.guesses, estimates.defense
            probabilities, states = np.full(len(span), np.nan), np.zeros(len(span), np.int8)
            at = guesses.ids - span.start
            probabilities[at], states[at] = guesses.probabilities, guesses.states
            status = status_words(probabilities, states)
            probabilities[np.isnan(probabilities)] = estimates.rate
            level = (pa.repeat(cell, len(span)) for cell in (defense.kind, float(defense.level)))
            yield pa.table([*level, users, probabilities, status], schema=ESTIMATES_SCHEMA)

    names = send_names(engine, log.user_names, shape.block_users)
    inputs = log.articles.numbers(), names, *batches
    engine.save(rows, *inputs, schema=ESTIMATES_SCHEMA, location=location)
