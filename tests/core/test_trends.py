"""Trends at the data's own pace."""

import numpy as np
import pandas as pd

import fedrec_flwr
from fedrec_flwr.experiments.compare import compare
from fedrec_flwr.runs.folder import RunFolder

START, HOUR, DAY = 1_700_006_400, 3600, 86_400  # a midnight


def train(rows, **values):
    frame = pd.DataFrame(rows, columns=["user", "item", "timestamp"])
    return fedrec_flwr.train(frame, clients=3, rounds=0, progress=False, **values)


def news(hours):
    """Each hour brings four stories, which are read for about two hours."""
    generator, count = np.random.default_rng(0), 260 * hours
    time = np.sort(generator.uniform(0, hours, count))
    story = (4 * (time - generator.exponential(1.0, count))).clip(min=0).astype(int)
    return np.column_stack([generator.integers(3000, size=count), story, START + HOUR * time])


def test_news_is_ranked_by_its_last_hours_also_just_after_midnight():
    run = train(news(hours := 6 * 24 + 2).astype(int), split="none")
    assert RunFolder(run.path).read_model()["graph/pace"].item() < DAY
    for listed in (run.recommend(k=5), run.recommend("7", 5)):
        assert listed["item"].astype(int).min() >= 4 * (hours - 4)


def test_the_trending_baseline_keeps_the_datas_pace():
    date = pd.Timestamp(START + 6 * DAY, unit="s").date().isoformat()
    baselines = train(news(6 * 24 + 1).astype(int), split_date=date).summary["baselines"]
    # The next hour's readers mostly read stories that exist by then, and no older list has those.
    assert baselines["trending"]["ndcg@20"] > 0.15 > 10 * baselines["popularity"]["ndcg@20"]


def test_so_does_the_trending_row_of_a_comparison():
    rows = pd.DataFrame(news(6 * 24 + 1).astype(int), columns=["user", "item", "timestamp"])
    rows.to_csv("news.csv", index=False)
    date = pd.Timestamp(START + 6 * DAY, unit="s").date().isoformat()
    settings = {"data": "news.csv", "split-date": date, "rounds": 0, "clients": 3}
    found = compare(settings, seeds=1, alone=False, centralised=False).frames["results"]
    assert found.set_index("setup")["ndcg@20"]["trending"] > 0.15


def test_what_has_stopped_selling_leaves_the_lists():
    generator = np.random.default_rng(0)
    plain = generator.integers([800, 40, 620], size=(2400, 3)).tolist()
    festive = generator.integers([800, 10, 42], size=(480, 3)).tolist()
    rows = [(user, f"plain{item}", START + day * DAY) for user, item, day in plain]
    rows += [(user, f"festive{item}", START + (568 + day) * DAY) for user, item, day in festive]
    listed = train(rows, split="none").recommend([str(user) for user in range(0, 40, 4)], 5)
    assert listed["item"].str.startswith("festive").mean() < 0.2
