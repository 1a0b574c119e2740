"""`partition=sites`, and a site that works in its own codes."""

import asyncio
import json
import logging
import os
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import pytest
from five_shops import ITEMS_FILES, NAMES, write_shops
from sites import SHORT, SiteGrid, model_of

import fedrec_flwr
from client_app.terms import NodeConfig
from fedrec_flwr import FedrecError
from fedrec_flwr.catalogue.build import build
from fedrec_flwr.config import parse
from fedrec_flwr.config.read_options import ReadOptions
from fedrec_flwr.data.partitioned import PartitionedData, read_data
from fedrec_flwr.deployment.node import check_data
from fedrec_flwr.serving.app import build_app
from fedrec_flwr.serving.following import Follower
from server_app.plan import make_plan

QUICK = {"partition": "sites", "rounds": 0, "train_alone": False, "progress": False}


@pytest.fixture(scope="module")
def agreed(tmp_path_factory):
    """The shops' folder with its catalogue, and what each shop has."""
    folder = tmp_path_factory.mktemp("consortium") / "shops"
    shops = write_shops(folder)
    build(folder, {name: folder / file for name, file in ITEMS_FILES.items()}, ReadOptions())
    return folder, shops


@pytest.fixture(scope="module")
def run(agreed):
    return fedrec_flwr.train(agreed[0], out=agreed[0].with_name("run"), **QUICK)


@pytest.fixture
def folder(agreed, tmp_path):
    return shutil.copytree(agreed[0], tmp_path / "shops")


def append(file, *lines):
    with file.open("a") as text:
        print(*lines, sep="\n", file=text)


def plain_sites(folder, **files):
    """Three subfolders that share item ids, in each of which the users are 0 to 29."""
    random = np.random.default_rng(0)
    for number, name in enumerate("abc"):
        (folder / name).mkdir(parents=True)
        rows = [(u, f"i{i}") for u in range(30) for i in random.choice(20, 6, False) + 5 * number]
        frame = pd.DataFrame(rows, columns=["user", "item"])
        frame.to_csv(folder / name / "interactions.csv", index=False)
    for name, text in files.items():
        (folder / name / "items.csv").write_text(text)
    return folder


def test_a_list_holds_exactly_what_its_site_sells_and_its_user_lacks(run, agreed):
    lists = run.recommend(k=500, reasons=1)
    lists[["site", "user"]] = lists["user"].str.split("/", expand=True)
    assert run.sites == list(NAMES) == lists["site"].unique().tolist()
    for name, shop in agreed[1].items():
        own, had = lists[lists["site"] == name], shop.rows.groupby("user")["code"].agg(set)
        assert own.groupby("user")["item"].agg(set).to_dict() == {
            user: shop.title_of.keys() - codes for user, codes in had.items()
        }
        assert all(
            {*why} <= had[user] for user, why in zip(own["user"], own["because"], strict=True)
        )
    west = lists[lists["site"] == "west"]
    assert (west["title"] == west["item"].map(agreed[1]["west"].title_of).str.upper()).all()


def test_requests_are_in_a_sites_own_codes(run, agreed):
    north, titles = run.site("north"), agreed[1]["north"].title_of
    code_of = {title: code for code, title in titles.items()}
    shared = dict(pd.read_csv(run.path.with_name("shops") / "public/items.csv").to_numpy())
    shared = {item: title.title() for item, title in shared.items()}
    shared = {i: f"The {t[:-5]}" if t.endswith(", The") else t for i, t in shared.items()}
    item = next(item for item, title in shared.items() if title == titles["100"])
    for ours, anyones, column in (
        (north.similar("100", k=500), run.similar(item, k=500), "similar"),
        (north.recommend(liked="100", k=500), run.recommend(liked=item, k=500), "item"),
    ):
        expected = anyones[column].map(shared).map(code_of).dropna()
        assert ours[column].tolist() == expected.tolist() and len(ours) > 5
    with pytest.warns(UserWarning, match=item):
        assert set(north.recommend(liked=[], candidates=["101", item])["item"]) == {"101"}
    mixed = run.recommend(["north/1", "east/1", "north/2"], k=3)
    assert mixed["user"].unique().tolist() == ["north/1", "east/1", "north/2"]
    assert mixed["item"][:3].tolist() == north.recommend("1", k=3)["item"].tolist()


