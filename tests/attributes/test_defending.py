import numpy as np
import pandas as pd
import pytest

import leakgauge
from leakgauge import InputError
from leakgauge.attributes.remedies import Remedies
from leakgauge.attributes.settings import REMEDY_NAMES, DefendSettings
from leakgauge.attributes.split import split_labels
from networks import town
from running import run_here, summary_of


def test_each_remedy_changes_its_share_and_the_revealing_ones_choose_well(
    spark, town_store, workspace
):
    split = split_labels(town_store, None, DefendSettings(attribute="city"), workspace)
    remedies = Remedies(
        town_store, split.training, split.training.labels.select("id"), 0, workspace
    )
    whole = {
        name: remedies._table(name).toPandas() for name in ("edges", "behaviors", "disclosures")
    }
    left = {}
    for kind in (kind for kind in REMEDY_NAMES if "both" not in kind):
        ((name, table),) = remedies.apply(kind, 0.5).items()
        left[kind] = rows = table.toPandas()
        assert len(rows) / len(whole[name]) == pytest.approx(
            1.45 if kind == "decoys" else 0.5, abs=0.09
        )
        assert len(rows.merge(whole[name])) == min(len(rows), len(whole[name]))
    assert not left["decoys"].duplicated(["id", "item"]).any()

    friends = town().adjacency() + np.eye(len(town().users))
    shared, sizes = friends @ friends, friends.sum(0)
    overlap = shared / (sizes[:, None] + sizes - shared)
    kept = [
        overlap[left[kind].src, left[kind].dst].mean()
        for kind in ("hide-revealing-edges", "hide-edges")
    ]
    assert kept[0] < 0.85 * kept[1]
    assert (
        left["hide-revealing-behaviors"]["item"].nunique()
        < 30
        < left["hide-behaviors"]["item"].nunique()
    )
    validates = (
        remedies.training_for("hide-revealing-behaviors", {"behaviors": None})
        .labels.toPandas()
        .validates
    )
    assert validates.mean() == pytest.approx(0.5, abs=0.1)


def test_the_cheapest_passing_remedy_is_written_as_it_was_audited(spark, town_store, tmp_path):
    town().targets.to_csv(tmp_path / "targets.csv", index=False)
    options = [
        "--graph",
        town_store.location,
        "--targets",
        tmp_path / "targets.csv",
        "--attribute=city",
    ]
    options += ["--methods=social", "--defense", "hide-edges:95%", "hide-revealing-disclosures:0.2"]
    assert (
        run_here(
            spark,
            "defend",
            *options,
            "--max-risk=0.35",
            "--write-tables",
            "--out",
            tmp_path / "out",
        )
        == 0
    )
    summary = summary_of(tmp_path / "out")
    assert [level["verdict"] == "pass" for level in summary["levels"]] == [False, True, False]
    assert (
        summary["remedy"] == summary["written"] == summary["cheapest_passing"] == "hide-edges:0.95"
    )
    assert len(pd.read_parquet(tmp_path / "out/trials")) == 3

    written = {
        name: pd.read_parquet(tmp_path / "out" / name)
        for name in ("edges", "behaviors", "attributes")
    }
    cities = town().attributes.query("attribute == 'city'")
    is_hidden = cities.user.isin(town().targets.user)
    assert sorted(written["attributes"].to_numpy().tolist()) == sorted(
        cities[~is_hidden].to_numpy().tolist()
    )
    written["attributes"] = cities
    frames = {
        name: spark.createDataFrame(table)
        for name, table in {**written, "targets": town().targets}.items()
    }
    with leakgauge.infer(**frames, attribute="city", methods="social") as again:
        assert vars(again.risk) == pytest.approx(summary["risk"])


@pytest.mark.parametrize(
    "options",
    [
        {"defense": ("hide-edges:50",)},
        {"defense": ("hide-disclosures:100%",)},
        {"write_tables": True},
    ],
)
def test_impossible_remedies_are_refused(options):
    with pytest.raises(InputError, match=r"takes a share|needs --max-risk"):
        DefendSettings(attribute="a", **options)
