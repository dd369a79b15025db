"""The counts that `recover` attacks: given ones, or those that the truth gives under a defense."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from math import gcd, sqrt
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from leakgauge.arrays import Flags, Ids, Reals
from leakgauge.caveats import Caveat, doubt
from leakgauge.counts.defenses import Defense
from leakgauge.counts.mechanisms import Exact
from leakgauge.counts.recover.log import (
    ArticleBlock,
    LogShape,
    Mail,
    Offenders,
    Part,
    PushLog,
    UserBlock,
    Users,
    gathered,
    joined,
    refuse,
    replies,
    span_of,
    split,
)
from leakgauge.engines.engine import DRIVER, Engine, Pieces, numbers
from leakgauge.engines.hashing import hash_of
from leakgauge.engines.numbering import send_names

# Articles draw their noise in groups of this many consecutive ids, each from a generator of its
# own. The noise then does not depend on the number of blocks.
GROUP_ARTICLES = 1 << 18
NOISE_SAMPLE = 10_000
FALSE_ALARM_RATE = 1e-4  # the chance that correctly described counts are doubted, on each side
SQUARED_ERROR_TOLERANCE = 1.25  # a factor that is allowed on top, however many counts there are
CHECK_INPUTS = "Check that --truth and --released-with match how the counts were made."


@dataclass(frozen=True)
class Releases:
    """Published counts that are attacked together: several releases in one block, or one in many.

    Either way, the key release * blocks + block stands for one task's share of the work.
    """

    defenses: Sequence[Defense]  # of each release
    counts: Mail  # `joined` gives each key the counts of its block's articles
    blocks: int
    rmse: Sequence[float | None]  # of each release, if it was simulated

    @property
    def keys(self) -> Pieces[int]:
        return numbers(len(self.defenses) * self.blocks)


def given_release(engine: Engine, log: PushLog, defense: Defense, seed: int) -> Releases:
    """The given counts. Any that this defense could not have published are refused."""
    mechanism = defense.mechanism(log.shape.users)

    def check(key: int, block: ArticleBlock) -> Iterator[tuple[int, Any]]:
        counts, sizes = block.given_counts, np.diff(block.starts)

        def offenders(at: NDArray[np.intp]) -> Offenders:
            remarks = (f": {counts[each]}, in an audience of {sizes[each]}" for each in at)
            return Offenders.of(block.articles[at], remarks)

        faults = mechanism.impossible(counts, sizes)
        yield DRIVER, {problem: offenders(np.flatnonzero(has)) for problem, has in faults.items()}
        if defense.adds_noise and not ((counts < 0) | (counts % 1 > 0)).any():
            counts = _with_negatives(counts, block.articles, mechanism, seed)
        # As in `Suppress.publish`, half the level marks a hidden count.
        yield key, Part(0, block.articles[:0], (np.nan_to_num(counts, nan=defense.level / 2),))

    counts = engine.send(check, log.articles.numbers(), log.articles)
    remedy = (
        f"The audit assumed that the counts were made with the defense '{defense}'. If they were "
        "not, name the right one with --released-with."
    )
    for problem in counts.answers[0]:
        found = [faults[problem] for faults in counts.answers]
        refuse(engine, log.article_names, found, f"counts {problem}", remedy)
    return Releases([defense], counts, log.shape.blocks, [None])


def _with_negatives(counts: Reals, articles: Ids, mechanism: Exact, seed: int) -> Reals:
    """Noisy counts as they might have been before the negative ones were written as 0.

    Without that they would seem to have less noise than they do, and too many ones.
    """
    zeros = np.zeros(NOISE_SAMPLE, np.int64)
    noise = mechanism.publish(zeros, np.random.default_rng(seed))
    noise = noise[noise <= 0]
    return np.where(counts == 0, noise[hash_of(seed, articles) % np.uint64(len(noise))], counts)


def check_description(
    engine: Engine, log: PushLog, users: Users, given: Releases
) -> Iterator[Caveat]:
    """Compare given counts with the true ones, for the articles whose users all have a bit."""

    def compare(block: ArticleBlock, counts: list[Part], bits: list[Part]) -> Reals:
        if not bits:
            return np.zeros(3)
        exact = block.count(joined(bits).astype(float))
        errors = joined(counts) - exact
        return np.array([np.isfinite(exact).sum(), np.nansum(exact), np.nansum(errors**2)])

    (defense,) = given.defenses
    if defense.level:
        bits = send_bits(engine, users)
        articles, ones, squares = engine.reduce(compare, np.add, log.articles, given.counts, bits)
        if articles:
            yield from misdescribed(
                defense, log.shape.users, articles, ones / articles, squares / articles
            )


def misdescribed(
    defense: Defense, users: int, articles: float, mean_count: float, squared_error: float
) -> Iterator[Caveat]:
    """A doubt if the counts' mean squared error does not fit the defense, by a chi-square test.

    A decoder that is told of more noise than there is ignores what the counts give away.
    """
    from scipy.special import chdtri

    least, most = defense.mechanism(users).squared_errors(mean_count)
    low, high = (
        chdtri(articles, tail) / articles for tail in (1 - FALSE_ALARM_RATE, FALSE_ALARM_RATE)
    )
    tolerance = SQUARED_ERROR_TOLERANCE
    if not least * low / tolerance <= squared_error <= most * high * tolerance:
        yield doubt(
            "The published counts typically differ from the true ones by "
            f"{sqrt(squared_error):.3g} (RMSE), which {defense} does not explain. The attack "
            "relied on that description and may understate the risk, so the audit cannot pass. "
            + CHECK_INPUTS
        )


def send_bits(engine: Engine, users: Users) -> Mail:
    """Tell each article block its users' bits, and their positions among all counted users."""
    firsts = [0, *accumulate(answer.totals["users"] for answer in users.blocks.answers)]

    def reply(key: int, block: UserBlock, parts: list[Part]) -> Iterator[tuple[int, Part]]:
        positions = (firsts[key] + np.cumsum(block.is_counted) - 1).astype(np.int32)
        return replies(key, parts, block.span, block.bits, positions)

    return engine.send(reply, users.blocks.numbers(), users.blocks, users.memberships)