def test_the_commands_tell_sites_apart(fedrec, run, agreed):
    def items(*arguments):
        printed = fedrec("recommend", run.path, "--format", "json", *arguments).stdout
        return [entry["item"] for entry in json.loads(printed)]

    north = items("--user", "north/1")
    assert north == items("--user", 1, "--site", "north") != items("--user", "east/1")
    assert north == items("--user", 1, "--data", agreed[0] / "north")
    assert north == items(
        "--user", 1, "--site", "north", "--data", agreed[0] / "north/reviews.parquet"
    )
    assert "SITE/ID" in fedrec("recommend", run.path, "--user", 1).stderr
    assert "east, west" in fedrec("similar", run.path, "--item", 1, "--site", "nort").stderr


def test_the_service_tells_sites_apart(run):
    def reply(path):
        http = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost")
        return asyncio.run(http.get(path)).json()

    def items(path):
        return [entry["item"] for entry in reply(path)["items"]]

    north, app = run.site("north"), build_app(Follower(run.path), None, None)
    expected = north.recommend("1")["item"].tolist()
    assert items("/recommend?user=north/1") == items("/recommend?user=1&site=north") == expected
    assert items("/similar?item=100&site=north") == north.similar("100")["similar"].tolist()
    assert reply("/recommend?user=1")["field"] == "user"
    assert reply("/recommend?site=nort")["field"] == "site"
    app = build_app(Follower(run.path, site="north"), None, None)
    assert items("/recommend?user=1") == expected
    assert items("/items?item=100") == ["100"] and "" not in items("/items?q=")


def test_colliding_users_keep_their_own_private_state(tmp_path):
    folder = plain_sites(tmp_path / "sites")
    run = fedrec_flwr.train(folder, **QUICK | {"model": "bpr", "rounds": 2, "split": "none"})
    shutil.copytree(folder / "a", "stranger")
    own = run.site("a").recommend("0")
    assert not fedrec_flwr.load(run.path, "stranger").recommend("0").equals(own)
    shutil.rmtree(f"{run.path}.private/clients/b")
    assert fedrec_flwr.load(run.path).site("a").recommend("0").equals(own)
    with pytest.raises(FedrecError, match="clients/b"):
        fedrec_flwr.load(run.path).recommend("b/0")


def test_codes_come_back_as_typed(tmp_path):
    """Two codes are one book, and a spreadsheet would run a third as a formula."""
    codes = ["007", "7", "=1+1", "'quoted", "NA"]
    isbns = ["9780306406157", "0306406152", "9781861972712", "9780140449136", "9780262033848"]
    for name in "abc":
        Path(name).mkdir()
        pd.DataFrame({"item": codes, "isbn": isbns}).to_csv(f"{name}/items.csv", index=False)
        Path(name, "site.toml").write_text("missing-ids = 'none'")
        Path(name, "sales.csv").write_text("user,item\nx,7\ny,NA\nz,=1+1\n")
    build(tmp_path, {name: Path(name, "items.csv") for name in "abc"}, ReadOptions())
    run = fedrec_flwr.train(tmp_path, model="popularity", split="none", **QUICK)
    offered = run.site("a").recommend().groupby("user")["item"].agg(set)
    assert offered["x"] == {"=1+1", "'quoted", "NA"} and offered["y"] == {"007", "=1+1", "'quoted"}


def test_deployed_sites_get_the_simulations_model_metrics_and_lists(folder):
    grid = SiteGrid(folder, [folder / name for name in NAMES])
    summary = grid.train()
    simulated = fedrec_flwr.train(folder, out="simulated", partition="sites", **SHORT)
    assert model_of("run") == model_of("simulated")
    assert summary["metrics"] == pytest.approx(simulated.metrics, abs=1e-6)
    for name in NAMES:
        own = fedrec_flwr.load(folder / name / "fedrec/runs" / summary["run"])
        pd.testing.assert_frame_equal(own.recommend(), simulated.site(name).recommend())
        assert own.summary["set-aside"]["reasons"] == {}


