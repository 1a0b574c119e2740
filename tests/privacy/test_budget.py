"""The guarantee, checked on the messages that really leave the ClientApp."""

import json
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import fedrec_flwr
from client_app.app import app
from fedrec_flwr import FedrecError
from fedrec_flwr.budget import Budget
from fedrec_flwr.config import parse
from fedrec_flwr.data import partitioned
from fedrec_flwr.data.interactions import Interactions
from fedrec_flwr.data.sources.demo import generate
from fedrec_flwr.experiments.compare import compare
from fedrec_flwr.privacy.noise import draw_noise
from fedrec_flwr.privacy.policy import Update, upload_policy
from fedrec_flwr.protocol import Reply, Request, Task
from strategies import WeightedFedAvg

DATA = generate(60, 50, 900, seed=5)
BASE = {"epsilon": 2, "clients": 3, "split": "none", "min_rating": "none"}
RUNS = {
    "gcn": {"rounds": 2, "propagation_rounds": 1},
    "dnn": {"model": "dnn", "rounds": 2, "propagation_rounds": 1},
    "dnn, laplace": {"model": "dnn", "rounds": 2, "propagation_rounds": 1, "mechanism": "laplace"},
    "pseudo": {"rounds": 2, "pseudo_ratio": 1},
    "popularity": {"model": "popularity"},
    "whole updates": {"model": "bpr", "rounds": 1, "clip": 0.1},
    "whole updates, laplace": {"model": "bpr", "rounds": 1, "mechanism": "laplace"},
}


def decoded(message, reply):
    request = Request.unpack(message.content)
    return request.upload_format.from_words(Reply.unpack(reply.content).uploads[0]).astype(float)


def releases(exchanges):
    """The exchanges in which anything at all was sent back."""
    return [one for one in exchanges if Request.unpack(one[0].content).question.expects]


def replay(folder, exchange, dataset, forget=True):
    message, context, _ = exchange
    setting = Request.unpack(message.content).setting
    for ledger in folder.private.path.glob("clients/*/ledger*.json") if forget else ():
        ledger.unlink()
    with mock.patch.dict(
        partitioned.loaded_by_run,
        {setting.run: partitioned.PartitionedData.of(dataset, setting.config)},
    ):
        return app(message, context)


def without_noise(folder, exchange, dataset):
    with mock.patch("fedrec_flwr.privacy.policy.draw_noise", lambda size, *_: np.zeros(size)):
        return decoded(exchange[0], replay(folder, exchange, dataset))


def with_user(user, items, ratings):
    rows = DATA.interactions.take(DATA.interactions.user != user)
    added = np.full(len(items), user), items, ratings, 1.6e9 + np.arange(len(items))
    old = rows.user, rows.item, rows.rating, rows.time
    joined = Interactions(
        *(np.append(a, b).astype(a.dtype) for a, b in zip(old, added, strict=True))
    )
    features = DATA.user_features.copy()
    features[user] *= bool(items)
    rows = joined.take(np.lexsort((joined.item, joined.user)))
    return replace(DATA, interactions=rows, user_features=features)


@pytest.fixture(scope="module", params=RUNS)
def run(request, overheard, tmp_path_factory):
    return overheard(DATA, tmp_path_factory.mktemp("budget") / "run", **BASE | RUNS[request.param])


@settings(max_examples=6)
@given(
    user=st.integers(0, 59),
    rated=st.dictionaries(st.integers(0, 49), st.sampled_from([1, 3, 5]), min_size=1)
    | st.just({item: 1 + 4 * (item % 2) for item in range(50)}),
)
def test_one_user_moves_each_upload_by_at_most_one(run, user, rated):
    folder, exchanges = run
    norm = 1 if folder.read_summary()["privacy"]["mechanism"] == "laplace" else 2
    there, empty = with_user(user, list(rated), list(rated.values())), with_user(user, [], [])
    moves = [
        np.linalg.norm(without_noise(folder, one, there) - without_noise(folder, one, empty), norm)
        for one in releases(exchanges)
    ]
    assert 0 < max(moves) <= 1 + 1e-4


