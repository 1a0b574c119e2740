"""A strategy's attributes in a form that a checkpoint can hold, so that any strategy resumes."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np
from flwr.app import ArrayRecord
from flwr.serverapp.strategy import Strategy

from fedrec_flwr.protocol import from_record, to_record

_COLLECTIONS = {kind.__name__: kind for kind in (list, tuple, set)}


def capture(strategy: Strategy) -> dict[str, Any]:
    """Numbers, text, arrays and collections of them. Anything else is left to the constructor."""
    state: dict[str, Any] = {}
    for name, value in vars(strategy).items():
        try:
            state[name] = (
                ["inner", capture(value)] if isinstance(value, Strategy) else _plain(value)
            )
        except TypeError:
            continue
    return state


def restore(strategy: Strategy, state: dict[str, Any]) -> None:
    """Undo `capture` on a newly built strategy."""
    for name, (kind, value) in state.items():
        if kind == "inner":
            restore(getattr(strategy, name), value)
        else:
            setattr(strategy, name, _rebuilt(kind, value))


def _plain(value: Any) -> list[Any]:
    if value is None or isinstance(value, bool | int | float | str | np.number | np.ndarray):
        return ["value", value]
    if isinstance(value, ArrayRecord):
        return ["record", from_record(value)]
    if isinstance(value, dict):
        return ["dict", [[_plain(key), _plain(item)] for key, item in value.items()]]
    if type(value) in _COLLECTIONS.values():
        return [type(value).__name__, [_plain(item) for item in value]]
    if isinstance(value, np.random.Generator):
        return ["generator", value.bit_generator.state]
    if "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor):
        return ["tensor", value.detach().cpu().numpy()]
    raise TypeError(type(value).__name__)


def _rebuilt(kind: str, value: Any) -> Any:
    if kind == "record":
        return to_record(value)
    if kind == "dict":
        return {_rebuilt(*key): _rebuilt(*item) for key, item in value}
    if kind in _COLLECTIONS:
        return _COLLECTIONS[kind](_rebuilt(*item) for item in value)
    if kind == "generator":
        source = getattr(np.random, value["bit_generator"])()
        source.state = value
        return np.random.Generator(source)
    if kind == "tensor":
        import torch

        return torch.from_numpy(value)
    return value
