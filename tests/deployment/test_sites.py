import io
import json
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from machines import ROOT
from sites import SHORT, Killed, SiteGrid, in_round, model_of

import fedrec_flwr
from fedrec_flwr import FedrecError
from fedrec_flwr.protocol import Reply
from fedrec_flwr.storage import read_json

QUICK = {"model": "popularity", "rounds": 0}


def site_run(site, summary):
    return Path(site, "fedrec/runs", summary["run"])


def test_sites_train_the_model_of_the_simulation(small_data, unbroken):
    simulated = fedrec_flwr.train(small_data, clients=4, progress=False, **SHORT)
    assert model_of(simulated.path) == unbroken


@pytest.mark.parametrize(
    "settings",
    [{}, {"model": "bpr", "propagation_rounds": 0, "local_epochs": 1}],
    ids=["gcn", "private-embeddings"],
)
def test_a_site_recommends_with_the_server_gone(sites, small_data, fedrec, settings):
    summary = SiteGrid(sites).train(**settings)
    assert not Path("run.private/clients").exists()
    shutil.rmtree("run")
    shutil.rmtree(sites / "public")
    run = site_run(sites / "site-1", summary)
    printed = fedrec("recommend", run, "--all", "--format", "csv").stdout
    lists = pd.read_csv(io.StringIO(printed), dtype=str)
    users = pd.read_csv(sites / "site-1/users.csv", dtype=str)["user"].tolist()
    simulated = fedrec_flwr.train(small_data, clients=4, progress=False, **SHORT | settings)
    assert lists["item"].tolist() == simulated.recommend(users)["item"].tolist()
    assert f"{len(users)} test users of this site" in fedrec("report", run).stdout
    assert len(fedrec_flwr.load(run).history) == 4


def test_a_site_that_missed_the_end_can_use_the_server_s_run(sites, fedrec):
    SiteGrid(sites).train(**QUICK)
    assert "holds no user's rows" in fedrec("recommend", "run", "--all").stderr
    assert fedrec("recommend", "run", "--all", "--data", sites / "site-0").exit_code == 0


def test_the_server_sees_only_masked_words_and_sends_no_path(sites, tmp_path):
    uploads, heads = [], []

    def listen(site, request, answer):
        reply = answer()
        heads.append(repr(request.setting.config))
        if request.question.name == "counts" and request.question.params["step"][0] == "tally":
            uploads.extend(Reply.unpack(reply.content).uploads)
        return reply

    SiteGrid(sites, fault=listen).train(**QUICK)
    # A tally leaves the last bits of each word free, so only a mask sets them.
    assert all((words >> 60 > 0).mean() > 0.5 for words in uploads)
    assert len(uploads) == 8 and (sum(uploads[:4]) >> 63).mean() < 0.2
    assert not any(str(tmp_path) in head for head in heads)


def test_sites_that_were_never_in_one_file(tmp_path):
    """Own formats, the same user ids for other people, and items outside the catalogue."""
    guide = (ROOT / "docs/deployment.md").read_text()
    (tmp_path / "public").mkdir()
    (tmp_path / "public/schema.toml").write_text(guide.split("```toml\n")[1].split("```")[0])
    pd.DataFrame({"item": [f"i{n}" for n in range(30)]}).to_csv("public/items.csv", index=False)
    generator, paths = np.random.default_rng(0), []
    for site, (name, separator) in enumerate([("a.csv", ","), ("b.tsv", "\t"), ("c.csv", ";")]):
        rows = [
            (user, item, 4, 1_600_000_000 + place)
            for user in range(20)
            for place, item in enumerate(
                [*(f"i{10 * site + n}" for n in generator.permutation(10)[:7]), f"own-{site}"]
            )
        ]
        frame = pd.DataFrame(rows, columns=["Customer ID", "product", "stars", "timestamp"])
        frame.iloc[:, : 4 - site].to_csv(name, sep=separator, index=False)
        paths.append(tmp_path / name)
    summary = SiteGrid(tmp_path, paths).train(rounds=1)
    assert summary["split"] == "temporal" and summary["metrics"]["users"] == 60
    for site, path in enumerate(paths):
        run = fedrec_flwr.load(f"{path}.fedrec/runs/{summary['run']}")
        assert {int(item[1:]) // 10 for item in run.recommend(k=2)["item"]} == {site}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"data": None}, "needs --node-config"),
        ({"data": "nowhere"}, "nothing lies at the data path"),
        ({"max-epsilom": 3}, "max-epsilom"),
        ({"max-epsilon": True}, "max-epsilon"),
        ({"max-epsilon": float("inf")}, "max-epsilon"),
        ({"max-epsilon": 3}, "needs a run with epsilon"),
        ({"require-secure-sum": True}, "require-secure-sum"),
    ],
)
def test_a_node_refuses_with_its_reason(sites, change, cause):
    grid = SiteGrid(sites)
    grid.configs[2] = {k: v for k, v in (grid.configs[2] | change).items() if v is not None}
    with pytest.raises(FedrecError, match=cause):
        grid.train(secure_sum=False, **QUICK)


def test_a_node_opens_no_path_that_the_server_names(sites, small_data):
    with pytest.raises(FedrecError, match="this node is a real site"):
        SiteGrid(sites).train(data=small_data, simulated=True, **QUICK)
    with pytest.raises(FedrecError, match="this SuperLink has real nodes"):
        SiteGrid(sites).train(data=small_data, **QUICK)
    Path("mine.py").write_text("from fedrec_flwr.models.baselines.popularity import Popularity\n")
    with pytest.raises(FedrecError, match="opens no path that the server names"):
        SiteGrid(sites).train("other", model="mine.py:Popularity", rounds=0)


