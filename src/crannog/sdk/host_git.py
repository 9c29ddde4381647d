"""Git on the caller's machine."""

from __future__ import annotations

import contextlib
import copy
import os
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO

from crannog.model.errors import CommandError, InvalidRequestError, UnsupportedError
from crannog.sdk.command import LocalPath

# A caller that is itself a Git hook has these set, perhaps for another repository.
_PLACE = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")
_SETTINGS = (
    f"core.hooksPath={os.devnull}",
    "core.fsmonitor=",  # Off. Git before 2.36 would take "false" for a program.
    "core.splitIndex=false",
    "core.multiPackIndex=false",  # It can name packs anywhere.
)
_FRUGAL = (
    "pack.threads=1",
    "pack.windowMemory=64m",
    "core.bigFileThreshold=32m",
    "core.deltaBaseCacheLimit=64m",
)

MAX_MEMORY, MAX_SECONDS, MAX_FILE = 512 << 20, 300, 4 << 30


class Git:
    def __init__(self, directory: LocalPath, variables: Mapping[str, str] | None = None) -> None:
        self.directory = os.path.realpath(os.path.expanduser(directory))
        self._env = {name: value for name, value in os.environ.items() if name not in _PLACE}
        self._env |= variables or {}
        self._program = ["git", "-C", self.directory, "--no-replace-objects", *_options(_SETTINGS)]

    @classmethod
    def around(cls, directory: LocalPath) -> Git:
        """At the top of the work tree that holds `directory`."""
        if not os.fspath(directory) or not os.path.isdir(os.path.expanduser(directory)):
            raise InvalidRequestError(f"{os.fspath(directory)!r} is not a directory.")
        git = cls(directory)
        try:
            top = cls(git.run("rev-parse", "--show-toplevel"))
        except CommandError as error:
            raise InvalidRequestError(
                f"{git.directory} is not in a Git work tree. {error.message}",
                "`git init` makes it one. List what must stay here in .gitignore.",
            ) from None
        if not any(place.samefile(top.directory) for place in Path(git.directory, "-").parents):
            raise InvalidRequestError(
                f"The repository at {git.directory} says that its work tree is {top.directory}.",
                "A sandbox may have made it. Look at its .git.",
            )
        return top

    def run(self, *arguments: str, stdin: str | IO[bytes] = "") -> str:
        """What it printed, without the last newline."""
        with self.reading(*arguments, stdin=stdin) as output:
            return os.fsdecode(output.read()).removesuffix("\n")

    def ask(self, *arguments: str) -> str | None:
        """None if it fails, which is how Git says no."""
        try:
            return self.run(*arguments)
        except CommandError:
            return None

    @contextlib.contextmanager
    def reading(self, *arguments: str, stdin: str | IO[bytes] = "") -> Iterator[IO[bytes]]:
        with tempfile.TemporaryFile() as text, tempfile.TemporaryFile() as complaints:
            if isinstance(stdin, str):
                text.write(os.fsencode(stdin))
                text.seek(0)
            try:
                process = subprocess.Popen(
                    [*self._program, *arguments],
                    env=self._env,
                    stdin=text if isinstance(stdin, str) else stdin,
                    stdout=subprocess.PIPE,
                    stderr=complaints,
                )
            except FileNotFoundError:
                raise UnsupportedError("This needs Git, which is not installed here.") from None
            with process:
                assert process.stdout
                try:
                    yield process.stdout
                except BaseException:
                    process.kill()
                    raise
            if process.returncode:
                complaints.seek(0)
                cause = signal.strsignal(-process.returncode) if process.returncode < 0 else None
                raise CommandError(f"git {arguments[0]}: {cause or last_words(complaints.read())}")

    def path(self, name: str) -> str:
        """Of a file in the repository, which a linked work tree keeps elsewhere."""
        return os.path.join(self.directory, self.run("rev-parse", "--git-path", name))

    def head(self) -> str | None:
        return self.ask("rev-parse", "-q", "--verify", "HEAD^{commit}")

    def aside(self, scratch: str) -> Git:
        """It reads the repository's objects, but writes new ones, and its index, to `scratch`."""
        os.mkdir(os.path.join(scratch, "info"))
        with open(os.path.join(scratch, "info", "alternates"), "wb") as alternates:
            alternates.write(os.fsencode(self.path("objects")))
        other = copy.copy(self)
        other._env = self._env | {"GIT_OBJECT_DIRECTORY": scratch, "GIT_INDEX_FILE": f"{scratch}/index"}
        return other

    def limited(self) -> Git:
        """For hostile data, of which a few bytes can unpack to any size."""
        limits = {"c": 0, "d": MAX_MEMORY >> 10, "t": MAX_SECONDS, "f": MAX_FILE >> 9}
        # One fails where the caller's own limit is lower.
        script = "".join(f"ulimit -{flag} {value} 2>/dev/null; " for flag, value in limits.items())
        other = copy.copy(self)
        other._program = ["/bin/sh", "-c", f'{script}exec "$@"', "sh", *self._program, *_options(_FRUGAL)]
        other._env = self._env | {"GIT_ALLOC_LIMIT": str(MAX_MEMORY)}  # Not every system holds `ulimit -d`.
        return other


def _options(settings: tuple[str, ...]) -> list[str]:
    return [word for setting in settings for word in ("-c", setting)]


def last_words(complaints: bytes) -> str:
    lines = complaints[-2000:].decode(errors="replace").splitlines()
    return " ".join([line for line in lines if line and not line.startswith("hint:")][-3:])
