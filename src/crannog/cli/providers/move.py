"""`crannog move`."""

from __future__ import annotations

import contextlib
import os
import tempfile
from typing import Any

import click

from crannog import Client, Sandbox, Size, Snapshot, Workspace
from crannog.cli.messages import say
from crannog.cli.options import sandbox_argument
from crannog.model import codec
from crannog.model.errors import ConflictError, FileError, ForbiddenError, NotFoundError, UnsupportedError
from crannog.model.home import local_home
from crannog.model.providers import CLOUD, strength
from crannog.model.sandbox import WORKSPACE_DIRECTORY, SandboxInfo, SandboxSpec
from crannog.model.sizes import NAMED_SIZES
from crannog.sdk.sync.api import api_of


@click.command()
@sandbox_argument
@click.option("--to", "side", type=click.Choice(["cloud", "local"]), required=True)
@click.option("--name", help="Its name there, in place of the one that it has.")
@click.option("--sandbox-provider", "provider", metavar="NAME", help="In place of the server's own.")
@click.option("--keep", is_flag=True, help="Leave the original, stopped.")
def move(sandbox: str, side: str, name: str | None, provider: str | None, keep: bool) -> None:
    """Carry a sandbox's files to the server or back, and print its new id.

    The original is stopped first, and deleted only once the new one is whole, and only if nothing has
    used it meanwhile. A move that was cut off can be run again.
    """
    local, cloud = Client(home=local_home()), Client.cloud()
    here, there = (local, cloud) if side == "cloud" else (cloud, local)
    journey = _Journey(Sandbox.get(sandbox, client=here), here, there, name, provider)
    target, is_whole = journey.carry()
    click.echo(target.id)
    say(f"not carried: {', '.join(journey.left_behind())}")
    if not is_whole:
        say(f"only {WORKSPACE_DIRECTORY} and the home were carried, onto the default image there")
        say(f"the original, {journey.source.id}, is kept")
    elif not keep:
        journey.delete_source()


