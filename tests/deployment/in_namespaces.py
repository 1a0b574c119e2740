"""Run a federation with each machine in a network namespace of its own. Linux, as root.

    python tests/deployment/in_namespaces.py quality|speed|recovery|weeks|unattended FOLDER [DATA]
    python tests/deployment/in_namespaces.py guards|faults|listeners|ray|containers FOLDER

The folder must be new. These take minutes each, so pytest does not run them. The namespaces reach
only each other.
"""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
from containers import containers
from machines import ROOT, SERVER, Machines, call, copy_of_app, marking_app, network
from sites import draw_as_a_simulation
from six_weeks import unattended

from fedrec_flwr.data.sources.movielens import cache_folder
from fedrec_flwr.storage import read_arrays, read_json
from fedrec_flwr.system.offline import SWITCHES

# In a copy of the app: a server that puts a key of its own in the place of the last site's.
SWAP_KEY = """
from fedrec_flwr.privacy.masks import new_private_key, public_key
_keys, _own = Federation.keys, public_key(new_private_key()).hex()
Federation.keys = lambda self, clients: [*_keys(self, clients)[:-1], _own] if clients else []
"""
# Under this, Ray would write a file where it would probe a cloud's metadata address.
MOCK_PROBES = """
import os, sys
if "dashboard" in " ".join(sys.orig_argv):
    from ray._common.usage import usage_lib
    folder = os.path.dirname(__file__)
    open(f"{folder}/mocked", "w").close()
    usage_lib.get_cloud_from_metadata_requests = lambda: open(f"{folder}/probed", "w").name
"""


@contextlib.contextmanager
def federation(data, count, stock=False, terms=""):
    sites = [f"site-{number}" for number in range(count)]
    call("fedrec", "partition", data, "data", "--clients", count)
    draw_as_a_simulation(*(f"data/{site}" for site in sites))
    call("fedrec", "prepare", "keys", *(f"data/{site}" for site in sites), "--host", SERVER)
    for path in Path("keys").glob("*/node.toml") if terms else ():
        path.write_text(re.sub(rf"(?m)^#? ?{terms.split()[0]} = .*", terms, path.read_text()))
    with network(["server", *sites]) as inside, Machines(Path("keys").absolute(), ".", inside) as m:
        m.start_server()
        for site in sites:
            (m.start_stock_node if stock else m.start_node)(site)
        m.wait_until_connected(count)
        yield m, f"data='{Path('data/public').absolute()}' clients={count}"


def simulate(*settings):
    call("fedrec", "train", "--out", "simulated", *settings)


def compare(run):
    (one, other) = (
        read_arrays(Path(folder, "model.safetensors"))[0] for folder in (run, "simulated")
    )
    gap = max(abs(one[name] - other[name]).max() for name in one)
    print(f"largest difference between the two models: {gap:g}")
    for folder in (run, "simulated"):
        summary = json.loads(Path(folder, "summary.json").read_text())
        keys = ("exchanges", "rounds", "bytes-up-per-client", "bytes-down-per-client")
        print(folder, summary["metrics"]["ndcg@20"], {key: summary[key] for key in keys})


def quality(data="ml-100k"):
    app = ROOT
    simulate("--data", data, "--clients", 3)
    with federation(data, 3) as (machines, settings):
        Path("intruder").mkdir()
        for port in (8443, 8000):
            Path("intruder/config.toml").write_text(
                f"[superlink]\ndefault='s'\n[superlink.s]\naddress='{SERVER}:{port}'\n"
                f"root-certificates='{Path('keys/site-0/ca.crt').absolute()}'\n"
            )
            home = ["env", f"FLWR_HOME={Path('intruder').absolute()}"]
            tried = call(*machines.inside("site-0"), *home, "flwr", "run", app, check=False)
            print(f"a node submits a run to port {port}: {(tried.stdout + tried.stderr)[-400:]}")
        call(
            "fedrec",
            "prepare",
            "other",
            "site-0=data/site-0",
            "--host",
            SERVER,
            "--node-port",
            9200,
        )
        shutil.copy("keys/site-0/ca.crt", "other/site-0")
        code = machines.start("stranger", "site-0", "../../other/site-0/start-node.sh").wait()
        print(f"an unregistered node: exit code {code}")
        machines.submit(f"{settings} out='{Path('deployed').absolute()}'", app).wait()
        wire = call(*machines.inside("site-0"), "ip", "-j", "-s", "link", "show", "eth0").stdout
        print(
            "site-0's interface:",
            {k: v["bytes"] for k, v in json.loads(wire)[0]["stats64"].items()},
        )
    compare("deployed")


