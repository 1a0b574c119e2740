import copy
import io
import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import fedrec_flwr
from fedrec_flwr.reports import templates
from fedrec_flwr.reports.run import write_report
from fedrec_flwr.runs.folder import RunFolder
from fedrec_flwr.runs.text import describe_run
from fedrec_flwr.storage import write_json

HOSTILE = """<script>alert(1)</script>"'><img src=x onerror=y>&amp;"""


def read(path):
    """Apart from its head, the page is well-formed XML, so a strict parser can be the judge."""
    text = path.read_text(encoding="utf-8")
    return ElementTree.fromstring(text[text.index("<body>") : text.index("</html>")])


def words(element):
    return " ".join(" ".join(element.itertext()).split())


def figure(page, caption):
    return next((f for f in page.iter("figure") if f.findtext("figcaption") == caption), None)


def answer(page, question):
    """Its sentence and its detail."""
    (article,) = (one for one in page.iter("article") if question in one.findtext("h2"))
    return [words(paragraph) for paragraph in article.iter("p")]


def hints(element):
    return [circle.findtext("title") for circle in element.iter("circle")]


@pytest.fixture(scope="module")
def run(small_data, tmp_path_factory):
    out = tmp_path_factory.mktemp("report") / "run"
    settings = {"clients": 3, "rounds": 3, "patience": 0, "secure_sum": False}
    return fedrec_flwr.train(small_data, out=out, progress=False, **settings)


@pytest.fixture
def history(run):
    return json.loads((run.path / "history.json").read_text())


@pytest.fixture
def summary(run):
    return copy.deepcopy(run.summary)


@pytest.fixture
def page_of(tmp_path):
    def write(summary, history=()):
        write_json(tmp_path / "summary.json", summary | {"checksums": {}})
        (tmp_path / "history.json").write_text(json.dumps(history))
        return read(write_report(RunFolder(tmp_path)))

    return write


def test_a_run_ends_with_a_page_of_its_own_figures(run, history):
    page = read(run.path / "report.html")
    for label, metrics in {"gcn": run.metrics, **run.summary.get("baselines", {})}.items():
        assert f"{label}, at 10: {metrics['recall@10']:.4f}" in hints(figure(page, "Recall@K"))
    assert hints(figure(page, "Training loss")) == [
        f"mean over the clients, at {entry['round']}: {entry['loss']:.4f}" for entry in history[1:]
    ]
    assert len(hints(figure(page, "Validation NDCG@20"))) == 4
    each = figure(page, "Training loss of each client")
    assert [words(key) for key in each.iter("li")] == ["client 0", "client 1", "client 2"]
    assert f"{run.summary['exchanges']} exchanges" in words(page)
    assert any(words(row).startswith("secure-sum false") for row in page.iter("tr"))


def test_the_page_fetches_and_runs_nothing(run):
    text = (run.path / "report.html").read_text(encoding="utf-8")
    assert not [mark for mark in ("<script", "src=", "url(", "<link", "://") if mark in text]
    assert all(a.get("href").startswith("#") for a in read(run.path / "report.html").iter("a"))


