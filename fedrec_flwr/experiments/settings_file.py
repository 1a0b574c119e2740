"""Settings as a flat TOML file, which both `fedrec train -c` and `flwr run . -c` read."""

from __future__ import annotations

import itertools
from pathlib import Path
from typing import Any

import tomli_w

from fedrec_flwr.config import RunConfig
from fedrec_flwr.data.reading.loading import resolve_source
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.system.plugins import anchored

_PATHS = ("data", "users-file", "items-file", "test-file")


def settings_toml(config: RunConfig) -> str:
    """What differs from the defaults. Flower takes no tables, and runs in another directory."""
    settings = config.model_dump(by_alias=True, exclude_defaults=True)
    settings = {"data": config.data, "model": config.model} | settings
    for key, value in settings.items():
        if key in _PATHS:
            settings[key] = resolve_source(value, Path())
        elif isinstance(value, dict):
            settings[key] = _inline(value)[1:-1]
        elif key in ("model", "strategy"):
            settings[key] = anchored(value)
    return tomli_w.dumps(settings)


def _inline(value: Any) -> str:
    """tomli-w spreads arrays and tables over several lines, which an inline table cannot hold."""
    if isinstance(value, dict):
        keys = (tomli_w.dumps({key: 0}).removesuffix(" = 0\n") for key in value)
        pairs = zip(keys, map(_inline, value.values()), strict=True)
        return "{" + ", ".join(map("=".join, pairs)) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_inline, value))}]"
    return tomli_w.dumps({"v": value}).removeprefix("v = ").removesuffix("\n")


def check_free(path: Path) -> None:
    """Refuse, before any work is done, a file that could not be written afterwards."""
    if path.suffix != ".toml":
        raise FedrecError(
            f"out={str(path)!r}: flwr run takes a settings file only if it ends in .toml."
        )
    if not _create(path, ""):
        raise FedrecError(f"{path} exists, and nothing is overwritten. Choose another with --out.")
    path.unlink()


def write_new(path: Path, text: str) -> Path:
    """Write to `path` or, if that has been taken since, to a numbered file beside it."""
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
    return next(free for free in itertools.chain([path], numbered) if _create(free, text))


def _create(path: Path, text: str) -> bool:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        if isinstance(error, FileExistsError) and path.parent.is_dir():
            return False
        raise FedrecError(f"{path}: cannot be written ({error.strerror}).") from error
    return True
