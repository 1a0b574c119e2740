"""The adapter: a module's shared tensors are FedAvg's weights, and its users' rows stay private.

A client keeps `user/NAME`, the users' rows of a tensor, and `client/NAME`, a private tensor's rest.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import nullcontext
from functools import cache, lru_cache
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import ConfigDict, Field
from torch import Tensor, nn

from fedrec_flwr.config import RunConfig
from fedrec_flwr.data.attributes.encoding import feature_names
from fedrec_flwr.data.histories import Histories
from fedrec_flwr.data.public import Public
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.models import base
from fedrec_flwr.models.base import Census, Model, Round, Scorer, Sums, Trained
from fedrec_flwr.models.descent import descend
from fedrec_flwr.models.module.anatomy import Anatomy, examine, made_up
from fedrec_flwr.models.module.inputs import OF_THE_GRAPH, Inputs, column_of
from fedrec_flwr.models.module.instance import starting_values
from fedrec_flwr.models.module.network import (
    Blueprint,
    Network,
    named_arguments,
    seeded,
    tensors_of,
)
from fedrec_flwr.models.module.scorer import ModuleScorer, sound_variances
from fedrec_flwr.models.networks.pair_sampling import Batch, Sampler
from fedrec_flwr.models.networks.shapes import Negatives
from fedrec_flwr.models.networks.user_rows import find, recall
from fedrec_flwr.models.training import Parameters, exclusively, pick_device
from fedrec_flwr.models.unused import OF_EMBEDDINGS, unused_by
from fedrec_flwr.privacy.coarse import coarse
from fedrec_flwr.storage import Arrays, prefixed, unprefixed
from fedrec_flwr.system.plugins import describe_failure

_FROM_SETTINGS = ("dimensions", "dropout")
_BATCH, _GRAPH_STEPS = 1024, 8


class ModuleModel(Model):
    """`model_of` makes a subclass for each module."""

    kind: ClassVar[Any]  # a subclass of `nn.Module`

    class Options(base.Options):
        model_config = ConfigDict(extra="allow")  # the constructor's

        negatives: Negatives = 4
        history_length: int = Field(50, ge=1, le=4096)

    def __init__(self, config: RunConfig, public: Public) -> None:
        super().__init__(config, public)
        taken, own = named_arguments(self.kind.__init__), self.Options.model_fields
        arguments = {name: getattr(config, name) for name in _FROM_SETTINGS if name in taken}
        arguments = {name: value for name, value in arguments.items() if value is not None}
        given = {name.replace("-", "_"): value for name, value in config.model_options.items()}
        arguments |= {name: v for name, v in given.items() if name in taken or name not in own}
        # What the module's author wrote holds, unless the run says otherwise.
        for name in own.keys() - given.keys():
            written = taken[name].default if name in taken else getattr(self.kind, name, None)
            given |= {name: written} if isinstance(written, int) else {}
        self.options = self.Options.model_validate(given)
        self.blueprint = Blueprint(self.kind, arguments)
        of_users = len(feature_names(public.schema.user_attributes))
        self._features = of_users, public.catalogue.features.shape[1]
        self.anatomy = _examined(
            self.kind, json.dumps(arguments), self._features, self.options.history_length
        )

    @classmethod
    def defaults(cls, config: RunConfig) -> dict[str, Any]:
        ours = {"rounds": 40, "local_epochs": 2, "learning_rate": 0.01, "patience": 6}
        ours |= {"server_momentum": 0.7} if config.clients > 1 else {}
        dimensions = named_arguments(cls.kind.__init__).get("dimensions")
        ours |= {"dimensions": 64} if dimensions and dimensions.default is dimensions.empty else {}
        written = {n.replace("-", "_"): v for n, v in getattr(cls.kind, "defaults", {}).items()}
        for name in written:
            if (
                name not in RunConfig.model_fields
                or RunConfig.model_fields[name].default is not None
            ):
                raise FedrecError(
                    f"{cls.kind.__name__}.defaults: {name!r} is not a setting that is left to the "
                    "model."
                )
        return ours | written

    @classmethod
    def unused_settings(cls, config: RunConfig) -> dict[str, str]:
        missing = [
            name for name in _FROM_SETTINGS if name not in named_arguments(cls.kind.__init__)
        ]
        unused = dict.fromkeys(missing, "its constructor takes no argument of that name")
        return unused_by(OF_EMBEDDINGS | {"dropout"}, config) | unused

    @property
    def floor_gap(self) -> str | None:
        return "a module's updates are not floored, though only common items get a learned row"

    def prepare(self, sums: Sums, census: Census | None) -> Arrays:
        """What FedAvg does not average must start alike on all clients too."""
        fixed = super().prepare(sums, census)
        initial = self._initial(fixed["items"])
        others = {n: array for n, array in initial.items() if not self.anatomy.is_shared(n)}
        counts = {"counts": coarse(census.counts[fixed["items"]])} if census else {}
        return fixed | counts | prefixed("module", others)

    def initial_weights(self, fixed: Arrays) -> Arrays:
        initial = self._initial(fixed["items"])
        return prefixed("module", {n: a for n, a in initial.items() if self.anatomy.is_shared(n)})

    def _initial(self, items: np.ndarray) -> Arrays:
        inputs = made_up(1, len(items), self._features, self.options.history_length)
        built = tensors_of(self.blueprint.build(inputs, self.config.seed).module)
        rests = self.anatomy.split(built, 1)[1]
        catalogue = len(self.public.catalogue)
        return rests | starting_values(self.kind, self.anatomy, rests, items, catalogue)

    def train(self, round_: Round) -> Trained:
        device, items = pick_device(self.config), round_.fixed["items"]
        rows, features = round_.data.fit.liked.on(items), self.public.catalogue.features[items]
        inputs = Inputs(rows, features, self.options.history_length, device)
        generator = round_.data.generator(round_.number)
        seed = int(generator.integers(2**63))
        with seeded(seed) if device.type != "cpu" else nullcontext():
            network = self.blueprint.build(inputs, seed)
            state = self._state(round_, network)
            with exclusively(device):
                network.to(device).train()
                return self._train(round_, network, state, generator)

    def _state(self, round_: Round, network: Network) -> Arrays:
        """This client's tensors as the round begins, by the names under which they are kept."""
        keys = network.inputs.rows.keys
        rows, rests = self.anatomy.split(tensors_of(network.module), len(keys))
        state = {
            n: recall(table, n, keys, round_.private) for n, table in prefixed("user", rows).items()
        }
        rests |= unprefixed("module", round_.fixed | round_.weights) | unprefixed(
            "client", round_.private
        )
        for name, rest in sound_variances(rests).items():
            state[f"{'client' if name in self.anatomy.private else 'module'}/{name}"] = rest
        return state

    def _train(
        self, round_: Round, network: Network, state: Arrays, generator: np.random.Generator
    ) -> Trained:
        anatomy, inputs = self.anatomy, network.inputs
        learned = [name for name in state if name.partition("/")[2] in anatomy.trained]
        others = {
            name: torch.tensor(array, device=inputs.device)
            for name, array in state.items()
            if name not in learned
        }

        def losses(parameters: Parameters) -> Iterator[Tensor]:
            for batch in self._batches(inputs.rows, generator):
                parts = parameters | others
                rests = unprefixed("module", parts) | unprefixed("client", parts)
                tensors = anatomy.join(unprefixed("user", parts), rests)
                # Meanwhile other clients can go on with their backward passes.
                with seeded(int(generator.integers(2**63))) if anatomy.draws else nullcontext():
                    loss = network.using(tensors, network.loss, batch.row, batch.items)
                yield loss
                changed = {name: tensors[name] for name in anatomy.changing}
                rows, rests_now = anatomy.split(changed, len(inputs.rows))
                for name in others:
                    side, _, tensor = name.partition("/")
                    if tensor in changed:
                        now = rows if side == "user" else rests_now
                        others[name] = torch.tensor(now[tensor], device=inputs.device)

        own = {name: state[name] for name in learned if name not in round_.weights}
        trained = descend(self.config, round_, losses, own, betas=(0.9, 0.999))
        buffers = {name: tensor.cpu().numpy() for name, tensor in others.items()}
        weights = {name: buffers.get(name, array) for name, array in trained.weights.items()}
        private = trained.private | {
            n: a for n, a in buffers.items() if not n.startswith("module/")
        }
        private |= {"keys": inputs.rows.keys} if anatomy.user_axis else {}
        return Trained(weights, trained.loss, private)

    def _batches(self, rows: Histories, generator: np.random.Generator) -> Iterator[Batch]:
        """Each epoch has every row once: alone, or in a window that ends at a row of the batch."""
        assert self.config.local_epochs is not None
        size, sampler = self.config.batch_size or _BATCH, Sampler(rows)
        if self.blueprint.reads_any(OF_THE_GRAPH) and not self.config.batch_size:
            size = max(size, -(-len(rows.item) // _GRAPH_STEPS))  # each passes over all of it
        length = self.options.history_length if self.anatomy.sequential else 1
        ends = np.flatnonzero(rows.age % length == 0)
        for _ in range(self.config.local_epochs):
            yield from sampler.epoch(-(-size // length), self.options.negatives, generator, ends)

    def settle(self, arrays: Arrays, private: Arrays, users: Histories) -> Arrays:
        """The private tensors, and the graph in which this client's users are scored."""
        settled = prefixed("client", unprefixed("client", private))
        rows = users.liked.on(arrays["items"])
        graph = self.blueprint.reads_any(OF_THE_GRAPH)
        if not (graph or self.anatomy.user_axis):
            return settled
        kept = rows.sizes > 0  # no row has moved the others from their random start
        if self.anatomy.user_axis:
            places, found = find(users.keys, private)
            tables = prefixed("user", unprefixed("user", private))
            settled |= {name: table[places[kept[found]]] for name, table in tables.items()}
            kept &= found
        if not kept.any():
            return prefixed("client", unprefixed("client", private))
        settled |= {"keys": users.keys[kept], "sizes": users.sizes[kept]}
        if graph:
            rows = rows.of_users(np.flatnonzero(kept))
            edges = {"starts": rows.starts, "item": arrays["items"][rows.item]}
            edges |= {name: column_of(rows, name) for name in self.blueprint.columns}
            settled |= prefixed("graph", edges | {"features": rows.features})
        return settled

    def scorer(self, arrays: Arrays) -> Scorer:
        return ModuleScorer(
            self.blueprint,
            self.anatomy,
            self.config,
            self.options.history_length,
            self.public.catalogue.features,
            arrays,
        )


@cache
def model_of(kind: type[nn.Module]) -> type[ModuleModel]:
    """The model that trains this module."""
    return type(kind.__name__, (ModuleModel,), {"kind": kind})


@lru_cache(16)
def _examined(kind: Any, arguments: str, features: tuple[int, int], history_length: int) -> Anatomy:
    try:
        return examine(Blueprint(kind, json.loads(arguments)), features, history_length)
    except FedrecError:
        raise
    except Exception as error:
        raise FedrecError(
            f"{kind.__name__} fails on a few made-up rows: {describe_failure(error)}."
        ) from error
