import click
import pytest
from hypothesis import given
from hypothesis import strategies as st

from leakgauge import InputError
from leakgauge.commands import JOBS, load_job
from leakgauge.commands.options.parsing import parse
from running import ROOT

INFER = ["--graph", "store", "--attribute", "city", "--out", "out"]


def test_flags_win_over_the_settings_file(tmp_path):
    text = 'top-k = 5\nmax_risk = 0.2\nmethods = ["social"]\noverwrite = true\nhomophily = 0.01\n'
    (tmp_path / "job.toml").write_text(
        text + '[columns]\n"targets.user" = "id"\n', encoding="utf-8-sig"
    )
    flags = ["--top-k", "2", "--config", str(tmp_path / "job.toml"), "--no-overwrite"]
    options = parse(load_job("infer"), [*flags, *INFER])
    expected = {"top_k": 2, "max_risk": 0.2, "methods": ["social"], "overwrite": False}
    assert expected.items() <= options.items()
    assert options["columns"] == ["targets.user=id"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("max-risks = 0.1", "did you mean 'max-risk'"),
        ("top-k = 2.5", "integer"),
        ("top-k = [1]", "one value"),
        ("top-k", "not TOML"),
        ("top-k = 1\ntop_k = 2", "twice"),
    ],
)
def test_a_bad_settings_file_is_refused(tmp_path, text, message):
    (tmp_path / "job.toml").write_text(text)
    with pytest.raises(click.UsageError, match=message):
        parse(load_job("infer"), ["--config", str(tmp_path / "job.toml"), *INFER])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--methods magic --top-k 0", r"not 'magic'.*--top-k"),
        ("--max-risk nan", "finite"),
        ("--max-risk 5", "range"),
        ("--homophily nan", "--homophily takes"),
        ("--top-values 5000", "limit of 1,000"),
        ("--edges e.csv", "either it or them"),
        ("--columns who=user", "OURS=YOURS"),
        ("--encoding klingon", "unknown"),
        ("--sheet a --sheet b", "--sheet takes one value for each table"),
        ("--skip-rows targets=1 --skip-rows targets=2", "--skip-rows takes one value for each"),
        ("--columns user=a --columns user=b", "'user' twice"),
    ],
)
def test_bad_options_are_refused(flags, message):
    with pytest.raises((InputError, click.UsageError), match=message):
        parse(load_job("infer"), [*INFER, *flags.split()])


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
        parse(load_job(name), [*flags, "--out", "out"])


def test_lists_switches_and_values_for_several_tables_can_be_repeated():
    flags = "--attribute pet --overwrite --no-overwrite --sheet a --sheet targets=b"
    options = parse(load_job("infer"), [*INFER, *flags.split()])
    assert (options["attribute"], options["overwrite"]) == (["city", "pet"], False)


@given(st.sampled_from(list(JOBS)), st.data())
def test_any_value_is_taken_or_refused_with_a_message(name, data):
    job = load_job(name)
    flag = data.draw(st.sampled_from([option.opts[0] for option in job.options]))
    value = data.draw(st.sampled_from(["", "0", "-1", "1e400", "nan", "9" * 30, "a=b,", "é"]))
    try:
        assert parse(job, [*job.example.split(), flag, value])["out"]
    except (InputError, click.UsageError) as error:
        assert str(error)  # noqa: PT017


@pytest.mark.parametrize("name", JOBS)
def test_every_job_has_an_entry_file_and_a_working_example(name):
    assert f'run_job("{name}")' in (ROOT / "jobs" / f"{name}.py").read_text()
    assert parse(load_job(name), load_job(name).example.split())["seed"] == 0


@pytest.mark.parametrize("path", sorted((ROOT / "conf").glob("*.toml")), ids=lambda path: path.name)
def test_the_example_settings_are_valid(path):
    assert parse(load_job(path.stem.split("-")[0]), ["--config", str(path)])["out"]


def test_defenses_may_follow_one_flag_or_several_or_come_from_a_file(tmp_path):
    (tmp_path / "job.toml").write_text('defense = ["none", "noise:1,2", "round:3"]')
    forms = ["--defense none noise:1,2 round:3", "--defense=none noise:1,2 --defense round:3"]
    for form in [*forms, f"--config {tmp_path / 'job.toml'}"]:
        options = parse(load_job("recover"), f"{form} --pushes p --truth t --out o".split())
        assert options["defense"] == ("none", "noise:1,2", "round:3")


@given(st.lists(st.text('ab, ."', min_size=1).map(str.strip).filter(bool), min_size=1))
def test_any_names_can_be_given_by_quoting_them(names):
    text = ", ".join('"{}"'.format(name.replace('"', '""')) for name in names)
    assert (
        parse(load_job("reidentify"), ["--table", "t", "--keys", text, "--out", "o"])["keys"]
        == names
    )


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
    repeated = parse(job, [*job.example.split(), f"--{flag}={first}", f"--{flag}={second}"])
    assert repeated == parse(job, [*job.example.split(), f"--{flag}={first},{second}"])