def test_the_test_ranks_only_what_a_site_sells(tmp_path):
    """Site a sells three items. Its one tested user has two, so the third must come first."""
    catalogue = "item\n" + "\n".join(f"i{number}" for number in range(30))
    folder = plain_sites(tmp_path / "sites", a="item\ni0\ni1\ni29\n", b=catalogue, c=catalogue)
    (folder / "a/interactions.csv").rename(folder / "a/train.csv")
    append(folder / "a/train.csv", "x,i0", "x,i1")
    (folder / "a/test.csv").write_text("user,item\nx,i29\nx,i7\n")
    run = fedrec_flwr.train(folder, split="test-file", **QUICK)
    for metrics in (run.metrics, run.summary["baselines"]["popularity"]):
        assert (metrics["users"], metrics["mrr@5"], metrics["recall@5"]) == (1, 1, 1)


def test_items_that_a_site_adds_or_drops_change_its_lists_alone(run, folder, agreed):
    titles, file = agreed[1]["east"].title_of, folder / "east/products.csv"
    stock = pd.read_csv(file, dtype=str)
    new = pd.DataFrame({"sku": ["N1", "N2"], "name": [titles["101"] + " Returns", "Zzz"]})
    pd.concat([stock[stock["sku"] != "100"], new]).to_csv(file, index=False)
    append(folder / "east/orders.csv", "fan,N1,2020-01-01 00:00:00,1")
    later = fedrec_flwr.load(run.path, folder)
    offered = later.site("east").recommend(liked="101", k=500)["item"].tolist()
    assert "100" not in offered and offered.index("N1") < offered.index("N2")
    assert {"N1", "N2"} & set(later.recommend("east/fan", k=500)["item"]) == {"N2"}
    assert "N1" not in set(later.site("west").recommend(liked=[], k=500)["item"])


@pytest.mark.parametrize(("buyers", "recommended"), [(2, False), (30, True)])
def test_an_item_kept_from_the_catalogue_is_recommended_from_the_sites_rows(
    run, folder, buyers, recommended
):
    append(folder / "east/products.csv", "OWN,Zzz")
    sales = (f"{user},OWN,2020-01-01 00:00:00,1" for user in range(1, buyers + 1))
    append(folder / "east/orders.csv", *sales)
    lists = fedrec_flwr.load(run.path, folder / "east").recommend(range(31, 39), k=10)
    assert ((lists["item"] == "OWN").sum() > 4) == recommended


def test_plain_subfolders_need_no_public_folder_and_the_server_reads_no_row(tmp_path, monkeypatch):
    folder = plain_sites(tmp_path / "sites", c="item,title\ni12,Twelve\nextra,Extra\n")
    (folder / "c/site.toml").write_text("max-set-aside = 1")
    config = parse({"data": folder, "partition": "sites"})
    together = make_plan(config)
    assert set(together.public.catalogue.ids) == {"extra", *(f"i{n}" for n in range(25))}
    for module in ("sites", "site_catalogue"):
        monkeypatch.setattr(f"fedrec_flwr.data.{module}.load_dataset", None)
    apart = make_plan(config, in_process=False)
    assert apart.public == together.public and apart.fingerprint == together.fingerprint
    assert apart.names == ["a", "b", "c"] and apart.partitioned is None


def test_a_pool_keeps_each_sites_rows_and_likes(agreed):
    """North rates from 2 to 10, and two shops do not rate at all."""
    config = parse({"data": agreed[0], "partition": "sites", "split": "none"})
    data = PartitionedData.of(read_data(config), config)
    assert data.names == list(NAMES) and len(set(data.rows.known.keys)) == len(data.rows.known)
    for client, (name, shop) in enumerate(agreed[1].items()):
        liked = len(shop.rows) if name in ("east", "harbour") else (shop.rows["rating"] >= 3).sum()
        pooled = data.rows.known.of_users(np.flatnonzero(data.client_of_user == client))
        assert len(data.rows_of(client).known.liked.item) == len(pooled.liked.item) == liked
        assert data.dataset_of(client).fingerprint == data.dataset.sites[client].fingerprint