def timed(kind, data, count, stock=False, app=ROOT):
    """The seconds of a default run, from its submission to its end."""
    Path(kind).mkdir()
    with contextlib.chdir(kind), federation(data, count, stock) as (machines, settings):
        started, out = time.time(), Path("deployed").absolute()
        assert machines.submit(f"{settings} out='{out}'", app).wait() == 0, machines.log("run")
        seconds, summary = time.time() - started, read_json(out / "summary.json")
    print(
        f"{kind}: {seconds:.0f} s, {summary['exchanges']} exchanges, {summary['rounds']} rounds, "
        f"{summary['exchange-seconds'].get('unmasking', 0):.0f} s of unmasking, NDCG@20 "
        f"{summary['metrics']['ndcg@20']:.4f}, load {os.getloadavg()[0]:.1f}",
        flush=True,
    )
    return seconds


def speed(data="ml-100k"):
    """The same run on fedrec node and on stock SuperNodes."""
    share = timed("fedrec-node", data, 3) / timed("stock", data, 3, stock=True)
    print(f"fedrec node takes {share:.0%} of the time")


def recovery(data="ml-100k"):
    """The same undisturbed run with double masks, and with pairwise masks alone."""
    seconds, app = timed("double-masks", data, 4), copy_of_app(Path("app").absolute())
    with (app / "fedrec_flwr/protocol/__init__.py").open("a") as file:
        file.write("circle_of = lambda *_: None\n")
    os.environ["PYTHONPATH"] = str(app)  # nodes run their installed code
    print(f"recovery takes {seconds / timed('single-masks', data, 4, app=app):.2f} times as long")


def weeks(data="ml-100k"):
    """Each week the sites' exports gain seven days, and the same command is submitted."""
    with federation(data, 3) as (machines, settings):
        exports = {path: pd.read_csv(path) for path in Path("data").glob("*/interactions.csv")}
        end = max(rows.timestamp.max() for rows in exports.values())
        for week in (1, 2, 3):
            for path, rows in exports.items():
                rows[rows.timestamp <= end - (3 - week) * 7 * 86_400].to_csv(path, index=False)
            started, out = time.time(), Path(f"models/week-{week}").absolute()
            assert machines.submit(f"{settings} out='{out}'").wait() == 0, machines.log("run")
            summary, seconds = read_json(out / "summary.json"), time.time() - started
            lists = call("fedrec", "recommend", "data/site-0/fedrec/runs", "--all", "--format=csv")
            print(
                f"week {week}: {seconds:.0f} s, {summary['exchanges']} exchanges, "
                f"{summary['log']}, NDCG@20 {summary['metrics']['ndcg@20']:.4f}; site-0 lists "
                f"{lists.stdout.splitlines()[-1]}",
                flush=True,
            )


def guards():
    """The app that is sent would leave a marker at any site that ran it."""
    app = marking_app(Path("app").absolute())
    with federation("demo", 3) as (machines, settings):

        def run(what, more):
            code = machines.submit(f"{settings} {more}", app).wait()
            print(f"{what}: exit code {code}. {machines.log('run').splitlines()[-1][:400] * code}")

        run("a plain run", "rounds=1")
        run("an unlisted model", "model='bpr'")
        run("a lower floor", "min-shared-users=2")
        with (app / "server_app/exchange/federation.py").open("a") as file:
            file.write(SWAP_KEY)
        run("a swapped key", "model='popularity' timeout=20")
        print(call(*machines.inside("server"), "fedrec", "status", "keys/server").stdout)
    print("markers at the sites:", list(Path().glob("*/site-*/**/marker")))


