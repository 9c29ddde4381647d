"""The keeper's part: runs runsc, and stands between the guest and the cell's network. It trusts neither."""

from __future__ import annotations

import _socket
import contextlib
import json
import os
import resource

from crannog.guest import linux
from crannog.guest.connection import Connection
from crannog.guest.loop import READ
from crannog.guest.sudo_script import BECOME
from crannog.guest.tunnel import Tunnel
from crannog.model.addresses import RESOLVER_ADDRESS
from crannog.model.errors import ConflictError, SandboxFailedError
from crannog.providers.cell import engine
from crannog.providers.gvisor import bundle, door
from crannog.providers.native import mounts

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from crannog.model.wire import Json
    from crannog.providers.cell.keeper import Keeper

# In a sandbox's state directory. The cell has only the draft, and gVisor's kernel not even that.
MEMORY = "memory"
DRAFT = "draft"

_RUNSC, _MEMORY, _IMAGE = "/bin/runsc", "/memory", "/image"
_PANIC = "/tmp/panic"
_STAMPS = "stamps.json"
_NAME = "sandbox"
_LOOKUP_SECONDS = 10
_QUIET_SECONDS = 30  # Few saves run at once, so a silent guest would hold up the others.
_MAX_LOOKUPS = 256
_GUESTS_PART = ("user", "workdir", "env", "disk", "pids")


