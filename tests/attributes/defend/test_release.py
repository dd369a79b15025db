"""What `defend` writes, what it remembers, and how it judges a holder's own copy."""

import re
import shlex
from concurrent.futures import ThreadPoolExecutor
from hashlib import md5

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import leakgauge
import leaks
from leakgauge import InputError
from leakgauge.attributes.defend import publishing
from leakgauge.attributes.defend.dealing import deal_table
from leakgauge.attributes.defend.history import history_of
from leakgauge.attributes.defend.marks import Marks
from leakgauge.attributes.defend.sketch import TableSketch, sketch_of
from leakgauge.attributes.defend.stored_groups import StoredGroups
from leakgauge.engines.task import TaskEngine
from leakgauge.engines.tiled import TiledEngine
from leakgauge.graph.rows import rows_of
from leakgauge.graph.store import load_graph
from leakgauge.runs.ledger import open_ledger
from running import run_here, summary_of

PUBLIC = ["edges", "behaviors", "profiles"]
# For tests of what is written: one round of attacks, which any level passes.
QUICK = {"attribute": "secret", "methods": "stacked", "risk": "average", "max_risk": 1}


def saved(tables, folder):
    folder.mkdir(exist_ok=True)
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False)
    return {name: str(folder / f"{name}.csv") for name in tables}


def written(**options):
    with leakgauge.defend(**QUICK | {"write_tables": True} | options) as result:
        assert result.verdict == "pass"
        tables = {
            name: table.toPandas() for name, table in result.tables.items() if name != "trials"
        }
        return tables, result


def real_pairs(tables):
    users = tables["behaviors"].user.map(tables["pseudonyms"].set_index("pseudonym").user)
    return set(zip(users, tables["behaviors"].item, strict=True))


def users_exposed(result):
    (users,) = re.findall(r"real rows of about (\d+) users", "".join(result.warnings))
    return int(users)


@pytest.fixture(scope="module")
def clubs():
    return leaks.clubs(np.random.default_rng(0), 1_000, leak=0.15)


@pytest.fixture(scope="module")
def small(spark, tmp_path_factory):
    random = np.random.default_rng(0)
    tables = leaks.clubs(random, 300)
    likes = tables["behaviors"]
    tables["behaviors"] = likes.assign(value=random.choice([1.5, np.nan], len(likes)), note="=1+1")
    tables["attributes"] = pd.DataFrame(
        {"user": [1, 1, 2], "attribute": "speaks", "value": [*"abü"]}
    )
    folder = tmp_path_factory.mktemp("small")
    return tables, leakgauge.ingest(**saved(tables, folder), out=folder / "store")


def test_the_search_writes_a_release_that_passes_and_is_of_use(spark, clubs, tmp_path):
    flags = [f"--{name}={path}" for name, path in saved(clubs, tmp_path / "in").items()]
    flags += ["--attribute=secret", "--methods=stacked", "--max-risk=0.25"]
    out = tmp_path / "out"
    assert run_here(spark, "defend", *flags, "--write-tables", "--out", out) == 0
    summary = summary_of(out)
    assert summary["written"] == summary["remedy"] == summary["cheapest_passing"]
    assert summary["written"].startswith("blend:")
    assert (summary["publish"], summary["private"]) == (PUBLIC, ["pseudonyms"])
    assert "decoys" in summary["skipped"]
    assert [
        level["as_written"] for level in summary["levels"] if level["spec"] == summary["remedy"]
    ] == [True]

    edges, likes, profiles, pseudonyms = (
        pd.read_parquet(out / name) for name in [*PUBLIC, "pseudonyms"]
    )
    assert [[*each] for each in (edges, likes, profiles)] == [
        ["src", "dst"],
        ["user", "item"],
        ["user", "pet"],
    ]
    real = pseudonyms.set_index("pseudonym").user.astype(int)
    assert sorted(real) == list(range(1_000))
    assert abs(np.corrcoef(real.sort_index(), range(1_000))[0, 1]) < 0.15
    assert abs(np.corrcoef(likes.user.map(real), likes.index)[0, 1]) < 0.05
    assert (edges.src.map(real) < edges.dst.map(real)).mean() == pytest.approx(0.5, abs=0.05)
    assert (
        likes.item.astype(int).value_counts().to_dict()
        == clubs["behaviors"].item.value_counts().to_dict()
    )

    before = pd.crosstab(clubs["behaviors"].user, clubs["behaviors"].item)
    after = pd.crosstab(likes.user.map(real), likes.item.astype(int)).reindex_like(before).fillna(0)
    secrets = clubs["profiles"].secret[before.index] == "yes"
    model = LogisticRegression(C=0.05).fit(before[:600], secrets[:600])
    scores = [
        roc_auc_score(secrets[600:], model.decision_function(x[600:])) for x in (before, after)
    ]
    assert scores[0] > 0.65 > 0.58 > scores[1]


