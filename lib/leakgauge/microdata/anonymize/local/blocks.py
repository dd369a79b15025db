"""Local recoding of a whole table: its rows meet in blocks, and a task recodes each.

Every choice follows from the rows' content and the seed, and never from their order.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa

from leakgauge.engines.engine import Engine
from leakgauge.engines.tables import Tables, mixed, parts_for, row_hashes, scatter, summed
from leakgauge.errors import InputError
from leakgauge.microdata.anonymize.coding import Target
from leakgauge.microdata.anonymize.local.cuts import Cut, blocks_of, plan_cuts
from leakgauge.microdata.anonymize.local.one_block import recode
from leakgauge.microdata.anonymize.local.problem import NO_VALUE, Codes, Counts, Problem
from leakgauge.microdata.cells import is_known

BLOCK_ROWS = 100_000  # distinct ones, or about so many
THOROUGH_CELLS = 800_000  # in the keys of a table of one block, which gets the longer search
SAMPLED_PER_BLOCK = 200
MAX_ROWS = 1_000_000_000  # the driver holds the sample
LEAST_PARTS = 64  # among which the blocks are shared, if there are so many


def check_rows(count: int) -> None:
    if count > MAX_ROWS:
        raise InputError(
            f"the table is past the limit of {MAX_ROWS:,} rows for local recoding; split it, or "
            "give --recoding global"
        )


def recode_locally(engine: Engine, rows: Tables, count: int, target: Target, seed: int) -> Tables:
    """The rows of `number_keys`, with the node that each key is to be written as."""
    is_small, keys = count <= BLOCK_ROWS, list(target.hierarchies)
    is_thorough = is_small and count * len(keys) <= THOROUGH_CELLS

    def with_hash(own: pa.Table) -> pa.Table:
        hashes = row_hashes(own, own.drop_columns("size").column_names)
        return own.append_column("hash", pa.array(hashes))

    hashed = engine.map(with_hash, rows)
    # The hash decides which of equal rows are generalised. Whoever could work it out from the
    # published seed could tell those from the outlier whom they hide, so the whole input salts it.
    salt = np.uint64((seed + sum(engine.ask(_digest, hashed))) % 2**64)

    def salted(own: pa.Table) -> pa.Table:
        hashes = mixed(own["hash"].to_numpy() + salt)
        return own.drop_columns("hash").append_column("hash", pa.array(hashes))

    def draw(own: pa.Table) -> pa.Table:
        own = salted(own)
        is_drawn = own["hash"].to_numpy() % np.uint64(BLOCK_ROWS // SAMPLED_PER_BLOCK) == 0
        return own.select([*keys, *target.secrets, "hash"]).filter(is_drawn)

    cuts: Cut | int = 0
    parts = 1
    if not is_small:
        drawn = engine.ask(draw, hashed)
        cuts, blocks = plan_cuts(summed(drawn, drawn[0].column_names), target, SAMPLED_PER_BLOCK)
        parts = min(blocks, max(LEAST_PARTS, parts_for(count)))

    def send(own: pa.Table) -> Iterator[tuple[int, pa.Table]]:
        own = salted(own)
        block = blocks_of(own.select([*keys, "hash"]), cuts)
        return scatter(block % parts, own.append_column("block", pa.array(block)))

    def recode_part(received: list[pa.Table]) -> pa.Table:
        own = summed(received, received[0].drop_columns("size").column_names, "size")
        each = scatter(own["block"].to_numpy(), own.drop_columns("block"))
        return pa.concat_tables(recode_block(own, target, is_thorough, seed) for _, own in each)

    return engine.map(recode_part, engine.send(send, hashed))


def _digest(rows: pa.Table) -> int:
    """Those of a table's batches add up to the same 64 bits, however its rows are ordered."""
    return int(rows["hash"].to_numpy() @ rows["size"].to_numpy().astype(np.uint64))


def recode_block(rows: pa.Table, target: Target, is_thorough: bool, seed: int) -> pa.Table:
    """Distinct rows with their `size` and `hash`. All are dropped if they cannot form a class."""
    keys = list(target.hierarchies)
    rows = rows.sort_by([(name, "ascending") for name in [*keys, *target.needs, "hash"]])
    rows = rows.drop_columns("hash")
    values = np.array([rows[name].to_numpy() for name in keys])
    secrets = np.empty((len(target.needs), len(rows)), np.int32)
    for own, name in zip(secrets, target.needs, strict=True):
        own[:] = np.where(is_known(rows[name]), pd.factorize(rows[name].to_numpy())[0], NO_VALUE)
    firsts = np.flatnonzero(np.diff(np.vstack([values, secrets]), prepend=-1).any(axis=0))
    sizes = rows["size"].to_numpy()
    counts = np.add.reduceat(sizes, firsts)

    whole, offsets = _problem(target, values[:, firsts], secrets[:, firsts])
    problem = whole.among(np.arange(len(firsts)))
    if not problem.can_be_met(counts):
        return rows[:0]
    found = recode(problem, counts, is_thorough, seed)
    written = found.written_nodes(whole) - offsets[:, None]

    # Laid end to end, a kind's rows and its entries cover the same stretch.
    order = np.argsort(found.kinds, kind="stable")
    row_ends, entry_ends = sizes.cumsum(), found.rows[order].cumsum()
    ends = np.union1d(row_ends, entry_ends)
    rows, entries = (
        rows.take(np.searchsorted(row_ends, ends)),
        order[np.searchsorted(entry_ends, ends)],
    )
    changed = dict(zip(keys, written[:, entries].astype(np.int32), strict=True))
    changed["size"] = np.diff(ends, prepend=0)
    return pa.table({name: changed.get(name, rows[name]) for name in rows.column_names})


def _problem(target: Target, values: Codes, secrets: Codes) -> tuple[Problem, Counts]:
    """Also the number at which each key's nodes start in it."""
    hierarchies = list(target.hierarchies.values())
    offsets = np.cumsum([0, *(len(own.losses) for own in hierarchies[:-1])])
    layers = [
        own.nodes[::-1, column] + offset
        for own, column, offset in zip(hierarchies, values, offsets, strict=True)
    ]
    problem = Problem(
        np.vstack(layers).astype(np.int32),
        np.concatenate([own.losses for own in hierarchies]),
        np.cumsum([0, *map(len, layers)]).astype(np.int32),
        secrets,
        np.array(list(target.needs.values()), np.int64),
        target.k,
    )
    return problem, offsets
