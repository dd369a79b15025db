"""Evidence in a user's circle that is no label: the friends' own rows, and how closely knit it is.

If friends are alike, the content model's guesses carry their rows to the user. This finds the rest,
as when the parents are those whose friends like toys, though the friends are no parents.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakgauge.arrays import Flags, Floats
from leakgauge.attributes.attacker import GraphAttacker
from leakgauge.attributes.further.readers import Bit, Reader, has_bits
from leakgauge.attributes.further.sample import DrawnSample, Sample, SampledUsers
from leakgauge.attributes.further.signs import signs_of
from leakgauge.attributes.further.sources import ChunkTables
from leakgauge.attributes.stacked import FROM_FRIENDS
from leakgauge.attributes.stacked.content import FeatureBlock
from leakgauge.engines.engine import Pieces
from leakgauge.graph.chunks import Entries, find_sorted, flags_at, take_rows

# Where the content model explains so much, or friends are so alike, the leak is plain already.
MAX_EXPLAINED, MAX_LIKENESS = 0.2, 0.3
MAX_CHOSEN = 32  # if the figures tell something only as a whole
MAX_PATHS = 200_000_000  # of two friendships, up to which it is counted how many are closed

PackedBits = NDArray[np.uint8]


def circle_block(
    attacker: GraphAttacker, sample: DrawnSample, readers: Mapping[int, Reader], bits: Sequence[Bit]
) -> FeatureBlock | None:
    """Screen the share of a user's friends who have each bit, and compute those that pass."""
    engine, links, tables = attacker.engine, attacker.links, ChunkTables.inputs(attacker)
    is_plain = sample.explained >= MAX_EXPLAINED or sample.likeness >= MAX_LIKENESS
    if is_plain or not (links.shape.edges and bits):
        return None
    is_small = links.shape.users * links.shape.spectral_radius**2 <= MAX_PATHS
    everyone = [links.friends.whole()] if is_small else []

    def of_friends_of_sample(_: int, sampled: Sample, *pieces: Any) -> PackedBits:
        chunk = ChunkTables(*pieces)
        is_sampled = find_sorted(sampled.users.ids, chunk.friends.columns)[1]
        wanted = chunk.of_users(chunk.friends[is_sampled].row_counts() > 0)
        return np.packbits(has_bits(readers, bits, wanted), axis=1)

    def of_sampled(friends: Entries, users: SampledUsers, *wholes: Any) -> Floats:
        own = friends[flags_at(friends.span, users.ids)[friends.rows]]
        return _figures(len(bits), own, *wholes)[users.ids - friends.span.start]

    chunks = links.shape.chunking.chunks
    packed = engine.map(of_friends_of_sample, chunks, sample.whole.shared(), *tables)
    figures = engine.map(of_sampled, links.friends, sample.by_chunk, packed.whole(), *everyone)
    ((chosen, scales),) = engine.ask(_choose, sample.whole, figures.whole())
    engine.drop(packed, figures)
    if not len(chosen):
        return None

    kept = [bits[column] for column in chosen if column < len(bits)]
    kinds = [readers[bit.source].source.kind for bit in kept]
    kinds += [FROM_FRIENDS] * (len(chosen) - len(kept))

    def of_everyone(*pieces: Any) -> PackedBits:
        return np.packbits(has_bits(readers, kept, ChunkTables(*pieces)), axis=1)

    def read(seen: GraphAttacker) -> Pieces[Entries]:
        friends, packed = (
            seen.links.friends,
            seen.engine.map(of_everyone, *ChunkTables.inputs(seen)),
        )
        closure = [friends.whole()] if len(kept) < len(chosen) else []
        block = partial(_block, len(kept), scales)
        return seen.engine.map(block, friends, packed.whole(), *closure)

    return FeatureBlock(read, len(kinds), None, kinds)


def _figures(
    width: int, friends: Entries, packed: list[PackedBits], everyone: list[Entries] | None = None
) -> Floats:
    """The share of each user's friends with each bit; with `everyone`, also of closed paths."""
    from scipy import sparse

    distinct, degrees = np.unique(friends.columns), np.maximum(friends.row_counts(), 1)[:, None]
    theirs = np.unpackbits(take_rows(packed, distinct), axis=1, count=width)
    shares = friends.in_columns(distinct).matrix(len(distinct)) @ theirs / degrees
    if everyone:
        users = everyone[-1].span.stop
        own = friends.matrix(users).tocsr()
        whole = sparse.vstack([chunk.matrix(users) for chunk in everyone], "csr")
        closed = (own @ whole).multiply(own).sum(axis=1)[:, None]
        shares = np.hstack([shares, np.sqrt(closed / np.maximum(degrees * (degrees - 1), 1))])
    return np.asarray(shares, np.float32)


def _choose(sample: Sample, by_chunk: list[Floats]) -> tuple[NDArray[np.intp], Floats]:
    """The figures that tell something, ascending, and what gives each a variance of 1."""
    from scipy import sparse

    figures = np.vstack(by_chunk)[sample.is_training]
    signs, spreads = signs_of(sparse.csr_array(figures), sample.known), figures.std(axis=0)
    sums = figures.T @ sample.known.misses
    strengths = (sums**2 / sample.known.variances.sum(axis=0)).sum(axis=1) / (spreads**2 + 1e-9)
    is_chosen: Flags = np.isin(np.arange(len(spreads)), signs.singles)
    is_chosen[np.argsort(-strengths, kind="stable")[: MAX_CHOSEN * signs.is_whole]] = True
    chosen = np.flatnonzero(is_chosen & (spreads > 0))
    return chosen, 1 / spreads[chosen]


def _block(width: int, scales: Floats, friends: Entries, *wholes: Any) -> Entries:
    figures = _figures(width, friends, *wholes) * scales
    rows, columns = np.nonzero(figures)
    return Entries.of(friends.span, rows + friends.span.start, columns, figures[rows, columns])
