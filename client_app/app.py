"""The ClientApp. It answers for each client that a message addresses."""

from __future__ import annotations

import logging

import numpy as np
from flwr.app import Context, Error, Message
from flwr.clientapp import ClientApp

from client_app.gate import Gate
from client_app.node import open_node
from client_app.tasks import Tasks
from fedrec_flwr.errors import FedrecError, Refusal
from fedrec_flwr.parallel import in_parallel
from fedrec_flwr.protocol import IN_PROCESS, Reply, Request, Task

app = ClientApp()
_log = logging.getLogger("flwr.fedrec")
_HANDLER_RAISED = 2  # Flower's error code


def handle(message: Message, context: Context) -> Message:
    """Flower would send an exception's text to the server, and it may quote users' rows."""
    try:
        reply = _answer(Request.unpack(message.content), context)
        return Message(reply.pack(), reply_to=message)
    except Refusal as refusal:
        reason = str(refusal)
        if not context.node_config.get(IN_PROCESS):
            _log.warning("Refused: %s", reason)
    except Exception as error:
        _log.error("The client failed: %s", error, exc_info=not isinstance(error, FedrecError))
        reason = f"{type(error).__name__}; its text stays in the client's own log"
    return Message(Error(_HANDLER_RAISED, reason), reply_to=message)


def _answer(request: Request, context: Context) -> Reply:
    node = open_node(request.setting, context.node_config)
    tasks = Tasks(request, node)
    if request.task == Task.HELLO:
        return Reply(greetings=[tasks.greet(client) for client in request.clients])
    config = request.setting.config

    def upload(client: int) -> np.ndarray:
        gate = Gate(request, node, node.store(client))
        return gate.release(tasks.answer(client))

    uploads = in_parallel(upload, request.clients, node.simulated and config.clients > 1)
    if not config.masked:
        return Reply(list(uploads))
    total = next(uploads)
    for words in uploads:
        total += words
    return Reply([total])


for _register in (app.query, app.train, app.evaluate):
    _register()(handle)
