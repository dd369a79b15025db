"""The input tables of `recover`: numbered, checked against each other, and cut into blocks.

A log that fits one task is one block. Otherwise, with B blocks, article a lies in article block
a mod B, which spreads large audiences evenly, and the users lie in B blocks of consecutive ids.
B follows from the data and the options alone, so that a cluster's size cannot change a result.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from math import ceil
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from leakgauge.arrays import Flags, Floats, Ids, Reals
from leakgauge.counts.decoding.problem import MAX_DENSE_USERS, Design, is_dense, is_small
from leakgauge.counts.settings import MAX_TASK_PUSHES, RecoverSettings
from leakgauge.counts.theory import Degrees
from leakgauge.engines.engine import Engine, PieceAndAnswer, Pieces, SavedTable, numbers
from leakgauge.engines.numbering import (
    CodedBatch,
    Numbering,
    code_names,
    ids_of,
    number_names,
    send_names,
)
from leakgauge.engines.tables import scatter
from leakgauge.errors import InputError
from leakgauge.sentences import quoted

PUSHES_PER_BLOCK = 4_000_000
SHOWN_EXAMPLES = 3

_CHECK_IDS = "Check that both tables write {} ids in the same way."
_NAME_COLUMNS = {"user": ("user",), "article": ("article",)}

Piece = TypeVar("Piece")


@dataclass(frozen=True, eq=False)
class Part:
    """Some numbers about each of some users or articles, which one block mails to another."""

    sender: int
    ids: Ids  # ascending
    columns: tuple[NDArray[Any], ...]


Mail = Pieces[list[Part]]


def split(sender: int, ids: Ids, size: int, *columns: NDArray[Any]) -> Iterator[tuple[int, Part]]:
    """Address the numbers about ascending ids to the keys that hold `size` consecutive ids each."""
    keys, starts = np.unique(ids // size, return_index=True)
    for key, start, end in zip(keys, starts, [*starts[1:], None], strict=False):
        yield key, Part(sender, ids[start:end], tuple(column[start:end] for column in columns))


def span_of(key: int, size: int, count: int) -> range:
    """Of so many ids, those that `split` addresses to this key."""
    return range(count)[key * size : (key + 1) * size]


def gathered(parts: Sequence[Part], column: int, span: range, combine: Any = np.add) -> Reals:
    """One column of the parts, combined for each id of the span. An id in no part gets 0."""
    totals = np.zeros(len(span))
    for part in sorted(parts, key=lambda part: part.sender):  # so that sums always round alike
        at = part.ids - span.start
        totals[at] = combine(totals[at], part.columns[column])
    return totals


def replies(
    sender: int, parts: Sequence[Part], span: range, *columns: NDArray[Any]
) -> Iterator[tuple[int, Part]]:
    """Tell the sender of each part what columns over the whole span hold for the part's ids."""
    for part in parts:
        at = part.ids - span.start
        yield part.sender, Part(sender, part.ids[:0], tuple(column[at] for column in columns))


def joined(parts: Sequence[Part], column: int = 0) -> NDArray[Any]:
    """One column of the `replies` to a block, in the order of the ids that it had `split`."""
    ordered = sorted(parts, key=lambda part: part.sender)
    return np.concatenate([part.columns[column] for part in ordered])


@dataclass(frozen=True, eq=False)
class ArticleBlock:
    """Some published articles, and their audiences. It may have no article at all."""

    articles: Ids  # ascending, as are the users
    users: Ids  # those in the audiences. The design numbers them by their positions here.
    starts: NDArray[np.int64]
    members: Ids
    given_counts: Reals  # NaN for a hidden count, and for all if no counts were given

    @cached_property
    def design(self) -> Design:
        # Read-only arrays, as the tiled engine gives, would have every loop compiled a second time.
        starts, members = np.require(self.starts, None, "W"), np.require(self.members, None, "W")
        return Design(starts, members, len(self.users))

    def count(self, per_user: NDArray[Any]) -> NDArray[Any]:
        """The sum over each audience."""
        return np.add.reduceat(per_user[self.members], self.starts[:-1])


