"""Sites that nobody watches: their export check, their gate, and their record of disclosures."""

import os
import shutil
from collections import Counter
from datetime import datetime, timedelta
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedrec_flwr import FedrecError
from fedrec_flwr.deployment import weekly
from fedrec_flwr.deployment.server import Server
from fedrec_flwr.reports.disclosures import upload_words
from fedrec_flwr.runs.disclosures import read_disclosures
from fedrec_flwr.runs.folder import RunFolder
from fedrec_flwr.runs.promotion import run_at
from server_app.run import record_failure

QUICK = {"rounds": 0, "min_rating": "none"}


def test_a_site_checks_its_export_judges_each_run_and_records_what_it_sent(grid, sites, fedrec):
    sent, state, file = Counter(), sites / "site-0/fedrec", sites / "site-0/interactions.csv"

    def count(site, request, answer):
        if (reply := answer()).has_content() and site == 0:
            arrays = (a for record in reply.content.array_records.values() for a in record.values())
            sent[request.setting.run, "messages"] += 1
            sent[request.setting.run, "bytes"] += sum(len(array.data) for array in arrays)
        return reply

    grid.fault, rows = count, pd.read_csv(file)
    first = grid.train("models/1", **QUICK)["run"]
    grid.train("models/trial", **QUICK, model="popularity")
    assert run_at(state / "runs").path.name == first and run_at(Path("models")).path.name == "1"
    assert f"is not promoted. It is worse than {first}" in fedrec("status", "keys/site-0").stdout

    rows[: len(rows) // 2].to_csv(file, index=False)
    before = {path: path.read_bytes() for path in state.glob("log/*.*")}
    with pytest.raises(FedrecError, match="site-0: its export has lost much"):
        grid.train("models/2", **QUICK)
    assert before and before == {path: path.read_bytes() for path in state.glob("log/*.*")}
    assert "its export has lost much" in fedrec("status", sites / "site-0").stdout
    (state / "last-export.json").unlink()
    third = grid.train("models/3", **QUICK)["run"]
    assert RunFolder(state / "runs" / third).read_summary()["held-back"]["cause"] == "lost-data"
    assert run_at(sites / "site-1/fedrec/runs").path.name == third

    recorded = read_disclosures(state)
    assert [bool(one.refusal) for one in recorded] == [False, False, True, False]
    for one in recorded:
        assert sum(upload["messages"] for upload in one.uploads) == sent[one.run, "messages"]
        size = sum(upload["bytes"] for upload in one.uploads)
        assert 0 <= size - sent[one.run, "bytes"] <= 1000 * sent[one.run, "messages"]
    fedrec("promote", state / "runs" / third)
    told = fedrec("disclosures", "keys/site-0").stdout
    (left := state / "runs/stopped.private/clients/0").mkdir(parents=True)
    for name in ("round-1.safetensors", "asked-sums.json"):
        (left / name).touch()
    for path in (state / "runs/stopped.private").rglob("*"):
        os.utime(path, (1e9, 1e9))
    assert f"Deleted {first}" in fedrec("prune", "keys/site-0", "--keep", 1).stdout
    assert os.listdir(left) == ["asked-sums.json"]
    assert told == fedrec("disclosures", sites / "site-0").stdout
    days = pd.to_datetime(rows["timestamp"], unit="s").dt.date
    for text in (
        "Partners site-1, site-2, site-3",
        f"{len(rows):,} rows of {rows['user'].nunique()} users, dated {days.min()} to {days.max()}",
        "for each pair of items",
        "Masked: the server could read only the total",
    ):
        assert text in " ".join(told.split())
    assert "which the model calls" not in told


def test_under_a_budget_a_site_takes_part_whatever_its_rows_and_states_the_cost(
    grid, sites, fedrec
):
    private, file = {"model": "popularity", "rounds": 0}, sites / "site-0/interactions.csv"
    first = grid.train("1", **private, epsilon=2)["run"]
    pd.read_csv(file)[:300].to_csv(file, index=False)
    grid.train("2", **private, epsilon=3)
    assert run_at(sites / "site-0/fedrec/runs").path.name == first
    told = " ".join(fedrec("disclosures", sites / "site-0").stdout.split())
    assert "Epsilon 3 and delta 1e-05" in told and "add up to epsilon 5" in told


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"model": "dnn", "epsilon": 8, "rounds": 0, "split": "none"}, "whose latest row"),
        (QUICK | {"repeats": True}, "chose it more than once"),
    ],
)
def test_disclosures_have_words_for_the_sums_that_only_some_runs_ask(grid, fedrec, settings, words):
    grid.train(**settings)
    told = " ".join(fedrec("disclosures", "keys/site-0").stdout.split())
    assert words in told and "which the model calls" not in told


