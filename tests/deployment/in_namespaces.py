"""Run a federation with each machine in a network namespace of its own. Linux, as root.

    python tests/deployment/in_namespaces.py quality NEW_FOLDER [DATA]
    python tests/deployment/in_namespaces.py faults NEW_FOLDER
    python tests/deployment/in_namespaces.py ray NEW_FOLDER

These take minutes each, so pytest does not run them. The namespaces reach only each other.
"""

import contextlib
import json
import os
import shutil
import signal
import statistics
import subprocess
import sys
import time
from pathlib import Path

from machines import ROOT, Machines

from fedrec_flwr.data.sources.movielens import cache_folder
from fedrec_flwr.offline import SWITCHES
from fedrec_flwr.storage import read_arrays

SERVER = "10.77.0.1"
# Wraps the ClientApp in a copy of the app, to see what it adds to Flower's own cost.
TIMED_APP = """
import json, sys, time
started = time.process_time()
from flwr.clientapp import ClientApp
from client_app.app import handle
app = ClientApp()

class TorchClock:
    seconds = 0.0
    def find_spec(self, name, *_):
        if name == "torch" and not self.seconds:
            self.seconds, before = 1e-9, time.process_time()
            sys.meta_path.remove(self)
            spec = __import__("importlib.util").util.find_spec("torch")
            execute = spec.loader.exec_module
            def timed(module):
                execute(module)
                self.seconds = time.process_time() - before
            spec.loader.exec_module = timed
            return spec

def timed(message, context):
    sys.meta_path.insert(0, clock := TorchClock())
    reply = handle(message, context)
    asked = json.loads(message.content["request"]["head"])["question"][0]
    with open("costs.jsonl", "a") as file:
        own = time.process_time() - started - clock.seconds
        print(json.dumps([asked, started, clock.seconds, own, "torch" in sys.modules]), file=file)
    return reply

for register in (app.query, app.train, app.evaluate):
    register()(timed)
"""


def call(*command, check=True):
    return subprocess.run(list(map(str, command)), check=check, capture_output=True, text=True)


@contextlib.contextmanager
def network(machines):
    """One bridge, in the first machine's namespace. Yields the prefix of a machine's commands."""
    spaces = {machine: f"fedrec-{os.getpid()}-{machine}" for machine in machines}
    hub = spaces[machines[0]]
    with contextlib.ExitStack() as stack:
        for number, space in enumerate(spaces.values(), 1):
            call("ip", "netns", "add", space)
            stack.callback(call, "ip", "netns", "delete", space)
            steps = [(space, "link add eth0 type bridge")]
            if space != hub:
                steps = [
                    (hub, f"link add to{number} type veth peer name eth0 netns {space}"),
                    (hub, f"link set to{number} master eth0 up"),
                ]
            own = ("link set lo up", f"addr add 10.77.0.{number}/24 dev eth0", "link set eth0 up")
            for where, step in [*steps, *((space, step) for step in own)]:
                call("ip", "-n", where, *step.split())
        yield lambda machine: ["ip", "netns", "exec", spaces[machine]]


def copy_app():
    for package in ("fedrec_flwr", "client_app", "server_app", "strategies"):
        shutil.copytree(ROOT / package, Path("app", package))
    project = (ROOT / "pyproject.toml").read_text().replace("client_app.app:", "client_app.timed:")
    Path("app/pyproject.toml").write_text(project)
    Path("app/client_app/timed.py").write_text(TIMED_APP)
    return Path("app").absolute()


@contextlib.contextmanager
def federation(data, count):
    sites = [f"site-{number}" for number in range(count)]
    call("fedrec", "partition", data, "data", "--clients", count)
    call("fedrec", "prepare", "keys", *(f"data/{site}" for site in sites), "--host", SERVER)
    with network(["server", *sites]) as inside, Machines(Path("keys").absolute(), ".", inside) as m:
        m.start_server()
        for site in sites:
            m.start_node(site)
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
    app = copy_app()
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
        call("fedrec", "prepare", "other", "site-0=none", "--host", SERVER, "--node-port", 9200)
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
    costs = [
        json.loads(line) for path in Path("keys").glob("*/costs.jsonl") for line in path.open()
    ]
    for name in dict.fromkeys(cost[0] for cost in costs):
        _, flower, torch, own, imported = zip(*(c for c in costs if c[0] == name), strict=True)
        print(
            f"{name}: CPU seconds of Flower {statistics.median(flower):.2f}, torch's import "
            f"{statistics.median(torch):.2f}, ours at most {max(own):.2f}; torch: {any(imported)}"
        )


def faults():
    app, out = copy_app(), Path("deployed").absolute()
    with federation("demo", 4) as (machines, settings):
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
    {"quality": quality, "faults": faults, "ray": ray}[scenario](*rest)
