"""Sends a server requests generated from its OpenAPI document, and fails on any 5xx. See scripts/fuzz-api.

It runs in a network namespace of its own, so no name that is generated can be looked up or pulled.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from crannog.api.app import ROUTES
from crannog.api.calls.route import SOCKET
from tests.server.support import running_server

# These never answer, or would end the run.
LEFT_OUT = {"stay_present", "follow_events", "watch_path", "stop_daemon"}
# These wait on a process, or take the sandbox that the others work in, so they get only generated names.
NOT_ON_THE_TARGET = {"delete_sandbox", "prune_sandbox", "release_sandbox", "set_term", "hibernate_sandbox"}


def aimed_at_a_sandbox(document):
    """Half the generated names are those of a sandbox and a process that exist."""
    known = {"sandbox": "target", "process": "done"}
    for operation in (each for methods in document["paths"].values() for each in methods.values()):
        if "application/x-tar" in operation.get("requestBody", {}).get("content", {}):
            bytes_of_any_kind = {"schema": {"type": "string", "format": "binary"}}
            operation["requestBody"]["content"] = {"application/octet-stream": bytes_of_any_kind}
        for parameter in operation["parameters"]:
            if parameter["name"] in known and operation["operationId"] not in NOT_ON_THE_TARGET:
                parameter["schema"] = {"anyOf": [{"enum": [known[parameter["name"]]]}, parameter["schema"]]}
    return document


def main(schemathesis, *options):
    with running_server(CRANNOG_STOP_GRACE="0") as server, tempfile.TemporaryDirectory() as scratch:
        admin = server.admin
        admin.create(name="target", ttl=0)
        admin.call("POST", "/v1/sandboxes/target/exec", {"id": "done", "command": "true"})
        admin.call("PUT", "/v1/workspaces/default/quota", {"sandboxes": 40})
        document = aimed_at_a_sandbox(admin.call("GET", "/openapi.json"))
        Path(scratch, "openapi.json").write_text(json.dumps(document))
        left_out = LEFT_OUT | {route.name for route in ROUTES if route.method == SOCKET}
        argv = [
            schemathesis,
            "run",
            "openapi.json",
            "--url",
            server.url,
            "-H",
            f"Authorization: Bearer {admin.key}",
        ]
        argv += ["--checks", "not_a_server_error", "--seed", "1", "--request-timeout", "120", *options]
        argv += [word for name in sorted(left_out) for word in ("--exclude-operation-id", name)]
        return subprocess.run(argv, cwd=scratch).returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