def test_a_site_does_not_serve_a_research_split(grid, sites):
    grid.train(**QUICK, model="popularity", split="leave-one-out")
    with pytest.raises(FedrecError, match="held out for research"):
        run_at(sites / "site-0/fedrec/runs")


def test_disclosures_admit_what_they_do_not_know(fedrec):
    shutil.copytree(Path(__file__).parents[1] / "core/format_2/sites/site-0", "old")
    assert "server-591a9583\n  Sent        Not known" in fedrec("disclosures", "old").stdout
    assert "holds no node's state" in fedrec("disclosures", ".").stderr
    words = upload_words({"question": "q", "tables": ["days", "new\x1b[2J"]})
    assert "for each day" in words and "which the model calls 'new" in words and "\x1b" not in words


@given(st.datetimes(datetime(2020, 1, 1), datetime(2040, 1, 1)))
def test_a_container_starts_the_run_when_the_timer_would(now):
    start = weekly.next_start(now)
    assert f"{start:%a %H:%M:%S}" == "Mon 03:00:00" and now < start <= now + timedelta(7)


@pytest.mark.parametrize(
    ("outcomes", "submitted", "code"),
    [
        ("completed", "data", 0),
        ("failed completed", "data resume", 0),
        ("failed failed failed", "data resume resume", 1),
        ("completed | failed failed completed", "data data resume data", 0),
        ("completed | stopped | completed", "data data data", 0),
        ("stopped", "data", 1),
        ("hopeless", "data", 1),
        ("stopped | completed", "data resume", 0),  # the first run began the sites' log
        ("stopped | failed completed", "data resume data", 0),
    ],
)
def test_the_weekly_run_resumes_what_may_pass(fedrec, monkeypatch, outcomes, submitted, code):
    fedrec("prepare", "out", "a", "b", "c", "--host", "127.0.0.1")
    left, seen = outcomes.replace("|", "").split(), []

    def submit(server, settings):
        seen.append(next(iter(settings)))
        folder = RunFolder(Path(settings.get("resume", f"out/server/runs/{len(seen)}")))
        if (outcome := left.pop(0)) == "completed":
            folder.write_summary({"run": "r", "config": {}, "status": outcome})
        else:
            error = FedrecError("no") if outcome == "hopeless" else OSError()
            record_failure(folder, {"run": "r", "config": {}}, error)
        return outcome.replace("hopeless", "failed")

    monkeypatch.setattr(weekly, "_submit", submit)
    monkeypatch.setattr(weekly, "_PAUSE_SECONDS", 0)
    monkeypatch.setattr(Server, "admit", lambda *_, **__: [])
    codes = [fedrec("weekly", "out/server").exit_code for _ in outcomes.split("|")]
    assert (seen, codes[-1]) == (submitted.split(), code)


@pytest.mark.parametrize("line", ["out = 'x'", "modle = 'gcn'", "model-options = {a = 1}"])
def test_faulty_weekly_settings_are_named(fedrec, line):
    fedrec("prepare", "out", "a", "b", "c", "--host", "127.0.0.1")
    with open("out/server/weekly.toml", "a") as file:
        file.write(line)
    result = fedrec("weekly", "out/server")
    assert result.exit_code == 1 and line.split()[0] in result.stderr
