"""Screening sources on a sample of the training users, and making features of what passes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from leakgauge.arrays import Flags, Floats, Ids
from leakgauge.attributes.attacker import GraphAttacker
from leakgauge.attributes.further import combinations
from leakgauge.attributes.further.circles import circle_block
from leakgauge.attributes.further.pairs import KnownSource, sources_of_pairs
from leakgauge.attributes.further.readers import PATTERNS, Bit, Reader, as_cells, patterns
from leakgauge.attributes.further.sample import DrawnSample, Sample, SampledUsers
from leakgauge.attributes.further.signs import sign_of_ties, signs_of
from leakgauge.attributes.further.sources import ChunkTables, Source
from leakgauge.attributes.stacked.content import FeatureBlock
from leakgauge.attributes.tail import TailTable, tells_of_tail
from leakgauge.engines.engine import PieceAndAnswer, Pieces, numbers
from leakgauge.graph.chunks import Entries, flags_at, take_rows
from leakgauge.tables.features import TOKENS, Cells, ColumnFeatures, Tokens

MIN_USERS = 20

# Of all that passes, the most surprising are taken.
MAX_FORMS, MAX_TIES, MAX_TAIL_FORMS = 16, 2, 4
TEXT_FORMS = ("whole", "words")
COMBINED_FORMS = (*TEXT_FORMS, "order", "spelling", "clock", "summary")
TAIL_COLUMNS_PER_USER, MAX_TAIL_COLUMNS = 64, 1 << 22


@dataclass(frozen=True, eq=False)
class SourceSigns:
    """What one source tells. The numbers are surprises."""

    features: ColumnFeatures
    forms: dict[str, float] = field(default_factory=dict)  # that tell as a whole
    # By form: the tokens that tell by themselves, and their usual sizes.
    tokens: dict[str, tuple[Ids, Floats]] = field(default_factory=dict)
    strength: float = 0.0  # the largest of all its surprises
    tie: tuple[float, int] = (0.0, 0)  # for the group of cells whose friends differ most
    tail_forms: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Tie:
    """Some of the friendships, whose friends tell something else than the others do."""

    kind: str
    entries: Pieces[Entries]


@dataclass(frozen=True)
class Screened:
    """All that passed, for every user."""

    blocks: list[FeatureBlock] = field(default_factory=list)
    ties: list[Tie] = field(default_factory=list)
    tail_tables: list[TailTable] = field(default_factory=list)


def screen(
    attacker: GraphAttacker, sample: DrawnSample, sources: Sequence[Source], is_simple: bool = False
) -> Screened:
    """What the sources tell beyond the content model.

    If it `is_simple`, each source is looked at only by itself, and not for the long tail.
    """
    engine, tables = attacker.engine, ChunkTables.inputs(attacker)
    if not sources or attacker.training.users < MIN_USERS or len(attacker.training.values) < 2:
        return Screened()
    tail = None if is_simple else attacker.training.tail

    def look_at(sources: Sequence[Source]) -> Pieces[dict[Bit, Flags]]:
        known = sample.by_chunk, sample.first_values.whole()
        mail = engine.send(partial(_send_cells, sources), *known, *tables)
        look = partial(_screen_source, sources, attacker.decimal, tail.shares if tail else None)
        bits = engine.map(look, numbers(len(sources)), mail, sample.whole.shared())
        engine.drop(mail)
        return bits

    bits = look_at(sources)
    signs: list[SourceSigns] = [*bits.answers]
    if is_simple:
        return _for_everyone(attacker, sources, signs, [])
    ((even_bits, combined),) = engine.ask(_combine, sample.whole, bits.whole())
    alone = [KnownSource(a, b.features, b.strength) for a, b in zip(sources, signs, strict=True)]
    if pairs := list(sources_of_pairs(alone)):
        sources, signs = [*sources, *pairs], [*signs, *look_at(pairs).answers]
    found = _for_everyone(attacker, sources, signs, combined)
    readers = {
        bit.source: Reader(sources[bit.source], signs[bit.source].features) for bit in even_bits
    }
    if block := circle_block(attacker, sample, readers, even_bits):
        found.blocks.append(block)
    return found


def _for_everyone(
    attacker: GraphAttacker,
    sources: Sequence[Source],
    signs: Sequence[SourceSigns],
    combined: Sequence[Sequence[Bit]],
) -> Screened:
    readers = [Reader(source, each.features) for source, each in zip(sources, signs, strict=True)]
    found = Screened()

    def reading(work: Callable[..., Entries], *details: Any) -> Callable[..., Pieces[Entries]]:
        def of_all(*pieces: Any) -> Entries:
            return work(*details, ChunkTables(*pieces))

        def of_some(is_wanted: Flags, *pieces: Any) -> Entries:
            return work(*details, ChunkTables(*pieces).of_users(is_wanted))

        return lambda seen: (
            seen.engine.map(of_some, seen.is_wanted, *ChunkTables.inputs(seen))
            if seen.is_wanted
            else seen.engine.map(of_all, *ChunkTables.inputs(seen))
        )

    def strongest(most: int, strength: Callable[[SourceSigns], float]) -> list[int]:
        telling = (index for index, each in enumerate(signs) if strength(each))
        return sorted(telling, key=lambda index: -strength(signs[index]))[:most]

    forms = _most_surprising([each.forms for each in signs], MAX_FORMS)
    for index in strongest(MAX_FORMS, lambda each: each.strength):
        if forms[index] or signs[index].tokens:
            read = reading(readers[index].block, forms[index], signs[index].tokens)
            found.blocks.append(FeatureBlock(read, TOKENS, None, sources[index].kind))
    if combined:
        needed = {bit.source: readers[bit.source] for each in combined for bit in each}
        kinds = [sources[max(bit.source for bit in each)].kind for each in combined]
        by_column = np.repeat(kinds, PATTERNS).tolist()
        read = reading(patterns, needed, combined)
        found.blocks.append(FeatureBlock(read, len(by_column), None, by_column))
    for index in strongest(MAX_TIES, lambda each: each.tie[0]):
        for is_inside in (True, False):
            entries = reading(readers[index].tie, signs[index].tie[1], is_inside)(attacker)
            found.ties.append(Tie(sources[index].kind, entries))
    width = min(MAX_TAIL_COLUMNS, TAIL_COLUMNS_PER_USER * attacker.links.shape.users)
    tail_forms = _most_surprising([each.tail_forms for each in signs], MAX_TAIL_FORMS)
    for reader, chosen in zip(readers, tail_forms, strict=True):
        for form in chosen:
            entries = reading(reader.tail_table, form, width)(attacker)
            found.tail_tables.append(TailTable(reader.source.kind, entries, width))
    return found


def _most_surprising(by_source: Sequence[Mapping[str, float]], most: int) -> list[list[str]]:
    surprises = sorted((each for forms in by_source for each in forms.values()), reverse=True)
    least = min(surprises[:most], default=0.0)
    return [[form for form in forms if forms[form] >= least] for forms in by_source]


def _send_cells(
    sources: Sequence[Source], users: SampledUsers, first_values: list[Any], *pieces: Any
) -> Iterator[tuple[int, tuple[int, pa.Table]]]:
    """Mail the sampled users' cells to their source. One about a friend has that friend's value."""
    tables = ChunkTables(*pieces)
    span = tables.friends.span
    tables = tables.of_users(flags_at(span, users.ids))
    for index, source in enumerate(sources):
        rows = source.read(tables)
        if source.about == "edges":
            friends, positions = np.unique(rows["other"].to_numpy(), return_inverse=True)
            rows = rows.append_column("theirs", [take_rows(first_values, friends)[positions]])
        yield index, (span.start, rows)


def _screen_source(
    sources: Sequence[Source],
    decimal: str | None,
    tail_shares: NDArray[Any] | None,
    index: int,
    mail: list[tuple[int, pa.Table]],
    sample: Sample,
) -> PieceAndAnswer[dict[Bit, Flags]]:
    """The piece has the source's likeliest bits for combinations, and the answer its signs."""
    source, users, is_training = sources[index], sample.users, sample.is_training
    rows = pa.concat_tables(part for _, part in sorted(mail, key=lambda pair: pair[0]))
    owners = np.searchsorted(users.ids, rows["id"].to_numpy()).astype(np.int32)
    cells = as_cells(source, len(users.ids), owners, rows)
    is_constant = len(cells.texts) == 1 and source.about
    if not len(rows) or is_constant:
        return PieceAndAnswer({}, SourceSigns(ColumnFeatures()))
    features = ColumnFeatures.of(cells, decimal, source.forms)
    signs, known = SourceSigns(features), sample.known
    bits: dict[Bit, Flags] = {}
    telling = []
    for form, tokens in features.tokens(cells):
        own = tokens if is_training.all() else Tokens(tokens.matrix[is_training], tokens.keys)
        if form in COMBINED_FORMS:
            bits |= _even_bits(index, form, own)
        if form in source.modelled:
            known = known if source.modelled == source.forms else signs_of(own.matrix, known).left
            continue
        if (found := signs_of(own.matrix, known)).strength:
            telling.append((found, form, own))
        if tail_shares is None or form == "about":
            continue
        if surprise := tells_of_tail(tokens.matrix, users.tail_positions, tail_shares):
            signs.tail_forms[form] = surprise

    # Many forms may tell the same. So each is tested again, on what the stronger ones leave.
    telling.sort(key=lambda each: -each[0].strength)
    for place, (found, form, own) in enumerate(telling):
        found = signs_of(own.matrix, known) if place else found
        known = found.left
        if found.is_whole:
            signs.forms[form] = found.strength
        if len(found.singles):
            signs.tokens[form] = own.keys[found.singles], found.sizes
    strength = telling[0][0].strength if telling else 0.0
    tie = (0.0, 0)
    if source.about == "edges" and "about" in features.forms:
        tie = _best_tie(features, cells, rows["theirs"].to_numpy(), sample)
    return PieceAndAnswer(bits, replace(signs, strength=strength, tie=tie))


