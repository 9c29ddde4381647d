"""Reads a request's query and body into the types that its route names."""

import asyncio
import contextlib
import functools
from typing import Any, get_origin
from urllib.parse import parse_qsl

import msgspec
from starlette.requests import Request

from crannog.model import codec
from crannog.model.errors import InvalidRequestError, TooLargeError

MAX_JSON_BODY = 2 << 20
MAX_ANONYMOUS_BODY = 4096
MAX_PARAMETERS = 100


async def read_json(request: Request, kind: Any, limit: int, seconds: float | None) -> object:
    return codec.decode(await read_body(request, limit, seconds) or b"{}", kind)


async def read_body(request: Request, limit: int, seconds: float | None = None) -> bytes:
    body, declared = b"", int(request.headers.get("content-length", 0))
    if declared <= limit:
        try:
            async with asyncio.timeout(seconds) if seconds else contextlib.nullcontext():
                async for chunk in request.stream():
                    if len(body := body + chunk) > limit:
                        break
        except TimeoutError:
            raise InvalidRequestError(
                f"The request's body did not arrive within {seconds} seconds."
            ) from None
    if max(declared, len(body)) > limit:
        raise TooLargeError(f"The request is larger than {limit >> 10:,} KiB.")
    return body


def read_pairs(text: bytes) -> list[tuple[str, str]]:
    if text.count(b"&") >= MAX_PARAMETERS:
        raise TooLargeError(f"The query has more than {MAX_PARAMETERS} parameters.")
    return parse_qsl(text.decode(errors="surrogateescape"), True, errors="surrogateescape") if text else []


def read_query(pairs: list[tuple[str, str]], kind: Any) -> Any:
    values: dict[str, Any] = {}
    for name, value in pairs:
        values[name] = [*values.get(name, ()), value] if name in _repeatable(kind) else value
    return codec.convert(values, kind, strict=False)


@functools.cache
def _repeatable(kind: type[msgspec.Struct]) -> set[str]:
    return {field.name for field in msgspec.structs.fields(kind) if get_origin(field.type) is tuple}
