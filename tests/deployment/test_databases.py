"""Rows from a real PostgreSQL and from SQLite: for a simulation, a site and the service."""

import shutil
import sqlite3
import threading
import time
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest
from postgres import PASSWORD, Postgres
from sites import SiteGrid, model_of

import fedrec_flwr
from fedrec_flwr.config.read_options import ReadOptions
from fedrec_flwr.data.limits import LIMITS
from fedrec_flwr.data.reading import database_changes
from fedrec_flwr.data.reading.loading import load_dataset
from fedrec_flwr.deployment.node import read_node_config
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.serving.following import Follower

QUICK = {"clients": 3, "rounds": 1, "split": "none", "progress": False, "continue_from": "none"}
QUERY = "SELECT * FROM sales WHERE item NOT LIKE '%;:x' -- all of them"


@pytest.fixture(scope="module")
def _server():
    server = Postgres()
    server.start()
    yield server
    server.stop()
    shutil.rmtree(server.folder)


@pytest.fixture
def postgres(_server, small_data, monkeypatch):
    """Its table `sales` has the rows of `small_data`, with real timestamps."""
    monkeypatch.setenv("FEDREC_DB_PASSWORD", PASSWORD)
    _server.execute(
        "DROP SCHEMA public CASCADE; CREATE SCHEMA public;"
        'CREATE TABLE sales ("user" bigint, item text, rating numeric(2, 1), ts float8)'
    )
    with (small_data / "interactions.csv").open() as rows:
        _server.execute("COPY sales FROM STDIN (FORMAT csv, HEADER)", rows)
    _server.execute("ALTER TABLE sales ALTER ts TYPE timestamptz USING to_timestamp(ts)")
    return _server


def write_sqlite(file, **tables):
    with closing(sqlite3.connect(file)) as connection:
        for name, table in tables.items():
            table.to_sql(name, connection, index=False, if_exists="append")
    return file


def test_a_database_gives_the_model_of_the_csv(postgres, small_data, fedrec):
    rows = small_data / "interactions.csv"
    expected = fedrec_flwr.train(rows, out="csv", **QUICK).recommend()
    file = write_sqlite("shop #1.db", sales=pd.read_csv(rows, dtype={"item": str}))
    for out, data in enumerate((postgres.url, file, f"sqlite:///{file}")):
        fedrec_flwr.train(data, query=QUERY if out < 2 else None, out=str(out), **QUICK)
        assert model_of(str(out)) == model_of("csv")
        assert fedrec_flwr.load(str(out)).recommend().equals(expected)
    assert "6,000 interactions" in fedrec("inspect", postgres.url).stdout
    files = (file for file in Path().rglob("*") if file.is_file())
    assert not any(b"s3cret" in file.read_bytes() for file in files)


def test_tables_are_found_and_joined_as_files_are(postgres):
    tables = {
        "orders": pd.DataFrame({"id": [1, 2], "customer_id": ["ann", 'b,"o"\n2']}),
        "order_lines": pd.DataFrame(
            {"order_id": [2, 1, 2], "sku": [2**60 + 1, 5, None]}, dtype=object
        ),
        "order_payments": pd.DataFrame({"order_id": [1], "amount": [2.5]}),
        "products": pd.DataFrame({"sku": [5, 2**60 + 1], "title": ["Café", "Mug"]}),
    }
    with closing(sqlite3.connect(write_sqlite("shop.sqlite", **tables))) as connection:
        statements = [
            line for line in connection.iterdump() if line.startswith(("CREATE", "INSERT"))
        ]
    postgres.execute("".join(statements).replace("INTEGER", "BIGINT"))
    for data in (postgres.url, "shop.sqlite", "."):
        dataset = load_dataset(data)
        catalogue, rows = dataset.public.catalogue, dataset.interactions
        assert dataset.user_ids[rows.user].tolist() == ["ann", 'b,"o"\n2']
        assert catalogue.ids[rows.item].tolist() == ["5", str(2**60 + 1)]
        assert catalogue.titles[rows.item].tolist() == ["Café", "Mug"]
    postgres.execute("DROP TABLE order_lines")
    with pytest.raises(FedrecError, match=r"tables are: order_payments, orders.*Set query"):
        load_dataset(postgres.url)


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM sales",
        "SELECT 1; COMMIT; DELETE FROM sales",
        "WITH gone AS (DELETE FROM sales RETURNING *) SELECT * FROM gone",
        "WITH one AS (SELECT 1) DELETE FROM sales",
        "SELECT *, nextval('counter') FROM sales",
    ],
)
def test_nothing_is_written(postgres, query):
    postgres.execute("CREATE SEQUENCE counter")
    file = Path(write_sqlite("a.db", sales=pd.DataFrame({"user": [1], "item": [2]})))
    before = file.read_bytes()
    for data in (postgres.url, file):
        with pytest.raises(FedrecError):
            load_dataset(data, ReadOptions(query=query))
    assert postgres.execute("SELECT count(*), nextval('counter') FROM sales") == [(6000, 1)]
    assert file.read_bytes() == before


