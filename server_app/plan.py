"""Everything that is settled and checked before the first exchange."""

from __future__ import annotations

import hashlib
import os
import secrets
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from flwr.serverapp.strategy import Strategy

from fedrec_flwr.config import RunConfig, parse
from fedrec_flwr.data.partitioned import PartitionedData, read_data
from fedrec_flwr.data.partitions import is_dealt
from fedrec_flwr.data.public import Public
from fedrec_flwr.data.reading.loading import is_public_folder, load_public, resolve_source
from fedrec_flwr.data.site_catalogue import public_of_sites
from fedrec_flwr.data.sites import find_sites, with_own_split
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.models.registry import build_model, refuse_unused, with_defaults
from fedrec_flwr.privacy.masks import FEWEST_CLIENTS
from fedrec_flwr.privacy.policy import UploadPolicy, upload_policy
from fedrec_flwr.protocol import OPEN_ON_RESUMING
from fedrec_flwr.runs.folder import RunFolder
from fedrec_flwr.runs.users import IN_MEMORY
from fedrec_flwr.summary import Summary
from fedrec_flwr.system.plugins import anchored, names_a_file
from server_app.strategy_choice import (
    build_strategy,
    is_robust,
    runs_on_sums,
    strategy_class,
    strategy_defaults,
)
from server_app.strategy_mods import with_mods
from server_app.strategy_settings import agreed, budget_settings, check_instance, training_settings


@dataclass(frozen=True)
class Plan:
    """A run that is ready to start. It has `partitioned` if this process holds the rows."""

    config: RunConfig
    policy: UploadPolicy
    strategy: Strategy
    public: Public
    partitioned: PartitionedData | None
    folder: RunFolder | None  # of the run that is resumed
    earlier: Summary  # its summary
    names: list[str]  # of the simulated clients; a deployment's tell their own
    in_memory: bool = False  # whether the rows came as a DataFrame
    serves: bool = True  # see `launch`

    @property
    def source(self) -> str:
        """What later runs on the same data have in common."""
        return IN_MEMORY if self.in_memory else self.config.data

    @property
    def rows_fingerprint(self) -> str:
        """Empty unless this process holds all rows."""
        return self.partitioned.dataset.fingerprint if self.partitioned else ""

    @property
    def simulated(self) -> bool:
        """Whether it is no deployment."""
        return bool(self.names)

    @property
    def robust(self) -> bool:
        """Whether plain sums are to be avoided. With propagation the model rests on them anyway."""
        return is_robust(type(self.strategy)) and not self.config.propagation_rounds

    @property
    def slack(self) -> int:
        """Limits are so many times the counts, since a client may exceed a robust estimate."""
        return self.config.clients if self.robust else 1

    @property
    def robust_in_rounds_alone(self) -> bool:
        """Whether a robust strategy combines the updates, and all else comes from plain sums."""
        return is_robust(type(self.strategy)) and not self.robust

    @property
    def fingerprint(self) -> str:
        """Of all the data that the server must read. Each site checks its own rows."""
        if self.partitioned and self.config.partition != "sites":
            return self.partitioned.dataset.fingerprint
        return hashlib.sha256(self.public.content() + os.fsencode("/".join(self.names))).hexdigest()

    def among(self, clients: int) -> Plan:
        """For the number of sites with which the run has begun."""
        if (config := self.config.changed(clients=clients)) == self.config:
            return self
        strategy = build_strategy(type(self.strategy), config)
        policy = replace(self.policy, clients=clients)
        return replace(self, config=config, policy=policy, strategy=strategy)

    def has_data(self, fingerprint: str) -> bool:
        """Whether the data is what a run recorded."""
        if self.partitioned and self.config.partition != "sites":
            return self.partitioned.dataset.matches(fingerprint)
        return fingerprint == self.fingerprint


def make_plan(
    config: RunConfig,
    strategy: Strategy | None = None,
    tables: dict[str, Any] | None = None,
    in_process: bool = True,
) -> Plan:
    """`strategy` and `tables` (DataFrames) stand in for what the configuration names.

    Unless the clients run `in_process`, no site's rows are read here.
    """
    folder, earlier = None, Summary()
    if config.resume:
        folder = RunFolder.at(config.resume)
        config, earlier = _resumed(config, folder)
    given = _given(config, strategy is not None, resumed=bool(earlier))
    asked = config
    kind = type(strategy) if strategy else strategy_class(config.strategy)
    if config.rounds != 0:  # otherwise no strategy is called
        config = config.filled(**strategy_defaults(kind))
    config = _agreed_with(strategy, kind, config, given)
    if not earlier:
        # A value that the strategy brought is not the user's, but its budget and rounds count.
        brought = {"server_momentum": asked.server_momentum, "clip": asked.clip}
        refuse_unused(config.changed(**brought))
    in_memory = bool(tables and "interactions" in tables)
    config = _absolute(with_defaults(config), in_memory)
    if is_dealt(config):
        _check_clients(config, kind)  # before a slow read
    partitioned, names = None, list[str]()
    if config.partition == "sites" and not in_process:
        names = list(folders := find_sites(config))
        public = public_of_sites(config, folders, apart=True)
        _check_declared(config, public)
        config = with_own_split(config, folders).changed(clients=len(names))
    elif config.partition != "sites" and not tables and is_public_folder(config.data):
        public = _public_of_deployment(config)
    else:
        partitioned = PartitionedData.of(read_data(config, **tables or {}), config)
        public, config = partitioned.dataset.public, config.changed(clients=partitioned.clients)
        names = partitioned.names
    _check_clients(config, kind)
    policy = upload_policy(config, build_model(config, public).bounds_users)
    strategy = strategy or build_strategy(kind, config)
    plan = Plan(config, policy, strategy, public, partitioned, folder, earlier, names, in_memory)
    if earlier.get("fingerprint") and not plan.has_data(earlier["fingerprint"]):
        raise FedrecError(f"resume: the data at {config.data} has changed since the run began.")
    return plan


