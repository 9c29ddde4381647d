"""What the template in a request to create a sandbox stands for."""

from crannog.api.e2b.route import E2bCall
from crannog.control.templates.names import profile_name, split_name


def profile_of(call: E2bCall, template: str) -> str:
    """The name of the profile that a template's id, name or `name:tag` means, if there is one."""
    return profile_name(*split_name(template))


def source_of(call: E2bCall, template: str) -> dict[str, str]:
    """As fields of a SandboxSpec."""
    return {"profile": profile_of(call, template)}
