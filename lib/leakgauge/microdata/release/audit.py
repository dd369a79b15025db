"""Running every attack on what is published, and turning their findings into one risk."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from leakgauge.caveats import Caveat
from leakgauge.engines.engine import Engine
from leakgauge.microdata.headings import column_name, column_names, distinct_headings, is_among
from leakgauge.microdata.release import doubts, order
from leakgauge.microdata.release.attacks import MAX_UNFITTED, Attack, Attacker
from leakgauge.microdata.release.findings import Giveaway, TableRisk, describe_pattern
from leakgauge.microdata.release.giveaways import find_giveaways
from leakgauge.microdata.release.inputs import Original, within
from leakgauge.microdata.release.joining import attack_together
from leakgauge.microdata.release.people import first_rows
from leakgauge.microdata.release.published import Published, attack_own_classes
from leakgauge.microdata.release.roles import ReleasedFile, Roles
from leakgauge.microdata.release.singling import SingledOut
from leakgauge.microdata.release.ties import find_repeating
from leakgauge.risk import VIEWS
from leakgauge.risk.assessment import Assessment, assess
from leakgauge.statistics import Estimate, strongest
from leakgauge.tables.columns import INDEX_HEADING, UNNAMED

MAX_REAL_IDS = 0.02  # the share of a release's rows whose id and keys may match by chance, at least


def audit(
    engine: Engine, original: Original, published: Sequence[Published]
) -> tuple[TableRisk, list[Attack]]:
    """The risk of publishing these tables together. The only one may be the original itself."""
    settings, is_own = original.settings, published[0].table is original.table
    with engine.stage("read the released cells") as stage:
        releases = [_opened(stage, original, each) for each in published]
        attacker = Attacker.of(original, releases[0].sample.rows)

    attacks, caveats, giveaways = list[Attack](), list[Caveat](), list[Giveaway]()
    renamed: dict[str, str] = {}
    for number, (each, release) in enumerate(zip(published, releases, strict=True), 1):
        part = within(engine, f"file {number}" if len(published) > 1 else "")
        found = list(attack_own_classes(part, attacker, release))
        if not is_own:
            with part.stage("look for each person") as stage:
                sought = list(_attack_release(stage, attacker, release))
            caveats += doubts.about_matching(original, release, sought)
            found += sought
        if each.is_earlier:  # whose classes may hold people who have left the table since
            found = [replace(attack, least_crowd=np.inf, is_earlier=True) for attack in found]
        else:
            about_headings, guessed = doubts.about_headings(original, release)
            caveats, renamed = [*caveats, *about_headings], renamed | guessed
            with part.stage("look at the other columns"):
                giveaways += find_giveaways(original, release)
        caveats += doubts.about_reading(release, settings)
        attacks += found
    unnamed = distinct_headings([heading for each in releases for heading in each.roles.unnamed])
    if len(published) > 1:
        everything = [heading for each in releases for heading in each.roles.all]
        shared = [heading for heading in unnamed if column_name(heading) in original.values]
        with engine.stage("join the files") as stage:
            for needs in [[], shared] if shared else [[]]:
                known = [*settings.keys, *needs]
                joined = attack_together(stage, attacker, releases, known, everything)
                attacks += [replace(attack, needs=needs) for attack in joined]
        caveats += doubts.about_chains(releases, everything)
    repeating = find_repeating(original)
    caveats += doubts.about_original(attacker, attacks, repeating)

    @cache
    def judged(chosen: tuple[Attack, ...], baseline: str = settings.baseline) -> _Judged:
        return _Judged.of(chosen, baseline)

    named = tuple(attack for attack in attacks if not attack.needs)
    separate = tuple(attack for attack in named if not attack.is_joined)
    baselines = next((attack.tallies for attack in named if any(attack.tallies.values())), ())
    with engine.stage("judge the attacks"):
        worst = judged(tuple(attacks))
        risk = TableRisk(
            risk=worst.risk,
            risks={"singled_out": worst.singled_out.risk}
            | (worst.secrets.risks if settings.sensitive else {}),
            headline=worst.secrets.headline if worst.is_about_secrets else None,
            groups=worst.secrets.groups,
            singled_out=worst.singled_out,
            smallest_crowd=_least_crowd(attacks),
            named_risk=judged(named).risk,
            named_crowd=_least_crowd(named),
            separate_risk=judged(separate).risk,
            separate_crowd=_least_crowd(separate),
            secret_risk=judged(
                tuple(each for each in separate if not each.is_earlier)
            ).secrets.risk,
            baseline_risks={baseline: judged(named, baseline).risk for baseline in baselines},
            pattern=describe_pattern(original, attacker.scorings),
            unnamed_columns=list(
                distinct_headings([*unnamed, *(need for each in attacks for need in each.needs)])
            ),
            renamed_columns=renamed,
            giveaways=list(dict.fromkeys(giveaways)),
            repeating_column=repeating.column if repeating and not repeating.part else None,
            scored_rows=int(np.sum(~original.people.in_control)),
            caveats=caveats,
        )
    return risk, attacks


def _opened(engine: Engine, original: Original, published: Published) -> ReleasedFile:
    table, is_own = published.table, published.table is original.table
    release = original.release_of(engine, table)
    roles = (Roles.of_earlier if published.is_earlier else Roles.of)(table, original.settings)
    head = original.head if is_own else first_rows(engine, table)

    def is_row_number(heading: str) -> bool:
        """It tells no more than the order of the rows, which is attacked by itself."""
        is_nameless = any(form.fullmatch(heading) for form in (UNNAMED, INDEX_HEADING))
        is_new = is_nameless or not original.table.has([heading])
        return not is_own and is_new and order.counts_rows(head[column_name(heading)])

    roles = replace(roles, unnamed=[each for each in roles.unnamed if not is_row_number(each)])
    return ReleasedFile(
        table, release.values, release.sample, published.name, roles, head, published.figures
    )


def _attack_release(engine: Engine, attacker: Attacker, release: ReleasedFile) -> Iterator[Attack]:
    """The attacks on a table that is not the original. The first is that by the keys."""
    original, settings = attacker.original, attacker.original.settings
    roles, figures = release.roles, release.figures

    def shared(headings: Sequence[str]) -> list[str]:
        return [heading for heading in headings if column_name(heading) in release.values]

    yield from attacker.against(engine, release, settings.keys)
    if needs := shared(roles.unnamed):
        found = attacker.against(engine, release, [*settings.keys, *needs])
        yield from (replace(attack, needs=needs) for attack in found)
    if original.control and (copied := shared([*roles.keys, *roles.secrets, *roles.kept, *needs])):
        yield attacker.copies(engine, release, copied)
    ordered = [name for name in column_names(shared(roles.keys)) if release.values[name].is_ordered]
    has_own_labels = figures and figures.unique_rows > MAX_UNFITTED * figures.rows
    if has_own_labels and not all(
        release.values[name].are_exact(release.sample.rows[name]) for name in ordered
    ):
        middles = {
            name: replace(release.values[name], by_middles=True)
            for name in column_names(shared(roles.keys))
        }
        by_middles = replace(release, values={**release.values, **middles})
        yield attacker.nearest_rows(engine, by_middles, settings.keys, "middles of ranges")
    if shared(roles.person) and not is_among(settings.id, settings.keep):
        # Ids that were not replaced are known. A new one may equal an old one, with its keys by
        # chance.
        by_id = replace(attacker, scorings=()).fitting_rows(
            engine, release, [*roles.keys, *roles.person], "real ids"
        )
        by_chance = min(0.5, MAX_REAL_IDS + 3 / (figures.classes if figures else 1))
        if by_id.matched_rows > by_chance:
            yield replace(by_id, needs=roles.person)


def _least_crowd(attacks: Sequence[Attack]) -> int | None:
    least = min((attack.least_crowd for attack in attacks), default=np.inf)
    return None if np.isinf(least) else int(least + 1e-6)


@dataclass(frozen=True)
class _Judged:
    singled_out: SingledOut
    secrets: Assessment

    @classmethod
    def of(cls, attacks: Sequence[Attack], baseline: str) -> _Judged:
        nobody = SingledOut.counted("", 0)
        found = [each for attack in attacks for each in attack.singled_out] or [nobody]
        best = max(found, key=lambda each: (each.risk.low, each.risk.estimate))
        risk = replace(best.risk, high=max(each.risk.high for each in found))
        tallies = [each for attack in attacks for each in attack.tallies.get(baseline, ())]
        # A strong pattern is wrong about few people, so a few lucky guesses would look like a leak.
        secrets = assess(tallies, VIEWS, must_cover_average=baseline == "common")
        return cls(replace(best, risk=risk), secrets)

    @property
    def is_about_secrets(self) -> bool:
        risk = self.secrets.risk
        return risk is not None and risk.estimate > self.singled_out.risk.estimate

    @property
    def risk(self) -> Estimate:
        return strongest([self.singled_out.risk, *filter(None, [self.secrets.risk])])
