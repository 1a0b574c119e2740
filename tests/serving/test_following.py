"""The service follows its data and its runs."""

import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import psutil
import pytest

import fedrec_flwr
from fedrec_flwr.serving.following import Follower


def train(out, **settings):
    quick = {"clients": 3, "rounds": 0, "split": "none", "progress": False}
    return fedrec_flwr.train("data", out=out, **quick | settings)


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def rewrite(name, change):
    change(pd.read_csv(f"data/{name}.csv", dtype=str)).to_csv("next.csv", index=False)
    Path("next.csv").replace(f"data/{name}.csv")


def point_at(run):
    Path("next").symlink_to(run)
    Path("next").replace("current")


@pytest.fixture(autouse=True)
def _own_data(small_data):
    shutil.copytree(small_data, "data")


def test_rows_items_users_and_runs_are_followed(serving):
    train("runs/first")
    with serving("runs", "--poll", 0.02) as http:

        def items(**body):
            return [row["item"] for row in http.post("/recommend", json=body).json()["items"]]

        def health():
            return http.get("/health").json()

        best = items(user="7")[0]
        rewrite(
            "interactions", lambda rows: pd.concat([rows, rows[:1].assign(user="7", item=best)])
        )
        until(lambda: best not in items(user="7"))

        rewrite("items", lambda rows: pd.concat([rows, rows[:1].assign(item="fresh")]))
        until(lambda: items(user="7", candidates=["fresh"]) == ["fresh"])

        second = train("runs/second", model="popularity")
        until(lambda: health()["run"] == "second")
        assert items(user="7", k=5) == second.recommend("7", 5)["item"].tolist()
        assert items(candidates=["fresh"]) == ["fresh"]

        train("elsewhere")
        Path("elsewhere/model.safetensors").write_bytes(b"cut off")
        Path("elsewhere").rename("runs/third")
        until(lambda: health()["status"] == "stale")
        assert health()["run"] == "second" and "damaged" in health()["problem"]
        until(lambda: "third cannot be served" in http.log.read_text())

        for name in ("users", "interactions"):  # erased, although the newest run is broken
            rewrite(name, lambda rows: rows[rows["user"] != "7"])
        until(lambda: http.get("/recommend?user=7").json()["new_user"])


def test_broken_data_leaves_the_old_rows_serving_and_is_not_quoted():
    follower = Follower(train("run").path)
    served, rows = follower.served, Path("data/interactions.csv").read_text()
    Path("data/interactions.csv").write_text("private-person\n")
    follower.refresh()
    assert follower.served is served and "cannot be read" in follower.problem
    assert "private-person" not in follower.problem
    Path("data/interactions.csv").write_text(rows)
    follower.refresh()
    assert follower.problem is None and follower.served.users == 150


def test_a_run_that_is_still_going_or_gone_is_no_problem():
    follower = Follower(train("runs/first").path.parent)
    served, folder = follower.served, train("runs/second")._ranker.folder
    folder.write_summary(folder.read_summary() | {"status": "running"})
    follower.refresh()
    shutil.rmtree("runs")
    follower.refresh()
    assert follower.served is served and follower.problem is None


@pytest.mark.parametrize("swaps", [12, pytest.param(100, marks=pytest.mark.slow)])
def test_swaps_under_load_fail_no_request_and_keep_memory_flat(serving, swaps):
    runs = {name: train(name, seed=seed) for seed, name in enumerate("ab")}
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
                memory.append(psutil.Process(http.pid).memory_info().rss)
        finally:
            stop.set()
        assert sum(one.result() for one in asking) > swaps
    assert memory[-1] - memory[swaps // 3] < 15 * 2**20