def test_lost_rows_are_shown_everywhere(fedrec, folder, agreed, caplog):
    append(folder / "east/orders.csv", *["1,GONE,2020-01-01 00:00:00,1"] * 30, ",100,,1")
    total = len(agreed[1]["east"].rows) + 20 + 31
    said = f"31 of {total} rows ({31 / total:.1%}) are set aside: 1 with no user, 30 with an item"
    for arguments in (
        [folder / "east"],
        [folder],
        [folder / "east", "--public", folder / "public"],
    ):
        printed = fedrec("inspect", *arguments).stdout
        assert said in printed and "outside the catalogue: GONE" in printed
    with caplog.at_level(logging.WARNING):
        name = SiteGrid(folder, [folder / name for name in NAMES]).train(rounds=0)["run"]
        assert said in caplog.text
        caplog.clear()
        assert fedrec("recommend", "run", "--data", folder / "east", "--user", 1).exit_code == 0
        assert said in caplog.text
    own = folder / "east/fedrec/runs" / name
    assert fedrec_flwr.load(own).summary["set-aside"] == {
        "rows": total - 31,
        "reasons": {"with no user": 1, "with an item outside the catalogue": 30},
    }
    assert said in (own / "report.html").read_text()
    assert "set-aside" not in fedrec_flwr.load("run").summary


def test_a_site_that_loses_most_rows_refuses(folder):
    append(folder / "east/orders.csv", *["1,GONE,2020-01-01 00:00:00,1"] * 2000)
    with pytest.raises(FedrecError, match=r"2,000 of .* more than max-set-aside=0.5"):
        check_data(NodeConfig.of({"data": str(folder / "east")}))
    assert "2,000" in check_data(
        NodeConfig.of({"data": str(folder / "east"), "max-set-aside": 0.9})
    )
    with pytest.raises(FedrecError, match=r"Site east: .*2,000 of"):
        fedrec_flwr.train(folder, **QUICK)
    grid = SiteGrid(folder, [folder / name for name in NAMES])
    with pytest.raises(FedrecError, match="east: too many of its rows") as refusal:
        grid.train()
    assert "2,000" not in str(refusal.value)
    # Under a budget, the server must not learn anything from who takes part.
    assert grid.train("private", epsilon=4, rounds=0)["status"] == "completed"


