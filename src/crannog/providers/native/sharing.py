"""The host directories that running sandboxes share, and what is guarded in them."""

import asyncio
import json
from pathlib import Path
from typing import Any

import msgspec

from crannog.model.errors import InvalidRequestError
from crannog.model.sandbox import Mount
from crannog.providers.native import git_guards, host_directory
from crannog.providers.native.instance import load_instance


class Sharing:
    def __init__(self, home: Path) -> None:
        self._home = home
        self._guarded: dict[str, list[str]] = {}

    def check(self, mounts: tuple[Mount, ...]) -> tuple[Mount, ...]:
        checked = [host_directory.check_mount(mount, self._home) for mount in mounts]
        checked.sort(key=lambda mount: mount.target)
        for index, mount in enumerate(checked):
            for earlier in checked[:index]:
                if Path(mount.target).is_relative_to(earlier.target):
                    raise InvalidRequestError(f"The mounts at {earlier.target} and {mount.target} overlap.")
        return tuple(checked)

    async def begin(self, sandbox_id: str, mounts: tuple[Mount, ...]) -> list[dict[str, Any]]:
        """Each mount with its guards. The watchdog is left a note of them."""
        shared = []
        guarded: dict[str, str] = {}
        for mount in self.check(mounts):
            source, target = mount.source, mount.target
            if mount not in mounts:
                raise InvalidRequestError(f"The directory shared at {target} now leads to {source}.")
            guards = (
                [] if mount.read_only else await asyncio.to_thread(host_directory.guards_for, Path(source))
            )
            guarded |= {f"{source}/{path}": f"{target}/{path}" for path, read_only in guards if read_only}
            shared.append(msgspec.structs.asdict(mount) | {"guards": guards})
            self._guarded[sandbox_id] = list(guarded)
        writable = [mount.source for mount in mounts if not mount.read_only]
        self._note(sandbox_id).parent.mkdir(mode=0o711, exist_ok=True)
        self._note(sandbox_id).write_text(json.dumps({"writable": writable, "guarded": guarded}))
        return shared

    def adopt(self, sandbox_id: str) -> None:
        if note := load_instance(str(self._note(sandbox_id))):
            self._guarded[sandbox_id] = list(note["guarded"])

    def writes_to_host(self, sandbox_id: str) -> bool:
        return sandbox_id in self._guarded

    def guarded(self) -> set[Path]:
        """By all the sandboxes that run."""
        return {Path(path) for paths in self._guarded.values() for path in paths}

    def end(self, sandbox_id: str) -> None:
        for guarded in self._guarded.pop(sandbox_id, []):
            git_guards.disarm_impostor(Path(guarded))
            if not any(guarded in paths for paths in self._guarded.values()):
                git_guards.remove_placeholder(Path(guarded))

    def _note(self, sandbox_id: str) -> Path:
        return self._home / "sandboxes" / sandbox_id / "shared.json"
