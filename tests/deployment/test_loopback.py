"""The guide's commands, with Flower's processes, fedrec node and nginx on loopback."""

import json
import re
import shutil
import ssl
from http.client import HTTPSConnection
from pathlib import Path

import numpy as np
import pytest
from machines import NGINX, Machines, free_ports, marking_app

import fedrec_flwr
from fedrec_flwr.storage import read_arrays

SITES = ["site-0", "site-1", "site-2"]
# Each character here means something to a shell, to TOML, to nginx or to systemd.
AWKWARD = """a b'c"d$e%f;g\\h"""


def status_of(path, port, authority):
    context = ssl.create_default_context(cafile=authority)
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    connection = HTTPSConnection("127.0.0.1", port, context=context, timeout=60)
    try:
        connection.request("POST", path, b"", {"content-type": "application/protobuf"})
        return connection.getresponse().status
    finally:
        connection.close()


@pytest.mark.skipif(NGINX is None, reason="nginx is not installed")
def test_a_prepared_federation_trains_the_model_of_the_simulation(
    fedrec, small_data, tmp_path, monkeypatch
):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    port, folder = free_ports(6), tmp_path / AWKWARD
    ports = ["--port", port, "--link-port", port + 1, "--node-port", port + 2]
    assert fedrec("partition", small_data, "sites", "--clients", 3).exit_code == 0
    paths = [f"sites/{site}" for site in SITES]
    assert fedrec(
        "prepare", folder, *paths, "stranger=sites/site-0", "--host", "127.0.0.1", *ports
    ).stdout
    assert fedrec("prepare", folder, "--remove", "stranger", "--renew").exit_code == 0
    app = marking_app(tmp_path / "app")

    with Machines(folder, tmp_path) as machines:
        machines.start_server()
        for site in SITES:
            machines.start_node(site)
        assert machines.start_stock_node("stranger").wait(120) != 0
        assert "305" in machines.log("stranger")

        authority = folder / "site-0/ca.crt"
        assert status_of("/v1/control/list-runs", port + 1, authority) == 200
        for path in ("/v1/control/list-runs", "/v1/control/start-run", "/v1/runtime/get-nodes"):
            assert status_of(path, port, authority) == 404
        assert status_of("/v1/fleet/pull-messages", port, authority) == 401

        settings = f"data='{tmp_path}/sites/public' clients=3 model='popularity' split='random'"
        assert machines.submit(f"{settings} out='runs/one'", app).wait(300) == 0

        shutil.copy(folder / "stranger/partners/stranger.pub", folder / "server/nodes")
        assert fedrec("admit", folder / "server").stdout == "stranger may join.\n"
        machines.start_stock_node("stranger")
        lower = settings.replace("clients=3", "clients=4 min-shared-users=2 out='runs/low'")
        assert machines.submit(lower, app).wait(300) == 1
        refusing = re.findall(r"(\S+): this node's min-shared-users", machines.log("run"))
        assert sorted(set(refusing)) == SITES and "stranger" not in machines.log("run")
        status = fedrec("status", folder / "server").stdout
        assert re.search(r"site-2 +connected.*low  failed: Not.*one  completed", status, re.DOTALL)
    # Only the stock SuperNode ran the code that was sent.
    assert [path.parent.name for path in folder.glob("*/marker")] == ["stranger"]
    assert "does not answer" in fedrec("status", folder / "server").stderr

    run = folder / "server/runs/one"
    summary = json.loads((run / "summary.json").read_text())
    simulated = fedrec_flwr.train(small_data, clients=3, model="popularity", split="random")
    assert summary["metrics"] == pytest.approx(simulated.metrics, abs=0.002)
    deployed = read_arrays(run / "model.safetensors")[0]
    for name, array in read_arrays(simulated.path / "model.safetensors")[0].items():
        np.testing.assert_allclose(deployed[name], array, atol=1e-4)

    shutil.rmtree(folder)
    lists = fedrec("recommend", Path("sites/site-0/fedrec/runs", summary["run"]), "--all", "-k", 1)
    assert len(lists.stdout.splitlines()) == 1 + 50
