import io
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

import fedrec_flwr
from fedrec_flwr import FedrecError
from fedrec_flwr.config import parse
from fedrec_flwr.data.interactions import Interactions
from fedrec_flwr.data.partitioned import split_dataset
from fedrec_flwr.data.sources.demo import generate
from fedrec_flwr.models.registry import with_defaults

QUICK = {"rounds": 2, "progress": False}


def read_csv(text):
    return pd.read_csv(io.StringIO(text), dtype={"user": str, "item": str}, keep_default_na=False)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return fedrec_flwr.train(
        out=tmp_path_factory.mktemp("demo") / "run", split="temporal", progress=False
    )


def test_the_default_run_beats_popularity_in_few_exchanges(run):
    summary = json.loads((run.path / "summary.json").read_text())
    assert summary["metrics"]["ndcg@20"] > 2 * summary["baselines"]["popularity"]["ndcg@20"]
    assert (
        summary["metrics-before-fedavg"]["ndcg@20"]
        > 2 * summary["baselines"]["popularity"]["ndcg@20"]
    )
    assert (summary["clients"], summary["split"], summary["privacy"]) == (10, "temporal", None)
    assert summary["exchanges"] <= 13 + 2 * summary["rounds"] and "generated" in summary["data"]
    assert {path.name for path in run.path.iterdir()} == {
        "summary.json", "history.json", "model.safetensors", "public.bin", "report.html",
    }  # fmt: skip


def test_fedavg_alone_learns():
    alone = fedrec_flwr.train(propagation_rounds=0, rounds=12, progress=False).summary
    assert alone["metrics"]["ndcg@20"] > 2 * alone["baselines"]["popularity"]["ndcg@20"]


def test_the_reported_metric_is_that_of_the_lists(run):
    data = generate()
    rows = split_dataset(data, run.config)
    ids = data.public.catalogue.ids
    known = pd.DataFrame({"user": data.user_ids[rows.known.user], "item": ids[rows.known.item]})
    times = known.assign(rating=rows.known.rating, timestamp=1e9 - rows.known.age.astype(float))
    people = data.user_table.assign(user=data.user_ids)
    lists = fedrec_flwr.load(run.path, times, people[["user", *data.user_table]]).recommend()
    liked = rows.hidden.liked
    test = pd.DataFrame({"user": data.user_ids[liked.user], "item": ids[liked.item]})
    assert len(lists.merge(test)) / (20 * test.user.nunique()) == pytest.approx(
        run.metrics["precision@20"], abs=2e-4
    )


def test_a_fresh_process_gives_the_same_lists(run, fedrec_process):
    printed = read_csv(fedrec_process("recommend", run.path, "--all", "--format", "csv").stdout)
    assert list(printed) == ["user", "rank", "item", "score", "title", "run"]
    ours = run.recommend()
    assert printed[["user", "rank", "item"]].equals(ours[["user", "rank", "item"]])
    data = generate()
    seen = {"user": data.user_ids[data.interactions.user]}
    seen["item"] = data.public.catalogue.ids[data.interactions.item]
    assert len(ours) == 600 * 20 and ours.merge(pd.DataFrame(seen)).empty


def test_one_users_list_is_the_start_of_their_longer_one(run, fedrec):
    printed = json.loads(
        fedrec("recommend", run.path, "--user", 7, "--k", 3, "--format", "json").stdout
    )
    everyone = run.recommend()
    assert [row["item"] for row in printed] == everyone[everyone.user == "7"].item[:3].tolist()


def test_new_users_get_lists_from_items_and_attributes(run):
    def items(**who):
        return set(run.recommend(**who).item)

    young, old = (items(attributes={"age": age, "gender": "F"}) for age in (18, 64))
    assert len(young) == 20 and len(young & old) < 15
    data, gain = generate(), 0
    for user in range(20):
        own = data.public.catalogue.ids[data.interactions.item[data.interactions.user == user]]
        taste, rest = list(own[:4]), set(own[4:])
        both = items(liked=taste, attributes={"age": 64, "gender": "F"})
        assert not both & set(taste)
        gain += len(both & rest) - len(old & rest)
    assert gain > 40
    one = (run.recommend(liked=taste[:1], attributes={"age": age}).item for age in (18, 64))
    assert not next(one).equals(next(one))


