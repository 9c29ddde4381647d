"""Typed JSON.

msgspec refuses lone surrogates, which is how Python spells a file name or argument that is not UTF-8.
So the standard library writes and reads what msgspec will not.
"""

import contextlib
import json
from typing import Any, TypeVar

import msgspec

from crannog.model.errors import CrannogError, InvalidRequestError, from_wire

T = TypeVar("T")


class ErrorBody(msgspec.Struct):
    code: str
    message: str
    hint: str = ""


def encode(value: object) -> bytes:
    return json.dumps(msgspec.to_builtins(value)).encode()


def encode_compactly(value: object) -> bytes:
    """Ten times as fast as `encode`, whose very bytes stored digests rest on. It too gives only ASCII."""
    try:
        text = msgspec.json.encode(value)
    except UnicodeError:
        return encode(value)
    return text if text.isascii() else encode(value)


def parse(text: bytes | memoryview | str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, UnicodeError):
        return json.loads(text if isinstance(text, str) else bytes(text))


def convert(value: object, kind: type[T], *, strict: bool = True) -> T:
    try:
        return msgspec.convert(value, kind, strict=strict)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InvalidRequestError(f"{error}.".replace("`$.", "`")) from None


def decode(text: bytes | memoryview | str, kind: type[T], *, strict: bool = True) -> T:
    # With no dictionaries in between, it takes a third of the time.
    with contextlib.suppress(msgspec.DecodeError, UnicodeError, RecursionError):
        return msgspec.json.decode(text, type=kind, strict=strict)
    try:
        value = parse(text)
    except (ValueError, RecursionError) as error:
        raise InvalidRequestError(f"The JSON is malformed: {error}.") from None
    return convert(value, kind, strict=strict)


def decode_error(text: bytes | memoryview) -> CrannogError:
    body = decode(text, ErrorBody)
    return from_wire(body.code, body.message, body.hint)
