"""Finding a model by its name, and filling in its defaults."""

from __future__ import annotations

import sys

from fedrec_flwr import models
from fedrec_flwr.config import RunConfig
from fedrec_flwr.data.public import Public
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.models.base import Model
from fedrec_flwr.models.unused import unused_by
from fedrec_flwr.system.plugins import dropped_in, load_object, only_subclass

# By reference, so that a run imports only its own model.
MODELS = {
    "gcn": "two_stage.gcn:Gcn",
    "dnn": "two_stage.dnn:Dnn",
    "paper-gcn": "networks.paper_gcn:PaperGcn",
    "paper-dnn": "networks.paper_dnn:PaperDnn",
    "popularity": "baselines.popularity:Popularity",
    "bpr": "networks.bpr:Bpr",
    "lightgcn": "networks.lightgcn:LightGcn",
    "ngcf": "networks.ngcf:Ngcf",
    "deepfm": "networks.deepfm:DeepFm",
    "fedmf": "on_device.fedmf:FedMf",
    "fedncf": "on_device.fedncf:FedNcf",
    "pfedrec": "on_device.pfedrec:PFedRec",
    "fedrkg": "networks.fedrkg:FedRkg",
}
# These take a smaller form under a budget, in which each user's contribution is bounded.
_UNDER_A_BUDGET = {"gcn": "private.gcn:PrivateGcn", "dnn": "private.dnn:PrivateDnn"}
# What the package holds besides the files that users add.
_OWN_FILES = {
    "alone", "base", "batches", "census", "census_tables", "cold", "descent", "early_stopping",
    "question", "registry", "rounds", "tensors", "training", "trends", "unused", "validation",
    "baselines", "graph", "module", "networks", "on_device", "parts", "private", "two_stage",
}  # fmt: skip
_DEFAULTS = {
    "rounds": 20,
    "propagation_rounds": 0,
    "pseudo_ratio": 0.0,
    "min_item_users": 5,
    "clip": 1.0,
    "patience": 5,
    "server_momentum": 0.0,
}


def model_class(config: RunConfig) -> type[Model]:
    """The class that `model` names; a file added to this package is found by its name."""
    known = MODELS | _UNDER_A_BUDGET if config.budget else MODELS
    if ":" in config.model:
        found = load_object(config.model, "model")
    elif config.model in known:
        found = load_object(f"{models.__name__}.{known[config.model]}", "model")
    elif config.model not in _OWN_FILES and (
        source := dropped_in(models).get(config.model.replace("_", "-"))
    ):
        found = only_subclass(source, Model, "model")
    else:
        raise FedrecError(f"model={config.model!r}: choose {', '.join(MODELS)} or module:Class.")
    if is_module(found):
        from fedrec_flwr.models.module.model import model_of

        found = model_of(found)
    if not (isinstance(found, type) and issubclass(found, Model)):
        raise FedrecError(
            f"model={config.model!r} is not a subclass of fedrec_flwr.Model or of torch.nn.Module."
        )
    if config.budget and not found.runs_under_budget:
        raise FedrecError(
            f"model={config.model!r} needs exact sums, which a run under epsilon does not have. "
            "There gcn and dnn take another form: subclass PrivateGcn or PrivateDnn, of "
            "fedrec_flwr.models.private."
        )
    if not (config.budget or found.runs_without_budget):
        raise FedrecError(f"model={config.model!r} is made for a privacy budget; give epsilon.")
    return found


def is_module(kind: object) -> bool:
    """Whether this is a subclass of `torch.nn.Module`, found out without importing torch."""
    torch = sys.modules.get("torch")
    return bool(torch and isinstance(kind, type) and issubclass(kind, torch.nn.Module))


def with_defaults(config: RunConfig) -> RunConfig:
    """The configuration with the model's values for what is unset."""
    return config.filled(**_DEFAULTS | model_class(config).defaults(config))


def build_model(config: RunConfig, public: Public) -> Model:
    """The model of a configuration that has its defaults."""
    return model_class(config)(config, public)


def unused_settings(config: RunConfig) -> dict[str, str]:
    """Those that are set and that the model would ignore, with the reason. A 0 agrees with that."""
    filled = with_defaults(config)
    kind = model_class(filled)
    # A declaration is not inherited, since a subclass may read more.
    reads = vars(kind).get("reads")
    unused = ({} if reads is None else unused_by(reads, filled)) | kind.unused_settings(filled)
    return {name: reason for name, reason in unused.items() if getattr(config, name)}


def refuse_unused(config: RunConfig, *alternatives: RunConfig) -> None:
    """Refuse a setting that has no effect in this run, nor in any of its alternatives."""
    lines = [
        f"{name.replace('_', '-')}={getattr(config, name)} would have no effect on "
        f"model={config.model}: {reason}."
        for name, reason in unused_settings(config).items()
        if all(name in unused_settings(other) for other in alternatives)
    ]
    if lines:
        raise FedrecError("\n".join(lines))


def without_unused(config: RunConfig) -> RunConfig:
    """For a run that an experiment derives from settings that were meant for another."""
    return config.changed(**dict.fromkeys(unused_settings(config)))
