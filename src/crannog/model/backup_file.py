"""Saving a backup, wherever it comes from."""

import contextlib
import os
import sys
from collections.abc import Iterator

from crannog.model.errors import InvalidRequestError
from crannog.model.whole_file import replacing


@contextlib.contextmanager
def saving_backup(path: str) -> Iterator[int]:
    """A descriptor for it. An earlier file stays until this one is whole and on disk."""
    if os.path.exists(path) and not os.path.isfile(path):
        raise InvalidRequestError(f"{path} is not a regular file.", "Give the name of a file.")
    folder, name = os.path.split(os.path.realpath(path))
    directory = os.open(folder, os.O_RDONLY)
    try:
        with replacing(directory, name) as file:
            yield file
            os.fsync(file)
        os.fsync(directory)
    finally:
        os.close(directory)
    print(f"crannog: {path} holds all files and the keys to all secrets. Keep it private.", file=sys.stderr)