@dataclass(frozen=True, eq=False)
class UserBlock:
    """Users with consecutive ids. Only those who are in some published count are attacked."""

    span: range
    is_counted: Flags
    bits: Floats  # by the truth, or else NaN. No attack is given a `UserBlock`.


@dataclass(frozen=True)
class LogShape:
    """All that a task may need to know of the whole log. It counts only what is published."""

    users: int
    articles: int
    pushes: int
    user_degrees: Degrees
    article_degrees: Degrees
    blocks: int
    user_ids: int  # how many there are, with the users who are in no published count
    is_small_and_dense: bool  # as a `Design` would say, if the log fits one task

    @property
    def block_users(self) -> int:
        return ceil(self.user_ids / self.blocks)

    def user_span(self, block: int) -> range:
        return span_of(block, self.block_users, self.user_ids)


@dataclass(frozen=True)
class PushLog:
    """Who is in which published count, which is what an attacker knows beside the counts."""

    shape: LogShape
    articles: Pieces[ArticleBlock]
    user_names: Numbering
    article_names: Numbering

    def for_releases(self, per_block: Pieces[Piece]) -> Pieces[Piece]:
        """Pieces of the blocks, as an input to work on the keys of `Releases`."""
        return per_block.shared() if self.shape.blocks == 1 else per_block


@dataclass(frozen=True)
class Users:
    """The users' side of the log, which holds the truth."""

    blocks: Pieces[UserBlock]
    memberships: Mail  # for each user block, the users of it that each article block has
    totals: Counter[str]  # of all blocks; `ones` and `zeros` are among the counted users

    @property
    def scored(self) -> int:
        """How many of the counted users the truth has."""
        return self.totals["ones"] + self.totals["zeros"]


@dataclass(frozen=True)
class Offenders:
    """The users or articles of one block that have some fault."""

    count: int
    examples: list[tuple[int, str]]  # the first few ids, each with what to say after its name

    @classmethod
    def of(cls, ids: NDArray[Any], remarks: Iterator[str] | None = None) -> Offenders:
        first = ids[:SHOWN_EXAMPLES].tolist()
        return cls(len(ids), [(each, next(remarks) if remarks else "") for each in first])


def refuse(
    engine: Engine, names: Numbering, found: Sequence[Offenders], problem: str, remedy: str
) -> None:
    """Refuse the input if any block has offenders. `problem` completes the sentence "some ..."."""
    remarks = dict(sorted(example for each in found for example in each.examples)[:SHOWN_EXAMPLES])
    if not remarks:
        return

    def look_up(parts: list[pa.Table]) -> list[str]:
        rows = pa.concat_tables(parts).sort_by("id")
        rows = rows.filter(np.isin(rows["id"].to_numpy(), list(remarks)))
        return [name + remarks[at] for name, at in zip(*rows.to_pydict().values(), strict=True)]

    answers = engine.ask(look_up, send_names(engine, names, PUSHES_PER_BLOCK))
    shown = quoted([text for texts in answers for text in texts])
    count = sum(each.count for each in found)
    raise InputError(f"some {problem} ({count:,}), such as {shown}. {remedy}")


def read_log(
    engine: Engine, tables: Sequence[SavedTable], settings: RecoverSettings
) -> tuple[PushLog, Users]:
    """Read the pushes and any counts and truth. With counts, keep only articles that have one."""
    rows = {table.name: table.count for table in tables}
    batches = engine.map(lambda batch: code_names(batch.name, batch.table, _NAME_COLUMNS), tables)
    user_names, article_names = (number_names(engine, batches, kind) for kind in _NAME_COLUMNS)
    names = user_names, article_names
    # How many pushes are distinct and published is known only once they lie in blocks.
    blocks = _blocks_for(rows["pushes"], settings)
    log, users = _cut(engine, batches, *names, blocks, "counts" in rows)
    if (needed := _blocks_needed(log.shape, settings)) != blocks:
        engine.drop(log.articles, users.blocks, users.memberships)
        log, users = _cut(engine, batches, *names, needed, "counts" in rows)
    engine.drop(batches, user_names.replies, article_names.replies)

    both, lacking = zip(*(answer.offenders for answer in users.blocks.answers), strict=True)
    remedy = "Keep one value for each user."
    refuse(engine, user_names, both, "users of the truth have both values", remedy)
    check_ids = _CHECK_IDS.format("user")
    if "counts" not in rows:
        remedy = f"The counts cannot be simulated without their values. {check_ids}"
        refuse(engine, user_names, lacking, "users of the pushes are not in the truth", remedy)
    elif "truth" in rows and not users.scored:
        raise InputError(f"no user of the truth is in the pushes. {check_ids}")
    return log, users


