"""Loading a class that a setting names as `module:Class` or `file.py:Class`, or by its file."""

from __future__ import annotations

import hashlib
import importlib
import importlib.util
import inspect
import os
import pkgutil
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from fedrec_flwr.errors import FedrecError

_local_classes: dict[str, type] = {}


def reference_to(kind: type) -> str:
    """`module:Class`. That of a class defined in a function holds in this process only."""
    reference = f"{kind.__module__}:{kind.__qualname__}"
    if "<locals>" in reference:
        _local_classes[reference] = kind
    return reference


def load_object(reference: str, setting: str) -> Any:
    """The named object. A module is also looked for in the working directory."""
    if reference in _local_classes:
        return _local_classes[reference]
    source, _, name = reference.rpartition(":")
    with _loading(f"{setting}={reference!r}"):
        return pkgutil.resolve_name(f"{_module_name(source)}:{name}")


def names_a_file(reference: str) -> bool:
    """Whether this is `file.py:Class`."""
    return reference.rpartition(":")[0].endswith(".py")


def anchored(reference: str) -> str:
    """The same reference in a form that holds in any working directory, if it names a file."""
    source, _, name = reference.rpartition(":")
    return (
        f"{Path(source).expanduser().absolute()}:{name}" if names_a_file(reference) else reference
    )


def dropped_in(package: ModuleType) -> dict[str, str]:
    """The modules of a package by their dashed names, and files in a checkout's copy of it."""
    names = [found.name for found in pkgutil.iter_modules(package.__path__)]
    # The installed package is another copy, unless the install is editable.
    sources = {path.stem: str(path) for path in Path(*package.__name__.split(".")).glob("*.py")}
    sources |= {name: f"{package.__name__}.{name}" for name in names}
    return {n.lower().replace("_", "-"): s for n, s in sources.items() if not n.startswith("_")}


def only_subclass(source: str, base: type, setting: str) -> Any:
    """The one concrete subclass of `base` that a module or a file defines."""
    with _loading(f"{setting}: {source}"):
        module = importlib.import_module(_module_name(source))
    found = {
        kind
        for _, kind in inspect.getmembers(module, inspect.isclass)
        if issubclass(kind, base) and kind.__module__ == module.__name__
    }
    if len(found) > 1:
        found = {kind for kind in found if not inspect.isabstract(kind)}
    if len(found) != 1:
        raise FedrecError(
            f"{setting}: {source} defines {len(found)} subclasses of {base.__name__}; name one as "
            f"{source}:Class."
        )
    return found.pop()


def describe_failure(error: BaseException) -> str:
    """An exception in a plug-in, with the line that raised it."""
    frames = traceback.extract_tb(error.__traceback__)
    frames[:] = [frame for frame in frames if "importlib" not in frame.filename]
    own = not frames or frames[-1].filename in (__file__, pkgutil.__file__)
    where = "" if own else f" ({frames[-1].filename}, line {frames[-1].lineno})"
    return f"{type(error).__name__}: {str(error).rstrip('.')}{where}"


@contextmanager
def _loading(asked: str) -> Iterator[None]:
    try:
        yield
    except FedrecError:
        raise
    except Exception as error:
        raise FedrecError(f"{asked} cannot be loaded: {describe_failure(error)}.") from error


def _module_name(source: str) -> str:
    """A name under which Python can now import a module or a file."""
    if source.endswith(".py"):
        return _import_file(Path(source).expanduser().resolve())
    package = source.partition(".")[0]
    if package not in sys.modules and importlib.util.find_spec(package) is None:
        _search_also(os.getcwd())
    return source


def _import_file(path: Path) -> str:
    """Under a name of its own: its stem may be that of another module."""
    name = f"fedrec_plugin_{hashlib.sha256(os.fsencode(path)).hexdigest()[:16]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        _search_also(str(path.parent))  # for the files beside it
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return name


def _search_also(folder: str) -> None:
    if folder not in sys.path:
        sys.path.append(folder)
    importlib.invalidate_caches()
