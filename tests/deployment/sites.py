"""A deployment in one process: real sites, keys and masks, behind a Grid that injects faults."""

import itertools
import random
from pathlib import Path
from unittest import mock

from flwr.app import Context, Error, Message, RecordDict

from client_app.app import handle
from client_app.site import Site, SiteCache
from fedrec_flwr.config import parse
from fedrec_flwr.protocol import Request
from fedrec_flwr.runs.folder import RunFolder
from fedrec_flwr.storage import read_arrays, read_json, write_secret
from fedrec_flwr.system.parallel import in_parallel
from fedrec_flwr.system.progress import Progress
from server_app.exchange.grid import SimpleGrid
from server_app.flower_internals import allow_messages, set_message_id
from server_app.run import open_run

SHORT = {"rounds": 3, "patience": 0, "timeout": 90, "train_alone": False}
SECRET_OF_SEED_0 = bytes(32)


def draw_as_a_simulation(*sites):
    """A site draws its noise from a secret of its own, and a simulation from the seed."""
    for site in sites:
        write_secret(Path(site, "fedrec/log-secret.json"), SECRET_OF_SEED_0)


def on_one_thread(work, clients, share_cores):
    """A site would use all cores, and the number of threads changes a sum's last bits."""
    return in_parallel(work, clients, share_cores=True)


class Killed(BaseException):
    """The server's process ends here."""


class SiteGrid(SimpleGrid, Progress):
    """`fault(site, request, answer)` gives a reply in place of `answer()`, or `None` for silence.

    Node ids and the order of replies are shuffled. `said` collects what the server says. A node
    keeps its data between messages, as `fedrec node` does, unless `stock` is set.
    """

    log_secret = staticmethod(lambda *_: SECRET_OF_SEED_0)

    def __init__(self, folder, sites=None, fault=None, shuffle=0, stock=False, **node_config):
        super().__init__()
        allow_messages()
        self.folder, self.fault, self.said = Path(folder), fault, []
        self._random, self._names = random.Random(shuffle), map(str, itertools.count())
        self._replies, self.nodes, self._caches, self._stock = {}, {}, {}, stock
        paths = sites or sorted(self.folder.glob("site-*"))
        self.configs = [{"data": str(path)} | node_config for path in paths]
        for site in range(len(paths)):
            self.start(site)

    def say(self, text):
        self.said.append(text)

    @property
    def log(self):
        return "\n".join(self.said)

    def start(self, site):
        self.nodes[self._random.randrange(2, 2**62)] = site

    def kill(self, site):
        self.nodes = {node: other for node, other in self.nodes.items() if other != site}

    def get_node_ids(self):
        return list(self.nodes)

    def push_messages(self, messages):
        for message in messages:
            set_message_id(message, next(self._names))
        for message in self._random.sample(messages, len(messages)):
            if reply := self._reply(message):
                self._replies[message.metadata.message_id] = reply
        return [message.metadata.message_id for message in messages]

    def _reply(self, message):
        node = message.metadata.dst_node_id

        def answer():
            config = self.configs[self.nodes[node]]
            cache = None if self._stock else self._caches.setdefault(node, SiteCache())
            with (
                mock.patch("client_app.app.in_parallel", on_one_thread),
                mock.patch.object(Site, "log_secret", self.log_secret),
            ):
                return handle(message, Context(1, node, config, RecordDict(), {}), cache)

        reply = None
        if node in self.nodes:
            request = Request.unpack(message.content)
            reply = self.fault(self.nodes[node], request, answer) if self.fault else answer()
        return reply if node in self.nodes else Message(Error(5, "offline"), reply_to=message)

    def pull_messages(self, message_ids):
        wanted = set(message_ids)
        name = next((name for name in self._replies if name in wanted), None)
        return [self._replies.pop(name)] if name else []

    def train(self, out="run", simulated=False, **settings):
        given = {"data": self.folder / "public", "clients": len(self.configs), "out": out}
        return open_run(parse(SHORT, given, settings), self, simulated=simulated).serve(self)

    def resume(self, out="run", **settings):
        return open_run(parse({"resume": out}, settings), self, simulated=False).serve(self)


def in_round(request, number):
    return request.task == "train" and request.question.params["after-round"] == number - 1


def model_of(out="run"):
    arrays = read_arrays(RunFolder(Path(out)).model_file)[0]
    return {name: array.tobytes() for name, array in arrays.items()}


def history_of(out="run"):
    return read_json(RunFolder(Path(out)).history_file)[1:]


def summary_of(out="run"):
    return RunFolder(Path(out)).read_summary()
