"""Signs that an audit has not looked at all that it should, so that a release cannot pass."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import permutations

import numpy as np

from leakgauge.caveats import Caveat, doubt, note
from leakgauge.engines.tables import distinct_texts, row_hashes
from leakgauge.microdata.cells import is_known
from leakgauge.microdata.headings import column_name, column_names, is_among
from leakgauge.microdata.reidentify.settings import KeySettings
from leakgauge.microdata.release.attacks import Attack, Attacker
from leakgauge.microdata.release.inputs import Original
from leakgauge.microdata.release.joining import nearly_unique
from leakgauge.microdata.release.roles import ReleasedFile
from leakgauge.microdata.release.ties import Repeating
from leakgauge.sentences import quoted, shell_option
from leakgauge.statistics import Estimate, change, clopper_pearson

MIN_MATCHED = 0.5  # of a release's rows, that must fit somebody
MAX_SHARED_WITH_CONTROL = 0.02  # of the control's people, beyond those who are alike by chance
# Some released cells are new values, as in any other sample. Past this share more than one would
# expect, the column is taken to be written in a way that cannot be read.
MAX_UNREAD = 0.02
MAX_BEYOND = 0.1  # of a column's numbers, below the table's lowest or above its highest


def about_original(
    attacker: Attacker, attacks: Sequence[Attack], repeating: Repeating | None
) -> Iterator[Caveat]:
    original = attacker.original
    judged = [scoring.secret.heading for scoring in attacker.scorings]
    for heading in original.settings.sensitive:
        if heading not in judged or _is_shared_by_all(original, column_name(heading)):
            yield doubt(
                f"Everyone has the same value of {heading!r}, or none, so no gain can be "
                "measured. Whoever knows that a person is in the table knows that value, so it "
                "cannot pass. Check the column, or move it from --sensitive to --drop."
            )
    if repeating:
        remedy = (
            "Give that part a column of its own, and name it"
            if repeating.part
            else "Name that column"
        )
        yield doubt(
            f"Rows with the same {' '.join([repr(repeating.column), repeating.part]).strip()} "
            "agree in their keys, so the table seems to have several rows for one person or "
            f"household. One of them could make up a whole class, so it cannot pass. {remedy} in "
            "--id, or in --household."
        )
    if any(attack.control_is_copied for attack in attacks):
        yield doubt(
            "The release is nearer to the people of --control than the table is, so it seems to "
            "be made from them too, and cannot pass. The control group must have had no part in "
            "making it."
        )
    if original.control and _share_in_both(original).low > MAX_SHARED_WITH_CONTROL:
        yield doubt(
            "Many people of --control are in the table too, which would hide a leak, so the "
            "release cannot pass. Give other people from the same source."
        )


def _is_shared_by_all(original: Original, name: str) -> bool:
    """Whether people have several rows, and all have some one value in one of them."""
    people, cells = original.people, original.people.rows[name]
    pairs = np.column_stack([original.values[name].places(cells), people.owners])[is_known(cells)]
    holders = np.bincount(np.unique(pairs, axis=0)[:, 0], minlength=1)
    return bool(holders.max() == people.owners.max() + 1)


def _share_in_both(original: Original) -> Estimate:
    """The control's people who have an equal in the table, beyond the table's own who have one."""
    people, settings = original.people, original.settings
    assert original.control is not None
    # Ids, row numbers and the like may have been made anew for each file.
    names = column_names([*settings.keys, *settings.sensitive])
    hashes = row_hashes(people.rows, names)
    pairs = np.unique(
        np.column_stack([hashes, people.owners.astype(np.uint64)])[~people.in_control], axis=0
    )
    ours, counts = np.unique(pairs[:, 0], return_counts=True)
    theirs = np.isin(hashes[people.in_control], ours)
    has_equal = clopper_pearson(counts[counts > 1].sum(), counts.sum())
    return change(clopper_pearson(theirs.sum(), len(theirs)), has_equal)


def about_matching(
    original: Original, release: ReleasedFile, attacks: Sequence[Attack]
) -> Iterator[Caveat]:
    name, roles = release.name, release.roles
    if original.control:
        if unknown := [each for each in roles.unnamed if column_name(each) not in release.values]:
            yield doubt(
                f"{name} has {quoted(unknown)}, which the table or the control lacks, so it cannot "
                "pass. Name such columns in --drop or --keep."
            )
    elif roles.keys and attacks[0].matched_rows < MIN_MATCHED:
        yield doubt(
            f"Only {attacks[0].matched_rows:.0%} of the rows of {name} fit anybody in the table, "
            "so it cannot pass. If it has labels of its own, give --hierarchies. If it is "
            "synthetic, or its values were changed at random, give --control."
        )


def about_headings(
    original: Original, release: ReleasedFile
) -> tuple[list[Caveat], dict[str, str]]:
    """A key or a secret that a release lacks may be there under another heading.

    Also returns each such column's likely heading, or an empty one if its cells do not tell.
    """
    settings, caveats, likely = original.settings, list[Caveat](), dict[str, str]()
    name, roles = release.name, release.roles
    new = [each for each in (*roles.unnamed, *roles.kept) if not original.table.has([each])]
    links = nearly_unique(release, column_names(roles.kept))

    def share_read(heading: str, other: str) -> float:
        values = original.values[column_name(heading)]
        labels, codes = distinct_texts(release.sample.rows[column_name(other)])
        lows, highs = (read := values.read(labels)).bounds()
        is_some = (
            (highs >= 0) & (lows <= len(values) - 1) & (highs - lows < max(1, len(values) - 1))
        )
        return float(np.mean((read.is_read & is_some)[codes]))

    for heading in (*settings.keys, *settings.sensitive):
        if column_name(heading) in release.table.headings:
            continue
        best = max(new, key=partial(share_read, heading), default=None)
        is_read = best is not None and share_read(heading, best) > MIN_MATCHED
        is_secret = heading in settings.sensitive
        suspects = [
            each
            for each in new
            if each in roles.unnamed or (is_secret and column_name(each) not in links)
        ]
        if not (is_read or suspects):
            caveats.append(note(f"{name} does not have {heading!r}."))
            continue
        likely[heading] = best if best and is_read and best not in likely.values() else ""
        caveats.append(
            doubt(
                f"{name} lacks {heading!r} and has "
                f"{quoted([best] if best and is_read else suspects)}, which the table does not, "
                "so it cannot pass. If that is the same column, give "
                f"{shell_option('--columns', f'released.{heading}=HEADING')}. If not, add it to "
                "the table or leave it out of the release."
            )
        )
    return caveats, likely


def about_chains(releases: Sequence[ReleasedFile], headings: Sequence[str]) -> Iterator[Caveat]:
    """Two files that only a third one links are not attacked together."""
    links = [set(nearly_unique(each, column_names(headings))) for each in releases]
    for first, middle, last in permutations(range(len(releases)), 3):
        is_linked = links[first] & links[middle] and links[middle] & links[last]
        if first < last and is_linked and not links[first] & links[last]:
            yield doubt(
                f"{releases[middle].name} links {releases[first].name} to "
                f"{releases[last].name} by different columns. Such a chain is not attacked, so "
                "the files cannot pass. Join two of them into one file first."
            )


def about_reading(release: ReleasedFile, settings: KeySettings) -> Iterator[Caveat]:
    """What could not be read of a published table."""
    name, table, roles = release.name, release.table, release.roles
    if unread := [each for each in table.saved.unread if not is_among(each, settings.drop)]:
        yield doubt(
            f"{name} has columns that could not be read, so it cannot pass: {quoted(unread)}. "
            "Store them as text, or name them in --drop if they will not be published."
        )
    if name != "--table" and (dropped := table.has(settings.drop)):
        yield note(f"{name} has {quoted(dropped)}, which --drop says will not be published.")
    for heading in (*roles.keys, *roles.secrets, *roles.unnamed):
        if (values := release.values.get(column_name(heading))) is None or values.is_literal:
            continue
        labels, codes = distinct_texts(release.sample.rows[column_name(heading)])
        lows, highs = (read := values.read(labels)).bounds()
        is_beyond = read.is_exact & ((highs < 0) | (lows > len(values) - 1))
        shares = np.bincount(codes) / len(codes)
        # Good and Turing's estimate, for texts. A new number is read all the same.
        new_by_chance = (values.rows[len(values.numbers) :] == 1).sum() / values.rows.sum()
        if (share := shares @ ~read.is_read) > MAX_UNREAD + 1.5 * new_by_chance:
            common = labels.take([at for at in np.argsort(-shares) if not read.is_read[at]][:3])
            yield doubt(
                f"In {name}, {share:.0%} of the cells of {heading!r} stand for none of the table's "
                f"values, such as {quoted(common.to_pylist())}. An attacker may understand them, "
                "so the release cannot pass. Give the column a file in --hierarchies that has "
                "those labels."
            )
        elif (share := shares @ (is_beyond & read.is_read)) > MAX_BEYOND + 2 / values.rows.sum():
            yield doubt(
                f"In {name}, {share:.0%} of the numbers in {heading!r} lie beyond all the "
                "table's, as if they were shifted or in another unit. An attacker may undo that, "
                "so the release cannot pass. Write the column alike in both files."
            )
