"""From a function's keywords to its job's options, which check them as they check flags."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from os import PathLike
from typing import Any

import click
import pandas as pd
from py4j.protocol import Py4JJavaError
from pyspark.sql import DataFrame, SparkSession

from leakgauge.api.messages import KeywordError, did_you_mean, warn
from leakgauge.api.results import Result
from leakgauge.api.sessions import path_in
from leakgauge.commands.job import InMemory, Job
from leakgauge.commands.options.config import as_default, takes_several
from leakgauge.commands.options.kinds import InputPath, Numbers
from leakgauge.errors import InputError
from leakgauge.graph.store import GraphStore
from leakgauge.runs.storage import Location
from leakgauge.tables.schema import Schema

RESULT_KEYWORDS = ("compare", "reconstruction")  # the keywords that take another result
# The keywords that name an input which is not a table, and what each one takes.
_FORMS_OF_OTHER_INPUTS = {
    "graph": "a GraphStore or a store's path",
    "hierarchies": "a folder's path",
    "predicates": "a list of SQL conditions or a file's path",
    "out": "a folder's path",
    **dict.fromkeys(RESULT_KEYWORDS, "a Result or a result folder's path"),
}
_FILE_NAME = re.compile(r"[\w~:-]*[./][\w~:./-]*")


def names_input(option: click.Parameter) -> bool:
    """Whether an option names data or a folder, and so takes a path or an object in its place."""
    return isinstance(option.type, InputPath) or option.name in _FORMS_OF_OTHER_INPUTS


def differs_by_table(option: click.Parameter) -> bool:
    """Whether an option may have another value for each table, as --sheet may."""
    return str(option.metavar).startswith("[TABLE=]")


def forms_of(name: str) -> str:
    """What a keyword that names an input takes, in words."""
    return _FORMS_OF_OTHER_INPUTS.get(name, "a pandas or Spark DataFrame, or a path")


def check_keywords(job: Job, keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Turn keywords into the job's checked options, without Spark. None stands for a default."""
    command = job.command()
    inputs: dict[str, str | InMemory] = {}
    # click must see some text for --out and for each input, so those get placeholders.
    values: dict[str, Any] = {} if "out" in keywords else {"out": "unused"}
    for option in command.params:
        name = str(option.name)
        if (value := keywords.get(name)) is None:
            continue
        if names_input(option):
            inputs[name], values[name] = _as_input(name, value), "checked"
        else:
            values[name] = as_default(option, _as_setting(option, value))
    try:
        options = command.make_context(job.name, [], default_map=values).params | inputs
    except click.BadParameter as error:
        raise _keyword_error(job, error, keywords) from None
    job.check(options)
    for option in filter(differs_by_table, command.params):
        _check_tables(str(option.name), keywords.get(str(option.name)), job.tables(options))
    return options


def with_paths_for(
    spark: SparkSession, job: Job, options: Mapping[str, Any], keywords: Mapping[str, Any]
) -> dict[str, Any]:
    """The options, with each path in the form that this session needs."""
    located = dict(options)
    for name in (str(option.name) for option in job.command().params if names_input(option)):
        given = keywords.get(name)
        if name == "predicates" and isinstance(given, str) and not _names_file(spark, given):
            located[name] = _conditions(given.splitlines())
        elif isinstance(given, str | PathLike):
            located[name] = path_in(spark, given)
    return located


def _as_input(name: str, value: Any) -> str | InMemory:
    if isinstance(value, str | PathLike):
        if not str(value):
            raise KeywordError(f"{name}= is empty; give {forms_of(name)}")
        return str(value)
    if name == "graph" and isinstance(value, GraphStore):
        return value.location.uri
    if name in RESULT_KEYWORDS and isinstance(value, Result):
        summary = value.summary
        return InMemory(summary, f"the {summary['job']} result of {summary['finished_at']}")
    if isinstance(value, DataFrame | pd.DataFrame):
        if name not in _FORMS_OF_OTHER_INPUTS:
            library = "Spark" if isinstance(value, DataFrame) else "pandas"
            return InMemory(value, f"a {library} DataFrame")
    elif name == "predicates" and isinstance(value, Iterable):
        lines = list(value)
        if all(isinstance(line, str) for line in lines):
            return _conditions(lines)
    raise KeywordError(
        f"{name}= takes {forms_of(name)}, not {_type_name(value)}{_conversion_hint(name, value)}"
    )


