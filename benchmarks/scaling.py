"""Every stage of `ingest` and `infer` at two sizes, beside `reidentify` and a plain script."""

from __future__ import annotations

import json
import subprocess
import sys
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import median

from benchmarks.measuring import Figures, Measured, ingest_generated
from benchmarks.settings import BenchmarkSettings
from leakgauge.jobs.running import run_within
from leakgauge.outcome import Run
from leakgauge.report.page import TextTable

SCRIPT_INGEST = ("read and number", "merge rows", "spectral radius")
# The share of first guesses that must be the same. It is below 1 because the script's
# LIBLINEAR penalises the intercept and MLlib does not, which matters more with fewer users.
MIN_AGREEMENT = 0.95


def scaling(settings: BenchmarkSettings, run: Run) -> Measured:
    users, values, workspace = settings.network_size().users, settings.values, run.workspace
    time_jobs(run, users // 20, 2)  # so that neither size pays for warming the JVM
    tenth, full = (time_jobs(run, size, values) for size in (users // 10, users))
    if not find_spec("duckdb"):
        workspace.progress.say(
            "the one-machine script is left out, as it needs: pip install duckdb"
        )
    elif not workspace.root.is_local:
        workspace.progress.say(
            "the one-machine script is left out, as it needs --out on a local disk"
        )
    else:
        script = partial(time_script, Path(str(workspace / str(users))), values, full["graph"])
        full["script"] = workspace.stage("time the script", script)
    return describe(tenth, full)


def time_jobs(run: Run, users: int, values: int, engine: str = "tiled") -> Figures:
    """Run the jobs as a user would, and gather what their summaries measured."""
    folder = run.workspace / str(users)
    ingested = ingest_generated(run, folder, users, values, engine)
    options = {"graph": (folder / "ingest").uri, "top_values": values, "engine": engine}
    inferred = run_within(
        run, folder / "infer", "infer", attribute="city", methods="attriinfer", **options
    )
    default = run_within(run, folder / "default", "infer", attribute="city", **options)
    found = run_within(run, folder / "found", "reidentify", graph=options["graph"], engine=engine)

    seconds = {**ingested["timings"], **inferred["timings"]}
    seconds |= {
        f"default: {name}": stage_seconds for name, stage_seconds in default["timings"].items()
    }
    del seconds["total"], seconds["default: total"]
    seconds["ingest"] = ingested["timings"]["total"]
    for name, summary in {
        "ingest and infer": inferred,
        "ingest and default infer": default,
    }.items():
        seconds[name] = seconds["ingest"] + summary["timings"]["total"]
    seconds |= {"infer": inferred["timings"]["total"], "reidentify": found["timings"]["total"]}
    peaks = [summary["peak_memory_mb"] for summary in (ingested, inferred, default)]
    return {
        **{key: inferred[key] for key in ("graph", "counts", "propagation", "priors", "risk")},
        "seconds": seconds,
        "peak_memory_mb": {key: max(peak[key] for peak in peaks) for key in peaks[0]},
        "precision": {
            name: method["top_k"][0]["precision"] for name, method in default["methods"].items()
        },
    }


def time_script(folder: Path, values: int, graph: Figures) -> Figures:
    """Run the script in a process of its own, with our held-out users, and check its results."""
    import duckdb

    out, db = folder / "script", duckdb.connect()
    out.mkdir(exist_ok=True)
    ours = db.read_parquet([str(file) for file in (folder / "infer/predictions").glob("*.parquet")])
    ours = ours.filter("method = 'attriinfer' and rank = 1")
    ours.filter("is_target").select("user").write_parquet(str(out / "hidden.parquet"))
    arguments = folder / "generate", out / "hidden.parquet", values, out
    script = Path(__file__).with_name("peers") / "attriinfer_script.py"
    command = [sys.executable, "-P", str(script), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"the script exited with {done.returncode}: {done.stderr[-300:]}")
    record: Figures = json.loads(done.stdout)

    ours.create_view("ours")
    db.read_parquet(str(out / "predictions.parquet")).filter("rank = 1").create_view("theirs")
    ((users, same),) = db.sql("""
        select count(*), count(*) filter (ours.value = theirs.value)
        from ours full join theirs using ("user")
    """).fetchall()
    if any(graph[name] != count for name, count in record["graph"].items()):
        raise RuntimeError(f"the script read another graph than ours: {record['graph']}")
    return record | {
        "predicted_users": users,
        "same_first_guess": same / users,
        "agrees": same >= MIN_AGREEMENT * users,
    }


def describe(tenth: Figures, full: Figures) -> Measured:
    growth = {
        name: full["seconds"][name] / seconds
        for name, seconds in tenth["seconds"].items()
        if name in full["seconds"]
    }
    rows = [
        [name, f"{tenth['seconds'][name]:.1f}", f"{full['seconds'][name]:.1f}", f"{ratio:.1f}"]
        for name, ratio in growth.items()
    ]
    header = ["seconds", *(f"{size['graph']['users']:,} users" for size in (tenth, full)), "growth"]
    peak = full["peak_memory_mb"]["all_processes"]
    title = f"ingest, infer --methods attriinfer and the default infer, which peak at {peak:,} MB"
    figures: Figures = {"results": {"full": full, "tenth": tenth}, "growth": growth}
    ratio = full["seconds"]["reidentify"] / full["seconds"]["infer"]
    figures["reidentify_to_infer"] = ratio
    caption = f"reidentify takes {ratio:.2f} times as long as infer --methods attriinfer."
    tables = [TextTable(title, header, rows, caption=caption)]
    if "script" in full:
        figures["ratios_to_script"], beside = _beside_script(full)
        tables.append(beside)
    return Measured(figures, tables)


def _beside_script(full: Figures) -> tuple[dict[str, float], TextTable]:
    ours, script = full["seconds"], full["script"]
    steps, whole = (
        full["propagation"]["attriinfer"]["step_seconds"],
        sum(script["seconds"].values()),
    )
    pairs = {
        "step": (median(steps), median(script["product_seconds"])),
        "ingest": (ours["ingest"], sum(script["seconds"][name] for name in SCRIPT_INGEST)),
        **{name: (ours[name], whole) for name in ("ingest and infer", "ingest and default infer")},
    }
    ratios = {
        name: our_seconds / script_seconds for name, (our_seconds, script_seconds) in pairs.items()
    }
    rows = [
        [name, f"{our_seconds:.1f}", f"{script_seconds:.1f}", f"{ratios[name]:.2f}"]
        for name, (our_seconds, script_seconds) in pairs.items()
    ]
    title = (
        f"Beside the script, which {'agrees' if script['agrees'] else 'DOES NOT AGREE'}: its first "
        f"guess is attriinfer's for {script['same_first_guess']:.2%} of "
        f"{script['predicted_users']:,} users. Its step is SciPy's product alone"
    )
    return ratios, TextTable(title, ["seconds", "leakgauge", "the script", "ratio"], rows)
