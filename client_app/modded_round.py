"""Local training inside Flower client mods, which see one client's ordinary train message.

They stand before the gate, so whatever they return is still bounded, noised and masked.
"""

from __future__ import annotations

import logging
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Context, Message, Metadata, MetricRecord, RecordDict

from client_app.store import ClientStore
from fedrec_flwr.config.mod_names import Mod, load_mod, split_mods
from fedrec_flwr.errors import FedrecError, Refusal
from fedrec_flwr.extras import GRADIENT_SHIFT, MEAN_GRADIENT, add_extras, extras_of
from fedrec_flwr.models.base import Model, Round, Trained
from fedrec_flwr.privacy.policy import Update, UploadPolicy
from fedrec_flwr.protocol import FIRST_NODE_ID, Request, from_record, to_record
from fedrec_flwr.protocol.params import TrainParams
from fedrec_flwr.storage import Arrays, unprefixed

_log = logging.getLogger("flwr.fedrec")


@dataclass
class _Shift:
    """Adds to each step's gradients, and keeps the mean of those that it was given."""

    shift: Arrays
    totals: Arrays = field(default_factory=dict)
    steps: Counter[str] = field(default_factory=Counter)

    def __call__(self, name: str, gradient: np.ndarray) -> np.ndarray:
        self.totals[name] = self.totals.get(name, 0) + gradient
        self.steps[name] += 1
        return gradient + self.shift[name] if name in self.shift else gradient

    def means(self, weights: Arrays) -> Arrays:
        return {
            name: self.totals.get(name, np.zeros_like(array)) / max(self.steps[name], 1)
            for name, array in weights.items()
        }


@dataclass
class _Handler:
    """What the innermost mod calls: a ClientApp's train function."""

    train: Callable[[Round], Trained]
    round_: Round
    rows: int
    private: Arrays
    failure: Exception | None = None  # the model's, not a mod's

    def __call__(self, message: Message, context: Context) -> Message:
        content, shift = message.content, None
        if GRADIENT_SHIFT in context.state:
            shift = _Shift(from_record(context.state.array_records[GRADIENT_SHIFT]))
            del context.state[GRADIENT_SHIFT]
        weights = from_record(content.array_records["arrays"])
        instructions = {
            k: v for record in content.config_records.values() for k, v in record.items()
        }
        round_ = replace(self.round_, weights=weights, instructions=instructions, correct=shift)
        try:
            trained = self.train(round_) if self.rows else Trained(weights, 0.0, round_.private)
        except Exception as error:
            self.failure = error
            raise
        self.private = trained.private
        if shift:
            context.state[MEAN_GRADIENT] = to_record(shift.means(weights))
        metrics = MetricRecord({"num-examples": self.rows, "train_loss": float(trained.loss)})
        arrays = to_record({name: trained.weights[name] for name in weights})
        return Message(RecordDict({"arrays": arrays, "metrics": metrics}), reply_to=message)


