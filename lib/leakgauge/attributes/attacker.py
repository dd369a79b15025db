"""The attacker of one round: all that it may use, and the signals that it computes from that.

A *signal* is one step of an attack, such as fitting the priors. It may need other signals, and is
computed once however many methods use it. A method is a signal whose result is `Scores`.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from leakgauge.arrays import Flags
from leakgauge.attributes.labels import Roles, TrainingLabels
from leakgauge.attributes.settings import InferSettings
from leakgauge.attributes.tail import TailTable
from leakgauge.attributes.values import OtherAttributes
from leakgauge.caveats import Caveat
from leakgauge.engines.engine import Engine, Pieces
from leakgauge.graph.chunks import Dense
from leakgauge.graph.network import Links
from leakgauge.graph.propagation import PropagationTrace

Result = TypeVar("Result")
ScoreMatrix = NDArray[np.floating]  # users by values

# What a remedy can change. `validation` is the choice of users on whom models may be compared.
CHANGEABLE = ("edges", "behaviors", "disclosures", "validation", "homophily")


@dataclass(frozen=True, eq=False)
class Signal(Generic[Result]):
    """Make one with `signal`, and get its result from `GraphAttacker.get`."""

    stage: str
    compute: Callable[..., Result]
    needs: tuple[Signal[Any], ...]
    reads: Collection[str]

    @property
    def with_needs(self) -> set[Signal[Any]]:
        """This signal and all that it needs, even through others."""
        return {self}.union(*(need.with_needs for need in self.needs))

    def depends_on(self, *changed: str) -> bool:
        return any(name in each.reads for each in self.with_needs for name in changed)


def signal(
    stage: str, *needs: Signal[Any], reads: Collection[str] = CHANGEABLE
) -> Callable[[Callable[..., Result]], Signal[Result]]:
    """Make a signal of a function that takes the attacker, and then the result of each need.

    The user sees its progress and timing under the name `stage`. `reads` names what the function
    itself uses of `CHANGEABLE`. `defend` takes a signal over from the undefended graph unless a
    remedy changes what it depends on, so one that is left out gives stale scores.
    """
    return lambda compute: Signal(stage, compute, needs, reads)


@dataclass(frozen=True)
class Scores:
    """What a method makes of every user."""

    matrix: Dense  # users by values, which are ranked by it; all zeros where nothing is known
    reported: Callable[[ScoreMatrix], ScoreMatrix] = lambda raw: raw  # as `predictions` has them
    is_calibrated: bool = False  # the matrix holds probabilities less the values' shares
    is_clipped: bool = False  # so all of a user's scores may be at the bound
    # If the method estimates a number itself: one column, of each user's rank less 0.5. That tells
    # more than the matrix does only if trees have corrected it.
    ranks: Dense | None = None
    has_trees: bool = False
    trace: PropagationTrace | None = None  # of its steps, if it was propagated
    caveats: Sequence[Caveat] = ()  # about how the scores were computed
    tail_tables: Sequence[TailTable] = ()  # that it found to tell of values which it does not model


@dataclass(frozen=True)
class GraphAttacker:
    """All that a signal may use. The hidden labels are not here.

    A copy that `dataclasses.replace` makes has computed nothing yet.
    """

    engine: Engine
    links: Links
    users: Pieces[pa.Table]  # these two have the names, as in `Graph`
    items: Pieces[pa.Table]
    training: TrainingLabels
    roles: Pieces[Roles]  # whom it is to guess about
    settings: InferSettings
    other_attributes: OtherAttributes | None = None
    decimal: str | None = None  # the decimal mark, if it is known
    label: str = ""  # the round's name, which starts the names of its stages
    # If given, the features of further columns are computed only for these users.
    is_wanted: Pieces[Flags] | None = None
    computed: dict[Signal[Any], Any] = field(init=False, default_factory=dict)

    def get(self, wanted: Signal[Result]) -> Result:
        """A signal's result, which is computed the first time that it is asked for."""
        if wanted not in self.computed:
            needed = [self.get(need) for need in wanted.needs]
            with self.stage(wanted.stage) as stage:
                self.computed[wanted] = wanted.compute(stage, *needed)
        result: Result = self.computed[wanted]
        return result

    def take_over(self, earlier: GraphAttacker, changed: Collection[str]) -> None:
        """Keep those of another attacker's signals that do not depend on what has changed."""
        for known, result in earlier.computed.items():
            if not known.depends_on(*changed):
                self.computed[known] = result

    @contextmanager
    def stage(self, name: str) -> Iterator[GraphAttacker]:
        """This attacker, on the engine of a named stage of its round."""
        with self.engine.stage(self.label + name) as engine:
            yield replace(self, engine=engine)
