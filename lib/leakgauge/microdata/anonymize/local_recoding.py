"""Local recoding of a whole table, which generalises each class only as far as its own rows need.

A large table is split into blocks of similar rows, and a task runs `local_search.py` or
`balancing.py` on each. Every choice follows from the rows' content and the seed, and never from
their order.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.stats import entropy

from leakgauge.arrays import Codes, Counts, Flags, Floats, Reals
from leakgauge.engines.engine import Engine, PieceAndAnswer
from leakgauge.engines.hashing import hash_numbers
from leakgauge.engines.tables import Tables, parts_for, row_hashes, scatter, summed
from leakgauge.errors import InputError
from leakgauge.microdata.anonymize.balancing import (
    ENTROPY_OFFSET,
    BalancingProblem,
    Mix,
    balanced_nodes,
)
from leakgauge.microdata.anonymize.local_search import assign_rows
from leakgauge.microdata.anonymize.recoding_problem import NO_VALUE, RecodingProblem
from leakgauge.microdata.anonymize.target import AnonymityTarget, Balance, was
from leakgauge.microdata.cells import is_known, with_cells
from leakgauge.microdata.headings import column_name
from leakgauge.microdata.release.forest import learn_lifts, pattern_groups
from leakgauge.microdata.release.guessing import chances_with
from leakgauge.microdata.release.labels import Values
from leakgauge.microdata.release.questions import Secret, secrets_of

BLOCK_ROWS = 100_000  # about the most distinct rows in a block
# A table of one block with at most so many key cells gets the longer search.
THOROUGH_CELLS = 800_000
SAMPLED_PER_BLOCK = 200
MAX_ROWS = 1_000_000_000  # the sample that plans the blocks must fit in the driver
MIN_PARTS = 64  # the blocks are spread over at least so many parts, if there are enough of them
MIN_SHARE = 1 / 6  # of the sample's rows, on each side of a split


def check_rows(rows: int) -> None:
    if rows > MAX_ROWS:
        raise InputError(
            f"the table is past the limit of {MAX_ROWS:,} rows for local recoding; split it, or "
            "give --recoding global"
        )


def recode_locally(
    engine: Engine, rows: Tables, total: int, target: AnonymityTarget, seed: int
) -> Tables:
    """The encoded rows, `total` in all, with the node that each key is to be written as."""
    is_small, keys = total <= BLOCK_ROWS, list(target.hierarchies)
    is_thorough = is_small and total * len(keys) <= THOROUGH_CELLS

    def with_hash(batch: pa.Table) -> pa.Table:
        hashes = row_hashes(batch, batch.drop_columns(["size", *map(was, keys)]).column_names)
        return batch.append_column("hash", pa.array(hashes))

    hashed = engine.map(with_hash, rows)
    # The hash decides which of several rows with equal keys are generalised to hide an outlier.
    # Anyone who could work it out from the published seed could tell those rows from the outlier.
    # So it is salted with a digest of the whole input, which an outsider does not have.
    salt = np.uint64((seed + sum(engine.ask(_digest, hashed))) % 2**64)

    def salted(batch: pa.Table) -> pa.Table:
        return with_cells(batch, {"hash": hash_numbers(batch["hash"].to_numpy() + salt)})

    def draw(batch: pa.Table) -> pa.Table:
        batch = salted(batch)
        is_drawn = batch["hash"].to_numpy() % np.uint64(BLOCK_ROWS // SAMPLED_PER_BLOCK) == 0
        return batch.select([*keys, *target.secrets, "hash"]).filter(is_drawn)

    splits: Split | int = 0
    parts = 1
    if not is_small:
        drawn = engine.ask(draw, hashed)
        splits, blocks = _plan_splits(summed(drawn, drawn[0].column_names), target)
        parts = min(blocks, max(MIN_PARTS, parts_for(total)))

    def send(batch: pa.Table) -> Iterator[tuple[int, pa.Table]]:
        batch = salted(batch)
        block = _blocks_of(batch.select([*keys, "hash"]), splits)
        return scatter(block % parts, batch.append_column("block", pa.array(block)))

    def recode_part(received: list[pa.Table]) -> PieceAndAnswer[pa.Table]:
        part_rows = summed(received, received[0].drop_columns("size").column_names, "size")
        each = scatter(part_rows["block"].to_numpy(), part_rows.drop_columns("block"))
        recoded = (_recode_block(block, target, is_thorough, seed) for _, block in each)
        tables, are_met = zip(*recoded, strict=True)
        return PieceAndAnswer(pa.concat_tables(tables), all(are_met))

    recoded = engine.map(recode_part, engine.send(send, hashed))
    return recoded if all(recoded.answers) else _suppress_smallest_class(engine, recoded, target)


def _suppress_smallest_class(engine: Engine, recoded: Tables, target: AnonymityTarget) -> Tables:
    """Add a class to the rows whose keys are all suppressed, so that they too meet the target.

    If there is no other class, those rows are the whole table, which is known to meet it.
    """
    tops = target.top_nodes

    def smallest(part: pa.Table) -> list[tuple[int, ...]]:
        classes = summed([part], list(tops), "size").select(["size", *tops])
        first = classes.sort_by([(name, "ascending") for name in classes.column_names])[:2]
        return [tuple(row.values()) for row in first.to_pylist()]

    def suppress(part: pa.Table) -> pa.Table:
        is_in = np.all(np.column_stack([part[name] for name in tops]) == nodes, axis=1)
        cells = {name: np.where(is_in, top, part[name]) for name, top in tops.items()}
        return with_cells(part, cells)

    found = sorted(each for part in engine.ask(smallest, recoded) for each in part)
    nodes = next((nodes for _, *nodes in found if nodes != list(tops.values())), None)
    return engine.map(suppress, recoded) if nodes else recoded


def _digest(rows: pa.Table) -> int:
    """A batch's share of the input's digest. The shares' sum does not depend on the rows' order."""
    return int(rows["hash"].to_numpy() @ rows["size"].to_numpy().astype(np.uint64))


def _recode_block(
    rows: pa.Table, target: AnonymityTarget, is_thorough: bool, seed: int
) -> tuple[pa.Table, bool]:
    """Recode one block's distinct rows, which have their `size` and `hash`.

    Also returns whether they meet the target. If even together they miss it, every key is
    suppressed.
    """
    keys = list(target.hierarchies)
    rows = rows.sort_by([(name, "ascending") for name in [*keys, *target.needs, "hash"]])
    rows = rows.drop_columns("hash")
    values = np.array([rows[name].to_numpy() for name in keys])
    secrets = np.empty((len(target.needs), len(rows)), np.int32)
    for codes, name in zip(secrets, target.needs, strict=True):
        codes[:] = np.where(is_known(rows[name]), pd.factorize(rows[name].to_numpy())[0], NO_VALUE)
    kind_starts = np.flatnonzero(np.diff(np.vstack([values, secrets]), prepend=-1).any(axis=0))
    sizes = rows["size"].to_numpy()
    counts = np.add.reduceat(sizes, kind_starts)

    whole, offsets = _problem(target, values[:, kind_starts], secrets[:, kind_starts])
    problem = whole.among(np.arange(len(kind_starts)))
    if not problem.can_be_met(counts):
        tops = {name: np.full(len(rows), top) for name, top in target.top_nodes.items()}
        return with_cells(rows, tops), False
    if balance := target.balance:
        written = balanced_nodes(_balancing(rows, target, balance, secrets, seed), balance.aim)
        return with_cells(rows, dict(zip(keys, written.astype(np.int32), strict=True))), True
    assignment = assign_rows(problem, counts, is_thorough, seed)
    written = assignment.written_nodes(whole) - offsets[:, None]

    # A kind may span several distinct rows, and be shared among several classes. Lay the rows end
    # to end, and the assignment's entries likewise: each stretch between two ends is an output row.
    order = np.argsort(assignment.kinds, kind="stable")
    row_ends = sizes.cumsum()
    entry_ends = assignment.rows[order].cumsum()
    ends = np.union1d(row_ends, entry_ends)
    rows = rows.take(np.searchsorted(row_ends, ends))
    entries = order[np.searchsorted(entry_ends, ends)]
    changed = dict(zip(keys, written[:, entries].astype(np.int32), strict=True))
    return with_cells(rows, {**changed, "size": np.diff(ends, prepend=0)}), True


def _balancing(
    rows: pa.Table, target: AnonymityTarget, balance: Balance, needed: Codes, seed: int
) -> BalancingProblem:
    """The block as a `BalancingProblem`. `needed` has the codes of the target's `needs`."""
    sizes = people = rows["size"].to_numpy().astype(float)
    keys, owners = list(target.hierarchies), np.arange(len(rows))
    if target.person:  # a person's rows count as one in all, so k of that are at least k people
        owners = needed[-1] + 1
        people = sizes / np.bincount(owners, sizes)[owners] * (needed[-1] != NO_VALUE)
    places = np.column_stack([rows[name].to_numpy() for name in keys])
    # Each row stands for several people, whom a pattern must learn from and leave out one by one.
    # They are thinned so that they add up to no more than twice a block's rows.
    copies = np.ceil(sizes * min(1, BLOCK_ROWS / sizes.sum())).astype(np.int64)
    each = np.repeat(np.arange(len(rows)), copies)
    sample = rows.take(each)

    def chances_of(secret: Secret, held: Floats) -> Reals:
        is_asked = secret.asked(held) > 0
        common = np.asarray(sizes @ held / (sizes @ is_asked))
        if balance.baseline != "pattern":
            return common
        at, weights = places[each], np.ones(len(each))
        groups = pattern_groups(at, owners[each] if target.person else np.arange(len(each)))
        lifts = learn_lifts(at, held[each], is_asked[each], weights, groups, seed)
        return chances_with(secret, common, pd.DataFrame(lifts).groupby(each).mean().to_numpy())

    # The questions are the block's own, since the audit's are only about its sample's values.
    columns = {
        heading: Values.of(sample[column_name(heading)], None, decimal)
        for heading, decimal in balance.secrets.items()
    }
    secrets = secrets_of(columns, sample, sample, keys)
    held = [secret.held_in(rows) for secret in secrets]
    by_key = zip(target.hierarchies.items(), places.T, strict=True)
    return BalancingProblem(
        [key.nodes[target.floors[name] :, values] for (name, key), values in by_key],
        list(map(target.losses, keys)),
        Mix.of(secrets, people, sizes, held, list(map(chances_of, secrets, held))),
        target.k,
        needed[: len(target.secrets)],
        np.array(list(target.secrets.values()), np.int64),
    )