def listeners():
    """A bare `flwr run .` on a machine with a second interface, and none of Ray's switches."""
    app, home = marking_app(Path("app").absolute()), Path("home").absolute()
    home.mkdir()
    (home / "sitecustomize.py").write_text(MOCK_PROBES)
    own = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    own |= {"HOME": str(home), "FLWR_HOME": str(home / "flwr"), "PYTHONPATH": str(home)}
    with network(["laptop"]) as inside:
        call(*inside("laptop"), "ip", "route", "add", "default", "dev", "eth0")  # leads nowhere
        command, seen = ["flwr", "run", ".", "--stream", "-c", "rounds=3"], set()
        run = subprocess.Popen([*inside("laptop"), *command], cwd=app, env=own)
        while run.poll() is None:
            for line in call(*inside("laptop"), "ss", "-ltunpH").stdout.splitlines():
                words = line.split()
                seen.add((words[4].rpartition(":")[0], words[-1].partition(",")[0]))
            time.sleep(0.2)
        daemon = call(*inside("laptop"), "ss", "-ltnpH", "sport = :39091").stdout
        os.kill(int(re.search(r"pid=(\d+)", daemon)[1]), signal.SIGTERM)
    print("listeners:", *sorted(seen), sep="\n  ")
    print({name: (home / name).exists() for name in ("mocked", "probed")})


def faults():
    app, out = ROOT, Path("deployed").absolute()
    with federation("demo", 4, terms="min-shared-users = 1") as (machines, settings):
        private = "epsilon=8.0 rounds=4 propagation-rounds=0"
        machines.submit(f"{settings} {private} out='{out}-private'", app)
        machines.wait_for("run", "round 1 of")
        machines.send("site-3", signal.SIGKILL)
        machines.wait_for("run", "is discarded")
        print("ledger while down:", Path("data/site-3/fedrec/ledger.json").read_text())
        machines.start_node("site-3")
        machines.processes["run"].wait()
        print(machines.log("run"), Path("data/site-3/fedrec/ledger.json").read_text())

        machines.submit(f"{settings} rounds=2 propagation-rounds=0 out='{out}'", app)
        machines.wait_for("run", "round 1 of")
        machines.send("link", signal.SIGKILL)
        machines.stop("run", "link")
        machines.start_server()
        for site in (f"site-{number}" for number in range(4)):  # as its service would
            machines.processes[site].wait(120)
            machines.start_node(site)
        machines.submit(f"resume='{out}'", app).wait()
        print(machines.log("run"))
    simulate("--clients", 4, "--rounds", 2, "--propagation-rounds", 0)
    compare("deployed")


def ray():
    """Runs the commands of the guide, in its order: head, worker, training."""
    guide = (ROOT / "docs/ray.md").read_text().split("## On a cluster")[1]
    blocks = [part.split("```")[0] for part in guide.split("```sh\n")[1:]]
    switches, head, worker, train = (
        block.replace("10.0.0.", "10.77.0.").replace("/shared", str(Path.cwd()))
        for block in blocks[:4]
    )
    os.environ.pop("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", None)  # it keeps workers out
    simulate()
    with network(["head", "worker"]) as inside, Machines(Path.cwd(), ".", inside) as machines:
        for name, machine, commands in (
            ("head", "head", f"{head.strip()} --num-cpus 1"),
            ("worker", "worker", f"{worker.strip()} --num-cpus 1"),
            ("run", "head", train),
        ):
            script = Path(machine, f"{name}.sh")
            script.parent.mkdir(exist_ok=True)
            script.write_text(f"#!/bin/sh\nexport RAY_TMPDIR={Path.cwd()}\n{switches}{commands}\n")
            script.chmod(0o700)
            process = machines.start(name, machine, script.name)
            if name != "run":
                machines.wait_for(name, "Ray runtime started")
        busy = set()
        while process.poll() is None:
            for machine in ("head", "worker"):
                for pid in call("ip", "netns", "pids", inside(machine)[-1]).stdout.split():
                    with contextlib.suppress(OSError):
                        if b"ClientAppActor.run" in Path("/proc", pid, "cmdline").read_bytes():
                            busy.add(machine)
            time.sleep(0.2)
        print(machines.log("run"), "clients ran on:", sorted(busy))
    compare("run-1")


if __name__ == "__main__":
    scenario, folder, *rest = sys.argv[1:]
    Path(folder).mkdir()
    os.chdir(folder)
    Path("ray_bootstrap_config.yaml").write_text("{}\n")
    os.environ.setdefault("FEDREC_DATA_DIR", str(cache_folder()))
    os.environ.update(SWITCHES, HOME=os.getcwd())
    on_data = quality, speed, recovery, weeks, unattended
    scenarios = *on_data, containers, guards, faults, listeners, ray
    {one.__name__: one for one in scenarios}[scenario](*rest)
