"""The options of `infer` and `demo`, on which those of `defend` build."""

from __future__ import annotations

from collections.abc import Sequence

from leakgauge.errors import InputError, require
from leakgauge.graph.published import PublishedColumn
from leakgauge.graph.settings import GRAPH_SCHEMAS, LIKE_VALUE, GraphTableSettings
from leakgauge.options import (
    Choice,
    Either,
    ListOf,
    Number,
    Path,
    Repeated,
    Switch,
    Text,
    Whole,
    option,
)
from leakgauge.settings import Data, FolderOrObject, ViewSettings
from leakgauge.tables.options import with_columns
from leakgauge.tables.schema import TARGETS, Schema

BASELINE = "random"
# What each method does, in the words of a report. methods.py defines each attack under its name.
METHODS = {
    BASELINE: "guesses the commonest value, and is the baseline",
    "behavior": "learns from likes and ratings alone",
    "social": "spreads the known values along friendships",
    "ensemble": "takes the surer of a guess from likes and a guess from friendships",
    "vial": "collects votes on a random walk over friendships and likes",
    "basic": "starts from likes, and passes beliefs between friends one by one",
    "attriinfer": "makes a first guess from likes, and spreads it along friendships",
    "stacked": "weighs friendships, likes and all else in the files with a learned model",
}
HOMOPHILY_RULES = ("spectral", "max-degree", "average-degree")
MAX_VALUES = 1_000


class AttackSettings(ViewSettings):
    """How a graph is attacked, and on whom the attacks are scored."""

    slow_imports = ("sklearn.linear_model", "leakgauge.report.charts")

    methods: Sequence[str] = option(
        "The attacks to run.",
        ListOf(Choice([*METHODS, "all"]), least=1),
        default=("attriinfer", "stacked"),
    )
    top_k: int = option("Values to predict for each user.", Whole(1), default=3)
    top_values: int = option(
        "Model this many of the commonest values.", Whole(2, MAX_VALUES), default=50
    )
    homophily: str | float = option(
        "The rule for the residual strength, or the strength itself.",
        Either(Choice(HOMOPHILY_RULES), Number(above=0, most=0.5)),
        default="spectral",
    )
    clip: bool = option("Keep residuals within 0.5 of zero at each step.", Switch(), default=False)
    as_published: bool = option(
        "Run the paper's printed version, which diverges.", Switch(), default=False
    )
    engine: str = option(
        "Run in one task, or tiled on Spark; auto goes by size. pregel is tiled, with "
        "GraphFrames' Pregel for the steps.",
        Choice(["auto", "task", "tiled", "pregel"]),
        default="auto",
    )
    holdout: float = option(
        "Without --targets, the share of labelled users to score on first. If that does not "
        "decide, all are scored.",
        Number(above=0, below=1),
        default=0.25,
    )
    folds: int | None = option(
        "In place of --holdout, score every labelled user: hold out each of this many folds in "
        "turn.",
        Whole(2, 20),
        default=None,
    )
    min_behaviors: int = option(
        "Hold out only users with this many behaviors.", Whole(0), default=0
    )
    tolerance: float = option(
        "Stop when every value's relative change is below this.",
        Number(above=0, below=1),
        default=1e-3,
    )
    max_steps: int = option("The most propagation steps.", Whole(1), default=50)
    prior_c: float = option(
        "LIBLINEAR's C for the priors; smaller penalises more.", Number(above=0), default=1.0
    )
    prior_iterations: int = option("The most iterations for a prior.", Whole(1), default=1_000)

    def check(self) -> None:
        super().check()
        require(
            {
                "--as-published sets its own homophily and never clips; leave out --homophily and "
                "--clip": not self.as_published or (self.homophily == "spectral" and not self.clip),
                "--folds holds out each fold in turn, so leave out --holdout": not self.folds
                or self.holdout == AttackSettings.holdout,
            }
        )

    @property
    def attack_names(self) -> tuple[str, ...]:
        """The chosen methods in their usual order, without the baseline, which always runs."""
        chosen = METHODS if "all" in self.methods else self.methods
        return tuple(name for name in METHODS if name in chosen and name != BASELINE)


class InferSettings(GraphTableSettings, AttackSettings):
    """Measure how well a hidden attribute can be inferred, and for whom.

    Give either --graph, or else --edges or --behaviors with --attributes or --profiles.
    """

    job = "infer"
    example = "--edges friends.csv --profiles users.csv --attribute city --max-risk 0.2 --out audit"

    attribute: Sequence[str] = option(
        "The attribute to infer. Several are audited under one verdict.",
        Repeated(Text(), least=1),
        is_subject=True,
    )
    graph: FolderOrObject = option(
        "A store that ingest wrote, in place of its tables.", Path("store"), default=None
    )
    withheld: Sequence[str] = option(
        "What will not be published, and is not attacked: attributes; further columns, as in "
        "behaviors.time; ids, if they will be replaced; order, if the rows will be shuffled.",
        ListOf(),
        default=(),
    )
    targets: Data | None = option(
        with_columns("Users to predict for, whose labels are hidden from the attack.", TARGETS),
        Path("table"),
        default=None,
    )
    explain: Sequence[str] = option(
        "Users whose stacked prediction to explain.",
        ListOf(Text("USER"), most=100),
        default=(),
        names_people=True,
    )

    @property
    def schemas(self) -> Sequence[Schema]:
        return (*GRAPH_SCHEMAS, TARGETS)

    def publishes(self, column: PublishedColumn, directed: bool) -> bool:
        """Whether a column will be published, unless --withheld names it."""
        return True

    def check(self) -> None:
        super().check()
        if self.explain:
            require(
                {
                    "--explain needs the method stacked": "stacked" in self.attack_names,
                    "--explain is about persons, which --summary-only rules out": (
                        not self.summary_only
                    ),
                }
            )

    def check_inputs(self) -> None:
        super().check_inputs()
        has_tables = any(getattr(self, schema.name) for schema in GRAPH_SCHEMAS)
        if not (self.graph or has_tables):
            raise InputError("give --graph, or else --edges with --attributes or --profiles")
        if not self.graph:
            self.check_graph_tables()
        elif has_tables or self.like_value != LIKE_VALUE:
            raise InputError(
                "--graph already holds the tables and the like value; give either it or them"
            )


class DemoSettings(AttackSettings):
    """Audit a small generated network, to see how well its users' cities can be inferred."""

    job = "demo"
    example = "--all --out demo-result"
    default_out = "demo-result"

    all: bool = option(
        "Also audit generated counters and a generated table, with an index page.",
        Switch(),
        default=False,
    )
