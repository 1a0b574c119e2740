"""A strategy's attributes in a form that a checkpoint can hold, so that any strategy resumes."""

from __future__ import annotations

import random
import sys
from collections import deque
from inspect import isroutine
from logging import Logger
from pathlib import PurePath
from typing import Any

import numpy as np
from flwr.app import ArrayRecord
from flwr.serverapp.strategy import Strategy

from fedrec_flwr.budget import Budget
from fedrec_flwr.protocol import from_record, to_record

_COLLECTIONS = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}


def capture(strategy: Strategy) -> dict[str, Any]:
    """Numbers, text, arrays, generators and collections of them; the rest is marked as lost."""
    state: dict[str, Any] = {}
    for name, value in vars(strategy).items():
        try:
            state[name] = (
                ["inner", capture(value)] if isinstance(value, Strategy) else _plain(value)
            )
        except TypeError:
            if not (isroutine(value) or isinstance(value, type | Budget | Logger | PurePath)):
                state[name] = ["lost", None]
    return state


def restore(strategy: Strategy, state: dict[str, Any]) -> list[str]:
    """Undo `capture` on a newly built strategy, and name the attributes that it could not hold."""
    lost = []
    for name, (kind, value) in state.items():
        if kind == "lost":
            lost.append(name)
        elif kind == "inner":
            lost += restore(getattr(strategy, name), value)
        elif kind == "dict" and isinstance(fresh := getattr(strategy, name, None), dict):
            fresh.clear()  # refilled, so that a defaultdict or a Counter stays one
            for key, item in _rebuilt(kind, value).items():
                fresh[key] = item
        else:
            setattr(strategy, name, _rebuilt(kind, value))
    return lost


def _plain(value: Any) -> list[Any]:
    if value is None or type(value) in (bool, int, float, str):
        return ["value", value]
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        return ["scalar" if isinstance(value, np.generic) else "value", np.asarray(value)]
    if isinstance(value, ArrayRecord):
        return ["record", from_record(value)]
    if isinstance(value, dict):
        return ["dict", [[_plain(key), _plain(item)] for key, item in value.items()]]
    if type(value) in _COLLECTIONS.values():
        return [type(value).__name__, [_plain(item) for item in value]]
    if isinstance(value, deque):
        return ["deque", [_plain(list(value)), value.maxlen]]
    if isinstance(value, np.random.Generator):
        return ["generator", value.bit_generator.state]
    if type(value) is random.Random:
        return ["random", _plain(value.getstate())]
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
    if kind == "scalar":
        return value[()]
    if kind == "deque":
        return deque(_rebuilt(*value[0]), value[1])
    if kind == "random":
        (generator := random.Random()).setstate(_rebuilt(*value))
        return generator
    if kind == "generator":
        source = getattr(np.random, value["bit_generator"])()
        source.state = value
        return np.random.Generator(source)
    if kind == "tensor":
        import torch

        return torch.from_numpy(value)
    return value
