import inspect
from pkgutil import resolve_name

import click
import pytest
from hypothesis import given
from hypothesis import strategies as st

from leakgauge import InputError
from leakgauge.jobs.catalog import JOBS, Job, load_job
from leakgauge.jobs.command_line import command_options, parse
from leakgauge.jobs.python_calls import function_of
from leakgauge.options import Switch, Whole, option
from leakgauge.settings import Settings
from running import ROOT, settings_of

INFER = ["--graph", "store", "--attribute", "city"]


def test_flags_win_over_the_settings_file(tmp_path):
    text = 'top-k = 5\nmax_risk = 0.2\nmethods = ["social"]\noverwrite = true\nhomophily = 0.01\n'
    (tmp_path / "job.toml").write_text(
        text + '[columns]\n"targets.user" = "id"\n', encoding="utf-8-sig"
    )
    flags = ["--top-k", "2", "--config", str(tmp_path / "job.toml"), "--no-overwrite"]
    settings, destination = parse(load_job("infer"), [*flags, *INFER, "--out=out"])
    assert (settings.top_k, settings.max_risk, settings.methods) == (2, 0.2, ("social",))
    assert (settings.homophily, settings.columns) == (0.01, ("targets.user=id",))
    assert not destination.overwrite


def test_a_flag_wins_over_its_alternative_in_the_settings_file(tmp_path):
    words = ["infer", *INFER, "--config", path := tmp_path / "job.toml"]
    path.write_text("holdout = 0.5")
    assert settings_of(*words, "--folds=3").folds == 3
    path.write_text("folds = 3")
    settings = settings_of(*words, "--holdout=0.5")
    assert (settings.folds, settings.holdout) == (None, 0.5)
    with pytest.raises(InputError, match="leave out --holdout"):
        settings_of(*words, "--folds=3", "--holdout=0.5")


def test_columns_to_drop_add_up_over_flags_and_a_settings_file(tmp_path):
    (tmp_path / "job.toml").write_text('keys = ["a, b"]\ndrop = ["name"]\nsensitive = "x,y"')
    words = ["anonymize", "--config", tmp_path / "job.toml", "--table=t", "--k=2"]
    settings = settings_of(*words)
    assert (settings.keys, settings.drop, settings.sensitive) == (("a, b",), ("name",), ("x", "y"))
    settings = settings_of(*words, "--drop=c", "--drop=d", "--sensitive=z")
    assert (settings.drop, settings.sensitive) == (("name", "c", "d"), ("z",))


def test_a_settings_file_takes_tables_as_lists_or_as_text(tmp_path):
    (tmp_path / "a.toml").write_text('crosstab = [["a", "b,c"], "d,e"]')
    settings = settings_of(
        "reconstruct", "--table=t", "--secret=s", "--config", tmp_path / "a.toml"
    )
    assert settings.crosstab == (("a", "b,c"), ("d", "e"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("max-risks = 0.1", "did you mean 'max-risk'"),
        ("top-k = 2.5", "whole number"),
        ("top-k = [1]", "one value"),
        ("top-k", "not TOML"),
        ("top-k = 1\ntop_k = 2", "twice"),
    ],
)
def test_a_bad_settings_file_is_refused(tmp_path, text, message):
    (tmp_path / "job.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        settings_of("infer", "--config", tmp_path / "job.toml", *INFER)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--methods magic --top-k 0", r"not 'magic'.*--top-k"),
        ("--max-risk nan", "a number from 0 to 1"),
        ("--max-risk 5", "a number from 0 to 1"),
        ("--homophily nan", "--homophily takes"),
        ("--top-values 5000", "from 2 to 1,000"),
        ("--edges e.csv", "either it or them"),
        ("--columns who=user", "OURS=YOURS"),
        ("--encoding klingon", "unknown"),
        ("--sheet a --sheet b", "--sheet takes one value for each table"),
        ("--skip-rows targets=1 --skip-rows targets=2", "--skip-rows takes one value for each"),
        ("--columns user=a --columns user=b", "'user' twice"),
    ],
)
def test_bad_options_are_refused(flags, message):
    with pytest.raises(InputError, match=message):
        settings_of("infer", *INFER, *flags.split())


@pytest.mark.parametrize(
    "words",
    [
        "reconstruct --table t --crosstab a --secret hiv --secret=pet",
        "infer --behaviors a --behaviors b --profiles p --attribute x",
        "reidentify --table t --keys a --max-risk 0.1 --max-risk 0.9",
    ],
)
def test_a_flag_that_takes_one_value_cannot_be_repeated(words):
    name, *flags = words.split()
    with pytest.raises(InputError, match="takes one value, but is repeated"):
        settings_of(name, *flags)


