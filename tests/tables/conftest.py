"""Reading a table as a job would, with the reading options as they are typed."""

import shlex
from itertools import count

import pytest

from leakgauge.jobs.catalog import Job
from leakgauge.jobs.command_line import parse
from leakgauge.options import Switch, option
from leakgauge.tables.options import DecimalSettings
from leakgauge.tables.reader import open_table


@pytest.fixture
def typed():
    def typed(flags, *tables):
        class Reading(DecimalSettings):
            job, example, schemas = "read", "", tables
            edges_header: bool | None = option("", Switch(), default=None)

        return parse(Job(Reading, None), [*shlex.split(flags), "--out=unused"])[0].read_options()

    return typed


@pytest.fixture
def load(spark, workspace, tmp_path, typed):
    """Gives a table's rows, sorted, and the table as it was checked."""
    runs = count()

    def load(name, schema, flags="", with_further=False):
        table = open_table(spark, str(tmp_path / name), schema, typed(flags, schema))
        checked = table.save(workspace.within(str(next(runs))))
        further = [] if with_further else [f"further_{at}" for at in range(len(checked.further))]
        return sorted(map(tuple, checked.frame.drop(*further).collect()), key=str), checked

    return load
