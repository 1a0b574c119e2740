"""Atomic files with checksums, and nested values with arrays stored as safetensors: no pickle."""

from __future__ import annotations

import json
import os
import secrets
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from fedrec_flwr.errors import Damaged, FedrecError, Resumable

Arrays = dict[str, np.ndarray]
Value = TypeVar("Value")
_CHECKSUM = "checksum"  # the key in a JSON object, and in the metadata of arrays
_LABEL = "written-as"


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
        raise Resumable(f"{path}: cannot be written ({cause}).") from error
    finally:
        if partial.exists():
            partial.unlink()


def write_bytes(path: Path, content: bytes, private: bool = False) -> None:
    """Write a file atomically."""
    with replacing(path, private) as partial:
        partial.write_bytes(content)


def read_bytes(path: Path) -> bytes:
    """Read what `write_bytes` wrote. It has no place for a checksum; the caller keeps that."""
    with _reading(path):
        return path.read_bytes()


def checksum(*parts: bytes | np.ndarray) -> str:
    """It detects accidents, at several GB a second. Whoever can write a file can forge it."""
    total = 0
    for part in parts:
        total = zlib.crc32(part.data if isinstance(part, np.ndarray) else part, total)
    return f"crc32:{total:08x}"


def json_checksum(value: Any) -> str:
    """Of the value and not its text, so that line ends, indents and the keys' order are free."""
    as_read = json.loads(json.dumps(value))  # all keys are then text, and can be sorted
    return checksum(json.dumps(as_read, sort_keys=True).encode())


def arrays_checksum(arrays: Arrays, metadata: dict[str, str]) -> str:
    """Of names, types, shapes and values. The arrays are contiguous, and are not copied."""
    names = sorted(arrays)
    layout = [[name, arrays[name].dtype.name, arrays[name].shape] for name in names]
    head = json.dumps([layout, metadata], sort_keys=True).encode()
    return checksum(head, *(arrays[name] for name in names))


def write_json(path: Path, value: Any, private: bool = False) -> None:
    """Write indented JSON atomically. An object gains a key with its checksum."""
    if isinstance(value, dict):
        value = {key: item for key, item in value.items() if key != _CHECKSUM}
        value[_CHECKSUM] = json_checksum(value)
    write_bytes(path, json.dumps(value, indent=1, allow_nan=False).encode() + b"\n", private)


def read_json(path: Path, may_lack_checksum: Callable[[Any], bool] = lambda _: True) -> Any:
    """Read what `write_json` wrote. Lists have no checksum, and nor have the files of format 1."""
    with _reading(path):
        value = json.loads(path.read_bytes())
        if isinstance(value, dict) and _CHECKSUM in value:
            _verify(str(value.pop(_CHECKSUM)), json_checksum(value))
        elif not may_lack_checksum(value):
            _verify(None, "")
        return value


def read_object(path: Path, *keys: str) -> dict[str, Any]:
    """A JSON object that must have its checksum, and these keys."""
    value = read_json(path, may_lack_checksum=lambda _: False)
    if missing := [key for key in keys if key not in value]:
        raise Damaged(f"{path} is another kind of file: it has no {missing[0]!r}.")
    return value


def write_secret(path: Path, secret: bytes) -> None:
    """For its owner alone."""
    write_json(path, {"secret": secret.hex()}, private=True)


def read_secret(path: Path) -> bytes:
    """Read what `write_secret` wrote."""
    return bytes.fromhex(read_object(path, "secret")["secret"])


def write_arrays(
    path: Path,
    arrays: Arrays,
    metadata: dict[str, str] | None = None,
    private: bool = False,
    run: str = "",
) -> None:
    """Write named arrays atomically. With `run`, the file is good only in that run and place."""
    arrays = {k: np.asarray(v, v.dtype.newbyteorder("<"), order="C") for k, v in arrays.items()}
    metadata = (metadata or {}) | ({_LABEL: _label(run, path)} if run else {})
    with replacing(path, private) as partial:
        save_file(arrays, partial, metadata | {_CHECKSUM: arrays_checksum(arrays, metadata)})


def read_arrays(
    path: Path, run: str = "", may_lack_checksum: bool = False
) -> tuple[Arrays, dict[str, str]]:
    """Named arrays and their metadata."""
    with _reading(path), safe_open(path, "np") as file:
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        metadata = file.metadata() or {}
        if (stored := metadata.pop(_CHECKSUM, None)) or not may_lack_checksum:
            _verify(stored, arrays_checksum(arrays, metadata))
    if (label := metadata.pop(_LABEL, None)) and run and label != _label(run, path):
        raise Damaged(f"{path} belongs to another run or place: it was written as {label}.")
    return arrays, metadata


def stored_checksum(path: Path) -> str | None:
    """What a file of arrays states as its checksum. Only its header is read."""
    with _reading(path), safe_open(path, "np") as file:
        return (file.metadata() or {}).get(_CHECKSUM)


def _label(run: str, path: Path) -> str:
    return f"{run}/{path.parent.name}/{path.name}"


def _verify(stored: str | None, found: str) -> None:
    if stored != found:
        raise ValueError("its checksum does not match" if stored else "it has no checksum")


def write_tree(path: Path, tree: Any, private: bool = False, run: str = "") -> None:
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
    write_arrays(path, arrays, {"tree": outline}, private, run)


def read_tree(path: Path, run: str = "", may_lack_checksum: bool = False) -> Any:
    """Read what `write_tree` wrote; `None` if there is no such file."""
    if not path.exists():
        return None
    arrays, metadata = read_arrays(path, run, may_lack_checksum)
    with _reading(path):
        return json.loads(
            metadata["tree"], object_hook=lambda o: arrays[o["$array"]] if "$array" in o else o
        )


def read_required_tree(path: Path, run: str) -> Any:
    """`read_tree`, of a file that must be there."""
    if (tree := read_tree(path, run)) is None:
        raise Damaged(f"{path} is missing.")
    return tree


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise Damaged(f"{path} is missing.") from error
    except OSError as error:
        raise FedrecError(f"{path}: cannot be read ({error.strerror or error}).") from error
    # NumPy raises the last two for a type that it lacks.
    except (
        SafetensorError,
        ValueError,
        KeyError,
        RecursionError,
        TypeError,
        AttributeError,
    ) as error:
        raise Damaged(f"{path} is damaged ({error}).") from error


def prefixed(prefix: str, named: Mapping[str, Value]) -> dict[str, Value]:
    """The same values, named `prefix/name`."""
    return {f"{prefix}/{name}": value for name, value in named.items()}


def unprefixed(prefix: str, named: Mapping[str, Value]) -> dict[str, Value]:
    """Undo `prefixed`, and leave out all else."""
    start = f"{prefix}/"
    return {name[len(start) :]: value for name, value in named.items() if name.startswith(start)}
