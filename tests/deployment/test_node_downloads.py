"""The SuperNode of `fedrec node`, with Flower's own state, and a SuperLink that fails."""

import httpx
import pytest
from flwr.app import ConfigRecord, Context, Message, RecordDict
from flwr.app.message import remove_content_from_message
from flwr.common.constant import Status
from flwr.supercore.inflatable.inflatable_object import get_all_nested_objects, get_object_tree
from flwr.supercore.inflatable.inflatable_utils import ObjectPullError
from flwr.supercore.object_store import ObjectStoreFactory
from flwr.supercore.run import Run, RunNotRunningException
from flwr.supernode.nodestate import NodeStateFactory

from fedrec_flwr.deployment.flower_internals import supernode, take_message
from server_app.flower_internals import allow_messages, set_message_id


class SuperNode:
    """It knows run 1, unless `get_run` is to fail."""

    def __init__(self, take=take_message):
        allow_messages()
        stores = ObjectStoreFactory()
        self.take, self.state, self.store = take, NodeStateFactory(stores).state(), stores.store()
        self.state.set_node_id(2)
        self.state.set_run_series_context(0, Context(1, 2, {}, RecordDict(), {}))
        self.offered_early = False

    def tasks(self):
        return self.state.get_tasks(statuses=[Status.PENDING])

    def get(self, text, failing=None, error=None):
        message = Message(RecordDict({"text": ConfigRecord({"text": text})}), 2, "query")
        set_message_id(message, message.object_id)
        parts = {name: part.deflate() for name, part in get_all_nested_objects(message).items()}

        def pull_object(_, name):
            self.offered_early |= bool(self.tasks())
            return parts[name]

        def fail(*_):
            raise error

        link = {
            "receive": lambda: (remove_content_from_message(message), get_object_tree(message)),
            "pull_object": pull_object,
            "confirm_message_received": lambda *_: None,
        } | dict.fromkeys(("get_run", "get_fab", *filter(None, [failing])), fail)
        if failing != "get_run":
            self.state.store_run(Run.create_empty(1))
        node = {"state": self.state, "object_store": self.store, "node_config": {}}
        return message, self.take(**node, **link, trusted_entities=None)


@pytest.mark.parametrize("step", ["get_run", "pull_object", "confirm_message_received"])
@pytest.mark.parametrize(
    "error", [RunNotRunningException(), ObjectPullError("x", "gone"), httpx.DecodingError("cut")]
)
def test_a_failed_download_is_answered_and_the_next_message_gets_through(step, error):
    node, sent = SuperNode(), []
    lost, run = node.get("lost", step, error)
    assert run == 1 and not node.tasks()

    def send(reply, *_):
        sent.append((reply.metadata.reply_to_message_id, reply.error.reason))
        return set(), ""

    supernode._push_messages(node.state, node.store, send, None)
    assert sent == [(lost.metadata.message_id, "its download of the request failed")]
    assert not len(node.store)
    following, _ = node.get("next")
    (waiting,) = node.state.get_messages_legacy()
    assert waiting.metadata.message_id == following.metadata.message_id
    assert len(node.tasks()) == 1 and not node.offered_early


def test_flower_alone_leaves_a_task_whose_message_never_comes():
    node = SuperNode(supernode._pull_and_store_message)
    node.get("lost", "pull_object", RunNotRunningException())
    assert len(node.tasks()) == 1 and len(node.state.get_messages_legacy()) == 1


def test_a_node_that_the_superlink_has_forgotten_ends_so_that_its_service_restarts_it():
    with pytest.raises(httpx.HTTPError):
        SuperNode().get("any", "receive", httpx.HTTPError("unknown node"))
