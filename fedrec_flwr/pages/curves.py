"""Charts of a run's history of rounds."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from fedrec_flwr.pages.content import BLUE, COLOURS, Lines, Series, Spread
from fedrec_flwr.pages.wording import metric_name

History: TypeAlias = Sequence[dict[str, Any]]
_MOST_POINTS = 200


def thinned(entries: History, most: int = _MOST_POINTS) -> History:
    """Evenly spaced entries, with the first and the last."""
    if len(entries) <= most:
        return entries
    return [*entries[: -1 : math.ceil(len(entries) / (most - 1))], entries[-1]]


def loss_chart(history: History) -> Lines | None:
    """The mean training loss, if the server saw it."""
    entries = thinned([entry for entry in history if entry.get("loss") is not None])
    series = Series("mean over the clients", [(e["round"], Spread(e["loss"])) for e in entries])
    return Lines("Training loss", "round", [series]) if entries else None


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
    return Series("median; the band holds 90% of the clients", points, BLUE, band=band)


def validation_charts(history: History, kept: int) -> list[Lines]:
    """NDCG@20 and, for a model of ratings, their errors; the kept round is marked."""
    entries = thinned([entry for entry in history if entry.get("validation")])
    charts = []
    for title, keys in (("NDCG@20", ["ndcg@20"]), ("rating error", ["rmse", "mae"])):
        series = [
            Series(metric_name(key), points, colour)
            for key, colour in zip(keys, COLOURS, strict=False)
            if (points := _validation_points(entries, key))
        ]
        if series:
            charts.append(Lines(f"Validation {title}", "round", series, mark=(kept, "kept")))
    return charts


def _validation_points(entries: History, key: str) -> list[tuple[float, Spread]]:
    return [(e["round"], Spread(e["validation"][key])) for e in entries if key in e["validation"]]