def _blocks_for(pushes: int, settings: RecoverSettings) -> int:
    if pushes <= MAX_TASK_PUSHES and not settings.wants_blocks:
        return 1
    return max(2, ceil(pushes / PUSHES_PER_BLOCK))


def _blocks_needed(shape: LogShape, settings: RecoverSettings) -> int:
    if shape.pushes > MAX_TASK_PUSHES and settings.needs_one_task:
        raise InputError(
            f"{shape.pushes:,} pushes are past one task's limit of {MAX_TASK_PUSHES:,}, and "
            "--decoder box and --engine task work only in one task. Use --decoder bayes or bounds, "
            "with --engine auto."
        )
    if shape.is_small_and_dense:
        return 1  # on either engine, since in blocks `bayes` would be a weaker attack
    return _blocks_for(shape.pushes, settings)


@dataclass(frozen=True)
class _BlockReport:
    """What a block of articles or of users tells the driver when it is made."""

    totals: Counter[str]
    degrees: Counter[int]  # how many of its articles or users have each degree
    offenders: tuple[Offenders, Offenders]
    twins: frozenset[int] = frozenset()  # hashes of its groups of twins, until they are too many


def _cut(
    engine: Engine,
    batches: Pieces[CodedBatch],
    user_names: Numbering,
    article_names: Numbering,
    blocks: int,
    has_counts: bool,
) -> tuple[PushLog, Users]:
    user_ids, article_ids = user_names.count, article_names.count
    block_users = ceil(user_ids / blocks)
    route = partial(_route_batch, blocks, block_users)
    mail = engine.send(route, batches, user_names.replies, article_names.replies)
    gather = partial(_article_block, blocks, article_ids, has_counts)
    articles = engine.map(gather, numbers(blocks), mail)
    repeated, unknown = zip(*(answer.offenders for answer in articles.answers), strict=True)
    remedy = "Keep one count for each article."
    refuse(engine, article_names, repeated, "articles have more than one count", remedy)
    remedy = _CHECK_IDS.format("article")
    refuse(engine, article_names, unknown, "counts are for articles that the pushes lack", remedy)

    def tell_users(key: int, block: ArticleBlock) -> Iterator[tuple[int, Part]]:
        degrees = np.bincount(block.members).astype(np.int32)
        hashes = block.design.user_hashes(block.articles)
        return split(key, block.users, block_users, degrees, hashes)

    memberships = engine.send(tell_users, numbers(blocks), articles)
    gather_users = partial(_user_block, block_users, user_ids)
    users = engine.map(gather_users, numbers(blocks), memberships, mail)
    engine.drop(mail)
    totals = sum((each.totals for each in (*articles.answers, *users.answers)), Counter[str]())
    user_degrees, article_degrees = (
        Degrees.of_nodes(sum((answer.degrees for answer in side.answers), Counter[int]()))
        for side in (users, articles)
    )
    sizes = totals["users"], totals["articles"], totals["pushes"]
    overlaps = totals["pushes"] * float(user_degrees.shares @ (user_degrees.degrees - 1))
    is_small_and_dense = (
        totals["pushes"] <= MAX_TASK_PUSHES
        and is_dense(totals["articles"], round(overlaps))
        and is_small(len({twin for each in users.answers for twin in each.twins}), sizes[1])
    )
    shape = LogShape(*sizes, user_degrees, article_degrees, blocks, user_ids, is_small_and_dense)
    return PushLog(shape, articles, user_names, article_names), Users(users, memberships, totals)