def test_the_total_agrees_with_opacus(run):
    from opacus.accountants import PRVAccountant

    folder, exchanges = run
    stated = folder.read_summary()["privacy"]
    with mock.patch("fedrec_flwr.privacy.policy.draw_noise", side_effect=draw_noise) as drawn:
        for exchange in releases(exchanges):
            replay(folder, exchange, DATA)
    scales = [call.args[2] for call in drawn.call_args_list][:: BASE["clients"]]
    assert len(scales) == len(releases(exchanges)) and stated["epsilon"] == 2
    if stated["mechanism"] == "laplace":
        assert sum(1 / scale for scale in scales) == pytest.approx(2) and stated["delta"] == 0
    else:
        accountant = PRVAccountant()
        accountant.history = [(scale, 1 - 1e-9, 1) for scale in scales]
        assert accountant.get_epsilon(1e-5) == pytest.approx(2, abs=0.03)


@pytest.mark.parametrize("mechanism", ["gaussian", "laplace"])
@pytest.mark.parametrize(("trust", "variances"), [("local", 5), ("shared", 5 / 4)])
def test_the_noise_has_the_stated_scale(overheard, mechanism, trust, variances):
    data = generate(50, 8000, 500)
    privacy = {"epsilon": 1, "trust": trust, "mechanism": mechanism}
    folder, exchanges = overheard(
        data, "run", model="popularity", split="none", clients=5, **privacy
    )
    (exchange,) = releases(exchanges)
    noise = decoded(exchange[0], exchange[2]) - without_noise(folder, exchange, data)
    # The analytic Gaussian mechanism needs sigma 3.7306 for (1, 1e-5); Laplace noise has 2 b^2.
    one = 3.7306**2 if mechanism == "gaussian" else 2.0
    assert noise.var() == pytest.approx(variances * one, rel=0.15)
    assert abs(noise.mean()) < 0.1 * noise.std()


def test_the_parts_of_laplace_noise_add_up_to_laplace_noise():
    total = sum(draw_noise(20_000, "laplace", 3.0, 1 / 9) for _ in range(9))
    assert stats.kstest(total, stats.laplace(scale=3).cdf).statistic < 0.025


@pytest.mark.parametrize(
    ("mechanism", "law"), [("gaussian", stats.norm), ("laplace", stats.laplace)]
)
def test_noise_follows_its_law_and_only_the_system_s_generator(mechanism, law):
    assert stats.kstest(draw_noise(200_000, mechanism, 3.0), law(scale=3).cdf).statistic < 0.008
    with mock.patch("secrets.token_bytes", side_effect=lambda count: b"\x55" * count):
        assert len(set(draw_noise(100, mechanism, 3.0))) == 1


def test_noised_uploads_lie_on_the_grid_without_masks_too():
    budgeted = upload_policy(parse({"epsilon": 1, "secure-sum": False, "clip": 1}))
    steps = budgeted.noised(np.full(1000, np.pi / 10), 1.0, 1) * 2.0**35
    assert (steps == np.rint(steps)).all() and (steps % 2).any()
    noising = upload_policy(parse({"coordinate-epsilon": 8, "secure-sum": False, "clip": 1}))
    sent = noising.write_update(Update({"w": np.full(1000, np.pi / 10)}, 5, 0.0), None)
    steps = sent["update/w"] * 2.0**23  # 32 bits, less two, over a bound below 2^7
    assert (steps == np.rint(steps)).all() and (steps % 2).any()


def test_one_seed_gives_other_noise(overheard):
    first, second = (overheard(DATA, out, **BASE, model="popularity")[0] for out in "ab")
    assert first.model_file.read_bytes() != second.model_file.read_bytes()


def test_a_client_refuses_to_overspend(overheard):
    folder, exchanges = overheard(DATA, "run", **BASE, rounds=2)
    (ledger,) = json.loads((folder.private.client(0) / "ledger.json").read_text())["runs"].values()
    assert ledger["spent"] == pytest.approx(1)
    reply = replay(folder, releases(exchanges)[-1], DATA, forget=False)
    assert reply.has_error() and "does not cover" in reply.error.reason


