"""A project's environment files, checked, and with every path made absolute and free of links."""

import hashlib
import os
import posixpath
import re
from collections.abc import Mapping, Sequence
from pathlib import PurePath, PurePosixPath

import msgspec

from crannog.model.commands import CommandSpec, check_command, check_environment
from crannog.model.sandbox import WORKSPACE_DIRECTORY, Mount
from crannog.model.sizes import Size, limits_of
from crannog.sdk.arguments import image_reference
from crannog.sdk.command import LocalPath
from crannog.sdk.envfile.definition import AGENTS, Definition
from crannog.sdk.envfile.host_commands import Hook
from crannog.sdk.envfile.layers import read_layers
from crannog.sdk.envfile.secrets import check_source
from crannog.sdk.yaml_file import Node
from crannog.sdk.yaml_types import blaming, decode


class Project:
    """Reading one runs nothing and changes nothing. Each of `paths` is a file, or a directory with one."""

    def __init__(
        self,
        paths: Sequence[LocalPath] = (),
        arguments: Mapping[str, str] | None = None,
        name: str | None = None,
    ) -> None:
        self.files, self.directory, self.tree, self.personal = read_layers(paths, arguments or {})
        self.definition = definition = decode(self.tree, Definition)
        self._check_values()
        self.workspace = _host_path(self.tree.at("workspace", "path")) if definition.workspace else None
        self.cloned = self.workspace if definition.workspace and definition.workspace.clone else None
        is_installed = definition.entrypoint is None and AGENTS[definition.agent]
        self.agent = definition.agent if is_installed else None
        self.mounts = self._mounts()
        self.writable_files = self._writable_files()
        self.image = self._image()
        self.size = self._size()
        self.ports = {each.sandbox: each.host for each in definition.ports}
        self.hooks = self._hooks()
        place = re.sub(r"[^A-Za-z0-9_.]+", "-", os.path.basename(self.workspace or self.directory))
        self.name = name or definition.name or f"{definition.agent}-{place[:50]}".strip("-")
        # A name alone proves nothing: any file can claim any name.
        self.identity = hashlib.sha256(os.fsencode(f"{self.directory}\0{self.name}")).hexdigest()[:24]

    def launch(self, arguments: Sequence[str] = ()) -> tuple[str, ...]:
        """What `env run` starts. Where that is nothing, or begins with an option, it is for the shell."""
        definition = self.definition
        program = AGENTS[definition.agent] if definition.entrypoint is None else definition.entrypoint
        return (*program, *(arguments or definition.cmd))

    def _check_values(self) -> None:
        definition, at = self.definition, self.tree.at
        if definition.agent not in AGENTS:
            raise at("agent").error(
                f"agent {definition.agent} cannot be honoured", f"Use {', '.join(AGENTS)}."
            )
        if definition.name and not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}", definition.name):
            raise at("name").error("name must be up to 63 letters, digits, dots, dashes and underscores")
        if definition.on_timeout == "delete" and not definition.ttl:
            raise at("onTimeout").error("onTimeout is delete, but there is no ttl")
        for name, value in definition.env.items():
            with blaming(at("env", name), "env"):
                check_environment({name: value})
        for index, command in enumerate(definition.setup):
            with blaming(at("setup", index), "setup"):
                check_command(CommandSpec(command))
        for name, source in definition.secrets.items():
            with blaming(at("secrets", name), f"secrets.{name}"):
                check_source(name, source)

    def _mounts(self) -> tuple[Mount, ...]:
        mounts = {WORKSPACE_DIRECTORY: Mount(self.workspace)} if self.workspace else {}
        for index, each in enumerate(self.definition.additional_workspaces):
            node = self.tree.at("additionalWorkspaces", index)
            source = _host_path(node.at("path"))
            target = posixpath.normpath(each.target or source)
            if not posixpath.isabs(target):
                raise node.at("target").error("target must be an absolute path")
            for other in map(PurePosixPath, mounts):
                is_nested = other in PurePosixPath(target).parents or PurePosixPath(target) in other.parents
                if is_nested or (self.workspace and target == WORKSPACE_DIRECTORY):
                    raise node.error(f"additionalWorkspaces: the mounts at {other} and {target} overlap")
            mounts[target] = Mount(source, target, each.read_only)
        return tuple(mounts.values())[bool(self.cloned) :]

    def _writable_files(self) -> list[str]:
        shared = [mount.source for mount in self.mounts if not mount.read_only]
        writable = [
            file
            for file in self.files
            if any(
                PurePath(path).is_relative_to(each)
                for path in (file, os.path.realpath(file))
                for each in shared
            )
        ]
        if writable and self.definition.sandbox_options.writable_env_files is False:
            raise self.tree.at("sandboxOptions", "writableEnvFiles").error(
                "sandboxOptions.writableEnvFiles cannot be honoured",
                f"{writable[0]} is in a directory that is shared writable. Keep it outside.",
            )
        return writable

    def _image(self) -> str | None:
        node, template = self.tree.at("sandboxOptions", "template"), self.definition.sandbox_options.template
        if template and (template.startswith((".", "~")) or os.path.isabs(template)):
            return _host_path(node)
        if template and image_reference(template) != template:
            raise node.error(
                f"template is {template}, which is also a path here", f"For that, write ./{template}."
            )
        return template

    def _size(self) -> dict[str, float | str]:
        options = self.definition.sandbox_options
        parts = {name: value for name in ("cpus", "memory") if (value := getattr(options, name))}
        for name, value in parts.items():
            with blaming(self.tree.at("sandboxOptions", name), "sandboxOptions"):
                limits_of(Size(**{name: value}))
        return parts

    def _hooks(self) -> list[Hook]:
        hooks = []
        for phase in msgspec.structs.fields(self.definition.lifecycle):
            for index, each in enumerate(getattr(self.definition.lifecycle, phase.name)):
                node = self.tree.at("lifecycle", phase.encode_name, index)
                with blaming(node, f"lifecycle.{phase.encode_name}"):
                    check_command(CommandSpec(each.command))
                workdir = _host_path(node.at("workdir"), self.directory) if each.workdir else self.directory
                hooks.append(Hook(phase.encode_name, each.command, each.name, workdir, each.timeout, node))
        return hooks


def _host_path(node: Node, start: str | None = None) -> str:
    if not (text := str(node.value)).strip():
        raise node.error("the path is blank")
    return os.path.realpath(os.path.join(start or os.path.dirname(node.path), os.path.expanduser(text)))
