"""From a function's keywords to its job's settings, and what a Python caller is told of them."""

from __future__ import annotations

import inspect
import os
import pathlib
import re
import sys
import textwrap
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial, update_wrapper
from itertools import product
from os import PathLike
from typing import Any, ParamSpec, Protocol, TypeVar

import pandas as pd
from py4j.protocol import Py4JJavaError
from pyspark.sql import DataFrame, SparkSession

from leakgauge.errors import InputError
from leakgauge.graph.store import GraphStore
from leakgauge.options import (
    InMemory,
    ListOf,
    Option,
    OptionError,
    Path,
    Repeated,
    Switch,
    did_you_mean,
    is_single,
)
from leakgauge.runs.session import session
from leakgauge.runs.storage import Location
from leakgauge.settings import Folder, Settings
from leakgauge.tables.options import ByTable

Keywords = ParamSpec("Keywords")
AnySettings = TypeVar("AnySettings", bound=Settings)
Returned = TypeVar("Returned", covariant=True)

_FLAG = re.compile(r"(?<![\w-])--[a-z][a-z-]*")
_FILE_NAME = re.compile(r"[\w~:-]*[./][\w~:./-]*")
# What a keyword takes, for each thing that its flag's path leads to.
_FORMS = {
    "table": "a pandas or Spark DataFrame, or a path",
    "store": "a GraphStore or a store's path",
    "lines": "a list of SQL conditions or a file's path",
    "result": "a Result or a result folder's path",
    "folder": "a folder's path",
}
_SPARK_HELP = "The session to use. By default the running one, or else a new one."
# What to do instead of giving a keyword that most functions do not take.
_HINTS_FOR_ABSENT_KEYWORDS = {
    "out": "; call save(folder) on the result",
    "overwrite": "; give it to the result's save()",
    "spark": "; it uses the session of its Spark DataFrames, or else the running one",
    "config": "; read the file with tomllib, and give its settings as keywords",
}


class SessionFirst(Protocol[Keywords, Returned]):
    """A job's function that may be given a session before its keywords."""

    def __call__(
        self, spark: SparkSession | None = None, *args: Keywords.args, **keywords: Keywords.kwargs
    ) -> Returned: ...


def function_of(
    settings: Callable[Keywords, AnySettings],
) -> Callable[[Callable[[AnySettings, SparkSession], Returned]], Callable[Keywords, Returned]]:
    """Turn a function of a job's settings and a session into one of that job's keywords.

    An editor takes the keywords from the settings class, through these annotations. `help` finds
    them in the signature and the docstring that are made here.
    """
    return lambda body: _function(settings, body, takes_session=False)


def session_function_of(
    settings: Callable[Keywords, AnySettings],
) -> Callable[[Callable[[AnySettings, SparkSession], Returned]], SessionFirst[Keywords, Returned]]:
    """As `function_of`, for a job that has no input from which to take a session."""
    return lambda body: _function(settings, body, takes_session=True)


def _function(
    kind: Any, body: Callable[..., Returned], takes_session: bool
) -> Callable[..., Returned]:
    spellings = spellings_of(kind.options.values())

    def function(*args: Any, **keywords: Any) -> Returned:
        spark = None
        if takes_session:
            spark, *args = args or [keywords.pop("spark", None)]  # type: ignore[assignment]
        if args or not isinstance(spark, SparkSession | None):
            first = "a SparkSession or None, and then " if takes_session else ""
            example = next(iter(kind.options))
            raise OptionError(f"{kind.job}() takes {first}only keywords, such as {example}=")
        with explaining_flags(spellings):
            settings = read_keywords(kind, keywords)
            spark = session_for(spark, *keywords.values())
            return body(_with_paths_for(spark, settings, keywords), spark)

    update_wrapper(function, body, assigned=("__module__", "__name__", "__qualname__"))
    function.__signature__ = _signature(kind, body, takes_session)  # type: ignore[attr-defined]
    function.__doc__ = _docstring(kind, body, takes_session, spellings)
    return function


