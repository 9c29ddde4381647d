"""Builds the API's paths. Whatever a user typed stays one component or one value."""

from __future__ import annotations

from crannog.model.errors import InvalidRequestError

_UNRESERVED = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-._~"
_MAX_VALUE = 4096


def _quote(text: str) -> str:
    """As urllib.parse.quote, which takes longer to import than a command takes to run."""
    try:
        data = text.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        raise InvalidRequestError(f"{text!r} is not valid text.") from None
    if len(data) > _MAX_VALUE:
        raise InvalidRequestError(f"{text[:40]!r}... is longer than {_MAX_VALUE} bytes.")
    return "".join([chr(byte) if byte in _UNRESERVED else f"%{byte:02X}" for byte in data])


def _component(text: str, what: str) -> str:
    if not text or "/" in text:  # The server decodes a path before it routes it.
        raise InvalidRequestError(f"{text!r} cannot name a {what}.")
    return _quote(text)


def sandbox_path(reference: str) -> str:
    return f"/v1/sandboxes/{_component(reference, 'sandbox')}"


def snapshot_path(reference: str) -> str:
    return named_path("snapshot", reference)


def named_path(kind: str, name: str) -> str:
    return f"/v1/{kind}s/{_component(name, kind)}"


def process_path(sandbox: str, process_id: str) -> str:
    return f"{sandbox_path(sandbox)}/processes/{_component(process_id, 'process')}"


def with_query(path: str, /, **values: object) -> str:
    """None is left out, and a list is repeated."""
    pairs = [
        f"{name}={_quote(str(item).lower() if isinstance(item, bool) else str(item))}"
        for name, value in values.items()
        for item in (value if isinstance(value, list | tuple) else [value])
        if item is not None
    ]
    return f"{path}?{'&'.join(pairs)}" if pairs else path
