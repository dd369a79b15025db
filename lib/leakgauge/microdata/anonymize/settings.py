"""What a user may choose about `anonymize`, and its limits."""

from __future__ import annotations

from dataclasses import dataclass, replace

from leakgauge.errors import require
from leakgauge.microdata.headings import column_name, column_names, distinct_headings
from leakgauge.microdata.reidentify.settings import ReidentifySettings
from leakgauge.tables.schema import Column, Schema

RECODINGS = ("local", "global")
MAX_KEYS = 32
MAX_K = 1_000
MAX_L = 100
MAX_VALUES = 250_000  # of one key, and of one hierarchy


@dataclass(frozen=True, kw_only=True)
class AnonymizeSettings:
    """The options of `anonymize`, under the same names."""

    keys: tuple[str, ...]
    k: int
    sensitive: tuple[str, ...] = ()
    l: int | None = None  # noqa: E741
    ordered: tuple[str, ...] = ()
    id: str | None = None
    drop: tuple[str, ...] = ()
    recoding: str = "local"
    weights: str | None = None
    household: str | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        left_out = set(column_names([self.id, *self.drop]))
        require(
            {
                f"--keys takes from 1 column to the limit of {MAX_KEYS}": (
                    1 <= len(distinct_headings(self.keys)) <= MAX_KEYS
                ),
                f"--k must be a whole number from 2 to the limit of {MAX_K:,}": (
                    self.k in range(2, MAX_K + 1)
                ),
                f"--l must be a whole number from 1 to the limit of {MAX_L}": (
                    self.l is None or self.l in range(1, MAX_L + 1)
                ),
                "--l needs --sensitive": self.l is None or bool(self.sensitive),
                f"--recoding takes {' or '.join(RECODINGS)}": self.recoding in RECODINGS,
                "--id and --drop are left out of the table, so they cannot name one of the --keys "
                "or a --sensitive column": left_out.isdisjoint(
                    column_names([*self.keys, *self.sensitive])
                ),
            }
        )
        self.before()  # which checks the options that `reidentify` also has

    def before(self) -> ReidentifySettings:
        """The settings for the audit of the input."""
        return ReidentifySettings(
            keys=self.keys,
            sensitive=self.sensitive,
            id=self.id,
            ordered=self.ordered,
            weights=self.weights,
            household=self.household,
        )

    def after(self, with_id: bool = False) -> ReidentifySettings:
        """The settings for the audit of the written table."""
        weights, household = (self._if_kept(heading) for heading in (self.weights, self.household))
        person = self.id if with_id else None
        return replace(self.before(), ordered=(), id=person, weights=weights, household=household)

    def _if_kept(self, heading: str | None) -> str | None:
        return heading if heading and column_name(heading) not in column_names(self.drop) else None

    @property
    def schemas(self) -> tuple[Schema]:
        audited = self.before().schemas[0]
        uncopied = column_names([*self.keys, self.id, *self.drop])
        # `is_key` makes the reader doubt how a published file shows its keys. This file is not the
        # one to be published, so none of its columns is marked.
        columns = {
            column.name: replace(column, is_copied=column.name not in uncopied, is_key=False)
            for column in audited.columns
        }
        for heading in distinct_headings(self.drop):
            columns.setdefault(
                column_name(heading), Column(column_name(heading), "unread", heading=heading)
            )
        if self.id:
            advice = " --id takes one column; leave out any others with --drop."
            columns[column_name(self.id)] = replace(columns[column_name(self.id)], advice=advice)
        audited = replace(audited, copies_others=True, may_be_published=True)
        return (replace(audited, columns=tuple(columns.values())),)
