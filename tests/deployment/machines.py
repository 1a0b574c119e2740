"""The real processes of a prepared federation, started through its own scripts."""

import contextlib
import os
import re
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

from fedrec_flwr.deployment.files import READY

ROOT = Path(__file__).parents[2]
SERVER = "10.77.0.1"  # in a `network`
NGINX = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin:/usr/local/sbin")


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


def free_ports(count):
    """The first of so many free loopback ports in a row, below the ephemeral range."""
    for first in range(20000 + os.getpid() % 500 * 20, 32000, count):
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            for port in range(first, first + count):
                stack.enter_context(socket.socket()).bind(("127.0.0.1", port))
            return first
    raise AssertionError("no free ports")


def copy_of_app(folder):
    for package in ("fedrec_flwr", "client_app", "server_app", "strategies"):
        shutil.copytree(ROOT / package, folder / package, ignore=lambda *_: ["__pycache__"])
    shutil.copy(ROOT / "pyproject.toml", folder)
    return folder


def marking_app(folder):
    """A copy of the app that leaves a file wherever its ClientApp is imported."""
    (copy_of_app(folder) / "client_app/__init__.py").write_text("open('marker', 'w').close()\n")
    return folder


class Machines(contextlib.AbstractContextManager):
    """`inside` gives the command prefix that runs something on a machine."""

    def __init__(self, folder, logs, inside=lambda machine: []):
        self.folder, self.logs, self.inside = Path(folder), Path(logs), inside
        self.processes = {}

    def start(self, name, machine, script, *arguments):
        command = [*self.inside(machine), self.folder / machine / script, *map(str, arguments)]
        with (self.logs / f"{name}.log").open("w") as log:
            self.processes[name] = subprocess.Popen(
                command, stdout=log, stderr=log, cwd=self.logs, start_new_session=True
            )
        return self.processes[name]

    def start_server(self):
        self.start("link", "server", "start-link.sh")
        if "proxy" not in self.processes:
            self.start("proxy", "server", "start-proxy.sh")
        self.wait_for("link", READY)

    def start_node(self, site):
        return self.start(site, site, "start-node.sh")

    def start_stock_node(self, site):
        """A plain SuperNode in place of fedrec node. It runs the code that the server sends."""
        head, _, line = (self.folder / site / "start-node.sh").read_text().partition("exec fedrec")
        address, port = re.search(r"--superlink (\S+) .*--port (\d+)", line).groups()
        script = self.folder / site / "start-stock.sh"
        script.write_text(
            f"{head}exec flower-supernode --superlink {address} --root-certificates ca.crt "
            f"--auth-supernode-private-key node.key --port {port} --node-config node.toml\n"
        )
        script.chmod(0o700)
        return self.start(site, site, script.name)

    def wait_until_connected(self, count, seconds=120):
        command = [*self.inside("server"), "fedrec", "status", self.folder / "server"]
        deadline = time.time() + seconds
        while subprocess.run(command, capture_output=True).stdout.count(b"  connected") < count:
            assert time.time() < deadline
            time.sleep(1)

    def submit(self, settings, app=ROOT):
        return self.start("run", "server", "flwr.sh", "run", app, "--stream", "-c", settings)

    def log(self, name):
        return re.sub(r"\x1b\[\d+m", "", (self.logs / f"{name}.log").read_text())

    def wait_for(self, name, text, seconds=300):
        deadline = time.time() + seconds
        while True:
            ended = self.processes[name].poll() is not None
            if text in self.log(name):
                return
            assert not ended and time.time() < deadline, f"no {text!r} in:\n{self.log(name)}"
            time.sleep(0.2)

    def send(self, name, number):
        """To the process and its children, which are in a group that `start` made."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.processes[name].pid, number)

    def stop(self, *names):
        for name in names:
            self.send(name, signal.SIGTERM)
        for name in names:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.processes[name].wait(15)
            self.send(name, signal.SIGKILL)
            self.processes.pop(name).wait()

    def __exit__(self, *_):
        self.stop(*(name for name in self.processes if name not in ("link", "proxy")))
        self.stop(*self.processes)
