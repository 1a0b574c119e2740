"""The scenario `containers` of in_namespaces.py: a federation from its compose files.

It needs `docker-compose`, and podman with the image. Each machine has a podman service in its own
namespace, so bridges and published ports touch no other network.
"""

import json
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

from machines import SERVER, call, network

from fedrec_flwr.deployment.compose import IMAGE, IMAGE_USER

SITES = [f"site-{number}" for number in range(3)]
LIMITED = """
import fedrec_flwr, pyarrow, threadpoolctl, torch
from fedrec_flwr.system import limits, parallel
pools = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
print(parallel.cores(), torch.get_num_threads(), pyarrow.cpu_count(), max(pools), end=" ")
print(limits.memory_limit() // 2**20, torch.version.cuda)
"""


def until(condition, seconds=300):
    deadline = time.time() + seconds
    while not (found := condition()):
        assert time.time() < deadline
        time.sleep(3)
    return found


def containers():
    limits = "--rm", "--network", "none", "--cpus", 1, "--memory", "700m"
    seen = call("podman", "run", *limits, IMAGE, "python", "-c", LIMITED).stdout
    assert seen.split() == ["1", "1", "1", "1", "700", "None"], seen
    call("fedrec", "partition", "demo", "data", "--clients", len(SITES))
    call("fedrec", "prepare", "keys", *(f"data/{s}" for s in SITES), "--host", SERVER, "--compose")
    call("chown", "-R", IMAGE_USER, "keys", "data")
    with network(machines := ["server", *SITES]) as inside, ExitStack() as stack:

        def on(machine):  # `ip netns exec` would hide the control groups
            return "nsenter", f"--net=/run/netns/{inside(machine)[-1]}"

        def engine(machine):
            return f"unix://{Path(machine).absolute()}.sock"

        def compose(machine, *words, check=True):
            command = "env", f"DOCKER_HOST={engine(machine)}", "docker-compose"
            done = call(*command, "-f", f"keys/{machine}/compose.yaml", *words, check=False)
            assert not (check and done.returncode), done.stdout + done.stderr
            return done.stdout

        for machine in machines:
            service = [*on(machine), "podman", "system", "service", "--time", "0", engine(machine)]
            stack.callback(stack.enter_context(subprocess.Popen(service)).terminate)
            until(Path(f"{machine}.sock").exists)
            compose(machine, "config")
            stack.callback(compose, machine, "down", check=False)
            stack.callback(lambda m=machine: Path(f"{m}.log").write_text(compose(m, "logs")))
            compose(machine, "up", "-d")
        folder, in_server = Path("keys/server").absolute(), ("server", "exec", "-T", "server")
        status = *in_server, "fedrec", "status", folder
        until(lambda: compose(*status, check=False).count("  connected") == len(SITES))
        assert compose(*in_server, "id", "-u").strip() == IMAGE_USER.partition(":")[0]
        compose("server", "restart")  # the nodes must find their way back
        until(lambda: compose(*status, check=False).count("  connected") == len(SITES))
        print(compose(*in_server, "sh", folder / "run-weekly.sh")[-1500:], compose(*status))
        for site in SITES:
            header = f"Authorization: Bearer {Path('keys', site, 'token').read_text()}"
            curl = *on(site), "curl", "-fs", "--noproxy", "*", "-H", header
            user = Path("data", site, "interactions.csv").read_text().split()[1].split(",")[0]
            asked = *curl, f"127.0.0.1:8080/recommend?k=3&user={user}"
            reply = json.loads(until(lambda asked=asked: call(*asked, check=False).stdout))
            assert len(reply["items"]) == 3 and not reply["new_user"]
            print(site, "serves", reply["run"])
        told = compose(site, "exec", "-T", "node", "fedrec", "disclosures", folder.parent / site)
        print(told)
