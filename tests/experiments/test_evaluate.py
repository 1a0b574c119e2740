"""A saved run against later rows, and tables as LaTeX."""

import io
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import pytrec_eval
from hypothesis import given
from hypothesis import strategies as st

import fedrec_flwr
from fedrec_flwr import FedrecError
from fedrec_flwr.cli.output import latex_text

QUICK = {"clients": 3, "rounds": 0, "split": "none", "progress": False}
FORMAT_1 = Path(__file__).parent.parent / "core/format_1"


@pytest.fixture(scope="module")
def cut(small_data):
    """Each user's last fifth is later. So are all rows of five users, and of the commonest item."""
    rows = pd.read_csv(small_data / "interactions.csv", dtype={"user": str, "item": str})
    rows = rows.sort_values("timestamp", kind="stable")
    place = rows.groupby("user").timestamp.rank(pct=True, method="max")
    later = (place > 0.8) | rows.user.isin(rows.user.unique()[:5])
    return rows[~later & (rows.item != rows.item[later].mode()[0])], rows[later]


def trec(lists, relevant):
    truth = {user: dict.fromkeys(own.item, 1) for user, own in relevant.groupby("user")}
    ranked = {user: dict(zip(own.item, -1.0 * own["rank"], strict=True)) for user, own in lists}
    found = pytrec_eval.RelevanceEvaluator(truth, {"ndcg_cut.20", "recall.10"}).evaluate(ranked)
    means = pd.DataFrame(found).mean(axis=1)
    return {"ndcg@20": means["ndcg_cut_20"], "recall@10": means["recall_10"], "users": len(truth)}


def lists_of(run, users):
    return pd.concat(run.recommend_in_parts(list(users))).groupby("user")


def agrees(metrics, expected):
    return {key: metrics[key] for key in expected} == pytest.approx(expected)


