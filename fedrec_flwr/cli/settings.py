"""Command-line options made from the run configuration, so that each setting is declared once."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import typer

from fedrec_flwr.config import KEYS, RunConfig, read_toml
from fedrec_flwr.config.read_options import ReadOptions

Command = Callable[..., None]
READING = tuple(ReadOptions.model_fields)
# The first setting of each part of the help.
_PANELS = {
    READING[0]: "Reading the data",
    "data": "Run",
    "epsilon": "Privacy",
    "min_rating": "Evaluation",
    "dimensions": "Training",
}


def with_settings(
    only: Collection[str] | None = None, without: Collection[str] = ()
) -> Callable[[Command], Command]:
    """Replace a command's `settings` parameter by `--config FILE` and one option a setting."""
    names = [n for n in RunConfig.model_fields if (only is None or n in only) and n not in without]
    names = [name for name in names if name.replace("_", "-") in KEYS]
    names.sort(key=lambda name: name in READING)

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(config: Path | None, **arguments: Any) -> None:
            given = {name: arguments.pop(name) for name in names}
            typed = {n.replace("_", "-"): value for n, value in given.items() if value is not None}
            stored = read_toml(config) if config else {}
            command(
                settings={k.replace("_", "-"): v for k, v in stored.items()} | typed, **arguments
            )

        own = inspect.signature(command, eval_str=True).parameters
        toml = typer.Option("--config", "-c", help="A TOML file of settings; options win over it.")
        parameters = [parameter for name, parameter in own.items() if name != "settings"]
        parameters += [_parameter("config", Annotated[Path | None, toml])]
        parameters += [_parameter(name, Annotated[str | None, _option(name)]) for name in names]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate


def _parameter(name: str, annotation: Any) -> inspect.Parameter:
    kind = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, kind, default=None, annotation=annotation)


def _option(name: str) -> Any:
    field, order = RunConfig.model_fields[name], list(RunConfig.model_fields)
    panel = next(_PANELS[n] for n in reversed(order[: order.index(name) + 1]) if n in _PANELS)
    kinds = (field.annotation, *get_args(field.annotation))
    choices = [value for kind in kinds if get_origin(kind) is Literal for value in get_args(kind)]
    text = field.description or ""
    if not all(choice in text for choice in choices):
        text += f" One of {', '.join(choices)}."
    placeholders = {bool: "true|false", int: "N", float: "X"}
    return typer.Option(
        f"--{name.replace('_', '-')}",
        help=text,
        metavar=next((placeholders[kind] for kind in kinds if kind in placeholders), "TEXT"),
        show_default=field.default not in (None, {}) and str(field.default).lower(),
        rich_help_panel=panel,
    )
