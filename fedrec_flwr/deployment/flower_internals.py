"""Flower's Runtime and Control APIs, which are not public. Check them when its version changes."""

from __future__ import annotations

import importlib
import logging
import os
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import httpx
from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePublicKey
from flwr.app import Error, Message
from flwr.common.constant import ErrorCode, SubStatus
from flwr.common.serde import run_from_proto
from flwr.proto import control_pb2, runtime_pb2
from flwr.supercore.constant import TaskType
from flwr.supercore.control import ControlHttpClient
from flwr.supercore.heartbeat import HeartbeatSender, make_task_heartbeat_fn_http
from flwr.supercore.interceptors import RuntimeTokenHttpInterceptor
from flwr.supercore.object_store import ObjectStore
from flwr.supercore.primitives.asymmetric import public_key_to_bytes
from flwr.supercore.run import Run
from flwr.supercore.runtime import RuntimeHttpClient
from flwr.supernode.nodestate import NodeState
from flwr.supernode.runtime.run_clientapp import pull_task_input, push_message, push_task_output

supernode = importlib.import_module("flwr.supernode.start_client_internal")
_take_message = supernode._pull_and_store_message


def without_web_proxy() -> None:
    """One must not come between Flower's own processes."""
    others = os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or "localhost"
    os.environ["no_proxy"] = f"127.0.0.1,{others}"


class _Pace:
    """Stands in for the SuperNode's `time`. It would sleep 3 s before each message of a run."""

    _busy_until = 0.0

    def sleep(self, seconds: float) -> None:
        if seconds < 1:  # it waits for a reply, so a run is going
            self._busy_until = time.monotonic() + 60
            seconds /= 5
        elif time.monotonic() < self._busy_until:
            seconds /= 8
        time.sleep(seconds)

    def __getattr__(self, name: str) -> Any:
        return getattr(time, name)


class _Arrival:
    """Stands in for the SuperNode's state while one message arrives.

    Flower offers a task before its message is downloaded. Whoever takes it then waits for parts
    that may never come, for 83 minutes. Here the task is only noted.
    """

    def __init__(self, state: NodeState, receive: Callable[[], Any]) -> None:
        self._state, self._receive = state, receive
        self.message: Message | None = None
        self.task: dict[str, Any] = {}

    def receive(self) -> Any:
        if received := self._receive():
            self.message = received[0]
        return received

    def create_task(self, **task: Any) -> int:
        self.task = task
        return 0

    def finish_task(self, *_: Any, **__: Any) -> None:
        """Flower's way to take back the task."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._state, name)


def take_message(
    *, state: NodeState, object_store: ObjectStore, receive: Callable[[], Any], **link: Any
) -> int | None:
    """Flower's step, but a download that fails leaves nothing, and gets an error for its reply."""
    arrival, run_id = _Arrival(state, receive), None
    try:
        run_id = _take_message(
            cast(NodeState, arrival), object_store, receive=arrival.receive, **link
        )
    except Exception as error:
        if arrival.message is None:  # the SuperLink does not know this node, which must start anew
            raise
        logging.getLogger("flwr.fedrec").error("A download failed: %s", error)
    if (message := arrival.message) is None:
        return None
    if run_id is None or not state.create_task(**arrival.task):
        state.delete_messages(message_ids=[message.metadata.message_id])
        object_store.delete(message.metadata.message_id)
        failure = Error(ErrorCode.UNKNOWN, "its download of the request failed")
        supernode._insert_message(Message(failure, reply_to=message), state, object_store)
    return message.metadata.run_id


def run_supernode() -> None:
    """`flower-supernode` with `take_message`, and quicker while a run is going."""
    from flwr.supernode.cli import flower_supernode

    vars(supernode).update(time=_Pace(), _pull_and_store_message=take_message)
    flower_supernode()


class SuperNodeTasks:
    """The messages that a SuperNode on this machine holds."""

    def __init__(self, port: int) -> None:
        self._address = f"127.0.0.1:{port}"
        self._queue = self._client()

    def _client(self, *interceptors: Any) -> RuntimeHttpClient:
        return RuntimeHttpClient.from_server_address(
            server_address=self._address,
            insecure=True,
            root_certificates=None,
            interceptors=list(interceptors),
        )

    def answer_next(self, answer: Callable[[Message], Message]) -> bool:
        """Whether there was one. The app that comes with it is dropped unopened."""
        wanted = runtime_pb2.AcquireTaskRequest(supported_task_types=[TaskType.CLIENT_APP])
        try:
            acquired = self._queue.AcquireTask(wanted)
        except httpx.TransportError:  # it is still starting, or has just ended
            return False
        if not acquired.token:
            return False
        with closing(self._client(RuntimeTokenHttpInterceptor(acquired.token))) as client:
            heartbeat = HeartbeatSender(make_task_heartbeat_fn_http(client))
            heartbeat.start()
            try:
                message, context, _, _ = pull_task_input(client)
                push_message(client, answer(message), context)
            finally:
                if heartbeat.is_running:
                    heartbeat.stop()
            push_task_output(client, context, SubStatus.COMPLETED, "")
        return True


@dataclass(frozen=True)
class RegisteredNode:
    """A key that the SuperLink accepts."""

    id: int
    online: bool


class SuperLink:
    """The one on this machine. Its methods raise `httpx.HTTPError`."""

    def __init__(self, address: str, authority: Path) -> None:
        without_web_proxy()
        self._client = ControlHttpClient.from_server_address(
            server_address=address,
            insecure=False,
            root_certificates=authority.read_bytes(),
            interceptors=[],
        )

    def nodes(self) -> dict[bytes, RegisteredNode]:
        """By `key_bytes`."""
        nodes = self._client.ListNodes(control_pb2.ListNodesRequest()).nodes_info
        return {
            node.public_key: RegisteredNode(node.node_id, node.status == "online")
            for node in nodes
            if node.status != "unregistered"
        }

    def register(self, key: bytes) -> None:
        """Accept a key."""
        self._client.RegisterNode(control_pb2.RegisterNodeRequest(public_key=key))

    def unregister(self, node: RegisteredNode) -> None:
        """Shut a node out."""
        self._client.UnregisterNode(control_pb2.UnregisterNodeRequest(node_id=node.id))

    def runs(self) -> dict[int, Run]:
        """Since it started."""
        runs = self._client.ListRuns(control_pb2.ListRunsRequest()).run_dict
        return {number: run_from_proto(run) for number, run in runs.items()}


def key_bytes(key: EllipticCurvePublicKey) -> bytes:
    """The form in which the SuperLink holds a key."""
    return public_key_to_bytes(key)


if __name__ == "__main__":
    run_supernode()
