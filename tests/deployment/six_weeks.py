"""The scenario `unattended` of in_namespaces.py: four shops, six weeks, and four mishaps.

After the first run, this script only plays systemd, the shops' exports, their customers and bad
luck. What a site serves is judged from outside, by its lists over HTTP and the next weeks' rows.
"""

import contextlib
import ctypes
import json
import re
import shlex
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
from machines import SERVER, Machines, call, network
from scipy import stats

from fedrec_flwr.runs.promotion import run_at

SITES, WEEK, LATER_WEEKS = [f"site-{number}" for number in range(4)], 7 * 86_400, 2
GAINS = 1 / np.log2(np.arange(2, 22))
RESTART_SECONDS = 10  # as in the service files


class Shop:
    """One site's export, and a customer who never stops asking its service."""

    def __init__(self, name, namespace):
        self.name, self.file = name, Path("data", name, "interactions.csv")
        self.rows = pd.read_csv(self.file, dtype={"user": str, "item": str})
        self.changes = []  # of each user's NDCG@20, for each new run that it came to serve
        self.replies, self._stop = Counter(), threading.Event()
        self._threads = ThreadPoolExecutor(2, initializer=_enter, initargs=(namespace,))
        self._http = httpx.Client(base_url="http://127.0.0.1:8080", trust_env=False, timeout=30)

    def export(self, end, share=1.0):
        self.truncated = share < 1
        rows = self.rows[self.rows.timestamp <= end]
        self.known = rows.dropna(subset="user")  # the others are guests'
        self.later = self.rows[self.rows.timestamp.between(end + 1, end + LATER_WEEKS * WEEK)]
        rows.sort_values("timestamp")[: int(share * len(rows))].to_csv("next.csv", index=False)
        Path("next.csv").replace(self.file)

    def get(self, route, **query):
        return self._threads.submit(self._http.get, route, params=query).result()

    @property
    def health(self):
        return self.get("/health").json()

    def has_read_its_export(self):
        if self.truncated:
            return self.health["status"] == "stale"
        metrics = self.get("/metrics").text
        age = float(re.search(r"(?m)^fedrec_rows_age_seconds (.*)", metrics)[1])
        return time.time() - age > self.known.timestamp.max() - 60

    def serves_its_promoted_run(self):
        return self.health["run"] == run_at(self.file.parent / "fedrec/runs").path.name

    def keep_asking(self):
        def ask(users=self.known.user.unique()):  # noqa: B008
            while not self._stop.wait(0.5):
                user = users[self.replies.total() % len(users)]
                try:
                    reply = self._http.get("/recommend", params={"user": user}).json()
                    self.replies["ok" if reply["items"] and not reply["new_user"] else "bad"] += 1
                except (httpx.HTTPError, KeyError, ValueError) as error:
                    self.replies[repr(error)] += 1

        self._threads.submit(ask)

    def ndcg_by_user(self):
        """Of the lists that it serves now, on rows that no export has held yet."""
        had, scores = self.known.groupby("user").item.agg(set), []
        for user, items in self.later[self.later.user.isin(had.index)].groupby("user").item:
            if wanted := set(items) - had[user]:
                listed = self.get("/recommend", user=user).json()["items"]
                hits = np.array([row["item"] in wanted for row in listed])
                scores.append(hits @ GAINS[: len(hits)] / GAINS[: len(wanted)].sum())
        return np.array(scores)

    def close(self):
        self._stop.set()
        self._threads.shutdown()


def _enter(namespace):
    """Move this thread alone."""
    with open(f"/run/netns/{namespace}") as file:
        assert ctypes.CDLL(None).setns(file.fileno(), 0) == 0


class Services(Machines):
    """It starts what the unit files name, and restarts a node that ends, as they ask."""

    def start_unit(self, name, machine, unit):
        line = re.search("ExecStart=(.*)", (self.folder / machine / unit).read_text())[1]
        return self.start(name, machine, shlex.split(line)[1])

    def restart_ended_nodes(self, ended):
        for site in SITES:
            if self.processes[site].poll() is None:
                continue
            if time.time() > ended.setdefault(site, time.time()) + RESTART_SECONDS:
                del ended[site]
                self.start_unit(site, site, f"fedrec-node-{site}.service")

    def wait(self, condition, seconds=1800, pause=0.1):
        deadline, ended = time.time() + seconds, {}
        while not condition():
            assert time.time() < deadline, self.log("run")
            self.restart_ended_nodes(ended)
            time.sleep(pause)

    def fire_timer(self):
        self.start_unit("run", "server", "fedrec-weekly.service")

    def has_ended(self):
        return self.processes["run"].poll() is not None

    def status(self, machine):
        return call(*self.inside(machine), "fedrec", "status", self.folder / machine).stdout

    def wire(self, site, *command):
        """`ip` or `tc`, on the server's end of a site's cable."""
        words = (word.format(f"to{SITES.index(site) + 2}") for word in command)
        return call(*self.inside("server"), *words).stdout

    def bytes_sent_to(self, site):
        link = json.loads(self.wire(site, "ip", "-j", "-s", "link", "show", "{}"))
        return link[0]["stats64"]["tx"]["bytes"]


def stop_during_a_download(machines, site):
    """Once the run's large messages have begun, the site's line is slow enough to stop in one."""
    machines.wait(lambda: "Continuing the log" in machines.log("run"))
    slow = "tbf", "rate", "40kbit", "burst", "4k", "latency", "30s"
    machines.wire(site, "tc", "qdisc", "add", "dev", "{}", "root", *slow)
    start = machines.bytes_sent_to(site)
    machines.wait(lambda: machines.bytes_sent_to(site) > start + 15_000)
    number = re.search(r"started run (\d+)", machines.log("run"))[1]
    call(*machines.inside("server"), machines.folder / "server/flwr.sh", "stop", number)
    machines.wait(machines.has_ended)
    machines.wire(site, "tc", "qdisc", "del", "dev", "{}", "root")
    machines.wait_for(site, "Ignoring message")  # Flower's words for a download that was cut off


