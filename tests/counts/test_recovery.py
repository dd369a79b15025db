"""The design, recover and thresholds jobs."""

import numpy as np
import pandas as pd
import pytest

import leakgauge
from leakgauge import InputError
from leakgauge.counts.defenses import Defense
from leakgauge.counts.recover import solving
from leakgauge.counts.recover.inputs import given_release, number_log
from leakgauge.counts.settings import RecoverSettings
from leakgauge.tables.reader import open_frame
from running import run_here, summary_of

USERS = 2_000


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


@pytest.mark.parametrize(
    ("decoder", "defense"),
    [
        pytest.param("bounds", "none", marks=pytest.mark.slow),
        ("bayes", "none"),
        pytest.param("bayes", "none noise:0.5", marks=pytest.mark.slow),
    ],
)
def test_sweeps_on_spark_decide_as_one_task_does(spark, decoder, defense):
    """With so many articles, each decoder needs only a few sweeps."""
    random = np.random.default_rng(0)
    users = np.arange(400).astype(str)
    articles = {"bounds": 110, "bayes": 330}[decoder]
    log = pd.DataFrame({"article": random.integers(0, articles, 1_200), "user": users.repeat(3)})
    pushes = spark.createDataFrame(log)
    truth = spark.createDataFrame(pd.DataFrame({"user": users, "value": np.arange(400) < 40}))
    found = []
    for engine in ("task", "spark"):
        options = {"decoder": decoder, "defense": defense, "engine": engine}
        with leakgauge.recover(
            pushes=pushes.repartition(1 + 2 * len(found)), truth=truth, **options
        ) as result:
            assert result.findings.trusted == (decoder == "bayes")
            assert all(level.converged for level in result.findings.levels)
            assert result.findings.blocks == 1 + len(found)
            estimates = result.tables["estimates"].toPandas()
            found.append(estimates.sort_values(["defense", "user"], ignore_index=True))
    assert found[1].probability.to_numpy() == pytest.approx(found[0].probability, abs=0.01)
    is_clear = (found[0].probability - 0.5).abs() > 0.01
    assert found[0].status[is_clear].equals(found[1].status[is_clear])
    assert (found[0].status == "certain 0").any()


def test_box_is_held_to_one_tasks_limit_of_distinct_pushes(spark, monkeypatch):
    monkeypatch.setattr(solving, "MAX_TASK_PUSHES", 2)
    rows = [("a", "x"), ("a", "y"), ("a", "y"), ("b", "y"), ("unpublished", "x")]
    pushes = spark.createDataFrame(rows, "article string, user string")
    counts = spark.createDataFrame([("a", 1), ("b", 1)], "article string, count int")
    with pytest.raises(leakgauge.InputError, match=r"^3 pushes are past one task's limit of 2"):
        leakgauge.recover(pushes=pushes, counts=counts, decoder="box")


def test_a_run_that_did_not_converge_cannot_pass(spark, log, tmp_path):
    options = "--defense", "noise:3", "--engine", "spark", "--max-sweeps", 2, "--max-risk", 0.9
    code, summary, _ = recover(spark, tmp_path, *options, pushes=log[0], truth=log[1])
    assert (code, summary["verdict"]) == (4, "inconclusive")
    assert "did not converge" in summary["warnings"][0]


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ([("a", 1), ("z", 1)], "the pushes lack.*'z'"),
        ([("a", 1), ("a", 1)], "more than one count"),
        ([("a", 3)], "above what their audience.*--released-with"),
        ([("a", 2), ("b", 0)], "contradicts.*bayes"),
    ],
)
def test_impossible_counts_are_refused(spark, counts, message):
    pushes = spark.createDataFrame(pd.DataFrame({"article": list("aabb"), "user": list("1223")}))
    given = spark.createDataFrame(pd.DataFrame(counts, columns=["article", "count"]))
    with pytest.raises(InputError, match=message):
        leakgauge.recover(pushes=pushes, counts=given)


def test_counts_that_the_defense_could_not_publish_are_refused(spark, workspace):
    pushes = spark.createDataFrame(pd.DataFrame({"article": "a", "user": ["1", "2"]}))
    log = number_log(pushes, 2, None, workspace)
    for count, defense, message in [
        (0.5, Defense("none"), "not whole numbers"),
        (1, Defense("round", 2), "not multiples of 2"),
    ]:
        counts = spark.createDataFrame(pd.DataFrame({"article": ["a"], "count": float(count)}))
        with pytest.raises(InputError, match=message):
            given_release(log, counts, defense)


def test_thresholds_sets_simulation_beside_theory(spark, tmp_path):
    options = "--degrees", 3, "--betas", "0.26,0.36", "--decoders", "bounds,bayes", "--trials", 4
    assert run_here(spark, "thresholds", *options, "--out", tmp_path / "out") == 0
    bounds = next(
        curve for curve in summary_of(tmp_path / "out")["curves"] if curve["decoder"] == "bounds"
    )
    assert bounds["exact_threshold"] == 0.36
    for point in bounds["points"]:
        assert point["error"]["estimate"] == pytest.approx(point["theory"], abs=0.03)
    assert len(pd.read_parquet(tmp_path / "out/trials")) == 16


def test_a_truth_that_the_counts_disprove_is_refused(spark):
    pushes = spark.createDataFrame(pd.DataFrame({"article": "a", "user": ["1", "2"]}))
    counts = spark.createDataFrame([("a", 2)], ["article", "count"])
    truth = spark.createDataFrame([("1", 1), ("2", 0)], ["user", "value"])
    with pytest.raises(InputError, match="the truth is wrong about 1 user\\."):
        leakgauge.recover(pushes=pushes, counts=counts, truth=truth)


def test_the_largest_epsilon_that_passes_is_released(spark, log, tmp_path):
    pushes, truth, counts = log
    options = "--defense", "laplace:0.1,0.2,30", "--max-risk", 0.3, "--write-release"
    code, summary, _ = recover(spark, tmp_path, *options, pushes=pushes, truth=truth)
    assert code == 3
    assert summary["release"]["spec"] == "laplace:0.2"
    assert summary["release"]["scale"] == pytest.approx(6 / 0.2)
    assert all(level["risk"]["low"] <= level["ceiling"] for level in summary["levels"])
    release = pd.read_csv(tmp_path / "out/release.csv", dtype={"article": str})
    assert list(release.article) == list(counts.article)
    assert (release["count"] - counts["count"]).abs().mean() == pytest.approx(30, rel=0.3)


def test_an_empty_count_is_a_hidden_one_under_suppress(spark, workspace):
    pushes = spark.createDataFrame(pd.DataFrame({"article": "a", "user": ["1", "2"]}))
    log, defense = number_log(pushes, 2, None, workspace), Defense("suppress", 3)
    schema = RecoverSettings(released_with="suppress:3").schemas[1]
    empty = (
        open_frame(spark.sql("select 'a' as article, '' as count"), schema).load(workspace).frame
    )
    published = given_release(log, empty, defense).toPandas()["count"].to_numpy()
    evidence = defense.read(published, np.array([2]), 2)
    assert (evidence.low, evidence.high) == (1, 2)
    with pytest.raises(InputError, match="small enough to be hidden, but are not empty"):
        given_release(log, empty.fillna(1), defense)
