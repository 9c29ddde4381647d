"""The daemon's settings, read at its start: from CRANNOG_ and the name in capitals, or else config.toml."""

import json
import math
import os
import shutil
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from crannog.model.errors import InvalidRequestError
from crannog.model.providers import AUTO, DECLARATIONS, ISOLATIONS, ON_A_MACHINE, Isolation
from crannog.model.references import parse_registry
from crannog.model.serving import Serving
from crannog.model.sizes import NAMED_SIZES
from crannog.model.units import parse_bytes, parse_duration
from crannog.model.whole_file import write_durably

CONFIG_FILE = "config.toml"


class Settings(msgspec.Struct, frozen=True):
    home: Path
    idle_timeout: float
    work_limit: float
    hibernate_after: float
    stop_grace: float
    default_ttl: float
    memory_reserve: int
    disk_reserve: int
    prices: dict[str, float]
    default_profile: str
    key_file: str
    registry_mirror: str
    insecure_registries: tuple[str, ...]
    image_limit: int
    node_mirror: str
    microvm_accelerator: str
    microvm_kernel: str
    providers: tuple[str, ...]  # Empty unless the operator has listed them.
    kubernetes_image: str
    kubernetes_default_image: str
    kubernetes_namespace: str
    kubernetes_runtime_class: str
    kubernetes_isolation: Isolation
    kubernetes_pull_secrets: tuple[str, ...]
    kubernetes_ranges: tuple[str, ...]
    kubernetes_start_timeout: float
    kubernetes_overcommit: int
    audit_for: float
    abandon_after: float
    serving: Serving | None = None  # None for the local daemon.

    @property
    def machine_providers(self) -> tuple[str, ...]:
        """Those that may run sandboxes on this machine."""
        return tuple(name for name in self.providers or ON_A_MACHINE if name in ON_A_MACHINE)


def _parse_prices(text: str) -> dict[str, float]:
    prices = {}
    for name, _, amount in (item.partition("=") for item in text.replace(" ", "").split(",") if item):
        try:
            prices[name] = float(amount)
        except ValueError:
            prices[name] = math.nan
        if name not in (*NAMED_SIZES, "cpu", "gb") or not 0 <= prices[name] < math.inf:
            raise InvalidRequestError(
                f"{text!r} is not a list of prices.", "Write it like small=0.05,cpu=0.02,gb=0.004."
            )
    return prices


def _parse_mirror(text: str) -> str:
    """Whether plain HTTP may be used is for `insecure_registries` to say, as with any registry."""
    return text and parse_registry(text.removeprefix("https://").removeprefix("http://").rstrip("/"))


def _parse_names(text: str) -> tuple[str, ...]:
    return tuple(text.replace(",", " ").split())


def _parse_providers(text: str) -> tuple[str, ...]:
    names = _parse_names(text)
    if names == (AUTO,):
        return ()
    if not names or not set(names) <= DECLARATIONS.keys():
        raise InvalidRequestError(
            f"{text!r} is not a list of providers.", f"Use {AUTO}, or some of {', '.join(DECLARATIONS)}."
        )
    return tuple(dict.fromkeys(names))


def _parse_isolation(text: str) -> str:
    if text not in ISOLATIONS:
        raise InvalidRequestError(f"{text!r} is not an isolation.", f"Use {', '.join(ISOLATIONS)}.")
    return text


def _parse_ranges(text: str) -> tuple[str, ...]:
    from ipaddress import ip_network  # Few starts need it.

    try:
        return tuple(str(ip_network(name)) for name in _parse_names(text))
    except ValueError as error:
        raise InvalidRequestError(f"{error}.", "Write it like 11.0.0.0/16,12.0.0.1.") from None


def _parse_factor(text: str) -> int:
    if not (text.isdecimal() and len(text) < 5 and int(text)):
        raise InvalidRequestError(f"{text!r} is not a whole number from 1 to 9999.")
    return int(text)


def _parse_url(text: str) -> str:
    if not text.startswith(("https://", "http://")) or "@" in text:
        raise InvalidRequestError("That is not an https:// URL without a login.")
    return text.rstrip("/")


def _parse_accelerator(text: str) -> str:
    if text not in ("kvm", "emulation"):
        raise InvalidRequestError(f"{text!r} is not an accelerator.", "Use kvm or emulation.")
    return text


def _parse_path(text: str) -> str:
    if text and not os.path.isabs(text):
        raise InvalidRequestError(f"{text!r} is not an absolute path.")
    return text


def _parse_registries(text: str) -> tuple[str, ...]:
    return tuple(map(parse_registry, _parse_names(text)))


