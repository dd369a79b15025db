"""Computing a screened source's features for the users of a chunk."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from leakgauge.arrays import Flags, Floats, Ids
from leakgauge.attributes.further.sources import ChunkTables, Source
from leakgauge.graph.chunks import Entries, find_sorted
from leakgauge.tables.features import Cells, ColumnFeatures, Tokens

SINGLE_TOKEN_SIZE = 3.0  # it has passed a test of its own, so the penalty should hardly shrink it
PATTERNS = 16  # of four bits


@dataclass(frozen=True)
class Bit:
    """Whether a user has one token."""

    source: int
    form: str
    key: int


def as_cells(source: Source, people: int, owners: Ids, rows: pa.Table) -> Cells:
    subjects = rows["other"].to_numpy() if source.about else None
    return Cells.of(people, owners, rows["text"], subjects)


@dataclass(frozen=True, eq=False)
class Reader:
    """Makes one source's features for all of a chunk's users."""

    source: Source
    features: ColumnFeatures

    def cells(self, tables: ChunkTables) -> Cells:
        rows, span = self.source.read(tables), tables.friends.span
        return as_cells(self.source, len(span), rows["id"].to_numpy() - np.int32(span.start), rows)

    def tokens(self, forms: Sequence[str], tables: ChunkTables) -> dict[str, Tokens]:
        return dict(self.features.tokens(self.cells(tables), forms))

    def block(
        self, forms: list[str], singles: dict[str, tuple[Ids, Floats]], tables: ChunkTables
    ) -> Entries:
        """All tokens of these forms. Single tokens are there again, larger and under other keys."""
        tokens = self.tokens(list(dict.fromkeys([*forms, *singles])), tables)
        parts = [tokens[form] for form in forms]
        for form, (keys, sizes) in singles.items():
            positions, is_there = find_sorted(tokens[form].keys, keys)
            matrix = tokens[form].matrix[:, positions[is_there]] * (
                SINGLE_TOKEN_SIZE / sizes[is_there]
            )
            parts.append(Tokens(matrix, keys[is_there] ^ 1))
        return _entries(tables.friends.span, parts)

    def tail_table(self, form: str, width: int, tables: ChunkTables) -> Entries:
        tokens = self.tokens([form], tables)[form]
        return _entries(tables.friends.span, [replace(tokens, keys=tokens.keys % width)])

    def tie(self, group: int, is_inside: bool, tables: ChunkTables) -> Entries:
        cells, span = self.cells(tables), tables.friends.span
        assert cells.subjects is not None
        chosen = self.features.groups(cells)[:, group] == is_inside
        return Entries.of(span, cells.owners[chosen] + span.start, cells.subjects[chosen])


def _entries(span: range, parts: Sequence[Tokens]) -> Entries:
    cells = [(part.matrix.tocoo(), part.keys) for part in parts]
    columns = ((each.row + span.start, keys[each.col], each.data) for each, keys in cells)
    ids, keys, weights = map(np.concatenate, zip(*columns, strict=True))
    return Entries.of(span, ids, keys, weights.astype(np.float32))


def has_bits(readers: Mapping[int, Reader], bits: Sequence[Bit], tables: ChunkTables) -> Flags:
    """Users by bits. `readers` has at least the sources of these."""
    has = np.zeros((len(tables.friends.span), len(bits)), bool)
    for source in {bit.source for bit in bits}:
        forms = sorted({bit.form for bit in bits if bit.source == source})
        for form, tokens in readers[source].tokens(forms, tables).items():
            own = np.flatnonzero([(bit.source, bit.form) == (source, form) for bit in bits])
            positions, is_there = find_sorted(
                tokens.keys, np.array([bits[at].key for at in own.tolist()])
            )
            has[:, own[is_there]] = tokens.matrix[:, positions[is_there]].toarray() != 0
    return has


def patterns(
    readers: Mapping[int, Reader], combined: Sequence[Sequence[Bit]], tables: ChunkTables
) -> Entries:
    """For each combination, which of its bits the user has. Having none takes no entry."""
    span, bits = tables.friends.span, list(dict.fromkeys(bit for each in combined for bit in each))
    has = dict(zip(bits, has_bits(readers, bits, tables).T, strict=True))
    codes = np.array([sum(has[bit] << at for at, bit in enumerate(each)) for each in combined])
    numbered, rows = np.nonzero(codes)
    return Entries.of(span, rows + span.start, numbered * PATTERNS + codes[numbered, rows])
