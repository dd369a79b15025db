"""`defend`: what its releases keep beside those of other remedies, and how one level scales."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import leakgauge
from benchmarks.measuring import Figures, Measured, call, cost_of, ingest_generated, tabulate
from benchmarks.peers.defenses import blur_me, ease_recall
from benchmarks.settings import BenchmarkSettings
from leakgauge.jobs.running import run_within
from leakgauge.outcome import Run

MAX_RISK = 0.2
AUDITED = {"twitch_en": "mature", "deezer_europe": "gender", "college_amherst": "gender"}
TESTED_USERS, HELD_OUT_SHARE = 1_500, 0.2  # for the peer's recommender
USES = ("recommendation", "communities", "clustering")

Tables = dict[str, pd.DataFrame]


def remedies(settings: BenchmarkSettings, run: Run) -> Measured:
    """For each seed: the default search with its written release, hiding, and BlurMe."""
    if settings.data is None:
        raise leakgauge.InputError(f"--data must name a folder with some of {', '.join(AUDITED)}")
    results: dict[str, Figures] = {}
    for name, tables in _public_graphs(Path(settings.data)):
        for seed in range(settings.seed, settings.seed + settings.seeds):
            compare = partial(_compare, run, tables, AUDITED[name], seed)
            for remedy, figures in run.workspace.stage(f"{name}, seed {seed}", compare).items():
                results[f"{name}, seed {seed}, {remedy}"] = figures
    shares = ("risk", "high", "reidentified", *USES, "popularity", "ease")
    formats = {"level": "", "verdict": ""} | dict.fromkeys(shares, ".3f") | {"seconds": ".0f"}
    title = f"Remedies at --max-risk {MAX_RISK}. Recalls are shares of the original's"
    return Measured({"results": results}, [tabulate(title, "graph and remedy", results, formats)])


def _public_graphs(folder: Path) -> Iterator[tuple[str, Tables]]:
    for name in AUDITED:
        files = {path.name.partition(".")[0]: path for path in (folder / name).glob("*.csv*")}
        files.pop("targets", None)
        if files:
            yield name, {table: pd.read_csv(path, dtype=str) for table, path in files.items()}


def _labels(tables: Tables, attribute: str) -> pd.Series:
    if "profiles" in tables:
        return tables["profiles"].set_index(tables["profiles"].columns[0])[attribute].dropna()
    rows = tables["attributes"]
    return rows[rows["attribute"] == attribute].set_index("user")["value"]


def _compare(run: Run, tables: Tables, attribute: str, seed: int) -> Figures:
    """Some real likes are held out before `defend` sees them, to test the peer's recommender."""
    random, likes, found = np.random.default_rng(seed), tables.get("behaviors"), {}
    if likes is not None:
        is_tested = likes["user"].isin(random.permutation(likes["user"].unique())[:TESTED_USERS])
        is_held_out = is_tested & (random.random(len(likes)) < HELD_OUT_SHARE)
        held_out, likes = likes[is_held_out], likes[~is_held_out]
        tables = tables | {"behaviors": likes}
    with tempfile.TemporaryDirectory() as scratch:
        store = leakgauge.ingest(**tables, out=run.workspace.root.uri + "/store", overwrite=True)
        audit = partial(
            call,
            run,
            "defend",
            leakgauge.defend,
            graph=store,
            attribute=attribute,
            seed=seed,
            max_risk=MAX_RISK,
        )
        with audit(write_tables=True, ledger=f"file:{scratch}/ledger") as result:
            found["the search"] = _figures(result.summary, result.findings.remedy)
            if likes is not None and result.findings.written:
                released = result.tables["behaviors"].toPandas()
                ours, best = (ease_recall(each, likes, held_out) for each in (released, likes))
                found["the search"]["ease"] = ours / best
        others = {"hiding": "hide-edges:0.9" if likes is None else "hide-both:0.9"}
        if likes is not None:
            copy = Path(scratch, "copy")
            copy.mkdir()
            tables["edges"].to_csv(copy / "edges.csv", index=False)
            blur_me(likes, _labels(tables, attribute)).to_csv(copy / "behaviors.csv", index=False)
            others["BlurMe"] = f"given:file:{copy}"
        with audit(defense=list(others.values()), withheld="ids,order") as result:
            return found | {name: _figures(result.summary, spec) for name, spec in others.items()}


def _figures(summary: Figures, spec: str) -> Figures:
    level = next(level for level in summary["levels"] if level["spec"] == spec)
    use = level["utility"]
    figures = {
        "level": level["defense"] if level["defense"] == "given" else spec,
        "verdict": level["verdict"],
        "risk": level["risk"]["estimate"],
        "high": level["risk"]["high"],
        "inferred": max(risk["estimate"] for risk in level["attribute_risks"].values()),
        "reidentified": level["reidentified"]["estimate"],
        "seconds": summary["timings"]["total"],
        "popularity": use["original_recall"] and use["popularity_recall"] / use["original_recall"],
        **{name: use[name] for name in (*USES, "original_communities")},
    }
    return {name: figure for name, figure in figures.items() if figure is not None}


def blend(settings: BenchmarkSettings, run: Run) -> Measured:
    """One level beside the default `infer`, on a generated graph and on a tenth of it."""
    users = settings.network_size().users
    tenth, full = (time_level(run, size, settings.values) for size in (users // 10, users))
    results = {f"{users // 10:,} users": tenth, f"{users:,} users": full}
    growth = full["defend"] / tenth["defend"]
    formats = dict.fromkeys(["infer", "defend", "level_alone"], ".0f") | {"ratio": ".2f"}
    formats |= {"peak_memory_mb": ",", "verdict": ""}
    title = f"Seconds of infer and of defend --defense blend:6, which grows {growth:.1f} times"
    return Measured(
        {"results": results, "growth": growth}, [tabulate(title, "graph", results, formats)]
    )


def time_level(run: Run, users: int, values: int, engine: str = "tiled") -> Figures:
    """`defend` is the whole job, with its audit of the undefended graph."""
    folder = run.workspace / str(users)
    ingest_generated(run, folder, users, values, engine)
    options = {"graph": (folder / "ingest").uri, "attribute": "city", "engine": engine}
    inferred = cost_of(run_within(run, folder / "infer", "infer", **options))
    summary = run_within(
        run, folder / "defend", "defend", defense="blend:6", max_risk=MAX_RISK, **options
    )
    cost = cost_of(summary)
    return {
        "infer": inferred["seconds"],
        "defend": cost["seconds"],
        "level_alone": cost["stages"]["try blend 6"],
        "ratio": cost["seconds"] / inferred["seconds"],
        "verdict": summary["verdict"],
        **{name: cost[name] for name in ("stages", "peak_memory_mb")},
    }
