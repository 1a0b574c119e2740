"""What fedrec 0.2.0 stored, in today's form."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from fedrec_flwr.models.graph.description import Description, RankerInputs
from fedrec_flwr.models.trends import WEEK
from fedrec_flwr.models.two_stage.gcn import FEWEST_EXAMPLES
from fedrec_flwr.models.two_stage.subgraphs import SOURCE_FEATURES, USER_FEATURES
from fedrec_flwr.storage import Arrays, prefixed, read_tree, unprefixed, write_tree

# The columns of its blend, which had no names.
_SIGNALS = [
    "broad", "middle", "fine", "neighbours", "forward", "backward", "latest", "own-pairs",
    "content", "popularity", "week", "month", "season", "trending", "had", "had-often",
    "had-lately", "had-most", "embedding",
]  # fmt: skip
_EDGES = {"middle": "cosine", "content": "terms"} | {name: name for name in _SIGNALS[3:6]}
_OF_THE_FIT = ("prior", "choices", "graph/uses-content")


def converted_arrays(arrays: Arrays) -> Arrays:
    """A shared model, or a client's private state. Its blend gets names."""
    if "own/graph/uses-content" in arrays:
        own = prefixed("own", converted_arrays(unprefixed("own", arrays)))
        return {name: array for name, array in arrays.items() if not name.startswith("own/")} | own
    if "graph/uses-content" not in arrays:
        return arrays
    kept = {name: array for name, array in arrays.items() if name not in _OF_THE_FIT}
    for graph in ("graph", "server/graph"):
        kept.pop(f"{graph}/uses-content", None)
        if f"{graph}/trend" in arrays:
            kept |= prefixed(graph, {"pace": np.array([WEEK]), "week-share": np.zeros(1, "f")})
    return kept | Description(signals=_SIGNALS).arrays


def convert_checkpoints(checkpoints: Path, run: str, config: dict[str, object]) -> None:
    """Its sums are in no log. If it has all of them it ends without one; if not, it counts anew."""
    census, log, prepared, final = (
        checkpoints / f"{name}.safetensors" for name in ("census", "log", "prepared", "final")
    )
    if log.exists() or not census.exists():
        return
    if not (prepared.exists() or final.exists()):
        return census.unlink()
    if final.exists():
        stage = read_tree(final, run)
        write_tree(final, stage | {"arrays": converted_arrays(stage["arrays"])}, run=run)
    elif "graph/uses-content" in (fixed := read_tree(prepared, run)):
        for name in ("round", "attempt"):  # FedAvg starts again, since it trains another network
            (checkpoints / f"{name}.safetensors").unlink(missing_ok=True)
        write_tree(prepared, _for_the_ranker(fixed, config), run=run)
    write_tree(log, {}, run=run)


def _for_the_ranker(fixed: Arrays, config: dict[str, object]) -> Arrays:
    """The graph and the fitted blend stay."""
    fitted, is_dnn = fixed["choices"][0], config["model"] == "dnn"
    present = [name for name, used in zip(_SIGNALS[:-1], fixed["prior"][1], strict=False) if used]
    signals = [name for name in present if name not in _SIGNALS[10:14]]
    if is_dnn:
        signals.append("embedding")
    inputs = RankerInputs(
        signals=signals,
        user=USER_FEATURES,
        edges=[] if is_dnn else [edge for name, edge in _EDGES.items() if name in present],
        sources=SOURCE_FEATURES,
        repeats=bool(config["repeats"]),
    )
    start = {"middle": 1.0, "content": 1.0, "popularity": 0.01, "trending": 1.0}
    of_newcomers = [start.get(name, 0.0) * (name in present) for name in _SIGNALS]
    return (
        converted_arrays(fixed)
        | Description(signals=_SIGNALS, ranker=inputs).arrays
        | {
            "blend": np.array([of_newcomers, fitted], np.float32),
            "examples": np.array([FEWEST_EXAMPLES], float),
        }
    )
