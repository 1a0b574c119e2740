"""After the test, a client trains by itself, to learn what the federation gained it."""

from __future__ import annotations

import hashlib
import logging
import time
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from client_app.node import ClientRows, Node
from fedrec_flwr.config import RunConfig
from fedrec_flwr.data.public import Catalogue, Public
from fedrec_flwr.data.splits import HeldOut
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.models.alone import Alone, alone_config, model_for
from fedrec_flwr.models.baselines.lists import baseline_lists
from fedrec_flwr.models.registry import model_class
from fedrec_flwr.protocol import Request
from fedrec_flwr.protocol.params import AloneParams
from fedrec_flwr.runs.per_client import keep_tested, own_entries, take_tested
from fedrec_flwr.runs.results import FinalTest

# The runs of a comparison share their data, and a client alone is the same under any strategy.
_earlier: WeakKeyDictionary[Catalogue, dict[Any, dict[str, Any]]] = WeakKeyDictionary()


def measure_gain(
    request: Request, node: Node, public: Public, client: int, rows: ClientRows
) -> None:
    """Whatever comes of it, the server gets the same empty reply."""
    folder, log = node.store(client).run, logging.getLogger("flwr.fedrec")
    if (tested := take_tested(folder)) is None:  # it has no test user
        return
    try:
        config = alone_config(request.setting.config, AloneParams.of(request.question).robust)
        earlier = _earlier.setdefault(public.catalogue, {})
        if (key := (model_class(config), config.model_dump_json(), _digest(rows))) not in earlier:
            deadline = request.roster.deadline
            earlier[key] = _tested_alone(config, public, rows, tested["pool"], deadline)
        tested |= {"alone": earlier[key], "alone-gap": None}
    except TimeoutError:
        tested["alone-gap"] = "it took longer than the run's timeout"
    except Exception as error:  # its text may quote users' rows, so no summary gets it
        trace = None if isinstance(error, FedrecError) else error
        log.error("%s could not train alone: %s", tested["name"], error, exc_info=trace)
        tested["alone-gap"] = f"it failed ({type(error).__name__}); the client's log says why"
    if node.simulated:
        keep_tested(folder, tested)
    else:
        node.amend_run(own_entries(tested))


def _digest(rows: ClientRows) -> bytes:
    digest = hashlib.sha256()
    for part in (rows.data.real, rows.test):
        for array in (part.keys, part.starts, part.item):
            digest.update(array.tobytes())
    return digest.digest()


def _tested_alone(
    config: RunConfig, public: Public, rows: ClientRows, pool: np.ndarray | None, deadline: float
) -> dict[str, Any]:
    started, real = time.perf_counter(), rows.data.real
    alone = Alone(model := model_for(config, public, real), real, deadline)
    arrays, private = alone.fitted()
    arrays, seconds = alone.finished(arrays), time.perf_counter() - started
    test = FinalTest(model, arrays, baseline_lists(alone.census), stages=False)
    test.pool = pool  # the federation's, so that both rank the same items
    private = model.settle(arrays, private, real)
    totals = test.totals(HeldOut(real, rows.test), private, rows.data.generator())
    results = test.results(totals)
    return {
        "metrics": results["metrics"],
        "baselines": results["baselines"],
        "by-user": totals["metrics/by-user"],
        "sums": totals["metrics/sums"],
        "rating": totals["rating"],
        "seconds": seconds,
    }
