"""The options and files that describe a profile."""

from __future__ import annotations

import os
from typing import Any

import click
import msgspec

from crannog import ProfileSpec, Service, Size, Step
from crannog.cli.definitions.pools import pool_options, pool_with
from crannog.cli.options import combined, split_rules
from crannog.cli.sandboxes.create import grant_options, size_options, term_options
from crannog.model import codec
from crannog.model.network import NetworkPolicy
from crannog.model.profiles import UPLOADED
from crannog.model.providers import ISOLATIONS
from crannog.model.sizes import DEFAULT_SIZE, limits_of, named_size
from crannog.model.units import parse_duration
from crannog.sdk.yaml_file import read_yaml
from crannog.sdk.yaml_types import blaming, decode, spelled_out

_REPLACED = (
    "description",
    "image",
    "provider",
    "least_isolation",
    "environment",
    "repository",
    "branch",
    "setup",
    "user",
    "workdir",
    "on_timeout",
)
_DURATIONS = ("setup_timeout", "idle_timeout", "ttl")


def _by_name(_ctx: click.Context, param: click.Parameter, items: tuple[str, ...]) -> dict[str, str]:
    for item in items:
        if "=" not in item:
            raise click.BadParameter(f"{item!r} is not {param.metavar}.")
    pairs = dict(item.split("=", 1) for item in items)
    if len(pairs) < len(items):
        raise click.BadParameter("a name is given twice.")
    return pairs


def _service_option(flag: str, value: str, description: str) -> Any:
    return click.option(flag, multiple=True, metavar=f"NAME={value}", callback=_by_name, help=description)


profile_options = combined(
    click.option("-f", "--file", type=click.Path(allow_dash=True), help="YAML or JSON, as `show` prints it."),
    click.option("--description", help="A line for listings."),
    click.option("--image", help="Default: host."),
    click.option("--provider", help="Where its sandboxes run."),
    click.option("--least-isolation", type=click.Choice(ISOLATIONS), help="Stop and refuse anything weaker."),
    size_options,
    grant_options,
    click.option("--repository", "--repo", metavar="URL", help="Clone this into /workspace."),
    click.option("--branch", help="Of the repository."),
    click.option(
        "--setup", multiple=True, metavar="COMMAND", help="Run once; sandboxes start from the result."
    ),
    click.option("--setup-timeout", metavar="DURATION", help="Default: 30m."),
    click.option("--user", help="Who commands run as. The setup may make this user."),
    click.option("--workdir", metavar="PATH", help="Where commands start. Default: the image's."),
    _service_option("--service", "COMMAND", "Keep this running in each sandbox."),
    _service_option("--service-port", "PORT", "It is ready when this port listens."),
    _service_option("--service-ready", "COMMAND", "It is ready when this succeeds."),
    _service_option("--service-timeout", "DURATION", "How long it has to get ready. Default: 1m."),
    _service_option("--service-user", "USER", "Run it as this user."),
    term_options,
    pool_options,
)


def read_profile(path: str) -> ProfileSpec:
    node = read_yaml(path)
    if node.value is None:
        raise node.error("it is empty", "`{}` is a profile with every default.")
    if {"spec", "version"} <= node.members.keys():  # From `show --json`.
        node = node.members["spec"]
    spec = decode(spelled_out(node, {"network": "preset", "setup": None, "secrets": None}), ProfileSpec)
    with blaming(node.at("size"), "size"):
        limits_of(spec.size or DEFAULT_SIZE)
    image = _beside(path, spec.image) if spec.image.startswith(".") else spec.image
    setup = tuple(
        msgspec.structs.replace(step, copy=_beside(path, step.copy))
        if isinstance(step, Step) and step.copy and not step.copy.startswith(UPLOADED)
        else step
        for step in spec.setup
    )
    return msgspec.structs.replace(spec, image=image, setup=setup)


def _beside(file: str, path: str) -> str:
    return os.path.abspath(os.path.join(os.path.dirname(file), os.path.expanduser(path)))


def with_options(spec: ProfileSpec, given: dict[str, Any]) -> ProfileSpec:
    """Variables, secrets, rules and services are added; anything else replaces what was there."""
    changed = msgspec.structs.replace(
        spec,
        **{name: given[name] for name in _REPLACED if name in given},
        **{name: parse_duration(given[name]) for name in _DURATIONS if name in given},
        size=_size(given.get("size", spec.size), given),
        env=spec.env | given.get("env", {}),
        secrets=_joined(spec.secrets, given.get("secrets", ())),
        network=NetworkPolicy(
            given.get("network", spec.network.preset),
            _joined(spec.network.allow, split_rules(given.get("allow", ()))),
            _joined(spec.network.deny, split_rules(given.get("deny", ()))),
        ),
        services=_services(spec.services, given),
        pool=pool_with(spec.pool, given),
    )
    return codec.convert(msgspec.to_builtins(changed), ProfileSpec)


def without(spec: ProfileSpec, names: tuple[str, ...]) -> ProfileSpec:
    """Each name is a field, or a part of one: env.DEBUG, services.web, pool.ceiling."""
    plain = codec.decode(codec.encode(spec), dict[str, Any])
    for name in names:
        field, _, part = name.replace("-", "_", "." not in name).partition(".")
        holder = plain.get(field)
        if not part and field in ProfileSpec.__struct_fields__:
            plain.pop(field, None)
        elif isinstance(holder, dict) and part in holder:
            del holder[part]
        elif isinstance(holder, list) and part in (parts := [_name_of(each) for each in holder]):
            del holder[parts.index(part)]
        else:
            raise click.BadParameter(f"the profile has no {name}.", param_hint="--unset")
    return codec.convert(plain, ProfileSpec)


def _name_of(item: object) -> object:
    return item["name"] if isinstance(item, dict) else item


def _joined(earlier: tuple[str, ...], more: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(earlier + more))


def _size(size: str | Size | None, given: dict[str, Any]) -> str | Size | None:
    if not (parts := {name: given[name] for name in Size.__struct_fields__ if name in given}):
        return size
    return msgspec.structs.replace(
        size if isinstance(size, Size) else named_size(size or DEFAULT_SIZE), **parts
    )


def _services(earlier: tuple[Service, ...], given: dict[str, Any]) -> tuple[Service, ...]:
    services = {each.name: msgspec.structs.asdict(each) for each in earlier}
    for name, command in given.get("service", {}).items():
        services.setdefault(name, {"name": name})["command"] = command
    for field in ("port", "ready", "timeout", "user"):
        for name, value in given.get(f"service_{field}", {}).items():
            if name not in services:
                raise click.BadParameter(f"there is no service {name!r}.", param_hint=f"--service-{field}")
            services[name][field] = parse_duration(value) if field == "timeout" else value
    return tuple(codec.convert(each, Service, strict=False) for each in services.values())
