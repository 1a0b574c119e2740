"""What bounds the cost of large data, tried on small data with the limits turned down."""

import numpy as np
import pandas as pd
import pytest

import fedrec_flwr
from fedrec_flwr.config import parse
from fedrec_flwr.data.histories import Histories
from fedrec_flwr.data.sources.demo import generate
from fedrec_flwr.models.graph import terms
from fedrec_flwr.models.two_stage import embedding
from fedrec_flwr.runs.list_maker import ListMaker
from fedrec_flwr.simulation.launch import launch
from fedrec_flwr.simulation.local import with_masks

DATA = generate(800, 700, 20_000, seed=1)
QUICK = {"clients": 3, "dimensions": 32, "split": "temporal"}


def run(out, client_app=None, **settings):
    config = parse(QUICK, settings, {"out": out})
    return launch(config, tables={"interactions": DATA}, client_app=client_app)[0]


def test_a_bounded_upload_is_kept_and_gives_one_model_with_and_without_masks():
    bounded = {"rounds": 0, "model_options": {"pairs-mb": 0.4}}
    whole, direct = run("whole", rounds=0), run("direct", **bounded)
    masked = run("masked", with_masks, **bounded)
    ours, theirs = direct.read_model(), masked.read_model()
    assert all(np.array_equal(ours[n], theirs[n]) for n in ours if n.startswith("graph/"))
    assert (np.diff(ours["graph/items"]) < 0).any()
    before, after = whole.read_summary(), masked.read_summary()
    assert after["bytes-up-per-client"] < 0.4e6 < before["bytes-up-per-client"]
    assert after["metrics"]["ndcg@20"] > 2 * after["baselines"]["popularity"]["ndcg@20"]


def test_an_epoch_draws_no_more_examples_than_its_limit(monkeypatch):
    drawn, hide = [], embedding.hide
    monkeypatch.setattr(embedding, "hide", lambda u, *rest: drawn.append(len(u)) or hide(u, *rest))
    run(
        "run",
        model="dnn",
        rounds=1,
        local_epochs=3,
        min_item_users=5,
        model_options={"epoch-examples": 100},
    )
    assert sum(drawn) == pytest.approx(300, rel=0.1)


def test_any_items_score_as_in_the_whole_catalogue():
    folder = run("run", rounds=1, patience=0, model_options={"graph-items": 200})
    ranker = ListMaker.open(folder.path)
    scorer, users = ranker.shared, Histories.of(DATA, 0, True, None).of_users(np.arange(40))
    assert len(scorer.leading_items) == 200
    own, items = scorer.own_arrays(users), np.random.default_rng(0).permutation(700)
    assert scorer.among(items)(users, own) == pytest.approx(scorer.scores(users, own)[:, items])


def test_terms_that_are_made_late_are_those_made_at_once(monkeypatch):
    monkeypatch.setattr(terms, "_MOST_OTHERS", 10)
    made, history = terms.Terms(DATA.public.catalogue, np.arange(100)), np.eye(700)[[5, 400, 401]]
    everything = made.of(np.arange(700)).toarray()
    assert made.of(np.arange(100)).toarray() == pytest.approx(everything[:100])
    summed = made.summed(terms.sparse.csr_array(history)).toarray()
    assert summed == pytest.approx(history @ everything)


def test_items_that_never_sell_leave_the_test_as_it_is(monkeypatch):
    rows = pd.DataFrame({"user": DATA.interactions.user, "item": DATA.interactions.item})
    items = pd.DataFrame({"item": np.arange(3000)})
    settings = {"items": items, "rounds": 0, "clients": 3, "progress": False}
    whole = fedrec_flwr.train(rows, out="whole", **settings).summary
    monkeypatch.setattr("fedrec_flwr.evaluation.pool._FEWEST_UNSOLD", 1000)
    pooled = fedrec_flwr.train(rows, out="pooled", **settings).summary
    assert pooled["test-items"] == "with-rows" and "test-items" not in whole
    for key in ("ndcg@20", "recall@5", "users"):
        assert pooled["metrics"][key] == pytest.approx(whole["metrics"][key])
        assert pooled["baselines"]["popularity"][key] == pytest.approx(
            whole["baselines"]["popularity"][key]
        )
    assert pooled["metrics"]["coverage@20"] == pytest.approx(whole["metrics"]["coverage@20"], 0.02)


@pytest.mark.parametrize("by_time", [False, True])
def test_histories_are_ordered_alike_in_any_number_of_pieces(monkeypatch, by_time):
    whole = Histories.of(DATA, 0, by_time, None)
    monkeypatch.setattr("fedrec_flwr.data.histories._SORTED_AT_ONCE", 17)
    assert np.array_equal(Histories.of(DATA, 0, by_time, None).item, whole.item)
