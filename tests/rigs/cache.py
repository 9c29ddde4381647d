"""Large generated things, kept outside the repository and built once for each recipe."""

import fcntl
import hashlib
import json
import shutil
from collections.abc import Callable
from pathlib import Path

from tests.rigs.host import require_root

# Building takes root; one place for all users lets an ordinary one read what root has built.
CACHE = Path("/var/cache/crannog-tests")


def cached_directory(name: str, recipe: object, build: Callable[[Path], None]) -> Path:
    """Return the directory that `build` fills. `recipe` is JSON data naming all that shapes its content."""
    digest = hashlib.sha256(json.dumps(recipe, sort_keys=True).encode()).hexdigest()
    finished = CACHE / f"{name}-{digest[:16]}"
    if finished.is_dir():
        return finished

    require_root(f"build {finished}; once it is there, any user can read it")
    CACHE.mkdir(exist_ok=True)
    CACHE.chmod(0o755)
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not finished.is_dir():
            _build_atomically(CACHE / f"{name}.partial", finished, build)
    return finished


def _build_atomically(partial: Path, finished: Path, build: Callable[[Path], None]) -> None:
    if partial.exists():  # Left by a builder that was killed.
        shutil.rmtree(partial)
    partial.mkdir()
    try:
        partial.chmod(0o755)
        build(partial)
        partial.rename(finished)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
