"""Choosing an engine by the data's size alone, so that a cluster's size cannot change a result."""

from leakgauge.engines.engine import Engine
from leakgauge.engines.task import TaskEngine
from leakgauge.engines.tiled import TiledEngine
from leakgauge.errors import InputError
from leakgauge.runs.workspace import Workspace

# What fits one task.
MAX_TASK_ROWS = 12_000_000  # of the input tables together
MAX_TASK_CELLS = 25_000_000  # of the largest dense matrix
ON_REQUEST = 4  # times as much may go into one task, if the user asks for that

ENGINES: dict[str, type[Engine]] = {"task": TaskEngine, "tiled": TiledEngine}


def fits_one_task(rows: int, cells: int, room: int = 1) -> bool:
    return rows <= room * MAX_TASK_ROWS and cells <= room * MAX_TASK_CELLS


def choose_engine(wanted: str, rows: int, cells: int = 0) -> str:
    """The name of the engine to run. Only `auto` is replaced."""
    if wanted == "auto":
        return "task" if fits_one_task(rows, cells) else "tiled"
    if wanted == "task" and not fits_one_task(rows, cells, ON_REQUEST):
        raise InputError(
            f"this graph is past the limit of --engine task, which is "
            f"{ON_REQUEST * MAX_TASK_ROWS:,} rows, and {ON_REQUEST * MAX_TASK_CELLS:,} for users "
            "and items times values. Leave out --engine."
        )
    return wanted


def engine_for(workspace: Workspace, rows: int, cells: int = 0) -> Engine:
    return ENGINES[choose_engine("auto", rows, cells)](workspace)
