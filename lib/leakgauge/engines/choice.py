"""Choosing an engine by the data's size alone, so that a cluster's size cannot change a result."""

from leakgauge.engines.engine import Engine
from leakgauge.engines.task import TaskEngine
from leakgauge.engines.tiled import TiledEngine
from leakgauge.errors import InputError
from leakgauge.runs.workspace import Workspace

# What fits one task.
MAX_TASK_ROWS = 12_000_000  # of the input tables together
MAX_TASK_CELLS = 25_000_000  # of the largest dense matrix
FORCED_TASK_FACTOR = 4  # an explicit `--engine task` may pass those limits by this factor

ENGINES: dict[str, type[Engine]] = {"task": TaskEngine, "tiled": TiledEngine}


def fits_one_task(rows: int, cells: int, factor: int = 1) -> bool:
    return rows <= factor * MAX_TASK_ROWS and cells <= factor * MAX_TASK_CELLS


def choose_engine(wanted: str, rows: int, cells: int = 0) -> str:
    """The name of the engine to run: the one that is wanted, or for `auto` the one that suits."""
    if wanted == "auto":
        return "task" if fits_one_task(rows, cells) else "tiled"
    if wanted == "task" and not fits_one_task(rows, cells, FORCED_TASK_FACTOR):
        raise InputError(
            "this input is past the limit of --engine task, which is "
            f"{FORCED_TASK_FACTOR * MAX_TASK_ROWS:,} rows, and "
            f"{FORCED_TASK_FACTOR * MAX_TASK_CELLS:,} scores (the users and items, times the "
            "attribute's values). Leave out --engine."
        )
    return wanted


def engine_for(workspace: Workspace, rows: int, cells: int = 0) -> Engine:
    return ENGINES[choose_engine("auto", rows, cells)](workspace)
