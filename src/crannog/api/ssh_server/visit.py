"""One caller's SSH connection to one sandbox: what its channels share."""

import asyncio
import logging
import shlex
from collections.abc import Callable, Coroutine
from typing import Any

from crannog.api.calls.route import Call
from crannog.model.ssh import DEFAULT_LOGIN
from crannog.model.tasks import cancel_all

logger = logging.getLogger(__name__)


class Visit:
    def __init__(self, call: Call) -> None:
        self.unsent_bytes: Callable[[], int] = lambda: 0
        self.control, self.principal, self.sandbox = call.control, call.principal, call.sandbox
        self.login = DEFAULT_LOGIN
        self._address = call.socket.client.host if call.socket.client else ""
        self._tasks: set[asyncio.Task[None]] = set()
        self._has_ended = False

    @property
    def user(self) -> str | None:
        return None if self.login == DEFAULT_LOGIN else self.login

    def note_input(self) -> None:
        self.control.guests.note_input(self.sandbox)

    def note_output(self) -> None:
        if entry := self.control.guests.find_running(self.sandbox):
            self.control.keeper.note_work(entry)

    def audit(self, action: str, **details: object) -> None:
        """Before the action, which must not go ahead if this raises."""
        if not self.principal.key:
            return
        record = self.control.sandboxes.record_for(self.principal, self.sandbox, "open")
        details = {"owner": None if record.owner == self.principal.member else record.owner} | details
        detail = " ".join(f"{name}={shlex.quote(str(value))}" for name, value in details.items() if value)
        self.control.audit.record(
            self.principal, action, self._address, target=record.name, sandbox=record.id, detail=detail
        )

    def run(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """In a task that ends with the connection."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        if self._has_ended:
            task.cancel()
        return task

    async def end(self) -> None:
        self._has_ended = True
        await cancel_all(self._tasks)

    def _forget(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and task.exception():
            logger.error("An SSH channel of %s failed", self.sandbox, exc_info=task.exception())
