"""`schema.toml`: the declared, public description of attributes and ratings."""

from __future__ import annotations

import tomllib
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, ValidationError, field_validator

from fedrec_flwr.data.attributes.encoding import Attribute, feature_names
from fedrec_flwr.data.limits import check_limit
from fedrec_flwr.data.public import Public, Schema
from fedrec_flwr.data.text import name_key, printable
from fedrec_flwr.errors import FedrecError


class Declaration(BaseModel):
    """The content of the file."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    format: Literal[1] = 1
    derived: tuple[Literal["catalogue", "schema"], ...] = ()
    rating_range: tuple[FiniteFloat, FiniteFloat] | None = Field(default=None, alias="rating-range")
    user: tuple[Attribute, ...] = ()
    item: tuple[Attribute, ...] | None = None  # None: infer them from the items file

    @field_validator("user", "item", mode="before")
    @classmethod
    def _from_tables(cls, tables: Any) -> Any:
        if not isinstance(tables, dict) or not all(isinstance(t, dict) for t in tables.values()):
            raise ValueError("write one table an attribute, such as [user.gender]")
        if len(set(map(name_key, tables))) < len(tables):
            raise ValueError("two attributes have the same name")
        return [{**fields, "name": name} for name, fields in tables.items()]

    @field_validator("rating_range")
    @classmethod
    def _ascending(cls, ends: tuple[float, float]) -> tuple[float, float]:
        if ends[0] > ends[1]:
            raise ValueError("write the lowest rating first")
        return ends

    def to_schema(self) -> Schema:
        """The part that concerns users and ratings."""
        return Schema(self.user, self.rating_range, "schema" in self.derived)


def parse_declaration(name: str, text: str) -> Declaration:
    """Read the text of a `schema.toml`."""
    try:
        content = tomllib.loads(text)
        declaration = Declaration.model_validate(content)
    except tomllib.TOMLDecodeError as error:
        raise FedrecError(printable(f"{name}: not valid TOML: {error}.")) from error
    except ValidationError as error:
        first = error.errors()[0]
        path = list(first["loc"])
        if path[0] in ("user", "item") and len(path) > 1:
            path[1] = list(content[str(path[0])])[int(path[1])]
        cause = "unknown key" if first["type"] == "extra_forbidden" else first["msg"]
        key = ".".join(part for part in path if isinstance(part, str))
        raise FedrecError(
            printable(f"{name}, {key}: {cause.removeprefix('Value error, ')}.")
        ) from error
    for attributes in (declaration.user, declaration.item or ()):
        check_limit("attribute values", len(feature_names(attributes)), name)
    return declaration


def declaration_text(public: Public) -> str:
    """The `schema.toml` that, with the items, gives `public` back."""
    import tomli_w

    catalogue, schema = public.catalogue, public.schema
    parts = {"catalogue": catalogue.derived, "schema": schema.derived}
    content: dict[str, Any] = {"format": 1, "derived": [part for part in parts if parts[part]]}
    if schema.rating_range:
        content["rating-range"] = list(schema.rating_range)
    for role, attributes in (("user", schema.user_attributes), ("item", catalogue.attributes)):
        content[role] = {
            attribute.name: attribute.model_dump(exclude={"name"}, exclude_defaults=True)
            for attribute in attributes
        }
    return "# 'derived' lists the parts that came from private rows.\n" + tomli_w.dumps(content)
