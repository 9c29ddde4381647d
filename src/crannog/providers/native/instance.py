"""The note that a running sandbox leaves in `run/`, by which a later daemon or the watchdog finds it."""

from __future__ import annotations

import json
import os

from crannog.guest import linux

TYPE_CHECKING = False
if TYPE_CHECKING:
    from crannog.model.wire import Json

RUN_DIRECTORY = "run"


def load_instance(path: str) -> Json | None:
    """None for a note that a power cut left empty."""
    try:
        note: Json = json.loads(linux.read_file(path))
    except (OSError, ValueError):
        return None
    return note


def open_guest(note: Json) -> int | None:
    """A pidfd for the guest, or None if it is gone."""
    try:
        pidfd = linux.pidfd_open(note["pid"])
    except OSError:
        return None
    try:
        if linux.birth_of(note["pid"]) == note["birth"] and linux.process_status(note["pid"])[0] != "Z":
            return pidfd
    except OSError:
        pass
    os.close(pidfd)
    return None
