"""Installs an agent once for each image, as a layer that can lie on whatever else was built on that image."""

import asyncio
import shlex
from typing import Any

import msgspec

from crannog.control.grants.grants import Grants
from crannog.control.guests.errands import Errands
from crannog.control.nodes.base import Node
from crannog.control.principal import workspace_itself
from crannog.control.profiles.builds import Builds, Recipe, digest
from crannog.control.profiles.profiles import Profile
from crannog.control.sandboxes.blueprints import Blueprints
from crannog.control.sandboxes.registry import Entry
from crannog.model.agents import Outfit
from crannog.model.errors import CrannogError, SandboxFailedError
from crannog.model.network import NetworkPolicy
from crannog.model.profiles import ProfileSpec
from crannog.model.rootfs import RootFileSystem
from crannog.model.sandbox import SandboxSpec
from crannog.model.settings import Settings
from crannog.store.records import SandboxRecord

_SECONDS = 1800

_ENTER = 'mkdir -p "$HOME" "$AGENT_HOME/bin" "$AGENT_HOME/runtime"; cd "$AGENT_HOME"'
_NEW_ENOUGH = "node -e 'process.exit(+(parseInt(process.versions.node) < {}))' && command -v npm"
# A copy, so that a project can have any other Node. One that needs libraries beside it stays where it is.
_ADOPT_NODE = """real=$(node -p process.execPath)
cp "$real" runtime/node && runtime/node -v 2>/dev/null || ln -sf "$real" runtime/node"""
_UNPACK_NODE = """tar -xzof "$HOME/node.tar.gz" -C "$HOME"
mv "$HOME"/node-v* "$HOME/node"
ln "$HOME/node/bin/node" runtime/node
runtime/node -v"""
_WITH_NODE = 'PATH="$AGENT_HOME/runtime:$HOME/node/bin:$PATH"'
_NPM = 'npm install -g --prefix "$AGENT_HOME" --no-fund --no-audit --loglevel=error --'
_BIND_TO_RUNTIME = r"""for program in bin/*; do
    head -c 64 "$program" 2>/dev/null | head -n 1 | grep -aq '^#!.*env .*node' || continue
    script=$(readlink -f "$program")
    [ -L "$program" ] || mv "$program" "${script}.js"
    [ -L "$program" ] || script=$script.js
    rm -f "$program"
    printf '#!/bin/sh\nexec "%s/runtime/node" "%s" "$@"\n' "$AGENT_HOME" "$script" >"$program"
    chmod 755 "$program"
done"""


def needs_install(outfit: Outfit | None) -> bool:
    return bool(outfit and (outfit.spec.node or outfit.spec.npm or outfit.spec.install))


def home_of(outfit: Outfit) -> str:
    """At the top, since a parent that the image lacks would hide the same folder in the layers below."""
    return f"/.agent-{outfit.program}-{_definition(outfit)[:8]}"


def subject_of(program: str) -> str:
    return f"agent {program}"  # No profile's name has a space.


def _definition(outfit: Outfit) -> str:
    return digest(outfit.spec.node, outfit.spec.npm, outfit.spec.install)


class Installs:
    def __init__(
        self,
        builds: Builds,
        blueprints: Blueprints,
        grants: Grants,
        errands: Errands,
        settings: Settings,
        ca_bundle: bytes,
    ) -> None:
        self._builds = builds
        self._blueprints = blueprints
        self._grants = grants
        self._errands = errands
        self._settings = settings
        self._ca_bundle = ca_bundle

    async def forget(self, workspace: str, program: str) -> None:
        await self._builds.forget(workspace, subject_of(program))

    async def layer(self, record: SandboxRecord, image: RootFileSystem, node: Node) -> RootFileSystem:
        """The agent's alone. No secret, variable or file of any sandbox is there when it is made."""
        outfit, workspace = record.outfit, record.workspace
        assert outfit
        subject = subject_of(outfit.program)
        # A workspace that lets its sandboxes reach nothing still needs the package sources for this.
        is_closed = self._grants.workspace_policy(workspace).preset == "deny-all"
        spec = SandboxSpec(record.image, network=NetworkPolicy("balanced" if is_closed else None))
        builder = self._blueprints.draft(
            workspace_itself(workspace), spec, Profile(subject, ProfileSpec()), node, "builder"
        )
        builder.name = f"install of {outfit.program}"
        recipe = Recipe(
            subject,
            _definition(outfit),
            f"agent-{outfit.program}",
            builder,
            lambda entry: self._install(entry, outfit, node.root),
            lambda: outfit.revision is None,
        )
        built = await self._builds.result(recipe, image)
        top = built.layers[0]
        return RootFileSystem((top,), sizes={top: built.sizes[top]}, agents=(home_of(outfit),))

    async def _install(self, entry: Entry, outfit: Outfit, root: str | None) -> None:
        spec, home = outfit.spec, home_of(outfit)
        scratch = f"{home}/scratch"
        how: dict[str, Any] = {"user": root, "env": {"AGENT_HOME": home, "HOME": scratch, "TMPDIR": scratch}}
        steps = {}
        if least := spec.node or (spec.npm and 18):
            if (await self._errands.run(entry, _NEW_ENOUGH.format(least), 60, **how)).failure:
                archive = await self._fetch_node(entry.record.image, outfit.program, least)
                await self._errands.write(entry, f"{scratch}/node.tar.gz", archive, root)
                steps["unpack Node.js"] = _UNPACK_NODE
            else:
                steps["copy Node.js"] = _ADOPT_NODE
        if spec.npm:
            steps[f"npm install {shlex.join(spec.npm)}"] = f"{_NPM} {shlex.join(spec.npm)}"
        steps["install"] = spec.install
        steps["tidy up"] = f'{_BIND_TO_RUNTIME if least else ""}\nrm -rf "$HOME"\nchmod -R a+rX .'
        await self._builds.run_steps(
            entry,
            f"The install of {outfit.program}",
            {shown: f"{_ENTER}; {_WITH_NODE}\n{step}" for shown, step in steps.items()},
            _SECONDS,
            **how,
        )

    async def _fetch_node(self, image: str, program: str, least: int) -> bytes:
        from crannog.images.node_runtime import fetch_node  # Its HTTP client would slow every start.

        settings = self._settings
        try:
            return await asyncio.to_thread(
                fetch_node, settings.node_mirror, least, settings.insecure_registries, self._ca_bundle
            )
        except CrannogError as error:
            raise SandboxFailedError(
                f"{program} needs Node.js {least} and npm, which the image {image} lacks. {error.message}",
                "Use an image that has them, or name a mirror in the setting node_mirror.",
            ) from None


def with_agent(below: RootFileSystem, agent: RootFileSystem) -> RootFileSystem:
    return msgspec.structs.replace(
        below,
        layers=(*agent.layers, *below.layers),
        sizes=below.sizes | agent.sizes,
        agents=(*below.agents, *agent.agents),
    )