def test_a_retry_gives_the_same_release_and_only_the_ledger_decides_it(small, tmp_path):
    tables, store = small
    first = written(graph=store, defense="blend:6")[0]
    again, result = written(graph=store, defense="blend:6", seed=5)
    assert first.keys() == {*PUBLIC, "attributes", "pseudonyms"}
    assert all(table.equals(again[name]) for name, table in first.items())
    assert "follow those of this graph's earlier releases" in "".join(result.warnings)
    assert first["behaviors"].drop(columns="user").value_counts(dropna=False).sum() == len(
        tables["behaviors"]
    )
    assert first["behaviors"].value.isna().sum() == tables["behaviors"].value.isna().sum()
    assert (set(first["behaviors"].note), sorted(first["attributes"].value)) == ({"=1+1"}, [*"abü"])

    other = written(graph=store, defense="blend:6", ledger=tmp_path / "other")[0]
    assert set(first["pseudonyms"].pseudonym).isdisjoint(other["pseudonyms"].pseudonym)
    assert len(real_pairs(first) & real_pairs(other)) < 0.5 * len(real_pairs(first))

    later = tables | {"behaviors": tables["behaviors"].sample(frac=0.98, random_state=0)}
    next_night = real_pairs(written(**later, defense="blend:6")[0])
    assert len(real_pairs(first) & next_night) > 0.8 * len(next_night)


def test_a_later_release_protects_what_the_earlier_one_did_and_keeps_its_groups(small):
    tables, store = small
    first = written(graph=store, defense="blend:6")[0]
    with pytest.raises(InputError, match="give --attribute pet,secret"):
        written(graph=store, attribute="pet")
    renamed = tables["behaviors"].assign(item=lambda rows: "shop/" + rows.item.astype(str))
    later = {"behaviors": renamed, "profiles": tables["profiles"], "edges": tables["edges"][::20]}
    second = written(**later, defense="blend:6", attribute=["pet", "secret"], seed=1)[0]
    by_user = [each["pseudonyms"].set_index("user").sort_index() for each in (first, second)]
    assert by_user[0].equals(by_user[1])


@pytest.mark.parametrize(("table", "ends"), [("edges", ["src", "dst"]), ("behaviors", ["user"])])
def test_a_graph_whose_users_got_new_ids_is_not_drawn_again(spark, clubs, table, ends):
    rows, profiles = clubs[table], clubs["profiles"]
    written(**{table: rows}, profiles=profiles, defense="blend:6")
    new = np.random.default_rng(1).permutation(len(profiles))
    later = {
        table: rows.assign(**{end: new[rows[end]] for end in ends})[5:],
        "profiles": profiles.assign(user=new[profiles.user]),
    }
    with pytest.raises(InputError, match="under other user ids"):
        written(**later, defense="blend:6")
    others = leaks.clubs(np.random.default_rng(1), 1_000, leak=0.15)
    result = written(**{table: others[table]}, profiles=others["profiles"], defense="blend:6")[1]
    assert "no earlier release" in "".join(result.warnings)


def test_graphs_that_were_released_apart_are_not_released_as_one(small):
    likes, profiles = small[0]["behaviors"], small[0]["profiles"]
    whole = {"behaviors": likes, "profiles": profiles, "defense": "blend:6"}
    first, second = (
        whole | {"behaviors": likes[likes.user % 2 == half], "profiles": profiles[half::2]}
        for half in (0, 1)
    )
    written(**first)
    with leakgauge.defend(**QUICK | second | {"max_risk": 0.01}, write_tables=True) as result:
        assert result.findings.written is None
    assert "follow those of" in "".join(written(**whole)[1].warnings)

    edges = small[0]["edges"]
    written(edges=edges, profiles=profiles, defense="blend:6")
    with pytest.raises(InputError, match="released apart"):
        written(**whole, edges=edges)


