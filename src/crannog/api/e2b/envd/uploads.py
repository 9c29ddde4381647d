"""POST /files. Each file is written whole or not at all."""

from collections.abc import AsyncIterator
from typing import Any

import msgspec
from starlette.datastructures import Headers

from crannog.api.calls.route import Raw
from crannog.api.e2b.envd import codings, operations
from crannog.api.e2b.envd.entries import written_info
from crannog.api.e2b.envd.multipart import Form
from crannog.api.e2b.envd.signatures import FileQuery, by_token_or_signature
from crannog.api.e2b.route import ENVD_PORT, E2bCall, E2bRoutes
from crannog.model import codec
from crannog.model.errors import InvalidRequestError, TooLargeError

routes = E2bRoutes(ENVD_PORT)

_METADATA_HEADER = "x-metadata-"
_ATTRIBUTE_PREFIX = len("user.e2b.")
_MAX_ATTRIBUTE_NAME = 255
_MAX_METADATA = 4096


class Composition(msgspec.Struct):
    source_paths: list[str]
    destination: str
    username: str = ""


@routes.add("POST", "/files", query=FileQuery, identify=by_token_or_signature)
async def upload_files(call: E2bCall) -> Raw:
    async def write(path: str, content: AsyncIterator[bytes]) -> None:
        if not path:
            raise InvalidRequestError("The upload names no path.", "A signed URL must have its own.")
        if path in written:
            raise InvalidRequestError(f"The upload has {path} twice.", "Only the first was written.")
        user = query.username or None
        entry = await call.caller.send(
            operations.write_file, content, path=path, user=user, metadata=metadata
        )
        written[path] = written_info(entry)

    query, headers = call.query, call.request.headers
    written: dict[str, dict[str, Any]] = {}
    metadata, content_type = _metadata_in(headers), headers.get("content-type", "")
    body = codings.decoded(call.request.stream(), headers.get("content-encoding", ""))
    media_type = content_type.partition(";")[0].strip().lower()
    if media_type == "application/octet-stream":
        await write(query.path, body)
    elif media_type == "multipart/form-data":
        form = Form(body, content_type)
        # A signature covers the query alone, so a form's own names would open every path.
        may_name_paths = "x-access-token" in headers
        async for name in form.files("file"):
            await write(query.path or (name if may_name_paths else ""), form.content())
    else:
        raise InvalidRequestError("An upload must be multipart/form-data or application/octet-stream.")
    reply = codec.encode(list(written.values()))
    return Raw(reply, "application/json", headers={"access-control-allow-origin": "*"})


@routes.add("POST", "/files/compose", body=Composition)
async def compose_file(call: E2bCall) -> object:
    asked = call.body
    entry = await call.caller.ask(
        operations.compose_file,
        path=asked.destination,
        sources=asked.source_paths,
        user=asked.username or None,
    )
    return written_info(entry)


def _metadata_in(headers: Headers) -> dict[str, str]:
    metadata = {
        name.removeprefix(_METADATA_HEADER): value
        for name, value in reversed(headers.items())  # Of two, the first counts.
        if name.startswith(_METADATA_HEADER) and name != _METADATA_HEADER
    }
    for key, value in metadata.items():
        if len(key) > (longest := _MAX_ATTRIBUTE_NAME - _ATTRIBUTE_PREFIX):
            raise TooLargeError(f"A key of the metadata is longer than {longest} bytes.")
        if not (value.isascii() and value.isprintable()):
            raise InvalidRequestError(f"The metadata {key!r} is not printable ASCII.")
    if sum(_ATTRIBUTE_PREFIX + len(key) + len(value) for key, value in metadata.items()) > _MAX_METADATA:
        raise TooLargeError(f"The metadata comes to more than {_MAX_METADATA} bytes.")
    return metadata
