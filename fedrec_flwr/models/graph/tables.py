"""The graph's tables in the log, and a client's entries for them."""

from __future__ import annotations

from functools import partial

import numpy as np

from fedrec_flwr.data.attributes.encoding import feature_names
from fedrec_flwr.data.hashing import keys_of
from fedrec_flwr.data.public import Public
from fedrec_flwr.errors import Refusal
from fedrec_flwr.models.base import Question
from fedrec_flwr.models.graph import newcomers, pairs
from fedrec_flwr.models.graph.staircase import Staircase
from fedrec_flwr.privacy.floor.entries import Entries
from fedrec_flwr.privacy.log.keys import KeySpace
from fedrec_flwr.privacy.log.offer import Form, Offer


def forms(question: Question, public: Public, seed: int) -> dict[str, Form]:
    """Of `Opening.question`."""
    items, reach = question.arrays["items"], question.arrays.get("reach")
    events, shortest, window = (question.params[name] for name in ("events", "shortest", "window"))
    names, widths = public.catalogue.names[items], Staircase(len(items), reach).widths
    values = keys_of(feature_names(public.schema.user_attributes))
    if any(len(np.unique(part)) != len(part) for part in (names, values)):
        raise Refusal("the question names an item or an attribute value twice")

    def of_pairs(offer: Offer, number: int) -> Entries:
        rows, new = offer.arrivals(number, items)
        return pairs.pair_entries(rows, events, new, shortest, reach)

    def of_steps(offer: Offer, number: int) -> Entries:
        rows, new = offer.arrivals(number, items)
        return pairs.step_entries(rows, window, reach, new)

    def of_values(table: str, offer: Offer, number: int) -> Entries:
        rows, new = offer.arrivals(number, items)
        return newcomers.entries(rows if new is None else rows.keep(new), seed)[table]

    pair_unit, step_unit = pairs.pair_unit(events, shortest), pairs.step_unit(shortest)
    by_value, by_both = KeySpace.grid(values), KeySpace.grid(names, values)
    return {
        "pairs": Form.by_arrival(of_pairs, KeySpace("pairs", names, names, widths), (pair_unit,)),
        "steps": Form.by_arrival(of_steps, KeySpace("steps", names, names, widths), (step_unit,)),
        "values": Form.by_arrival(partial(of_values, "values"), by_value, (1, 1)),
        "value-items": Form.by_arrival(partial(of_values, "value-items"), by_both, (1,)),
    }