def test_friendships_do_not_publish_what_a_release_of_the_likes_protects(small):
    tables = small[0]
    written(behaviors=tables["behaviors"], profiles=tables["profiles"], defense="blend:6")
    later = {"edges": tables["edges"], "attribute": "pet", "defense": "blend:6"}
    with pytest.raises(InputError, match="give --attribute pet,secret"):
        written(**later, profiles=tables["profiles"])
    assert "profiles" not in written(**later, profiles=tables["profiles"][["user", "pet"]])[0]


def test_a_table_that_one_release_lacks_keeps_its_groups(small):
    tables = {name: small[0][name] for name in PUBLIC} | {"defense": "blend:6"}
    first = written(**tables)[0]
    written(**tables | {"behaviors": None})
    assert real_pairs(written(**tables | {"edges": None}, seed=1)[0]) == real_pairs(first)


def test_users_who_come_back_keep_their_key_and_their_groups(clubs):
    likes, profiles = clubs["behaviors"], clubs["profiles"]

    def only(users):
        tables = {"behaviors": likes[likes.user.isin(users)], "profiles": profiles.loc[users]}
        return tables | {"defense": "blend:25"}

    first = written(**only(range(1_000)))[0]
    written(**only(range(900)))
    again, result = written(**only(range(1_000)), seed=1)
    assert real_pairs(again) == real_pairs(first)
    assert users_exposed(result) == 40  # one for each group
    written(**only(range(900)))
    # So few are left of each group that all are drawn anew, under the key that they had.
    with leakgauge.defend(**QUICK | only(range(900, 1_000)), write_tables=True) as result:
        assert (result.verdict, users_exposed(result)) == ("inconclusive", 140)


def test_a_few_users_under_new_ids_count_as_found(clubs):
    likes, profiles = clubs["behaviors"], clubs["profiles"]
    written(behaviors=likes, profiles=profiles, defense="blend:6")
    swapped = likes.assign(user=likes.user.where(likes.user >= 30, likes.user ^ 1))
    result = written(behaviors=swapped, profiles=profiles, defense="blend:6")[1]
    assert users_exposed(result) == pytest.approx(30, abs=12)


def test_users_who_left_count_as_found(small):
    likes, profiles = small[0]["behaviors"], small[0]["profiles"]
    first = written(behaviors=likes, profiles=profiles, defense="blend:3")[1]
    later = {"behaviors": likes[likes.user >= 75], "profiles": profiles[75:], "defense": "blend:3"}
    limit = first.findings.levels[-1].reidentified.high + 0.2
    with leakgauge.defend(**QUICK | later | {"max_risk": limit}, write_tables=True) as result:
        assert (result.risk.high < limit, result.verdict) == (True, "inconclusive")
        assert [*result.tables] == ["trials"]
        assert 75 <= users_exposed(result) < 110  # with those who are left alone in a group


def test_the_default_search_keeps_to_the_remedy_of_an_earlier_release(small):
    written(graph=small[1], defense="decoys:1")
    with leakgauge.defend(graph=small[1], **QUICK | {"max_risk": 0.3}, write_tables=True) as result:
        assert (result.verdict, [*result.tables]) == ("fail", ["trials"])
        assert "could be joined" in result.findings.skipped["blend"]
        assert "give another --ledger" in "".join(result.warnings)


def test_what_is_withheld_is_not_written_and_ids_stay_if_asked(small):
    withheld = "behaviors.item,behaviors.value,behaviors.note,pet,speaks"
    options = {"graph": small[1], "keep_ids": True, "withheld": withheld}
    tables = written(**options, defense="hide-disclosures:0.5")[0]
    assert tables.keys() == {"edges", "behaviors", "attributes", "item_pseudonyms"}
    items = tables["behaviors"].item.map(tables["item_pseudonyms"].set_index("pseudonym").item)
    likes = tables["behaviors"].assign(item=items).astype(int)
    assert sorted(likes.to_numpy().tolist()) == sorted(
        small[0]["behaviors"][["user", "item"]].to_numpy().tolist()
    )
    disclosed = tables["attributes"].astype({"user": int}).merge(small[0]["profiles"])
    assert (disclosed.value == disclosed.secret).all()
    assert len(disclosed) == pytest.approx(150, abs=30)


