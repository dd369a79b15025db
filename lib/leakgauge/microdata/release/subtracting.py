"""Subtracting one release from another, which leaves the few people in whom they differ.

They may differ in their people, of whom the attacker knows who joined or left. Or they may differ
in their classes: those aged 20 to 30, less those aged 20 to 29, are those aged 30.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute as pc
from scipy import sparse
from scipy.sparse.linalg import lsmr

from leakgauge.arrays import Integers, Reals
from leakgauge.engines.engine import Engine
from leakgauge.engines.tables import parts_for
from leakgauge.microdata.cells import with_cells
from leakgauge.microdata.release.attacks import Attack, Attacker
from leakgauge.microdata.release.evidence import Evidence, Release, send_rows, summed_answers
from leakgauge.microdata.release.guessing import counts_in_views, is_shown
from leakgauge.microdata.release.people import MAX_ROWS, People
from leakgauge.microdata.release.questions import Secret, columns_of
from leakgauge.microdata.release.scoring import Scoring
from leakgauge.microdata.release.singling import SingledOut
from leakgauge.microdata.sums import add_up
from leakgauge.risk import BASELINES, VIEWS
from leakgauge.risk.assessment import TalliedAttack
from leakgauge.risk.tally import LEAST_HEADROOM, TrueValues, tally_scores

CHANGED_PEOPLE, CUT_CLASSES = "rows that one file lacks", "subtracted classes"
MIN_ALIKE = 0.9  # of each file's cells are in the other, in a column that both write alike
# Where people both joined and left, equal rows cancel, and the rest seem fewer and more alike than
# they are. So a difference is taken to be exact only if so little of it goes the other way.
MAX_OPPOSITE = 0.1
MAX_ALONE_BY_CHANCE = 0.05  # of any other difference
PROBES, MAX_STEPS = 8, 300  # of the least squares


def attack_changed_people(
    engine: Engine,
    attacker: Attacker,
    pair: Sequence[Release],
    keys: Sequence[str],
    shared: Sequence[str],
) -> Iterator[Attack]:
    """The rows that only one of two files has. `shared` names their columns beside the `keys`.

    The share that is singled out, and the view `average`, are those of the people who joined or
    left, since all of them are exposed however few they are.
    """
    recoded = [name for name in shared if not _is_alike(pair, name)]
    keys = [name for name in keys if _is_alike(pair, name)]
    shared = [name for name in shared if name not in recoded]
    scorings = [each for each in attacker.scorings if set(each.secret.names).issubset(shared)]
    secrets, people = [each.secret for each in scorings], attacker.original.table.rows
    if all(each.table.rows == people for each in pair) and not (
        shared and len(_differences(engine, pair, [], shared, [])[0])
    ):
        return  # everyone is in both, so a row that one of them lacks was only recoded
    # A kept column keeps equal rows from cancelling, but it may itself have changed.
    sensitive = [name for name in shared if any(name in each.names for each in secrets)]
    # An outsider can undo other codes for a secret. The keys alone then show who is exposed.
    by_keys = keys and any(
        name in each.secret.names for each in attacker.scorings for name in recoded
    )
    for names in dict.fromkeys(tuple(each) for each in (shared, sensitive) if each or by_keys):
        sizes, answers = _differences(engine, pair, keys, names, secrets)
        if np.all(sizes[:, 0] == sizes[:, 1]):
            continue  # the same people, with other cells
        fuller, totals = sizes.sum(axis=0).argmax(), sizes.sum(axis=0)
        is_exact = totals.min() <= MAX_OPPOSITE * totals.max()
        share = float(np.sum(sizes == 1) / totals.sum())
        has_crowds = is_exact or share > MAX_ALONE_BY_CHANCE
        tallies = list(_tallies(scorings, *answers[:, fuller].swapaxes(0, 1))) if is_exact else []
        yield Attack(
            singled_out=[SingledOut.counted(CHANGED_PEOPLE, share)],
            tallies=dict.fromkeys(BASELINES, tallies),
            least_crowd=sizes[sizes > 0].min() if has_crowds else np.inf,
        )


def _is_alike(pair: Sequence[Release], name: str) -> bool:
    if not all(name in each.table.headings for each in pair):
        return False
    cells = [each.sample.rows[name] for each in pair]
    shares = (
        np.mean(np.asarray(pc.is_in(one, other.unique()))) for one, other in (cells, cells[::-1])
    )
    return bool(min(shares) >= MIN_ALIKE)


def _differences(
    engine: Engine,
    pair: Sequence[Release],
    keys: Sequence[str],
    names: Sequence[str],
    secrets: Sequence[Secret],
) -> tuple[Reals, Reals]:
    """For each class that differs and each file: the rows that the other file lacks, and answers.

    The answers are sums by column: of those rows, and then of the whole class. Of very many
    classes, a sample is taken by their hashes.
    """
    parts, reading = parts_for(sum(each.table.rows for each in pair)), pair[0].values
    width = sum(secret.holds.shape[1] for secret in secrets)

    def of_part(*mail: list[pa.Table]) -> tuple[Reals, Reals]:
        if not any(mail):
            return np.zeros((0, 2)), np.zeros((0, 2, 2, width))
        sides = [(rows, side) for side, received in enumerate(mail) for rows in received]
        rows = add_up(
            *(with_cells(rows, {"second": pc.multiply(rows["size"], side)}) for rows, side in sides)
        )
        second, hashes = rows["second"].to_numpy(), rows["hash"].to_numpy()
        sizes = np.array([rows["size"].to_numpy() - second, second])
        extra = (sizes - sizes[::-1]).clip(0)
        differing = np.unique(hashes[extra.any(axis=0)])[: MAX_ROWS // parts + 1]
        classes = pd.Index(differing).get_indexer(hashes)
        at = np.flatnonzero(classes >= 0)
        members = sparse.csr_array(
            (np.ones(len(at)), (classes[at], at)), (len(differing), len(rows))
        )
        weighted = [members * own for side in zip(extra, sizes, strict=True) for own in side]
        sums = summed_answers(sparse.vstack(weighted, "csr"), rows, reading, secrets)
        return members @ extra.T, np.moveaxis(sums.reshape(2, 2, len(differing), width), 2, 0)

    mail = [send_rows(engine, each.table, keys, names, parts) for each in pair]
    sizes, answers = map(np.concatenate, zip(*engine.ask(of_part, *mail), strict=True))
    engine.drop(*mail)
    return sizes, answers


def _tallies(scorings: Sequence[Scoring], held: Reals, in_class: Reals) -> Iterator[TalliedAttack]:
    """The gain on the people who changed, beyond what their whole class shows.

    Both matrices are sums of answers, by class and column. The released rows are those people's
    own, so they serve as the truth.
    """
    secrets = [scoring.secret for scoring in scorings]
    for scoring, columns in zip(scorings, columns_of(secrets), strict=True):
        secret, common = scoring.secret, scoring.common
        counts, people = held[:, columns], secret.asked(held[:, columns])
        expected = in_class[:, columns] / np.maximum(secret.asked(in_class[:, columns]), 1e-9)
        shares = counts / np.maximum(people, 1e-9)
        is_counted = counts_in_views(shares, expected, people, secret.picked_from)
        lifts = (shares - expected) * (is_counted & is_shown(shares - expected, expected))
        # Everyone else is one more class, about which the difference says nothing.
        rest = (scoring.people.stands_for @ scoring.held - counts.sum(axis=0)).clip(0)
        counts, chances = np.vstack([counts, rest]), np.vstack([expected, common])
        scores = chances + np.vstack([lifts * (people > 0), np.zeros(len(common))])
        for question, own in zip(secret.questions, secret.slices, strict=True):
            if not counts[:-1, own].any():
                continue
            judged = range(len(question.names))
            everyone = tally_scores(
                scores[:, own], TrueValues(counts[:, own], judged, chances[:, own])
            )
            changed = tally_scores(
                shares[:, own], TrueValues(counts[:-1, own], judged, expected[:, own])
            )
            yield TalliedAttack(
                f"{secret.heading}: {CHANGED_PEOPLE}",
                replace(everyone, outcomes=changed.outcomes),
                question.names,
                views_of_sets=() if question.is_one_value else VIEWS,
                is_exact=True,
                least_room=LEAST_HEADROOM,
            )


def attack_cut_classes(
    attacker: Attacker,
    group: Sequence[Release],
    evidence: Sequence[Evidence],
    known: Sequence[str],
    people: People,
) -> Iterator[Attack]:
    """The *pieces* into which the files cut each other's classes. `evidence` is that of each file.

    Each class says what its pieces' answers add up to. Least squares finds the answers nearest to
    the common ones that agree with all those sums, and is exact wherever a subtraction is.
    """
    classes = np.column_stack([pd.factorize(each.top_class)[0] for each in evidence])
    classes_of_pieces, pieces = np.unique(classes, axis=0, return_inverse=True)
    if len(classes_of_pieces) == classes.max() + 1:
        return  # the classes of one file lie within those of the others
    sizes = np.bincount(pieces, people.stands_for)
    members = sparse.vstack([_members(own) for own in classes_of_pieces.T], "csr")
    class_sizes = members @ sizes
    equations = sparse.diags_array(class_sizes**-0.5) @ members @ sparse.diags_array(sizes**0.5)

    def solved(sums: Reals) -> Reals:
        """Each piece's mean, from each class's sum."""
        found = lsmr(equations, sums / np.sqrt(class_sizes), 0, 1e-9, 1e-9, maxiter=MAX_STEPS)[0]
        return np.asarray(found / np.sqrt(sizes))

    # As much of some made-up answers as comes back, so much of a piece the files tell.
    probes = np.random.default_rng(0).normal(size=(PROBES, len(sizes))) / np.sqrt(sizes)
    echoes = np.array([solved(members @ (sizes * probe)) for probe in probes])
    is_told = np.all(np.isclose(echoes, probes, rtol=0, atol=1e-4), axis=0)
    told = (np.mean(echoes**2, axis=0) * sizes).clip(1e-9, 1)
    crowds = (sizes / np.where(is_told, 1, told))[pieces]
    # The sums hold only if each class has just the rows of the people who fit it.
    is_exact = is_told[pieces]
    for own, found in zip(classes.T, evidence, strict=True):
        is_exact &= np.isclose(found.crowd, np.bincount(own)[own])

    answers = np.zeros((len(sizes), evidence[0].answers.shape[1]), np.float32)
    by_class = sparse.block_diag([_members(own) * people.stands_for for own in classes.T], "csr")
    for scoring, columns in zip(attacker.scorings, columns_of(attacker.secrets), strict=True):
        if all(scoring.secret.is_in(each.values) for each in group):
            sums = np.vstack([each.answers[:, columns] for each in evidence])
            asked = scoring.secret.asked(sums)
            lifts = by_class @ ((sums / np.maximum(asked, 1e-30) - scoring.common) * (asked > 0))
            answers[:, columns] = (scoring.common + np.transpose([*map(solved, lifts.T)])).clip(
                0, 1
            )
    top, nothing = is_exact * 1.0, np.zeros(len(people))
    weighted = (answers[pieces] * crowds[:, None]).astype(np.float32)
    subtracted = Evidence(nothing, crowds, crowds, weighted, top, pieces.astype(np.uint64))
    yield attacker.judged(CUT_CLASSES, subtracted, known, people)


def _members(classes: Integers) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(classes)), (classes, np.arange(len(classes)))))
