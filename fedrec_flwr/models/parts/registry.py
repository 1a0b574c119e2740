"""All parts. A saved model names the signals that it uses, so this list may grow."""

from __future__ import annotations

import pkgutil

from fedrec_flwr.models.parts.base import Graph, Part, Prior

PARTS = [
    "low_rank:LowRank",
    "neighbours:Neighbours",
    "steps:Steps",
    "together:Together",
    "own_pairs:OwnPairs",
    "content:Content",
    "popularity:Popularity",
    "trend:Trend",
    "repeats:Repeats",
    "embedding:Embedding",
]


def part_classes() -> list[type[Part]]:
    """In the order in which they score."""
    return [pkgutil.resolve_name(f"{__package__}.{reference}") for reference in PARTS]


def signals_of(graph: Graph) -> dict[str, tuple[Part, Prior]]:
    """All that the parts can give from a graph."""
    parts = [graph.part(kind) for kind in part_classes()]
    return {name: (part, prior) for part in parts for name, prior in part.signals().items()}