@dataclass(frozen=True)
class TrueCounts:
    """The counts that the truth gives, from which releases are simulated."""

    shape: LogShape
    groups: Mail  # the exact counts of each group of articles, and then those within each sample
    samples: Sequence[Defense]  # the defenses that count within a fixed sample
    seed: int
    risk_deviation: float  # see `risk_deviation`

    @classmethod
    def of(
        cls, engine: Engine, log: PushLog, users: Users, defenses: Sequence[Defense], seed: int
    ) -> TrueCounts:
        shape, samples = log.shape, [defense for defense in defenses if defense.is_fixed_sample]

        def count(key: int, block: ArticleBlock, parts: list[Part]) -> Iterator[tuple[int, Any]]:
            if not parts:
                return
            bits = joined(parts).astype(np.int64)
            places = _shuffled(joined(parts, 1), shape.users, seed)
            exact = block.count(bits)
            within = [block.count(bits * (places < sample.level)) for sample in samples]
            yield from split(key, block.articles, GROUP_ARTICLES, exact, *within)
            yield DRIVER, audience_sums(exact, np.diff(block.starts))

        bits = send_bits(engine, users)
        groups = engine.send(count, log.articles.numbers(), log.articles, bits)
        engine.drop(bits)
        deviation = risk_deviation(np.sum(groups.answers, axis=0), shape.articles, shape.pushes)
        return cls(shape, groups, samples, seed, deviation)

    def publish(
        self,
        engine: Engine,
        trials: Sequence[tuple[Defense, int]],
        hidden: Mapping[Defense, Flags],
        written: tuple[Defense, Reals] | None,
    ) -> Releases:
        """A release for each defense and number of a trial. Each trial has its own noise.

        The articles that are `hidden` count in the error. A `written` release replaces the trials.
        """
        trials, drawn = ([(written[0], 0)], written[1]) if written else (trials, None)
        work = partial(_publish_group, self.shape, trials, self.samples, self.seed, hidden, drawn)
        counts = engine.send(work, self.groups.numbers(), self.groups)
        rmse = np.sqrt(sum(counts.answers) / self.shape.articles).tolist()
        return Releases([defense for defense, _ in trials], counts, self.shape.blocks, rmse)

    def by_name(self, engine: Engine, log: PushLog) -> Pieces[pa.Table]:
        """Each group's exact counts under the articles' names, sorted by those."""
        articles = self.shape.articles

        def named(group: int, parts: list[Part], names: list[pa.Table]) -> pa.Table:
            exact = gathered(parts, 0, span_of(group, GROUP_ARTICLES, articles)).astype(np.int64)
            ordered = pa.concat_tables(names).sort_by("id")["article"].cast(pa.string())
            return pa.table({"article": ordered, "count": exact})

        names = send_names(engine, log.article_names, GROUP_ARTICLES)
        return engine.map(named, self.groups.numbers(), self.groups, names)


