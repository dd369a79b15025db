"""Running a sweep without Spark: its tasks in this process, and its stages and tables in memory."""

import json
from dataclasses import dataclass, field, replace
from unittest import mock

import numpy as np

from leakgauge.counts import sweep
from leakgauge.microdata.membership.scoring import Population
from leakgauge.microdata.reconstruct.secrets import SecretTable


@dataclass
class Memory:
    """Stands in for a workspace and for a result folder."""

    kept: dict = field(default_factory=dict)
    path: str = ""
    spark = None

    def part(self, name):
        return replace(self, path=f"{self.path}{name}/")

    __truediv__ = part

    def stage(self, name, compute):
        if self.path + name not in self.kept:
            self.kept[self.path + name] = json.dumps(compute(), allow_nan=False)
        return json.loads(self.kept[self.path + name])

    def write_rows(self, rows, part=None):
        self.kept[self.path] = rows

    def delete(self):
        self.kept.pop(self.path, None)


def without_spark(slots=1):
    return mock.patch.multiple(
        sweep,
        run_tasks=lambda _, work, items: list(map(work, items)),
        task_slots=lambda _: slots,
    )


def levels_of(kind, defenses):
    with without_spark():
        return sweep.Sweep(kind, kind.settings, Memory()).run(defenses)


def secret_table(public, bits, numbers=("age", "income")):
    """A row for each person."""
    holders, values = np.eye(2, dtype=int)[np.asarray(bits, int)], ["0", "1"]
    return SecretTable(public.astype(str), holders, frozenset(numbers), values, values)


def population_of(people, is_member, numbers=("age", "income", "street")):
    marked = people.assign(member=np.asarray(is_member, int))
    classes = marked.groupby(list(people)).member.agg(["sum", "size"])
    members, sizes = classes["sum"].to_numpy(), classes["size"].to_numpy()
    public = classes.index.to_frame(index=False).astype(str)
    return Population(public, frozenset(numbers), members, sizes - members)
