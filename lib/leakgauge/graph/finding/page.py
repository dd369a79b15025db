"""What `reidentify` finds in a graph, and its report."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from leakgauge.graph.finding.audit import AttackFigures
from leakgauge.graph.published import promise
from leakgauge.graph.settings import FindingSettings
from leakgauge.levels import Findings
from leakgauge.report import phrases
from leakgauge.report.page import Advice, AuditPage, Line, Lines, NextStep, Section, TextTable, flat
from leakgauge.sentences import counted, quoted

LINKS = {"items": "item", "friends": "friend", "together": "link"}  # that each lookup knows
MEANINGS = {
    "items": "looks for the row that has a user's known items, and trusts rare ones most",
    "friends": "does the same with known friends whose own rows have been found",
    "together": "knows as many of each: of a user's items, friends and attribute values",
    "spreading": "matches the whole graph from a few known rows, whatever --known is",
}


@dataclass(frozen=True, kw_only=True)
class GraphFindings(Findings):
    known: int
    strongest_attack: str | None
    baseline: float | None
    attacks: dict[str, AttackFigures]
    columns: Sequence[str]  # that were searched, as --withheld names them
    counts: dict[str, int]
    graph: dict[str, Any]
    engine: dict[str, Any]


def page(found: GraphFindings, settings: FindingSettings) -> AuditPage:
    return AuditPage(
        title=f"Finding users among the {counted(found.graph['users'], 'user')} of a graph",
        risk_meaning="It is the share of users whose own row is the best match of the strongest "
        "attack. A tie among several rows counts in proportion.",
        exposed=list(_exposed(found)) or [phrases.UNJUDGED],
        assumptions=list(_assumptions(found)),
        not_covered=[
            "Files that keep their ids or the order of their rows. Either can name every user.",
            "What can be learned of a user without finding their row. The job infer measures that.",
            f"An attacker who knows more than --known {found.known}. {phrases.STRONGER_ATTACKER}",
        ],
        advice=Advice(
            _if_leaking(found, settings),
            if_too_wide=NextStep(
                "The users are too few to tell whether the risk is within the limit. Treat the "
                "release as one that fails, or audit a larger part of your data."
            ),
        ),
        main=Section(
            phrases.EVIDENCE,
            [phrases.explain_attacks(found.attacks, MEANINGS)],
            list(_chart(found)),
            [_curve_table(found)],
        ),
        folded=[Section("What was read", tables=[phrases.counts_table(found.counts)])],
    )


def _exposed(found: GraphFindings) -> Iterator[str]:
    for name, attack in found.attacks.items():
        if attack.seeds:
            means = f"From the known rows of {counted(attack.seeds, 'user')}"
        elif name == "together":
            means = f"With up to {found.known} each of their items, friends and attribute values"
        else:
            means = f"With up to {counted(found.known, f'known {LINKS[name]}')}"
        text = (
            f"{means}, an attacker finds {attack.found.percent()} of "
            f"{counted(attack.users, 'user')}; {attack.sampled:,} were tried. A guess finds "
            f"1 in {attack.users:,}."
        )
        point = next((point for point in attack.curve if point.known == found.known), None)
        if point and point.found_with_as_many and point.sampled_with_as_many < attack.sampled:
            as_many = f"at least {counted(found.known, LINKS[name])}"
            text += f" Of those with {as_many}, it finds {point.found_with_as_many.percent()}."
        yield text


def _assumptions(found: GraphFindings) -> Iterator[str]:
    yield (
        "The ids are taken to be replaced by random ones, and the rows to be shuffled, or there "
        "would be nothing to find. The attacker knows that the user is in the graph."
    )
    yield (
        f"It knows {found.known} of a user's items or friends, drawn at random, and all of them if "
        "the user has fewer. It can tell which item is which, even if they are renamed."
    )
    if found.columns:
        yield (
            f"It also knows all that --withheld would call {quoted(found.columns)}, exactly as "
            "the files have it for the known rows."
        )
    if "spreading" in found.attacks:
        yield "It has found the rows of the known friends, unless other rows look just like theirs."
        yield "To spread from known rows, it has half of all friendships, with the users' names."
    elif "friends" in found.attacks:
        yield "It has found the rows of all the known friends."


def _if_leaking(found: GraphFindings, settings: FindingSettings) -> NextStep:
    risk = found.risk.estimate if found.risk else 0
    left = max((each.found_without_columns.estimate for each in found.attacks.values()), default=0)
    if found.columns and left < risk and left <= (settings.max_risk or risk / 2):
        return NextStep(
            f"By the links alone, {phrases.share(left)} are found, so the other columns give users "
            f"away. Make them coarser, or {'; '.join(map(promise, found.columns))}. To audit that:",
            "reidentify",
            {"withheld": [*settings.withheld, *found.columns]},
            "withheld",
        )
    by_links = (each for name, each in found.attacks.items() if name != "together")
    alone = max((each.found.estimate for each in by_links), default=risk)
    if alone <= (settings.max_risk or risk / 2) < risk:
        return NextStep(
            "Items and friends alone find few users, so their attributes, or other cells that are "
            "about no link, give them away. Make those coarser, or name in --withheld what you can "
            "leave out."
        )
    return NextStep(
        "New ids do not hide these users. The job defend looks for a release that does, given an "
        "--attribute to protect. Or else publish counts in place of rows."
    )


def _chart(found: GraphFindings) -> Iterator[Lines]:
    lines = [
        Line(name, [point.known for point in attack.curve], [point.found for point in attack.curve])
        for name, attack in found.attacks.items()
        if attack.curve
    ]
    if lines:
        yield Lines(
            "The more is known of a user, the more often they are found",
            "items or friends known",
            "share of users found",
            [*lines, flat("guessing", lines, found.baseline or 0)],
            log_x=True,
            whole_scale=True,
        )


def _curve_table(found: GraphFindings) -> TextTable:
    rows = [
        [
            name,
            f"{point.known:,}",
            point.found.percent(),
            point.found_with_as_many.percent() if point.found_with_as_many else "-",
            phrases.share(attack.baseline),
        ]
        for name, attack in found.attacks.items()
        for point in attack.curve
    ]
    header = ["attack", "known", "found", "of users with as many", "guessing"]
    return TextTable("Users found, with 95% intervals", header, rows, printed=True)