def _conditions(lines: list[str]) -> InMemory:
    return InMemory(lines, "a list of conditions")


def _names_file(spark: SparkSession, text: str) -> bool:
    """Text for `predicates` is the conditions themselves, unless it can only be meant as a path."""
    if _FILE_NAME.fullmatch(text):
        return True
    try:
        return "\n" not in text and Location.of(spark, path_in(spark, text)).exists()
    except (InputError, Py4JJavaError):
        return False


def _type_name(value: object) -> str:
    library = type(value).__module__.partition(".")[0]
    return f"a {'' if library == 'builtins' else f'{library} '}{type(value).__name__}"


def _conversion_hint(name: str, value: object) -> str:
    if name in _FORMS_OF_OTHER_INPUTS:
        return ""
    converters = (
        method for method in ("to_spark", "to_pandas", "to_frame") if hasattr(type(value), method)
    )
    return next((f"; convert it with .{method}()" for method in converters), "")


def _as_setting(option: click.Parameter, value: Any) -> Any:
    """A value as a settings file would hold it: one thing, or a list."""
    if _is_single(value):
        return _single_value(option, value)
    if not takes_several(option):
        raise KeywordError(f"{option.name}= takes one value, not {_type_name(value)}")
    if isinstance(value, Mapping):
        return list(_key_value_texts(value))
    parts = _as_list(value)
    if option.name == "crosstab":
        _warn_of_flat_tables(parts)
    return [_single_value(option, part) if _is_single(part) else _as_list(part) for part in parts]


def _is_single(value: object) -> bool:
    return isinstance(value, str | bytes) or not isinstance(value, Iterable)


def _single_value(option: click.Parameter, value: Any) -> Any:
    """Accept a float such as 1e4 where a whole number is due."""
    takes_whole_numbers = isinstance(option.type, click.types.IntParamType | Numbers)
    return (
        int(value)
        if takes_whole_numbers and isinstance(value, float) and value.is_integer()
        else value
    )


def _as_list(values: Iterable[Any]) -> list[Any]:
    """A list of the values. A set is sorted, since its order differs from process to process."""
    return sorted(values, key=str) if isinstance(values, set | frozenset) else list(values)


def _key_value_texts(values: Mapping[Any, Any], prefix: str = "") -> Iterator[str]:
    """A dict as texts such as `src=follower`. A nested one gives `targets.user=id`."""
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _key_value_texts(value, f"{prefix}{key}.")
        elif value is not None:
            yield f"{prefix}{key}={value}"


def _check_tables(name: str, value: object, schemas: Sequence[Schema]) -> None:
    """Refuse a dict with a misspelt table name, which the option would read as part of a value."""
    tables = [schema.name for schema in schemas]
    if isinstance(value, Mapping) and (unknown := [key for key in value if key not in tables]):
        raise KeywordError(
            f"the keys of {name}= must be among {', '.join(tables)}, and {unknown[0]!r} is not"
            + did_you_mean(str(unknown[0]), tables, "{!r}")
        )


def _warn_of_flat_tables(tables: list[Any]) -> None:
    """Warn if ["a", "b"] may have been meant as one table, which would give away more than two."""
    if len(tables) > 1 and all(isinstance(table, str) and "," not in table for table in tables):
        warn(
            f"crosstab={tables} audits {len(tables)} tables of one column each. For one table of "
            f"all these columns, give crosstab={[tables]}."
        )


def _keyword_error(
    job: Job, error: click.BadParameter, keywords: Mapping[str, Any]
) -> KeywordError:
    option = error.param
    if option is None:
        return KeywordError(error.message)
    if isinstance(error, click.MissingParameter):
        return KeywordError(f"{job.name}() needs {option.name}=")
    choices = option.type.choices if isinstance(option.type, click.Choice) else ()
    hint = did_you_mean(str(keywords.get(str(option.name))), map(str, choices), "{!r}")
    return KeywordError(f"{option.name}= has a wrong value: {error.message.rstrip('.')}{hint}")