def new_run_name(folder: RunFolder) -> str:
    """Unique among all runs that a node may ever see."""
    stem = "".join(c if c.isascii() and c.isalnum() else "-" for c in folder.path.name)
    return f"{stem[:60].strip('-') or 'run'}-{secrets.token_hex(4)}"


def _resumed(given: RunConfig, folder: RunFolder) -> tuple[RunConfig, Summary]:
    earlier = folder.read_summary()
    if earlier["status"] == "completed":
        raise FedrecError(f"resume: {folder.path} is complete; there is nothing to go on with.")
    if "run" not in earlier:
        raise FedrecError(f"resume: the run in {folder.path} was refused before it began.")
    if (with_source := folder.with_source(earlier)) is None:
        raise FedrecError(f"resume: {folder.lacks_private()} It holds the checkpoints.")
    earlier = with_source
    stored = with_defaults(parse(earlier["config"]))
    changes = _anchored(given).model_dump(include=given.model_fields_set - {"resume"})
    if changes.get("out") is None:
        changes.pop("out", None)
    if changes.get("mods") and (stored.mods or "").endswith(changes["mods"]):
        del changes["mods"]  # the strategy's own come before them
    # A setting that is left to the model agrees with the value that the model gave it.
    defaults = strategy_defaults(strategy_class(stored.strategy)) if stored.rounds else {}
    for name in sorted(changes.keys() - OPEN_ON_RESUMING):
        value = changes.pop(name)
        if value is None:
            value = getattr(with_defaults(stored.changed(**{name: None}).filled(**defaults)), name)
        if value != getattr(stored, name):
            key = name.replace("_", "-")
            raise FedrecError(
                f"{key} cannot change on resume: the run has {getattr(stored, name)!r}."
            )
    return stored.changed(**changes | {"resume": None}), earlier


def _given(config: RunConfig, instance: bool, resumed: bool) -> set[str]:
    """The settings that a strategy may not overrule."""
    if resumed:  # the checkpoint restores the strategy's other attributes
        return {"epsilon", "delta", "trust", "mechanism"}
    if not instance:  # experiments spell out every default, and strategy-options win over those
        return set(config.model_dump(exclude_defaults=True))
    return {n for n in config.model_fields_set if getattr(config, n) is not None or n == "epsilon"}


def _agreed_with(
    instance: Strategy | None, kind: type[Strategy], config: RunConfig, given: set[str]
) -> RunConfig:
    """The budget comes first, since a model's defaults depend on it."""

    def strategy() -> Strategy:
        return instance or build_strategy(kind, with_defaults(config))

    if instance:
        check_instance(instance, config, given)
    config = agreed(config, budget_settings(strategy()), given)
    filled, held = with_defaults(config), training_settings(strategy())
    config = agreed(config, {n: v for n, v in held.items() if v != getattr(filled, n)}, given)
    return with_mods(config, strategy())


def _absolute(config: RunConfig, in_memory: bool) -> RunConfig:
    """Clients under Ray, and `recommend` later, have other working directories."""
    paths = config.model_dump(include={"users_file", "items_file", "test_file"})
    if not in_memory:
        paths["data"] = config.data
    resolved = {key: resolve_source(path, Path()) for key, path in paths.items() if path}
    return _anchored(config).changed(**resolved)


def _anchored(config: RunConfig) -> RunConfig:
    if config.continue_from not in ("auto", "none"):
        config = config.changed(continue_from=RunFolder.at(config.continue_from).path)
    return config.changed(model=anchored(config.model), strategy=anchored(config.strategy))


def _public_of_deployment(config: RunConfig) -> Public:
    if names_a_file(config.model):
        raise FedrecError(
            f"model={config.model!r}: a node opens no path that the server names. Put the file "
            "into the app, or install it on each node, and name it as module:Class."
        )
    if config.dropout_rate:
        raise FedrecError("dropout-rate is for simulations; real clients fail by themselves.")
    if config.test_file:
        raise FedrecError(
            "test-file holds users' rows, which a server must not. Each site keeps a test file in "
            "its own folder; set split=test-file."
        )
    _check_declared(config, public := load_public(config.data))
    return public


def _check_declared(config: RunConfig, public: Public) -> None:
    if config.budget and (public.catalogue.derived or public.schema.derived):
        raise FedrecError(
            f"epsilon needs a public catalogue and schema, but the schema.toml in {config.data} "
            "marks them as derived from private rows."
        )


def _check_clients(config: RunConfig, kind: type[Strategy]) -> None:
    if config.masked and config.clients < FEWEST_CLIENTS:
        raise FedrecError(
            f"clients={config.clients}: of two clients, each could subtract its own upload from a "
            f"secure sum. Use {FEWEST_CLIENTS} or more, or set secure-sum=false."
        )
    if config.masked and config.rounds and not runs_on_sums(kind):
        raise FedrecError(
            f"strategy={config.strategy!r} needs each client's own update, which secure sum hides. "
            "Set secure-sum=false or, if their mean is all it uses, give it sums_only = True."
        )
    if (config.min_clients or 0) > config.clients and not config.whoever_is_online:
        raise FedrecError(
            f"min-clients={config.min_clients} is more than clients={config.clients}."
        )
