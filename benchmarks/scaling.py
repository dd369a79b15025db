"""`ingest`, `infer` and `reidentify` as whole commands on a large graph, beside a plain script.

Every command is a new process in local mode, and so is the script. Their times include the start.
"""

from __future__ import annotations

import json
import sys
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import median

import leakgauge
from benchmarks.measuring import (
    COMMAND,
    GRAPH_TABLES,
    Figures,
    Measured,
    plain_environment,
    run_command,
    tabulate,
    timed,
)
from benchmarks.settings import BenchmarkSettings
from leakgauge.jobs.gate import EXIT_CODES
from leakgauge.outcome import Run
from leakgauge.report.page import TextTable

# The commands that are set beside the script together.
COMPARED = {
    "ingest and infer --methods attriinfer": ("ingest", "attriinfer"),
    "ingest and the default infer": ("ingest", "default"),
    "the gate from the store": ("gate",),
}
# The share of first guesses that must be the same. It is below 1 because the script's
# LIBLINEAR penalises the intercept and MLlib does not, which matters more with fewer users.
MIN_AGREEMENT = 0.95


def scaling(settings: BenchmarkSettings, run: Run) -> Measured:
    workspace, values = run.workspace, settings.values
    if not workspace.root.is_local:
        raise leakgauge.InputError("scaling runs on one machine, so --out must be on its disk")
    folder = Path(str(workspace / "commands"))
    commands = {
        name: workspace.stage(f"time {name}", partial(time_command, words, folder / name))
        for name, words in commands_for(folder, settings.network_size().users, values).items()
    }
    script = None
    if find_spec("duckdb"):
        timing = partial(time_script, folder, values, commands["ingest"]["graph"])
        script = workspace.stage("time the script", timing)
    else:
        workspace.progress.say("the script is left out, as it needs: pip install duckdb")
    return describe(commands, script)


def commands_for(folder: Path, users: int, values: int) -> dict[str, list[str]]:
    """The words of each command, by the name of its result folder. Each needs those before it."""
    tables = [f"--{name}=file:{folder}/generate/{name}" for name in GRAPH_TABLES]
    store = [f"--graph=file:{folder}/ingest", "--engine=tiled"]
    infer = ["infer", *store, "--attribute=city", f"--top-values={values}"]
    return {
        "generate": ["generate", "--preset=paper", f"--users={users}", f"--values={values}"],
        "ingest": ["ingest", *tables, "--engine=tiled"],
        "attriinfer": [*infer, "--methods=attriinfer"],
        "default": infer,
        "gate": [*infer, "--summary-only", "--max-risk=0.2"],
        "reidentify": ["reidentify", *store],
    }


def time_command(words: list[str], out: Path) -> Figures:
    """The command's seconds, and what its summary measured."""
    command = [*COMMAND, *words, f"--out=file:{out}", "--overwrite"]
    codes = list(EXIT_CODES.values())
    _, seconds = timed(partial(run_command, command, plain_environment(), codes))
    summary = json.loads((out / "summary.json").read_text())
    return {
        "seconds": seconds,
        "peak_memory_mb": summary["peak_memory_mb"]["all_processes"],
        "precision": {
            name: method["top_k"][0]["precision"]
            for name, method in summary.get("methods", {}).items()
        },
        **{key: summary.get(key) for key in ("timings", "graph", "counts", "propagation", "risk")},
    }


def time_script(folder: Path, values: int, graph: Figures) -> Figures:
    """Run the script in a process of its own, with our held-out users, and check its results."""
    import duckdb

    out, db = folder / "script", duckdb.connect()
    out.mkdir(exist_ok=True)
    ours = db.read_parquet([str(file) for file in folder.glob("attriinfer/predictions/*.parquet")])
    ours = ours.filter("method = 'attriinfer' and rank = 1")
    ours.filter("is_target").select("user").write_parquet(str(out / "hidden.parquet"))
    arguments = folder / "generate", out / "hidden.parquet", values, out
    script = Path(__file__).with_name("peers") / "attriinfer_script.py"
    command = [sys.executable, "-P", script, *arguments]
    printed, seconds = timed(partial(run_command, command, plain_environment()))
    record: Figures = json.loads(printed)

    ours.create_view("ours")
    db.read_parquet(str(out / "predictions.parquet")).filter("rank = 1").create_view("theirs")
    ((users, same),) = db.sql("""
        select count(*), count(*) filter (ours.value = theirs.value)
        from ours full join theirs using ("user")
    """).fetchall()
    if any(graph[name] != count for name, count in record["graph"].items()):
        raise RuntimeError(f"the script read another graph than ours: {record['graph']}")
    return record | {
        "seconds": seconds,
        "timings": record["seconds"],
        "predicted_users": users,
        "same_first_guess": same / users,
        "agrees": same >= MIN_AGREEMENT * users,
    }


def describe(commands: dict[str, Figures], script: Figures | None) -> Measured:
    timings = commands | ({"the script": script} if script else {})
    title = f"Whole commands on {commands['ingest']['graph']['users']:,} users"
    tables = [tabulate(title, "command", timings, {"seconds": ".1f", "peak_memory_mb": ","})]
    figures: Figures = {"results": timings}
    if script:
        figures["ratios_to_script"], beside = _beside_script(commands, script)
        tables.append(beside)
    return Measured(figures, tables)


def _beside_script(
    commands: dict[str, Figures], script: Figures
) -> tuple[dict[str, float], TextTable]:
    steps = commands["attriinfer"]["propagation"]["attriinfer"]["step_seconds"]
    pairs = {"step": (median(steps), median(script["product_seconds"]))} | {
        about: (sum(commands[name]["seconds"] for name in names), script["seconds"])
        for about, names in COMPARED.items()
    }
    ratios = {name: ours / theirs for name, (ours, theirs) in pairs.items()}
    rows = [
        [name, f"{ours:.1f}", f"{theirs:.1f}", f"{ratios[name]:.2f}"]
        for name, (ours, theirs) in pairs.items()
    ]
    title = (
        f"Beside the script, which {'agrees' if script['agrees'] else 'DOES NOT AGREE'}: its first "
        f"guess is attriinfer's for {script['same_first_guess']:.2%} of "
        f"{script['predicted_users']:,} users. Its step is SciPy's product alone"
    )
    return ratios, TextTable(title, ["seconds", "leakgauge", "the script", "ratio"], rows)
