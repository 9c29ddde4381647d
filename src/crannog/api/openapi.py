"""The OpenAPI document, written from the route table."""

import re
from typing import Any

import msgspec

from crannog.api.route import Route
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
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, schemas)
    return {
        "openapi": "3.1.0",
        "info": {"title": "Crannog", "version": __version__},
        "paths": paths,
        "components": {"schemas": components},
    }


def _operation(route: Route, schemas: dict[Any, Any]) -> dict[str, Any]:
    content: dict[str, Any] = {_JSON: {"schema": schemas[route.returns]}} if route.returns else {}
    if route.gives:
        content |= {route.gives: {}, wire.MEDIA_TYPE: {}}
    operation = {
        "operationId": route.handler.__name__,
        "summary": route.handler.__doc__,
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
    (query,) = msgspec.json.schema(route.query)["$defs"].values()
    return [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        for name in re.findall(r"{(\w+)}", route.path)
    ] + [
        {"name": name, "in": "query", "required": name in query["required"], "schema": schema}
        for name, schema in query["properties"].items()
    ]
