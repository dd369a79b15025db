"""The decorator that ties a function to its job, for its help text and its errors on keywords."""

from __future__ import annotations

import inspect
import re
import textwrap
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import click
from pyspark.sql import SparkSession

from leakgauge.api.keywords import differs_by_table, forms_of, names_input
from leakgauge.api.messages import FLAG, KeywordError, did_you_mean, explaining_flags, spellings
from leakgauge.commands.job import Job
from leakgauge.commands.options.config import takes_several

Keywords = ParamSpec("Keywords")
Returned = TypeVar("Returned")

# For the keywords that no option has, or whose option's help only suits the command line.
_HELP = {
    "spark": "The session to use. By default the running one, or else a new one.",
    "scratch": "Where the result's tables lie until it is closed. By default the temporary folder; "
    "on a cluster, give one that every executor can reach.",
    "max_risk": "The limit on the risk, from 0 to 1, by which the result gets a verdict.",
    "min_k": "The verdict is fail if anyone's keys are shared by fewer people than this.",
    "attribute": "The attribute to infer, or a list of several to audit under one verdict.",
    "columns": 'Your names for columns, as in {"src": "follower", "targets.user": "id"}.',
    "no_header": "The keywords of the tables that have no header. `columns` then takes positions "
    'from 1, as in {"user": 2}.',
    "crosstab": "The tables that you will publish with their margins, each as a list of public "
    'columns: [["sex", "age"], ["region"]] is two tables.',
    "predicates": "Your own queries. Takes a list of SQL conditions, or the path of a file with "
    "one on each line.",
    "out": "The folder for the store.",
}
_COMMAND_LINE_ONLY = re.compile(r" (It may be repeated|Takes several)\.")
# What to do instead of giving a keyword that most functions do not take.
_HINTS_FOR_ABSENT_KEYWORDS = {
    "out": "; call save(folder) on the result",
    "overwrite": "; give it to the result's save()",
    "spark": "; it uses the session of its Spark DataFrames, or else the running one",
    "config": "; read the file with tomllib, and give its settings as keywords",
}


def function_of(
    job: Job,
) -> Callable[[Callable[Keywords, Returned]], Callable[Keywords, Returned]]:
    """Make a function check its keywords, and document them from the job's options.

    The section Parameters is put into the function's docstring, before its section Returns.
    """

    def decorate(function: Callable[Keywords, Returned]) -> Callable[Keywords, Returned]:
        signature = inspect.signature(function)
        options = {str(option.name): option for option in job.command().params}
        python_spellings = spellings(
            options[name] for name in signature.parameters if name in options
        )

        @wraps(function)
        def checked(*args: Keywords.args, **keywords: Keywords.kwargs) -> Returned:
            _check_call(job.name, signature.parameters, args, keywords)
            with explaining_flags(python_spellings):
                return function(*args, **keywords)

        entries = [
            _parameter_doc(name, options.get(name), python_spellings)
            for name in signature.parameters
        ]
        section = "\n".join(["Parameters", "----------", *entries, "", "Returns\n"])
        checked.__doc__ = (inspect.getdoc(function) or "").replace("Returns\n", section, 1)
        return checked

    return decorate


def _check_call(
    name: str,
    known: Mapping[str, inspect.Parameter],
    args: tuple[Any, ...],
    keywords: Mapping[str, Any],
) -> None:
    if unknown := [keyword for keyword in keywords if keyword not in known]:
        hint = _HINTS_FOR_ABSENT_KEYWORDS.get(unknown[0]) or did_you_mean(unknown[0], known, "{}=")
        raise KeywordError(
            f"{name}() got an unexpected keyword argument '{unknown[0]}'"
            + (hint or f"; help(leakgauge.{name}) lists its keywords")
        )
    takes_session = "spark" in known
    spark = args[0] if args else keywords.get("spark")
    max_positional = 1 if takes_session else 0
    if len(args) > max_positional or not isinstance(spark, SparkSession | None):
        first = next(keyword for keyword in known if keyword != "spark")
        prefix = "a SparkSession or None, and then " if takes_session else ""
        raise KeywordError(f"{name}() takes {prefix}only keywords, such as {first}=")
    needed = (
        keyword for keyword, parameter in known.items() if parameter.default is parameter.empty
    )
    if missing := [f"{keyword}=" for keyword in needed if keyword not in keywords]:
        raise KeywordError(f"{name}() needs {' and '.join(missing)}")


def _parameter_doc(
    name: str, option: click.Parameter | None, python_spellings: Mapping[str, str]
) -> str:
    text = _HELP.get(name) or _help_of(option, python_spellings)
    lines = textwrap.wrap(
        text, 88, initial_indent="    ", subsequent_indent="    ", break_on_hyphens=False
    )
    return "\n".join([name, *lines])


def _help_of(option: Any, python_spellings: Mapping[str, str]) -> str:
    """An option's help, reworded for a Python caller."""
    text = FLAG.sub(
        lambda flag: f"`{python_spellings.get(flag[0], flag[0]).removesuffix('=')}`", option.help
    )
    text = re.sub(r" +\[default: (.*)\]", r" By default \1.", _COMMAND_LINE_ONLY.sub("", text))
    if names_input(option):
        return f"{text} Takes {forms_of(option.name)}."
    if differs_by_table(option):
        return f"{text} Takes one value for all tables, or a dict by their keywords."
    if isinstance(option.type, click.Choice):
        return f"{text} Takes {' or '.join(map(repr, option.type.choices))}."
    return f"{text} Takes one value or a list." if takes_several(option) else text
