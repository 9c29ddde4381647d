"""Passes the `host` image from one home to the next, since building it takes longer than most tests."""

import asyncio
import atexit
import functools
import tempfile
from pathlib import Path

from crannog.providers.native.ids import available_ids
from crannog.providers.native.jobs import Jobs

_first_homes: list[Path] = []


def remember(home: Path) -> None:
    _link_missing(home / "layers", _shelf())


def lend(home: Path) -> None:
    """A layer is named for all that went into it, so one that does not fit the home is not used."""
    if not (home / "layers").exists():
        for earlier in _first_homes:  # One that many tests share has not ended yet.
            remember(earlier)
        _first_homes[:] = [*_first_homes, home][:2]
        (home / "layers").mkdir(mode=0o700)
        _link_missing(_shelf(), home / "layers")


@functools.cache
def _shelf() -> Path:
    shelf = Path(tempfile.mkdtemp(prefix="crannog-image-"))
    atexit.register(_run, "rm", "-rf", shelf)
    return shelf


def _link_missing(source: Path, target: Path) -> None:
    if not source.exists() or source.stat().st_dev != target.stat().st_dev or any(target.glob("tools-*")):
        return
    marks = [next(source.glob(f"{kind}-*.used"), None) for kind in ("system", "tools")]
    if all(marks):
        _run("cp", "-al", *marks, *(mark.with_suffix("") for mark in marks), target)


def _run(*argv: str | Path) -> None:
    """The files belong to the sandboxes' users."""
    asyncio.run(Jobs(available_ids(), Path("/"), 0).run(list(map(str, argv))))