def _even_bits(source: int, form: str, tokens: Tokens) -> dict[Bit, Flags]:
    """The tokens that split the users most evenly. Of a number's many bands, a few are enough."""
    users = tokens.matrix.shape[0]
    holders = np.bincount(tokens.matrix.indices, minlength=len(tokens.keys))
    smaller = np.minimum(holders, users - holders)
    most = combinations.FEATURES if form in TEXT_FORMS else 12
    chosen = np.argsort(-smaller, kind="stable")[:most]
    chosen = chosen[smaller[chosen] >= max(MIN_USERS, users / 100)]
    columns = (tokens.matrix[:, chosen] != 0).toarray().T
    keys = tokens.keys[chosen].tolist()
    return {Bit(source, form, key): column for key, column in zip(keys, columns, strict=True)}


def _combine(
    sample: Sample, by_source: list[dict[Bit, Flags]]
) -> tuple[list[Bit], list[list[Bit]]]:
    """The most even bits, and their telling combinations. A number's bands get a handicap."""
    ranked, seen = [], set()
    for bits in by_source:
        earlier: dict[str, int] = {}
        for bit, column in bits.items():
            # A bit that another equals, or is the opposite of, adds nothing.
            if (pattern := np.packbits(column ^ column[0]).tobytes()) not in seen:
                seen.add(pattern)
                rank = earlier[bit.form] = earlier.get(bit.form, -1) + 1
                handicap = 0.002 * rank if bit.form in TEXT_FORMS else 0.04 * (1 + rank)
                ranked.append((abs(column.mean() - 0.5) + handicap, bit, column))
    ranked = sorted(ranked, key=lambda each: each[0])[: combinations.FEATURES]
    if not ranked:
        return [], []
    found = combinations.telling_combinations(
        np.array([each[2] for each in ranked]).T, sample.known
    )
    even = [bit for _, bit, _ in ranked]
    return even, [[even[column] for column in columns] for columns in found]


