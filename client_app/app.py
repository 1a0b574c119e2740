"""The ClientApp. It answers for each client that a message addresses."""

from __future__ import annotations

import logging
import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from flwr.app import Context, Error, Message
from flwr.clientapp import ClientApp

from client_app.gate import Gate, Released
from client_app.masking import give_out_shares
from client_app.node import Node, SiteCache
from client_app.site import Site
from client_app.stand_in import simulated_node
from client_app.tasks import Tasks
from client_app.terms import NodeConfig, site_name
from fedrec_flwr.errors import FedrecError, Refusal
from fedrec_flwr.privacy.floor.entries import Entries
from fedrec_flwr.protocol import (
    HANDLER_RAISED,
    IN_PROCESS,
    UNEVEN_EXTRAS,
    WITH_MASKS,
    Reply,
    Request,
    Setting,
    Task,
    from_site,
    held,
)
from fedrec_flwr.protocol.params import has_step
from fedrec_flwr.system.allocator import release_freed_memory
from fedrec_flwr.system.offline import keep_flwr_run_private
from fedrec_flwr.system.parallel import in_parallel

keep_flwr_run_private()
app = ClientApp()
_log = logging.getLogger("flwr.fedrec")


def handle(message: Message, context: Context, cache: SiteCache | None = None) -> Message:
    """Flower would send an exception's text to the server, and it may quote users' rows."""
    try:
        request = Request.unpack(message.content)
        node = open_node(request.setting, context.node_config, cache)
        reply = _answer(request, node, context)
        reasons = set(reply.failures.values())
        if reply.uploads or reply.entries or reply.shares or len(reasons) != 1:
            if request.task == Task.FINISH:
                held.QUESTION.by_digest = {}
            # A stock SuperNode starts a process for each message, and gives it no cache.
            stays_alive = node.simulated or cache is not None
            content = replace(reply, holds=held.all_digests() if stays_alive else []).pack()
            node.note_sent(request, sum(record.count_bytes() for record in content.values()))
            return Message(content, reply_to=message)
        reason = reasons.pop()  # of all its clients
    except Exception as error:
        reason = _safe_reason(error, context)
    finally:
        if not context.node_config.get(IN_PROCESS):
            release_freed_memory()
    reason = from_site(site_name(context.node_config), reason)
    return Message(Error(HANDLER_RAISED, reason), reply_to=message)


def _safe_reason(error: Exception, context: Context) -> str:
    """Log a failure here, and give what the server may know of it."""
    if not isinstance(error, Refusal):
        trace = None if isinstance(error, FedrecError) else error
        _log.error("The client failed: %s", error, exc_info=trace)
        return f"{type(error).__name__}; its text stays in the client's own log"
    if not context.node_config.get(IN_PROCESS):
        _log.warning("Refused: %s", error)
    return str(error)


def open_node(
    setting: Setting, node_config: Mapping[str, Any], cache: SiteCache | None = None
) -> Node:
    """Whether a node is simulated follows from how it was started, never from the request."""
    in_process, ray = node_config.get(IN_PROCESS), sys.modules.get("ray")
    if "data" not in node_config and (in_process or (ray and ray.is_initialized())):
        return simulated_node(setting, bool(in_process) and in_process != WITH_MASKS)
    return Site(setting, node_config, cache or SiteCache())


def _answer(request: Request, node: Node, context: Context) -> Reply:
    if request.task == Task.UNMASK:  # it concerns no rows, and only a sum that was admitted
        return _shares(request, node, context)
    node.admit(request)
    tasks = Tasks(request, node, context.run_id)
    if request.task == Task.HELLO:
        return Reply(greetings=[tasks.greet(client) for client in request.clients])
    min_partners = 0 if node.simulated else NodeConfig.of(context.node_config).min_partners
    gate, reply = Gate(request, node, tasks.policy, min_partners), Reply()

    def hand_over(clients: list[int]) -> dict[str, Entries]:
        entries = gate.hand_over(tasks.entries(clients), len(clients))
        tasks.commit(clients, {name: part.keys for name, part in entries.items()})
        return entries

    hands_over = bool(request.question.tables) and not has_step(request.question)
    if hands_over and tasks.policy.masked:
        return Reply(entries=[hand_over(request.clients)])

    reasons: dict[str, str] = {}  # a failure that all clients share is logged once

    def upload(client: int) -> Released | dict[str, Entries] | str:
        try:
            if hands_over:
                return hand_over([client])
            return gate.release(client, tasks.answer(client))
        except Exception as error:  # the node's other clients go on
            if repr(error) not in reasons:
                reasons[repr(error)] = _safe_reason(error, context)
            return reasons[repr(error)]

    share_cores = node.simulated and tasks.policy.clients > 1
    results = in_parallel(upload, request.clients, share_cores)
    for client, result in zip(request.clients, results, strict=True):
        if isinstance(result, str):
            reply.failures[client] = result
        elif isinstance(result, dict):
            reply.entries.append(result)
        elif tasks.policy.masked and reply.uploads and result.extras != reply.extras[0]:
            reply.failures[client] = UNEVEN_EXTRAS
        else:
            _add(reply, result, tasks.policy.masked)
    tasks.states.save()
    return reply


def _add(reply: Reply, released: Released, masked: bool) -> None:
    if masked and reply.uploads:
        reply.uploads[0] += released.vector
    else:
        reply.uploads.append(released.vector)
        reply.extras.append(released.extras)
    if released.shares:
        reply.shares.append(released.shares)


def _shares(request: Request, node: Node, context: Context) -> Reply:
    reply = Reply()
    for client in request.clients:
        try:
            reply.shares.append(give_out_shares(request, node.store(client), client))
        except FedrecError as error:
            reply.failures[client] = _safe_reason(error, context)
    return reply


for _register in (app.query, app.train, app.evaluate):
    _register()(handle)
