"""Finding a model by its name, and filling in its defaults."""

from __future__ import annotations

from fedrec_flwr import models
from fedrec_flwr.config import RunConfig
from fedrec_flwr.data.public import Public
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.models.base import Model
from fedrec_flwr.plugins import dropped_in, load_object, only_subclass

# By reference, so that a run imports only its own model.
MODELS = {
    "gcn": "graph.gcn:Gcn",
    "dnn": "graph.dnn:Dnn",
    "paper-gcn": "papers.gcn:PaperGcn",
    "paper-dnn": "papers.dnn:PaperDnn",
    "popularity": "baselines.popularity:Popularity",
    "bpr": "baselines.bpr:Bpr",
    "lightgcn": "baselines.lightgcn:LightGcn",
    "ngcf": "baselines.ngcf:Ngcf",
    "deepfm": "baselines.deepfm:DeepFm",
}
# These take a smaller form under a budget, in which each user's contribution is bounded.
_UNDER_A_BUDGET = {"gcn": "private.gcn:PrivateGcn", "dnn": "private.dnn:PrivateDnn"}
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
    elif source := dropped_in(models).get(config.model.replace("_", "-")):
        found = only_subclass(source, Model, "model")
    else:
        raise FedrecError(f"model={config.model!r}: choose {', '.join(MODELS)} or module:Class.")
    if not (isinstance(found, type) and issubclass(found, Model)):
        raise FedrecError(f"model={config.model!r} is not a subclass of fedrec_flwr.Model.")
    return found


def with_defaults(config: RunConfig) -> RunConfig:
    """The configuration with the model's values for what is unset."""
    return config.filled(**_DEFAULTS | model_class(config).defaults(config))


def build_model(config: RunConfig, public: Public) -> Model:
    """The model of a configuration that has its defaults."""
    return model_class(config)(config, public)
