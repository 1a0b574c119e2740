import json
import shlex
import shutil
import stat
import subprocess
import tomllib
from datetime import datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

import pytest
import yaml
from cryptography import x509
from cryptography.x509.verification import PolicyBuilder, Store, VerificationError
from flwr.common.config import parse_config_args
from machines import ROOT

from client_app.terms import NodeConfig
from fedrec_flwr.system.offline import SWITCHES

AWKWARD = """a b'c"d$(touch x)%h;`e`\\é"""


def test_the_guide_s_commands_write_a_folder_for_each_machine(fedrec, small_data):
    guide = (ROOT / "docs/deployment.md").read_text().replace("\\\n", "")
    blocks = [part.split("```")[0] for part in guide.split("```sh\n")[1:]]
    lines = [shlex.split(line, comments=True) for block in blocks for line in block.splitlines()]
    for words in (w for w in lines if w[:2] in (["fedrec", "partition"], ["fedrec", "prepare"])):
        result = fedrec(*(small_data if word == "ml-100k" else word for word in words[1:]))
        assert result.exit_code == 0, result.stderr
    scripts = [word for words in lines for word in words if word.endswith((".sh", ".service"))]
    assert len(scripts) >= 5
    for script in scripts:
        assert Path(script.replace("/opt/fedrec", "machines")).is_file(), script
    settings = tomllib.loads(Path("machines/shop/node.toml").read_text())
    assert NodeConfig.model_validate(settings).data == "/srv/shop/orders.csv"


def test_only_the_owner_can_read_anything_and_each_key_lies_once(fedrec):
    assert fedrec("prepare", "out", "a", "b", "c", "--host", "fed.example.org").exit_code == 0
    assert not any(stat.S_IMODE(path.stat().st_mode) & 0o077 for path in Path("out").rglob("*"))
    files = [path for path in Path("out").rglob("*") if path.is_file()]
    keys = {path: path.read_text() for path in files if "PRIVATE KEY" in path.read_text()}
    assert sorted(map(str, keys)) == [
        "out/a/node.key",
        "out/authority/ca.key",
        *(f"out/{s}/node.key" for s in "bc"),
        "out/server/server.key",
    ]
    assert len(set(keys.values())) == 5


@pytest.mark.parametrize(
    ("host", "subject", "listening"),
    [
        ("fed.example.org", x509.DNSName("fed.example.org"), "0.0.0.0:8443"),
        ("192.0.2.7", x509.IPAddress(ip_address("192.0.2.7")), "0.0.0.0:8443"),
        ("2001:db8::7", x509.IPAddress(ip_address("2001:db8::7")), "[::]:8443"),
        ("localhost", x509.DNSName("localhost"), "127.0.0.1:8443"),
    ],
)
def test_the_certificate_is_valid_for_the_host_and_no_other(fedrec, host, subject, listening):
    fedrec("prepare", "out", "a", "--host", host)
    authority, server = (
        x509.load_pem_x509_certificate(Path("out", name).read_bytes())
        for name in ("a/ca.crt", "server/server.crt")
    )
    policy = PolicyBuilder().store(Store([authority]))
    assert policy.build_server_verifier(subject).verify(server, []) == [server, authority]
    with pytest.raises(VerificationError):
        policy.build_server_verifier(x509.DNSName("other.example.org")).verify(server, [])
    assert f"listen {listening} ssl;" in Path("out/server/nginx.conf").read_text()


def test_awkward_paths_stay_text(fedrec, tmp_path):
    programs, out = tmp_path / f"bin {AWKWARD}", tmp_path / AWKWARD
    programs.mkdir()
    (programs / "fedrec").write_text('#!/bin/sh\npwd\nprintf "%s\\n" "$@"\nenv\n')
    (programs / "fedrec").chmod(0o700)
    fedrec("prepare", out, f"shop=/srv/{AWKWARD}", "--host", "::1", "--programs", programs)
    bare = {"PATH": "/usr/bin:/bin"}
    started = subprocess.run([out / "shop/start-node.sh"], env=bare, capture_output=True, text=True)
    lines = started.stdout.splitlines()
    assert lines[:5] == [str(out / "shop"), "node", "node.toml", "--superlink", "[::1]:8443"]
    assert {f"{name}={value}" for name, value in SWITCHES.items()} <= set(lines)
    assert parse_config_args([str(out / "shop/node.toml")])["data"] == f"/srv/{AWKWARD}"
    assert not list(tmp_path.rglob("x"))


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_reads_the_service_files(fedrec):
    fedrec("prepare", "out", "a", "--host", "fed.example.org", "--target", f"/opt/{AWKWARD}")
    units = [path.absolute() for path in Path("out").rglob("fedrec-*.*")]
    checked = subprocess.run(["systemd-analyze", "verify", *units], capture_output=True, text=True)
    assert len(units) == 5 and "fedrec-" not in checked.stderr
    line = r'''ExecStart=/bin/sh "/opt/a b'c\"d$$(touch x)%%h;`e`\\é/a/start-node.sh"'''
    assert line in Path("out/a/fedrec-node-a.service").read_text()


