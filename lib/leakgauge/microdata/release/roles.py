"""A released file, and the role that each of its columns has."""

from __future__ import annotations

from dataclasses import dataclass

import pyarrow as pa

from leakgauge.microdata.cells import TidyTable
from leakgauge.microdata.headings import column_names, is_among
from leakgauge.microdata.reidentify.audit import Reidentification
from leakgauge.microdata.reidentify.settings import KeySettings
from leakgauge.microdata.release.evidence import Release


@dataclass(frozen=True)
class Roles:
    """The columns of one table that are published, by their headings."""

    keys: list[str]
    secrets: list[str]
    person: list[str]  # the column of ids, or none
    household: list[str]  # all of its columns, or none
    kept: list[str]  # which no outsider knows, the weights among them
    unnamed: list[str]  # which no option names, so that they are taken as known

    @classmethod
    def of(cls, table: TidyTable, settings: KeySettings) -> Roles:
        def published(*headings: str | None) -> list[str]:
            return [each for each in table.has(headings) if not is_among(each, settings.drop)]

        household = published(*settings.household)
        household = household if len(household) == len(settings.household) else []
        ties = [settings.id, *household]
        kept = [
            each for each in published(*settings.keep, settings.weights) if not is_among(each, ties)
        ]
        named = set(column_names([*settings.keys, *settings.sensitive, *ties, *kept]))
        others = (heading for name, heading in table.headings.items() if name not in named)
        keys, secrets = published(*settings.keys), published(*settings.sensitive)
        return cls(keys, secrets, published(settings.id), household, kept, published(*others))

    @classmethod
    def of_earlier(cls, table: TidyTable, settings: KeySettings) -> Roles:
        """For a table that is out already. Its own audit has seen to its other columns."""
        keys, secrets = table.has(settings.keys), table.has(settings.sensitive)
        named = column_names([*keys, *secrets])
        others = [each for name, each in table.headings.items() if name not in named]
        return cls(keys, secrets, [], [], others, [])

    @property
    def all(self) -> list[str]:
        return [*self.keys, *self.secrets, *self.person, *self.household, *self.kept, *self.unnamed]


@dataclass(frozen=True, eq=False)
class ReleasedFile(Release):
    """A release with all that the audit knows about it."""

    name: str  # what messages call it
    roles: Roles
    head: pa.Table  # its first rows, in their order
    figures: Reidentification | None  # of its own classes, if it has any key
