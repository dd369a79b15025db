"""The job `recover` on Spark, with both engines."""

import numpy as np
import pandas as pd
import pytest

import leakgauge
import leaky_releases as generated
from leakgauge.counts.mechanisms import Subsample
from leakgauge.counts.recover import attacks, hiding
from running import run_here, summary_of

USERS = 2_000


class Stopped(BaseException):
    """Ends a job as abruptly as a kill."""


@pytest.fixture(scope="module")
def log(spark, tmp_path_factory):
    """A design on which bayes succeeds and bounds does not, with its truth and exact counts."""
    folder = tmp_path_factory.mktemp("log")
    run_here(
        spark, "design", "--users", USERS, "--beta", 0.32, "--degree", 6, "--out", folder / "design"
    )
    pushes = pd.read_parquet(folder / "design/pushes")
    bits = np.random.default_rng(0).permutation(USERS) < USERS // 10
    truth = pd.DataFrame({"user": np.arange(USERS).astype(str), "value": bits.astype(int)})
    counts = pushes.merge(truth).groupby("article").value.sum().rename("count").reset_index()
    return pushes, truth, counts


def recover(spark, folder, *options, **tables):
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False)
    files = [f"--{name}={folder / name}.csv" for name in tables]
    code = run_here(spark, "recover", *files, *options, "--out", folder / "out")
    return code, summary_of(folder / "out"), pd.read_parquet(folder / "out/estimates")


def test_a_release_is_decoded_without_the_truth(spark, log, tmp_path):
    pushes, truth, counts = log
    unpublished = pd.DataFrame({"article": "draft", "user": ["0", "lurker"]})
    messy = pd.concat([pushes, pushes.head(3), unpublished]).sample(frac=1, random_state=0)
    code, summary, estimates = recover(
        spark, tmp_path, "--max-risk", 0.5, pushes=messy, counts=counts
    )
    assert code == 3
    assert estimates.merge(truth).eval("(probability > 0.5) == value").sum() == USERS
    assert list(estimates) == ["defense", "level", "user", "probability", "status"]
    assert estimates.set_index("user").status["lurker"] == "unresolved"
    assert {"repeated_pushes": 3, "articles_without_count": 1}.items() <= summary["counts"].items()
    assert summary["threshold"]["rate"] == pytest.approx(0.1, abs=0.002)
    assert not summary["threshold"]["recoverable"]
    assert not summary["trusted"]


def test_a_sweep_names_the_cheapest_level_that_passes_and_exits_by_the_worst(spark, log, tmp_path):
    pushes, truth, _ = log
    truth = pd.concat([truth, pd.DataFrame({"user": ["idle"], "value": 1})])
    worded = truth.assign(value=truth.value.map({0: "No", 1: "yes"}))
    defenses = ["none", "noise:4,8", "subsample-fixed:50%"]
    code, summary, estimates = recover(
        spark,
        tmp_path,
        "--defense",
        *defenses,
        "--max-risk",
        0.1,
        "--risk",
        "average",
        pushes=pushes,
        truth=worded,
    )
    levels = {level["spec"]: level for level in summary["levels"]}
    assert [level["verdict"] for level in levels.values()] == ["fail", "pass", "pass", "fail"]
    assert (code, summary["cheapest_passing"], summary["risk"]["estimate"]) == (3, "noise:4", 1)
    assert levels["noise:4"]["cost"] == pytest.approx(4, rel=0.1)
    assert levels["subsample-fixed:1000"]["risk"]["estimate"] == pytest.approx(0.5, abs=0.1)
    assert summary["counts"]["users_without_pushes"] == 1
    scored = estimates.merge(truth).query("user != 'idle'")
    wrong = (
        scored.assign(wrong=(scored.probability > 0.5) != scored.value)
        .groupby(["defense", "level"])
        .wrong
    )
    assert {
        (level["defense"], level["level"]): level["wrong_bits"] for level in levels.values()
    } == wrong.sum().to_dict()
    certain = scored[scored.status.str.startswith("certain")]
    assert (certain.status.str[-1].astype(int) == certain.value).all()


def test_the_largest_epsilon_that_passes_is_released(spark, log, tmp_path):
    pushes, truth, counts = log
    options = "--defense", "laplace:0.1,0.2,30", "--max-risk", 0.3, "--write-release"
    code, summary, _ = recover(spark, tmp_path, *options, pushes=pushes, truth=truth)
    assert (code, summary["release"]["spec"]) == (0, "laplace:0.2")
    assert summary["release"]["scale"] == pytest.approx(6 / 0.2)
    assert all(level["risk"]["low"] <= level["ceiling"] for level in summary["levels"])
    release = pd.read_csv(tmp_path / "out/release.csv", dtype={"article": str})
    assert list(release.article) == list(counts.article)
    assert (release["count"] - counts["count"]).clip(0).mean() == pytest.approx(15, rel=0.45)
    assert (release["count"].min(), summary["release"]["epsilon_spent"]) == (0, 0.2)

    tables = {"pushes": pushes[::-1], "truth": truth, "defense": "laplace:0.2", "seed": 1}
    with leakgauge.recover(**tables, max_risk=1, write_release=True) as again:
        assert again.tables["release"].toPandas().equals(release)
    given = {"pushes": pushes, "truth": truth, "counts": release, "released_with": "laplace:0.2"}
    with leakgauge.recover(**given) as result:
        assert result.trusted


def test_a_search_writes_no_counts_that_are_only_noise(spark, tmp_path):
    tables = generated.clusters(np.random.default_rng(0))
    options = "--defense=laplace", "--max-risk=0.2", "--write-release"
    code, summary, _ = recover(spark, tmp_path, *options, **tables)
    assert (code, summary["release"], bool(summary["useless_level"])) == (3, None, True)


