"""The audit of a table: who stands out on the keys that an outsider could know."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from leakgauge.levels import Judged
from leakgauge.microdata import uniqueness
from leakgauge.microdata.cells import MISSING, SUPPRESSED, Cells, as_given, load_cells
from leakgauge.microdata.diversity import Diversity, measure_diversity
from leakgauge.microdata.keys import Exposure, Key, describe_keys, rank_keys
from leakgauge.microdata.linkage import Linkage, link
from leakgauge.microdata.settings import ReidentifySettings, column_name, distinct, names_of
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import Record, Workspace, shuffles_for
from leakgauge.statistics import wilson
from leakgauge.tables.reader import Table

SMALL_CLASSES = (2, 3, 5)
MAX_REGIONS = 100
LEAST_REGION_ROWS = 10  # a smaller region's name could point at a person
OUR_COLUMNS = ("class_size", "risk", "population_risk")


@dataclass(frozen=True)
class Under:
    k: int
    rows: int
    classes: int


@dataclass(frozen=True)
class MatchRisk:
    """The chance that an attacker picks the right row."""

    highest: float
    average: float


@dataclass(frozen=True)
class PopulationUnique:
    """Shares of the population; None without a sampling fraction, or where a model has no fit."""

    pitman: float | None = None
    zayatz: float | None = None
    theta: float | None = None
    alpha: float | None = None


@dataclass(frozen=True)
class Region:
    """The homework's rough shares of a region's people that are unique."""

    region: str | None
    rows: int
    unique_rows: int
    population: float
    if_uniform: float
    if_independent: float


@dataclass(frozen=True, kw_only=True)
class Reidentification(Judged):
    keys: list[str]
    rows: int
    classes: int
    unique_rows: int
    k_anonymity: int
    class_sizes: list[tuple[int, int]]  # a size, and how many classes have it
    under_k: list[Under]
    baseline: float  # the chance of the right row without any key
    prosecutor_risk: MatchRisk
    journalist_risk: MatchRisk
    marketer_risk: float
    population_unique: PopulationUnique
    regions: list[Region]
    sensitive: dict[str, Diversity]
    combinations: list[Exposure]
    remedies: list[Exposure]
    linkage: Linkage | None
    rows_with_missing_key: int
    rows_with_suppressed_key: int


def reidentify(
    table: Table,
    auxiliary: Table | None,
    settings: ReidentifySettings,
    out: Location | None,
    workspace: Workspace,
) -> Reidentification:
    """Measure the table, and write `records` and any `links` into `out`."""
    cells, *outside = load_cells([table, *filter(None, [auxiliary])], workspace)
    headings, keys, rows = distinct(settings.keys), names_of(settings.keys), cells.rows
    with shuffles_for(workspace.spark, max(part.rows for part in [cells, *outside])):
        counted = workspace.stage("count classes", lambda: _count(cells, keys, workspace))
        sizes: dict[int, int] = dict(counted["sizes"])
        classes = (workspace / "classes").read_table()
        population = rows / (settings.sampling_fraction or 1)
        model = uniqueness.Pitman.fit(sizes) if settings.sampling_fraction else None
        chances = [1 / size for size in sizes]
        if model:
            chances = model.match_chances(list(sizes), rows, population)

        def rank() -> Record:
            described = describe_keys(classes, headings, cells.numbers, rows)
            exposing, helping = rank_keys(classes, described, settings.combination_size)
            regions = _regions(classes, described, settings)
            lists = {"combinations": exposing, "remedies": helping, "regions": regions}
            return {name: list(map(asdict, items)) for name, items in lists.items()}  # type: ignore[call-overload]

        def diversify() -> Record:
            return {
                heading: asdict(measure_diversity(cells, classes, keys, column_name(heading)))
                for heading in distinct(settings.sensitive)
            }

        ranked = workspace.stage("rank keys", rank)
        secrets = workspace.stage("measure diversity", diversify) if settings.sensitive else {}
        linkage = None
        if outside:
            links = out / "links" if out else None
            linkage = Linkage(
                **workspace.stage(
                    "link", lambda: asdict(link(cells, classes, outside[0], settings, links))
                )
            )
        if out is not None:
            by_size = dict(zip(sizes, chances, strict=True))
            workspace.stage("save records", lambda: _save(cells, classes, by_size, settings, out))

    count, unique = sum(sizes.values()), sizes.get(1, 0)
    marketer = (
        sum(size * sizes[size] * chance for size, chance in zip(sizes, chances, strict=True)) / rows
    )
    return Reidentification(
        risk=wilson(unique / rows, rows),
        trusted=True,
        warnings=list(_warnings(counted, cells, settings, model is not None, secrets, linkage)),
        keys=list(headings),
        rows=rows,
        classes=count,
        unique_rows=unique,
        k_anonymity=min(sizes),
        class_sizes=list(sizes.items()),
        under_k=[_under(k, sizes) for k in SMALL_CLASSES],
        baseline=1 / rows,
        prosecutor_risk=MatchRisk(1 / min(sizes), count / rows),
        journalist_risk=MatchRisk(max(chances), marketer),
        marketer_risk=marketer,
        population_unique=_population_unique(sizes, rows, settings.sampling_fraction, model),
        regions=[Region(**region) for region in ranked["regions"]],
        sensitive={heading: Diversity(**figures) for heading, figures in secrets.items()},
        combinations=[Exposure(**figures) for figures in ranked["combinations"]],
        remedies=[Exposure(**figures) for figures in ranked["remedies"]],
        linkage=linkage,
        rows_with_missing_key=counted["missing"],
        rows_with_suppressed_key=counted["suppressed"],
    )


def _count(table: Cells, keys: Sequence[str], workspace: Workspace) -> Record:
    marked = (
        F.sum(F.when(F.array_contains(F.array(*keys), mark), F.col("size")).otherwise(0)).alias(
            name
        )
        for name, mark in [("missing", MISSING), ("suppressed", SUPPRESSED)]
    )
    classes = table.frame.groupBy(*keys).agg(F.count("*").alias("size"))
    counts = (workspace / "classes").write_counting(classes, *marked)
    sizes = (workspace / "classes").read_table().groupBy("size").count()
    return counts | {"sizes": sorted(sizes.collect())}


def _under(k: int, sizes: uniqueness.Sizes) -> Under:
    small = {size: count for size, count in sizes.items() if size < k}
    return Under(k, sum(size * count for size, count in small.items()), sum(small.values()))


def _population_unique(
    sizes: uniqueness.Sizes, rows: int, fraction: float | None, model: uniqueness.Pitman | None
) -> PopulationUnique:
    if fraction is None:
        return PopulationUnique()
    in_sample, zayatz = sizes.get(1, 0) / rows, uniqueness.zayatz(sizes, rows / fraction)
    if model is None:
        return PopulationUnique(in_sample if fraction == 1 or not in_sample else None, zayatz)
    # Whoever is unique in the population is so in a sample too, which Hoshino's form forgets.
    pitman = in_sample if fraction == 1 else min(in_sample, model.unique_share(rows / fraction))
    return PopulationUnique(pitman, zayatz, model.theta, model.alpha)


def _regions(classes: DataFrame, keys: Sequence[Key], settings: ReidentifySettings) -> list[Region]:
    region = column_name(settings.region) if settings.region else None
    others = [key for key in keys if column_name(key.heading) != region]
    counted = classes.groupBy(
        (F.col(region) if region else F.lit(None).cast("string")).alias("region")
    ).agg(F.sum("size").alias("rows"), F.count_if(F.col("size") == 1))
    shown = counted.where(F.col("rows") >= (LEAST_REGION_ROWS if region else 0))
    regions = []
    for name, rows, unique in shown.orderBy(F.desc("rows"), "region").head(MAX_REGIONS):
        people = rows / (settings.sampling_fraction or 1)
        shares = uniqueness.envelope(
            people, [k.values for k in others], [k.collision for k in others]
        )
        regions.append(Region(name, rows, unique, people, *shares))
    return regions


def _save(
    table: Cells,
    classes: DataFrame,
    chances: dict[int, float],
    settings: ReidentifySettings,
    out: Location,
) -> None:
    risks = out.spark.createDataFrame(list(chances.items()), "size long, population_risk double")
    rows = table.frame.join(classes.hint("shuffle_hash"), names_of(settings.keys), "inner")
    (out / "records").write_table(
        rows.join(F.broadcast(risks), "size", "inner").select(
            *(
                as_given(column_name(heading), heading, OUR_COLUMNS)
                for heading in distinct([settings.id, *settings.keys])
            ),
            F.col("size").alias("class_size"),
            (1 / F.col("size")).alias("risk"),
            "population_risk",
        )
    )


def _warnings(
    counted: Record,
    cells: Cells,
    settings: ReidentifySettings,
    has_model: bool,
    secrets: Record,
    linkage: Linkage | None,
) -> Iterator[str]:
    for name, what in [("missing", "a missing key"), ("suppressed", "a key suppressed as *")]:
        if counted[name]:
            yield f"{counted[name]:,} rows have {what}, which counts as a value of its own."
    for heading in distinct(settings.keys):
        if merged := cells.merged.get(column_name(heading)):
            yield (
                f"In {heading!r}, {merged:,} spellings were taken for the same number as another, "
                "as 3.0 is for 3. If they are different codes, put a letter before each."
            )
    if settings.sampling_fraction not in (None, 1) and not has_model:
        yield (
            "Pitman's model cannot be fitted where no row or every row is unique. The journalist's "
            "and marketer's risks are given as the prosecutor's, which bounds them."
        )
    for heading, figures in secrets.items():
        if figures["rows_with_one_secret"]:
            yield (
                f"{figures['rows_with_one_secret']:,} rows are in classes with a single value of "
                f"{heading!r}, which the keys give away. The gate counts unique rows only."
            )
    if linkage and linkage.unmatched == linkage.people:
        yield "Nobody in the auxiliary table matches. Check that both tables write the keys alike."
