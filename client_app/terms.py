"""A site's own settings, and the terms on which it takes part in a run."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import ConfigDict, Field, ValidationError

from fedrec_flwr.budget import Budget
from fedrec_flwr.config import RunConfig, explain
from fedrec_flwr.config.database_url import without_password
from fedrec_flwr.config.mod_names import split_mods
from fedrec_flwr.config.read_options import ReadOptions
from fedrec_flwr.data.reading.folders import located
from fedrec_flwr.errors import Refusal
from fedrec_flwr.models.base import Model
from fedrec_flwr.protocol import Setting
from fedrec_flwr.system.plugins import names_a_file

# The defaults of `fedrec node`. A stock SuperNode runs the server's code, so it has none.
STRICT_TERMS = {
    "models": "gcn, dnn, popularity",
    "mods": "none",  # no mod has that name
    "min-shared-users": 3,
    "require-secure-sum": True,
    "key": "node.key",
    "partners": "partners",
}


class NodeConfig(ReadOptions):
    """What `node.toml` or `--node-config` may hold. Only the node's operator sets it."""

    model_config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)

    data: str = Field(min_length=1)
    state: str | None = None
    name: str | None = None
    max_epsilon: float | None = Field(default=None, gt=0, strict=True)
    max_delta: float = Field(default=1e-5, gt=0, lt=1)  # of each run, where max-epsilon is set
    trust: Literal["local", "shared"] = "shared"
    require_secure_sum: bool = False
    min_shared_users: int = Field(default=1, ge=1, strict=True)
    min_partners: int = Field(default=0, ge=0, strict=True)
    models: str | None = None  # between commas
    mods: str | None = None  # likewise
    max_set_aside: float | None = Field(default=None, ge=0, le=1, strict=True)  # of its rows
    public: str | None = Field(default=None, min_length=1)  # its own copy, for the first check
    key: str = "node.key"
    partners: str | None = Field(default=None, min_length=1)  # a folder of their public keys
    rebuild_log: str | None = None  # the name of the site's log, if a run may release its rows anew

    @classmethod
    def of(cls, node_config: Mapping[str, Any]) -> NodeConfig:
        """From Flower's node config."""
        if "data" not in node_config:
            raise Refusal("""this node needs --node-config "data='/path/to/site'" to take part""")
        flowers = ("partition-id", "num-partitions")
        try:
            return cls.model_validate({k: v for k, v in node_config.items() if k not in flowers})
        except ValidationError as error:
            raise Refusal(explain(error, "node config: ")) from None

    def places(self) -> tuple[Path | str, Path]:
        """Where its rows are, which may be a database's URL, and where it keeps its state."""
        data = located(self.data, Path.cwd())
        if isinstance(data, str):
            if not self.state:
                raise Refusal("this node's data is a database, so its config needs a state folder")
            return data, Path(self.state).expanduser().absolute()
        if not data.exists():
            raise Refusal("nothing lies at the data path in this node's config")
        beside = data / "fedrec" if data.is_dir() else Path(f"{data}.fedrec")
        return data, Path(self.state or beside).expanduser().absolute()

    def check_run(self, setting: Setting) -> None:
        """Refuse a run that breaks a term, before anything that it names is loaded."""
        config = setting.config
        allowed = re.findall(r"[^\s,]+", config.model if self.models is None else self.models)
        mods = split_mods(config.mods)
        if setting.folder is not None:
            raise Refusal("the run is a simulation, and this node is a real site")
        if not re.fullmatch(r"\w[\w-]{0,99}", setting.run):
            raise Refusal("the run's name is not a plain word")
        if names_a_file(config.model):
            raise Refusal("a node opens no model file that the server names")
        if config.model not in allowed:
            raise Refusal(
                f"this node's models are {self.models}, and the run asks for {config.model!r}"
            )
        if any(map(names_a_file, mods)):
            raise Refusal("a node opens no mod file that the server names")
        if self.mods is not None and not set(mods) <= set(split_mods(self.mods)):
            raise Refusal(f"this node's mods are {self.mods}, and the run asks for {config.mods}")
        if self.require_secure_sum and not config.masked:
            raise Refusal("this node has require-secure-sum set, and the run has no secure sum")
        if not config.budget:
            self._check_floor(config)
        self._check_budget(config.budget)
        self.check_partners(config.clients - 1 if config.masked else 0)

    def _check_floor(self, config: RunConfig) -> None:
        if self.min_shared_users > 1 and config.rounds and config.client_fraction < 1:
            raise Refusal(
                "this node has min-shared-users set, and with client-fraction below 1 a round's "
                "sum may hold few users"
            )
        floor = config.min_shared_users
        # The ranker has no weights for single items.
        ranker_only = config.model == "gcn" and bool(config.propagation_rounds)
        if config.rounds and config.min_item_users and not ranker_only:
            floor = min(floor, config.min_item_users)
        if floor < self.min_shared_users:
            raise Refusal(
                f"this node's min-shared-users is {self.min_shared_users}, and the run would open "
                f"what {floor} have"
            )

    def _check_budget(self, budget: Budget | None) -> None:
        if self.trust == "local" and not (budget and budget.trust == "local"):
            raise Refusal(
                "this node has trust=local set, so it needs a run with epsilon and trust=local"
            )
        # A large delta would make any cap on epsilon empty.
        delta = budget.delta if budget and budget.mechanism == "gaussian" else 0.0
        if self.max_epsilon is not None and delta > self.max_delta:
            raise Refusal(
                f"this node's max-delta is {self.max_delta:g}, less than this run's delta"
            )

    def check_model(self, model: Model) -> None:
        """Refuse settings under which a model that can keep the floor does not."""
        has_floor = model.config.model in ("gcn", "dnn") and not model.config.budget
        if self.min_shared_users > 1 and has_floor and model.floor_gap:
            raise Refusal(f"this node has min-shared-users set, and in this run {model.floor_gap}")

    def check_partners(self, count: int) -> None:
        """Refuse a sum that would hide this site among too few others."""
        if count < self.min_partners:
            raise Refusal(
                f"this node's min-partners is {self.min_partners}, and its upload would be summed "
                f"with {count}"
            )


def site_name(node_config: Mapping[str, Any]) -> str:
    """Also of a node whose settings are faulty; empty if they tell none."""
    data = without_password(str(node_config.get("data", "")))
    if name := node_config.get("name"):
        return str(name)
    return Path(data).absolute().name if data else ""