@pytest.mark.parametrize(
    ("engine", "is_large"), [("task", False), ("tiled", False), ("tiled", True)]
)
def test_a_small_count_does_not_follow_from_its_total(
    spark, tmp_path, monkeypatch, engine, is_large
):
    if is_large:
        monkeypatch.setattr(hiding, "MAX_DRIVER_ARTICLES", 0)
    users = np.arange(6_000)
    articles = [*(users // 1_000), *["all"] * 6_000, *(10 + users % 1_000)]
    pushes = pd.DataFrame({"article": articles, "user": np.tile(users, 3)})[:-50]
    truth = pd.DataFrame({"user": users, "value": ((users < 3) | (users >= 1_000)) * 1})
    options = "--defense=suppress:4", "--max-risk=1", "--max-certain=6000", "--write-release"
    tables = {"pushes": pushes, "truth": truth}
    _, summary, _ = recover(spark, tmp_path, *options, f"--engine={engine}", **tables)
    release = pd.read_csv(tmp_path / "out/release.csv", dtype={"article": str})
    hidden = list(release.article[release["count"].isna()])
    assert hidden[0] == "0"
    assert len(hidden) == 2 + is_large
    squared_errors = (3 - 2) ** 2 + (len(hidden) - 1) * 2**2
    assert summary["levels"][0]["cost"] ** 2 == pytest.approx(squared_errors / len(release))


@pytest.mark.parametrize("engine", ["task", "tiled"])
def test_the_sample_that_is_written_is_attacked_itself(spark, monkeypatch, engine):
    users = np.arange(3_000)
    pushes = pd.DataFrame({"article": np.where(users < 2, 7, 10 * (users % 3)), "user": users})
    truth = pd.DataFrame({"user": users, "value": ((users < 2) | (users % 5 == 0)) * 1})
    options = {"pushes": pushes, "truth": truth, "engine": engine, "max_risk": 0.8}

    def audit(rows, takes_small_audience):
        def draw(self, counts):
            typical = np.floor(counts * self.level / self.rows)
            taken = np.where((counts <= 2) & takes_small_audience, counts, typical)
            return taken * self.rows / self.level

        monkeypatch.setattr(Subsample, "draw_for_publication", draw)
        with leakgauge.recover(**options, defense=f"subsample:{rows}", write_release=True) as found:
            return found.verdict, found.findings.certain, "release" in found.tables

    assert audit(60, takes_small_audience=True) == ("fail", 2, False)
    if engine == "task":
        assert audit(61, takes_small_audience=False) == ("pass", 0, True)


def test_an_empty_cell_is_read_as_a_hidden_count(spark, tmp_path):
    pushes = pd.DataFrame({"article": list("aabb"), "user": list("1223")})
    counts = pd.DataFrame({"article": ["a", "b"], "count": [None, 0]})
    _, summary, _ = recover(
        spark, tmp_path, "--released-with=suppress:3", pushes=pushes, counts=counts
    )
    assert summary["certain"] == 3


def test_a_stopped_decoding_on_spark_resumes_and_decides_as_one_task_does(
    spark, tmp_path, monkeypatch
):
    """With so many articles, the decoder needs only a few iterations."""
    random, users = np.random.default_rng(0), np.arange(400).astype(str)
    tables = {
        "pushes": pd.DataFrame(
            {"article": random.integers(0, 330, 1_200), "user": users.repeat(3)}
        ),
        "truth": pd.DataFrame({"user": users, "value": np.arange(400) < 40}),
    }
    for name, table in tables.items():
        table.to_csv(tmp_path / f"{name}.csv", index=False)
    options = [*(f"--{name}={tmp_path / name}.csv" for name in tables), "--max-risk=1"]
    options += ["--write-release", "--max-certain=400"]
    assert run_here(spark, "recover", *options, "--out", tmp_path / "task") == 0

    def stop_after_two(schedule, iteration):
        if iteration == 3:
            raise Stopped
        return schedule.full_step

    options += ["--engine=spark", "--out", tmp_path / "spark"]
    with monkeypatch.context() as patch:
        patch.setattr(attacks.Schedule, "step_size", stop_after_two)
        with pytest.raises(Stopped):
            run_here(spark, "recover", *options)
    assert run_here(spark, "recover", *options) == 0

    one, many = (summary_of(tmp_path / name) for name in ("task", "spark"))
    assert (one["blocks"], many["blocks"], many["trusted"]) == (1, 2, True)
    assert any(stage.startswith("decode the counts, to step") for stage in many["resumed"])
    for table in ("estimates", "release"):
        ours, theirs = (pd.read_parquet(tmp_path / name / table) for name in ("task", "spark"))
        pd.testing.assert_frame_equal(ours, theirs, atol=0.01)


def test_given_counts_of_a_dense_design_are_attacked_in_one_of_sparks_tasks(spark, tmp_path):
    """Article a goes to the users from 0 to a, so each two counts in a row give one user away."""
    articles, users = np.tril_indices(20)
    bits = np.arange(20) % 2
    tables = {
        "pushes": pd.DataFrame({"article": articles, "user": users}),
        "truth": pd.DataFrame({"user": range(20), "value": bits}),
        "counts": pd.DataFrame({"article": range(20), "count": bits.cumsum() + 0.1}),
    }
    options = "--released-with=noise:0.1", "--engine=tiled"
    _, summary, _ = recover(spark, tmp_path, *options, **tables)
    assert (summary["blocks"], summary["levels"][0]["wrong_bits"]) == (1, 0)
    assert not summary["trusted"]
    assert "So little noise" in summary["warnings"][0]
