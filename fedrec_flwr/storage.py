"""Atomic files, and nested values with arrays in them stored as safetensors: no pickle."""

from __future__ import annotations

import json
import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from fedrec_flwr.errors import FedrecError

Arrays = dict[str, np.ndarray]
Value = TypeVar("Value")


@contextmanager
def replacing(path: Path, private: bool = False) -> Iterator[Path]:
    """Yield a file to write; it takes the place of `path` only once it is whole and on disk."""
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700 if private else 0o777)
        partial.touch(0o600 if private else 0o666)
        mode = partial.stat().st_mode
        yield partial
        partial.chmod(mode)  # safetensors replaces the file with one of its own mode
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    except (OSError, SafetensorError) as error:
        cause = getattr(error, "strerror", None) or error
        raise FedrecError(f"{path}: cannot be written ({cause}).") from error
    finally:
        if partial.exists():
            partial.unlink()


def write_bytes(path: Path, content: bytes, private: bool = False) -> None:
    """Write a file atomically."""
    with replacing(path, private) as partial:
        partial.write_bytes(content)


def write_json(path: Path, value: Any, private: bool = False) -> None:
    """Write indented JSON atomically."""
    write_bytes(path, json.dumps(value, indent=1, allow_nan=False).encode() + b"\n", private)


def read_json(path: Path) -> Any:
    """Read what `write_json` wrote."""
    with _reading(path):
        return json.loads(path.read_bytes())


def write_arrays(
    path: Path, arrays: Arrays, metadata: dict[str, str] | None = None, private: bool = False
) -> None:
    """Write named arrays atomically."""
    with replacing(path, private) as partial:
        save_file({k: np.asarray(v, order="C") for k, v in arrays.items()}, partial, metadata)


def read_arrays(path: Path) -> tuple[Arrays, dict[str, str]]:
    """Named arrays and their metadata."""
    with _reading(path), safe_open(path, "np") as file:
        return {name: file.get_tensor(name) for name in file.keys()}, file.metadata() or {}  # noqa: SIM118


def write_tree(path: Path, tree: Any, private: bool = False) -> None:
    """Write JSON values that may hold arrays at any depth."""
    arrays: Arrays = {}

    def set_aside(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray):
            raise TypeError(f"cannot store a {type(value).__name__}")
        arrays[name := str(len(arrays))] = value
        return {"$array": name}

    outline = json.dumps(tree, default=set_aside)
    write_arrays(path, arrays, {"tree": outline}, private)


def read_tree(path: Path) -> Any:
    """Read what `write_tree` wrote; `None` if there is no such file."""
    if not path.exists():
        return None
    arrays, metadata = read_arrays(path)
    with _reading(path):
        return json.loads(
            metadata["tree"], object_hook=lambda o: arrays[o["$array"]] if "$array" in o else o
        )


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FedrecError(f"{path}: cannot be read ({error.strerror or error}).") from error
    except (SafetensorError, ValueError, KeyError) as error:
        raise FedrecError(f"{path} is damaged ({error}).") from error


def prefixed(prefix: str, named: Mapping[str, Value]) -> dict[str, Value]:
    """The same values, named `prefix/name`."""
    return {f"{prefix}/{name}": value for name, value in named.items()}


def unprefixed(prefix: str, named: Mapping[str, Value]) -> dict[str, Value]:
    """Undo `prefixed`, and leave out all else."""
    start = f"{prefix}/"
    return {name[len(start) :]: value for name, value in named.items() if name.startswith(start)}
