"""An option that weakens the attack can fail a gate, and cannot pass it."""

import numpy as np
import pandas as pd
import pytest

import leakgauge
from leaks import background, profiles, with_like


def verdict(job, **options):
    with job(max_risk=0.3, **options) as result:
        return result.verdict, " ".join(result.warnings)


@pytest.mark.parametrize(
    "weaker",
    [
        {"methods": "attriinfer,behavior"},
        {"holdout": 0.9},
        {"as_published": True},
        {"min_behaviors": 2},
        {"top_values": 2},
    ],
)
def test_on_a_graph(spark, weaker):
    random = np.random.default_rng(0)
    holds = random.random(2_000) < 0.5
    secret = np.where(holds, "a", random.choice(["b", "c"], 2_000, p=[0.8, 0.2]))
    safe = background(random, 2_000) | {"profiles": profiles(secret=secret)}
    found, warnings = verdict(leakgauge.infer, **safe, attribute="secret", **weaker)
    assert found == "inconclusive"
    assert f"--{next(iter(weaker)).replace('_', '-')}" in warnings
    leaking = with_like(safe, holds)
    assert verdict(leakgauge.infer, **leaking, attribute="secret", **weaker)[0] == "fail"


@pytest.fixture(scope="module")
def people(spark):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.integers(400, size=(2_000, 3)), columns=list("abc"))
    return table.assign(secret=random.integers(2, size=len(table)))


@pytest.mark.parametrize("queries", [None, 200])
def test_on_queries_about_a_secret(people, queries):
    options = {"table": people.head(100), "public": "a,b,c", "secret": "secret", "trials": 8}
    options |= {"queries": queries, "attacks": "bayes", "single_target": False}
    noisy = options | {"defense": "noise:500"}
    found, warnings = verdict(leakgauge.reconstruct, **noisy, as_published=True)
    assert (found, "--as-published" in warnings) == ("inconclusive", True)
    assert verdict(leakgauge.reconstruct, **options, defense="none", as_published=True)[0] == "fail"
    if queries:
        assert verdict(leakgauge.reconstruct, **noisy)[0] == "pass"


@pytest.mark.parametrize(("defense", "expected"), [("noise:500", "inconclusive"), ("none", "pass")])
def test_one_trial_can_pass_only_counts_that_are_not_drawn(people, defense, expected):
    options = {"table": people.assign(a=people.a % 2), "secret": "secret", "crosstab": ["a"]}
    assert verdict(leakgauge.reconstruct, **options, defense=defense, trials=1)[0] == expected


@pytest.mark.parametrize(
    ("options", "with_noise"),
    [
        ({}, "pass"),
        ({"as_published": True}, "inconclusive"),
        ({"trials": 1}, "inconclusive"),
        ({"probabilities": "analytic"}, "inconclusive"),
    ],
)
def test_on_queries_about_members(people, options, with_noise):
    options = {
        "table": people.head(50),
        "population": people,
        "public": "a,b,c",
        "trials": 4,
    } | options
    with leakgauge.membership(
        **options, defense=["none", "noise:500"], queries=500, max_risk=0.3
    ) as result:
        assert [level["verdict"] for level in result.summary["levels"]] == ["fail", with_noise]
