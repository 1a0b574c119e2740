"""The settings that decide how files are read; all are detected when left out."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

DASHED_KEYS = ConfigDict(
    frozen=True,
    extra="forbid",
    alias_generator=lambda name: name.replace("_", "-"),
    populate_by_name=True,
)


class ReadOptions(BaseModel):
    """Each field is also a command-line option and a TOML key, in dashed form."""

    model_config = DASHED_KEYS

    query: str | None = Field(
        default=None, description="The SELECT that gives the rows, if data is a database."
    )
    user_column: str | None = Field(
        default=None, description="Name or position (from 1) of the user ids."
    )
    item_column: str | None = Field(
        default=None, description="Name or position (from 1) of the item ids."
    )
    rating_column: str | None = Field(
        default=None, description="Name or position of the ratings, none, or any (a count will do)."
    )
    missing_ratings: str | None = Field(
        default=None, description="Numbers that stand for no rating, between commas, or none."
    )
    time_column: str | None = Field(
        default=None, description="Name or position of the times, none, or order (the file's)."
    )
    event_column: str | None = Field(
        default=None, description="Name or position of events such as view and purchase, or none."
    )
    event_weights: str | None = Field(
        default=None, description="How much each event counts: view=1, cart=3, purchase=8."
    )
    strength_column: str | None = Field(
        default=None, description="Name or position of quantities or counts, or none."
    )
    return_column: str | None = Field(
        default=None, description="Name or position of a flag or status for returns, or none."
    )
    order_column: str | None = Field(
        default=None, description="Name or position of the order or basket of a row, or none."
    )
    title_column: str | None = Field(
        default=None, description="Name of the titles in the items file or among the rows, or none."
    )
    group_column: str | None = Field(
        default=None,
        description="Name of the items file's column for a variant's product, or none.",
    )
    missing_ids: str | None = Field(
        default=None,
        description="More ids that, like NA, stand for nobody; none keeps NA as an id.",
    )
    attribute_spelling: Literal["loose", "exact"] | None = Field(
        default=None, description="exact: Red and red differ, 5 kg is no number, and 12 is no code."
    )
    separator: str | None = Field(
        default=None, description="What separates cells: ; | :: tab space ..."
    )
    header: Literal["first-row", "none"] | None = Field(
        default=None, description="Whether the interactions file starts with column names."
    )
    decimal: Literal["point", "comma"] | None = Field(default=None, description="The decimal mark.")
    encoding: str | None = Field(
        default=None, description="Text encoding, such as cp1252, if not UTF-8."
    )
    date_order: Literal["day-first", "month-first", "year-first"] | None = Field(
        default=None, description="How to read a date such as 01/02/03."
    )
    layout: Literal["pairs", "lists"] | None = Field(
        default=None,
        description="One interaction a line (pairs), or a user and their items (lists).",
    )
    users_file: str | None = Field(default=None, description="File of user attributes, id first.")
    items_file: str | None = Field(
        default=None, description="File of titles and item attributes, id first."
    )
    # No option: `as_recorded` sets it, so that an earlier release's run finds its rows as it did.
    read_as: Literal["0.2"] | None = None

    @property
    def title_floor(self) -> int:
        """How many users must have a title among the rows. Only a run hands titles over."""
        return 1


# Those that may differ for the later rows of a run's users.
LATER_READING = ReadOptions.model_fields.keys() - {
    *("users_file", "items_file", "title_column", "attribute_spelling", "read_as")
}


def as_recorded(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A run's settings (dashed keys). Those of 0.2.0 and earlier lack `read-as`."""
    return {"read-as": "0.2", **settings}


def format_1_reading(settings: Mapping[str, Any]) -> dict[str, str]:
    """What to add to the settings (dashed keys) of a run from 0.1.0 to read its data as it did."""
    off = ("strength-column", "event-column", "return-column", "title-column")
    return {
        "rating-column": settings.get("rating-column") or "any",
        "attribute-spelling": "exact",
        **dict.fromkeys((*off, "missing-ratings", "missing-ids"), "none"),
    }