def test_an_item_added_after_training_ranks_by_its_attributes(run):
    loaded = fedrec_flwr.load(run.path)
    genres = ["Action", "Drama"]
    loaded.add_items(pd.DataFrame({"item": genres, "title": ["A", "D"], "genres": genres}))
    catalogue = generate().public.catalogue
    for genre in genres:
        column = catalogue.attributes[0].values.index(genre)
        liked = catalogue.ids[catalogue.features[:, column] > 0][:15]
        assert loaded.recommend(liked=liked, candidates=genres).item[0] == genre
    assert len(loaded.recommend("1", candidates=genres)) == 2
    Path("candidates.csv").write_text("\n".join(["item", *genres]))
    assert set(loaded.recommend("1", candidates=Path("candidates.csv")).item) == set(genres)
    for wrong in (1.5, pd.DataFrame({"1": ["2"]})):
        with pytest.raises(FedrecError, match="an id or a list of ids"):
            loaded.recommend(wrong)


@pytest.mark.parametrize("split", ["cold-users", "cold-items"])
def test_cold_start_beats_popularity(split):
    summary = fedrec_flwr.train(split=split, **QUICK).summary
    assert summary["metrics"]["ndcg@20"] > 1.2 * summary["baselines"]["popularity"]["ndcg@20"]


@pytest.mark.parametrize("partition", ["random", "skewed"])
def test_changing_test_rows_leaves_the_weights_identical(tested_model, partition):
    data = generate(150, 120, 3000, seed=4)
    rows, test = data.interactions, split_dataset(data, with_defaults(parse())).hidden
    item, rating = rows.item.copy(), rows.rating.copy()
    for user in range(150):
        own = np.flatnonzero(rows.user == user)
        held = own[np.isin(rows.item[own], test.item[test.user == user])]
        item[held], rating[held] = np.setdiff1d(np.arange(120), rows.item[own])[: len(held)], 1
    order = np.lexsort((item, rows.user))
    other = replace(data, interactions=Interactions(rows.user, item, rating, rows.time).take(order))
    settings = {"model": "dnn", "rounds": 3, "partition": partition}
    settings["continue-from"] = "none"
    (first, one), (second, two) = (tested_model(d, str(id(d)), **settings) for d in (data, other))
    assert one == two and "weights/blend" in one
    assert first.read_summary()["metrics"] != second.read_summary()["metrics"]


def test_dnn_predicts_ratings_in_the_datas_scale(fedrec, small_data, tmp_path):
    frame = pd.read_csv(small_data / "interactions.csv", dtype={"user": str, "item": str})
    frame["rating"] *= 20
    test = frame.sample(500, random_state=0)
    frame.drop(test.index).to_csv("train.csv", index=False)
    test[["user", "item"]].to_csv("pairs.csv", index=False)
    fedrec("train", "--data", "train.csv", "--model", "dnn", "--rounds", 8, "--out", "run")
    predicted = read_csv(fedrec("predict", "run", "pairs.csv").stdout)
    assert predicted[["user", "item"]].values.tolist() == test[["user", "item"]].values.tolist()
    assert np.sqrt(np.mean((predicted.rating - test.rating.values) ** 2)) < 0.9 * test.rating.std()
    assert predicted.rating.between(20, 100).all()


def test_a_ranking_model_predicts_no_ratings(run):
    with pytest.raises(FedrecError, match="model=dnn"):
        run.predict(pd.DataFrame({"user": ["1"], "item": ["1"]}))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--user", "007"], "Unknown user '007'"),
        (["--liked", "12", "--where", "colour=red"], "where: Unknown attribute 'colour'"),
        (["--attribute", "height=2"], "Unknown attribute 'height'"),
        (["--attribute", "age"], "NAME=VALUE"),
        (["--all", "--user", "1"], "Give one of"),
        ([], "Give one of"),
    ],
)
def test_bad_questions_get_clear_errors(run, fedrec, arguments, message):
    result = fedrec("recommend", run.path, *arguments)
    assert result.exit_code == 1 and message in result.stderr and not result.stdout


def test_errors_are_messages_not_tracebacks(fedrec_process, tmp_path):
    (tmp_path / "empty.csv").touch()
    result = fedrec_process("train", "--data", "empty.csv")
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert "empty.csv" in result.stderr and "empty" in result.stderr.replace("empty.csv", "")


def test_a_run_is_never_overwritten(run, fedrec):
    before = {path: path.read_bytes() for path in run.path.iterdir()}
    result = fedrec("train", "--out", run.path, "--model", "popularity")
    assert result.exit_code == 1 and "nothing is overwritten" in result.stderr
    assert before == {path: path.read_bytes() for path in run.path.iterdir()}


@pytest.mark.parametrize("name", ["model.safetensors", "public.bin", "summary.json"])
def test_a_damaged_run_says_so(run, name):
    path = shutil.copytree(run.path, "copy") + f"/{name}"
    with open(path, "r+b") as file:
        file.truncate(100)
    with pytest.raises(FedrecError, match="damaged"):
        fedrec_flwr.load("copy")