def test_the_figures_are_those_of_the_served_lists(cut):
    earlier, later = cut
    run = fedrec_flwr.train(earlier, **QUICK | {"model": "dnn", "rounds": 1})
    result, liked = run.evaluate(later), later[later.rating >= 3]
    lists, is_new = lists_of(run, liked.user.unique()), ~liked.user.isin(earlier.user)
    assert agrees(result["metrics"], trec(lists, liked))
    assert agrees(result["metrics-new-users"], trec(lists, liked[is_new]))
    unknown = int((~liked.item.isin(earlier.item)).sum())
    assert result["new-users"] == 5 and result["rows"]["new-items"] == unknown > 0
    assert result["rows"]["disliked"] == len(later) - len(liked)
    rated = later[later.user.isin(earlier.user) & later.item.isin(earlier.item)]
    errors = run.predict(rated[["user", "item"]]).rating - rated.rating.to_numpy()
    assert result["metrics"]["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)), abs=1e-5)
    popular = fedrec_flwr.train(earlier, **QUICK, model="popularity", min_shared_users=1)
    assert agrees(
        result["baselines"]["popularity"], trec(lists_of(popular, liked.user.unique()), liked)
    )


def test_a_whole_new_export_counts_only_what_is_later(cut):
    earlier, later = cut
    for repeats in (False, True):
        run = fedrec_flwr.train(earlier, **QUICK, repeats=repeats)
        again = earlier[earlier.rating > 3].head(30).assign(timestamp=later.timestamp.max() + 1)
        result = run.evaluate(pd.concat([earlier, later, again]))
        expected = run.evaluate(pd.concat([later, again]) if repeats else later)
        assert result["metrics"] == expected["metrics"]
        assert list(result["set-aside"]["reasons"].values()) == [len(earlier), 30][: 2 - repeats]
        assert ("repeats" in result["baselines"]) == repeats
    with pytest.raises(FedrecError, match=r"nothing for a list to find.*100\.0%.*not later"):
        run.evaluate(earlier)


def test_the_command_prints_each_format_and_takes_moved_rows_and_new_items(fedrec, cut):
    for name, rows in zip(("earlier.csv", "later.csv"), cut, strict=True):
        rows.to_csv(name, index=False)
    expected = fedrec_flwr.train("earlier.csv", out="run", **QUICK).evaluate("later.csv")
    shutil.move("earlier.csv", "moved.csv")
    assert "with --history" in fedrec("evaluate", "run", "--data=later.csv").stderr
    command = "evaluate", "run", "--data=later.csv", "--history=moved.csv"
    assert json.loads(fedrec(*command, "--format=json").stdout) == expected
    figure = f"{expected['metrics']['ndcg@20']:.4f}"
    assert re.search(rf"ndcg@20 +{figure}.*count as misses", fedrec(*command).stdout, re.DOTALL)
    assert f"\nndcg@20 & {figure} & " in fedrec(*command, "--format=latex").stdout
    cut[1][["item"]].drop_duplicates().to_csv("items.csv", index=False)
    assert "count as misses" not in fedrec(*command, "--new-items=items.csv").stdout


def test_sites_are_measured_each_on_its_own_users(cut, small_data):
    (earlier, later), names = cut, ("north", "south", "west")
    shutil.copytree(small_data, "shops/public", ignore=shutil.ignore_patterns("int*", "users*"))
    site_of = dict(zip(later.user.unique(), names * 100, strict=False))
    for folder, rows in (("shops", earlier), ("later", later)):
        for name, own in rows.groupby(rows.user.map(site_of)):
            Path(folder, name).mkdir(parents=True)
            own.to_csv(f"{folder}/{name}/interactions.csv", index=False)
    settings = {"partition": "sites", "rounds": 0, "split": "none", "progress": False}
    run = fedrec_flwr.train("shops", **settings)
    result, south = run.evaluate("later"), run.site("south")
    liked = later[(later.rating >= 3) & (later.user.map(site_of) == "south")]
    expected = trec(lists_of(south, liked.user.unique()), liked)
    assert agrees(result["per-client"]["south"]["metrics"], expected)
    assert agrees(south.evaluate("later/south/interactions.csv")["metrics"], expected)
    assert result["metrics"]["users"] == later[later.rating >= 3].user.nunique()
    with pytest.raises(FedrecError, match="--site"):
        run.evaluate("later/south/interactions.csv")


def test_a_run_of_format_1_finds_the_lists_that_it_gave():
    lists = pd.read_csv(FORMAT_1 / "gcn.csv", dtype={"user": str, "item": str})
    run = fedrec_flwr.load(FORMAT_1 / "gcn", FORMAT_1 / "data")
    later = lists[lists.user.isin(pd.read_csv(FORMAT_1 / "data/users.csv", dtype=str).user)]
    assert run.evaluate(later[["user", "item"]])["metrics"]["ndcg@5"] == pytest.approx(1)


@given(st.text('\\{}$&%#_~^<>|[]*-"\n εa'))
def test_no_text_becomes_a_latex_command(text):
    own = r"\\[&%$#_{}]|\\text[a-z]+\{\"?\}|\$\\varepsilon\$|\{[\[\]*]?\}"
    assert re.fullmatch(r"[- a-z]*", re.sub(own, "", latex_text(text)))
    assert "--" not in latex_text(text)


def test_compare_prints_its_tables_as_latex(fedrec, small_data, monkeypatch):
    monkeypatch.setattr("fedrec_flwr.experiments.publishing.write_png", lambda path, chart: None)
    shutil.copytree(small_data, "50%_off")
    options = "--data=50%_off --clients=3 --rounds=0 --seeds=2 --no-alone --no-centralised --out=o"
    lines = fedrec("compare", *options.split(), "--format=latex").stdout.splitlines()
    row = pd.read_csv("o/results.csv").iloc[-1]
    assert rf"gcn, federated & {row['ndcg@20']:.4f} $\pm$ {row['ndcg@20 sd']:.4f} &" in "".join(
        lines
    )
    assert any(line.startswith(r"\caption{") and r"50\%\_off" in line for line in lines)
    assert all(re.match(r"%|\\|$|.*\\\\$", line) for line in lines)


def test_a_run_s_results_come_as_csv_and_latex(fedrec, small_data):
    run = fedrec_flwr.train(small_data, **QUICK | {"split": "random"})
    table = pd.read_csv(io.StringIO(fedrec("report", run.path, "--format=csv").stdout), index_col=0)
    assert table.loc["mrr@5", "popularity"] == pytest.approx(
        run.summary["baselines"]["popularity"]["mrr@5"]
    )
    own = run.summary["per-client"]["client 2"]
    row = rf"client 2 & {own['users']} & {own['metrics']['ndcg@20']:.4f} \\"
    assert row in fedrec("report", run.path, "--format=latex").stdout