def _signature(kind: Any, body: Callable[..., Any], takes_session: bool) -> inspect.Signature:
    fields, empty = inspect.signature(kind).parameters, inspect.Parameter.empty
    parameters = [
        fields[name].replace(default=empty) if option.is_required else fields[name]
        for name, option in kind.options.items()
    ]
    if takes_session:
        way, annotation = inspect.Parameter.POSITIONAL_OR_KEYWORD, "SparkSession | None"
        parameters.insert(0, inspect.Parameter("spark", way, default=None, annotation=annotation))
    return inspect.signature(body).replace(parameters=parameters)


def _docstring(
    kind: Any, body: Callable[..., Any], takes_session: bool, spellings: Mapping[str, str]
) -> str:
    """The job's help, then each keyword's, and then the function's own docstring."""
    helps = {"spark": _SPARK_HELP} if takes_session else {}
    helps |= {name: _keyword_help(option) for name, option in kind.options.items()}
    lines = [inspect.getdoc(kind) or "", "", "Parameters", "----------"]
    for name, text in helps.items():
        lines += [name, textwrap.indent(textwrap.fill(text, 84, break_on_hyphens=False), "    ")]
    if own := inspect.getdoc(body):
        returned, _, examples = own.partition("\n\n")
        lines += ["", "Returns", "-------", returned, "", "Examples", "--------", examples]
    text = "\n".join(lines)
    return _FLAG.sub(lambda flag: f"`{spellings.get(flag[0], flag[0]).removesuffix('=')}`", text)


def _keyword_help(option: Option) -> str:
    kind = option.kind
    if isinstance(kind, Path):
        return f"{option.help} Takes {_FORMS[kind.of]}."
    if option.path_kind:
        return f"{option.help} Takes {_FORMS[option.path_kind.of]}, or a list of them."
    if isinstance(kind, ByTable):
        return f"{option.help} Give one value for all tables, or a dict by their keywords."
    if _takes_lists(option):
        return f'{option.help} Give a list of such lists: [["sex", "age"], ["region"]] is two.'
    if isinstance(kind, Repeated):
        forms = "a dict" if "=" in kind.metavar else "one value or a list"
        return f"{option.described} Give {forms}."
    return option.described


def _takes_lists(option: Option) -> bool:
    return isinstance(option.kind, Repeated) and isinstance(option.kind.each, ListOf)


def read_keywords(kind: type[AnySettings], keywords: Mapping[str, Any]) -> AnySettings:
    """The checked settings, which need no Spark."""
    given = dict(keywords)
    for name, value in keywords.items():
        if (option := kind.options.get(name)) is None:
            hint = _HINTS_FOR_ABSENT_KEYWORDS.get(name) or did_you_mean(name, kind.options, "{}=")
            raise OptionError(
                f"{kind.job}() got an unexpected keyword argument '{name}'"
                + (hint or f"; help(leakgauge.{kind.job}) lists its keywords")
            )
        if option.path_kind and value is not None:
            given[name] = _for_each_path(
                option, partial(_as_input, name, option.path_kind.of), value
            )
        elif _takes_lists(option) and not is_single(value):
            given[name] = list(value)
            _refuse_flat(name, given[name])
    settings = kind(**given)
    settings.check_inputs()
    return settings


def _for_each_path(option: Option, change: Callable[[Any], Any], value: Any) -> Any:
    has_several = isinstance(option.kind, Repeated) and isinstance(value, list | tuple)
    return list(map(change, value)) if has_several else change(value)


def _as_input(name: str, thing: str, value: Any) -> Folder | InMemory:
    if isinstance(value, str | PathLike):
        return value
    if thing == "store" and isinstance(value, GraphStore):
        return value.location.uri
    if thing == "result" and isinstance(summary := getattr(value, "summary", None), dict):
        return InMemory(value, f"the {summary['job']} result of {summary['finished_at']}")
    if isinstance(value, DataFrame | pd.DataFrame):
        if thing == "table":
            library = "Spark" if isinstance(value, DataFrame) else "pandas"
            return InMemory(value, f"a {library} DataFrame")
    elif thing == "lines" and isinstance(value, Iterable):
        lines = list(value)
        if all(isinstance(line, str) for line in lines):
            return _conditions(lines)
    library = type(value).__module__.partition(".")[0]
    found = f"{'' if library == 'builtins' else f'{library} '}{type(value).__name__}"
    converters = ("to_spark", "to_pandas", "to_frame") if thing == "table" else ()
    hints = (f"; convert it with .{one}()" for one in converters if hasattr(type(value), one))
    raise OptionError(f"{name}= takes {_FORMS[thing]}, not a {found}{next(hints, '')}")


