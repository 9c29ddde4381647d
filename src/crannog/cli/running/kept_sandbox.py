"""How the same `crannog run` line comes back to the same sandbox."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
from typing import Any

from crannog import ConflictError, Sandbox, SandboxNotFoundError
from crannog.cli.running.run_line import SHELL_AGENT
from crannog.model import codec
from crannog.sdk.arguments import image_reference, parse_mounts
from crannog.sdk.client import default_client
from crannog.sdk.sync.api import Api


def keyed(wanted: dict[str, Any], agent: str, revision: int | None, project: str | None) -> dict[str, Any]:
    """The same agent, directories and options make the same key, and so find the same sandbox."""
    if "key" in wanted or ("name" in wanted and agent == SHELL_AGENT and not project):
        return wanted
    mounts = parse_mounts(wanted.get("mounts", ()))
    identity = wanted | {
        "mounts": mounts,
        "image": image_reference(wanted.get("image", "host")),
        "wait": None,
    }
    # A server's names are shared by a workspace, and its keys are each member's own.
    client = default_client()
    member = Api(client).call("GET", "/v1/me")["member"] if client.server else None
    identity |= {name: value for name, value in (("member", member), ("revision", revision)) if value}
    digest = hashlib.sha256(codec.encode(sorted(identity.items()))).hexdigest()
    key = f"{agent}:{digest}"
    if "name" in wanted:
        return wanted | {"key": key}
    place = (
        os.path.basename(project) if project else member or (mounts and os.path.basename(mounts[0].source))
    )
    name = f"{agent[:15]}-{re.sub(r'[^A-Za-z0-9_.]+', '-', place or '')[:40]}".strip("-")
    with contextlib.suppress(SandboxNotFoundError):
        # Another member's sandbox may have the name and not be visible.
        if member or Sandbox.get(name).last_seen.key != key:
            name += f"-{digest[:6]}"
    return wanted | {"key": key, "name": name}


def find_or_create(wanted: dict[str, Any], given: dict[str, Any]) -> Sandbox:
    """A name that is taken means that sandbox, unless what was `given` asks for more than it may have."""
    try:
        return Sandbox.create(**wanted)
    except ConflictError as conflict:
        if not given.keys() <= {"name", "mounts", "wait", "agent", "used_by"} or "name" not in given:
            raise
        try:
            existing = Sandbox.get(given["name"])
        except SandboxNotFoundError:  # The conflict was another one, such as a retired agent.
            raise conflict from None
        seen = existing.last_seen
        if "mounts" in given and set(parse_mounts(given["mounts"])) != set(seen.mounts):
            raise
        if (
            given.get("agent", seen.agent) != seen.agent
            or given.get("used_by", {}).items() - seen.used_by.items()
        ):
            raise
        return existing
