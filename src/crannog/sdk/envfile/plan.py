"""All that applying a project's files would do, and which of it needs the user's approval."""

import hashlib
import os
import re
import shlex
from collections.abc import Iterable, Iterator

import msgspec

from crannog.model import codec
from crannog.model.errors import NotFoundError
from crannog.model.profiles import ProfileInfo
from crannog.sdk.arguments import STOCK_IMAGES
from crannog.sdk.client import Client
from crannog.sdk.envfile import secrets
from crannog.sdk.envfile.host_commands import Hook
from crannog.sdk.envfile.project import Project
from crannog.sdk.sync.policy import Policy
from crannog.sdk.sync.profile import Profile
from crannog.sdk.sync.secret import Environment
from crannog.sdk.sync.tools import Mcp
from crannog.sdk.yaml_types import duration_text

HOST_COMMAND = "host command"

# Only what is plainly a public name, with any methods, port and path. Anything else may be an address.
_PUBLIC_RULE = re.compile(
    r"([A-Z,]+ )?(\*\*?\.)?([a-z0-9_-]+\.)+(?!(internal|local|localhost)\b)[a-z]+(:[0-9]+)?(/\S*)?"
)
_AT_EACH_RUN = ("file", "run")


class Item(msgspec.Struct, frozen=True):
    """`risk` says why it needs approval. The text is the file's own, so escape it for a terminal."""

    field: str
    text: str
    risk: str | None = None


def digest_of(items: Iterable[Item]) -> str:
    return hashlib.sha256(codec.encode(list(items))).hexdigest()


class Plan:
    """What needs approval comes last, where a long file cannot push it off the screen."""

    def __init__(
        self,
        project: Project,
        client: Client,
        *,
        skip_host_commands: bool = False,
        reaching_recipe: str | None = None,
    ) -> None:
        """`reaching_recipe` is what its sandbox was made by, if it exists and that needed approval."""
        self.project = project
        self.hooks = [] if skip_host_commands else project.hooks
        self.profile = _profile(project, client)
        presets = (
            Policy(profile=self.profile.name, client=client).info().preset,
            project.personal and project.personal.at("network", "preset").value,
        )
        items = [
            *_sandbox(project),
            *_inherited(project, self.profile, client),
            *_network(project, "deny-all" in presets),
            *_host(project, bool(client.url)),
            *_secrets(project),
            *_servers(project, client),
        ]
        self.items = sorted([*items, *hook_items(self.hooks)], key=lambda item: item.risk is not None)
        # Of what only a new sandbox gets.
        self.recipe = digest_of(
            Item(each.field, each.text) for each in items if each.field not in _AT_EACH_RUN
        )
        # Else a file could drop its secrets, and then use them.
        if reaching_recipe and (reaching_recipe != self.recipe or not self.items[-1].risk):
            self.items.append(Item("sandbox", "it keeps what an earlier plan gave it", "earlier grants"))
        self.risks = [item.risk for item in self.items if item.risk]
        self.digest = digest_of(self.items)


def hook_items(hooks: Iterable[Hook]) -> list[Item]:
    items = []
    for hook in hooks:
        limit = f", for at most {duration_text(hook.timeout)}" if hook.timeout else ""
        label = f"{hook.name!r} " if hook.name else ""
        text = f"{label}in {hook.workdir}{limit}:\n{hook.command}"
        items.append(Item(f"lifecycle.{hook.phase}", text, HOST_COMMAND))
    return items


def _profile(project: Project, client: Client) -> ProfileInfo:
    name, found = project.definition.profile, Profile.list(client=client)
    for each in found:
        if each.name == name or (name is None and each.is_default):
            return each
    if name is None:
        raise NotFoundError("The profile that the setting default_profile names does not exist.")
    hint = f"Use {', '.join(each.name for each in found)}."
    raise project.tree.at("profile").error(f"there is no profile {name}", hint)


