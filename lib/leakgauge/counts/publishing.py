"""Writing counts for publication, so that the same request never draws its noise twice.

Two draws of the same counts can be averaged. So a draw is first kept in the ledger, under a digest
of the request, and the result folder gets a copy. Draws for different requests can be averaged too,
so a new one is made only if it is safe together with the earlier ones. The ledger's folder `counts`
holds:

    draws/REQUEST/release/   the counts as they are published, if anything in them is random
    draws/REQUEST/N.json     written last, so a draw that was killed before it does not count
    inputs/INPUT/N.json      of each request that was written from this input: its ε, and its kind
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from math import fsum

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from leakgauge.arrays import Reals
from leakgauge.caveats import Caveat, warning
from leakgauge.counts.defenses import LEAST_EPSILON, MOST_EPSILON, Defense
from leakgauge.counts.mechanisms import MECHANISMS
from leakgauge.errors import InputError
from leakgauge.levels import Level
from leakgauge.outcome import RELEASE
from leakgauge.runs.lease import Lease
from leakgauge.runs.ledger import add_record, latest_record
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import Record
from leakgauge.sentences import counted
from leakgauge.tables.spreadsheets import write_csv

LEAKS_TOGETHER = (
    "The ledger holds earlier releases of this input, which can be combined with these counts. "
    "Together they may tell as much as the defense {}, which does not pass, so the level cannot "
    "pass either. Use an earlier release, which its own options write again, or add more noise. If "
    "they were never published, give another --ledger."
)
EMPTY = (
    "The defense leaves no count above 0, so there is nothing to publish, and the level cannot "
    "pass. Try --defense laplace, or count larger groups."
)


@dataclass(frozen=True)
class Publication:
    """Counts that are about to be published under one defense."""

    input_digest: str  # of the people's data, whatever is counted of it
    counts_digest: str  # of all that the published counts depend on, but for the defense
    # Applies the defense. Each part has columns that say what is counted, and then `count`.
    draw: Callable[[], Iterable[pa.Table]]


@dataclass(frozen=True, kw_only=True)
class Published:
    """How the written release was made."""

    spec: str
    mechanism: str
    level: float
    counts: int  # how many were written
    hidden: int  # how many of those were left blank
    certain: int  # people whom the level discloses for certain
    epsilon: float | None
    delta: float | None
    sensitivity: int | None
    scale: float | None
    epsilon_spent: float | None  # by all releases of the input that have an ε, if this has one
    other_releases: int  # of this input, that the ledger knows
    unguaranteed_releases: int  # those of the others that have no ε

    @classmethod
    def of(cls, level: Level, written: Record) -> Published:
        copied = "certain", "epsilon", "delta", "sensitivity", "scale"
        figures = {name: level.figures[name] for name in copied} | written
        return cls(spec=level.spec, mechanism=level.defense, level=level.level, **figures)

    def caveats(self) -> Iterator[Caveat]:
        if not self.other_releases:
            return
        together = (
            "Not all of them have a guarantee, so nothing limits what they give away together"
            if self.unguaranteed_releases or self.epsilon is None
            else f"Together they spend an ε of {self.epsilon_spent:.3g}"
        )
        yield warning(
            f"The ledger holds {counted(self.other_releases, 'other release')} of this input, "
            f"which this audit did not attack. {together}. Publish only one, or allow for that."
        )


def write_release(
    publication: Publication,
    defense: Defense,
    ledger: Location,
    out: Location,
    passes: Callable[[Defense], bool],
) -> Record:
    """Write the table `release` and its CSV file. Returns the further fields of `Published`.

    A new request is written only if each defense that it amounts to, together with the earlier
    ones, `passes`, and if it has a count above 0. Otherwise the record has just a `refusal`.
    """
    # The noise's scale is left out, since a later OpenDP may round it in another way.
    figures = ("sensitivity", "delta") if MECHANISMS[defense.kind].is_private else ()
    guarantee = [defense.guarantee_fields[name] for name in figures]
    request = digest_of([publication.counts_digest, str(defense), guarantee])
    folder, release = ledger / "counts", out / RELEASE
    kept, of_input = folder / "draws" / request, folder / "inputs" / publication.input_digest
    release.delete()
    with Lease(folder, waits=True) as lease:
        earlier = latest_record(of_input) or {}
        epsilons, kinds = earlier.get("epsilons", {}), earlier.get("kinds", {})
        if is_new := request not in epsilons:
            epsilons[request] = defense.guarantee_fields["epsilon"]
            kinds[request] = {"defense": defense.kind, "counts": publication.counts_digest}
            for together in _taken_together(request, epsilons, kinds):
                if not passes(together):
                    return {"refusal": LEAKS_TOGETHER.format(together)}
        if MECHANISMS[defense.kind].is_deterministic or not defense.level:
            sizes = _write_parts(publication.draw(), release)  # the ledger gets no true counts
        else:
            if (record := latest_record(kept)) is None:
                record = {"sizes": _write_parts(publication.draw(), kept / RELEASE)}
                lease.confirm()
                add_record(kept, record)
            sizes = record["sizes"]
        if is_new:
            parts = (release if release.exists() else kept / RELEASE).read_batches()
            if not any((part["count"].to_numpy() > 0).any() for part in parts):
                release.delete()
                return {"refusal": EMPTY}
            lease.confirm()
            add_record(of_input, {"epsilons": epsilons, "kinds": kinds})
    if not release.exists():
        _copy_draw(kept / RELEASE, sizes, release)
    write_csv(release, out / f"{RELEASE}.csv")
    spent = [epsilon for epsilon in epsilons.values() if epsilon is not None]
    has_epsilon = epsilons.pop(request) is not None
    return {
        **sizes,
        "epsilon_spent": round(fsum(spent), 12) if has_epsilon else None,
        "other_releases": len(epsilons),
        "unguaranteed_releases": list(epsilons.values()).count(None),
    }


def _taken_together(
    request: str, epsilons: Mapping[str, float | None], kinds: Mapping[str, Record]
) -> list[Defense]:
    """Defenses under which the request's counts tell as much as all releases of them could.

    Releases with guarantees tell no more than their summed ε allows, whichever of their noises it
    is spent on. Without a guarantee, two versions of the same counts may give the exact ones.
    """
    same = [key for key, kind in kinds.items() if kind["counts"] == kinds[request]["counts"]]
    if len(same) > 1 and any(epsilons[key] is None for key in same):
        return [Defense()]
    spent = {key: epsilon for key, epsilon in epsilons.items() if epsilon is not None}
    if request not in spent or len(spent) == 1:
        return []
    total = min(max(round(fsum(spent.values()), 6), LEAST_EPSILON), MOST_EPSILON)
    used = (kinds[key]["defense"] for key in spent if key in kinds)
    noises = {kind if MECHANISMS[kind].is_private else "gaussian" for kind in used}
    return [Defense(kind, total) for kind in sorted(noises)]


def _write_parts(parts: Iterable[pa.Table], table: Location) -> Record:
    counts = hidden = 0
    table.delete()
    for number, part in enumerate(parts):
        table.write_rows(part, number)
        counts, hidden = counts + len(part), hidden + part["count"].null_count
    return {"counts": counts, "hidden": hidden}


def _copy_draw(kept: Location, sizes: Record, release: Location) -> None:
    try:
        is_whole = _write_parts(filter(len, kept.read_batches()), release) == sizes
    except (pa.ArrowException, OSError):
        is_whole = False
    if not is_whole:
        raise InputError(
            f"the ledger's copy of this release, {kept}, is damaged. Restore it. If it was never "
            "published, delete the folder that holds it, and the counts will be drawn anew."
        )


def with_counts(part: pa.Table, counts: Reals, are_whole: bool = True) -> pa.Table:
    """A part of a release with these numbers in its column `count`. NaN is a hidden count."""
    column = pa.array(counts, mask=np.isnan(counts)).cast(pa.int64() if are_whole else pa.float64())
    return part.drop_columns("count").append_column("count", column)


def drawn_one_by_one(parts: Iterable[pa.Table], defense: Defense, rows: int) -> Iterator[pa.Table]:
    """The exact parts under a defense that treats each count by itself."""
    mechanism = defense.mechanism(rows)
    for part in parts:
        drawn = mechanism.draw_for_publication(part["count"].to_numpy())
        if defense.adds_noise:
            drawn = np.maximum(np.rint(drawn), 0)
        yield with_counts(part, drawn, mechanism.has_whole_counts or defense.adds_noise)


def digest_of(content: object) -> str:
    """Of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def digest_of_rows(part: pa.Table) -> str:
    """Of a table's cells, whatever the order of its rows."""
    return digest_of(sorted(map(json.dumps, zip(*part.to_pydict().values(), strict=True))))


def digest_of_parts(parts: Iterable[pa.Table]) -> str:
    return digest_of(list(map(digest_of_rows, parts)))


def digest_of_frame(frame: DataFrame) -> str:
    """Of a table's cells, whatever its headings and the order of its rows and columns."""
    cells = F.array_sort(F.array(*(F.col(name).cast("string") for name in frame.columns)))
    sums = frame.agg(F.count("*"), F.sum(F.xxhash64(cells).cast("decimal(38,0)")))
    return digest_of(list(map(str, sums.collect()[0])))
