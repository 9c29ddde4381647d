"""The kernel's own packages: installed once for an image, and copied into a sandbox at its first use."""

import asyncio
import functools
import re
from collections import OrderedDict
from importlib import resources
from pathlib import Path
from typing import NamedTuple

from crannog.control.grants.grants import Grants
from crannog.control.guests.errands import Errands
from crannog.control.lifecycle.lifecycle import Lifecycle
from crannog.control.nodes.fleet import Fleet
from crannog.control.principal import Principal, workspace_itself
from crannog.control.profiles.builds import Builds, Recipe, digest
from crannog.control.profiles.profiles import Profile, Profiles
from crannog.control.profiles.setups import Setups
from crannog.control.sandboxes.blueprints import Blueprints
from crannog.control.sandboxes.registry import Entry, Registry
from crannog.control.snapshots.snapshots import Snapshots
from crannog.images.host_tools import pip_wheel
from crannog.model import wire
from crannog.model.errors import CrannogError, TooLargeError, UnsupportedError, cut_off
from crannog.model.network import NetworkPolicy
from crannog.model.profiles import ProfileSpec
from crannog.model.rootfs import RootFileSystem
from crannog.model.sandbox import SandboxSpec
from crannog.providers.guest_client import GuestCall, in_pieces, read_error
from crannog.store.records import SandboxRecord

_SECONDS = 900
_MAX_ARCHIVE = 128 << 20
_ARCHIVES_KEPT = 3
_PROGRAMS = ("jupyter_link.py", "kernel.py", "bridge.py")  # The last one shows that a kit is whole.
_PROBE = """import importlib.machinery as m, os, sys
abi = m.EXTENSION_SUFFIXES[0].split(".")[1]
print("python", abi, sys.version_info >= (3, 8), os.path.exists("%s/%s/bridge.py" % (sys.argv[1], abi)))"""
_PROBED = re.compile(r"^python ([\w-]{1,40}) True (True|False)$", re.MULTILINE | re.ASCII)


class Python(NamedTuple):
    program: str
    abi: str
    has_kit: bool

    @property
    def kit(self) -> str:
        return f"{_home()}/{self.abi}"


class _OtherPythonError(Exception):
    """The builder does not have the sandbox's Python."""


@functools.cache
def _source(name: str) -> bytes:
    return (resources.files(__package__) / "inside" / name).read_bytes()


@functools.cache
def _home() -> str:
    return f"/.crannog-kernel-{digest(*map(_source, ('pack.py', *_PROGRAMS)))[:8]}"


