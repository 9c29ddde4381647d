"""Backs up or restores a state on this machine: `python -m crannog.daemon.backup ACTION FILE STATE`."""

import asyncio
import contextlib
import os
import signal
import sys
import time
from collections.abc import AsyncGenerator
from pathlib import Path

from crannog.control.backups.backup_format import STORE, Reader
from crannog.control.backups.restore import require_empty, restore
from crannog.control.parts import Parts
from crannog.daemon.backup_socket import ask_for_backup
from crannog.daemon.lock import take_lock
from crannog.gateway.sources import PackageSources
from crannog.model.backup_file import saving_backup
from crannog.model.errors import ConflictError, CrannogError, NotFoundError, from_os_error
from crannog.model.home import daemon_lock
from crannog.model.settings import read_settings
from crannog.model.whole_file import write_all
from crannog.store.server_record import DATABASE_FILE

_INTERRUPTED = 130


async def _create(file: str, state: Path) -> None:
    if not state.is_dir() or not {STORE, DATABASE_FILE} & set(os.listdir(state)):
        raise NotFoundError(f"{state} holds no server's state.", "Give its --state, or use --cloud.")
    if state.stat().st_uid != os.geteuid():
        raise ConflictError(f"{state} belongs to another user.", "Run this as the server's user.")
    with saving_backup(file) as descriptor:
        async with contextlib.aclosing(_backup_of(state)) as chunks:
            async for chunk in chunks:
                write_all(descriptor, chunk)


def _backup_of(state: Path) -> AsyncGenerator[bytes | memoryview, None]:
    try:
        take_lock(str(state))
    except ConflictError:
        return ask_for_backup(state)
    if (state / DATABASE_FILE).exists():
        raise ConflictError(
            f"The records of {state} are in PostgreSQL, so only the server that leads can make a backup.",
            "Start it, or use --cloud.",
        )
    parts = Parts(read_settings(state), PackageSources((), "", "", b""), time.time)
    return parts.backups.stream_while_stopped()


async def _restore(file: str, state: Path) -> None:
    require_empty(state)
    was_there = state.exists()
    with open(file, "rb") as source:
        backup = Reader(source)
        take_lock(str(state))
        try:
            await restore(backup, state)
        except BaseException:
            os.unlink(daemon_lock(str(state)))
            if not was_there and not os.listdir(state):
                state.rmdir()
            raise
    if os.path.isabs(key_file := backup.manifest.key_file):
        notice = f"The key to the secrets is not in the backup. Have it at {key_file} before you serve."
        print(f"crannog: {notice}", file=sys.stderr)


async def _run(action: str, file: str, state: Path) -> None:
    task = asyncio.current_task()
    assert task
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # A frozen sandbox must be thawed.
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    await {"create": _create, "restore": _restore}[action](file, state)


def main(action: str, file: str, state: str) -> None:
    os.umask(0o022)
    try:
        asyncio.run(_run(action, file, Path(state)))
    except asyncio.CancelledError:
        sys.exit(_INTERRUPTED)
    except (CrannogError, OSError) as error:
        sys.exit(f"crannog: {error if isinstance(error, CrannogError) else from_os_error(error)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
