"""What a model keeps on its clients between rounds, such as their users' embeddings.

With a file for each of many simulated clients, a round would spend most of its time on the disk.
So they share files, named by the round and by the range of the clients in them.
"""

from __future__ import annotations

import threading
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from safetensors import SafetensorError, safe_open

from client_app.node import Node
from fedrec_flwr.errors import Damaged
from fedrec_flwr.protocol import Request, Task
from fedrec_flwr.protocol.params import RoundParams, TrainParams
from fedrec_flwr.runs.folder import RunFolder
from fedrec_flwr.storage import Arrays, prefixed, write_arrays

_MOST_WITH_OWN_FILES = 64
_FILE_BYTES = 2**25


class _SharedFile(NamedTuple):
    number: int  # of the round
    path: Path
    content: Any  # open, so another node may delete the file
    names: dict[int, list[str]]  # of each client's arrays


class PrivateStates:
    """For one request. `save` must follow `keep` before the reply leaves."""

    def __init__(self, request: Request, node: Node) -> None:
        self._node, self._request, setting = node, request, request.setting
        self._after_round = 0
        if request.task in (Task.TRAIN, Task.VALIDATE, Task.FINISH):
            self._after_round = RoundParams.of(request.question).after_round
        self._folder: Path | None = None
        self._files: list[_SharedFile] = []
        self._unsaved: dict[int, Arrays] = {}
        self._unsaved_bytes, self._lock = 0, threading.Lock()
        if node.simulated and setting.config.clients > _MOST_WITH_OWN_FILES:
            self._folder = RunFolder(Path(setting.folder or "")).checkpoints / "private-states"
            self._files = _opened(self._folder, min(request.clients), max(request.clients))
        self._latest = self._latest_until(self._after_round)

    @property
    def _best_round(self) -> int:
        return TrainParams.of(self._request.question).best_round

    def _latest_until(self, last: int) -> dict[int, _SharedFile]:
        return {c: file for file in self._files if file.number <= last for c in file.names}

    def of(self, client: int) -> Arrays:
        """As it stood after the round that the request names."""
        if file := self._latest.get(client):
            return {n: file.content.get_tensor(f"{client}/{n}") for n in file.names[client]}
        return self._node.store(client).private(self._after_round)

    def keep(self, client: int, arrays: Arrays) -> None:
        """The state after the round that is being trained."""
        number = self._after_round + 1
        if self._folder is None:
            self._node.store(client).keep_private(number, arrays, self._best_round)
        elif arrays:
            with self._lock:
                self._unsaved[client] = arrays
                self._unsaved_bytes += sum(array.nbytes for array in arrays.values())
                if self._unsaved_bytes > _FILE_BYTES:
                    self._write()

    def save(self) -> None:
        """Write what is left. Of the earlier states, the last and the best may be needed again."""
        self._write()
        if self._request.task == Task.TRAIN:
            best = self._latest_until(self._best_round)
            needed = {file.path for file in (*self._latest.values(), *best.values())}
            for file in self._files:
                if file.number <= self._after_round and file.path not in needed:
                    file.path.unlink(missing_ok=True)

    def _write(self) -> None:
        if self._folder and (states := self._unsaved):
            name = f"{self._after_round + 1}-{time.time_ns()}-{min(states)}-{max(states)}"
            arrays = {n: a for c, own in states.items() for n, a in prefixed(str(c), own).items()}
            path = self._folder / f"{name}.safetensors"  # its checksum is verified on resuming
            write_arrays(path, arrays, private=True, run=self._node.setting.run)
            self._unsaved, self._unsaved_bytes = {}, 0


def _opened(folder: Path, first: int, last: int) -> list[_SharedFile]:
    """Those that may hold a client in this range, oldest first."""
    files = []
    paths = {tuple(map(int, path.stem.split("-"))): path for path in folder.glob("*.safetensors")}
    for (number, _, lowest, highest), path in sorted(paths.items()):
        if lowest <= last and first <= highest:
            with suppress(FileNotFoundError):  # another node has found it outdated
                files.append(_open(number, path))
    return files


def _open(number: int, path: Path) -> _SharedFile:
    try:
        content = safe_open(path, "np")
    except SafetensorError as error:
        raise Damaged(f"{path} is damaged ({error}).") from error
    names = defaultdict(list)
    for key in content.keys():  # noqa: SIM118
        client, _, name = key.partition("/")
        names[int(client)].append(name)
    return _SharedFile(number, path, content, dict(names))