def _sandbox(project: Project) -> Iterator[Item]:
    definition = project.definition
    for file in project.files:
        yield Item("file", file + " (the sandbox can edit it)" * (file in project.writable_files))
    yield Item("name", project.name)
    if project.agent:
        yield Item("agent", f"{project.agent}, with the use of your key for it", "secret")
    else:
        yield Item("agent", definition.agent)
    if definition.entrypoint or definition.cmd:
        yield Item("run", shlex.join(project.launch()))
    if image := project.image:
        # Any other is pulled with the user's logins, from wherever the file says, or is one of their own.
        risk = None if image in STOCK_IMAGES else "host files" if os.path.isabs(image) else "image"
        yield Item("template", image, risk)
    if (policy := definition.sandbox_options.pull_policy) != "missing":
        yield Item("pullPolicy", policy)
    for name, value in project.size.items():
        yield Item(name, value if isinstance(value, str) else f"{value:g}")
    if definition.ttl is not None:
        yield Item("ttl", duration_text(definition.ttl))
    if definition.on_timeout:
        yield Item("onTimeout", definition.on_timeout)
    personal = project.personal.at("env").members if project.personal else {}
    for name, value in definition.env.items():
        yield Item("env", f"{name}={value}", "your variables" if name in personal else None)
    for command in definition.setup:
        yield Item("setup", command if isinstance(command, str) else shlex.join(command))


def _inherited(project: Project, profile: ProfileInfo, client: Client) -> Iterator[Item]:
    spec = profile.spec
    if project.definition.profile or spec.secrets or spec.environment:
        text = f"{profile.name}, version {profile.version}{_listed('secrets', spec.secrets)}"
        yield Item("profile", text, "profile")
    for name in filter(None, (spec.environment, project.definition.environment)):
        try:
            info = Environment.get(name, client=client)
        except NotFoundError as error:
            raise project.tree.at("environment").error(
                f"there is no environment {name}", error.hint
            ) from None
        text = name + _listed("variables", info.variables) + _listed("secrets", info.secrets)
        yield Item("environment", text, "secret")


def _servers(project: Project, client: Client) -> Iterator[Item]:
    wanted = project.definition.mcp.servers
    known = {each.name: each.definition for each in Mcp.list(client=client)} if wanted else {}
    for index, name in enumerate(each.name for each in wanted):
        if not (server := known.get(name)):
            node = project.tree.at("mcp", "servers", index)
            raise node.error(f"there is no MCP server {name}", "`crannog mcp add` defines one.")
        text = f"{name}, {server.url or shlex.join(server.command)}{_listed('secrets', server.secrets)}"
        yield Item("mcp", text, "MCP server")


def _listed(kind: str, names: Iterable[str]) -> str:
    return f"; {kind} {text}" if (text := ", ".join(names)) else ""


def _network(project: Project, is_closed: bool) -> Iterator[Item]:
    """Where the user's own policy `is_closed`, any opening needs approval."""
    network = project.definition.network
    if network.preset:
        widens = network.preset == "allow-all" or (is_closed and network.preset != "deny-all")
        yield Item("network.preset", network.preset, "wider network" if widens else None)
    for rule in network.allow:
        risk = "wider network" if is_closed else None
        yield Item("network.allow", rule, risk if _PUBLIC_RULE.fullmatch(rule) else "private network")
    for rule in network.deny:
        yield Item("network.deny", rule)


def _host(project: Project, is_remote: bool) -> Iterator[Item]:
    if project.cloned:
        yield Item("workspace", f"a clone of {project.cloned}", "host files")
    for index, mount in enumerate(project.mounts, bool(project.cloned)):
        text = f"{mount.source} at {mount.target}, {'read-only' if mount.read_only else 'writable'}"
        yield Item(
            "workspace" if project.workspace and not index else "additionalWorkspaces", text, "host files"
        )
    for port, host_port in project.ports.items():
        place = "as a private preview" if is_remote else f"at 127.0.0.1:{host_port or 'any'}"
        yield Item("ports", f"{port} {place}", "host port")


def _secrets(project: Project) -> Iterator[Item]:
    for name, source in project.definition.secrets.items():
        use = "readable in the sandbox" if source.readable else "sent to "
        text = f"{name}, {use}{', '.join(secrets.hosts_of(name, source))}"
        text += "".join(
            f", {part} {value}" for part in ("env", "header", "format") if (value := getattr(source, part))
        )
        if command := secrets.command_of(source):
            yield Item("secrets", f"{text}; its value comes from:\n{command}", HOST_COMMAND)
        else:
            yield Item("secrets", f"{text}; its value is in the file", "secret")
