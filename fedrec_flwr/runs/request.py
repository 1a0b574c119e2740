"""What may be asked of a list. Python, the command line and HTTP all fill these in."""

from __future__ import annotations

from enum import StrEnum
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    StrictBool,
    StrictFloat,
    StrictInt,
    StrictStr,
    ValidationError,
)

from fedrec_flwr.errors import FedrecError

DEFAULT_K = 20

Text = Annotated[StrictStr, Field(max_length=2000)]  # the limit also refuses invalid Unicode
Id = Text | StrictInt  # compared as text
Value = Text | StrictInt | StrictFloat | StrictBool
Ids = Annotated[list[Id], Field(fail_fast=True)]
Values = Annotated[list[Value], Field(fail_fast=True)]
Sign = Literal["=", "!=", "<", "<=", ">", ">="]

Candidates = Annotated[Ids | None, Field(description="Only these items.")]
Excluded = Annotated[Ids | None, Field(description="Not these items.")]
Liked = Annotated[Ids | None, Field(description="A new user's items or a basket, oldest first.")]
Attributes = Annotated[dict[Text, Value] | None, Field(description="The user's.")]
Where = Annotated[
    dict[Text, Value | Values | dict[Sign, Value | Values]] | None,
    Field(description='By column of the items file: a value, any of a list, or {"<": 20}.'),
]


class Repeats(StrEnum):
    """Whether a list holds what its user has had."""

    NEVER = "never"
    ONLY = "only"
    MIX = "mix"


class BadField(FedrecError):
    """A part of a request that cannot be used."""

    def __init__(self, name: str, cause: object) -> None:
        super().__init__(f"{name}: {cause}")
        self.name = name


class Filters(BaseModel):
    """What may be in a list of any kind."""

    model_config = ConfigDict(extra="forbid")

    k: StrictInt = Field(default=DEFAULT_K, ge=1)
    candidates: Candidates = None
    exclude: Excluded = None
    where: Where = None

    @classmethod
    def of(cls, **fields: Any) -> Self:
        """Checked, with errors for the person at the keyboard."""
        try:
            return cls(**fields)
        except ValidationError as error:
            name, cause = explained(error)
        if cls.model_fields[name].annotation is int:
            least = next(rule.ge for rule in cls.model_fields[name].metadata if hasattr(rule, "ge"))
            raise FedrecError(f"{name}={fields[name]!r}: give a whole number of at least {least}.")
        raise BadField(name, cause)


class ListRequest(Filters):
    """All but whom the list is for."""

    liked: Liked = None
    attributes: Attributes = None
    repeats: Repeats | None = Field(default=None, description="By default, as the run was trained.")
    reasons: StrictInt = Field(default=0, ge=0)
    shared_only: StrictBool = Field(
        default=False, description="Leave out what a client fitted on its own rows."
    )


def explained(error: ValidationError) -> tuple[str, str]:
    """The first faulty field, and its fault under that of its forms which came nearest."""
    faults = error.errors(include_url=False)
    own = [fault for fault in faults if fault["loc"][:1] == faults[0]["loc"][:1]]
    nearest = max(own, key=lambda fault: (not fault["type"].endswith("_type"), len(fault["loc"])))
    return str(next(iter(nearest["loc"]), "body")), f"{nearest['msg']}."
