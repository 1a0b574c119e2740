"""The Ray runtime: Flower's own simulation engine, started from this process."""

from __future__ import annotations

import logging
import signal
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from flwr.app import Context, Message
from flwr.serverapp import Grid, ServerApp

from fedrec_flwr.config import RunConfig
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.offline import joins_cluster, private_ray
from fedrec_flwr.parallel import cores
from server_app.exchange.grid import SimpleGrid
from server_app.flower_internals import run_simulation

_CLIENT_APP = "client_app.app:app"  # as in pyproject.toml; each actor imports it
_CLUSTER_NODES = 64  # Flower's, on a cluster whose size is not known before Ray starts


class _StoppableGrid(SimpleGrid):
    """The server runs in a thread, which Ctrl-C and a failure of the engine would not reach."""

    def __init__(self) -> None:
        super().__init__()
        self.grid: Grid
        self.stop: BaseException | None = None

    def _live(self) -> Grid:
        if self.stop:
            raise self.stop
        return self.grid

    def get_node_ids(self) -> Iterable[int]:
        return self._live().get_node_ids()

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        return self._live().push_messages(messages)

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        replies = self._live().pull_messages(message_ids)
        self._live()  # actors that are being shut down answer with errors, which are no faults
        return replies

    @contextmanager
    def stopped_by_ctrl_c(self) -> Iterator[None]:
        """The server must hear of it before Flower ends the actors."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return

        def interrupt(*_: object) -> None:
            self.stop = KeyboardInterrupt()
            raise KeyboardInterrupt

        handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
        signal.signal(signal.SIGINT, interrupt)
        try:
            yield
        finally:
            for number, handler in handlers.items():  # Ray leaves its own for SIGTERM behind
                signal.signal(number, handler)


def run_on_ray(config: RunConfig, serve: Callable[[Grid], Any]) -> None:
    """Call `serve` with a Grid of simulated nodes, and raise what it raises."""
    app, stoppable = ServerApp(), _StoppableGrid()
    began, ended, failures = threading.Event(), threading.Event(), list[BaseException]()

    @app.main()
    def main(grid: Grid, context: Context) -> None:
        stoppable.grid = grid
        began.set()
        try:
            serve(stoppable)
        except BaseException as error:
            failures.append(error)
        finally:
            ended.set()

    nodes = min(config.clients, _CLUSTER_NODES if joins_cluster() else cores())
    resources = {"num_cpus": 1, "num_gpus": _gpu_share(config, nodes)}
    init: dict[str, Any] = {"logging_level": logging.ERROR}
    if not joins_cluster():
        init |= {"num_cpus": cores(), "include_dashboard": False}
        resources["num_cpus"] = cores() // nodes
    try:
        with private_ray(), stoppable.stopped_by_ctrl_c(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Tip: In future versions of Ray", FutureWarning)
            backend = {"client_resources": resources, "init_args": init}
            run_simulation(nodes, app, _CLIENT_APP, backend)
        stoppable.stop = FedrecError("Flower's simulation engine stopped before the run's end.")
    except (KeyboardInterrupt, SystemExit):  # Ray turns SIGTERM into the latter
        stoppable.stop = KeyboardInterrupt()
    except Exception as error:
        stoppable.stop = stoppable.stop or FedrecError(f"Ray failed: {error.__cause__ or error}")
    if not ended.wait(60 if began.is_set() else 0):
        raise stoppable.stop
    if failures:
        raise failures[0]


def _gpu_share(config: RunConfig, nodes: int) -> float:
    """Ray hides the GPUs from an actor that asks for none."""
    if config.device == "cpu" or not config.rounds:
        return 0.0
    import torch

    gpus = torch.cuda.device_count()
    return 1 / -(-nodes // gpus) if gpus else 0.0
