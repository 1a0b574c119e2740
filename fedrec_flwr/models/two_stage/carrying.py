"""Trained arrays from one run to the next, whose catalogue and attributes may have changed."""

from __future__ import annotations

import numpy as np

from fedrec_flwr.data.attributes.encoding import feature_names
from fedrec_flwr.data.hashing import keys_of
from fedrec_flwr.data.public import Public
from fedrec_flwr.privacy.log.keys import places
from fedrec_flwr.storage import Arrays, prefixed, unprefixed

_BY_LEARNED_ITEM = ("counts", "embedding", "bias", "rating-factors", "rating-bias")
# The arrays with a row for each name of a kind.
_BY_NAME = {
    "item-attributes": "item-values",
    "user-attributes": "user-context",
    "user-values": "user-values",
    "rating-offsets": "items",
}


def with_names(arrays: Arrays, public: Public) -> Arrays:
    """All but the graph, and what their rows stand for."""
    learned = {name: array for name, array in arrays.items() if not name.startswith("graph/")}
    kinds = {kind for name, kind in _BY_NAME.items() if name in learned}
    names = {kind: part for kind, part in _names(public).items() if kind in kinds}
    if "items" in arrays:
        learned["items"] = public.catalogue.names[arrays["items"]]
    if "graph/pace" in arrays:
        learned["pace"] = arrays["graph/pace"]
    return learned | prefixed("names", names)


def aligned(carried: Arrays, public: Public, graph_items: np.ndarray) -> Arrays:
    """Undo `with_names`. What is new starts at 0, and an item outside the graph loses its row."""
    before, now = unprefixed("names", carried), _names(public)
    arrays = {name: array for name, array in carried.items() if not name.startswith("names/")}
    arrays.pop("pace", None)
    if "items" not in carried:
        return arrays
    in_graph = places(carried["items"], now["items"][graph_items])
    arrays["items"] = graph_items[in_graph[in_graph >= 0]]
    arrays |= {name: arrays[name][in_graph >= 0] for name in _BY_LEARNED_ITEM if name in arrays}
    for name, kind in _BY_NAME.items():
        if name in arrays:
            blank = np.zeros((1, *arrays[name].shape[1:]), arrays[name].dtype)
            arrays[name] = np.concatenate([arrays[name], blank])[places(now[kind], before[kind])]
    if not len(arrays["items"]):  # the embedding network knows none of today's items
        return {name: array for name, array in arrays.items() if name not in _BY_LEARNED_ITEM[1:]}
    return arrays


def _names(public: Public) -> Arrays:
    of_users = feature_names(public.schema.user_attributes)
    return {
        "items": public.catalogue.names,
        "item-values": keys_of(feature_names(public.catalogue.attributes)),
        "user-values": keys_of(of_users),
        "user-context": keys_of(["constant", "length", *of_users]),
    }
