"""What is stored of a restore point."""

from crannog.model.restore_points import Occasion
from crannog.store.records import Record


class RestorePointRecord(Record, kw_only=True):
    """Its name is its id. `created_at` is the last time at which the directory was found to be so."""

    table = "restore_points"

    directory: str
    target: str
    before: Occasion
    sandboxes: dict[str, str]
    files: int
    size: int
    unreadable: int
