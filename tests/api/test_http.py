"""The API as a plain HTTP client sees it."""

import io
import json
import subprocess
import tarfile

import pytest
from openapi_spec_validator import validate

from crannog.api.app import ROUTES


@pytest.fixture
def curl(home):
    def request(method, path, body=None, *headers):
        argv = [
            "curl",
            "-sS",
            "--unix-socket",
            home.path / "daemon.sock",
            "-X",
            method,
            f"http://crannog{path}",
        ]
        argv += ["-w", "%{stderr}%{http_code}", *(f"-H{header}" for header in headers)]
        data = body if isinstance(body, bytes | None) else json.dumps(body).encode()
        done = subprocess.run(
            [*argv, *(["--data-binary", "@-"] if data else [])], input=data, capture_output=True
        )
        return int(done.stderr[-3:]), done.stdout

    return request


def test_the_document_is_valid_and_has_every_route(curl):
    document = json.loads(curl("GET", "/openapi.json")[1])
    validate(document)
    assert all(
        document["paths"][route.path][route.method.replace("SOCKET", "GET").lower()]["summary"]
        for route in ROUTES
    )


def test_a_sandbox_can_be_used_with_curl_alone(curl):
    assert curl("POST", "/v1/sandboxes", {"name": "plain"})[0] == 201
    assert curl("PUT", "/v1/sandboxes/plain/files?path=a%20b", b"\xff\x00")[0] == 204
    assert curl("GET", "/v1/sandboxes/plain/files?path=a%20b") == (200, b"\xff\x00")
    reply = json.loads(curl("POST", "/v1/sandboxes/plain/exec", {"command": "ls; exit 2"})[1])
    assert (reply["stdout"], reply["process"]["exit_code"]) == ("a b\n", 2)
    archive = curl("GET", "/v1/sandboxes/plain/files/archive?path=.")[1]
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        assert tar.getnames() == [".", "./a b"]
    assert curl("GET", "/v1/sandboxes/plain/files/archive?path=absent")[0] == 404
    assert curl("PUT", "/v1/sandboxes/plain/files/archive?path=/tmp/copy", archive)[0] == 204
    assert curl("DELETE", "/v1/sandboxes/plain")[0] == 204


def test_a_retried_create_makes_one_sandbox(curl):
    replies = [
        json.loads(curl("POST", "/v1/sandboxes", {"name": "once"}, "Idempotency-Key: k")[1]) for _ in range(2)
    ]
    assert replies[0]["id"] == replies[1]["id"]


def test_a_retried_command_runs_once(curl, sandbox):
    command = {"id": "same", "command": "echo x >> count; cat count"}
    replies = [json.loads(curl("POST", f"/v1/sandboxes/{sandbox.id}/exec", command)[1]) for _ in range(2)]
    assert [reply["stdout"] for reply in replies] == ["x\n", "x\n"]
    assert curl("POST", f"/v1/sandboxes/{sandbox.id}/exec", command | {"id": "../x"})[0] == 400


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "code"),
    [
        ("POST", "/v1/sandboxes", b"{", 400, "invalid_request"),
        ("POST", "/v1/sandboxes", b"\xff", 400, "invalid_request"),
        ("POST", "/v1/sandboxes", b"[" * 100_000, 400, "invalid_request"),
        ("POST", "/v1/sandboxes", b'{"colour": 1}', 400, "invalid_request"),
        ("POST", "/v1/sandboxes", b'{"name": "\\ud800"}', 400, "invalid_request"),
        ("POST", "/v1/sandboxes", b'{"image": "/\\ud800"}', 400, "invalid_request"),
        ("POST", "/v1/sandboxes", b" " * 3_000_000, 413, "too_large"),
        ("GET", "/v1/sandboxes?colour=red", None, 400, "invalid_request"),
        ("GET", "/v1/sandboxes/ghost", None, 404, "sandbox_not_found"),
        ("GET", "/v2", None, 404, "not_found"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_errors_have_a_code_and_a_message(curl, method, path, body, status, code):
    found, reply = curl(method, path, body)
    error = json.loads(reply)
    assert (found, error["code"]) == (status, code)
    assert error["message"]
