"""Sandboxes in the states that the dashboard shows."""

import pytest

from crannog import CrannogError
from tests.support import out

HOSTILE = "<img src=x onerror=console.error(1)>"
COMMIT = "git add -A && git -c user.name=a -c user.email=a@example.com commit -qm one"


def with_repository(sandbox, branch="main", files=None):
    for path, content in (files or {"README.md": "# One\n"}).items():
        sandbox.files.write(path, content)
    out(sandbox, ["git", "init", "-qb", branch])
    out(sandbox, COMMIT)
    return sandbox


def add_profile(admin, name):
    """Its sandboxes fail if they have the variable BREAK, which their service then prints."""
    script = 'if [ -n "$BREAK" ]; then echo "$BREAK"; exit 3; fi; touch /tmp/up; sleep 1000'
    service = {"name": "app", "command": script, "ready": "test -e /tmp/up"}
    admin.call("PUT", f"/v1/profiles/{name}", {"services": [service]})


def create_failed(caller, log, **options):
    with pytest.raises(CrannogError):
        caller.create(env={"BREAK": log}, **options)


def statuses(caller):
    return {each["name"]: each["status"] for each in caller.call("GET", "/v1/sandboxes")}