def _conditions(lines: list[str]) -> InMemory:
    return InMemory(lines, "a list of conditions")


def _refuse_flat(name: str, tables: list[Any]) -> None:
    """["a", "b"] may have been meant as one table, which would give away more than two."""
    if len(tables) > 1 and all(isinstance(table, str) and "," not in table for table in tables):
        raise OptionError(
            f"{name}={tables} could be one table or several. For one table of all these columns, "
            f"give {name}={[tables]}; for a table of each, {name}={[[each] for each in tables]}."
        )


def _with_paths_for(
    spark: SparkSession, settings: AnySettings, keywords: Mapping[str, Any]
) -> AnySettings:
    """The settings, with each path in the form that this session needs."""

    def locate(may_be_lines: bool, given: str | InMemory | None) -> str | InMemory | None:
        if not isinstance(given, str):
            return given
        is_path = not may_be_lines or _names_file(spark, given)
        return path_in(spark, given) if is_path else _conditions(given.splitlines())

    located: dict[str, Any] = {}
    for name, option in settings.options.items():
        if kind := option.path_kind:
            own = partial(locate, kind.of == "lines" and isinstance(keywords.get(name), str))
            located[name] = _for_each_path(option, own, getattr(settings, name))
    for name, folders in settings.named_folders().items():
        located[name] = list(getattr(settings, name))
        for (at, text), folder in product(enumerate(located[name]), folders):
            if text.endswith(f":{folder}"):
                located[name][at] = text.removesuffix(folder) + path_in(spark, folder)
    return replace(settings, **located)


def _names_file(spark: SparkSession, text: str) -> bool:
    """Text for `predicates` is the conditions themselves, unless it can only be meant as a path."""
    if _FILE_NAME.fullmatch(text):
        return True
    try:
        return "\n" not in text and Location.of(spark, path_in(spark, text)).exists()
    except (InputError, Py4JJavaError):
        return False


def session_for(*given: object) -> SparkSession:
    """The session of the first argument that has one, else the running one, else a new one."""
    spark = next(filter(None, map(_session_of, given)), None) or session()
    if type(spark).__module__.startswith("pyspark.sql.connect"):
        raise InputError("leakgauge needs a classic SparkSession, and this one is Spark Connect's")
    if spark.sparkContext._jsc is None:
        raise InputError(
            "the SparkSession of this data has been stopped; make the data again in a running one"
        )
    return spark


def _session_of(given: object) -> SparkSession | None:
    if isinstance(given, DataFrame):
        return given.sparkSession
    if isinstance(given, GraphStore):
        return given.location.spark
    return given if isinstance(given, SparkSession) else None


def path_in(spark: SparkSession, path: object) -> str:
    """A path as Spark needs it. Java does not expand ~, and does not follow Python's `chdir`."""
    text = os.path.expanduser(path if isinstance(path, PathLike) else str(path))  # noqa: PTH111
    is_relative = text and not re.match(r"/|[\w+.-]+:/|file:", text)
    if is_relative and Location.of(spark, ".").is_local:
        return str(pathlib.Path.cwd() / text)
    return text


def spellings_of(options: Iterable[Option]) -> dict[str, str]:
    """How each flag is written in Python."""
    spellings = {}
    for option in options:
        spellings[option.flag] = f"{option.name}="
        if isinstance(option.kind, Switch):
            spellings[option.flag] += "True"
            spellings[option.negation] = f"{option.name}=False"
    return spellings


@contextmanager
def explaining_flags(spellings: Mapping[str, str]) -> Iterator[None]:
    """Add to an `InputError` how its flags are written in Python, since the command shares it."""
    try:
        yield
    except InputError as error:
        message = str(error)
        if flags := [flag for flag in dict.fromkeys(_FLAG.findall(message)) if flag in spellings]:
            pairs = ", ".join(f"{flag} is {spellings[flag]}" for flag in flags)
            error.args = (f"{message} (In Python, {pairs})",)
        raise


def warn(message: str) -> None:
    """Issue a warning that points at the caller's own line, and not into leakgauge."""
    frame: Any = sys._getframe()
    level = 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("leakgauge."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