def test_max_epsilon_holds_over_all_runs(sites):
    grid = SiteGrid(sites, **{"max-epsilon": 3, "require-secure-sum": True})
    first = grid.train("first", epsilon=2, **QUICK)
    assert first["metrics"] == {}
    assert read_json(site_run(sites / "site-0", first) / "summary.json")["metrics"]["users"]
    with pytest.raises(FedrecError, match="max-epsilon leaves 1,"):
        grid.train("too-much", epsilon=1.5, **QUICK)
    with pytest.raises(FedrecError, match="max-delta is 1e-05"):
        grid.train("loose", epsilon=1, delta=0.5, **QUICK)
    assert grid.train("rest", epsilon=1, **QUICK)["status"] == "completed"
    assert len(read_json(sites / "site-0/fedrec/ledger.json")["runs"]) == 2


def test_a_server_that_forgets_what_it_spent_is_stopped_by_the_ledgers(sites):
    def fault(site, request, answer):
        if request.task == "finish":
            raise Killed
        return answer()

    with pytest.raises(Killed):
        SiteGrid(sites, fault=fault).train(epsilon=2, **QUICK)
    for name in ("spent", "answer-1", "final"):
        Path(f"run.private/checkpoints/{name}.safetensors").unlink()
    with pytest.raises(FedrecError, match="budget"):
        SiteGrid(sites).resume()
    (entry,) = read_json(sites / "site-0/fedrec/ledger.json")["runs"].values()
    assert entry["spent"] == 1


def test_resuming_under_a_budget_spends_it_once(sites):
    def fault(site, request, answer):
        if in_round(request, 2):
            raise Killed
        return answer()

    with pytest.raises(Killed):
        SiteGrid(sites, fault=fault).train(epsilon=2)
    assert SiteGrid(sites).resume()["privacy"]["epsilon"] == pytest.approx(2)
    (entry,) = read_json(sites / "site-0/fedrec/ledger.json")["runs"].values()
    assert 0.5 < entry["spent"] < 1


def test_a_damaged_ledger_closes_the_node(sites):
    grid = SiteGrid(sites, **{"max-epsilon": 3})
    grid.train(epsilon=1, **QUICK)
    (sites / "site-0/fedrec/ledger.json").write_text("{")
    with pytest.raises(FedrecError, match=r"take part\. site-0: "):
        grid.train("second", epsilon=1, **QUICK)


def test_a_node_s_state_is_its_own_and_its_owner_s(sites):
    with pytest.raises(FedrecError, match="share one state folder"):
        SiteGrid(sites, state="common").train(**QUICK)
    grid = SiteGrid(sites, name="shop")
    grid.train("named", secure_sum=False, rounds=1)
    assert len(read_json(Path("named/history.json"))[1]["client-losses"]) == 4
    assert stat.S_IMODE((sites / "site-0/fedrec").stat().st_mode) == 0o700
    (history,) = sites.glob("site-0/fedrec/runs/*/history.json")
    assert "client-losses" not in history.read_text()


def test_a_changed_catalogue_cannot_be_resumed(sites):
    def fault(*_):
        raise Killed

    with pytest.raises(Killed):
        SiteGrid(sites, fault=fault).train(**QUICK)
    items = pd.read_csv(sites / "public/items.csv", dtype=str)
    items[1:].to_csv(sites / "public/items.csv", index=False)
    with pytest.raises(FedrecError, match="has changed since the run began"):
        SiteGrid(sites).resume()


def test_a_default_run_needs_at_most_22_exchanges_and_two_a_round(sites):
    summary = SiteGrid(sites).train()
    assert summary["rounds"] == 3 and summary["exchanges"] <= 22 + 2 * 3


REPLAY = """
import json, sys
from pathlib import Path
from flwr.app import Context, Message, RecordDict
from flwr.common.serde import recorddict_from_proto
from flwr.proto.recorddict_pb2 import RecordDict as Stored
from flwr.supercore.task_identity import TaskIdentity
from client_app.app import app
TaskIdentity.task_id = TaskIdentity.run_id = TaskIdentity.node_id = 1
for path in sys.argv[2:]:
    message = Message(recorddict_from_proto(Stored.FromString(Path(path).read_bytes())), 2, "query")
    reply = app(message, Context(1, 2, {"data": sys.argv[1]}, RecordDict(), {}))
    print(json.dumps([Path(path).stem, reply.has_error(), "torch" in sys.modules]))
"""


def test_a_node_imports_torch_only_to_train(sites):
    from flwr.common.serde import recorddict_to_proto

    from fedrec_flwr.protocol import to_record

    def record(site, request, answer):
        content = request.pack(to_record(request.question.arrays))
        stored = recorddict_to_proto(content).SerializeToString()
        Path(f"{request.question.name}.message").write_bytes(stored)
        return answer()

    SiteGrid(sites, fault=record).train(rounds=1, secure_sum=False, timeout=600)
    paths = sorted(Path().glob("*.message"), key=lambda path: path.stem == "training")
    command = [sys.executable, "-c", REPLAY, sites / "site-0", *paths]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert len(lines) >= 7
    for name, failed, imported in map(json.loads, lines):
        assert not failed and imported == (name == "training")
