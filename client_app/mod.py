"""The client's half of `WeightedFedAvg(epsilon=...)`, for any Flower app."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from flwr.app import ConfigRecord, Context, Error, Message, MetricRecord, RecordDict

from fedrec_flwr.budget import SLACK
from fedrec_flwr.errors import Refusal
from fedrec_flwr.privacy.policy import PerClient
from fedrec_flwr.protocol import HANDLER_RAISED, from_record, to_record
from fedrec_flwr.round_budget import RECORD, RoundBudget
from fedrec_flwr.storage import Arrays

Handler = Callable[[Message, Context], Message]
_log = logging.getLogger("flwr.fedrec")


@dataclass(frozen=True)
class PrivacyBudgetMod:
    """Clips and noises each reply to a train message, and keeps the account of the run's budget.

    The handler's metrics stay on the client. `weight` stands in for its number of examples, so it
    must be public. With `max_epsilon`, the client refuses a larger epsilon or delta.
    """

    weight: float = 1.0
    max_epsilon: float | None = None
    max_delta: float = 1e-5

    def __call__(self, message: Message, context: Context, call_next: Handler) -> Message:
        if message.metadata.message_type.partition(".")[0] != "train":
            return call_next(message, context)
        try:
            terms = self._accepted(message)
            start = _only_arrays(message)  # before the handler can change them
            _charge(context, terms)
            trained = _only_arrays(call_next(message, context))
            content = {
                "arrays": to_record(_noised(start, trained, terms)),
                "metrics": MetricRecord({"num-examples": self.weight}),
                RECORD: terms.to_record(),
            }
            return Message(RecordDict(content), reply_to=message)  # type: ignore[arg-type]
        except Refusal as refusal:
            reason = str(refusal)
        except Exception as error:  # its text may quote the client's data
            _log.exception("Training failed.")
            reason = f"{type(error).__name__}; its text stays in the client's own log"
        return Message(Error(HANDLER_RAISED, reason), reply_to=message)

    def _accepted(self, message: Message) -> RoundBudget:
        if (terms := RoundBudget.of(message.content)) is None:
            raise Refusal("this client trains only under a budget; use WeightedFedAvg(epsilon=...)")
        budget = terms.budget
        if budget.trust != "local":
            raise Refusal("trust=shared needs a secure sum, which only a fedrec run has")
        delta = budget.delta if budget.mechanism == "gaussian" else 0.0
        limit = self.max_epsilon
        if limit is not None and (budget.epsilon > limit or delta > self.max_delta):
            raise Refusal(f"this client allows epsilon {limit:g} and delta {self.max_delta:g}")
        return terms


def _only_arrays(message: Message) -> Arrays:
    if message.has_error() or len(message.content.array_records) != 1:
        raise Refusal("a train message and the handler's reply must each hold one ArrayRecord")
    (record,) = message.content.array_records.values()
    return from_record(record)


def _charge(context: Context, terms: RoundBudget) -> None:
    """The account lies in the context's state, which Flower keeps for one node and one run."""
    budget = asdict(terms.budget)
    account: dict[str, Any] = dict(context.state.config_records.get(RECORD) or budget)
    spent = account.pop("spent", 0.0) + terms.share
    if account != budget:
        raise Refusal("this run began under another privacy budget")
    if spent > 1 + SLACK:
        raise Refusal("the privacy budget of this run does not cover that release")
    context.state[RECORD] = ConfigRecord(budget | {"spent": spent})


def _noised(start: Arrays, trained: Arrays, terms: RoundBudget) -> Arrays:
    """Arrays of integers, such as a count of batches, go back as they came."""
    if trained.keys() != start.keys():
        raise Refusal("the handler's reply has other array names than the message")
    policy = PerClient(clients=1, masked=False, whole_budget=terms.budget, clip=terms.clip)
    floats = {name: array for name, array in start.items() if array.dtype.kind == "f"}
    update = policy.sound_update(floats, {name: trained[name] for name in floats}, 1, 0.0)
    if update.held_back:
        _log.warning("Training gave NaN, diverged or changed a shape; only noise is sent.")
    form = policy.format(policy.update_expects(floats), terms.share, 1)
    vector = policy.noised(form.flatten(policy.write_update(update, None)), terms.share, 1)
    change = policy.read_update(form.unflatten(vector), 1, None).change
    return start | {name: np.asarray(w + change[name], w.dtype) for name, w in floats.items()}