class ModdedRound:
    """One train request on one node."""

    def __init__(self, request: Request, model: Model, policy: UploadPolicy, run_id: int) -> None:
        if policy.bounds_users:
            raise Refusal("a mod could undo this model's bound on each user's part")
        self._request, self._model, self._policy, self._run_id = request, model, policy, run_id
        self._mods = [_loaded(name) for name in split_mods(model.config.mods)]
        settings = model.config.settings().items()
        self._run_config = {k: v for k, v in settings if isinstance(v, int | float | str)}

    def train(self, client: int, store: ClientStore, round_: Round) -> tuple[Update, Arrays]:
        """As `train_round`. The mods' state is that of the last round whose reply was used."""
        counted = TrainParams.of(self._request.question).counted_rounds.get(str(client), 0)
        if self._policy.noises and not counted:
            self._rehearse(client, round_)
        handler = _Handler(self._trained, round_, len(round_.data.fit.item), round_.private)
        if not handler.rows and not self._policy.masked:  # its reply would not be used
            return self._policy.sound_update(round_.weights, round_.weights, 0, 0.0), round_.private
        context = self._context(client, store.mod_state(counted))
        try:
            update = self._update(handler, context)
        except Exception:
            if handler.failure or not self._policy.noises:
                raise
            _log.exception("A mod failed. That could depend on the rows, so only noise is sent.")
            update = self._policy.sound_update(round_.weights, {}, 0, 0.0)
        if update.held_back:
            return update, round_.private
        store.keep_mod_state(round_.number, context.state)
        if self._policy.noises and update.extras:
            _log.warning("No noise covers what a mod added to the reply, so it stays here.")
            update = replace(update, extras={})
        return update, handler.private

    def _trained(self, round_: Round) -> Trained:
        trained = self._model.train(round_)
        if isinstance(round_.correct, _Shift) and trained.loss and not round_.correct.steps:
            raise Refusal("the strategy corrects gradients, which this model does not hand over")
        return trained

    def _rehearse(self, client: int, round_: Round) -> None:
        """Under noise, a refusal must not depend on the rows. So it comes from a made-up reply."""

        def pretend(round_: Round) -> Trained:
            return Trained({name: array + 1e-3 for name, array in round_.weights.items()}, 1.0)

        update = self._update(_Handler(pretend, round_, 1, {}), self._context(client, RecordDict()))
        if update.extras:
            name = next(iter(update.extras)).partition("/")[2]
            raise Refusal(f"a mod adds {name} to the reply, and the noise covers only the weights")

    def _context(self, client: int, state: RecordDict) -> Context:
        place: Any = {"partition-id": client, "num-partitions": self._model.config.clients}
        return Context(self._run_id, FIRST_NODE_ID + client, place, state, dict(self._run_config))

    def _message(self, round_: Round, node: int) -> Message:
        content = RecordDict(
            {"arrays": to_record(round_.weights), "config": ConfigRecord(dict(round_.instructions))}
        )
        for title in TrainParams.of(self._request.question).records:
            content[title] = ArrayRecord()
        add_extras(content, unprefixed("extra", self._request.question.arrays))
        now, name = time.time(), f"{round_.number}-{node}"
        ttl = max(self._request.roster.deadline - now, 1.0)
        metadata = Metadata(self._run_id, name, 1, node, "", str(round_.number), now, ttl, "train")
        return Message(content=content, metadata=metadata)  # type: ignore[call-overload]

    def _update(self, handler: _Handler, context: Context) -> Update:
        call: Callable[[Message, Context], Message] = handler
        for mod in reversed(self._mods):
            call = partial(_through, mod, call)
        reply = call(self._message(handler.round_, context.node_id), context)
        if reply.has_error():
            _log.error("A mod answered with an error: %s", reply.error.reason)
            raise Refusal("a mod answered with an error; its text stays in the client's own log")
        records: dict[str, Any] = dict(reply.content)
        weights = from_record(records.pop("arrays"))
        metrics = records["metrics"] = records["metrics"].copy()
        rows, loss = metrics.pop("num-examples"), metrics.pop("train_loss", 0.0)
        if rows != handler.rows and self._policy.masked and not self._policy.budget:
            raise Refusal("a mod changes num-examples, which needs secure-sum=false")
        start, extras = handler.round_.weights, extras_of(records)
        if any(np.shape(weights.get(name, [])) != array.shape for name, array in start.items()):
            raise Refusal("a mod changes the names or the shapes of the weights")
        update = self._policy.sound_update(start, weights, round(rows), loss)
        if update.held_back:  # under masks, every client's upload has the same arrays
            extras = {name: np.zeros_like(array) for name, array in extras.items()}
        return replace(update, extras=extras)


def _loaded(name: str) -> Mod:
    try:
        return load_mod(name)
    except FedrecError as error:
        _log.error("%s", error)
        raise Refusal(f"this node cannot load the mod {name}; install it as a module") from None


def _through(mod: Mod, call_next: Any, message: Message, context: Context) -> Message:
    return mod(message, context, call_next)  # type: ignore[no-any-return]
