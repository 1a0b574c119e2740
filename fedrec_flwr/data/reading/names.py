"""The usual names of columns, as `name_key` spells them; an earlier tier wins over a later one."""

from __future__ import annotations

import re
from collections.abc import Sequence

from fedrec_flwr.data.text import name_key


def _tier(words: str, endings: str = "") -> frozenset[str]:
    return frozenset(word + end for word in words.split() for end in endings.split() or [""])


_USERS = "user customer reviewer member visitor client account person buyer shopper reader "
_USERS += "listener viewer player subscriber student profile cust"
_ITEMS = "item movie product book song track artist article game video film anime business "
_ITEMS += "recipe course content venue place show app news post listing prod stock"
_ID_ENDINGS = "id ids idx no nr number code key uuid"
_EVENTS = "created rated rating review reviewed event purchase purchased order ordered invoice "
_EVENTS += "transaction interaction watch watched view viewed played click clicked visit"

_REMARK = re.compile(r"(?<=\w) *[(\[][^()\[\]]*[)\]]$")  # as in "Rating (1-5)"

EXACT_SECONDS = "epoch_seconds"  # a time column of this name is never read in another unit
EXACT_STRENGTH = "strength"  # here 0 is a returned purchase, and a column `owned` may go with it
EXACT_ORDER = "order_hash"  # its cells are not hashed again
YES_OR_NO = _tier("liked like label vote thumbs thumb thumbsup recommended isliked")
RETURN_ROWS = _tier("return isreturn refund isrefund")  # they flag the return, not the sale
COUNTS = _tier("plays playcount count listens listencount views clicks quantity qty weight")
ORDER_WORDS = _tier("order invoice transaction purchase sale receipt basket")
ORDER_KEY = re.compile(rf"(?:{'|'.join(ORDER_WORDS)})s?(?:id|no|nr|number|key|code|ref|uuid)?")
TIME_WORDS = _tier("date time timestamp datetime ts epoch datum zeit fecha")
# Dates of a user or an item, and not of what happened between them.
OTHER_DATES = _tier("birth birthday birthdate born dob signup registered registration joined since")
OTHER_DATES |= _tier("release released published publication launch expiry expires expiration")
_RATINGS = _tier("rating ratings stars overall score rate") | _tier(
    "book movie item product user customer star review my your", "rating score"
)
_VERDICTS = _tier("label liked value vote grade")
_DESCRIPTIONS = _tier("description desc") | _tier(_ITEMS, "description desc")

NAMES: dict[str, tuple[frozenset[str], ...]] = {
    "user": (
        _tier(_USERS, _ID_ENDINGS) | _tier("user uid iduser"),
        _tier(_USERS + " users"),
        _tier(_USERS, "name") | _tier("sessionid session"),
    ),
    "item": (
        _tier(_ITEMS, _ID_ENDINGS) | _tier("item iid iditem asin isbn sku"),
        _tier(_ITEMS + " items parentasin"),
        _tier(_ITEMS, "name title") | _tier("title"),
    ),
    "user in a shop's export": (
        _tier("userpseudoid anonymousid"),
        _tier("email emailaddress") | _tier("customer billing user buyer", "email"),
    ),
    "item in a shop's export": (
        _tier("lineitem variant product item", "sku") | _tier("variantid ean gtin upc barcode"),
        _tier("lineitemname"),
    ),
    "review": (_tier("text review reviewtext reviewbody body comment content"),),
    "rating": (_RATINGS, _VERDICTS, YES_OR_NO),
    "rating or count": (_RATINGS, _VERDICTS | COUNTS),
    "quantity": (
        _tier(EXACT_STRENGTH),
        _tier("quantity qty units") | _tier("lineitem item product order", "quantity qty"),
        _tier("quantity qty units", "ordered sold purchased"),
    ),
    "count": (
        COUNTS - {"weight"},
        _tier("play view click purchase order visit", "count counts cnt") | _tier("purchases"),
        _tier("weight"),
    ),
    "event": (
        _tier("event behavior behaviour", "type name") | _tier("action interaction", "type"),
        _tier("event behavior behaviour btag"),
    ),
    "maybe event": (_tier("action activity interaction type activitytype transactiontype"),),
    "return": (
        _tier("returned refunded cancelled canceled") | _tier("is was", "returned refunded"),
        RETURN_ROWS | _tier("returnflag returnedflag iscancelled iscanceled returnstatus"),
        _tier("status") | _tier("order financial item lineitem payment", "status"),
    ),
    "cancellation": (
        _tier("cancelled canceled refunded cancel cancellation refund", "at on date"),
        _tier("orderstatus"),
    ),
    "time": (
        _tier("timestamp ts datetime unixtime unixtimestamp unixreviewtime epoch epochseconds")
        | _tier("timestampms timems tstamp"),
        _tier("eventtimestamp eventtime"),
        _tier("date time when day tdat created dateadded daterated dateread")
        | _tier(_EVENTS, "at on date time datetime timestamp ts"),
    ),
    "order": (
        _tier(name_key(EXACT_ORDER)),
        _tier("order invoice receipt basket", "id uuid key code ref"),
        _tier("order invoice receipt basket", "no nr num number"),
        _tier("transaction purchase sale cart checkout", _ID_ENDINGS),
    ),
    "basket": (_tier("basket cart", _ID_ENDINGS) | _tier("basket cart"),),
    "maybe order": (_tier("order invoice receipt basket transaction"),),
    "description": (_DESCRIPTIONS, _tier("overview synopsis plot summary about")),
    "title among rows": (
        _tier(_ITEMS + " lineitem", "title") | _tier("item product lineitem", "name"),
        _tier("title"),
        _DESCRIPTIONS,
    ),
    "id": (_tier("id"),),
    "title": (
        _tier("title") | _tier(_ITEMS, "title"),
        _tier("name") | _tier(_ITEMS, "name"),
        _tier("movie product book film song game"),
    ),
}
# The names that mark a row as a header. The others are too likely to be data.
HEADER_NAMES = ("user", "item", "rating or count", "time", "id", "title")


def is_id_name(name: str) -> bool:
    """Whether this names user or item ids, and is unlikely to be an id itself."""
    return any(name_key(name) in NAMES[role][0] for role in ("user", "item", "id"))


def columns_named(role: str, header: Sequence[str]) -> list[int]:
    """The columns whose names suit a role best."""
    keys = [name_key(_REMARK.sub("", name)) for name in header]
    found = ([at for at, key in enumerate(keys) if key in tier] for tier in NAMES[role])
    return next(filter(None, found), [])
