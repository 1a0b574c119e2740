"""The charts that runs and experiments share: by round, and by the length of the list."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from fedrec_flwr.evaluation.metrics import CUTOFFS
from fedrec_flwr.reports.content import BLUE, COLOURS, GREY, Lines, Series, Spread
from fedrec_flwr.reports.wording import baseline_text, metric_name

History: TypeAlias = Sequence[dict[str, Any]]
Points: TypeAlias = list[tuple[float, Spread]]
Metrics: TypeAlias = Callable[[str], Spread | None]
_MOST_POINTS = 200
_BASELINE_COLOURS = {"popularity": GREY, "trending": COLOURS[8], "repeats": COLOURS[5]}


def baseline_colour(name: str) -> str:
    """The same on every page."""
    return _BASELINE_COLOURS.get(name, COLOURS[9])


def thinned(entries: History, most: int = _MOST_POINTS) -> History:
    """Evenly spaced entries, with the first and the last."""
    if len(entries) <= most:
        return entries
    return [*entries[: -1 : math.ceil(len(entries) / (most - 1))], entries[-1]]


def loss_points(history: History) -> Points:
    """The mean training loss of the rounds in which the server saw it."""
    entries = thinned([entry for entry in history if entry.get("loss") is not None])
    return [(entry["round"], Spread(entry["loss"])) for entry in entries]


def validation_points(history: History, key: str = "ndcg@20") -> Points:
    """One validation metric of the rounds that have it."""
    entries = thinned([entry for entry in history if key in entry.get("validation", {})])
    return [(entry["round"], Spread(entry["validation"][key])) for entry in entries]


def loss_chart(history: History) -> Lines | None:
    """The mean training loss, if the server saw it."""
    series = Series("mean over the clients", loss_points(history))
    return Lines("Training loss", "round", [series]) if series.points else None


def client_loss_chart(history: History) -> Lines | None:
    """One line a client, or their percentiles where there are more clients than colours."""
    entries = thinned([entry for entry in history if entry.get("client-losses")])
    if not entries:
        return None
    names: dict[str, float] = {}
    for entry in entries:
        names |= entry["client-losses"]
        if len(names) > len(COLOURS):
            return Lines("Training loss across the clients", "round", [_percentiles(entries)])
    series = []
    for name, colour in zip(names, COLOURS, strict=False):
        losses = ((entry["round"], entry["client-losses"].get(name)) for entry in entries)
        points = [(number, Spread(loss)) for number, loss in losses if loss is not None]
        series.append(Series(name, points, colour, "thin"))
    return Lines("Training loss of each client", "round", series)


def _percentiles(entries: History) -> Series:
    points, band = [], []
    for entry in entries:
        losses = np.sort(np.fromiter(entry["client-losses"].values(), float))
        places = np.array([0.05, 0.5, 0.95]) * (len(losses) - 1)
        low, median, high = np.interp(places, np.arange(len(losses)), losses).tolist()
        points.append((entry["round"], Spread(median)))
        band.append((low, high))
    return Series("median; the thin lines enclose 90% of the clients", points, BLUE, band=band)


def validation_charts(history: History, kept: int | None) -> list[Lines]:
    """NDCG@20 and, for a model of ratings, their errors; a kept round is marked."""
    charts, mark = [], None if kept is None else (kept, "kept")
    for title, keys in (("NDCG@20", ["ndcg@20"]), ("rating error", ["rmse", "mae"])):
        series = [
            Series(metric_name(key), points, colour)
            for key, colour in zip(keys, COLOURS, strict=False)
            if (points := validation_points(history, key))
        ]
        if series:
            charts.append(Lines(f"Validation {title}", "round", series, mark=mark))
    return charts


def cutoff_chart(metric: str, rankings: Sequence[tuple[str, str, Metrics]]) -> Lines:
    """A list metric by K. Each ranking is a label, a colour and a look-up of its metrics.

    The model's line, which is blue on every page, is bold, so that no other hides it.
    """
    series = []
    for label, colour, value_of in rankings:
        points = [(k, value) for k in CUTOFFS if (value := value_of(f"{metric}@{k}"))]
        series.append(Series(label, points, colour, "bold" if colour == BLUE else "dashed"))
    title = metric_name(f"{metric}@") + "K"
    return Lines(title, "list length K", series, x_ticks=CUTOFFS, name=f"{metric}-by-k")


def describe_labels(baselines: Iterable[str]) -> str:
    """What the charts by K show, and what their baselines' names stand for."""
    text = "Each chart shows one measure for lists of 5, 10 and 20 items, and higher is better."
    names = "; ".join(f"'{name}' is {baseline_text(name)}" for name in baselines)
    return f"{text} {names}." if names else text


def look_up(metrics: Mapping[str, float]) -> Metrics:
    """Single figures, as `cutoff_chart` takes them."""
    return lambda key: Spread(metrics[key]) if key in metrics else None
