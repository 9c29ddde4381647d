"""Passes the `host` image from one home to the next, since building it takes longer than most tests."""

import atexit
import functools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path


@functools.cache
def _shelf() -> Path:
    shelf = Path(tempfile.mkdtemp(prefix="crannog-image-"))
    atexit.register(shutil.rmtree, shelf)
    return shelf


def remember(home: Path) -> None:
    if os.geteuid() == 0:  # No other user can link the files of the sandboxes' users.
        _link_missing(home / "layers", _shelf())


def lend(home: Path) -> None:
    """A layer is named for all that went into it, so one that does not fit the home is not used."""
    if os.geteuid() == 0 and not (home / "layers").exists():
        (home / "layers").mkdir(mode=0o700)
        _link_missing(_shelf(), home / "layers")


def _link_missing(source: Path, target: Path) -> None:
    if not target.exists() or not source.exists() or source.stat().st_dev != target.stat().st_dev:
        return
    for kind in ("system", "tools"):
        if not any(target.glob(f"{kind}-*")) and (mark := next(source.glob(f"{kind}-*.used"), None)):
            subprocess.run(["cp", "-al", mark.with_suffix(""), mark, target], check=True)
