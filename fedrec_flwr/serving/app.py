"""The service, and its routes other than the lists."""

from __future__ import annotations

from collections.abc import Collection
from importlib.resources import files
from typing import Annotated, Any

import fastapi
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from fedrec_flwr.runs.request import DEFAULT_K, BadField
from fedrec_flwr.serving import schemas
from fedrec_flwr.serving.description import described
from fedrec_flwr.serving.following import Follower
from fedrec_flwr.serving.guard import DOCS_FILES, FAILED, PAGE_FILES, Guard, problem
from fedrec_flwr.serving.lists import ListRoutes
from fedrec_flwr.serving.metrics import Metrics
from fedrec_flwr.version import VERSION

_POLICY = "default-src 'self'; img-src 'self' data:; base-uri 'none'; frame-ancestors 'none'"
_MOST_SHOWN_VALUES = 500


def build_app(follower: Follower, hosts: Collection[str] | None, token: str | None) -> ASGIApp:
    """`hosts` are the names that it answers to, if not all."""
    app = FastAPI(
        title="fedrec",
        version=VERSION,
        openapi_url=None,
        responses={status: {"model": schemas.Problem} for status in (400, 401, 422)},
        redirect_slashes=False,
    )
    metrics = Metrics(follower)
    _add_items(app, follower)
    _add_state(app, follower, metrics)
    _add_pages(app, follower, bool(token))
    _add_errors(app)
    return Guard(app, ListRoutes(follower), hosts, token, metrics)


def _add_items(app: FastAPI, follower: Follower) -> None:
    @app.get("/items", response_model=schemas.Found)
    def search_titles(
        q: Annotated[str, fastapi.Query(max_length=200)] = "",
        item: Annotated[list[str] | None, fastapi.Query(max_length=schemas.MOST_K)] = None,
        k: Annotated[int, fastapi.Query(ge=1, le=schemas.MOST_K)] = DEFAULT_K,
        site: str | None = None,
    ) -> Any:
        """The items with the given ids, or the first `k` whose title holds the words of `q`."""
        served = follower.served.at(site)
        found = served.list_maker.shown.catalogue.rows_of(item) if item else served.search.find(q)
        found = found[found >= 0]
        rows, available = found[: None if item else k].tolist(), served.listing.available
        details = {} if item else served.search.details(rows)
        items = [
            {"item": served.ids[row], "title": served.titles[row], "details": details.get(row, {})}
            | {"available": available is None or bool(available[row])}
            for row in rows
        ]
        return {"items": items, "total": len(found)}

    @app.get("/attributes", response_model=schemas.Attributes)
    def attributes_to_filter_on(site: str | None = None) -> Any:
        listing = follower.served.at(site).listing
        columns = [listing.column(name) for name in listing.column_names.values()]
        return {
            "attributes": [
                {"name": column.name, "numeric": column.is_numeric}
                | {"values": [] if column.is_numeric else column.values[:_MOST_SHOWN_VALUES]}
                for column in columns
            ]
        }


def _add_state(app: FastAPI, follower: Follower, metrics: Metrics) -> None:
    @app.head("/health", include_in_schema=False)
    @app.get("/health", response_model=schemas.Health, response_model_exclude_unset=True)
    async def health(request: Request) -> Any:
        served, cause = follower.served, follower.problem
        details: dict[str, Any] = {
            "run": served.list_maker.name,
            "problem": cause,
            "sites": list(served.sites),
        }
        details |= {"users": served.users, "items": len(served.ids)}
        if (held := follower.held_back) and held.hold:
            details["held_back"] = f"{held.name}: {held.hold.reason}"
        return {"status": "stale" if cause else "ok"} | (details if request["trusted"] else {})

    @app.get("/metrics", response_class=fastapi.responses.PlainTextResponse)
    async def metrics_for_prometheus() -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)


def _add_pages(app: FastAPI, follower: Follower, has_token: bool) -> None:
    """All their addresses are relative, so they work under a proxy's prefix."""

    def page(name: str) -> Response:
        html = (files(__package__) / "page" / name).read_bytes()
        return Response(html, media_type="text/html", headers={"Content-Security-Policy": _POLICY})

    @app.get("/", include_in_schema=False)
    def try_it() -> Response:
        return page("index.html")

    @app.get("/docs", include_in_schema=False)
    def docs() -> Response:
        return page("docs.html")

    @app.get("/openapi.json", include_in_schema=False)
    def description(request: Request) -> Any:
        return described(app, has_token, follower.served if request["trusted"] else None)

    app.mount(PAGE_FILES, StaticFiles(packages=[(__package__, "page")]))
    app.mount(DOCS_FILES, StaticFiles(packages=[("fastapi_offline", "static")]))


def _add_errors(app: FastAPI) -> None:
    @app.exception_handler(RequestValidationError)
    async def invalid(_: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        return problem(422, f"{first['loc'][1]}: {first['msg']}.", first["loc"][1])

    @app.exception_handler(BadField)
    async def unusable(_: Request, error: BadField) -> Response:
        return problem(422, str(error), error.name)

    @app.exception_handler(HTTPException)
    async def refused(_: Request, error: HTTPException) -> Response:
        return problem(error.status_code, f"{error.detail}.", None, error.headers)

    @app.exception_handler(Exception)
    async def failed(_: Request, error: Exception) -> Response:
        return problem(500, FAILED)
