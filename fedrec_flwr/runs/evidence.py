"""What clients find out for the gate during a test. It stays on their disk, and is never sent."""

from __future__ import annotations

import json
import secrets
import threading
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedrec_flwr.data.export import Export, Exports
from fedrec_flwr.errors import Resumable
from fedrec_flwr.runs.folder import RunFolder


@dataclass(frozen=True)
class PairedScores:
    """Sums over the users on whom a run and its predecessor were both scored."""

    users: int = 0
    ours: float = 0.0  # NDCG@20
    theirs: float = 0.0
    squares: float = 0.0  # of each user's difference

    @classmethod
    def of(cls, ours: np.ndarray, theirs: np.ndarray) -> PairedScores:
        """From each user's NDCG@20."""
        squares = (ours - theirs) ** 2
        return cls(len(ours), float(ours.sum()), float(theirs.sum()), float(squares.sum()))

    def __add__(self, other: PairedScores) -> PairedScores:
        return PairedScores(
            *(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True))
        )


class Evidence:
    """Each writer has one file with a line a client, since a simulation may have thousands."""

    def __init__(self, run: RunFolder) -> None:
        self._folder = run.checkpoints / "evidence"
        self._file, self._writing = self._folder / secrets.token_hex(8), threading.Lock()

    def add_scores(self, client: int, predecessor: str, paired: PairedScores) -> None:
        """`predecessor` is the name that its summary gives."""
        self._add({"client": client, "predecessor": predecessor, "duel": vars(paired)})

    def add_export(self, site: str, export: Export) -> None:
        """The name is empty in a deployment."""
        self._add({"site": site, "export": vars(export)})

    def scores_against(self, predecessor: str) -> PairedScores:
        """Over all clients. One that was tested twice counts once."""
        lines = (line for line in self._lines() if line.get("predecessor") == predecessor)
        by_client = {line["client"]: PairedScores(**line["duel"]) for line in lines}
        return sum((by_client[client] for client in sorted(by_client)), PairedScores())

    def exports(self) -> Exports:
        """Of the sites that added theirs."""
        return {line["site"]: Export(**line["export"]) for line in self._lines() if "site" in line}

    def _add(self, line: dict[str, Any]) -> None:
        try:
            self._folder.parent.parent.mkdir(0o700, parents=True, exist_ok=True)
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            with self._writing, self._file.open("a") as file:
                print(json.dumps(line), file=file)
        except OSError as error:
            raise Resumable(f"{self._file}: cannot be written ({error.strerror}).") from error

    def _lines(self) -> list[dict[str, Any]]:
        lines = []
        for file in sorted(self._folder.glob("*")):
            for text in file.read_bytes().splitlines():
                with suppress(ValueError):  # cut off by a kill; the resumed run wrote it again
                    lines.append(json.loads(text))
        return lines