def test_lists_switches_and_values_for_several_tables_can_be_repeated():
    flags = "--attribute pet --overwrite --no-overwrite --sheet a --sheet targets=b"
    options = settings_of("infer", *INFER, *flags.split())
    assert (options.attribute, options.sheet) == (("city", "pet"), ("a", "targets=b"))


@given(st.sampled_from(list(JOBS)), st.data())
def test_any_value_is_taken_or_refused_with_a_message(name, data):
    job = load_job(name)
    flag = data.draw(
        st.sampled_from(
            [
                option.flag
                for option in command_options(job).values()
                if not isinstance(option.kind, Switch)
            ]
        )
    )
    value = data.draw(st.sampled_from(["", "0", "-1", "1e400", "nan", "9" * 30, "a=b,", "é"]))
    try:
        assert parse(job, [*job.settings.example.split(), flag, value])[1].out
    except InputError as error:
        assert str(error)  # noqa: PT017


@pytest.mark.parametrize("name", JOBS)
def test_every_job_has_an_entry_file_and_a_working_example(name):
    assert f'run_job("{name}")' in (ROOT / "jobs" / f"{name}.py").read_text()
    assert callable(resolve_name(f"leakgauge.{JOBS[name][1]}"))
    assert parse(load_job(name), load_job(name).settings.example.split())[0].seed == 0


@pytest.mark.parametrize("path", sorted((ROOT / "conf").glob("*.toml")), ids=lambda path: path.name)
def test_the_example_settings_are_valid(path):
    assert parse(load_job(path.stem.split("-")[0]), ["--config", str(path)])[1].out


def test_defenses_may_follow_one_flag_or_several_or_come_from_a_file(tmp_path):
    (tmp_path / "job.toml").write_text('defense = ["none", "noise:1,2", "round:3"]')
    forms = ["--defense none noise:1,2 round:3", "--defense=none noise:1,2 --defense round:3"]
    for form in [*forms, f"--config {tmp_path / 'job.toml'}"]:
        options = parse(load_job("recover"), f"{form} --pushes p --truth t --out o".split())
        assert options[0].defense == ("none", "noise:1,2", "round:3")


@given(st.lists(st.text('ab, ."', min_size=1).map(str.strip).filter(bool), min_size=1))
def test_any_names_can_be_given_by_quoting_them(names):
    text = ", ".join('"{}"'.format(name.replace('"', '""')) for name in names)
    assert parse(load_job("reidentify"), ["--table", "t", "--keys", text, "--out", "o"])[
        0
    ].keys == tuple(dict.fromkeys(names))


@pytest.mark.parametrize(
    ("name", "flag", "first", "second"),
    [
        ("infer", "withheld", "age,job", "pet"),
        ("infer", "methods", "social", "stacked"),
        ("defend", "risk", "value", "average"),
        ("reconstruct", "public", "sex", "age"),
        ("reconstruct", "attacks", "bayes", "box"),
        ("membership", "queries", "2000", "100"),
        ("reidentify", "ignore-zeros", "zip", "age"),
    ],
)
def test_a_repeated_list_adds_up(name, flag, first, second):
    job = load_job(name)
    repeated = parse(
        job, [*job.settings.example.split(), f"--{flag}={first}", f"--{flag}={second}"]
    )
    assert repeated == parse(job, [*job.settings.example.split(), f"--{flag}={first},{second}"])


def test_one_field_gives_a_flag_a_key_a_keyword_help_and_a_check(tmp_path, capsys):
    class Painting(Settings):
        """Paint it."""

        job, example = "paint", ""
        coats_of_paint: int = option("How often to paint.", Whole(1, 9), default=2)

    job, config = Job(Painting, None), tmp_path / "job.toml"
    config.write_text("coats-of-paint = 3")
    function = function_of(Painting)(lambda settings, spark: settings)
    assert parse(job, ["--out=o", "--coats-of-paint=3"])[0] == Painting(coats_of_paint=3)
    assert parse(job, ["--out=o", f"--config={config}"])[0] == Painting(coats_of_paint=3)
    assert inspect.signature(function).parameters["coats_of_paint"].default == 2
    with pytest.raises(InputError, match="from 1 to 9, not '10'"):
        function(coats_of_paint=10)
    with pytest.raises(click.exceptions.Exit):
        parse(job, ["--help"])
    for help in (function.__doc__, capsys.readouterr().out):
        assert "How often to paint. Takes a whole number from 1 to 9." in " ".join(help.split())
