"""Choosing which levels to audit, so that few audits find the most useful one that passes."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence
from functools import cache
from math import sqrt

from leakgauge.attributes.defend.remedies import REMEDIES
from leakgauge.attributes.defend.settings import Choice
from leakgauge.attributes.defend.trials import UNDEFENDED, RemedyTrials
from leakgauge.errors import InputError
from leakgauge.levels import Level, passing

MIN_TRAINING_USERS = 20  # that a level must leave, unless the user names its share
CLIFF = 0.6  # the share of the last size's use that is left after a steep fall
TOO_LITTLE_USE = "no level that could pass is of enough use"
NOT_THE_EARLIER = "its release could be joined with an earlier one under another remedy"

Audit = Callable[[float], Level]


def search(trials: RemedyTrials, earlier: Collection[str] = ()) -> dict[str, str]:
    """Fill the trials' `levels`. Returns the reason for each remedy that was skipped.

    The default search keeps to any `earlier` kinds of remedy, under which the graph was written.
    Releases under two remedies could be joined, and no audit has looked at that.
    """
    settings, limit, skipped = trials.settings, trials.settings.max_risk, {}
    usable = [
        choice
        for choice in settings.remedies
        if choice.folder or all(trials.sizes[table] for table in REMEDIES[choice.kind].tables)
    ]
    if settings.defense and (useless := set(settings.remedies) - set(usable)):
        kind = min(choice.kind for choice in useless)
        raise InputError(f"the defense {kind} changes a table that this graph lacks")
    undefended = trials.run(UNDEFENDED)
    for choice in usable:

        def run(level: float, kind: str = choice.kind) -> Level:
            return trials.run(Choice(kind, level))

        if choice.level is not None:
            trials.run(choice)
        elif limit is None:
            for level in _levels(trials, choice.kind):
                run(level)
        elif trials.passes(undefended):
            continue
        elif earlier and not settings.defense and choice.kind not in earlier:
            skipped[choice.kind] = NOT_THE_EARLIER
        elif not REMEDIES[choice.kind].takes_share:
            search_sizes(run, _levels(trials, choice.kind), undefended, limit)
        elif settings.defense:
            search_shares(run, _levels(trials, choice.kind), undefended, limit)
        elif isinstance(shares := _competing_shares(trials, choice.kind, limit), str):
            skipped[choice.kind] = shares
        else:
            search_shares(run, shares, undefended, limit)
    return skipped


def _levels(trials: RemedyTrials, kind: str) -> Sequence[float]:
    remedy, limit = REMEDIES[kind], trials.settings.max_risk
    levels = remedy.default_levels if limit is None else remedy.search_levels
    if "disclosures" in remedy.tables:
        users = min(max(each.split.training.users for each in p.rounds) for p in trials.judge.plans)
        return [share for share in levels if share <= 1 - MIN_TRAINING_USERS / users]
    if remedy.takes_share:
        return levels
    # Whoever traces a user to their group has a chance of one in its size.
    sizes = [size for size in levels if limit is None or size * limit > 1] or [levels[-1]]
    return sizes[: 1 + bisect_left(sizes, trials.original.graph.links.shape.users / 2)]


def search_sizes(run: Audit, sizes: Sequence[float], undefended: Level, limit: float) -> None:
    """Try ever larger groups, until one passes or nothing of use is left.

    What a group gives away falls at best with the root of its size, so some sizes are passed over.
    Where the use falls steeply from one size to the next, one between them is tried too.
    """
    least, before = 0.0, None
    for size in sizes:
        if size < min(least, sizes[-1]):
            continue
        level = run(size)
        has_passed, use = bool(passing([level], limit)), level.utility
        if before and before.utility and use and use.score < CLIFF * before.utility.score:
            run(round(sqrt(before.level * size)))
        if has_passed or (use and use.is_useless) or not undefended.trusted:
            return
        inferred = [risk.low for risk in level.attribute_risks.values() if risk]
        least, before = size * (max(inferred, default=0) / max(limit, 1e-9)) ** 2, level


def search_shares(run: Audit, shares: Sequence[float], undefended: Level, limit: float) -> None:
    """Find the lightest of a remedy's ascending shares that passes.

    The strongest is tried first, and the search bisects only if that passes. It assumes that a
    stronger level leaks no more, so chance can make it miss a lighter one.
    """
    for top in reversed(range(len(shares))):
        if passing([level := run(shares[top])], limit):
            bisect_left(shares[:top], True, key=lambda share: bool(passing([run(share)], limit)))
            return
        # A level that was refused or did not converge says nothing of the lighter ones.
        if level.trusted or not undefended.trusted:
            return


def _competing_shares(trials: RemedyTrials, kind: str, limit: float) -> Sequence[float] | str:
    """Those that hide users well enough, and are of more use than any passing level; or why not."""
    passed = [level.utility for level in passing([*trials.levels.values()], limit)]
    best = max((each.score for each in passed if not each.is_useless), default=-1)

    @cache
    def hides_users(share: float) -> bool:
        found = None if trials.settings.keep_ids else trials.reidentified(Choice(kind, share))
        return found is None or found.high <= limit

    @cache
    def is_worse(share: float) -> bool:
        utility = trials.utility(Choice(kind, share))
        return utility.is_useless or utility.score <= best

    if not (shares := _levels(trials, kind)):
        return "it would leave too few users to learn from"
    if not hides_users(shares[-1]):
        return "too many users are found even at its strongest"
    first, last = 0, len(shares) - 1  # the lightest share that hides users lies between these
    while first < last:
        if hides_users(shares[middle := (first + last) // 2]):
            last = middle
        elif is_worse(shares[middle]):
            return TOO_LITTLE_USE
        else:
            first = middle + 1
    if is_worse(shares[first]):
        return TOO_LITTLE_USE
    return shares[first : bisect_left(shares, True, lo=first + 1, key=is_worse)]
