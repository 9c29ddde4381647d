"""What traffic does to a paused sandbox."""

import asyncio

from crannog.api.e2b.errors import SandboxDownError
from crannog.control.control import Control
from crannog.control.e2b.sandboxes import e2b_of


async def admit_traffic(control: Control, sandbox_id: str, *, may_resume: bool = True) -> None:
    """For traffic that has shown its right."""
    if not (entry := control.e2b.get(sandbox_id)):
        raise SandboxDownError(sandbox_id)
    if control.e2b.is_paused(entry.record):
        e2b = e2b_of(entry.record)
        if not (may_resume and e2b.auto_resume and e2b.keeps == "memory"):
            raise SandboxDownError(sandbox_id, is_paused=True)
        await asyncio.shield(control.e2b.resume(entry))
