"""How a run tells people what it is doing: not at all, in log lines, or with a bar."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from typing import Any


class Progress:
    """Says nothing. `on_round` gets each round's number and figures, once they are complete."""

    on_round: Callable[[int, dict[str, float]], object] | None = None

    def record(self, entry: dict[str, Any]) -> None:
        """A round's entry of the history, which will not change any more."""
        figures = {name: value for name, value in _numbers(entry) if name != "round"}
        if self.on_round and figures:
            self.on_round(entry["round"], figures)

    def say(self, text: str) -> None:
        """Something that should stay on the screen."""

    def step(self, name: str) -> None:
        """An exchange outside the rounds begins."""

    def round(self, history: list[dict[str, Any]], rounds: int) -> None:
        """A FedAvg round has ended."""

    def close(self) -> None:
        """The run is over."""


def _numbers(entry: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    """Named like the columns of a run's `history`."""
    for name, value in entry.items():
        if isinstance(value, dict):
            yield from _numbers(value, f"{prefix}{name}.")
        elif isinstance(value, int | float):
            yield prefix + name, value


def round_text(history: list[dict[str, Any]], rounds: int) -> str:
    """The last round in a line."""
    parts = [f"round {history[-1]['round']} of at most {rounds}"]
    if "discarded" in history[-1]:
        parts.append("lost")
    if (loss := history[-1].get("loss")) is not None:
        parts.append(f"loss {loss:.4f}")
    # A round's weights are validated in the next round's exchange.
    if last := next((entry for entry in reversed(history) if "validation" in entry), None):
        when = f"after round {last['round']}" if last["round"] else "before training"
        parts.append(f"validation NDCG@20 {when}: {last['validation']['ndcg@20']:.4f}")
    return ", ".join(parts)


class LoggedProgress(Progress):
    """Lines in Flower's log, which `flwr run --stream` shows."""

    def say(self, text: str) -> None:
        for line in text.splitlines():
            logging.getLogger("flwr").info("%s", line)

    def step(self, name: str) -> None:
        self.say(name)

    def round(self, history: list[dict[str, Any]], rounds: int) -> None:
        self.say(round_text(history, rounds))


class ProgressBar(Progress):
    """A bar on standard error; plain lines where that is not a terminal."""

    def __init__(self) -> None:
        from rich import progress
        from rich.console import Console

        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        self._bar = progress.Progress(
            progress.BarColumn(24),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.description}", markup=False),
            console=self._console,
            transient=True,
            redirect_stdout=False,
            disable=not self._console.is_terminal,
        )
        self._task = self._bar.add_task("reading the data", total=None)
        self._bar.start()

    def say(self, text: str) -> None:
        self._console.print(text, soft_wrap=True)

    def step(self, name: str) -> None:
        self._bar.update(self._task, description=name)

    def round(self, history: list[dict[str, Any]], rounds: int) -> None:
        text = round_text(history, rounds)
        self._bar.update(self._task, description=text, completed=len(history) - 1, total=rounds + 1)
        if self._bar.disable:
            self.say(text)

    def close(self) -> None:
        if not self._bar.disable:
            self._bar.stop()