@pytest.mark.parametrize(
    "form", ["reader:hunter2@/postgres?", "reader@/postgres?password=hunter2&"]
)
def test_a_password_in_the_url_is_refused_and_not_shown(postgres, fedrec, form):
    url = f"postgresql://{form}host={postgres.folder}"
    fedrec_flwr.train(postgres.url, out="run", **QUICK | {"rounds": 0})
    Path("site").mkdir()
    Path("site/site.toml").write_text(f'database = "{url}"')
    commands = [("train", "--data", url), ("inspect", url), ("inspect", "site")]
    commands += [("recommend", "run", "--all", "--data", url), ("evaluate", "run", "--data", url)]
    for command in commands:
        result = fedrec(*command)
        assert result.exit_code and "FEDREC_DB_PASSWORD" in result.stderr
        assert "hunter2" not in result.stdout + result.stderr


def test_faults_are_clear_errors(postgres, monkeypatch):
    def cause(query, data=postgres.url):
        with pytest.raises(FedrecError) as caught:
            load_dataset(data, ReadOptions(query=query))
        return str(caught.value)

    assert 'relation "salse" does not exist' in cause("SELECT * FROM salse")
    assert "no rows" in cause("SELECT * FROM sales WHERE false")
    assert "not the URL of a database" in cause(QUERY, "nothing://")
    Path("rows.csv").write_text("user,item\n1,2\n")
    assert "query needs" in cause(QUERY, "rows.csv")
    many = "SELECT n AS user_id, n AS item_id {} FROM generate_series(1, 900000) n"
    cut = ", CASE WHEN n = 400000 THEN pg_terminate_backend(pg_backend_pid()) END"
    assert "cannot be read, so no row is used" in cause(many.format(cut))
    monkeypatch.setitem(LIMITS, "rows", 1000)
    assert "more than the limit of 1,000 rows" in cause(many.format(""))
    monkeypatch.setenv("FEDREC_DB_PASSWORD", "hunter2")
    assert "FEDREC_DB_PASSWORD" in cause(QUERY) and "hunter2" not in cause(QUERY)


def test_sites_read_their_own_databases_and_never_the_server_s_query(postgres, sites, unbroken):
    folders = sorted(sites.glob("site-*"))
    rows = [pd.read_csv(folder / "interactions.csv") for folder in folders]
    own = [f'SELECT * FROM sales WHERE "user" IN {(*r["user"].unique().tolist(),)}' for r in rows]
    for folder in folders:
        (folder / "interactions.csv").unlink()
    (folders[0] / "site.toml").write_text(f"database = '{postgres.url}'\nquery = '{own[0]}'")
    for folder, table in zip(folders[2:], rows[2:], strict=True):
        write_sqlite(folder / "shop.sqlite", sales=table)
    grid = SiteGrid(sites)
    users = str(folders[1] / "users.csv")
    grid.configs[1] = {"data": postgres.url, "query": own[1], "state": "state", "users-file": users}
    grid.train(query="SELECT 'planted' AS user_id, item FROM sales")
    assert model_of() == unbroken
    [kept] = Path("state/runs").glob("*/summary.json")
    assert fedrec_flwr.load(kept.parent).recommend()["user"].nunique() == rows[1]["user"].nunique()
    served = fedrec_flwr.load("run", folders[2]).recommend()["user"]
    assert set(served) == set(rows[2]["user"].astype(str))


def test_a_node_s_url_is_no_path(monkeypatch):
    monkeypatch.setattr("fedrec_flwr.deployment.node.Partners.read", lambda *_: None)
    Path("node.toml").write_text('data = "postgresql://reader@/shop"')
    settings = read_node_config(Path("node.toml"))
    assert settings["data"] == "postgresql://reader@/shop"
    assert Path(settings["state"]) == Path("fedrec").absolute()


@pytest.fixture
def follow(monkeypatch):
    """Follow a run on a thread, as the service does."""
    monkeypatch.setattr("fedrec_flwr.data.reading.database_changes.LEAST_SECONDS", 0.05)
    monkeypatch.setattr("fedrec_flwr.data.reading.database_changes._REST", 0)
    database_changes._watches.clear()
    stop, threads = threading.Event(), []

    def start(data):
        fedrec_flwr.train(data, query=QUERY, out="run", **QUICK | {"rounds": 0})
        follower = Follower(Path("run"))
        threads.append(threading.Thread(target=follower.follow, args=(stop, 0.01)))
        threads[0].start()
        return follower

    yield start
    stop.set()
    for thread in threads:
        thread.join()


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_service_follows_a_database_and_keeps_its_rows_without_it(postgres, follow):
    follower = follow(postgres.url)
    postgres.execute("INSERT INTO sales SELECT 9001, item, rating, ts FROM sales LIMIT 1")
    until(lambda: follower.served.users == 151)
    postgres.stop()
    try:
        until(lambda: follower.problem)
        assert follower.served.users == 151 and follower.swaps == 1
    finally:
        postgres.start()
    postgres.execute("""DELETE FROM sales WHERE "user" = 9001""")
    until(lambda: follower.served.users == 150 and not follower.problem)


def test_a_service_follows_what_sqlite_has_only_logged(small_data, follow):
    file = write_sqlite("a.db", sales=pd.read_csv(small_data / "interactions.csv"))
    with closing(sqlite3.connect(file, isolation_level=None)) as writer:
        writer.execute("PRAGMA journal_mode = WAL")
        follower = follow(file)
        writer.execute("INSERT INTO sales SELECT 9001, item, rating, timestamp FROM sales LIMIT 1")
        until(lambda: follower.served.users == 151)
