"""How an option is declared: as one field of a settings class.

    top_k: int = option("Values to predict for each user.", Whole(1), default=3)

The flag --top-k, the TOML key, the Python keyword, the help of each and the check of the value all
follow from that line. A value is read by the same code wherever it comes from.
"""

from __future__ import annotations

import csv
import dataclasses
import difflib
import io
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import MISSING, dataclass
from os import PathLike, fspath
from typing import Any, ClassVar, Literal, dataclass_transform

from leakgauge.errors import InputError


class OptionError(InputError, TypeError):
    """An option that is unknown or missing, or a value that it does not take."""


def did_you_mean(word: str, known: Iterable[str], form: str = "{!r}") -> str:
    """A hint with the closest known word in the format `form`, or nothing if none is close."""
    close = difflib.get_close_matches(word.lower(), list(known), n=1)
    return f"; did you mean {form.format(close[0])}?" if close else ""


def is_single(value: object) -> bool:
    return isinstance(value, str | bytes) or not isinstance(value, Iterable)


class Kind:
    """What an option takes. This base class takes any one text."""

    metavar = "NAME"  # stands for the value in --help
    takes = ""  # its limits in words, for errors
    is_limited = False  # so that the help should state them too

    def read(self, value: Any) -> Any:
        """The value as a settings field holds it. Reading that again must not change it."""
        if not is_single(value):
            raise OptionError(f"takes one value, not a {type(value).__name__}")
        try:
            return self._read_text(str(value))
        except ValueError:
            raise OptionError(
                f"takes {self.takes}, not {str(value)!r}{self._hint(value)}"
            ) from None

    def _read_text(self, text: str) -> Any:
        return text

    def _hint(self, value: object) -> str:
        return ""

    def from_flags(self, texts: Sequence[str]) -> Any:
        """What to read, given the text after each use of the flag."""
        if len(texts) > 1:  # Keeping only the last would audit half of what was asked.
            raise OptionError(f"takes one value, but is repeated. {self._instead_of_repeating}")
        return texts[0]

    _instead_of_repeating = "Give it once, and run the job again for any other value."

    def to_flags(self, value: Any) -> list[str]:
        """The reverse of `from_flags`."""
        return [str(value)]

    def saved(self, value: Any) -> Any:
        """The value as a result's `settings` hold it."""
        return value


class Text(Kind):
    def __init__(self, metavar: str = "NAME") -> None:
        self.metavar = metavar


class Switch(Kind):
    """A flag with its negation, so that the command line can undo a settings file."""

    takes = "true or false"

    def _read_text(self, text: str) -> bool:
        if text.lower() not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
            raise ValueError(text)
        return text.lower() in ("true", "yes", "on", "1")


class Choice(Kind):
    def __init__(self, names: Iterable[str]) -> None:
        self.names, self.is_limited = tuple(names), True
        self.takes = " or ".join(filter(None, [", ".join(self.names[:-1]), self.names[-1]]))

    def _read_text(self, text: str) -> str:
        if text not in self.names:
            raise ValueError(text)
        return text

    def _hint(self, value: object) -> str:
        return did_you_mean(str(value), self.names)


class Number(Kind):
    """A finite number. It may equal `least` or `most`, but not `above` or `below`."""

    metavar, _noun = "NUMBER", "a number"

    def __init__(
        self,
        least: float | None = None,
        most: float | None = None,
        *,
        above: float | None = None,
        below: float | None = None,
    ) -> None:
        self._least, self._most, self._above, self._below = least, most, above, below
        ends = {"of at least": least, "above": above, "up to": most, "below": below}
        limits = " and ".join(f"{word} {end:,}" for word, end in ends.items() if end is not None)
        if least is not None and most is not None:
            limits = f"from {least:,} to {most:,}"
        self.takes = f"{self._noun} {limits}".strip()
        self.is_limited = bool(limits)

    def _read_text(self, text: str) -> float:
        number = self._parse(text)
        is_within = (
            (self._least is None or number >= self._least)
            and (self._most is None or number <= self._most)
            and (self._above is None or number > self._above)
            and (self._below is None or number < self._below)
        )
        if not is_within:
            raise ValueError(text)
        return number

    def _parse(self, text: str) -> float:
        if not math.isfinite(number := float(text)):
            raise ValueError(text)
        return number


