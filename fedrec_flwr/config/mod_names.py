"""The names under which Flower client mods stand in the setting `mods`."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from fedrec_flwr.errors import FedrecError
from fedrec_flwr.system.plugins import load_object

Mod = Callable[..., Any]
_BUILT_IN = {
    "fixedclipping_mod": "flwr.clientapp.mod",
    "adaptiveclipping_mod": "flwr.clientapp.mod",
    "arrays_size_mod": "flwr.clientapp.mod",
    "message_size_mod": "flwr.clientapp.mod",
    "scaffold_mod": "strategies.scaffold",
}
_WITHIN_THE_FLOOR = {"arrays_size_mod", "message_size_mod"}  # they only log
_GIVEN = "<given>:"  # no module has this name
_given: dict[str, Mod] = {}


def split_mods(setting: str | None) -> list[str]:
    """The names in a value of `mods`, outermost first."""
    return [name.strip() for name in (setting or "").split(",") if name.strip()]


def load_mod(name: str) -> Mod:
    """By its short name, `module:name` or `file.py:name`."""
    if name.startswith(_GIVEN):
        if name not in _given:
            raise FedrecError(
                f"mods: {name} is an object of the Python process that passed it to train(). Pass "
                "it again. For Ray, put it into a module and name it as module:name."
            )
        return _given[name]
    if ":" not in name and name not in _BUILT_IN:
        raise FedrecError(
            f"mods={name!r}: choose {', '.join(_BUILT_IN)} or module:name. A mod with arguments, "
            "such as LocalDpMod, is built in a module of yours."
        )
    mod = load_object(name if ":" in name else f"{_BUILT_IN[name]}:{name}", "mods")
    if isinstance(mod, type) or not callable(mod):
        raise FedrecError(f"mods={name!r} is neither a function nor a callable instance.")
    return mod  # type: ignore[no-any-return]


def name_of(mod: str | Mod) -> str | None:
    """A name that `load_mod` takes; `None` unless it is a function at the top of its module."""
    if isinstance(mod, str):
        return mod
    module, name = sys.modules.get(getattr(mod, "__module__", "")), getattr(mod, "__name__", "")
    if module is None or getattr(module, name, None) is not mod:
        return None
    if name in _BUILT_IN and load_mod(name) is mod:
        return name
    from_file = module.__name__.startswith("fedrec_plugin_")
    return f"{module.__file__ if from_file else module.__name__}:{name}"


@contextmanager
def mods_setting(mods: str | Mod | Sequence[str | Mod] | None) -> Iterator[str | None]:
    """The value of `mods` for names and callables. Any other object has its name only in here."""
    names, lent = [], []
    several: Any = mods if isinstance(mods, list | tuple) else [mods] if mods else []
    try:
        for mod in several:
            if (name := name_of(mod)) is None:
                if not callable(mod):
                    raise FedrecError(f"mods: {mod!r} is neither a name nor callable.")
                stem = _GIVEN + getattr(mod, "__name__", type(mod).__name__)
                numbered = (f"{stem}-{number}" for number in itertools.count(1))
                name = next(n for n in numbered if n not in _given)
                _given[name] = mod
                lent.append(name)
            names.append(name)
        yield ", ".join(names) or None
    finally:
        for name in lent:
            del _given[name]


def mods_floor_gap(setting: str | None) -> str | None:
    """Why these mods may open more than the floor allows."""
    others = [name for name in split_mods(setting) if name not in _WITHIN_THE_FLOOR]
    names = ", ".join(name.rpartition(":")[2] for name in others)
    return f"it does not cover what {names} makes the clients send" if others else None
