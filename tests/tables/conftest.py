"""Reading a table as a job would, with the reading options as they are typed."""

import shlex
from itertools import count

import click
import pytest

from leakgauge.commands.options.tables import EDGES_HEADER, READ_OPTIONS, read_options
from leakgauge.tables.reader import open_table


@pytest.fixture
def typed():
    def typed(flags, *schemas):
        command = click.Command("job", params=[*READ_OPTIONS, EDGES_HEADER])
        return read_options(command.make_context("job", shlex.split(flags)).params, schemas)

    return typed


@pytest.fixture
def load(spark, workspace, tmp_path, typed):
    """Gives a table's rows, sorted, and the table as it was checked."""
    runs = count()

    def load(name, schema, flags=""):
        table = open_table(spark, str(tmp_path / name), schema, typed(flags, schema))
        checked = table.load(workspace.within(str(next(runs))))
        return sorted(map(tuple, checked.frame.collect()), key=str), checked

    return load