class Whole(Number):
    """A whole number, which may also be written like 1e4."""

    metavar, _noun = "N", "a whole number"

    def _parse(self, text: str) -> int:
        number = super()._parse(text)
        if not number.is_integer():
            raise ValueError(text)
        return int(text) if text.isdecimal() else int(number)  # a float would round a long seed


class Either(Kind):
    def __init__(self, first: Kind, second: Kind) -> None:
        self._first, self._second, self.is_limited = first, second, True
        self.metavar = f"{first.metavar}|{second.metavar}"
        self.takes = f"{first.takes}, or {second.takes}"

    def _read_text(self, text: str) -> Any:
        try:
            return self._first._read_text(text)
        except ValueError:
            return self._second._read_text(text)


class Repeated(Kind):
    """Several values, with a flag for each. A dict gives texts such as `src=follower`."""

    def __init__(self, each: Kind, *, least: int = 0, most: int | None = None) -> None:
        self.each, self._least, self._most = each, least, most
        self.metavar, self.takes, self.is_limited = each.metavar, each.takes, each.is_limited

    def read(self, value: Any) -> Any:
        values = tuple(dict.fromkeys(map(self.each.read, self._parts(value))))
        if len(values) < self._least:
            raise OptionError("needs a value")
        if self._most is not None and len(values) > self._most:
            raise OptionError(f"takes up to {self._most:,} values, not {len(values):,}")
        return values

    def _parts(self, value: Any) -> Iterable[Any]:
        if isinstance(value, Mapping):
            return _key_value_texts(value)
        if isinstance(value, set | frozenset):  # whose order differs from process to process
            return sorted(value, key=str)
        return [value] if is_single(value) else value

    def from_flags(self, texts: Sequence[str]) -> Any:
        return texts

    def to_flags(self, value: Any) -> list[str]:
        return [text for part in self._parts(value) for text in self.each.to_flags(part)]

    def saved(self, value: Any) -> Any:
        return [self.each.saved(part) for part in self._parts(value)]


class Spaced(Repeated):
    """Several values, which may also follow one flag, as in `--defense none noise:2`."""

    def __init__(self, each: Kind) -> None:
        super().__init__(each)
        self.metavar = f"{each.metavar} ..."


class ListOf(Repeated):
    """A list such as `a,b`, in which a name that holds a comma goes in double quotes.

    Repeated flags add up, since a lost column or attack could let a leak pass.
    """

    def __init__(self, each: Kind | None = None, *, least: int = 0, most: int | None = None):
        super().__init__(each or Text(), least=least, most=most)
        self.metavar = f"{self.each.metavar},..."

    def _parts(self, value: Any) -> Iterable[Any]:
        if isinstance(value, str):
            value = next(csv.reader([" ".join(value.splitlines())], skipinitialspace=True), [])
        parts = (part.strip() if isinstance(part, str) else part for part in super()._parts(value))
        return [part for part in parts if not isinstance(part, str) or part]

    def from_flags(self, texts: Sequence[str]) -> Any:
        return [part for text in texts for part in self._parts(text)]

    def to_flags(self, value: Any) -> list[str]:
        text = io.StringIO()
        csv.writer(text, lineterminator="").writerow(self._parts(value))
        return [text.getvalue()]


def _key_value_texts(values: Mapping[Any, Any], prefix: str = "") -> Iterator[str]:
    """A nested dict gives texts such as `targets.user=id`."""
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _key_value_texts(value, f"{prefix}{key}.")
        elif value is not None:
            yield f"{prefix}{key}={value}"


@dataclass(frozen=True, eq=False)
class InMemory:
    """What a Python caller gave in place of a path: a DataFrame, some lines or a result."""

    content: Any
    description: str  # which stands for it in a result's settings

    def __reduce__(self) -> tuple[Any, ...]:
        """Settings travel to Spark's tasks, and the caller's data must not go with them."""
        return InMemory, (None, self.description)


class Path(Kind):
    """A path or URI of one of these things. A Python caller may give the thing itself."""

    metavar = "PATH"
    _instead_of_repeating = (
        "To read several files as one table, name their folder or a wildcard pattern."
    )

    def __init__(
        self, of: Literal["table", "store", "lines", "result", "folder"], *, is_input: bool = True
    ) -> None:
        """A change in the files of an input makes a different run, and --out must avoid them."""
        self.of, self.is_input = of, is_input

    def read(self, value: Any) -> Any:
        if isinstance(value, InMemory):
            return value
        if not (text := super().read(fspath(value) if isinstance(value, PathLike) else value)):
            raise OptionError("is empty; give a path")
        return text

    def saved(self, value: Any) -> Any:
        return value.description if isinstance(value, InMemory) else value


