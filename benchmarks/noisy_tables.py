"""The census file's five tables under differential privacy, beside OpenDP's plain counts and mbi.

All three get the same noise on the same five tables, and add the margins up from those.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from math import sqrt
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

import leakgauge
from benchmarks.measuring import Figures, Measured, call, tabulate, timed
from benchmarks.settings import BenchmarkSettings
from benchmarks.small import CENSUS_TABLES
from leakgauge.counts.defenses import Defense
from leakgauge.errors import InputError
from leakgauge.microdata.crosstabs.fitting import margin_of, round_counts
from leakgauge.microdata.crosstabs.listing import ListedValues
from leakgauge.microdata.crosstabs.noisy import NoisyTables
from leakgauge.microdata.crosstabs.tables import Margin, margins_of
from leakgauge.outcome import Run

SECRET, EPSILON, DELTA = "uscitizen", 0.5, 1e-6
MBI_PYTHON = "LEAKGAUGE_MBI_PYTHON"  # names a Python that has mbi, which needs JAX

Tables = Mapping[Margin, NDArray[Any]]


def noisy(settings: BenchmarkSettings, run: Run) -> Measured:
    if not settings.data:
        raise InputError("this benchmark needs --data, a folder that has pums/FultonPUMS5full.csv")
    file = Path(settings.data, "pums/FultonPUMS5full.csv").resolve()
    tables = [tuple(columns.split(",")) for columns in CENSUS_TABLES]
    people = pd.read_csv(file, dtype=str)[[*dict.fromkeys(sum(tables, ())), SECRET]]
    values = {
        str(name): ListedValues.of(cells.unique(), name == SECRET) for name, cells in people.items()
    }
    request = NoisyTables(margins_of(tables), SECRET, values, DELTA, 1, 1)
    exact = _counted(people, values, tables)
    runs, audits, repeats = {}, {}, range(settings.seeds)
    for kind in ("gaussian", "laplace"):
        defense = request.calibrated(Defense(kind, EPSILON))
        plain = [timed(partial(_plain, people, values, tables, defense)) for _ in repeats]
        drawn = {
            "leakgauge": [timed(partial(_ours, people, request, defense)) for _ in repeats],
            "OpenDP's plain counts": plain,
            "mbi": _fitted_by_mbi(plain, defense),
        }
        for name, draws in drawn.items():
            if draws:
                figures = [_errors(own, exact) | {"seconds": seconds} for own, seconds in draws]
                means = {key: fmean(each[key] for each in figures) for key in figures[0]}
                ratio = means["seconds"] / fmean(seconds for _, seconds in plain)
                runs[f"{kind}, {name}"] = means | {"times_opendp": ratio}
        options: dict[str, Any] = {
            "table": file.as_uri(),
            "secret": SECRET,
            "crosstab": CENSUS_TABLES,
        }
        options |= {"values": people.melt(var_name="column").drop_duplicates(), "max_risk": 1}
        options |= {"defense": str(defense), "ledger": (run.workspace / "ledger").uri}
        with call(
            run, str(defense), leakgauge.reconstruct, write_release=True, **options
        ) as result:
            audits[kind] = result.summary["timings"]["total"]

    title = f"Five census tables at ε = {EPSILON}, as means of {settings.seeds} draws"
    if "laplace, mbi" not in runs:
        title += f". mbi was not run, since neither this Python nor ${MBI_PYTHON} has it"
    formats = {
        "rmse": ".1f",
        "negative": ".0f",
        "spread_of_totals": ".0f",
        "seconds": ".2f",
        "times_opendp": ".1f",
    }
    return Measured(
        {"results": runs, "audit_and_write_seconds": audits}, [tabulate(title, "", runs, formats)]
    )


def _counted(
    people: pd.DataFrame, values: Mapping[str, ListedValues], tables: Sequence[Margin]
) -> Tables:
    counted = {}
    for columns in tables:
        names = [*columns, SECRET]
        cells = pd.MultiIndex.from_product([values[name].labels for name in names])
        counts = people.value_counts(names).reindex(cells, fill_value=0)
        counted[columns] = counts.to_numpy().reshape(cells.levshape)
    return counted


def _plain(
    people: pd.DataFrame,
    values: Mapping[str, ListedValues],
    tables: Sequence[Margin],
    defense: Defense,
) -> Tables:
    add_noise = defense.mechanism(len(people)).draw_for_publication
    exact = _counted(people, values, tables)
    return {own: add_noise(table.ravel()).reshape(table.shape) for own, table in exact.items()}


def _ours(people: pd.DataFrame, request: NoisyTables, defense: Defense) -> Tables:
    rows = people.value_counts().reset_index()
    listed = request.draw(
        rows, request.given, defense, lambda noise, own: noise.draw_for_publication(own)
    )
    return round_counts(listed.tables)


def _fitted_by_mbi(
    plain: Sequence[tuple[Tables, float]], defense: Defense
) -> list[tuple[Tables, float]]:
    deviation, draws = sqrt(defense.mechanism(0).squared_errors(0)[1]), []
    for tables, _ in plain:
        named = {(*columns, SECRET): table for columns, table in tables.items()}
        sizes = {
            name: n
            for own, table in named.items()
            for name, n in zip(own, table.shape, strict=True)
        }
        listed = [(own, table.tolist()) for own, table in named.items()]
        draws.append({"deviation": deviation, "sizes": sizes, "tables": listed})
    script = Path(__file__).with_name("peers") / "mbi_script.py"
    command = [os.environ.get(MBI_PYTHON, sys.executable), "-I", str(script)]
    peer = subprocess.run(
        command, input=json.dumps(draws), capture_output=True, text=True, check=True
    )
    fits: list[tuple[Tables, float]] = []
    for fit, (tables, seconds) in zip(
        json.loads(peer.stdout.splitlines()[-1]), plain, strict=False
    ):
        fitted = zip(tables.items(), fit["tables"], strict=True)
        shaped = {own: np.reshape(counts, table.shape) for (own, table), counts in fitted}
        fits.append((shaped, seconds + fit["seconds"]))
    return fits


def _errors(drawn: Tables, exact: Tables) -> Figures:
    """Over the cells that hold somebody. A margin comes from the smallest table that has it."""
    drawn, errors, negative = dict(sorted(drawn.items(), key=lambda own: own[1].size)), [], 0
    for margin in margins_of(list(exact)):
        counts, truth = margin_of(drawn, margin), margin_of(exact, margin)
        is_held = truth.any(axis=-1)
        errors.append((counts - truth)[is_held].ravel())
        negative += int((counts[is_held] < 0).sum())
    return {
        "counts": sum(map(len, errors)),
        "rmse": sqrt(np.mean(np.concatenate(errors) ** 2)),
        "negative": negative,
        "spread_of_totals": float(np.ptp([table.sum() for table in drawn.values()])),
    }