def _problem(
    target: AnonymityTarget, values: Codes, secrets: Codes
) -> tuple[RecodingProblem, Counts]:
    """The block as a `RecodingProblem`, and the number at which each key's nodes start in it."""
    hierarchies = list(target.hierarchies.values())
    offsets = np.cumsum([0, *(len(hierarchy.losses) for hierarchy in hierarchies[:-1])])
    layers = [
        hierarchy.nodes[::-1, column] + offset
        for hierarchy, column, offset in zip(hierarchies, values, offsets, strict=True)
    ]
    problem = RecodingProblem(
        np.vstack(layers).astype(np.int32),
        np.concatenate([target.losses(name) for name in target.hierarchies]),
        np.cumsum([0, *map(len, layers)]).astype(np.int32),
        secrets,
        np.array(list(target.needs.values()), np.int64),
        target.k,
    )
    return problem, offsets


@dataclass(frozen=True)
class Split:
    """Rows go to one side if `column` is below `number`. Each side is another split, or a block."""

    column: str
    number: int
    below: Split | int
    above: Split | int


def _plan_splits(sample: pa.Table, target: AnonymityTarget) -> tuple[Split | int, int]:
    """Splits that leave each block at most its share of the sample, and the number of blocks.

    No class can reach across a split. So a split goes where generalising would lose much
    information and merge few rows, since a class would hardly want to reach across there.
    """
    blocks = count()

    def split(rows: pa.Table) -> Split | int:
        if len(rows) <= SAMPLED_PER_BLOCK:
            return next(blocks)
        # Rows that no key can split are halved at random, which keeps both halves diverse.
        halves = 0.0, "hash", int(np.sort(rows["hash"].to_numpy())[len(rows) // 2])
        _, column, number = max([halves, *_key_splits(rows, target)], key=lambda option: option[0])
        is_below = _is_below(rows, column, number)
        return Split(column, number, split(rows.filter(is_below)), split(rows.filter(~is_below)))

    return split(sample), next(blocks)


def _key_splits(rows: pa.Table, target: AnonymityTarget) -> Iterator[tuple[float, str, int]]:
    """At each level of each key, the most even split between two nodes: merit, key and number.

    The merit is the loss that the level saves, divided by how finely it divides the rows.
    """
    for name, hierarchy in target.hierarchies.items():
        values = np.sort(rows[name].to_numpy())
        losses = target.losses(name)
        for level in range(target.floors.get(name, 0), hierarchy.levels - 1):
            nodes, parents = hierarchy.nodes[level : level + 2, values]
            places = np.flatnonzero(np.diff(nodes)) + 1
            places = places[np.minimum(places, len(rows) - places) >= MIN_SHARE * len(rows)]
            if len(places):
                place = places[np.argmin(np.abs(places - len(rows) / 2))]
                is_below = _is_below(rows, name, values[place])
                if all(_is_diverse(rows.filter(side), target) for side in (is_below, ~is_below)):
                    saved = np.mean(losses[parents] - losses[nodes])
                    spread = entropy(np.bincount(nodes)) - entropy(np.bincount(parents))
                    yield saved / (spread + ENTROPY_OFFSET), name, int(values[place])


def _is_diverse(rows: pa.Table, target: AnonymityTarget) -> bool:
    return all(
        len(rows[name].filter(is_known(rows[name])).unique()) >= need
        for name, need in target.secrets.items()
    )


def _is_below(rows: pa.Table, column: str, number: int) -> Flags:
    return np.asarray(rows[column].to_numpy() < number)


def _blocks_of(rows: pa.Table, splits: Split | int) -> Counts:
    """The block of each row."""
    columns = {name: rows[name].to_numpy() for name in rows.column_names}
    blocks = np.empty(len(rows), np.int64)
    waiting = [(splits, np.arange(len(rows)))]
    while waiting:
        split, places = waiting.pop()
        if isinstance(split, Split):
            is_below = columns[split.column][places] < split.number
            waiting += [(split.below, places[is_below]), (split.above, places[~is_below])]
        else:
            blocks[places] = split
    return blocks
