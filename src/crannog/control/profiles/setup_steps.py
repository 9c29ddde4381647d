"""Carries out the steps of a setup, each with the user, directory and variables that those before it set."""

import contextlib
import posixpath
import shlex
from collections.abc import AsyncGenerator, Callable
from typing import Any

import msgspec

from crannog.control.guests.script import Script, StepFailure
from crannog.guest.accounts import DEFAULT_UID
from crannog.model.profiles import Step
from crannog.model.rootfs import RootFileSystem, Sharer
from crannog.model.sandbox import WORKSPACE_DIRECTORY

_STAGING = "/var/tmp/.crannog-copy"
GIT_ENV = {"GIT_TERMINAL_PROMPT": "0"}
_SYSTEM_ENV = {"PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}

# Scripts that start with this take an owner first. Only the directories that they make become the owner's.
_WITH_OWNER = """set -e
owner=$1
case $owner in *:*) ;; *) owner=$owner:$(id -g -- "$owner" 2>/dev/null || echo "$owner") ;; esac
make() { [ -d "$1" ] || { make "$(dirname "$1")"; [ -d "$1" ] || mkdir "$1"; chown -- "$owner" "$1"; }; }
"""
_MAKE_DIRECTORY = _WITH_OWNER + 'make "$2"'
_GIVE = _WITH_OWNER + 'chown -- "$owner" "$2"'
# A directory that is there already keeps its owner and mode, and may be a link, as /bin often is.
_PLACE = (
    _WITH_OWNER
    + f"""source={_STAGING}/$2 target=$3 mode=$4
merge() (
    cd "$1"
    to=$2
    for each in ./* ./.[!.]* ./..?*; do
        if [ -d "$each" ] && [ ! -L "$each" ] && [ -d "$to/$each" ]; then
            merge "$each" "$to/$each"
            rmdir "$each"
        fi
    done
    for pattern in './*' './.[!.]*' './..?*'; do
        set -- $pattern
        if [ -e "$1" ] || [ -L "$1" ]; then mv -f "$@" "$to/"; fi
    done
)
[ -e "$source" ] || [ -L "$source" ] || {{ echo "The archive has no $2." >&2; exit 1; }}
chown -hR -- "$owner" "$source"
[ -z "$mode" ] || [ -L "$source" ] || chmod -R "$mode" "$source"
if [ -d "$source" ] && [ ! -L "$source" ]; then
    make "$target"
    merge "$source" "$target"
else
    case $target in */ | */.) make "$target" ;; *) make "$(dirname "$target")" ;; esac
    mv -f "$source" "$target"
fi
rm -rf {_STAGING}"""
)


def shown(step: Step) -> str:
    if step.run:
        return step.run if isinstance(step.run, str) else shlex.join(step.run)
    if step.copy:
        return f"copy {step.path} to {step.to}"
    return " ".join(
        ["set", *(f"{name} {value}" for name in ("user", "cwd") if (value := getattr(step, name))), *step.env]
    )


class Steps:
    def __init__(
        self,
        script: Script,
        image: RootFileSystem,
        variables: dict[str, str],
        root: str | None,
        archive: Callable[[str], AsyncGenerator[bytes]],
    ) -> None:
        """`root` is None where sandboxes have a single user."""
        self._script = script
        self._variables = variables
        self._root = root
        self._archive = archive
        self._user, self._cwd, self._env = image.user or str(DEFAULT_UID), image.workdir, GIT_ENV
        self._only_user = ("root", self._user)  # Its other names, where there is just one.

    async def take(self, step: Step, *, is_done: bool = False) -> None:
        """One that `is_done` has had its effect on the files already."""
        user, env = step.user or self._user, self._env | step.env
        cwd = posixpath.join(self._cwd, step.cwd) if step.cwd else self._cwd
        if not (step.run or step.copy):
            self._user, self._cwd, self._env = user, cwd, env
        if is_done:
            return
        self._script.show(shown(step))
        if step.cwd:
            await self._as_root(_MAKE_DIRECTORY, user, cwd)
        if step.run:
            runs_as = user if self._root or user not in self._only_user else None
            await self._script.run(step.run, user=runs_as, cwd=cwd, env=env, variables=self._variables)
        elif step.copy:
            async with contextlib.aclosing(self._archive(step.copy)) as archive:
                await self._script.unpack(archive, _STAGING, self._root)
            path, target = posixpath.normpath(step.path), posixpath.join(cwd, step.to)
            await self._as_root(_PLACE, user, path, target, step.mode or "")

    async def settle(self, user: str | None, workdir: str | None) -> dict[str, Any]:
        """Makes these the defaults of what starts from the files."""
        defaults: dict[str, Any] = {}
        if user:
            self._script.show(f"user {user}")
            ids = ["sh", "-c", "id -u; id -g"]
            numbers = await self._script.run(ids, quiet=True, user=self._root and user, env=_SYSTEM_ENV)
            defaults["user"] = user
            if numbers.split()[:1] != ["0"]:
                try:
                    defaults["sharer"] = msgspec.convert(numbers.split(), Sharer, strict=False)
                except msgspec.ValidationError:
                    raise StepFailure(f"could not learn the ids of {user}") from None
                await self._as_root(_GIVE, user, WORKSPACE_DIRECTORY)
        if workdir:
            self._script.show(f"workdir {workdir}")
            await self._as_root(_MAKE_DIRECTORY, user or self._user, workdir)
            defaults["workdir"] = workdir
        return defaults

    async def _as_root(self, script: str, owner: str, *arguments: str) -> None:
        command = ["sh", "-c", script, "setup", owner if self._root else str(DEFAULT_UID), *arguments]
        await self._script.run(command, user=self._root, cwd="/", env=_SYSTEM_ENV)
