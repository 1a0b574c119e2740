"""What fedrec 0.1.0 stored, in today's form."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from fedrec_flwr.models.graph.low_rank import gain
from fedrec_flwr.models.graph.parts import PARTS
from fedrec_flwr.read_options import format_1_reading
from fedrec_flwr.storage import Arrays, prefixed, read_tree, unprefixed, write_tree

_SOFTNESS = 0.01


def converted_summary(summary: dict[str, Any], checkpoints: Path) -> dict[str, Any]:
    """With every default that has changed since spelled out."""
    if "run" not in summary:  # its settings were refused, and nothing reads them
        return summary
    config = summary["config"] | format_1_reading(summary["config"])
    config["min-rating"] = "none" if config["min-rating"] is None else config["min-rating"]
    if config["epsilon"] is not None and config["model"] in ("gcn", "dnn"):
        step = {"server-step": config["learning-rate"], "server-decay": config["weight-decay"]}
        config["model-options"] = config["model-options"] | step
    met = read_tree(checkpoints / "clients.safetensors")
    if config["split"] == "auto" and (met or "split" in summary):
        timed = met and met["timed"] and config["use-time"] is not False
        config["split"] = summary.get("split") or ("temporal" if timed else "random")
    if config["split"] == "none" and met and met["timed"] and config["use-time"] is not False:
        config["goal"] = "temporal"
    if summary["status"] != "completed":
        if _has_graph(config) and config["min-item-users"] == 5:
            config["min-item-users"] = None
        return summary | {"config": config, "began-without-floor": bool(met)}
    baselines = {"popularity": summary["popularity"]} if "popularity" in summary else {}
    floor = {"min-shared-users": 1, "gap": "fedrec 0.1.0 trained it"}
    config["min-shared-users"] = 1
    return summary | {"config": config, "baselines": baselines, "floor": floor}


def convert_checkpoints(checkpoints: Path, config: dict[str, Any]) -> None:
    """A stage whose form has changed is dropped, and so done again. The census goes last."""
    path = checkpoints / "census.safetensors"
    if not (old := read_tree(path)) or "validation-rate" not in old:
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
    exact = config["epsilon"] is None and config["propagation-rounds"]
    return bool(exact) and config["model"] in ("gcn", "dnn")


def converted_arrays(arrays: Arrays) -> Arrays:
    """A shared model, or a client's private state. Its one filter becomes a blend of one band."""
    if "own/graph/filter" in arrays:
        own = prefixed("own", converted_arrays(unprefixed("own", arrays)))
        return {name: array for name, array in arrays.items() if not name.startswith("own/")} | own
    if "graph/filter" not in arrays:
        return arrays
    cutoff, restore, decay = arrays["graph/filter"].tolist()
    share = arrays["blend"].item() if "blend" in arrays else 0.0
    blend = np.zeros((2, len(PARTS)), np.float32)
    blend[:, 0], blend[1, PARTS.index("layers")] = 1, share / (1 - share)
    graph = {
        "gains": gain(arrays["graph/values"], cutoff)[None],
        "restore": np.array([restore], np.float32),
        "fading": np.array([decay, 1], np.float32),
        "softness": np.array([_SOFTNESS if share else 0], np.float32),
        "counts": np.zeros(0, np.float32),
        "uses-content": np.zeros(1, bool),
    }
    kept = {n: a for n, a in arrays.items() if n not in ("graph/filter", "graph/values")}
    return kept | prefixed("graph", graph) | {"blend": blend}