def _route_batch(
    blocks: int,
    block_users: int,
    batch: CodedBatch,
    users: list[pa.Table],
    articles: list[pa.Table],
) -> Iterator[tuple[int, tuple[str, pa.Table]]]:
    """Put ids in place of a batch's names, and mail its rows to their blocks."""
    columns = {name: batch.table[name].to_numpy() for name in batch.table.column_names}
    for name, answers in (("user", users), ("article", articles)):
        if name in columns:
            columns[name] = ids_of(answers)[columns[name]]
    keys = columns["article"] % blocks if "article" in columns else columns["user"] // block_users
    return ((key, (batch.name, rows)) for key, rows in scatter(keys, pa.table(columns)))


def _column(mail: list[tuple[str, pa.Table]], table: str, column: str) -> NDArray[Any]:
    arrays = [rows[column].to_numpy() for name, rows in mail if name == table]
    return np.concatenate([np.zeros(0, np.int32), *arrays])


def _article_block(
    blocks: int, article_ids: int, has_counts: bool, key: int, mail: list[tuple[str, pa.Table]]
) -> PieceAndAnswer[ArticleBlock]:
    ids = np.arange(key, article_ids, blocks, dtype=np.int32)
    pushed, counted = (_column(mail, name, "article") // blocks for name in ("pushes", "counts"))
    push_rows, count_rows = (np.bincount(each, minlength=len(ids)) for each in (pushed, counted))
    given_counts = np.full(len(ids), np.nan)
    given_counts[counted] = _column(mail, "counts", "count")

    is_published = (push_rows > 0) & ((count_rows > 0) | (not has_counts))
    is_kept = is_published[pushed]
    users, members = np.unique(_column(mail, "pushes", "user")[is_kept], return_inverse=True)
    positions = (np.cumsum(is_published) - 1)[pushed[is_kept]]
    design = Design.of_pushes(positions, members, (int(is_published.sum()), len(users)))
    totals = Counter(
        articles=design.articles,
        pushes=len(design.members),
        repeated_pushes=len(members) - len(design.members),
        articles_without_count=len(ids) - design.articles,
    )
    offenders = Offenders.of(ids[count_rows > 1]), Offenders.of(ids[push_rows == 0])
    block = ArticleBlock(
        ids[is_published], users, design.starts, design.members, given_counts[is_published]
    )
    return PieceAndAnswer(block, _BlockReport(totals, _histogram(design.sizes), offenders))


def _user_block(
    block_users: int,
    user_ids: int,
    key: int,
    memberships: list[Part],
    mail: list[tuple[str, pa.Table]],
) -> PieceAndAnswer[UserBlock]:
    span = span_of(key, block_users, user_ids)
    degrees = gathered(memberships, 0, span).astype(int)
    at, values = _column(mail, "truth", "user") - span.start, _column(mail, "truth", "value")
    is_zero, is_one = (np.bincount(at[values == bit], minlength=len(span)) > 0 for bit in (0, 1))
    is_counted, is_known = degrees > 0, is_zero | is_one
    totals = Counter(
        users=int(is_counted.sum()),
        ones=int((is_counted & is_one).sum()),
        zeros=int((is_counted & is_zero).sum()),
        users_without_pushes=int((is_known & ~is_counted).sum()),
    )
    both, lacking = (
        Offenders.of(span.start + np.flatnonzero(has_fault))
        for has_fault in (is_zero & is_one, is_counted & ~is_known)
    )
    block = UserBlock(span, is_counted, np.where(is_known, is_one, np.nan).astype(np.float32))
    hashes = np.zeros(len(span), np.uint64)
    for part in memberships:
        hashes[part.ids - span.start] += part.columns[1]
    twins = frozenset(np.unique(hashes[is_counted])[: MAX_DENSE_USERS + 1].tolist())
    return PieceAndAnswer(block, _BlockReport(totals, _histogram(degrees), (both, lacking), twins))


def _histogram(degrees: NDArray[Any]) -> Counter[int]:
    distinct, counts = np.unique(degrees, return_counts=True)
    return Counter(dict(zip(distinct.tolist(), counts.tolist(), strict=True)))
