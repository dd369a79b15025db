"""The options of `defend`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from leakgauge.attributes.defend.remedies import REMEDIES
from leakgauge.attributes.settings import InferSettings
from leakgauge.errors import InputError, require
from leakgauge.graph.published import PublishedColumn
from leakgauge.graph.settings import KnownLinksSettings
from leakgauge.levels import MAX_LEVELS, Spec, parse_specs, spec_text, split_specs
from leakgauge.options import Spaced, Switch, Text, fixed, option
from leakgauge.settings import LedgerSettings

GIVEN = "given"


class Choice(NamedTuple):
    """A remedy, and its level unless the job is to choose. For `GIVEN`, the level is a folder."""

    kind: str
    level: float | None = 0.0
    folder: str = ""

    @property
    def spec(self) -> str:
        return spec_text(self.kind, self.folder or self.level or 0)


class DefendSettings(InferSettings, KnownLinksSettings, LedgerSettings):
    """Try remedies on a graph, and find the most useful one that is enough.

    A release has pseudonyms and shuffled rows, and lacks the audited attribute. The verdict is that
    of the best remedy under --max-risk, and not of the graph as it is.
    """

    job = "defend"
    example = "--graph store --attribute city --max-risk 0.2 --write-tables --out release"

    defense: Sequence[str] = option(
        f"Of {', '.join(REMEDIES)}, with levels as in blend:6 or decoys:50%,200%; or given:FOLDER, "
        "for a copy that you defended. By default, all that can compete. Without a level, it "
        "searches for the least that passes --max-risk, or tries a few.",
        Spaced(Text("SPEC")),
        default=(),
    )
    write_tables: bool = option(
        "Write the most useful release that passes, and audit it as written.",
        Switch(),
        default=False,
    )
    keep_ids: bool = option(
        "Your users are public anyway: keep their ids, and attack those too.",
        Switch(),
        default=False,
    )
    explain: Sequence[str] = fixed(default=())

    def check(self) -> None:
        super().check()
        hides_disclosures = any(_hides_disclosures(each.kind) for each in self.remedies)
        replaces_ids = bool({"ids", "graph.ids"} & {name.casefold() for name in self.withheld})
        require(
            {
                "--write-tables writes only what passes, so it needs --max-risk": (
                    not self.write_tables or self.max_risk is not None
                ),
                "--write-tables writes about persons, which --summary-only rules out": not (
                    self.write_tables and self.summary_only
                ),
                "a release under pseudonyms lacks the audited attribute anyway, so hiding "
                "disclosures is a remedy only with --keep-ids": self.keep_ids
                or not hides_disclosures,
                "--keep-ids publishes the ids, so leave them out of --withheld": not (
                    self.keep_ids and replaces_ids
                ),
            }
        )

    def publishes(self, column: PublishedColumn, directed: bool) -> bool:
        """A release has the rows of edges and behaviors, and of attributes only their values."""
        if column.holds in ("ids", "direction"):
            return column.is_kept and (self.keep_ids if column.holds == "ids" else directed)
        is_on_links = column.table in ("edges", "behaviors")
        return column.is_kept and is_on_links and column.holds not in ("order", "loops")

    def named_folders(self) -> dict[str, list[str]]:
        folders = [each.folder for each in self.remedies if each.folder]
        return {"defense": folders} if folders else {}

    @property
    def remedies(self) -> list[Choice]:
        if not self.defense:
            kinds = (kind for kind in REMEDIES if self.keep_ids or not _hides_disclosures(kind))
            return [Choice(kind, None) for kind in kinds]
        chosen: list[Choice] = []
        for text in self.defense:
            # A folder's name may hold anything, so it is the rest of its text.
            others, *folder = re.split(rf"(?:^|[,\s]+){GIVEN}(?::|$)", text, maxsplit=1, flags=re.I)
            for each in split_specs([others]) if others or not folder else ():
                if each.lower() in REMEDIES:
                    chosen.append(Choice(each.lower(), None))
                else:
                    specs = parse_specs([each], ("none", *REMEDIES, GIVEN))
                    chosen += [
                        _checked(spec) for spec in specs if spec.level or spec.kind == "blend"
                    ]
            if folder == [""]:
                raise InputError("the defense given takes a folder, as in given:defended")
            chosen += [Choice(GIVEN, folder=each) for each in folder]
        if len(chosen) > MAX_LEVELS:
            raise InputError(f"the defenses have more levels than the limit of {MAX_LEVELS:,}")
        return list(dict.fromkeys(chosen))


def _hides_disclosures(kind: str) -> bool:
    return kind in REMEDIES and "disclosures" in REMEDIES[kind].tables


def _checked(spec: Spec) -> Choice:
    remedy, level = REMEDIES[spec.kind], spec.level / 100 if spec.is_percent else spec.level
    if not remedy.takes_share:
        if spec.is_percent or level % 1 or not 2 <= level <= remedy.max_level:
            raise InputError(
                f"the defense {spec.kind} takes the number of users in a group, from 2 to "
                f"{remedy.max_level:,.0f}"
            )
    elif level > remedy.max_level or (level == 1 and _hides_disclosures(spec.kind)):
        raise InputError(
            f"the defense {spec.kind} takes a share up to {remedy.max_level:g}, such as 0.5 or "
            "50%, and some users must still disclose"
        )
    return Choice(spec.kind, level)
