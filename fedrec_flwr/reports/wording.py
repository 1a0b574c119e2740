"""How metrics, amounts and settings are spelled on every page."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from fedrec_flwr.config import RunConfig
from fedrec_flwr.reports.content import Table
from fedrec_flwr.runs.per_client import has_members
from fedrec_flwr.summary import Summary

_ACRONYMS = ("ndcg", "mrr", "auc", "rmse", "mae", "f1")
_BASELINES = {
    "popularity": "the best-seller list",
    "trending": "the recent best-sellers",
    "repeats": "a list of each user's repeats",
}


def baseline_text(name: str) -> str:
    """What a baseline lists."""
    return _BASELINES.get(name, f"the {name} baseline")


def metric_name(key: str) -> str:
    """`ndcg@20` as NDCG@20, `hit-ratio@5` as Hit ratio@5."""
    return key.upper() if key.partition("@")[0] in _ACRONYMS else key.replace("-", " ").capitalize()


def counted(number: int, noun: str) -> str:
    """1 client, 6,040 clients."""
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def party(summary: Summary) -> str:
    """Real parties are members; the shares that a simulation deals are only clients."""
    is_real = summary["held-by"] != "simulation" or has_members(summary["config"]["partition"])
    return "member" if is_real else "client"


def sentences(*texts: str) -> str:
    """A paragraph of those that are not empty."""
    return " ".join(text for text in texts if text)


def size_text(size: float) -> str:
    """Bytes in a unit that suits them."""
    for unit, scale in (("GB", 1e9), ("MB", 1e6)):
        if size >= scale:
            return f"{size / scale:,.1f} {unit}"
    return f"{size / 1e3:.1f} kB"


def gain_text(value: float, reference: float) -> str:
    """The relative difference, with its sign; empty if the reference is 0."""
    return f"{value / reference - 1:+.1%}" if reference else ""


def setting_text(value: Any) -> str:
    """A setting's value, much as it is typed."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def settings_table(settings: Mapping[str, Any], title: str = "", folded: bool = False) -> Table:
    """The settings that have a value, each with its meaning."""
    meanings = {field.alias: field.description for field in RunConfig.model_fields.values()}
    rows = [
        (key, setting_text(value), meanings.get(key))
        for key, value in settings.items()
        if value not in (None, {}, "")
    ]
    return Table(title, ("setting", "value", "meaning"), rows, folded=folded)