def test_nothing_stays_if_the_files_do_not_pass_as_written(small, ledger, monkeypatch):
    write = publishing.ReleaseWriter.write

    def write_the_original(self, original, _released, _rows, *rest):

        write(self, original, original, rows_of(self.engine, original), *rest)

    monkeypatch.setattr(publishing.ReleaseWriter, "write", write_the_original)
    options = QUICK | {"max_risk": 0.6, "write_tables": True}
    with leakgauge.defend(graph=small[1], defense="blend:12", **options) as result:
        assert (result.verdict, result.findings.written, [*result.tables]) == (
            "fail",
            None,
            ["trials"],
        )
        assert "were deleted" in "".join(result.warnings)
    assert not list(ledger.glob("graphs/*/groups*"))


def test_the_tiled_engine_deals_and_writes_the_same(small, workspace):
    sketches = []
    for kind in (TaskEngine, TiledEngine):
        engine = kind(workspace.within(kind.__name__))
        graph = load_graph(engine, small[1])
        rows, marks = rows_of(engine, graph), Marks.of(engine, graph, "key")
        sketches.append(sketch_of(engine, graph, rows))
        groups = engine.map(lambda own: own % 40 + 1, marks.users)
        for name in ("edges", "behaviors"):
            apart = ["value"] * (name == "behaviors")
            rows[name] = deal_table(engine, graph, name, rows[name], groups, marks, apart)
        chunking, stored = graph.links.shape.chunking, engine.workspace / "ledger" / "groups"
        with engine.stage("save") as stage:
            StoredGroups.load(stage, None, marks, chunking).save(groups, stored)
        recalled, exposed = StoredGroups.load(engine, stored, marks, chunking).recall(2)
        assert exposed == 0
        assert all(map(np.array_equal, engine.fetch(recalled), engine.fetch(groups)))
        writer = publishing.ReleaseWriter(engine, marks, "key", engine.workspace / "out")
        writer.write(graph, graph, rows, ["user"], ["secret"])
    assert sketches[0] == sketches[1]
    for name in [*PUBLIC, "attributes", "pseudonyms"]:
        ours, theirs = (f"{workspace.root}/{kind}Engine/out/{name}" for kind in ("Task", "Tiled"))
        assert pd.read_parquet(ours).equals(pd.read_parquet(theirs))


def test_a_holders_copy_is_judged_as_it_stands(spark, clubs, tmp_path):
    random, likes = np.random.default_rng(0), clubs["behaviors"].sort_values("user")
    likes = likes.assign(device=random.permutation(1_000)[likes.user] + 7_000)
    likes["step"] = random.random(len(likes))
    secrets = clubs["profiles"].secret
    safe = likes.assign(user=random.permutation(likes.user))[["user", "item"]].sample(
        frac=1, random_state=0
    )
    names = pd.DataFrame({"user": range(1_000), "pseudonym": random.permutation(1_000) + 5_000})
    swapped = random.permutation(1_000)
    copies = {
        "safe": {
            "likes": safe.assign(user=names.pseudonym[safe.user].to_numpy()),
            "pseudonyms": names,
        },
        "sorted": {"behaviors": safe.iloc[np.argsort(secrets[safe.user].to_numpy())]},
        "left in": {
            "behaviors": safe,
            "profiles": clubs["profiles"].sample(frac=1, random_state=0),
        },
        "new column": {"behaviors": safe.assign(shop=(secrets[safe.user] == "no").to_numpy())},
        "swapped": {"behaviors": likes.assign(user=swapped[likes.user])},
        "unknown": {"behaviors": safe.assign(user=safe.user + 900)},
    }
    copies["hashed"] = {
        "behaviors": safe.assign(
            user=safe.user.map(hashed := lambda user: md5(b"%d" % user).hexdigest())
        ),
        "pseudonyms": names.assign(pseudonym=names.user.map(hashed)),
    }
    renamed = dict(zip(likes.item.unique(), random.permutation(likes.item.unique()), strict=True))
    copies["items renamed"] = {"behaviors": safe.assign(item=safe.item.map(renamed))}
    copies["in order"] = {
        "behaviors": likes.assign(user=random.permutation(likes.user))[["user", "item"]]
    }
    copies["tagged"] = {"behaviors": safe.assign(device=likes.device[safe.index])}
    copies["chained"] = {"behaviors": safe.assign(step=likes.step[safe.index])}
    for name, tables in copies.items():
        saved(tables, tmp_path / name)
    inputs = saved({"likes": likes, "profiles": clubs["profiles"]}, tmp_path / "in")
    options = QUICK | {
        "max_risk": 0.25,
        "behaviors": inputs["likes"],
        "profiles": inputs["profiles"],
    }
    with leakgauge.defend(
        **options, defense=[f"given:{tmp_path / name}" for name in copies]
    ) as result:
        verdicts = [level["verdict"] for level in result.summary["levels"][1:]]
        assert verdicts == ["pass", "fail", "fail", "fail", "fail", *["inconclusive"] * 6]
        doubts = (
            "not in the original",
            "follow from the real",
            "other names",
            "original's order",
            "went with",
            "went with",
        )
        for level, words in zip(result.findings.levels[-6:], doubts, strict=True):
            assert [words in each.text for each in level.caveats if each.severity == "doubt"] == [
                True
            ]
        assert result.findings.remedy == f"given:{tmp_path / 'safe'}"

    (tmp_path / "sorted/_before.csv").write_text("a,b")
    with pytest.raises(InputError, match=r"hidden file .*_before\.csv"):
        leakgauge.defend(**options, defense=f"given:{tmp_path / 'sorted'}")
    (tmp_path / "safe/extra.csv").write_text("a,b")
    with pytest.raises(InputError, match=r"'extra\.csv', which would not be audited"):
        leakgauge.defend(**options, defense=f"given:{tmp_path / 'safe'}")