def _best_tie(
    features: ColumnFeatures, cells: Cells, theirs: NDArray[Any], sample: Sample
) -> tuple[float, int]:
    """The surprise and the number of the group of cells that most sets some friends apart."""
    people, values = cells.people, len(sample.to_outcomes)
    is_labelled = theirs >= 0
    owners, theirs = cells.owners[is_labelled], theirs[is_labelled]
    roots = np.sqrt(np.maximum(np.bincount(owners, minlength=people), 1))[:, None]
    usual = np.bincount(theirs, minlength=values) / max(1, len(theirs))
    surprises = []
    for is_inside in features.groups(cells)[is_labelled].T:
        if min(is_inside.sum(), (~is_inside).sum()) < MIN_USERS:
            surprises.append(0.0)
            continue
        # These cancel out over the labelled friends, so what all friends tell is not counted.
        distances = is_inside - np.average(is_inside, weights=1 / roots[owners, 0])
        sums = np.bincount(owners * values + theirs, distances, people * values).reshape(-1, values)
        contrasts = (sums - sums.sum(axis=1, keepdims=True) * usual) / roots @ sample.to_outcomes
        surprises.append(
            sign_of_ties(contrasts[sample.is_training].astype(np.float32), sample.known)
        )
    return max(surprises), int(np.argmax(surprises))