def test_a_release_without_a_share_is_refused(overheard):
    folder, exchanges = overheard(DATA, "run", **BASE, model="popularity")
    message, context, _ = releases(exchanges)[0]
    request = Request.unpack(message.content)
    free = replace(request, question=replace(request.question, share=0.0))
    message.content = free.pack(message.content["arrays"])
    assert replay(folder, (message, context, None), DATA).has_error()


def test_exact_totals_are_asked_for_only_once_the_model_is_final(overheard):
    folder, exchanges = overheard(DATA, "run", epsilon=1, clients=3, rounds=2)
    requests = [Request.unpack(message.content) for message, _, _ in exchanges[1:]]
    assert [r.task for r in requests if not r.question.share] == [
        Task.CENSUS,
        Task.COUNTS,
        Task.FINISH,
    ]
    assert all(request.question.share for request in requests[:-3])
    assert all(entry.get("loss") is None for entry in json.loads(folder.history_file.read_text()))


def test_a_part_of_the_budget_is_less_than_all_of_it():
    assert 0.4 < Budget(1.0).spent(0.25) < 0.5
    assert Budget(1.0, mechanism="laplace").spent(0.25) == 0.25


def test_the_strategy_accepts_the_budget(small_data):
    strategy = WeightedFedAvg(epsilon=3, trust="shared")
    privacy = fedrec_flwr.train(small_data, strategy=strategy, progress=False).summary["privacy"]
    assert (privacy["epsilon"], privacy["trust"]) == (3, "shared")


def test_the_budget_holds_under_another_strategy(overheard):
    folder, exchanges = overheard(
        DATA, "run", **BASE, strategy="median", secure_sum=False, rounds=3
    )
    shares = [
        Request.unpack(message.content).question.share for message, _, _ in releases(exchanges)
    ]
    assert all(shares) and sum(shares) == pytest.approx(1)
    assert folder.read_summary()["privacy"]["epsilon"] == 2


def test_a_budget_needs_a_public_catalogue(small_data):
    with pytest.raises(FedrecError, match=r"needs a public items\.csv"):
        fedrec_flwr.train(small_data / "interactions.csv", epsilon=1, progress=False)


def test_an_undeclared_rating_range_is_one_to_five(small_data, tmp_path, caplog):
    (tmp_path / "rows.csv").write_text(
        "user,item,rating\n" + "".join(f"{u},1,{u}\n" for u in range(1, 9))
    )
    fedrec_flwr.train(
        "rows.csv", items_file=small_data / "items.csv", model="dnn", progress=False, **BASE
    )
    assert "3 ratings are clipped, since they lie outside 1 to 5" in caplog.text


@pytest.mark.parametrize("model", ["gcn", "dnn"])
def test_a_generous_budget_beats_popularity(model):
    summary = fedrec_flwr.train(model=model, epsilon=8, trust="shared", progress=False).summary
    assert (
        summary["metrics-shared-only"]["ndcg@20"]
        > 1.5 * summary["baselines"]["popularity"]["ndcg@20"]
    )


def test_own_rows_rescue_a_useless_shared_model(fedrec):
    run = fedrec_flwr.train(epsilon=0.05, clients=3, out="run", progress=False)
    assert run.metrics["ndcg@20"] > 2 * run.summary["metrics-shared-only"]["ndcg@20"]
    assert run.metrics["ndcg@20"] > 2 * run.summary["baselines"]["popularity"]["ndcg@20"]
    own, shared = (
        fedrec("recommend", "run", "--user", 1, *flag) for flag in ([], ["--shared-only"])
    )
    assert own.exit_code == shared.exit_code == 0 and own.stdout != shared.stdout


@pytest.mark.slow
def test_joining_a_useless_federation_is_as_good_as_training_alone():
    settings = {"epsilon": [0.05], "clients": 3, "out": "compared"}
    results = compare(settings, seeds=3, centralised=False).frames["results"]
    joined = results.loc[results["epsilon"] == 0.05, "ndcg@20"].item()
    assert (
        joined
        > 0.97 * results.loc[results["setup"].str.contains("alone as dealt"), "ndcg@20"].item()
    )
