"""The Ray runtime: Flower's own simulation engine, started from this process."""

from __future__ import annotations

import importlib.util
import logging
import math
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from flwr.app import Context, Message
from flwr.serverapp import Grid, ServerApp

from fedrec_flwr.config import RunConfig
from fedrec_flwr.errors import FedrecError, Resumable
from fedrec_flwr.system.offline import joins_cluster, private_ray
from fedrec_flwr.system.parallel import cores
from server_app.exchange.grid import SimpleGrid
from server_app.flower_internals import run_simulation

_CLIENT_APP = "client_app.app:app"  # as in pyproject.toml; each actor imports it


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
            # Once Flower's threads use Ray, to shut it down under them could hang this process.
            # So the server stops, and then Flower does, unless the user insists.
            at_once = self.stop is not None or not _ray_is_up()
            self.stop = KeyboardInterrupt()
            if at_once:
                raise KeyboardInterrupt

        handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
        signal.signal(signal.SIGINT, interrupt)
        try:
            yield
        finally:
            for number, handler in handlers.items():  # Ray leaves its own for SIGTERM behind
                signal.signal(number, handler)


def require_ray() -> None:
    """Flower would log that it is missing, and exit."""
    if importlib.util.find_spec("ray") is None:
        exists = sys.version_info < ((3, 13) if sys.platform == "win32" else (3, 15))
        remedy = 'pip install "flwr[simulation]"' if exists else "use Python 3.12"
        raise FedrecError(
            f"runtime='ray' needs Ray, which is not installed. To get it, {remedy}. The default "
            "runtime needs no Ray."
        )


def check_device(config: RunConfig) -> None:
    """Ray shows a worker only the GPU that it has given it, which torch then calls `cuda:0`."""
    _, _, number = config.device.partition(":")
    if number and int(number) and config.rounds != 0:
        raise FedrecError(
            f"device={config.device} cannot work under Ray, which deals out the GPUs itself. Use "
            f"device=cuda, and start fedrec, or the cluster, with CUDA_VISIBLE_DEVICES={number}."
        )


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
            if stoppable.stop:
                _end_actors()
        finally:
            ended.set()

    # Flower feeds the workers from a thread pool of Python's default size.
    nodes = min(config.clients, 32, (os.cpu_count() or 1) + 4 if joins_cluster() else cores())
    resources: dict[str, float] = {"num_cpus": 1}
    init: dict[str, Any] = {"logging_level": logging.ERROR}
    if not joins_cluster():
        init |= {"num_cpus": cores(), "include_dashboard": False}
        resources["num_cpus"] = cores() // nodes
    try:
        with private_ray(), stoppable.stopped_by_ctrl_c(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Tip: In future versions of Ray", FutureWarning)
            resources["num_gpus"] = _gpu_share(config, nodes)
            backend = {"client_resources": resources, "init_args": init}
            run_simulation(nodes, app, _CLIENT_APP, backend)
        early = Resumable("Flower's simulation engine stopped before the run's end.")
        stoppable.stop = stoppable.stop or early
    except (KeyboardInterrupt, SystemExit):  # Ray turns SIGTERM into the latter
        stoppable.stop = KeyboardInterrupt()
    except Exception as error:
        stoppable.stop = stoppable.stop or Resumable(f"Ray failed: {error.__cause__ or error}")
    if not ended.wait(60 if began.is_set() else 0):
        raise stoppable.stop
    if failures:
        raise failures[0]


def _ray_is_up() -> bool:
    """From before this process connects to it: cut off there, it would crash as it exits."""
    return getattr(sys.modules.get("ray._private.worker"), "_global_node", None) is not None


def _end_actors() -> None:
    """Flower would wait for the clients' work, and then log each actor's end as a fault."""
    logging.getLogger("flwr").setLevel(logging.CRITICAL)
    with suppress(Exception):  # Ray may be starting, or gone
        from ray import ActorID
        from ray._private import state, worker

        own: Any = worker.global_worker
        for actor in state.actors(job_id=own.current_job_id) if own.connected else ():
            own.core_worker.kill_actor(ActorID.from_hex(actor), True)


def _gpu_share(config: RunConfig, nodes: int) -> float:
    """Ray hides the GPUs from an actor that asks for none."""
    if config.device == "cpu" or not config.rounds:
        return 0.0
    gpus = _cluster_gpus() if joins_cluster() else _own_gpus()
    return 1 / math.ceil(nodes / gpus) if gpus else 0.0


def _own_gpus() -> int:
    import torch

    return torch.cuda.device_count()


def _cluster_gpus() -> float:
    """Those of the machines that can run a worker. This one may have none, or the only ones."""
    import ray

    with ExitStack() as stack:
        if not ray.is_initialized():
            stack.callback(ray.shutdown)  # Flower connects with options of its own
            ray.init(logging_level=logging.ERROR)
        machines = [machine["Resources"] for machine in ray.nodes()]
    return sum(has.get("GPU", 0) for has in machines if has.get("CPU", 0) >= 1)
