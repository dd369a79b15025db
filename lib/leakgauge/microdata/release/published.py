"""A published table by itself: its classes, and what they show to someone who knows the cells.

That is the whole audit of a table that is its own release. Of any other release, it covers what
the original cannot tell: its whole traces and households, and its columns without a role.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import pyarrow as pa

from leakgauge.engines.engine import Engine
from leakgauge.engines.tables import by_keys, join, parts_for, row_hashes, summed
from leakgauge.microdata.cells import TidyTable, is_known, joined_ids, with_cells
from leakgauge.microdata.headings import column_name, column_names, is_among
from leakgauge.microdata.reidentify.audit import Reidentification, measure
from leakgauge.microdata.reidentify.settings import KeySettings
from leakgauge.microdata.release.attacks import Attack, Attacker
from leakgauge.microdata.release.evidence import Release
from leakgauge.microdata.release.giveaways import unpublished_groups
from leakgauge.microdata.release.inputs import draw_from, within
from leakgauge.microdata.release.people import as_texts
from leakgauge.microdata.release.roles import ReleasedFile
from leakgauge.microdata.release.singling import SingledOut
from leakgauge.microdata.release.ties import group_codes, ties_groups

MAX_TIED_ALONE = 0.05  # of the people; a secret's chance repeats may make so many stand out
ALL_KNOWN = "\0all that is known"  # the heading of a column that we add


@dataclass(frozen=True)
class Published:
    """A table that is published, and the figures of its own classes if it has any key."""

    name: str  # what messages call it
    table: TidyTable
    figures: Reidentification | None
    is_earlier: bool = False  # it was made of another version of the table, and is out already


def settings_for(table: TidyTable, settings: KeySettings, keys: Sequence[str] = ()) -> KeySettings:
    """The roles of the columns that a table has, for `measure`. It must have a key."""
    household = table.has(settings.household)
    return KeySettings(
        table=settings.table,
        keys=keys or table.has(settings.keys),
        sensitive=() if keys else table.has(settings.sensitive),
        id=next(iter(table.has([settings.id])), None),
        weights=next(iter(table.has([settings.weights])), None),
        household=household if len(household) == len(settings.household) else (),
        drop=settings.drop,
    )


def measured(engine: Engine, name: str, table: TidyTable, settings: KeySettings) -> Published:
    if not table.has(settings.keys):
        return Published(name, table, None)
    return Published(
        name, table, measure(engine, table, settings_for(table, settings), parts_for(table.rows))[0]
    )


def attack_own_classes(
    engine: Engine, attacker: Attacker, release: ReleasedFile
) -> Iterator[Attack]:
    """By the keys, and then by those and the columns without a role."""
    table, roles, settings = release.table, release.roles, attacker.original.settings
    if release.figures:
        yield from _by_columns(within(engine, "keys"), attacker, release, release.figures, [])
        yield from _by_tying_secrets(engine, attacker, release)
    if roles.unnamed and not attacker.original.control:
        engine = within(engine, "all columns")
        with engine.stage("combine the known columns") as stage:
            combined = _with_all_known(stage, table, [*roles.keys, *roles.unnamed])
        own = settings_for(table, settings, [ALL_KNOWN])
        figures = measure(engine, combined, own, parts_for(table.rows))[0]
        yield from _by_columns(engine, attacker, release, figures, roles.unnamed)


def _by_tying_secrets(
    engine: Engine, attacker: Attacker, release: ReleasedFile
) -> Iterator[Attack]:
    """A secret that a household's or a person's rows share, such as a rent, works as an id."""
    original, table, roles = attacker.original, release.table, release.roles
    rows = original.people.rows.filter(~original.people.in_control)
    for (whose, ids), heading in product(
        unpublished_groups(original, roles).items(), roles.secrets
    ):
        name = column_name(heading)
        if original.control or not ties_groups(rows[name], group_codes(rows, ids), by_parts=False):
            continue
        tied = KeySettings(table=original.settings.table, keys=roles.keys, household=[heading])
        if whose == "person":
            tied = replace(tied, id=heading, household=())
        figures = measure(within(engine, f"{whose}, {name}"), table, tied, parts_for(table.rows))[0]
        count = (
            figures.household.people_in_unique
            if figures.household
            else figures.exposed.unique_by_all_rows
        )
        share = count / max(figures.people, original.people.in_table)
        found = SingledOut.counted(f"rows tied by {heading!r}", share)
        yield Attack(singled_out=[found], least_crowd=1 if share > MAX_TIED_ALONE else np.inf)


def _by_columns(
    engine: Engine,
    attacker: Attacker,
    release: ReleasedFile,
    figures: Reidentification,
    needs: Sequence[str],
) -> Iterator[Attack]:
    """`figures` are those of the classes by the keys and the columns that these attacks need."""
    original, roles = attacker.original, release.roles
    is_own = release.table is original.table
    # Each attack's name, the people whom it singles out, and the ids that tie their rows together.
    ways: list[tuple[str, int, list[str]]] = []
    if is_own or needs:
        ways.append(("own class", figures.exposed.unique, []))
    if roles.person and figures.people < release.table.rows:
        ways.append(("whole traces", figures.exposed.unique_by_all_rows, roles.person))
    if roles.household and figures.household:
        ways.append(("whole households", figures.household.people_in_unique, roles.household))
    # A release of some of the people exposes no more than those.
    people = figures.people if is_own else max(figures.people, original.people.in_table)
    for name, count, together in ways:
        is_trace, found = name == "whole traces", Attack()
        if is_trace or (attacker.scorings and not original.control):
            with engine.stage(f"attack by {name}") as stage:
                found = _attack_itself(
                    stage, attacker, release, [*roles.keys, *needs], together, name
                )
        yield Attack(
            singled_out=[SingledOut.counted(name, count / people)],
            tallies=found.tallies,
            least_crowd=min(
                figures.k_anonymity, (1 if count else found.least_crowd) if is_trace else np.inf
            ),
            needs=needs,
        )


def _attack_itself(
    engine: Engine,
    attacker: Attacker,
    release: Release,
    known: Sequence[str],
    together: Sequence[str],
    name: str,
) -> Attack:
    """Take a table as its own original, by single rows or by all that have one id."""
    original, table, settings = attacker.original, release.table, attacker.original.settings
    if together or table is not original.table:
        people, is_trace = release.sample, bool(together) and is_among(together[0], [settings.id])
        if together:
            table = _with_all_known(engine, table, known, together, counts_repeats=not is_trace)
            people = draw_from(engine, table, settings)
            # A household's members are told apart by their own cells as well.
            known = [ALL_KNOWN] if is_trace else [ALL_KNOWN, *known]
        original = replace(original, table=table, control=None, people=people)
        attacker, release = Attacker.of(original, people.rows), original.release_of(engine, table)
    return attacker.fitting_rows(engine, release, known, name)


def _with_all_known(
    engine: Engine,
    table: TidyTable,
    known: Sequence[str],
    together: Sequence[str] = (),
    counts_repeats: bool = False,
) -> TidyTable:
    """The table with a column ALL_KNOWN, which is equal where the `known` cells are.

    With the ids in `together`, it stands for the known cells of all the rows that have one id.
    """
    names, ids, column = column_names(known), column_names(together), column_name(ALL_KNOWN)
    parts = parts_for(table.rows)

    def with_hashes(batch: pa.Table) -> pa.Table:
        hashes = pa.array(row_hashes(as_texts(batch, names), names))
        if not ids:
            return with_cells(batch, {column: hashes.cast(pa.string())})
        own = joined_ids(batch, ids)
        return with_cells(batch, {"unit": own, "hash": hashes}).filter(is_known(own))

    def of_units(mail: list[pa.Table]) -> pa.Table:
        rows = pa.concat_tables(mail) if counts_repeats else summed(mail, ["unit", "hash"])
        sums = summed([rows], ["unit"], "hash")
        return pa.table({"unit": sums["unit"], column: sums["hash"].cast(pa.string())})

    batches = engine.map(with_hashes, table.batches)
    if ids:
        mail = engine.send(
            lambda rows: by_keys(rows.select(["unit", "hash"]), ["unit"], parts), batches
        )
        batches = join(engine, batches, engine.map(of_units, mail), ["unit"], parts)
    return replace(table, batches=batches, headings={**table.headings, column: ALL_KNOWN})