def compose_of(folder):
    """As Compose reads it, where that is installed."""
    if not shutil.which("docker-compose"):
        return yaml.safe_load(Path(folder, "compose.yaml").read_text())["services"]
    command = ["docker-compose", "config", "--format", "json"]
    return json.loads(subprocess.check_output(command, cwd=folder))["services"]


def test_compose_files_open_one_port_each_and_keep_awkward_paths_as_text(fedrec):
    sites = f"a=/srv/{AWKWARD}/orders.csv", "b.c=/srv/loans"
    fedrec("prepare", "out", *sites, "--host", "fed.example.org", "--target", "/opt", "--compose")
    fedrec("prepare", "out", "--add", "d=/srv/d")
    server, site = compose_of("out/server"), compose_of("out/a")
    assert [name for name, service in (server | site).items() if "ports" in service] == [
        "server",
        "serve",
    ]
    assert "8000" not in str(server["server"]["ports"]) and "127.0.0.1" in str(
        site["serve"]["ports"]
    )
    assert "0.0.0.0:8443" not in Path("out/server/compose.yaml").read_text()
    for service in (server | site).values():
        if service["command"][0].endswith("sh"):
            assert Path(service["command"][1].replace("/opt", "out")).is_file()
    mounts = {mount["target"]: mount["read_only"] for mount in site["serve"]["volumes"]}
    data = f"/srv/{AWKWARD}".replace("$", "$$")
    assert mounts == {"/opt/a/node.toml": True, "/opt/a/token": True, data: True}
    assert compose_of("out/b.c")["node"]["volumes"][1]["source"] == "/srv/loans"
    assert Path("out/a/token").read_text() != Path("out/d/token").read_text()
    assert not list(Path("out").rglob("*.service"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["a", "--host", "x; reboot"], "--host"),
        (["a", "--host", "fed.example.org:8443"], "--host"),
        (["a", "--host", "0.0.0.0"], "--host"),
        (["a", "--host", "10.0.0.300"], "--host"),
        (["a", "--host", "fe80::1%x;y"], "--host"),
        (["a", "--host", "h", "--listen", "h; root /"], "--listen"),
        (["a", "--host", "h", "--port", "8000"], "must differ"),
        (["a", "b", "--host", "h", "--node-port", "65535"], "must differ"),
        (["a", "--host", "h", "--user", "me\nExecStartPre=x"], "--user"),
        (["a", "--host", "h", "--target", "/opt/a\nb"], "control character"),
        (["a", "--host", "h", "--programs", "/a:/b"], "colon"),
        (["x/data", "y/Data", "--host", "h"], "Two sites are called data"),
        (["/srv/my site", "--host", "h"], "NAME=PATH"),
        (["server=/srv/x", "--host", "h"], "cannot name a site"),
        (["a=", "--host", "h"], "no data path"),
        (["--host", "h"], "at least one site"),
        (["a"], "--host"),
        (["--renew"], "cannot be changed"),
        (["--renew", "--port", "8443"], "port belongs to a new federation"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(fedrec, arguments, cause):
    result = fedrec("prepare", "out", *arguments)
    assert result.exit_code == 1 and cause in result.stderr
    assert not Path("out").exists()


def test_keys_are_never_overwritten(fedrec):
    fedrec("prepare", "out", "a", "--host", "h")
    key = Path("out/a/node.key").read_bytes()
    assert "Nothing is overwritten" in fedrec("prepare", "out", "a", "--host", "h").stderr
    assert Path("out/a/node.key").read_bytes() == key


def files_in(*folders):
    paths = (path for folder in folders for path in Path("out", folder).rglob("*"))
    return {str(path): path.read_bytes() for path in paths if path.is_file()}


def test_adding_removing_and_renewing_leave_the_other_sites_as_they_are(fedrec):
    fedrec("prepare", "out", "a", "b", "c", "--host", "fed.example.org")
    sites, server = files_in("a", "b", "c"), files_in("server")
    assert "clients=3" in fedrec("prepare", "out", "--add", "d=/srv/d", "--remove", "b").stdout
    assert fedrec("prepare", "out", "--renew", "--days", 900).exit_code == 0
    assert files_in("a", "b", "c") == sites
    changed = {Path(name).name for name, _ in server.items() ^ files_in("server").items()}
    assert changed == {"b.pub", "d.pub", "server.crt", "server.key"}
    assert sorted(files_in("d/partners").values()) == sorted(files_in("server/nodes").values())
    assert "--port 9097" in Path("out/d/start-node.sh").read_text()
    authority, renewed = (
        x509.load_pem_x509_certificate(Path("out", name).read_bytes())
        for name in ("a/ca.crt", "server/server.crt")
    )
    later = PolicyBuilder().store(Store([authority])).time(datetime.now() + timedelta(800))
    assert later.build_server_verifier(x509.DNSName("fed.example.org")).verify(renewed, [])

    before = files_in("")
    for change, cause in (
        (["--add", "A=/x"], "Two sites are called a"),
        (["--add", "b=/x"], "Nothing is overwritten"),
        (["--remove", "x"], "No site is called"),
        ([f"--remove={name}" for name in "acd"], "at least one site"),
    ):
        assert cause in fedrec("prepare", "out", *change, "--renew").stderr
    assert files_in("") == before
