"""The guide's commands as printed, from five raw exports to each site's lists, with real nodes."""

import os
import subprocess
from pathlib import Path

import pandas as pd
import pytest
from five_shops import NAMES, write_shops
from machines import NGINX, ROOT, Machines, free_ports
from sites import draw_as_a_simulation

import fedrec_flwr


def shell(script):
    ended = subprocess.run(["sh", "-ec", script], capture_output=True, text=True, timeout=600)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    return ended.stdout


@pytest.mark.skipif(NGINX is None, reason="nginx is not installed")
@pytest.mark.slow
def test_the_guide_goes_from_raw_exports_to_each_sites_gain_and_lists(block, tmp_path, monkeypatch):
    def step(holding):
        return block("consortium.md", "sh", holding).strip()

    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # their number changes a sum's last bits
    os.symlink(ROOT / "examples", "examples")
    for holding in ("five_shops.py", "catalogue", "inspect"):
        shell(step(holding))
    shell(step("--partition sites").replace("--out", "--rounds 1 --out"))
    draw_as_a_simulation(*(f"shops/{name}" for name in NAMES))
    port = free_ports(7)
    shell(f"{step('prepare')} --port {port} --link-port {port + 1} --node-port {port + 2}")
    with Machines(tmp_path / "federation", tmp_path) as machines:
        machines.start_server()
        for line in step("start-node.sh").splitlines()[2:]:
            _, site, script = line.removesuffix(" &").split("/")
            machines.start(site, site, script)
        with open("federation/server/weekly.toml", "a") as settings:
            settings.write("rounds = 1\n")
        _, server, script = step("run-weekly.sh").split("/")
        assert machines.start("run", server, script).wait(600) == 0, machines.log("run")
    assert "rows are used" in machines.log("west")
    assert "alone" in shell(step("west.csv"))

    trial, shops = fedrec_flwr.load("trial"), write_shops(Path("again"))
    for name in NAMES:
        run = fedrec_flwr.load(f"shops/{name}/fedrec/runs")
        assert run.summary["per-client"] == {name: trial.summary["per-client"][name]}
        assert "alone" in run.summary["per-client"][name]
        lists = run.recommend()
        pd.testing.assert_frame_equal(lists, trial.site(name).recommend())
        assert set(lists["user"]) == set(shops[name].rows["user"])
        assert set(lists["item"]) <= shops[name].title_of.keys()
    west = pd.read_csv("west.csv", dtype=str)
    assert (west["title"] == west["item"].map(shops["west"].title_of).str.upper()).all()
