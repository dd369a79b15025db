"""Latanya Sweeney's linkage attack: matching a list of known people to the table by the keys."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from leakgauge.caveats import Caveat, doubt
from leakgauge.engines.engine import Engine, PieceAndAnswer, numbers
from leakgauge.engines.tables import Tables, distinct_texts, inner_join, join, row_hashes, with_size
from leakgauge.errors import InputError
from leakgauge.microdata.cells import MISSING, TidyTable, save_rows, with_cells
from leakgauge.microdata.reidentify.classes import Classes
from leakgauge.microdata.reidentify.secrets import only_secret
from leakgauge.microdata.reidentify.settings import ReidentifySettings
from leakgauge.microdata.release.evidence import Release, gather, knowledge_of
from leakgauge.microdata.release.inputs import Loader, draw_from
from leakgauge.microdata.release.people import draw_people
from leakgauge.microdata.sums import add_up, send_sums
from leakgauge.runs.storage import Location


@dataclass(frozen=True)
class Linkage:
    """What became of the auxiliary table's people.

    A match is unique if each table has just one row with those keys.
    """

    people: int
    unique_matches: int
    ambiguous_matches: int
    unmatched: int
    secrets_disclosed: dict[str, int]  # matched people whose rows all show one secret
    journalist_risk: float | None  # the highest chance that a row is matched to the right person
    marketer_risk: float  # the mean of that chance over the table's rows

    def caveats(self) -> Iterator[Caveat]:
        if self.unmatched == self.people:
            yield doubt(
                "Nobody in the auxiliary table matches any row, which suggests a mistake, so the "
                "table cannot pass. Check that both tables write the keys alike."
            )


def in_labels_of(
    engine: Engine, table: TidyTable, classes: Classes, auxiliary: TidyTable, loader: Loader
) -> TidyTable:
    """The auxiliary table, with each person's keys as the class that fits them best has them.

    So 39 is linked to `30-39`. A table without such labels leaves it as it is.
    """
    keys, known = classes.keys, draw_people(engine, auxiliary, (), (), loader.settings.seed)
    sample = draw_from(engine, table, loader.settings)
    values = {name: loader.values_of(auxiliary, known.rows, name) for name in keys}
    values = {name: own.as_released_in(sample.rows[name]) for name, own in values.items()}

    def is_coarse(name: str) -> bool:
        labels = distinct_texts(sample.rows[name])[0]
        is_old = pc.or_(pc.is_in(labels, values[name].texts), pc.equal(labels, MISSING))
        return not np.all(np.asarray(is_old) | values[name].read(labels).is_exact)

    if not any(map(is_coarse, keys)):
        return auxiliary
    if not known.is_everyone:
        raise InputError(
            f"the table has ranges or suppressed keys, to which only {len(known):,} people of "
            "--auxiliary can be linked. Give fewer, or give the table as --released beside its "
            "original."
        )
    release = Release(table, values, sample)
    knowledge = knowledge_of(engine, known, [auxiliary], release, keys)
    best = gather(engine, release, knowledge, ()).top_class

    def best_classes(part: pa.Table) -> pa.Table:
        hashes = row_hashes(part, keys)
        return with_cells(part.select(keys), {"hash": hashes}).filter(np.isin(hashes, best))

    found = pa.concat_tables(engine.ask(best_classes, classes.tables))
    labels = found.take(pc.index_in(pa.array(best), found["hash"].combine_chunks()))
    cells = {name: pc.coalesce(labels[name], known.rows[name]) for name in keys}
    rows = with_cells(known.rows, cells)
    return replace(auxiliary, batches=engine.map(lambda _: rows, numbers(1)))


def link(
    engine: Engine,
    classes: Classes,
    rows: int,
    auxiliary: TidyTable,
    settings: ReidentifySettings,
    out: Location | None,
) -> Linkage:
    """Match the auxiliary table to the classes of so many rows, and write `links` into `out`."""
    keys, secrets = classes.keys, settings.sensitive

    def match(part: pa.Table, mail: list[pa.Table]) -> PieceAndAnswer[pa.Table]:
        known = add_up(part.select([*keys, "size"])[:0], *mail)
        matched = inner_join(known.rename_columns([*keys, "auxiliary_rows"]), part, keys)
        people, sizes = matched["auxiliary_rows"].to_numpy(), matched["size"].to_numpy()
        chances = 1 / np.maximum(people, sizes)
        disclosed = (people[np.asarray(matched[only_secret(name)].is_valid())] for name in secrets)
        counts = [int(np.sum(addends)) for addends in (chances == 1, people, *disclosed)]
        figures = float(chances.max(initial=0)), float(sizes @ chances), *counts
        return PieceAndAnswer(matched, figures)

    known = send_sums(
        engine, lambda batch: with_size(batch.select(keys)), auxiliary.batches, keys, classes.parts
    )
    matched = engine.map(match, classes.tables, known)
    if out is not None:
        linked = join(engine, auxiliary.batches, matched, keys, classes.parts)
        _save_links(engine, linked, settings, out / "links")
    highest, *sums = zip(*matched.answers, strict=True)
    expected, unique, matched_people, *disclosed = map(sum, sums)
    return Linkage(
        people=auxiliary.rows,
        unique_matches=unique,
        ambiguous_matches=matched_people - unique,
        unmatched=auxiliary.rows - matched_people,
        secrets_disclosed=dict(zip(secrets, disclosed, strict=True)),
        journalist_risk=max(highest) or None,
        marketer_risk=expected / rows,
    )


def _save_links(
    engine: Engine, linked: Tables, settings: ReidentifySettings, location: Location
) -> None:
    """Write a row for each person of the auxiliary table who matches, with any disclosed secret."""
    secrets = settings.sensitive
    ours = {"match": pa.string(), "table_rows": pa.int64(), "auxiliary_rows": pa.int64()}
    ours |= {f"disclosed_{heading}": pa.string() for heading in secrets}

    def our_cells(people: pa.Table) -> list[Any]:
        sizes = people["size"], people["auxiliary_rows"]
        kinds = np.where(np.maximum(*sizes) == 1, "unique", "ambiguous")
        return [kinds, *sizes, *(people[only_secret(heading)] for heading in secrets)]

    save_rows(engine, linked, [settings.auxiliary_id, *settings.keys], ours, our_cells, location)