def test_moved_or_changed_data_must_be_named(fedrec, small_data, tmp_path):
    shutil.copytree(small_data, "data")
    fedrec("train", "--data", "data", "--rounds", 0, "--out", "run")
    before = fedrec("recommend", "run", "--all").stdout
    shutil.copytree("data", "moved")
    with open("data/interactions.csv", "a") as file:
        file.write("someone,1,5,1600000000\n")
    assert "has changed since training" in fedrec("recommend", "run", "--all").stderr
    assert "someone" in fedrec("recommend", "run", "--user", "someone", "--data", "data").stdout
    shutil.rmtree("data")
    assert "--data" in fedrec("recommend", "run", "--all").stderr
    assert fedrec("recommend", "run", "--all", "--data", "moved").stdout == before != ""


def test_a_user_who_has_seen_everything_gets_an_empty_list(fedrec):
    rows = [(f"u{user}", item) for user in range(30) for item in range(6) if (user + item) % 3]
    frame = pd.DataFrame(rows + [("all", item) for item in range(6)], columns=["user", "item"])
    lists = fedrec_flwr.train(frame, clients=3, out="run", **QUICK).recommend()
    assert set(lists.groupby("user").size()) == {2} and "all" not in set(lists.user)
    with pytest.raises(FedrecError, match="trained on a DataFrame"):
        fedrec_flwr.load("run").recommend()
    assert fedrec_flwr.load("run", frame).recommend("all").empty


def test_data_too_thin_to_learn_from_says_so():
    frame = pd.DataFrame({"user": range(20), "item": range(20)})
    with pytest.raises(FedrecError, match="min-shared-users=3"):
        fedrec_flwr.train(frame, **QUICK)


def test_titles_and_ids_stay_text(fedrec):
    ids = ["007", "-5", "Nan", "=2+2", "@ada", "+cmd|x"]
    titles = ["=1+1", "<b>[red]x", "a\x1b[2Jb", "@SUM(1)", "plain", "-1+1"]
    items = pd.DataFrame({"item": [*ids, "z"], "title": [*titles, "z"]})
    frame = pd.DataFrame([(user, "z") for user in range(9)], columns=["user", "item"])
    fedrec_flwr.train(frame, items=items, model="popularity", clients=3, out="run", progress=False)
    printed = read_csv(fedrec("recommend", "run", "--liked", "z", "--format", "csv").stdout)
    assert set(printed.item) == {"007", "-5", "Nan", "'=2+2", "@ada", "'+cmd|x"}
    assert {"'=1+1", "'@SUM(1)", "'-1+1", "<b>[red]x"} < set(printed.title)
    table = fedrec("recommend", "run", "--liked", "z").stdout
    assert "<b>[red]x" in table and "=1+1" in table and "\x1b" not in table


def test_low_ratings_are_not_liked_and_never_recommended():
    liked = [(user, item, 5) for user in range(30) for item in ("a", "b")]
    disliked = [(user, "bad", 1) for user in range(40)] + [(user, "fine", 4) for user in range(9)]
    frame = pd.DataFrame(liked + disliked, columns=["user", "item", "rating"])
    run = fedrec_flwr.train(frame, model="popularity", min_rating=4, split="none", progress=False)
    assert run.recommend(liked=["a", "b"]).item.tolist() == ["fine", "bad"]
    assert run.recommend("20").item.tolist() == ["fine"]


def test_a_run_that_cannot_fit_is_refused_before_it_starts(monkeypatch, tmp_path):
    monkeypatch.setattr("server_app.memory._memory", lambda: 2**27)
    with pytest.raises(FedrecError, match="GiB of memory"):
        fedrec_flwr.train(**QUICK)
    assert not list(tmp_path.iterdir())


def test_a_large_catalogue_trains_on_a_sampled_softmax(overheard, monkeypatch):
    monkeypatch.setattr("fedrec_flwr.models.networks.embedding._FULL_SOFTMAX", 100)
    monkeypatch.setattr("fedrec_flwr.models.networks.embedding._SAMPLED", 40)
    folder, _ = overheard(
        generate(), "run", propagation_rounds=0, rounds=10, batch_size=8, clients=3
    )
    summary = folder.read_summary()
    assert summary["metrics"]["ndcg@20"] > 1.5 * summary["baselines"]["popularity"]["ndcg@20"]
    assert np.isfinite(load_file(folder.model_file)["embedding"]).all()