class Kits:
    def __init__(
        self,
        registry: Registry,
        lifecycle: Lifecycle,
        fleet: Fleet,
        builds: Builds,
        setups: Setups,
        snapshots: Snapshots,
        blueprints: Blueprints,
        profiles: Profiles,
        grants: Grants,
        errands: Errands,
    ) -> None:
        self._registry = registry
        self._lifecycle = lifecycle
        self._fleet = fleet
        self._builds = builds
        self._setups = setups
        self._snapshots = snapshots
        self._blueprints = blueprints
        self._profiles = profiles
        self._grants = grants
        self._errands = errands
        self._archives: OrderedDict[tuple[str, str], asyncio.Task[bytes]] = OrderedDict()

    async def provide(self, entry: Entry) -> Python:
        """The first Python on the sandbox's PATH, with its kit in place."""
        if not (python := await self._python_of(entry)):
            raise UnsupportedError(
                f"Running code needs Python 3.8 or later, and {entry.record.name} has none on its PATH.",
                f"Install it there, or use an image other than {entry.record.image}, such as host or python.",
            )
        if not python.has_kit:
            root = self._fleet.of(entry.record).root
            if archive := await self._archive_for(entry.record, python.abi):
                await self._upload(entry, python.kit, archive, root)
            else:  # This Python is the sandbox's own work, so no other sandbox may get what it installs.
                await self._install(entry, python)
            for name in _PROGRAMS:
                await self._errands.write(entry, f"{python.kit}/{name}", _source(name), root)
        return python

    async def _python_of(self, entry: Entry) -> Python | None:
        for program in ("python3", "python"):
            outcome = await self._errands.run(entry, [program, "-IS", "-c", _PROBE, _home()], 60)
            if found := _PROBED.search(outcome.output):
                return Python(program, found[1], found[2] == "True")
            if outcome.failure == "was cut off":
                raise cut_off()
        return None

    async def _archive_for(self, record: SandboxRecord, abi: str) -> bytes | None:
        """From its image, or else from that after its profile's setup, which may be what brings Python."""
        node = self._fleet.of(record)
        try:
            image = await node.resolve(Principal(record.workspace, record.owner), record.image)
        except CrannogError:  # A snapshot can outlive its image.
            return None
        built = await self._built_on(image, record, abi)
        if not built and (profile := self._profiles.get(record.workspace, record.profile)):
            set_up = await self._setups.applied(record.workspace, profile, record.image, image, node)
            built = await self._built_on(set_up, record, abi) if set_up is not image else None
        if not built:
            return None
        key = node.id, built.layers[0]
        reading = self._archives.get(key)
        if not reading or (reading.done() and (reading.cancelled() or reading.exception())):
            reading = self._archives[key] = self._lifecycle.in_background(self._read(built, record, abi))
        self._archives.move_to_end(key)
        if len(self._archives) > _ARCHIVES_KEPT:
            self._archives.popitem(last=False)
        return await asyncio.shield(reading)

    async def _built_on(self, base: RootFileSystem, record: SandboxRecord, abi: str) -> RootFileSystem | None:
        async def make(builder: Entry) -> None:
            python = await self._python_of(builder)
            if not python or python.abi != abi:
                raise _OtherPythonError
            await self._install(builder, python)

        recipe = Recipe(f"kernel {abi}", _home(), "kernel", self._builder(record), make, lambda: True)
        try:
            return await self._builds.result(recipe, base)
        except _OtherPythonError:
            return None

    def _builder(self, record: SandboxRecord) -> SandboxRecord:
        """It has no secret, variable or file of any sandbox, and can always reach the package sources."""
        is_closed = self._grants.workspace_policy(record.workspace).preset == "deny-all"
        spec = SandboxSpec(record.image, network=NetworkPolicy("balanced" if is_closed else None))
        profile, node = Profile("kernel install", ProfileSpec()), self._fleet.of(record)
        builder = self._blueprints.draft(workspace_itself(record.workspace), spec, profile, node, "builder")
        builder.name = "install of the kernel"
        return builder

    async def _install(self, entry: Entry, python: Python) -> None:
        root, scratch = self._fleet.of(entry.record).root, f"{_home()}/scratch"
        wheel = Path(pip_wheel() or "pip.whl")  # For an image that has no pip.
        content = wheel.read_bytes() if wheel.is_absolute() else b""
        await self._errands.write(entry, f"{scratch}/{wheel.name}", content, root)
        await self._errands.write(entry, f"{scratch}/pack.py", _source("pack.py"), root)
        tidy = "import shutil, sys; shutil.rmtree(sys.argv[1], ignore_errors=True)"
        steps: dict[str, str | list[str]] = {
            "clear": [python.program, "-Ic", tidy, python.kit],
            "pip install ipykernel": [python.program, "-I", "pack.py", python.kit, f"{scratch}/{wheel.name}"],
            "tidy up": [python.program, "-Ic", tidy, scratch],
        }
        how = {"user": root, "cwd": scratch, "env": {"HOME": scratch, "TMPDIR": scratch}}
        await self._builds.run_steps(entry, "The install of the kernel", steps, _SECONDS, **how)  # type: ignore[arg-type]

    async def _read(self, built: RootFileSystem, record: SandboxRecord, abi: str) -> bytes:
        """By a guest, as a tar stream that only other guests open."""
        reader = self._builder(record)
        reader.rootfs = built
        entry = self._registry.add(reader)
        try:
            with self._snapshots.layers.pinning(*built.layers):
                await self._lifecycle.create(entry)
            wanted = {"path": f"{_home()}/{abi}", "measure": False}
            async with self._errands.calling(entry, "download", wanted) as call:
                return await _received(call)
        finally:
            self._lifecycle.in_background(self._lifecycle.destroy(entry))

    async def _upload(self, entry: Entry, path: str, archive: bytes, user: str | None) -> None:
        await self._errands.on_files(entry, "upload", in_pieces(archive), path=path, name="", user=user)


async def _received(call: GuestCall) -> bytes:
    content = bytearray()
    while len(content) <= _MAX_ARCHIVE:
        for kind, data in await call.receive():
            if kind == wire.ERROR:
                raise read_error(data)
            if kind == wire.END:
                return bytes(content)
            if kind == wire.DATA:
                content += data
    raise TooLargeError(f"The kernel's packages come to more than {_MAX_ARCHIVE >> 20} MiB.")