def test_a_changed_site_cannot_resume(folder, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(
            "server_app.training.Training._fit", lambda *_: exec("raise KeyboardInterrupt")
        )
        fedrec_flwr.train(folder, out="run", **QUICK)
    orders = (folder / "east/orders.csv").read_text()
    append(folder / "east/orders.csv", "9999,100,2020-01-01 00:00:00,1")
    with pytest.raises(FedrecError, match="data of east has changed"):
        fedrec_flwr.train(resume="run", progress=False)
    (folder / "east/orders.csv").write_text(orders)
    assert fedrec_flwr.train(resume="run", progress=False).metrics


def test_a_site_file_says_how_one_folder_is_read(tmp_path):
    folder = plain_sites(tmp_path / "sites")
    (folder / "a/interactions.csv").unlink()
    for month in ("x", "y"):
        (folder / f"a/umsatz-{month}.csv").write_text(f"Ware,Kunde\ni1,{month}\ni2,{month}\n")
    (folder / "a/site.toml").write_text(
        "interactions-file = 'umsatz-*.csv'\nuser-column = 2\nitem-column = 'Ware'\n"
    )
    users = read_data(parse({"data": folder, "partition": "sites"})).user_ids
    assert users[:3].tolist() == ["a/x", "a/y", "b/0"]


@pytest.mark.parametrize(
    ("file", "text", "said"),
    [
        ("public/schema.toml", None, "public: this public folder lacks schema.toml."),
        ("public", None, "codes.csv needs the public folder"),
        ("east/orders.csv", None, "east: no interactions file found"),
        ("east/codes.csv", None, "Site east: .* Put the site's codes.csv beside it"),
        (
            "east/codes.csv",
            "code,item\n100,other\n",
            "none of its items .other. is in the catalogue",
        ),
        ("east/codes.csv", "code,item\n1,item-1\n1,item-2\n", "line 3.*also stands for 'item-1'"),
        ("east/codes.csv", "code,item\n1,item-1\n2,\n", "line 3.*is empty"),
        ("east/codes.csv", "sku,item\n1,item-1\n", "must be code and item"),
        ("east/site.toml", "seperator = ';'", "site.toml: seperator"),
        ("east/site.toml", "items-file = '../west/catalogue.csv'", "holds no such file"),
    ],
)
def test_a_faulty_folder_is_refused_with_its_cause(folder, file, text, said):
    if text is None:
        shutil.move(folder / file, "elsewhere")
    else:
        (folder / file).write_text(text)
    with pytest.raises(FedrecError, match=said):
        fedrec_flwr.train(folder, out="run", **QUICK)
    assert not Path("run").exists()


def test_own_codes_are_not_taken_for_shared_ids(tmp_path):
    folder = plain_sites(tmp_path / "sites", a="id,title\ni5,Heat\n", b="id,title\ni5,Babe\n")
    config = parse({"data": folder, "partition": "sites"})
    with pytest.raises(FedrecError, match="'i5' is 'Heat' at one site and 'Babe' at another"):
        make_plan(config)
    (folder / "b/items.csv").write_text("id,title\ni6,Babe\n")
    with pytest.raises(FedrecError, match="No two sites have an item's id in common"):
        make_plan(config)


def test_a_catalogue_finds_titles_and_years_under_any_name(tmp_path):
    Path("a.csv").write_text("Nr;Titel;Jahr\n1;Twelve Monkeys;1995\n2;King Kong;1933\n")
    Path("b.csv").write_text("id,title\nx,King Kong (1976)\ny,Twelve Monkeys (1995)\n")
    built = build(Path("out"), {"a": Path("a.csv"), "b": Path("b.csv")}, ReadOptions())
    assert built.results[0].startswith("4 codes make 3 items")


def test_a_folder_says_what_it_lacks(folder):
    with pytest.raises(FedrecError, match="as clients, set partition=sites"):
        make_plan(parse({"data": folder}))
    (folder / "public/schema.toml").unlink()
    with pytest.raises(FedrecError, match=r"public: this public folder lacks schema\.toml\.$"):
        make_plan(parse({"data": folder / "public"}))


def test_experiments_take_sites(fedrec, agreed):
    sites = ["--data", agreed[0], "--partition", "sites", "--rounds", 1]
    compared = fedrec("compare", *sites, "--seeds", 1, "--out", "compared")
    assert all(name in compared.stdout for name in NAMES), compared.stderr
    tuned = fedrec("tune", *sites, "--trials", 1, "--out", "tuned.toml")
    assert 'partition = "sites"' in Path("tuned.toml").read_text(), tuned.stderr
    audited = fedrec("audit", *sites, "--model", "popularity", "--rounds", 0, "--epsilon", "off")
    assert "secure sum" in audited.stdout and "rare pairs" in audited.stdout, audited.stderr


@pytest.mark.usefixtures("own_ray_folder")
@pytest.mark.slow
def test_under_ray_each_worker_reads_only_its_own_sites(run, folder, tmp_path):
    """Every Python process notes which sites' rows it opens."""
    (tmp_path / "sitecustomize.py").write_text(f"""import os, re, sys
def note(event, arguments):
    rows = event == "open" and re.search(r"shops/(\\w+)/(ord|sal|rev|loa|eve)", str(arguments[0]))
    if rows:
        with open({str(tmp_path / "opened")!r}, "a") as log:
            print(os.getpid(), rows[1], file=log)
sys.addaudithook(note)""")
    paths = os.pathsep.join([str(tmp_path), *sys.path])
    options = "--partition sites --rounds 0 --train-alone false --runtime ray --out ray"
    command = [sys.executable, "-m", "fedrec_flwr", "train", "--data", folder, *options.split()]
    environment = os.environ | {"PYTHONPATH": paths, "OMP_NUM_THREADS": "2"}
    with subprocess.Popen(command, env=environment) as server:
        assert server.wait(300) == 0
    opened = pd.read_csv(tmp_path / "opened", sep=" ", names=["process", "site"])
    assert sorted(opened["site"]) == sorted(NAMES) and server.pid not in set(opened["process"])
    assert opened["process"].nunique() == 2
    assert fedrec_flwr.load("ray").metrics == pytest.approx(run.metrics, abs=1e-6)
