"""The daemon's handle on the fork server."""

import asyncio
import contextlib
import hashlib
import json
import os
import shutil
import socket
import subprocess
from pathlib import Path
from typing import Any

from crannog.guest import linux
from crannog.model.errors import CrannogError
from crannog.model.helper import helper_argv
from crannog.providers.native.cgroups import Hierarchy
from crannog.providers.native.ids import Ids
from crannog.providers.native.jobs import privileged
from crannog.providers.native.launcher import REFUSED
from crannog.providers.native.meminfo import host_memory
from crannog.providers.native.refusals import no_user_namespaces

_SHARE_OF_MEMORY = 0.9


class ForkServerProcess:
    def __init__(self, process: subprocess.Popen[bytes], control: socket.socket, hello: bytes) -> None:
        self._process = process
        self._control = control
        self._sending = asyncio.Lock()
        self.hierarchies = [Hierarchy(**fields) for fields in json.loads(hello)]

    @classmethod
    def launch(cls, ids: Ids, home: Path) -> "ForkServerProcess":
        settings = {
            "id_map": ids.sandbox_map(),
            "cgroup": f"crannog-{hashlib.sha256(bytes(home)).hexdigest()[:12]}",
            "memory": int(host_memory() * _SHARE_OF_MEMORY),
            "pids": min(
                int(Path(f"/proc/sys/kernel/{name}").read_text()) for name in ("pid_max", "threads-max")
            )
            // 2,
        }
        for prefix in (*_systemd_scope(ids), []):
            ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            with theirs:
                argv = helper_argv(
                    "crannog.providers.native.forkserver", str(theirs.fileno()), json.dumps(settings)
                )
                process = subprocess.Popen(
                    [*prefix, *privileged(ids, argv)],
                    cwd=home,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.PIPE,
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,
                )
            if hello := ours.recv(1 << 16):
                ours.setblocking(False)
                return cls(process, ours, hello)
            ours.close()
            complaint = process.communicate()[1].decode(errors="replace").strip()
        if process.returncode == REFUSED:
            raise no_user_namespaces(complaint)
        raise CrannogError(f"The fork server did not start: {complaint}")

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    async def fork(self, request: dict[str, Any], plan: dict[str, Any], cgroup: str | None) -> socket.socket:
        """Returns a socket to the child. `plan` reaches it alone, not the memory that later ones inherit."""
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with contextlib.ExitStack() as stack:
            file = stack.enter_context(open(linux.memfd_create(), "wb", buffering=0))
            file.write(json.dumps(plan).encode())
            descriptors = [stack.enter_context(theirs).fileno(), file.fileno()]
            if cgroup:
                descriptors.append(os.open(cgroup, os.O_PATH))
                stack.callback(os.close, descriptors[-1])
            await self._send(json.dumps(request).encode(), descriptors)
        ours.setblocking(False)
        return ours

    async def _send(self, message: bytes, descriptors: list[int]) -> None:
        async with self._sending:
            while True:
                try:
                    socket.send_fds(self._control, [message], descriptors)
                    return
                except BlockingIOError:
                    await asyncio.sleep(0.002)

    def close(self) -> None:
        self._control.close()
        self._process.communicate()


def _systemd_scope(ids: Ids) -> list[list[str]]:
    """A scope of their own gives sandboxes cgroups, and spares them when the daemon's unit restarts."""
    program = shutil.which("systemd-run")
    if not program or not os.path.isdir("/run/systemd/system"):
        return []
    manager = [] if ids.is_root else ["--user"]
    options = ["--scope", "--quiet", "--collect", "--property=Delegate=yes", "--property=TasksMax=infinity"]
    return [[program, *manager, *options, "--description=Crannog sandboxes", "--"]]