def test_a_changed_copy_is_not_taken_for_the_one_that_was_audited(spark, small, tmp_path):
    saved({"edges": small[0]["edges"]}, tmp_path / "copy")
    words = (
        f"--attribute=secret --methods=social --defense=given:{tmp_path}/copy --out={tmp_path}/out"
    )
    words = ["--graph", small[1].location, *shlex.split(words)]
    assert run_here(spark, "defend", *words) == 0
    saved({"behaviors": small[0]["behaviors"]}, tmp_path / "copy")
    with pytest.raises(InputError, match="the files of --defense"):
        run_here(spark, "defend", *words)
    with pytest.raises(InputError, match=r"--ledger .* overlap"):
        run_here(spark, "defend", *words, f"--ledger={tmp_path}/out/ledger")


def test_where_the_structure_is_the_secret_nothing_is_written(spark):
    random = np.random.default_rng(0)
    town, (src, dst) = random.integers(4, size=800), random.integers(800, size=(2, 16_000))
    edges = pd.DataFrame({"src": src, "dst": dst})[town[src] == town[dst]]
    tables = {"edges": edges, "profiles": leaks.profiles(secret=np.array([*"abcd"])[town])}
    with leakgauge.defend(**tables, **QUICK | {"max_risk": 0.2}, write_tables=True) as result:
        assert (result.verdict, [*result.tables]) == ("fail", ["trials"])
        assert "the structure is the secret" in str(result)
        assert result.summary["next_step"]["command"] is None


def test_the_ledger_knows_a_graph_again_even_from_two_runs_at_once(spark, ledger):
    folder = open_ledger(spark, None)

    def key_of(links, counts=()):
        sketch = TableSketch(list(links), list(enumerate(counts)), [], [])
        with history_of(folder, {"edges": sketch}) as history:
            return history.key

    with ThreadPoolExecutor() as pool:
        (key,) = set(pool.map(key_of, [range(256)] * 3))
    assert key_of(range(20, 276)) == key != key_of(range(1_000, 1_256))
    counts, others = np.random.default_rng(0).integers(1, 30, (2, 100)).tolist()
    key = key_of(range(2_000, 2_256), counts)
    assert key_of(range(3_000, 3_256), counts) == key != key_of(range(4_000, 4_256), others)
    assert ledger.stat().st_mode & 0o077 == 0
    next(ledger.glob("graphs/*/*.json")).write_text("{")
    with pytest.raises(InputError, match="is damaged"):
        key_of(range(256))
