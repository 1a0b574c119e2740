"""What fedrec 0.1.0 stored, in today's form."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from fedrec_flwr.config import parse
from fedrec_flwr.config.read_options import format_1_reading
from fedrec_flwr.data.public import Public
from fedrec_flwr.errors import Damaged, FedrecError
from fedrec_flwr.models.cold import for_every_item
from fedrec_flwr.models.graph.description import Description
from fedrec_flwr.models.graph.eigenvectors import BANDS, gain
from fedrec_flwr.models.registry import build_model
from fedrec_flwr.runs.newcomers import newcomers
from fedrec_flwr.storage import (
    Arrays,
    prefixed,
    read_arrays,
    read_tree,
    stored_checksum,
    unprefixed,
    write_arrays,
    write_tree,
)
from fedrec_flwr.summary import Summary, decided_split

_SOFTNESS = 0.01
_BASELINE_OPTIONS: dict[str, dict[str, Any]] = {
    "bpr": {"negatives": 4, "regularisation": 0.015},
    "lightgcn": {"negatives": 2},
    "ngcf": {"negatives": 2},
    "deepfm": {"negatives": 2, "hidden": [64, 32]},
}
_OF_A_COMPLETED_RUN = {"run": str, "held-by": str, "data": str, "clients": int, "split": str}
_OF_A_COMPLETED_RUN |= {"use-time": bool, "metrics": dict, "rounds": int, "best-round": int}


def add_checksums(folder: Path) -> None:
    """To the checkpoints or the clients' state of an unfinished run."""
    for path in sorted(folder.rglob("*.safetensors")):
        if not stored_checksum(path):
            write_arrays(path, *read_arrays(path, may_lack_checksum=True), private=True)


def converted_summary(summary: dict[str, Any], checkpoints: Path) -> dict[str, Any]:
    """With every default that has changed since spelled out."""
    for key, kind in _OF_A_COMPLETED_RUN.items() if summary["status"] == "completed" else ():
        if not isinstance(summary[key], kind):
            raise TypeError(f"{key} is no {kind.__name__}")
    if "run" not in summary:  # its settings were refused, and nothing reads them
        return summary
    config = summary["config"] | format_1_reading(summary["config"])
    config["min-rating"] = "none" if config["min-rating"] is None else config["min-rating"]
    config["model-options"] = _BASELINE_OPTIONS.get(config["model"], {}) | config["model-options"]
    if config["epsilon"] is not None and config["model"] in ("gcn", "dnn"):
        step = {"server-step": config["learning-rate"], "server-decay": config["weight-decay"]}
        config["model-options"] = config["model-options"] | step
    met = read_tree(checkpoints / "clients.safetensors", may_lack_checksum=True)
    if config["split"] == "auto" and (met or "split" in summary):
        timed = met and met["timed"] and config["use-time"] is not False
        config["split"] = summary.get("split") or ("temporal" if timed else "random")
    if config["split"] == "none" and met and met["timed"] and config["use-time"] is not False:
        config["goal"] = "temporal"
    if summary["status"] != "completed":
        if _has_graph(config) and config["min-item-users"] == 5:
            config["min-item-users"] = None
        return summary | {"config": config, "began-without-floor": bool(met)}
    baselines = {"popularity": summary.pop("popularity")} if "popularity" in summary else {}
    floor = {"min-shared-users": 1, "gap": "fedrec 0.1.0 trained it"}
    config["min-shared-users"] = 1
    return summary | {"config": config, "baselines": baselines, "floor": floor}


def convert_checkpoints(checkpoints: Path, config: dict[str, Any]) -> None:
    """A stage whose form has changed is dropped, and so done again. The census goes last."""
    path = checkpoints / "census.safetensors"
    if not (old := read_tree(path, may_lack_checksum=True)) or "validation-rate" not in old:
        return
    if _has_graph(config):
        for name in ("final", "round", "attempt", "prepared", "census"):
            (checkpoints / f"{name}.safetensors").unlink(missing_ok=True)
        return
    hiding = {"rate": old["validation-rate"]}
    write_tree(
        path,
        {"census": old["census"], "validation": hiding, "limits": old["bounds"], "settings": {}},
    )


def _has_graph(config: dict[str, Any]) -> bool:
    exact = config["epsilon"] is None and bool(config["propagation-rounds"])
    return exact and config["model"] in ("gcn", "dnn")


def converted_model(path: Path, arrays: Arrays, summary: Summary, public: Public) -> Arrays:
    """It has no checksum, so it is at least tried on one user."""
    config = parse(summary["config"], decided_split(summary))
    try:
        arrays = converted_arrays(arrays, public)
        with suppress(FedrecError):  # such as a plug-in that is missing; lists will say so
            user = newcomers(public, [np.zeros(1, int)])
            scores = build_model(config, public).scorer(arrays).scores(user, {})
            scores.reshape(len(public.catalogue))
    except (LookupError, ValueError, TypeError, RuntimeError) as error:
        raise Damaged(f"{path} is damaged, or is another run's model ({error!r}).") from error
    return arrays


def converted_arrays(arrays: Arrays, public: Public) -> Arrays:
    """A shared model, or a client's private state. Its one filter becomes a blend of one band."""
    if "own/graph/filter" in arrays:
        own = prefixed("own", converted_arrays(unprefixed("own", arrays), public))
        return {name: array for name, array in arrays.items() if not name.startswith("own/")} | own
    if "graph/filter" not in arrays:
        return arrays
    cutoff, restore, decay = arrays["graph/filter"].tolist()
    share = arrays["blend"].item() if "blend" in arrays else 0.0
    old, features = unprefixed("graph", arrays), public.catalogue.features
    # It gave every item an output, by its attributes if need be. Only the graph's had an input.
    outputs, scale = old["basis"] * old["scale"][:, None] ** -restore, np.zeros(len(features), "f")
    scale[old["items"]] = old["scale"] ** (1 + restore)
    graph = {
        "items": np.arange(len(features)),
        "basis": for_every_item(outputs, old["items"], features),
        "scale": scale,
        "restore": np.zeros(1, np.float32),
        "gains": np.tile(gain(old["values"], cutoff), (len(BANDS), 1)),
        "fading": np.array([decay, 1], np.float32),
        "softness": np.array([_SOFTNESS if share else 0], np.float32),
        "counts": np.zeros(0, np.float32),
    }
    kept = {n: a for n, a in arrays.items() if n not in ("graph/filter", "graph/values")}
    blend = np.array([[1, 0], [1, share / (1 - share)]], np.float32)
    description = Description(signals=["middle", "embedding"], embedding_hints=0)
    return kept | prefixed("graph", graph) | description.arrays | {"blend": blend}
