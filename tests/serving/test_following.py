"""The service follows its data and its runs."""

import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import psutil
import pytest

from fedrec_flwr.serving.following import Follower


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def point_at(run):
    Path("next").symlink_to(run)
    Path("next").replace("current")


@pytest.fixture(autouse=True)
def _own_data(small_data):
    shutil.copytree(small_data, "data")


def test_rows_items_users_and_runs_are_followed(serving, train, rewrite):
    train("data", out="runs/first")
    with serving("runs", "--poll", 0.02) as http:

        def items(**body):
            return [row["item"] for row in http.post("/recommend", json=body).json()["items"]]

        def health():
            return http.get("/health").json()

        best = items(user="7")[0]
        rewrite(
            "data/interactions.csv",
            lambda rows: pd.concat([rows, rows[:1].assign(user="7", item=best)]),
        )
        until(lambda: best not in items(user="7"))

        rewrite("data/items.csv", lambda rows: pd.concat([rows, rows[:1].assign(item="fresh")]))
        until(lambda: items(user="7", candidates=["fresh"]) == ["fresh"])

        second = train("data", out="runs/second", model="popularity")
        until(lambda: health()["run"] == "second")
        assert items(user="7", k=5) == second.recommend("7", 5)["item"].tolist()
        assert items(candidates=["fresh"]) == ["fresh"]
        swaps = http.get("/metrics").text.partition("counter\nfedrec_swaps_total ")[2]
        assert float(swaps.split()[0]) >= 3

        train("data", out="elsewhere")
        Path("elsewhere/model.safetensors").write_bytes(b"cut off")
        Path("elsewhere").rename("runs/third")
        until(lambda: health()["status"] == "stale")
        assert health()["run"] == "second" and "damaged" in health()["problem"]
        until(lambda: "third cannot be served" in http.log.read_text())

        for name in ("users", "interactions"):  # erased, although the newest run is broken
            rewrite(f"data/{name}.csv", lambda rows: rows[rows["user"] != "7"])
        until(lambda: http.get("/recommend?user=7").json()["new_user"])


def test_broken_data_leaves_the_old_rows_serving_and_is_not_quoted(train):
    follower = Follower(train("data", out="run").path)
    served, rows = follower.served, Path("data/interactions.csv").read_text()
    Path("data/interactions.csv").write_text("private-person\n")
    follower.refresh()
    assert follower.served is served and "cannot be read" in follower.problem
    assert "private-person" not in follower.problem
    Path("data/interactions.csv").write_text(rows)
    follower.refresh()
    assert follower.problem is None and follower.served.users == 150


def test_a_run_that_is_still_going_or_gone_is_no_problem(train):
    follower = Follower(train("data", out="runs/first").path.parent)
    served, folder = follower.served, train("data", out="runs/second")._list_maker.folder
    folder.write_summary(folder.read_summary() | {"status": "running"})
    follower.refresh()
    shutil.rmtree("runs")
    follower.refresh()
    assert follower.served is served and follower.problem is None


@pytest.mark.parametrize("swaps", [12, pytest.param(100, marks=pytest.mark.slow)])
def test_swaps_under_load_fail_no_request_and_keep_memory_flat(serving, train, swaps):
    runs = {name: train("data", out=name, seed=seed) for seed, name in enumerate("ab")}
    lists = [run.recommend("7", 5)["item"].tolist() for run in runs.values()]
    point_at("a")
    stop, memory = threading.Event(), []
    with (
        serving("current", "--poll", 0.01) as http,
        ThreadPoolExecutor(4) as pool,
    ):

        def ask():
            count = 0
            while not stop.is_set():
                count, reply = count + 1, http.get("/recommend?user=7&k=5")
                assert [row["item"] for row in reply.json()["items"]] in lists
            return count

        asking = [pool.submit(ask) for _ in range(4)]
        try:
            for swap in range(swaps):
                point_at(name := "ba"[swap % 2])
                until(lambda name=name: http.get("/health").json()["run"] == name)
                memory.append(psutil.Process(http.process.pid).memory_info().rss)
        finally:
            stop.set()
        assert sum(one.result() for one in asking) > swaps
    assert memory[-1] - memory[swaps // 3] < 15 * 2**20
