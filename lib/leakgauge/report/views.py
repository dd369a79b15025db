"""The three views of the risk in words, and whom an attack exposes in each."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping

from leakgauge.report.page import Bars, TextTable
from leakgauge.report.phrases import exactly
from leakgauge.risk import VIEWS
from leakgauge.risk.assessment import Group
from leakgauge.sentences import counted
from leakgauge.statistics import Estimate

RISK_MEANING = "A risk of 0 is no better than guessing, and 1 is always right."
ABOUT = {
    "average": "everyone",
    "value": "the holders of one value",
    "surest": "the surest guesses",
}
QUESTIONS = {
    "average": "Is the best guess right more often than a blind one?",
    "value": "Can the holders of some value be told from everyone else?",
    "surest": "How right is the attacker about those it is surest of?",
}


def about(people: int) -> str:
    """Two digits are all that a sample supports."""
    rounded = int(float(f"{people:.2g}"))
    return f"about {counted(rounded, 'person', 'people')}"


def exposure(group: Group, risk: Estimate, secret: str, people: str = "people") -> str:
    """What the worst attack does, and to how many. `secret` names what it is after."""
    is_clear = risk.low > 0
    opening = "An attacker" if is_clear else "No attack clearly beats guessing. The best one"
    # Without a clear leak, those who are guessed right are right by chance, and not exposed.
    how_many = f" ({about(group.people)})" if is_clear else ""
    right, baseline = f"{group.right:.1%}", f"{group.baseline:.1%}"
    if group.view == "value":
        value = repr(group.value) if group.is_one_value else group.value
        name = secret.removeprefix("the ")
        return (
            f"{opening} finds {right} of the {people} whose {name} is {value}{how_many}, and "
            f"wrongly flags {baseline} of the others."
        )
    guess = (
        f"gets {secret} right"
        if group.is_one_value
        else f"tells whether {secret} is above or below some level"
    )
    if group.share:
        return (
            f"{opening} picks the {group.share:.0%} of {people} it is surest of, and {guess} for "
            f"{right} of them{how_many}. Guessing would be right for {baseline} of them."
        )
    return (
        f"{opening} {guess} for {right} of all {people}{how_many}. Guessing would be right for "
        f"{baseline}."
    )


def overall(groups: Mapping[str, Group], risks: Mapping[str, Estimate | None]) -> Iterator[str]:
    """The leak about everyone, to stand beside a headline that is about only some people."""
    if (risk := risks.get("average")) and risk.low > 0:
        group = groups["average"]
        yield (
            f"Over everyone, an attacker is right for {group.right:.1%}, "
            f"and guessing for {group.baseline:.1%}."
        )


def left_out_by_choice(chosen: Collection[str]) -> Iterator[str]:
    if unjudged := [view for view in VIEWS if view not in chosen]:
        yield f"The risk for {named(unjudged)} was not judged, because --risk leaves that out."


def named(views: Collection[str]) -> str:
    return " and ".join(f"{ABOUT[view]} ({view})" for view in views)


def views_chart(risks: Mapping[str, Estimate | None], limit: float | None, title: str) -> Bars:
    caption = (
        "An average can hide a leak about a few people, so the risk is measured in several ways, "
        "called views. The verdict rests on the view that shows a leak most clearly."
    )
    known = [risk for risk in risks.values() if risk]
    if limit is not None and any(risk.low <= 0 and risk.high > limit for risk in known):
        caption += " A view about too few people can show a leak, but a pass does not cover it."
    return Bars(
        title,
        "risk (0 is guessing, 1 is always right)",
        {ABOUT[view]: risk for view, risk in risks.items() if risk},
        limit=limit,
        is_risk=True,
        caption=caption,
    )


def against_guessing_chart(groups: Mapping[str, Group], title: str) -> Bars:
    named_groups = {
        f"holders of {_whom(group)}" if view == "value" else _whom(group): group
        for view, group in groups.items()
    }
    return Bars(
        title,
        "people for whom the guess is right",
        {name: exactly(group.right) for name, group in named_groups.items()},
        beside={name: group.baseline for name, group in named_groups.items()},
        legend=("guessing", "the best attack"),
        caption="For the holders of a value, guessing flags people at random, and wrongly flags as "
        "many as the attack does.",
    )


def views_table(
    risks: Mapping[str, Estimate | None], groups: Mapping[str, Group], title: str
) -> TextTable:
    rows = [
        [view, QUESTIONS[view], _whom(groups[view]), f"{groups[view].scored:,}", str(risk)]
        if risk
        else [view, QUESTIONS[view], "could not be judged", "-", "-"]
        for view, risk in risks.items()
    ]
    header = ["view", "question", "about whom", "guesses scored", "risk (95% interval)"]
    return TextTable(title, header, rows)


def _whom(group: Group) -> str:
    if group.value is not None:
        return repr(group.value) if group.is_one_value else group.value
    return f"the surest {group.share:.0%}" if group.share else "everyone"
