"""What reidentify's gate counts, and what keeps it from passing."""

import re

import numpy as np
import pandas as pd
import pytest

from running import run_here, summary_of


@pytest.fixture
def audit(spark, tmp_path):
    def reidentify(*options, **frames):
        for name, frame in frames.items():
            frame.to_csv(tmp_path / f"{name}.csv", index=False)
            options += (f"--{name}", tmp_path / f"{name}.csv")
        named = " ".join(map(str, options))
        options += tuple(
            f"--drop={name}" for name in ("id", "diagnosis") if f"={name}" not in named
        )
        options += ("--keys=zip,sex", "--combination-size=0", "--summary-only", "--overwrite")
        code = run_here(spark, "reidentify", *options, "--out", tmp_path / "out")
        return code, summary_of(tmp_path / "out")

    return reidentify


def pairs(**columns):
    """Classes of two, with different diagnoses."""
    zips = [f"{number // 2:05}" for number in range(20)]
    return pd.DataFrame(
        {"id": range(20), "zip": zips, "sex": "f", "diagnosis": ["flu", "gout"] * 10} | columns
    )


def test_a_safe_table_passes_at_zero_and_min_k_is_a_gate_of_its_own(audit):
    options = "--sensitive=diagnosis", "--id=id", "--max-risk=0", "--min-k=2"
    code, summary = audit(*options, table=pairs(), auxiliary=pairs())
    assert (code, set(summary["risk"].values())) == (0, {0})
    code, summary = audit("--min-k=3", table=pairs())
    assert (code, summary["verdict"], summary["rules"]) == (3, "fail", {"--min-k 3": False})


def test_people_with_two_rows_are_unique(audit):
    code, summary = audit("--id=id", "--max-risk=0.2", table=pairs(id=np.arange(20) // 2))
    assert (code, summary["risk"]["estimate"], summary["k_anonymity"]) == (3, 1, 1)
    assert (summary["rows"], summary["people"]) == (20, 10)


def test_classes_with_one_secret_fail(audit):
    table = pairs(diagnosis=["flu", "flu", "gout", "gout"] * 5)
    code, summary = audit("--sensitive=diagnosis", "--max-risk=0.2", table=table, auxiliary=table)
    assert (code, summary["risk"]["estimate"], summary["unique_rows"]) == (3, 1, 0)


def test_a_secret_that_all_of_a_class_share_fails_whatever_else_they_have(audit):
    table = pd.concat([pairs(), pairs(diagnosis="asthma")[:10]])
    code, summary = audit("--sensitive=diagnosis", "--id=id", "--max-risk=0.2", table=table)
    assert (code, summary["exposed"]["with_one_secret"], summary["k_anonymity"]) == (3, 10, 2)


def test_marks_among_the_secrets_keep_it_from_passing_until_they_are_named(audit):
    table = pairs(diagnosis=["flu", "NA", "flu", ".a", "flu", "Flu"] + ["flu", "gout"] * 7)
    options = "--sensitive=diagnosis", "--max-risk=1"
    code, summary = audit(*options, table=table)
    assert code == 4
    assert "add --missing .a,NA;" in summary["warnings"][0]
    assert "only in upper and lower case" in summary["warnings"][1]
    assert "--missing .a,NA" in summary["next_step"]["command"]
    assert audit(*options, "--missing=.a,NA", table=table)[1]["exposed"]["with_one_secret"] == 4


def test_a_sensitive_column_that_is_empty_cannot_pass(audit):
    assert audit("--sensitive=diagnosis", "--max-risk=0", table=pairs(diagnosis=None))[0] == 4


def test_lost_zeros_keep_it_from_passing_until_they_are_ignored(audit):
    frames = {"table": pairs(), "auxiliary": pairs(zip=["00000", "00000", *np.arange(2, 20) // 2])}
    code, summary = audit("--max-risk=0.1", **frames)
    assert (code, summary["linkage"]["unmatched"]) == (4, 18)
    assert "--ignore-zeros zip," in summary["warnings"][0]
    code, summary = audit("--max-risk=0.1", "--ignore-zeros=zip", **frames)
    assert (code, summary["linkage"]["unmatched"]) == (0, 0)


def test_rows_with_no_key_left_are_in_no_class_but_hide_only_among_each_other(audit):
    def with_rows(count, sex, others):
        rows = pd.DataFrame([{"zip": "*", "sex": sex}] * count)
        return audit("--min-k=2", table=pd.concat([pairs(sex=others), rows]))

    for sex in ("*", "f"):  # a key that is the same for all tells nothing either
        code, summary = with_rows(2, sex, "f")
        assert (code, summary["rows"], summary["classes"]) == (0, 22, 10)
        assert summary["risk"]["high"] == 0
    code, summary = with_rows(1, "*", "f")
    assert (code, summary["unique_rows"], summary["k_anonymity"]) == (3, 0, 1)
    assert summary["risk"]["estimate"] == pytest.approx(1 / 21)
    code, summary = with_rows(1, "f", ["f", "f", "m", "m"] * 5)
    assert (code, summary["unique_rows"]) == (3, 1)


def test_ids_stay_as_typed_and_codes_that_merge_are_reported(audit):
    ids = ["3.1", "3.10", *map(str, range(18))]
    table = pairs(
        id=ids, diagnosis=["7.2", "7.20"] * 10, zip=[f"{n // 2 + 1}{'0' * 400}" for n in range(20)]
    )
    _, summary = audit("--id=id", "--sensitive=diagnosis", "--ordered=zip", table=table)
    assert (summary["people"], summary["k_anonymity"]) == (20, 2)
    doubt = next(each["text"] for each in summary["caveats"] if each["severity"] == "doubt")
    assert re.match(r"In 'diagnosis', equal numbers .* merged 1 spelling\.", doubt)