# For each: its default, how it is read, and what it is for.
DEFINITIONS: dict[str, tuple[str, Callable[[str], Any], str]] = {
    "idle_timeout": ("15m", parse_duration, "Pause after this long without activity; 0 is never"),
    "work_limit": ("4h", parse_duration, "Work counts as activity for this long after the last use"),
    "hibernate_after": ("1h", parse_duration, "Hibernate after this long paused; 0 is never"),
    "stop_grace": ("5s", parse_duration, "Time between SIGTERM and SIGKILL when hibernating"),
    "default_ttl": ("0", parse_duration, "For sandboxes given none; it waits for work in progress"),
    "memory_reserve": (
        "256M",
        parse_bytes,
        "Below this, creates queue; below twice this, paused ones hibernate",
    ),
    "disk_reserve": ("1G", parse_bytes, "Kept free for the host; by default at most a fifth of the disk"),
    "audit_for": ("90d", parse_duration, "A server keeps its audit log this long; 0 is for ever"),
    "abandon_after": (
        "1m",
        parse_duration,
        "A server deletes what a client held this long after it has gone",
    ),
    "prices": ("", _parse_prices, "For an hour of a size, or of a `cpu` and a `gb` of memory"),
    "providers": (
        AUTO,
        _parse_providers,
        "Where sandboxes run, besides runners, the default first; auto is all that the host has",
    ),
    "kubernetes_image": ("", str, "Crannog's own image, for the helpers in each pod"),
    "kubernetes_default_image": ("python", str, "What the image `host` stands for in a pod"),
    "kubernetes_namespace": ("crannog-sandboxes", str, "Where pods are made"),
    "kubernetes_runtime_class": ("", str, "The RuntimeClass of pods"),
    "kubernetes_isolation": (ISOLATIONS[0], _parse_isolation, "What that RuntimeClass gives"),
    "kubernetes_pull_secrets": ("", _parse_names, "The Secrets with which pods' images are pulled"),
    "kubernetes_ranges": ("", _parse_ranges, "The cluster's own addresses, which no pod may reach"),
    "kubernetes_start_timeout": ("10m", parse_duration, "For a pod to start, with the pull of its image"),
    "kubernetes_overcommit": ("1", _parse_factor, "A pod requests its size's memory divided by this"),
    "default_profile": ("default", str, "The profile of sandboxes that name none"),
    "key_file": ("", str, "The key that encrypts secrets; by default secrets.key in the home"),
    "registry_mirror": ("", _parse_mirror, "The registry that is asked in place of Docker Hub"),
    "insecure_registries": ("", _parse_registries, "Those beyond loopback that may use plain HTTP"),
    "image_limit": ("32G", parse_bytes, "The most that one image may unpack to"),
    "node_mirror": (
        "https://nodejs.org/dist",
        _parse_url,
        "Where an agent gets Node.js, if its image has none",
    ),
    "microvm_accelerator": ("kvm", _parse_accelerator, "Or `emulation`, which is for tests and is no wall"),
    "microvm_kernel": ("", _parse_path, "The kernel that microVMs boot; by default one in /boot"),
}


def chosen_values(home: Path) -> dict[str, tuple[str, str]]:
    """The settings that are not at their defaults, each with where it was set."""
    chosen = {name: (value, str(home / CONFIG_FILE)) for name, value in _read_file(home).items()}
    for name in DEFINITIONS:
        if value := os.environ.get(variable := f"CRANNOG_{name.upper()}"):
            chosen[name] = value, variable
    return chosen


def read_settings(home: Path) -> Settings:
    values = {name: parse(default) for name, (default, parse, _) in DEFINITIONS.items()}
    values["disk_reserve"] = min(values["disk_reserve"], shutil.disk_usage(home).total // 5)
    values |= {name: _parse(name, text, origin) for name, (text, origin) in chosen_values(home).items()}
    return Settings(home, **values)


def write_setting(home: Path, name: str, text: str | None) -> None:
    """None returns it to its default."""
    if text and not text.isprintable():
        raise InvalidRequestError(f"{name}: {text!r} has a character that cannot be printed.")
    values = _read_file(home)
    if text is not None or name not in values:
        _parse(name, DEFINITIONS.get(name, ("",))[0] if text is None else text, name)
    values = {key: value for key, value in (values | {name: text}).items() if value is not None}
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    lines = (f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in values.items())
    write_durably(str(home / CONFIG_FILE), "".join(lines).encode())
    (home / CONFIG_FILE).chmod(0o644)  # A server may run as another user than the one who sets it up.


def _read_file(home: Path) -> dict[str, str]:
    try:
        values = tomllib.loads((home / CONFIG_FILE).read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        return {}
    except ValueError as error:
        raise InvalidRequestError(
            f"{home / CONFIG_FILE}: {error}.", 'Write lines like idle_timeout = "30m".'
        ) from None
    return {name: str(value) for name, value in values.items()}


def _parse(name: str, text: str, origin: str) -> Any:
    if name not in DEFINITIONS:
        raise InvalidRequestError(
            f"{origin}: there is no setting {name!r}.", f"Use {', '.join(DEFINITIONS)}."
        )
    try:
        return DEFINITIONS[name][1](text)
    except InvalidRequestError as error:
        where = origin if name in origin.lower() else f"{origin}, {name}"
        raise InvalidRequestError(f"{where}: {error.message}", error.hint) from None
