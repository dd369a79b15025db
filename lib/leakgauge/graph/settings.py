"""The options of `generate` and `ingest`, and those of `reidentify` for a graph."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from leakgauge.errors import require
from leakgauge.options import Choice, ListOf, Number, Path, Switch, Whole, option
from leakgauge.settings import AuditSettings, Data, EngineSettings, FolderOrObject, Settings
from leakgauge.tables.checks import LARGEST_NUMBER
from leakgauge.tables.options import DecimalSettings, with_columns
from leakgauge.tables.schema import ATTRIBUTES, BEHAVIORS, EDGES, PROFILES, Schema

GRAPH_SCHEMAS = (EDGES, BEHAVIORS, ATTRIBUTES, PROFILES)
LIKE_VALUE = 5.0
MAX_USERS = 2**31 - 1


@dataclass(frozen=True)
class NetworkSize:
    """Rows to draw. A few repeat, so small dense networks shrink somewhat when ingested."""

    users: int = 10_000
    edges: int = 50_000
    behaviors: int = 60_000
    values: int = 10
    items: int | None = None  # by default one for 20 users, and at least 20 a city
    disclosed: float = 0.3

    def __post_init__(self) -> None:
        pairs = self.users * (self.users - 1) // 2
        is_countable = max(self.users, self.item_count) <= MAX_USERS
        behaviors_fit = 0 <= self.behaviors <= self.users * self.item_count
        require(
            {
                "--values must be at least 2": self.values >= 2,
                "--users must be at least twice --values": self.users >= 2 * self.values,
                f"--users and --items are limited to {MAX_USERS:,}": is_countable,
                f"--edges must be from 0 to the {pairs:,} pairs of users": 0 <= self.edges <= pairs,
                "--behaviors must be from 0 to users times items": behaviors_fit,
                "--items must be at least twice --values": self.item_count >= 2 * self.values,
                "--disclosed must be above 0 and at most 1": 0 < self.disclosed <= 1,
            }
        )

    @property
    def item_count(self) -> int:
        return self.items if self.items is not None else max(self.users // 20, 20 * self.values)

    def resized(self, **given: Any) -> NetworkSize:
        """This size with the given fields, and the other counts in proportion to the users."""
        ratio = given.get("users", self.users) / self.users
        counts = {name: getattr(self, name) for name in ("edges", "behaviors", "items")}
        scaled = {name: round(count * ratio) for name, count in counts.items() if count}
        return replace(self, **(scaled | given))


DEMO_SIZE = NetworkSize(users=5_000, edges=20_000, behaviors=30_000, values=5)
PRESETS = {"paper": NetworkSize(5_735_175, 30_644_909, 35_528_322, 50, 300_000, 0.0325)}


class GenerateSettings(Settings):
    """Make a social network to try things on.

    Its attribute 'city' shapes friendships and likes. Counts that you leave out are in proportion
    to --users.
    """

    job = "generate"
    example = "--users 100000 --edges 500000 --behaviors 600000 --values 20 --out network"

    preset: str | None = option(
        "Start from the size of the AttriInfer paper's graph.", Choice(PRESETS), default=None
    )
    users: int | None = option(f"Users; by default {NetworkSize.users:,}.", Whole(), default=None)
    edges: int | None = option("Friendships to draw.", Whole(), default=None)
    behaviors: int | None = option("Ratings to draw.", Whole(), default=None)
    values: int | None = option(f"Cities; by default {NetworkSize.values}.", Whole(), default=None)
    items: int | None = option("Items to rate.", Whole(), default=None)
    disclosed: float | None = option(
        f"The share who disclose a city; by default {NetworkSize.disclosed}.",
        Number(),
        default=None,
    )

    def check(self) -> None:
        super().check()
        self.size()  # which checks itself

    def size(self) -> NetworkSize:
        """The preset's size, scaled to --users, with whatever else was given."""
        base = PRESETS[self.preset] if self.preset else NetworkSize()
        given = {name: getattr(self, name) for name in asdict(base)}
        return base.resized(**{name: value for name, value in given.items() if value is not None})


class GraphTableSettings(DecimalSettings):
    """For a job that reads the tables of a graph."""

    edges: Data | None = option(
        with_columns("Friendships, undirected unless --directed.", EDGES),
        Path("table"),
        default=None,
    )
    behaviors: Data | None = option(
        with_columns("Likes, ratings or counts.", BEHAVIORS), Path("table"), default=None
    )
    attributes: Data | None = option(
        with_columns("What users have disclosed, with a row for each value.", ATTRIBUTES),
        Path("table"),
        default=None,
    )
    profiles: Data | None = option(
        with_columns(
            "The same with a row for each user; beside --attributes or instead.", PROFILES
        ),
        Path("table"),
        default=None,
    )
    directed: bool = option(
        "In the edges, src follows dst. A store remembers it.", Switch(), default=False
    )
    like_value: float = option(
        "The value of a behavior that has none.", Number(), default=LIKE_VALUE
    )
    edges_header: bool | None = option(
        "Whether an edge list's first line is a header, where that is unclear.",
        Switch(),
        default=None,
    )

    @property
    def schemas(self) -> Sequence[Schema]:
        return GRAPH_SCHEMAS

    def check(self) -> None:
        super().check()
        agree = not (self.edges_header and "edges" in self.no_header)
        is_in_range = abs(self.like_value) <= LARGEST_NUMBER
        require(
            {
                "--edges-header and --no-header edges contradict each other": agree,
                f"--like-value must lie within ±{LARGEST_NUMBER:g}": is_in_range,
            }
        )

    def check_graph_tables(self) -> None:
        require(
            {
                "give --edges, --behaviors or both": bool(self.edges or self.behaviors),
                "give --attributes, --profiles or both": bool(self.attributes or self.profiles),
                "--directed needs --edges": bool(self.edges or not self.directed),
            }
        )


class IngestSettings(EngineSettings, GraphTableSettings):
    """Turn edges, behaviors and attributes into a graph store, which many audits can then use."""

    job = "ingest"
    example = "--edges friends.csv --behaviors likes.csv --profiles profiles.csv --out store"

    def check_inputs(self) -> None:
        super().check_inputs()
        self.check_graph_tables()


class KnownLinksSettings(Settings):
    """For an audit that looks for users in a graph."""

    known: int = option(
        "In a graph: how many of a user's items or friends the attacker knows.",
        Whole(1, 1_000),
        default=8,
    )


class FindingSettings(KnownLinksSettings, EngineSettings, AuditSettings, GraphTableSettings):
    """For an audit that looks for users in a graph whose ids will be replaced."""

    graph: FolderOrObject = option(
        "A store that ingest wrote, in place of its tables.", Path("store"), default=None
    )
    withheld: Sequence[str] = option(
        "In a graph, what will not be published: attributes, or columns such as behaviors.time.",
        ListOf(),
        default=(),
    )

    @property
    def is_graph(self) -> bool:
        return bool(self.graph or self.edges or self.behaviors)

    def check_graph_tables(self) -> None:
        has_tables = any(getattr(self, schema.name) for schema in GRAPH_SCHEMAS)
        require(
            {
                "--graph already holds the tables and the like value; give either it or them": not (
                    self.graph and (has_tables or self.like_value != LIKE_VALUE)
                ),
                "--directed needs --edges": bool(self.graph or self.edges or not self.directed),
            }
        )
