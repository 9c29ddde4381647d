"""What the template in a request to create a sandbox stands for."""

from typing import Any

from crannog.api.e2b.route import E2bCall
from crannog.api.e2b.snapshots import find_snapshot
from crannog.control.templates.names import profile_name, split_name


def profile_of(call: E2bCall, template: str) -> str:
    """The name of the profile that a template's id, name or `name:tag` means, if there is one."""
    return profile_name(*split_name(template))


def source_of(call: E2bCall, template: str) -> dict[str, Any]:
    """As fields of a SandboxSpec."""
    profile = profile_of(call, template)
    is_profile = call.control.profiles.get(call.principal.workspace, profile)
    if is_profile or not (snapshot := find_snapshot(call, template)) or not (kept := snapshot.e2b):
        return {"profile": profile}
    # Its files are whole without the profile, which may have been deleted since.
    profile = kept.profile if call.control.profiles.get(snapshot.workspace, kept.profile) else "base"
    files_only = snapshot.owner != call.principal.member  # E2B's clients have no way to ask for that.
    return {
        "snapshot": snapshot.id,
        "files_only": files_only,
        "profile": profile,
        "size": kept.size,
        "env": kept.env,
    }