class Engine(engine.Engine):
    # runsc confines its own parts further, before they load filters of their own that refuse most of these.
    needs = (
        *("clone", "unshare", "setns", "mount", "umount2", "pivot_root"),
        *("open_tree", "move_mount", "mount_setattr"),  # Later releases.
        "fallocate",  # gVisor's kernel keeps its memory in a file.
    )
    user_namespaces = 8

    _keeper: Keeper
    _door: door.Door

    def __init__(self, plan: Json) -> None:
        super().__init__(plan)
        self.handlers = {"checkpoint": self._checkpoint}
        self._starting = True
        self._saving: Connection | None = None
        self._is_writing = False
        self._lookups = 0

    def furnish(self, root: mounts.Root) -> None:
        plan, owner = self.plan, self.plan["root_id"]
        root.make_file(_RUNSC, owner)
        root.bind(plan["runsc"], _RUNSC)
        directories = {
            bundle.CELL_KIT: plan["kit"],
            "/bin/gvisor-bin": plan["sidecars"],
            _IMAGE: plan["image"],
        }
        for target, source in directories.items():
            if source:
                root.make_directory(target, owner)
                root.bind(source, target)
        root.make_directory(_MEMORY, owner)
        root.bind(f"{plan['directory']}/{MEMORY}/{DRAFT}", _MEMORY, mounts.MS_NOSUID | mounts.MS_NODEV)
        # runsc makes its mount points here, which must not be in the sandbox's layer.
        root.mount("tmpfs", f"{engine.ROOT}/dev", mounts.MS_NODEV, f"size=64k,uid={owner},gid={owner}")
        # gVisor has no set-id programs, so the guest stands in for the one behind `sudo`.
        with contextlib.suppress(OSError):
            root.bind(f"{plan['kit']}/tools/become", engine.ROOT + BECOME)
        # runsc takes its memory from this. Linux lets it mount a /proc only while it can see a whole one.
        root.make_directory("/sandbox/proc", owner)
        root.mount("proc", "/sandbox/proc", mounts.MS_NOSUID | mounts.MS_NODEV | mounts.MS_NOEXEC)
        root.bind(f"{plan['directory']}/meminfo", "/proc/meminfo")
        open_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        specification = bundle.specification(plan["guest"], plan["memory"], open_files)
        root.make_file("/bundle/config.json", owner, json.dumps(specification).encode())

    def start(self, keeper: Keeper) -> None:
        self._keeper = keeper
        verb = ["run"]
        if self.plan["image"]:
            self._compare_stamps()
            verb = ["restore", f"--image-path={_IMAGE}"]
        ours, theirs = _socket.socketpair(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)

        def prepare() -> None:
            os.dup2(theirs.fileno(), 0)
            os.dup2(2, 1)

        def on_exit(code: int) -> None:
            if code:
                self._fail(f"runsc ended with code {code}.")

        self._run([*verb, "--detach", "--bundle=/bundle"], on_exit, prepare)
        theirs.close()
        handlers = {
            door.PLAN: self._on_ready,
            door.DIAL: self._dial,
            door.LOOK_UP: self._look_up,
            door.QUIET: self._on_quiet,
            door.REFUSAL: self._on_refusal,
        }
        self._door = door.Door(keeper.loop, ours, handlers, self._on_close)
        plan = linux.memfd_create()
        os.write(plan, json.dumps({name: self.plan[name] for name in _GUESTS_PART}).encode())
        self._door.send(door.PLAN, plan)

    def carry(self, connection: Connection) -> None:
        if self._saving or self._door.is_crowded:
            connection.close()
        else:
            self._door.send(door.CALL, connection.detach().detach())

    def _run(
        self, verb: list[str], on_exit: Callable[[int], None], prepare: Callable[[], None] | None = None
    ) -> None:
        argv = [_RUNSC, "--root=/tmp/state", f"--panic-log={_PANIC}", *self.plan["flags"], *verb, _NAME]
        self._keeper.spawn(argv, {}, prepare=prepare, on_exit=on_exit)

    def _on_ready(self, _content: bytes, _descriptor: int) -> None:
        if self._starting:
            self._starting = False
            self._keeper.ready()

    def _on_close(self) -> None:
        if not self._is_writing:  # A checkpoint ends gVisor's kernel before runsc has ended.
            self._fail("gVisor has ended.")

    def _fail(self, cause: str) -> None:
        with contextlib.suppress(OSError):
            cause += " " + linux.read_file(_PANIC).partition("\n")[0][:300]
        self._keeper.fail(cause)

    def _dial(self, endpoint: bytes, _descriptor: int) -> None:
        """The cell's network leads only to the gateway, which sees the address as a native sandbox's."""
        if self._door.is_crowded:
            self._keeper.fail("The guest asks for connections and does not take them.")
        address, port = door.ENDPOINT.unpack(endpoint)
        try:
            outward = _socket.socket(_socket.AF_INET, _socket.SOCK_STREAM | _socket.SOCK_NONBLOCK)
            ours, theirs = _socket.socketpair(_socket.AF_UNIX, _socket.SOCK_STREAM | _socket.SOCK_NONBLOCK)
        except OSError:
            return self._door.send(door.DIAL)
        outward.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_NODELAY, 1)
        outward.connect_ex((_socket.inet_ntoa(address).encode(), port))
        Tunnel(self._keeper.loop, ours, outward)
        return self._door.send(door.DIAL, theirs.detach())

    def _look_up(self, content: bytes, _descriptor: int) -> None:
        if self._lookups >= _MAX_LOOKUPS or self._door.is_crowded:
            return
        loop, asker = self._keeper.loop, content[: door.ENDPOINT.size]
        socket = _socket.socket(_socket.AF_INET, _socket.SOCK_DGRAM | _socket.SOCK_NONBLOCK)
        with contextlib.suppress(OSError):
            socket.sendto(content[len(asker) :], (RESOLVER_ADDRESS.encode(), 53))

        def finish(_events: int = 0) -> None:
            with contextlib.suppress(OSError):
                self._door.send(door.LOOK_UP + asker + socket.recv(1 << 16))
            self._lookups -= 1
            loop.cancel(deadline)
            loop.forget(socket.fileno())
            socket.close()

        self._lookups += 1
        deadline = loop.later(_LOOKUP_SECONDS, finish)
        loop.watch(socket.fileno(), READ, finish)

    def _checkpoint(self, connection: Connection, _request: Json) -> None:
        """Writes the image into the draft. If whoever asked goes away in time, the sandbox goes on."""
        if self._saving:
            raise ConflictError("Its memory is being saved already.")
        self._saving, connection.on_close = connection, self._go_on
        connection.close_on_hang_up()
        self._door.send(door.QUIET + " ".join(self.plan["cannot_save"]).encode())
        self._keeper.loop.later(_QUIET_SECONDS, lambda: self._give_up(connection))

    def _give_up(self, connection: Connection) -> None:
        if self._saving is connection:
            self._on_refusal(b"the sandbox does not answer", -1)

    def _go_on(self) -> None:
        if not self._is_writing:
            self._saving = None
            self._door.send(door.RESUME)

    def _on_refusal(self, cause: bytes, _descriptor: int) -> None:
        if self._saving and not self._is_writing:
            text = "".join(filter(str.isprintable, cause[:300].decode(errors="replace")))
            self._saving.fail(ConflictError(f"Its memory cannot be saved now: {text}."))

    def _on_quiet(self, paths: bytes, _descriptor: int) -> None:
        if not (connection := self._saving) or self._is_writing:
            return
        with open(f"{_MEMORY}/{_STAMPS}", "wb") as file:
            file.write(json.dumps(self._stamps(os.fsdecode(paths).split("\0"))).encode())
        self._is_writing = True

        def on_exit(code: int) -> None:
            if code:
                for name in os.listdir(_MEMORY):  # The disk may be full of them.
                    os.unlink(f"{_MEMORY}/{name}")
                connection.fail(SandboxFailedError("gVisor could not save its memory."))
            else:
                connection.finish(self.plan["makings"])
            self._keeper.fail("gVisor has ended with a checkpoint.")

        self._run(["checkpoint", f"--image-path={_MEMORY}", *self.plan["save_flags"]], on_exit)

    def _stamps(self, paths: list[str]) -> dict[str, list[int] | None]:
        """Of the host's files in use, which are in no layer and may be upgraded while the image waits."""
        stamps: dict[str, list[int] | None] = {}
        for bind in self.plan["binds"]:
            own = tuple(f"{path}/" for path in bind["keep"])
            for path in paths:
                if path.startswith(f"{bind['target']}/") and not path.startswith(own):
                    try:
                        status = os.lstat(engine.ROOT + path)
                        stamps[path] = [status.st_ino, status.st_size, status.st_mtime_ns]
                    except OSError:
                        stamps[path] = None
        return stamps

    def _compare_stamps(self) -> None:
        before = json.loads(linux.read_file(f"{_IMAGE}/{_STAMPS}"))
        now = self._stamps(list(before))
        for path in before:
            if now.get(path) != before[path]:
                self._keeper.fail(f"The host's {path!r}, which a process was using, has changed.")