@dataclass(frozen=True)
class Option:
    """One declared option."""

    help: str
    kind: Kind
    default: Any
    is_required: bool
    is_subject: bool  # --compare takes only a result with the same value
    names_people: bool  # a result keeps only a digest of it, and no report shows it
    adds_to_config: bool  # the flags add to a settings file's list, and do not replace it
    is_python_only: bool
    name: str = ""

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    @property
    def path_kind(self) -> Path | None:
        """What its path leads to, or each of its paths, if it takes any."""
        kind = self.kind.each if isinstance(self.kind, Repeated) else self.kind
        return kind if isinstance(kind, Path) else None

    @property
    def negation(self) -> str:
        """The flag that turns a switch off."""
        return f"--no-{self.flag[2:]}"

    @property
    def alternative(self) -> str | None:
        """The flag that this one excludes, if its help starts like "In place of --holdout"."""
        found = re.match(r"In place of (--[\w-]+)", self.help)
        return found[1] if found else None

    @property
    def described(self) -> str:
        """Its help, with what it takes where that is limited."""
        return f"{self.help} Takes {self.kind.takes}." if self.kind.is_limited else self.help

    def read(self, value: Any) -> Any:
        """The checked value. None stands for the default."""
        value = self.default if value is None else value
        try:
            return None if value is None else self.kind.read(value)
        except OptionError as error:
            raise OptionError(f"{self.flag} {error}") from None

    def saved(self, value: Any) -> Any:
        return None if value is None else self.kind.saved(value)


def option(
    help: str,
    kind: Kind,
    *,
    default: Any = MISSING,
    is_subject: bool = False,
    names_people: bool = False,
    adds_to_config: bool = False,
    is_python_only: bool = False,
) -> Any:
    """Declare an option. Without a default it is required. `Option` explains the other keywords."""
    is_required = default is MISSING
    default = None if is_required else default
    declared = Option(
        help, kind, default, is_required, is_subject, names_people, adds_to_config, is_python_only
    )
    return dataclasses.field(default=default, metadata={"option": declared})


def fixed(*, default: Any, init: Literal[False] = False) -> Any:
    """Take an inherited option away from a job, which then always has this value."""
    return dataclasses.field(default=default, init=init)


@dataclass_transform(kw_only_default=True, frozen_default=True, field_specifiers=(option, fixed))
class Options:
    """Each subclass is a frozen dataclass whose fields are options, checked when it is made."""

    # By name. The required ones come first, and a class's own come before those that it inherits.
    options: ClassVar[dict[str, Option]]

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, kw_only=True)(cls)
        fields = {field.name: field for field in dataclasses.fields(cls)}  # type: ignore[arg-type]
        names = (name for base in cls.__mro__ for name in vars(base).get("__annotations__", ()))
        declared = [
            dataclasses.replace(fields[name].metadata["option"], name=name)
            for name in names
            if name in fields and fields[name].metadata
        ]
        declared.sort(key=lambda option: not option.is_required)
        cls.options = {option.name: option for option in declared}

    def __post_init__(self) -> None:
        problems = []
        for name, declared in self.options.items():
            try:
                object.__setattr__(self, name, declared.read(getattr(self, name)))
            except OptionError as error:
                problems.append(str(error))
        if problems:
            raise OptionError("; ".join(problems))
        self._require(is_path=False)
        self.check()

    def check(self) -> None:
        """Refuse values that do not go together. An override calls `super().check()` first."""

    def check_inputs(self) -> None:
        """Refuse a wrong choice of input files.

        This is apart from `check`, because code that has its tables at hand need not name any.
        """
        self._require(is_path=True)

    def _require(self, is_path: bool) -> None:
        missing = [
            declared.flag
            for name, declared in self.options.items()
            if declared.is_required and getattr(self, name) is None
            if isinstance(declared.kind, Path) == is_path
        ]
        if missing:
            raise OptionError(f"the job needs {' and '.join(missing)}")