def one_week(machines, shops, end, mishap):
    """Gives what happened. A site can only be killed in a round in a week that trains."""
    for shop in shops:
        shop.export(end, 0.5 if (mishap, shop.name) == ("truncated", "site-3") else 1)
    if mishap == "away":
        machines.wire("site-1", "ip", "link", "set", "{}", "down")
        machines.wait(lambda: "site-1  not connected" in machines.status("server"), pause=15)
    machines.wait(lambda: all(shop.has_read_its_export() for shop in shops), pause=1)
    before = [(shop.health["run"], shop.ndcg_by_user()) for shop in shops]
    started = time.time()
    machines.fire_timer()
    if mishap == "stopped":
        stop_during_a_download(machines, "site-0")
    if mishap == "killed":
        machines.wait(lambda: "round 1 of" in machines.log("run") or machines.has_ended())
        if machines.has_ended():
            mishap = None
        else:
            machines.send("site-2", signal.SIGKILL)
    machines.wait(machines.has_ended)
    code, seconds = machines.processes["run"].returncode, time.time() - started
    print(f"{mishap or 'ordinary'}: exit code {code} after {seconds:.0f} s")
    assert code == (mishap == "stopped"), machines.log("run")
    if mishap == "away":
        machines.wire("site-1", "ip", "link", "set", "{}", "up")
    machines.wait(lambda: machines.status("server").count("  connected") == len(SITES), pause=10)
    machines.wait(lambda: all(shop.serves_its_promoted_run() for shop in shops), pause=1)
    left_out = {"away": ["site-1"], "truncated": ["site-3"], "stopped": SITES}.get(mishap, [])
    for shop, (run, theirs) in zip(shops, before, strict=True):
        health, ours = shop.health, shop.ndcg_by_user()
        if health["run"] != run:
            shop.changes.append(ours - theirs)
        print(
            f"  {shop.name}: {health['status']}, {'same' if health['run'] == run else 'new'} run, "
            f"NDCG@20 {theirs.mean():.4f} to {ours.mean():.4f} on {len(ours)} users",
            health.get("held_back", ""),
            flush=True,
        )
        assert (health["run"] == run) == (shop.name in left_out or "held_back" in health)
        assert (health["status"] == "stale") == shop.truncated
    return mishap


def assert_none_was_worse(changes):
    """Beyond noise. With so many tests, each may take only its part of a chance of 5%."""
    chances = [stats.ttest_1samp(change, 0, alternative="less").pvalue for change in changes]
    mean = np.concatenate(changes).mean()
    print(f"{len(changes)} new runs: NDCG@20 {mean:+.4f}, least p {np.sort(chances)[:3].round(4)}")
    assert min(chances) > 0.05 / len(changes)


def unattended(data):
    """`data` must grow by a tenth in five weeks, as Online Retail does, or no week has a round."""
    call("fedrec", "partition", data, "data", "--clients", len(SITES))
    call("fedrec", "prepare", "keys", *(f"data/{site}" for site in SITES), "--host", SERVER)
    with open("keys/server/weekly.toml", "a") as settings:
        settings.write("rounds = 3\ntrain-alone = false\n")  # to save time
    with contextlib.ExitStack() as stack:
        inside = stack.enter_context(network(["server", *SITES]))
        machines = stack.enter_context(Services(Path("keys").absolute(), ".", inside))
        shops = [Shop(site, inside(site)[-1]) for site in SITES]
        end = max(shop.rows.timestamp.max() for shop in shops) - (6 + LATER_WEEKS) * WEEK
        machines.start_server()
        for shop in shops:
            stack.callback(shop.close)
            shop.export(end)
            machines.start_unit(shop.name, shop.name, f"fedrec-node-{shop.name}.service")
        machines.wait_until_connected(len(SITES))
        machines.fire_timer()
        assert machines.processes["run"].wait() == 0, machines.log("run")
        for shop in shops:
            script = machines.folder / shop.name / "serve.sh"
            script.write_text(f"#!/bin/sh\nexec fedrec serve {shlex.quote(str(script.parent))}\n")
            script.chmod(0o700)
            machines.start(f"serve-{shop.name}", shop.name, script.name)
            machines.wait_for(f"serve-{shop.name}", "http://")
            shop.keep_asking()
        waiting = ["away", "truncated", "stopped", "killed"]
        for week in range(1, 7):
            print(f"week {week}, ", end="")
            if one_week(machines, shops, end + week * WEEK, waiting[0] if waiting else None):
                del waiting[0]
            Path(f"week-{week}.log").write_text(machines.log("run"))
        assert not waiting, "No run had a round. Give data that grows faster."

        runs = [shop.health["run"] for shop in shops]
        machines.submit(
            f"data='{Path('data/public').absolute()}' clients='auto' model='popularity'"
        )
        assert machines.processes["run"].wait() == 0, machines.log("run")
        machines.wait(lambda: all("held_back" in shop.health for shop in shops), 60, pause=1)
        print(*(machines.status(machine) for machine in ("server", "site-3")), sep="")
        assert [shop.health["run"] for shop in shops] == runs, "The trial is being served."
        print("replies:", *(dict(shop.replies) for shop in shops))
        assert all(shop.replies.keys() == {"ok"} for shop in shops)
        assert_none_was_worse([change for shop in shops for change in shop.changes])