class _Journey:
    def __init__(
        self, source: Sandbox, here: Client, there: Client, name: str | None, provider: str | None
    ) -> None:
        self.source, self._here, self._there = source, here, there
        self._info = info = source.last_seen
        if info.session:
            raise ConflictError(
                f"{info.name} belongs to a session.", f"`crannog session end {info.session} --keep` frees it."
            )
        self._provider = _provider_for(info, there, provider)
        self._name = name or (None if info.name == info.id else info.name)
        self._path = f"/v1/sandboxes/{source.id}"
        self._spec = codec.convert(api_of(here).call("GET", f"{self._path}/spec"), SandboxSpec)

    def carry(self) -> tuple[Sandbox, bool]:
        """The new sandbox, and whether it has every file."""
        if not (target := self._made_before()):
            self.source.hibernate(memory=False)
            self._info = self.source.last_seen
        self._drop_parcels()
        try:
            return target or self._carry_all(), True
        except UnsupportedError as error:
            if self._info.image != "host":
                raise
            say(error.message)
            return self._carry_work(), False
        finally:
            self._drop_parcels()  # This also puts the new sandbox's record on disk.

    def delete_source(self) -> None:
        if not api_of(self._here).call("POST", f"{self._path}/moved?generation={self._info.generation}"):
            raise ConflictError(
                f"{self._info.name} was used during the move, so both are kept.",
                "The new one lacks what was done since. Remove it, and move again.",
            )

    def left_behind(self) -> list[str]:
        info = self._info
        things: dict[str, object] = {
            "processes and their output": True,
            "secrets": True,
            "allow rules": True,
            **{f"the host directory {mount.source}": True for mount in info.mounts},
            f"the profile {info.profile}": info.profile != "default",
            f"the environment {info.environment}": info.environment,
            f"the set-up of {info.agent}": info.agent,
            "MCP servers": info.mcp,
            "published ports": info.ports,
            "shares": info.shared_with,
            "its time to live": info.expires_at,
        }
        return [thing for thing, applies in things.items() if applies]

    @property
    def _parcel(self) -> str:
        """The snapshot's name on both sides. It says which start of which sandbox the files are from."""
        return f"move-{self._info.id}-{self._info.generation}"

    def _made_before(self) -> Sandbox | None:
        """By a move that was cut off. Any other that has its name or key is in the way."""
        found = Sandbox.list(client=self._there)
        for other in (each for each in found if each.last_seen.status not in ("failed", "destroyed")):
            seen = other.last_seen
            if seen.snapshot == self._parcel and self._info.kept == "disk" and seen.status != "creating":
                return other
            if seen.name == self._name or (seen.key and seen.key == self._info.key):
                what = "name" if seen.name == self._name else "key"
                raise ConflictError(
                    f"The sandbox {seen.name} on the other side has that {what} already.",
                    "Remove it there, or give another --name." if what == "name" else "Remove it there.",
                )
        return None

    def _drop_parcels(self) -> None:
        for client in (self._here, self._there):
            for snapshot in Snapshot.list(client=client):
                if snapshot.name.startswith(f"move-{self._info.id}-"):
                    with contextlib.suppress(NotFoundError):
                        snapshot.delete()

    def _carry_all(self) -> Sandbox:
        with _scratch() as scratch:
            self.source.snapshot(self._parcel).export(file := os.path.join(scratch, "files.tar"))
            Snapshot.load(file, client=self._there)
        if self.source.info().generation != self._info.generation:
            raise ConflictError(
                f"{self._info.name} was used during the move, so it stays where it is.", "Move it again."
            )
        target = self._create(snapshot=self._parcel, key=self._info.key)
        if target.last_seen.snapshot != self._parcel:
            raise ConflictError(f"The sandbox {target.last_seen.name} on the other side has its key already.")
        return target

    def _carry_work(self) -> Sandbox:
        # The block deletes it if this process ends before it is hibernated, so none is left half filled.
        with self._create() as target, _scratch() as scratch:
            target.exec(["find", WORKSPACE_DIRECTORY, "-mindepth", "1", "-delete"])  # A profile may fill it.
            homes = [each.exec('printf %s "$HOME"').stdout for each in (self.source, target)]
            shared = {mount.target for mount in self._info.mounts}
            for index, (origin, place) in enumerate((homes, [WORKSPACE_DIRECTORY] * 2)):
                if origin not in shared:
                    copy = os.path.join(scratch, str(index))
                    try:
                        self.source.files.download(f"{origin}/", copy)
                    except FileError:  # Something there was made with sudo.
                        self.source.files.as_user("root").download(f"{origin}/", copy)
                    target.files.upload(copy, place)
            self.source.hibernate(memory=False)
            target.hibernate(memory=False)
        return target

    def _create(self, **start: Any) -> Sandbox:
        policy = self.source.policy.info()  # What it was forbidden here, by any scope, stays forbidden.
        return Sandbox.create(
            network="deny-all" if policy.preset == "deny-all" else None,
            deny=list(dict.fromkeys(each.rule for each in policy.rules if each.action == "deny")),
            name=self._name,
            provider=self._provider,
            size=_size_of(self._info),
            env=self._spec.env,
            used_by=self._info.used_by,
            idle_timeout=self._spec.idle_timeout,
            on_timeout="stop",  # Whatever the profile there says, it is about to be the only copy.
            client=self._there,
            **start,
        )


def _provider_for(info: SandboxInfo, there: Client, named: str | None) -> str:
    """Settled before the sandbox is stopped. It is weaker than the present one only if it was named."""
    workspace = Workspace(there)
    offers = workspace.providers()
    if named:
        for offer in (each for each in offers if each.name == named and not each.usable):
            if offer.missing:
                raise UnsupportedError(f"The provider {named} is not available there: {offer.missing}")
            if strength(offer.isolation) < strength(least := workspace.least_isolation()):
                raise ForbiddenError(
                    f"The other side requires the isolation {least}, and {named} gives {offer.isolation}."
                )
        return named
    fit = [each for each in offers if each.kind != "runner" and each.usable]
    fit = [each for each in fit if strength(each.isolation) >= strength(info.isolation)]
    if not fit:
        least = max(info.isolation, workspace.least_isolation(), key=strength)
        raise ForbiddenError(
            f"{info.name} needs the isolation {least}, which the other side's own providers do not give.",
            "Choose one with --sandbox-provider.",
        )
    return CLOUD if any(each.is_default for each in fit) else fit[0].name


def _size_of(info: SandboxInfo) -> str | Size:
    size = info.size
    return size.name if size.name in NAMED_SIZES else Size(size.cpus, size.memory, size.disk, size.pids)


def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="crannog-move-")