def test_the_report_needs_no_heavy_library(run):
    code = (
        "import sys, pathlib; from fedrec_flwr.reports.run import RunFolder, write_report;"
        "write_report(RunFolder(pathlib.Path(sys.argv[1])));"
        "print({'matplotlib', 'resvg_py', 'torch'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, run.path], text=True) == "set()\n"


@pytest.mark.parametrize(("share", "beaten"), [(0.8, True), (1.25, False)])
def test_every_baseline_is_drawn_and_the_best_is_the_rival(summary, page_of, share, beaten):
    summary["metrics"] = own = summary["metrics"] | {"hit-ratio@20": 0.6}
    summary["hit-lead-intervals"] = {"trending": [-0.15, -0.1]}  # only its width counts
    shares = {"popularity": 0.5, "trending": share, HOSTILE: 0.6}
    baselines = {name: {key: own[key] * s for key in own} for name, s in shares.items()}
    page = page_of(summary | {"baselines": baselines})
    for name, metrics in baselines.items():
        assert f"{name}, at 5: {metrics['mrr@5']:.4f}" in hints(figure(page, "MRR@K"))
        assert name in [cell.text for cell in page.iter("th")]
    short, detail = answer(page, "best-seller")
    assert f"{share * own['ndcg@20']:.4f} with the recent best-sellers" in detail
    assert f"{share * own['hit-ratio@20']:.1%} with the recent best-sellers" in detail
    assert ("(+25.0%)" if beaten else "(-20.0%)") in detail
    assert short.startswith("Yes" if beaten else "No")


def test_without_baselines_the_verdict_compares_nothing(summary, page_of):
    summary["baselines"] = {}
    assert answer(page_of(summary), "best-seller")[0] == "This run does not tell."


def test_a_site_s_own_best_sellers_count_where_they_beat_the_model(summary, page_of):
    own = summary["metrics"] | {"hit-ratio@20": 0.5, "ndcg@20": 0.3}
    weak, strong = (own | {"hit-ratio@20": x, "ndcg@20": x} for x in (0.1, 0.9))
    summary |= {"held-by": "site", "metrics": own, "baselines": {"popularity": weak}}
    for own_list, verdict in ((weak, "Yes: 40 more users"), (strong, "No: 40 fewer users")):
        entry = {"users": 150, "metrics": own, "alone-baselines": {"popularity": own_list}}
        short, detail = answer(page_of(summary | {"per-client": {"x": entry}}), "best-seller")
        assert short.startswith(verdict) and ("this site alone" in detail) == (own_list is strong)


def test_a_protected_run_and_an_exposed_one_open_differently(run, summary, page_of):
    exposed = read(run.path / "report.html")
    protected = page_of(summary | {"secure-sum": True, "floor": {"min-shared-users": 7, "gap": ""}})
    assert "may be exposed" in answer(exposed, "stays")[0]
    assert "Privacy Unprotected" in words(exposed)
    assert "exposed" not in words(protected) and "7 users or more" in answer(protected, "stays")[1]
    for page in (exposed, protected):
        assert [text.count(".") for text in answer(page, "stays")] == [1, 1]


def test_a_result_that_was_left_out_is_neither_kept_nor_drawn_twice(summary, history, page_of):
    for left_out in (False, True):
        summary |= {"fedavg-left-out": left_out, "metrics-before-fedavg": summary["metrics"]}
        page = page_of(summary, history)
        assert ("before FedAvg" in words(figure(page, "NDCG@K"))) != left_out
        assert ("kept" in words(page).partition("All settings")[0]) != left_out
        assert ("kept" in describe_run(summary, Path("run"))) != left_out


@pytest.mark.parametrize("name", ["format_1/gcn", "format_1/budget", "format_2/gcn"])
def test_an_older_run_gets_the_same_opening(name):
    folder = RunFolder(shutil.copytree(Path(__file__).parents[1] / "core" / name, Path("old")))
    hits = json.loads(Path("old/summary.json").read_text())["metrics"]["hit-ratio@20"]
    assert f"{hits:.1%} of the users" in answer(read(write_report(folder)), "best-seller")[1]


def test_the_copy_for_flower_s_bundle_is_current():
    advice = "run python -m fedrec_flwr.reports.templates"
    assert json.loads(templates.BUNDLED.read_text("utf-8")) == templates.read_templates(), advice


def test_flower_s_bundle_writes_the_same_page(run):
    from flwr.cli.build import build_fab_from_files

    root = Path(fedrec_flwr.__file__).parents[1]
    files = [root / "pyproject.toml", root / "LICENSE"]
    for package in ("fedrec_flwr", "client_app", "server_app", "strategies"):
        files += [file for file in (root / package).rglob("*") if file.is_file()]
    fab, _ = build_fab_from_files({file.relative_to(root).as_posix(): file for file in files})
    zipfile.ZipFile(io.BytesIO(fab)).extractall()
    page = shutil.copytree(run.path, Path("copy")) / "report.html"
    page.unlink()
    code = (
        "import pathlib; from fedrec_flwr.reports import run; print(run.__file__);"
        "run.write_report(run.RunFolder(pathlib.Path('copy')))"
    )
    used = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert Path.cwd() in Path(used).parents
    assert page.read_bytes() == (run.path / "report.html").read_bytes()


def test_other_peoples_text_stays_text(summary, history, page_of):
    summary["data"] = summary["config"]["model"] = HOSTILE
    summary["config"]["model-options"] = {HOSTILE: "\x1b[2J\ud800"}
    summary["exchange-seconds"] = {HOSTILE: 1.0}
    summary["examples"] = [{"liked": HOSTILE, "items": [HOSTILE], "member": HOSTILE}]
    history[1]["client-losses"] = {HOSTILE: 1.0}
    history[2] = {"round": 2, "discarded": HOSTILE, "seconds": 0.1}
    page = page_of(summary, history)
    assert page.findtext(".//h1") == f"Recommendations for {HOSTILE}"
    assert HOSTILE in words(figure(page, "Training loss of each client"))
    assert HOSTILE in words(figure(page, "1 round discarded"))
    assert not {"script", "img"} & {element.tag for element in page.iter()}


def test_a_discarded_round_has_no_point(summary, history, page_of):
    history[2] = {"round": 2, "discarded": "Lost client 1.", "seconds": 0.1}
    shown = hints(figure(page_of(summary, history), "Training loss"))
    assert [hint.split(":")[0][-1] for hint in shown] == ["1", "3"]


def test_secure_sum_is_named_as_what_hides_each_loss(summary, history, page_of):
    for entry in history:
        entry.pop("client-losses", None)
    page = page_of(summary | {"secure-sum": True}, history)
    assert figure(page, "Training loss of each client") is None
    assert "secure-sum=false" in words(page)


def test_many_clients_and_rounds_keep_the_page_small(summary, page_of, tmp_path):
    losses = np.random.default_rng(0).random(3000)
    history = [{"round": number, "loss": 1 / number} for number in range(1, 5001)]
    history[0]["client-losses"] = {f"client {n}": loss for n, loss in enumerate(losses.tolist())}
    page = page_of(summary | {"clients": 3000, "rounds": 5000}, history)
    (hint,) = hints(figure(page, "Training loss across the clients"))
    assert hint.endswith(f"{np.median(losses):.4f}")
    assert (tmp_path / "report.html").stat().st_size < 80_000


def test_no_test_rows_and_no_rounds(small_data):
    run = fedrec_flwr.train(small_data, split="none", rounds=0, clients=3, progress=False)
    page = read(run.path / "report.html")
    assert "no test rows" in words(page) and "no FedAvg rounds" in words(page)
    assert figure(page, "NDCG@K") is None
    times = words(figure(page, "Time in exchanges, by what was asked"))
    assert "test" not in times and "handing over the model" in times


def test_a_budget_shows_the_shared_model_beside_the_served_one(small_data, page_of):
    settings = {"epsilon": 4, "clients": 3, "rounds": 2, "out": "run"}
    run = fedrec_flwr.train(small_data, progress=False, **settings)
    page = read(run.path / "report.html")
    bars = words(figure(page, "NDCG@20 at ε = 4"))
    assert f"shared model only: {run.summary['metrics-shared-only']['ndcg@20']:.4f}" in bars
    assert "send no loss" in words(page) and "ε = 4" in answer(page, "stays")[1]

    server = {k: v for k, v in run.summary.items() if "metrics" not in k}
    page = page_of(server | {"held-by": "server", "metrics": {}}, [{"round": 0}])
    assert "the metrics stay in each site's own run folder" in words(page)
