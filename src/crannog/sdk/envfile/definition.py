"""The fields of an environment file. The reader and the JSON Schema both follow this definition."""

from typing import Annotated, Any, ClassVar, Literal

import msgspec
from msgspec import Meta

from crannog.model.network import NetworkPolicy
from crannog.model.ports import PortNumber
from crannog.model.sandbox import OnTimeout, PathText, Seconds, Word
from crannog.sdk.yaml_schema import schema_of
from crannog.sdk.yaml_types import Refused

# The program that `env run` starts for each agent. With none, it is the shell.
AGENTS = {"shell": (), "claude": ("claude",), "codex": ("codex",), "gemini": ("gemini",)}

# One value in place of these fields stands for a mapping with this key, or for a list of one.
SHORT_FORMS = {"workspace": "path", "network": "preset", "setup": None}

_OFF = ("false", "no", "off")
_NO_DEVICES = Refused("A sandbox gets no devices of the host.", _OFF)
_NO_SKILLS = Refused("Leave it out for a copy of each skill that `crannog skill ls` lists, or say off.", _OFF)
_READ_ONCE = "A secret is fetched once, when the sandbox is created."

Refusals = dict[str, Refused]


class _Part(msgspec.Struct, frozen=True, rename="camel"):
    pass


class Argument(_Part, frozen=True):
    """An input, used as ${{ env.args.NAME }}. It has a default, or is required."""

    default: str | None = None
    required: bool = False
    description: str = ""
    enum: tuple[str, ...] = ()
    pattern: str | None = None


class Workspace(_Part, frozen=True):
    """A directory, shared or cloned as /workspace. A relative path starts at the file that names it."""

    path: PathText
    clone: bool = False


class AdditionalWorkspace(_Part, frozen=True):
    """A host directory, shared at `target` or else at its own path."""

    path: PathText
    target: PathText | None = None
    read_only: bool = False


class SandboxOptions(_Part, frozen=True):
    """The image and size. What is left out, and `cpus: 0`, is as the profile has it."""

    template: PathText | None = None
    cpus: float = 0
    memory: Word | None = None
    pull_policy: Literal["always", "missing", "never"] = "missing"
    writable_env_files: bool | None = None

    REFUSED: ClassVar[Refusals] = {
        "profile": Refused("There are no governance profiles. A Crannog profile goes at the top level."),
        "skills": _NO_SKILLS,
        "shareSkills": _NO_SKILLS,
        **dict.fromkeys(("display", "fuse", "gpu", "usb"), _NO_DEVICES),
    }


class SecretSource(_Part, frozen=True):
    """One of `value`, `ref` and `command`. Unless its name is a known service, `hosts` or `readable` too."""

    value: str | None = None
    ref: Word | None = None
    command: str | None = None
    snapshot: bool = False
    hosts: Annotated[tuple[Word, ...], Meta(max_length=32)] = ()
    env: Word | None = None
    header: Word | None = None
    format: Word | None = None
    readable: bool = False

    REFUSED: ClassVar[Refusals] = {
        "refresh": Refused(_READ_ONCE),
        "noVerify": Refused(_READ_ONCE, _OFF),
        "backend": Refused("A reference is read with its vault's command line.", ("cli",)),
    }


class PortMapping(_Part, frozen=True):
    """A port of the sandbox, on the host's loopback. Without `host`, a free one is chosen."""

    sandbox: PortNumber
    host: Annotated[int, Meta(ge=0, le=65535)] = 0

    REFUSED: ClassVar[Refusals] = {
        "protocol": Refused("Only TCP over IPv4 is published.", ("tcp", "tcp4")),
        "hostIP": Refused("Ports are published on 127.0.0.1 only.", ("127.0.0.1",)),
    }


class HostCommand(_Part, frozen=True):
    """A shell line that runs on the host, by default in the project's directory."""

    command: str
    name: str | None = None
    workdir: PathText | None = None
    timeout: Seconds | None = None


class Lifecycle(_Part, frozen=True):
    """Host commands: before every create and run, after a new sandbox's setup, and before removal."""

    initialize: tuple[HostCommand, ...] = ()
    post_create: tuple[HostCommand, ...] = ()
    pre_remove: tuple[HostCommand, ...] = ()


class McpReference(_Part, frozen=True):
    """A server that `crannog mcp ls` lists."""

    name: Word

    REFUSED: ClassVar[Refusals] = dict.fromkeys(
        ("url", "command", "args"),
        Refused("Define the server with `crannog mcp add`, and give only its name."),
    )


class McpOptions(_Part, frozen=True):
    """The sandbox gets these servers, and their secrets."""

    servers: Annotated[tuple[McpReference, ...], Meta(max_length=100)] = ()


class Definition(_Part, frozen=True):
    """A reproducible sandbox, for `crannog env`."""

    schema_version: Literal["1"]
    agent: Annotated[Word, Meta(description=f"One of {', '.join(AGENTS)}.")]
    name: Annotated[Word | None, Meta(description="The sandbox's. Default: AGENT-DIRECTORY.")] = None
    args: Annotated[dict[str, Argument], Meta(max_length=100)] = {}
    entrypoint: Annotated[tuple[str, ...] | None, Meta(description="What `env run` starts.")] = None
    cmd: Annotated[tuple[str, ...], Meta(description="Its arguments, unless some follow `--`.")] = ()
    workspace: Workspace | None = None
    additional_workspaces: Annotated[tuple[AdditionalWorkspace, ...], Meta(max_length=31)] = ()
    env: Annotated[dict[str, str], Meta(description="Variables, taken as they are written.")] = {}
    sandbox_options: SandboxOptions = SandboxOptions()
    secrets: Annotated[dict[str, SecretSource], Meta(max_length=100)] = {}
    ports: Annotated[tuple[PortMapping, ...], Meta(max_length=64)] = ()
    mcp: McpOptions = McpOptions()
    lifecycle: Lifecycle = Lifecycle()
    profile: Annotated[Word | None, Meta(description="A Crannog profile to start from.")] = None
    environment: Annotated[Word | None, Meta(description="A named set of variables and secrets.")] = None
    network: NetworkPolicy = NetworkPolicy()
    setup: Annotated[
        tuple[str | list[str], ...], Meta(max_length=100, description="Runs once, in the new sandbox.")
    ] = ()
    ttl: Seconds | None = None
    on_timeout: OnTimeout | None = None

    REFUSED: ClassVar[Refusals] = {
        "kits": Refused("Crannog has no kits. Install tools in setup, or in the template."),
        "mounts": Refused("Those are for kits. Use additionalWorkspaces, with a target."),
        "bindings": Refused("Give the secret its hosts."),
        "registries": Refused("A file cannot hold a registry's login."),
    }


def json_schema() -> dict[str, Any]:
    reference = {"$ref": "#/$defs/reference"}
    schema = schema_of(Definition, reference)
    for name, key in SHORT_FORMS.items():
        full = schema["properties"][name]
        schema["properties"][name] = {"anyOf": [full, full["properties"][key] if key else {"type": "string"}]}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "sbxenv.yaml",
        **schema,
        "type": "object",
        "$defs": {"reference": {"type": "string", "pattern": r"\$\{\{.*\}\}"}},
    }
