"""What the routes take and give, with their limits."""

from __future__ import annotations

from typing import Any, Literal

from pydantic import BaseModel, Field, StrictInt

from fedrec_flwr.runs import request
from fedrec_flwr.runs.request import DEFAULT_K, BadField, Id, Text

MOST_BYTES = 4 * 2**20  # of a request's body
MOST_K, MOST_REASONS, MOST_LIKED, MOST_LISTED, MOST_VALUES = 1000, 10, 1000, 200_000, 100
DEFAULT_REASONS = 3


def check_sizes(body: Any) -> None:
    """Before validation, which would take seconds to list the faults of a huge object."""
    if isinstance(body, dict) and len(body) > MOST_VALUES:
        raise BadField("body", "it has too many fields.")
    for name, field in body.items() if isinstance(body, dict) else ():
        if isinstance(field, dict) and _too_many(field, depth=2):
            raise BadField(name, f"give {MOST_VALUES} names, and as many values for each, at most.")


def _too_many(values: Any, depth: int) -> bool:
    if not isinstance(values, dict | list):
        return False
    inner = values.values() if depth and isinstance(values, dict) else ()
    return len(values) > MOST_VALUES or any(_too_many(one, depth - 1) for one in inner)


class _Limited(request.Filters):
    site: Text | None = Field(None, description="Under partition=sites: ids are this site's own.")
    k: StrictInt = Field(DEFAULT_K, ge=1, le=MOST_K)
    candidates: request.Candidates = Field(None, max_length=MOST_LISTED)
    exclude: request.Excluded = Field(None, max_length=MOST_LISTED)
    where: request.Where = Field(None, max_length=MOST_VALUES)


class Recommend(_Limited, request.ListRequest):
    """Every field is optional."""

    user: Id | None = Field(None, description="An unknown or absent one gets a new user's list.")
    liked: request.Liked = Field(None, max_length=MOST_LIKED)
    attributes: request.Attributes = Field(None, max_length=MOST_VALUES)
    reasons: StrictInt = Field(DEFAULT_REASONS, ge=0, le=MOST_REASONS)


class Similar(_Limited):
    """Only `item` is required."""

    item: Id


class Item(BaseModel):
    """One of the catalogue."""

    item: str
    title: str | None


class FoundItem(Item):
    """One that a search found."""

    available: bool = Field(description="Whether a list may hold it.")
    details: dict[str, str] = Field(description="What tells it from others with the same title.")


class Found(BaseModel):
    """The result of a search, best first."""

    items: list[FoundItem]
    total: int = Field(description="How many match.")


class Attribute(BaseModel):
    """A column that `where` takes."""

    name: str
    numeric: bool
    values: list[str] = Field(description="Its first values, unless they are numbers.")


class Attributes(BaseModel):
    """Of the items."""

    attributes: list[Attribute]


class Entry(Item):
    """One place in a list."""

    score: float
    because: list[str] = Field(description="The history's items that added most to the score.")
    repeat: bool = Field(description="Whether the user has had it.")


class ItemList(BaseModel):
    """Best first."""

    items: list[Entry]
    ignored: list[str] = Field(description="The request's items that the catalogue lacks.")
    run: str = Field(description="The name of the run that made the list.")


class UserList(ItemList):
    """Best first."""

    new_user: bool = Field(description="Whether the data has no such user.")


class Health(BaseModel):
    """`stale` still answers, but from an older run or older data. Details need the token."""

    status: Literal["ok", "stale"]
    run: str | None = None
    users: int | None = None
    items: int | None = None
    sites: list[str] | None = None
    problem: str | None = None
    held_back: str | None = None


class Problem(BaseModel):
    """Every error."""

    error: str
    field: str | None
