"""Calls to port 49983 that E2B's clients have no method for."""

import contextlib
import json
import struct

import httpx


def headers_of(sandbox):
    return {
        "e2b-sandbox-id": sandbox.sandbox_id,
        "e2b-sandbox-port": "49983",
        "x-access-token": sandbox._envd_access_token,
    }


def rpc(sandbox, path, body, headers=None):
    return httpx.post(
        f"{sandbox.envd_api_url}/{path}", json=body, headers=headers_of(sandbox) | (headers or {})
    )


def enveloped(message):
    body = json.dumps(message).encode()
    return struct.pack(">BI", 0, len(body)) + body


@contextlib.contextmanager
def streamed(sandbox, path, body, headers=None):
    def replies():
        held = b""
        for piece in reply.iter_bytes():
            held += piece
            while len(held) >= 5 and len(held) >= (end := 5 + int.from_bytes(held[1:5])):
                yield json.loads(held[5:end])
                held = held[end:]

    content = b"".join(map(enveloped, body if isinstance(body, list) else [body]))
    headers = headers_of(sandbox) | {"content-type": "application/connect+json"} | (headers or {})
    with httpx.stream(
        "POST", f"{sandbox.envd_api_url}/{path}", content=content, headers=headers, timeout=60
    ) as reply:
        yield replies()
