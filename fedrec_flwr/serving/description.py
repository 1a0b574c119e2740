"""The API's description, which `/docs` shows."""

from __future__ import annotations

from typing import Any

import numpy as np
from fastapi import FastAPI
from pydantic.json_schema import models_json_schema

from fedrec_flwr.runs.list_maker import NEW_USER
from fedrec_flwr.runs.query import Query
from fedrec_flwr.serving import schemas
from fedrec_flwr.serving.lists import ROUTES
from fedrec_flwr.serving.served import Served

_SCHEMAS = "#/components/schemas/"
_SUMMARIES = {"/recommend": "A user's list", "/similar": "The items most like one item"}
_ERRORS = (400, 401, 408, 413, 415, 422, 503)


def described(app: FastAPI, has_token: bool, served: Served | None) -> dict[str, Any]:
    """Its examples name an item of `served`, which is `None` for a caller without the token."""
    models: list[Any] = [
        schemas.Problem,
        *(model for route in ROUTES.values() for model in route[:2]),
    ]
    _, found = models_json_schema(
        [(model, "validation") for model in models], ref_template=_SCHEMAS + "{model}"
    )
    whole, item = app.openapi(), _an_item(served) if served else "ITEM"
    examples = {"/recommend": {"liked": [item], "k": 5}, "/similar": {"item": item, "k": 5}}
    paths = {path: _operations(path, found["$defs"], examples[path]) for path in ROUTES}
    components = {"schemas": whole["components"]["schemas"] | found["$defs"]}
    # The server's address is relative, so that it holds under any prefix.
    whole = whole | {"servers": [{"url": "."}], "paths": paths | whole["paths"]}
    if has_token:
        components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        whole["security"] = [{"token": []}]
    return whole | {"components": components}


def _an_item(served: Served) -> str:
    query = Query(1, allowed=served.listing.available)
    return served.ids[served.list_maker.lists(np.array([NEW_USER]), [query]).items.item()]


def _operations(path: str, models: dict[str, Any], example: dict[str, Any]) -> dict[str, Any]:
    asked, reply, in_query = ROUTES[path]
    schema = models[asked.__name__]
    responses = {"200": {"description": "The list.", **_json(reply.__name__)}}
    responses |= {str(code): {"description": "An error.", **_json("Problem")} for code in _ERRORS}
    parameters = [
        {
            "name": name,
            "in": "query",
            "required": name in schema.get("required", ()),
            "schema": schema["properties"][name],
            **({"example": example[name]} if name in example else {}),
        }
        for name in in_query
    ]
    body = {"required": "required" in schema, **_json(asked.__name__, example=example)}
    summary = _SUMMARIES[path]
    return {
        "get": {"summary": summary, "parameters": parameters, "responses": responses},
        "post": {
            "summary": f"{summary}, with filters",
            "requestBody": body,
            "responses": responses,
        },
    }


def _json(model: str, **more: Any) -> dict[str, Any]:
    return {"content": {"application/json": {"schema": {"$ref": _SCHEMAS + model}, **more}}}
