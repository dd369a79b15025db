"""The options of `anonymize`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from leakgauge.errors import require
from leakgauge.microdata.headings import Headings, column_name, column_names, is_among
from leakgauge.microdata.reidentify.settings import KeySettings
from leakgauge.options import Choice, Whole, option
from leakgauge.settings import LedgerSettings
from leakgauge.tables.schema import Column, Schema

MAX_KEYS = 32
MAX_K = 1_000
MAX_L = 100


class AnonymizeSettings(KeySettings, LedgerSettings):
    """Generalise a table until its people and their secrets are hidden, and write it if it passes.

    The risk is that of the written table, and of the earlier one beside it that --compare names. It
    lacks the columns of --id and --drop, and keeps all others but the keys as they were typed. A
    key that is neither --ordered nor has a hierarchy can only be suppressed.
    """

    job = "anonymize"
    example = "--table people.csv --keys zip,sex,age --ordered age --id name --k 5 --out release"

    k: int = option("The fewest people who may share their keys.", Whole(2, MAX_K))
    l: int | None = option(  # noqa: E741
        "The fewest values of each secret that such a class may have.",
        Whole(1, MAX_L),
        default=None,
    )
    importance: Sequence[str] = option(
        "The keys to spare, the most needed first.", Headings(), default=()
    )
    recoding: str = option(
        "local generalises each class only as far as it needs; global gives each key one level, "
        "and drops the rows that still stand out.",
        Choice(["local", "global"]),
        default="local",
    )

    def check(self) -> None:
        super().check()
        require(
            {
                f"--keys takes up to the limit of {MAX_KEYS} columns": len(self.keys) <= MAX_KEYS,
                "--l needs --sensitive": self.l is None or bool(self.sensitive),
                "--importance takes some of the --keys": self._are_keys(*self.importance),
                "--id is left out of the table, so it cannot name one of the --keys, nor a "
                "--sensitive or --keep column": not is_among(
                    self.id, [*self.keys, *self.sensitive, *self.keep]
                ),
            }
        )

    @property
    def schemas(self) -> tuple[Schema]:
        audited = self.table_schema
        uncopied = column_names([*self.keys, self.id, *self.drop])
        # `is_key` makes the reader doubt how a published file shows its keys. This file is not the
        # one to be published, so none of its columns is marked.
        columns = {
            column.name: replace(column, is_copied=column.name not in uncopied, is_key=False)
            for column in audited.columns
        }
        for heading in self.drop:
            name = column_name(heading)
            columns.setdefault(name, Column(name, "unread", optional=True, heading=heading))
        if self.id:
            advice = " --id takes one column; leave out any others with --drop."
            columns[column_name(self.id)] = replace(columns[column_name(self.id)], advice=advice)
        audited = replace(audited, copies_others=True, may_be_published=True)
        return (replace(audited, columns=tuple(columns.values())),)
