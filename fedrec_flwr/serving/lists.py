"""`/recommend` and `/similar`. They bypass FastAPI, whose work takes as long as scoring a user."""

from __future__ import annotations

import json
from typing import Any, TypeVar
from urllib.parse import parse_qsl

from pydantic import BaseModel, ValidationError
from pydantic_core import to_json
from starlette.responses import Response
from starlette.types import Scope

from fedrec_flwr.runs.request import BadField, explained
from fedrec_flwr.serving import schemas
from fedrec_flwr.serving.answers import Answers
from fedrec_flwr.serving.following import Follower

Asked = TypeVar("Asked", bound=BaseModel)
# Each route's request and reply, and the fields that a GET takes in its query.
ROUTES: dict[str, tuple[type[BaseModel], type[BaseModel], tuple[str, ...]]] = {
    "/recommend": (
        schemas.Recommend,
        schemas.UserList,
        ("user", "k", "reasons", "repeats", "shared_only", "site"),
    ),
    "/similar": (schemas.Similar, schemas.ItemList, ("item", "k", "site")),
}


class ListRoutes:
    """A fault of the request is a `BadField`."""

    def __init__(self, follower: Follower) -> None:
        self._follower, self._answers = follower, Answers()

    async def reply(self, scope: Scope, body: bytes) -> Response:
        """To a GET or a POST of one of `ROUTES`."""
        if scope["path"] == "/recommend":
            content = await self._recommend(_parsed(schemas.Recommend, scope, body))
        else:
            content = await self._similar(_parsed(schemas.Similar, scope, body))
        return Response(content, media_type="application/json")

    async def _recommend(self, asked: schemas.Recommend) -> bytes:
        named = None if asked.user is None else str(asked.user)
        served, user = self._follower.served.at(asked.site).find(named)
        query = served.listing.query(asked, has_user=named is not None)
        return await self._answers.to(served, user, query, similar=False)

    async def _similar(self, asked: schemas.Similar) -> bytes:
        served = self._follower.served.at(asked.site)
        query = served.listing.filtered(asked, [asked.item])
        if not len(query.liked):
            return to_json({"items": [], "ignored": query.ignored, "run": served.list_maker.name})
        return await self._answers.to(served, query.liked.item(), query, similar=True)


class Unreadable(BadField):
    """A body that is no text, or is nested without end."""


def _json(body: bytes) -> Any:
    try:
        content = json.loads(body) if body else None
    except json.JSONDecodeError as error:
        raise BadField("body", f"this is no JSON: {error}.") from None
    except (ValueError, RecursionError):
        raise Unreadable("body", "it cannot be read as JSON in UTF-8.") from None
    schemas.check_sizes(content)
    return {} if content is None else content


def _parsed(schema: type[Asked], scope: Scope, body: bytes) -> Asked:
    try:
        if scope["method"] == "POST":
            return schema.model_validate(_json(body))
        fields: dict[str, Any] = dict(parse_qsl(scope["query_string"].decode("latin-1"), True))
        for name in fields.keys() - ROUTES[scope["path"]][2]:
            known = name in schema.model_fields
            raise BadField(name, "send it in the body of a POST." if known else "no such field.")
        return schema.model_validate_strings(fields)
    except ValidationError as error:
        raise BadField(*explained(error)) from None
