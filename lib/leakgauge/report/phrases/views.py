"""The views of the risk in words."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping

from leakgauge.report.page import TextTable
from leakgauge.risk import VIEWS
from leakgauge.risk.candidates import Group
from leakgauge.statistics import Estimate

QUESTIONS = {
    "average": "Is the best guess right more often?",
    "value": "Are one value's holders told from the rest?",
    "surest": "How right are the surest guesses?",
}


def about(people: int) -> str:
    """Two digits are all that a sample supports."""
    rounded = int(float(f"{people:.2g}"))
    return f"about {rounded:,} {'person' if rounded == 1 else 'people'}"


def describe(group: Group, secret: str) -> str:
    """What the attack does, to whom. `secret` names what it is after."""
    right, baseline, people = f"{group.right:.1%}", f"{group.baseline:.1%}", about(group.people)
    if group.view == "value":
        value = repr(group.value) if group.is_one_value else group.value
        name = secret.removeprefix("the ")
        return (
            f"{group.attack} finds {right} of the users whose {name} is {value} ({people}), and "
            f"wrongly flags {baseline} of the rest"
        )
    whom = f"the {group.share:.0%} of users whom it is surest of" if group.share else "all users"
    what = secret if group.is_one_value else f"whether {secret} is above or below some level"
    return (
        f"{group.attack} tells {what} rightly for {right} of {whom} ({people}), where guessing is "
        f"right for {baseline}"
    )


def headline_sentence(group: Group, risk: Estimate, secret: str) -> str:
    if risk.low > 0:
        return f"The worst view is {group.view}: {describe(group, secret)}."
    return f"No view shows a clear leak. In the view {group.view}, {describe(group, secret)}."


def left_out_by_choice(chosen: Collection[str]) -> Iterator[str]:
    if unjudged := [view for view in VIEWS if view not in chosen]:
        yield f"The pass does not cover what --risk leaves out: {', '.join(unjudged)}."


def views_table(
    risks: Mapping[str, Estimate | None], groups: Mapping[str, Group], where: str = ""
) -> TextTable:
    rows = [
        [view, QUESTIONS[view], _whom(groups[view]), f"{groups[view].scored:,}", str(risk)]
        if risk
        else [view, QUESTIONS[view], "could not be judged", "-", "-"]
        for view, risk in risks.items()
    ]
    header = ["view", "question", "about", "scored", "risk (95% interval)"]
    return TextTable(f"The risk in each view{where}", header, rows, printed=True)


def _whom(group: Group) -> str:
    if group.value is not None:
        return repr(group.value) if group.is_one_value else group.value
    return f"the surest {group.share:.0%}" if group.share else "everyone"
