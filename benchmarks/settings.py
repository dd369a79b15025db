"""The benchmarks, and their options. To add one, write its function and a line in `BENCHMARKS`."""

from __future__ import annotations

from collections.abc import Sequence

from leakgauge.attributes.settings import MAX_VALUES
from leakgauge.errors import require
from leakgauge.graph.settings import PRESETS, NetworkSize
from leakgauge.options import Choice, ListOf, Number, Path, Text, Whole, option
from leakgauge.settings import Settings

# Each one's function, and what it measures. They are named and not imported, so that --help loads
# none of the peers' libraries.
BENCHMARKS = {
    "small": ("small:small", "whole commands on small data, beside starting Spark and counting"),
    "engines": ("inference:engines", "the task engine's guesses beside the tiled one's"),
    "propagation": ("propagation:propagation", "one step beside SciPy and GraphFrames' Pregel"),
    "scaling": ("scaling:scaling", "ingest and infer as whole commands, beside a script"),
    "targets": ("propagation:targets", "VIAL's walk for each target beside basic and attriinfer"),
    "accuracy": ("inference:accuracy", "stacked beside Correct and Smooth, and boosted trees"),
    "shuffled": ("shuffled:shuffled", "the gate's verdicts on a graph whose values are shuffled"),
    "remedies": ("defending:remedies", "the releases of defend beside hiding and BlurMe"),
    "blend": ("defending:blend", "one level of blend beside infer, at two sizes"),
    "recover": ("decoding:recover", "bounds beside HiGHS, and sweeps on Spark at two sizes"),
    "reidentify": ("microdata:reidentify", "a large table, and a small one beside pyCANON"),
    "released": ("releases:released", "a generalised release, at two sizes on both engines"),
    "synthetic": ("releases:synthetic", "Adult with some of its rows copied, beside Anonymeter"),
    "anonymize": (
        "microdata:anonymize",
        "growth and many keys; Adult beside anjana, a survey beside HiGHS",
    ),
    "reconstruct": ("decoding:reconstruct", "box beside HiGHS"),
    "crosstabs": ("microdata:crosstabs", "five tables, as the rows and then the cells grow"),
    "noisy": ("noisy_tables:noisy", "five private census tables beside OpenDP and mbi"),
}
TAKE_A_GRAPH = ("propagation", "targets", "accuracy", "engines", "shuffled")
PROPAGATION_PEERS = ("scipy", "pregel-per-value", "pregel-columns")
SMALL_CASES = (
    "infer",
    "demo",
    "reidentify",
    "crosstabs",
    "suppress",
    "refusal",
    "medium",
    "defend",
    "search",
    "switch-task",
    "switch-tiled",
)


class BenchmarkSettings(Settings):
    __doc__ = (
        "Measure leakgauge beside its peers.\n\nPut a benchmark's name after the job's:\n\n\b\n"
        + "\n".join(f"{name:<13}{about}" for name, (_, about) in BENCHMARKS.items())
    )

    job = "benchmark"
    example = "propagation --scale 0.1 --out timings"

    name: str = option(
        "The benchmark; the flag may be left out.", Choice(BENCHMARKS), default="propagation"
    )
    scale: float = option(
        "The generated data's size. 1 is the paper's graph, 10 million users for recover, 20 "
        "million rows for reidentify, 5 million for released and anonymize, 2,000 for "
        "reconstruct, and a million for crosstabs.",
        Number(above=0),
        default=0.1,
    )
    graph: str | None = option("A graph store to use in its place.", Path("store"), default=None)
    attribute: str = option("The attribute to infer.", Text(), default="city")
    targets: str | None = option(
        "For accuracy and engines, the users to score on.", Path("table"), default=None
    )
    values: int = option("Values to propagate.", Whole(2, MAX_VALUES), default=50)
    scored: Sequence[int] = option(
        "For shuffled, the numbers of users who keep their label.",
        ListOf(Whole(1), least=1),
        default=(1_000,),
    )
    seeds: int = option("For shuffled, remedies and noisy, the repeats.", Whole(1), default=20)
    steps: int = option("For propagation, the steps to time.", Whole(1), default=5)
    peers: Sequence[str] = option(
        "For propagation, the peers.", ListOf(Choice(PROPAGATION_PEERS)), default=PROPAGATION_PEERS
    )
    cases: Sequence[str] = option(
        "For small, what to time.", ListOf(Choice(SMALL_CASES)), default=SMALL_CASES
    )
    data: str | None = option(
        "For small, remedies, synthetic, noisy and anonymize, a local folder of the public data "
        "sets.",
        Path("folder", is_input=False),
        default=None,
    )

    def check(self) -> None:
        super().check()
        is_on_a_graph = self.name in (*TAKE_A_GRAPH, "scaling", "blend")
        require(
            {
                f"only {', '.join(TAKE_A_GRAPH)} take --graph": not self.graph
                or self.name in TAKE_A_GRAPH,
                "only accuracy and engines take --targets": not self.targets
                or self.name in ("accuracy", "engines"),
                "this benchmark takes a --scale of at most 2": is_on_a_graph or self.scale <= 2,
            }
        )
        if is_on_a_graph and not self.graph:
            self.network_size()  # which checks itself

    def network_size(self) -> NetworkSize:
        paper = PRESETS["paper"]
        return paper.resized(users=round(paper.users * self.scale), values=self.values)

    def scaled(self, full_size: int, least: int) -> int:
        return max(least, round(full_size * self.scale))

    @property
    def is_generated(self) -> bool:
        """Whether all the data is."""
        take_data = ("small", "remedies", "synthetic", "noisy", "anonymize")
        return not (self.graph or (self.data and self.name in take_data))
