"""Makes the sandbox of an approved plan: whole, or not at all."""

import os
from collections.abc import Callable

import msgspec

from crannog.model.errors import ConflictError, CrannogError, InvalidRequestError
from crannog.model.ports import PortRequest
from crannog.model.providers import AUTO, CLOUD
from crannog.model.sandbox import ENVFILE_LABEL
from crannog.model.sizes import DEFAULT_SIZE, Size, named_size
from crannog.sdk.arguments import image_reference, is_in_registry
from crannog.sdk.client import Client
from crannog.sdk.clone_source import project_at, project_label
from crannog.sdk.envfile import secrets
from crannog.sdk.envfile.host_commands import failed
from crannog.sdk.envfile.plan import Plan
from crannog.sdk.envfile.project import Project
from crannog.sdk.sync import ports
from crannog.sdk.sync.api import api_of
from crannog.sdk.sync.clone import clone_into
from crannog.sdk.sync.image import Image
from crannog.sdk.sync.sandbox import Sandbox
from crannog.sdk.sync.secret import Secret
from crannog.sdk.yaml_types import blaming


def provision(plan: Plan, client: Client, on_output: Callable[[str], object]) -> Sandbox:
    project = plan.project
    values = {
        name: secrets.fetch(name, source, project.tree.at("secrets", name))
        for name, source in project.definition.secrets.items()
    }
    _check_paths(project)
    labels = project_label(project_at(project.cloned)) if project.cloned else {}
    if project.workspace and not os.path.exists(project.workspace):
        os.makedirs(project.workspace)
    _follow_pull_policy(plan, client)
    sandbox = _create(plan, labels, client)
    try:
        seen = sandbox.last_seen
        if set(seen.mounts) != set(project.mounts) or seen.profile_version != plan.profile.version:
            raise ConflictError(
                "A shared directory or the profile changed after the plan was made.", "Try again."
            )
        _store_secrets(project, sandbox, values, client)
        _publish_ports(project, sandbox, client)
        if project.cloned:
            clone_into(sandbox, project.cloned)
        _set_up(project, sandbox, on_output)
    except BaseException:
        sandbox.delete()
        raise
    return sandbox


def _check_paths(project: Project) -> None:
    """A link may have been put in a path's way since it was shown."""
    for path in (project.image or "", project.cloned or "", *(mount.source for mount in project.mounts)):
        if os.path.isabs(path) and (real := os.path.realpath(path)) != path:
            raise ConflictError(f"{path} now leads to {real}, which was not in the plan.", "Try again.")


def _follow_pull_policy(plan: Plan, client: Client) -> None:
    policy = plan.project.definition.sandbox_options.pull_policy
    image = image_reference(plan.project.image or plan.profile.spec.image)
    if policy != "missing" and is_in_registry(image):
        (Image.pull if policy == "always" else Image.get)(image, client=client)


def _create(plan: Plan, labels: dict[str, str], client: Client) -> Sandbox:
    project, definition = plan.project, plan.project.definition
    options = project.tree.members.get("sandboxOptions")  # Any value of these but off was refused.
    declines_skills = options and any(
        node.value for name, node in options.members.items() if name in ("skills", "shareSkills")
    )
    try:
        return Sandbox.create(
            project.image,
            name=project.name,
            profile=plan.profile.name,
            provider=_provider(plan),
            size=_size(plan),
            mounts=project.mounts,
            env=definition.env,
            environment=definition.environment,
            network=definition.network.preset,
            allow=definition.network.allow,
            deny=definition.network.deny,
            ttl=definition.ttl,
            on_timeout=definition.on_timeout,
            skills=() if declines_skills else None,
            mcp=dict.fromkeys(each.name for each in definition.mcp.servers),
            agent=project.agent,
            used_by=labels | {ENVFILE_LABEL: project.identity},
            client=client,
        )
    except InvalidRequestError as error:  # Only the daemon reads rules, and it quotes a bad one.
        for kind in ("allow", "deny"):
            for index, rule in enumerate(getattr(definition.network, kind)):
                if repr(rule) in error.message:
                    with blaming(project.tree.at("network", kind, index), f"network.{kind}"):
                        raise
        raise


def _provider(plan: Plan) -> str | None:
    """Its secrets are stored once the sandbox exists, too late for `auto` to pass over the runners."""
    has_secrets = plan.project.definition.secrets or plan.project.agent
    return CLOUD if has_secrets and plan.profile.spec.provider in (None, AUTO) else None


def _size(plan: Plan) -> Size | None:
    if not plan.project.size:
        return None
    size = plan.profile.spec.size or DEFAULT_SIZE
    return msgspec.structs.replace(named_size(size) if isinstance(size, str) else size, **plan.project.size)


def _store_secrets(project: Project, sandbox: Sandbox, values: dict[str, str], client: Client) -> None:
    for name, source in project.definition.secrets.items():
        with blaming(project.tree.at("secrets", name), f"secrets.{name}"):
            Secret.set(
                name,
                values[name],
                hosts=secrets.hosts_of(name, source),
                env=source.env or (),
                header=source.header,
                format=source.format,
                readable=source.readable,
                sandbox=sandbox.id,
                client=client,
            )


def _publish_ports(project: Project, sandbox: Sandbox, client: Client) -> None:
    """On a server only previews are made, since a forward would end with this process."""
    nodes = {
        each.sandbox: project.tree.at("ports", index) for index, each in enumerate(project.definition.ports)
    }
    for port, host_port in project.ports.items():
        try:
            ports.publish_lasting(
                api_of(client), sandbox.id, PortRequest(port, None if client.url else host_port or None)
            )
        except CrannogError as error:
            raise type(error)(nodes[port].error(error.message.rstrip(".")).message, error.hint) from None


def _set_up(project: Project, sandbox: Sandbox, on_output: Callable[[str], object]) -> None:
    for index, command in enumerate(project.definition.setup):
        code = None
        for event in sandbox.exec_stream(command):
            if event.type == "exit":
                code = event.data
            elif isinstance(event.data, str):
                on_output(event.data)
        if code != 0:
            blocked = dict.fromkeys(rule for each in sandbox.denials() for rule in each.missing)
            hint = (
                f"The network refused {', '.join(list(blocked)[:8])}; see network.allow." if blocked else ""
            )
            raise failed(
                project.tree.at("setup", index), f"setup exited with {code}, so no sandbox is kept", hint
            )
