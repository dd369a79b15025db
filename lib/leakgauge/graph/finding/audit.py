"""Running the attacks on a sample of users, and measuring the share who are found."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from leakgauge.arrays import Counts, Reals
from leakgauge.engines.engine import Engine
from leakgauge.engines.hashing import seeded_draws
from leakgauge.graph.finding.clues import Sample, learn, sample_users
from leakgauge.graph.finding.lookup import Best, Search, look_up
from leakgauge.graph.finding.rows import TABLES, fields_of, searched_columns
from leakgauge.graph.finding.spreading import match_whole_graph
from leakgauge.graph.network import Graph
from leakgauge.statistics import Estimate, clopper_pearson, strongest_known

SAMPLE_SIZE = 2_000
LARGER_SAMPLE = 20_000  # for an audit that the first sample does not decide
CURVE = (1, 2, 4, 8, 16)  # the numbers of known links that are tried beside --known
# The tables of which each lookup knows some links.
LOOKUPS = {
    "items": ("behaviors",),
    "friends": ("edges",),
    "together": TABLES,
    "profile": ("profiles",),  # only in a changed graph, where the other tables may mislead
}


@dataclass(frozen=True)
class Point:
    """The share found by an attacker who knows so many links, or all of a user who has fewer."""

    known: int
    found: Estimate
    sampled_with_as_many: int
    found_with_as_many: Estimate | None


@dataclass(frozen=True)
class AttackFigures:
    users: int  # who are in the attack's tables
    sampled: int
    baseline: float  # the chance of picking the right one of their rows at random
    found: Estimate
    found_without_columns: Estimate
    curve: Sequence[Point] = ()  # of a lookup
    seeds: int | None = None  # of the spreading attack


@dataclass(frozen=True)
class FoundUsers:
    attacks: dict[str, AttackFigures]
    people: list[pa.Table]  # for each attack: `id`, `attack`, `known`, `best_rows` and `found`

    @property
    def risk(self) -> Estimate | None:
        return strongest_known([attack.found for attack in self.attacks.values()])


def find_enough_users(
    engine: Engine,
    original: Graph,
    released: Graph,
    known: int,
    seed: int,
    limit: float | None,
    curve: Sequence[int] = CURVE,
) -> FoundUsers:
    """As `find_users`, but on a larger sample if the limit lies within the first one's interval."""
    for size in (SAMPLE_SIZE, LARGER_SAMPLE):
        with engine.stage(f"look for up to {size} users") as stage:
            found = find_users(stage, original, released, known, seed, size, curve)
        is_undecided = (
            found.risk and limit is not None and found.risk.low <= limit < found.risk.high
        )
        if not is_undecided or all(attack.users <= size for attack in found.attacks.values()):
            break
    return found


def find_users(
    engine: Engine,
    original: Graph,
    released: Graph,
    known: int,
    seed: int,
    size: int = SAMPLE_SIZE,
    curve: Sequence[int] = CURVE,
) -> FoundUsers:
    """Look for `size` users in the released graph, knowing `known` of their original links.

    The two graphs must number their users, items and columns alike. A user is found if the best
    match is the row with their id, or if just one row matches all that is known of them, as when
    rows have merely changed hands. `engine` is that of a stage.
    """
    samples = sample_users(engine, original, LOOKUPS, size, seed)
    samples = {name: sample for name, sample in samples.items() if sample.population}
    if len(samples) == 2 and "profile" not in samples:
        del samples["together"]  # which would repeat the only other lookup
    if released is original:
        samples.pop("profile", None)
    if not samples:
        return FoundUsers({}, [])
    ids = np.unique(np.concatenate([sample.ids for sample in samples.values()]))
    fields, steps = fields_of(searched_columns(released)), sorted({*curve, known})
    knowledge = learn(engine, original, fields, ids, steps[-1], seed)
    clues, tables = knowledge.clues, knowledge.tables

    # Each lookup runs with the links' cells and without, which is better if those are scrambled.
    is_link = clues.fields < len(TABLES)
    usable = [np.ones_like(is_link), *([] if is_link.all() else [is_link.copy()])]
    matching = None
    if "friends" in samples:
        targets, friends = samples["friends"].ids, clues.subjects[tables == "edges"]
        matching = match_whole_graph(engine, original, released, targets, friends, seed)
    if matching:  # a friend who has look-alikes is then matched only by luck
        for is_usable, look_alikes in zip(usable, matching.look_alikes, strict=False):
            is_usable[tables == "edges"] &= seeded_draws(seed, "luck", friends) < 1 / look_alikes

    is_own = {
        name: np.isin(tables, LOOKUPS[name]) & np.isin(ids, sample.ids)[clues.targets]
        for name, sample in samples.items()
    }
    searches = [Search(is_own[name] & each, LOOKUPS[name]) for name in samples for each in usable]
    results = iter(look_up(engine, released, knowledge, searches, steps, ids))
    attacks, people = {}, []
    for name, sample in samples.items():
        own = np.searchsorted(ids, sample.ids)
        variants = [next(results)[own] for _ in usable]
        variants.insert(-1, variants[-1].under_any_id)
        attacks[name], rows, found = _measure(sample, variants, steps, known)
        is_known = is_own[name] & is_link & (clues.ranks < known)
        counts = np.bincount(clues.targets[is_known], minlength=len(ids))[own]
        people.append(_people(name, sample.ids, counts, rows, found))
    if matching and (share := _share(matching.found[~matching.is_seed])):
        judged = _people("spreading", targets, matching.known, matching.best_rows, matching.found)
        people.append(judged.filter(~matching.is_seed))
        users, sampled = samples["friends"].population, len(people[-1])
        figures = AttackFigures(users, sampled, 1 / users, share, share, seeds=matching.seeds)
        attacks["spreading"] = figures
    return FoundUsers(attacks, people)


def _measure(
    sample: Sample, variants: Sequence[Best], steps: Sequence[int], known: int
) -> tuple[AttackFigures, Counts, Reals]:
    """A lookup's figures, and each user's best rows and chance. The last variant used no cells."""
    users, sampled, curve = sample.population, len(sample.ids), []
    for step, number in enumerate(steps):
        shares = [float(variant.found[:, step].sum()) for variant in variants]
        best = variants[-1 if shares[-1] == max(shares) else shares.index(max(shares))]
        found, has_as_many = best.found[:, step], sample.lengths >= number
        share, bare = (clopper_pearson(each, sampled) for each in (max(shares), shares[-1]))
        curve.append(Point(number, share, int(has_as_many.sum()), _share(found[has_as_many])))
        if number == known:
            figures = AttackFigures(users, sampled, 1 / users, share, bare)
            of_users = best.rows[:, step], found
    return replace(figures, curve=curve), *of_users


def _share(found: Reals) -> Estimate | None:
    return clopper_pearson(float(found.sum()), len(found)) if len(found) else None


def _people(attack: str, ids: np.ndarray, *figures: np.ndarray) -> pa.Table:
    columns = [ids, pa.repeat(attack, len(ids)), *figures]
    return pa.table(columns, ["id", "attack", "known", "best_rows", "found"])
