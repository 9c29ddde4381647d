"""The OpenAPI document, written from the route table."""

import re
from typing import Any

import msgspec

from crannog.api.calls.paging import Page
from crannog.api.calls.route import ANYONE, SOCKET, Route
from crannog.model import wire
from crannog.model.codec import ErrorBody
from crannog.model.version import __version__

_JSON = "application/json"


def openapi_document(routes: list[Route]) -> dict[str, Any]:
    kinds = list({kind: None for route in routes for kind in (route.body, route.returns, ErrorBody) if kind})
    references, components = msgspec.json.schema_components(kinds, ref_template="#/components/schemas/{name}")
    schemas = dict(zip(kinds, references, strict=True))
    paths: dict[str, dict[str, Any]] = {}
    for route in routes:
        paths.setdefault(route.path, {})["get" if route.method == SOCKET else route.method.lower()] = (
            _operation(route, schemas)
        )
    return {
        "openapi": "3.1.0",
        "info": {"title": "Crannog", "version": __version__},
        "paths": paths,
        "components": {
            "schemas": components,
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
    }


def _operation(route: Route, schemas: dict[Any, Any]) -> dict[str, Any]:
    content: dict[str, Any] = {_JSON: {"schema": schemas[route.returns]}} if route.returns else {}
    if route.gives:
        content |= {route.gives: {}, wire.MEDIA_TYPE: {}}
    operation = {
        "operationId": route.handler.__name__,
        "summary": route.handler.__doc__,
        "security": []
        if route.scopes is ANYONE
        else [{"key": [scope]} for scope in route.scopes] or [{"key": []}],
        "parameters": _parameters(route),
        "responses": {
            str(route.status): {"description": "Done."} | ({"content": content} if content else {}),
            "default": {"description": "An error.", "content": {_JSON: {"schema": schemas[ErrorBody]}}},
        },
    }
    if route.body:
        operation["requestBody"] = {"required": True, "content": {_JSON: {"schema": schemas[route.body]}}}
    elif route.takes:
        operation["requestBody"] = {"content": {route.takes: {}}}
    return operation


def _parameters(route: Route) -> list[dict[str, Any]]:
    kinds = (route.query, Page) if route.order else (route.query,)
    queries = [msgspec.json.schema(kind)["$defs"][kind.__name__] for kind in kinds]
    return [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        for name in re.findall(r"{(\w+)}", route.path)
    ] + [
        {"name": name, "in": "query", "required": name in query["required"], "schema": schema}
        for query in queries
        for name, schema in query["properties"].items()
    ]
