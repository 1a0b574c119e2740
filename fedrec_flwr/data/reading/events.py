"""Events such as a view or a purchase: their usual spellings, and how much each counts."""

from __future__ import annotations

import math
from dataclasses import dataclass

from fedrec_flwr.data.attributes.encoding import to_number
from fedrec_flwr.data.text import name_key, quoted
from fedrec_flwr.errors import FedrecError

# Each kind's default weight, and its other spellings as `name_key` writes them.
_KINDS = {
    "impression": (
        0.0,
        "impressions viewitemlist viewpromotion viewcart removefromcart removecart cartremove "
        "remove removefromwishlist search scroll sessionstart firstvisit userengagement",
    ),
    "view": (
        1.0,
        "views viewed pv ipv pageview viewitem itemview productview viewproduct productviewed "
        "detail detailview detailpageview click clicks clicked clk selectitem selectpromotion "
        "visit browse open",
    ),
    "favourite": (
        2.0,
        "favorite fav collect wishlist addtowishlist wish bookmark save like liked share follow",
    ),
    "cart": (
        3.0,
        "carts addtocart addcart addedtocart cartadd atc basket addtobasket addtobag productadded "
        "checkout begincheckout addshippinginfo addpaymentinfo",
    ),
    "purchase": (
        8.0,
        "purchases purchased buy bought order orders ordered ordercompleted transaction sale pay "
        "alipay booking download install play watch listen read rate rating review",
    ),
    "return": (-8.0, "returned refund refunded cancel cancelled canceled cancellation dislike"),
}
_KIND_OF = {name: kind for kind, (_, others) in _KINDS.items() for name in (kind, *others.split())}


@dataclass(frozen=True)
class Event:
    """What one event says of a user and an item."""

    weight: float
    owned: bool  # the user has had the item, so lists leave it out


def known_events(event_weights: str | None) -> dict[str, Event]:
    """Events by `name_key`. A weight given for a kind holds for all of its spellings."""
    given = _parse_weights(event_weights) if event_weights else {}
    of_kind = {kind: given.get(kind, default) for kind, (default, _) in _KINDS.items()}
    # A return undoes a purchase, under whichever spelling the purchase was weighted.
    purchases = [weight for name, weight in given.items() if _KIND_OF.get(name) == "purchase"]
    of_kind["return"] = given.get("return", -max(purchases, default=of_kind["purchase"]))
    events = {
        name: Event(given.get(name, of_kind[kind]), kind in ("purchase", "return"))
        for name, kind in _KIND_OF.items()
    }
    for name in given.keys() - events.keys():
        events[name] = Event(given[name], not 0 <= given[name] <= of_kind["cart"])
    return events


def _parse_weights(text: str) -> dict[str, float]:
    weights = {}
    for entry in filter(str.strip, text.split(",")):
        name, _, number = entry.partition("=")
        weight = to_number(number)
        if not name_key(name) or math.isnan(weight) or abs(weight) > 1e9:
            raise FedrecError(
                f"event-weights: {quoted(entry.strip())} is not an event and its weight. "
                "Write them as in view=1, cart=3, purchase=8."
            )
        weights[name_key(name)] = weight
    return weights
