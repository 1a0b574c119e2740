"""No test reaches the network, the user's home folder, or the checkout's runs/."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from fedrec_flwr.system.offline import SWITCHES

ROOT = Path(__file__).parent.parent
_HOME = Path(tempfile.mkdtemp(prefix="fedrec-tests-"))
(_HOME / "ray_bootstrap_config.yaml").write_text("{}\n")
os.environ.update(
    SWITCHES,
    HOME=str(_HOME),
    FLWR_HOME=str(_HOME / "flwr"),
    FEDREC_DATA_DIR=str(_HOME / "data"),
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    OMP_WAIT_POLICY="PASSIVE",  # idle threads would spin on the other worker's core
    OPENBLAS_THREAD_TIMEOUT="4",
    PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
)
os.environ.pop("RAY_ADDRESS", None)
os.fsync = lambda _: None  # no test cuts the power, and a run writes a hundred files
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_unconfigure():
    shutil.rmtree(_HOME, ignore_errors=True)


@pytest.fixture(autouse=True)
def _own_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def own_ray_folder(monkeypatch):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # short enough for a socket's path
        monkeypatch.setenv("RAY_TMPDIR", folder)
        yield


@pytest.fixture(scope="session")
def block():
    """The first code block of a page in docs/ that holds a text."""

    def find(guide, language, holding):
        parts = (ROOT / "docs" / guide).read_text().split(f"```{language}\n")[1:]
        return next(text for part in parts if holding in (text := part.split("```")[0]))

    return find


@pytest.fixture(scope="session")
def small_data(tmp_path_factory):
    """A generated data folder: 150 users, 120 items, 6,000 timed ratings, with attributes."""
    from fedrec_flwr.data.reading.writing import write_dataset
    from fedrec_flwr.data.sources.demo import generate

    folder = tmp_path_factory.mktemp("small") / "data"
    write_dataset(generate(150, 120, 6000, seed=1), folder)
    return folder


@pytest.fixture
def fedrec():
    """Run the command in this process; the result has exit_code, stdout and stderr."""
    from typer.testing import CliRunner

    from fedrec_flwr.cli.main import app
    from fedrec_flwr.errors import FedrecError

    def call(*arguments):
        result = CliRunner().invoke(app, [str(argument) for argument in arguments])
        if isinstance(result.exception, FedrecError):
            result.stderr_bytes += f"Error: {result.exception}".encode()
        elif result.exception and not isinstance(result.exception, SystemExit):
            raise result.exception
        return result

    return call


@pytest.fixture
def fedrec_process():
    """Run the command in a process of its own."""

    def call(*arguments):
        command = [sys.executable, "-m", "fedrec_flwr", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, timeout=300)

    return call


@pytest.fixture(scope="module")
def browser():
    """Chromium, which reaches nothing but loopback."""
    from playwright.sync_api import expect, sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium")
    expect.set_options(timeout=30_000)
    only_loopback = [
        "--host-resolver-rules=MAP shop.example 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        "--no-proxy-server",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--disable-quic",
        "--no-first-run",
    ]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=only_loopback)


@pytest.fixture
def page(browser):
    """At a phone's width, which the service's page may never exceed."""
    page, problems = browser.new_page(viewport={"width": 360, "height": 740}), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda said: "Policy" in said.text and problems.append(said.text))
    yield page
    assert problems == []
    if page.title() == "fedrec":
        assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
    page.close()


@pytest.fixture(scope="session")
def overheard():
    """Train in process, and keep each message to the clients with their reply."""
    from client_app.app import app
    from fedrec_flwr.config import parse
    from fedrec_flwr.protocol import Request, to_record
    from fedrec_flwr.simulation.launch import launch

    def train(dataset, out, **settings):
        exchanges = []

        def listen(message, context):
            request = Request.unpack(message.content)  # so that it can be replayed on its own
            message.content = request.pack(to_record(request.question.arrays))
            exchanges.append((message, context, reply := app(message, context)))
            return reply

        config = parse(settings, {"out": out})
        folder, _ = launch(config, tables={"interactions": dataset}, client_app=listen)
        return folder, exchanges

    return train


@pytest.fixture(scope="session")
def tested_model(overheard):
    """Train, and give the run with the arrays that its test was sent."""
    from fedrec_flwr.protocol import Request

    def train(dataset, out, **settings):
        folder, exchanges = overheard(dataset, out, **settings)
        questions = (Request.unpack(message.content).question for message, _, _ in exchanges)
        arrays = next(question.arrays for question in questions if question.name == "test")
        return folder, {name: array.tobytes() for name, array in arrays.items()}

    return train


@pytest.fixture(scope="session")
def assert_stored_lists():
    """Items whose scores differ only by a processor's rounding may stand in either order."""
    import numpy as np
    import pandas as pd

    def check(run, name):
        stored = pd.read_csv(f"{name}.csv", dtype=str, keep_default_na=False)
        known = run.recommend(k=30)
        new = run.recommend(k=30, liked=["3", "7"], attributes={"gender": "F"})
        lists = pd.concat([known, new] if len(stored) > 5 * known["user"].nunique() else [known])
        lists = lists.assign(user=lists["user"].fillna("").astype(str))
        ours = lists.groupby("user", sort=False).head(5)
        assert ours["user"].tolist() == stored["user"].tolist()
        theirs = stored.merge(lists, "left", ["user", "item"])
        assert np.allclose(theirs["score"], ours["score"], rtol=1e-4, atol=1e-6)
        assert (stored["item"].to_numpy() == ours["item"].to_numpy()).mean() > 0.9

    return check