def _publish_group(
    shape: LogShape,
    trials: Sequence[tuple[Defense, int]],
    samples: Sequence[Defense],
    seed: int,
    hidden: Mapping[Defense, Flags],
    drawn: Reals | None,
    group: int,
    parts: list[Part],
) -> Iterator[tuple[int, Any]]:
    """Mail each block its counts in each release. The answer has each release's squared errors."""
    span = span_of(group, GROUP_ARTICLES, shape.articles)
    exact, squared_errors = gathered(parts, 0, span), []
    for release, (defense, trial) in enumerate(trials):
        counted = gathered(parts, 1 + samples.index(defense), span) if defense in samples else exact
        random = defense.random(seed, group, trial)
        published = defense.publish(counted.astype(np.int64), shape.users, random)
        published = published if drawn is None else drawn[span.start : span.stop]
        errors = published - exact
        if defense in hidden:  # as in tables, a further hidden count is off by half the level
            is_further = hidden[defense][span.start : span.stop] & (exact >= defense.level)
            errors[is_further] = defense.level / 2
        squared_errors.append(errors @ errors)
        for block, part in replies(group, parts, span, published):
            yield release * shape.blocks + block, part
    yield DRIVER, np.array(squared_errors)


def _shuffled(positions: NDArray[Any], count: int, seed: int) -> NDArray[np.int64]:
    """A seeded permutation of 0 to count - 1, so that a sample has exactly the rows asked for."""
    random = np.random.default_rng(seed)
    step, start = (int(draw) for draw in random.integers(count // 3, count, 2))
    while gcd(step, count) != 1:
        step += 1
    return (positions.astype(np.int64) * step + start) % count


def audience_sums(counts: NDArray[Any], sizes: NDArray[Any]) -> Reals:
    """The sums over articles that `risk_deviation` needs, which can be added up over blocks."""
    ones, size = counts.astype(float), sizes.astype(float)
    return np.array([ones.sum(), ones @ ones, ones @ size, size @ size, ones @ (ones / size)])


def risk_deviation(sums: Reals, articles: int, pushes: int) -> float:
    """About how far a risk moves from one draw of a defense's noise to the next.

    It moves because an attack is right or wrong about whole audiences at once, so the figure comes
    from the excess of each true count over what the common rate would give. It is 0 unless a
    chi-square test, at four standard deviations, shows that the audiences differ.
    """
    ones, ones_squared, ones_times_size, size_squared, ones_squared_per_size = sums.tolist()
    rate = ones / pushes
    bit_variance = rate * (1 - rate)
    # The sums of excess² / size and of excess², where excess = ones - rate * size.
    squares_per_size = ones_squared_per_size - rate * ones
    squares = ones_squared + rate**2 * size_squared - 2 * rate * ones_times_size
    if not bit_variance or squares_per_size <= bit_variance * (articles + 4 * sqrt(2 * articles)):
        return 0.0
    return float(sqrt(max(0.0, squares - pushes * bit_variance)) / (2 * pushes * bit_variance))
