"""Keeps processes' records and output through hibernation, a crash or a reboot.

Spawned processes are written down as they start. Others only if nobody saw them end.
"""

from __future__ import annotations

import contextlib
import json
import os

from crannog.guest.linux import read_file
from crannog.model import wire
from crannog.model.whole_file import replacing, write_all

_RECORD = ".json"


class Journal:
    def __init__(self, directory: int) -> None:
        self._directory = directory

    def save(self, description: wire.Json, restart: wire.Json | None) -> None:
        """`restart` is the request to repeat after a stop. A full disk costs the record, not the process."""
        with contextlib.suppress(OSError), replacing(self._directory, description["id"] + _RECORD) as file:
            write_all(file, json.dumps({"description": description, "restart": restart}).encode())

    def has(self, process_id: str) -> bool:
        return os.access(process_id + _RECORD, os.F_OK, dir_fd=self._directory)

    def forget(self, process_id: str) -> None:
        with contextlib.suppress(OSError):
            os.unlink(process_id + _RECORD, dir_fd=self._directory)

    def load(self, known: set[str]) -> list[wire.Json]:
        """Records from before this start, oldest first, each with the offsets of its `segments`."""
        listing = os.open(".", os.O_RDONLY, dir_fd=self._directory)
        names = [name for name in os.listdir(listing) if name.partition(".")[0] not in known]
        os.close(listing)
        records = {}
        for name in names:
            if name.endswith(_RECORD):
                with contextlib.suppress(OSError, ValueError):
                    records[name.removesuffix(_RECORD)] = json.loads(read_file(name, self._directory)) | {
                        "segments": []
                    }
        for name in names:
            process_id, _, start = name.partition(".")
            if (
                process_id not in records
            ):  # Output that its reader had, or that a crash left without a record.
                os.unlink(name, dir_fd=self._directory)
            elif start.isdigit():
                records[process_id]["segments"].append(int(start))
        return sorted(records.values(), key=lambda record: record["description"]["started_at"])
