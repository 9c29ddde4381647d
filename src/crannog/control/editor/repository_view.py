"""The web editor's search, Git status and diff. None of them changes the sandbox."""

import posixpath
import re
from typing import Any

import msgspec

from crannog.control.editor.quiet_git import with_quiet_git
from crannog.control.guests.onlooker import Onlooker, Output
from crannog.control.sandboxes.registry import Entry
from crannog.model.dashboard import Found, GitChange, GitDiff, GitStatus, SearchResult
from crannog.model.errors import CommandError
from crannog.model.files import GrepMatch
from crannog.model.sandbox import WORKSPACE_DIRECTORY

MAX_MATCHES = 500
MAX_CHANGES = 5000
MAX_OUTPUT = 2 << 20

_MAX_LINE = 300
_NO_GIT = 127

_SEARCH = r"""
directory=$1; shift
quiet_git "$directory" grep --no-index --exclude-standard --no-textconv --no-color --no-column \
    --no-full-name -znIF "$@"
"""
_STATUS = r"""
root=$(quiet_git "$1" rev-parse --show-toplevel) || exit
printf '%s\0%s\0' "$root" "$(quiet_git "$root" symbolic-ref --short -q HEAD)"
quiet_git "$root" status --porcelain -z --no-renames --untracked-files=all --ignore-submodules=dirty
"""
# `git diff` would write the index, whatever it is told of locks.
_DIFF = r"""
root=$(quiet_git "$1" rev-parse --show-toplevel) || exit
shift
plain='--no-ext-diff --no-textconv --no-color --src-prefix=a/ --dst-prefix=b/'
if [ $# = 1 ] && [ -n "$(quiet_git "$root" ls-files --others -- "$1")" ]; then
    quiet_git "$root" diff --no-index $plain -- /dev/null "$1"
    [ $? -le 1 ]
else
    base=$(quiet_git "$root" rev-parse -q --verify HEAD || quiet_git "$root" hash-object -t tree /dev/null)
    quiet_git "$root" diff-index -p $plain --ignore-submodules=dirty --submodule=short "$base" -- "$@"
fi
"""


class _Matches(msgspec.Struct):
    items: list[GrepMatch]


class RepositoryView:
    def __init__(self, onlooker: Onlooker) -> None:
        self._onlooker = onlooker

    async def search(self, entry: Entry, path: str, text: str, *, ignore_case: bool) -> SearchResult:
        """For the text as it is, in the files that Git does not ignore."""
        output = await self._run(entry, _SEARCH, path, *(["-i"] if ignore_case else []), "-e", text)
        if output.exit_code == _NO_GIT:
            request = {"path": path, "pattern": re.escape(text), "include": "*", "ignore_case": ignore_case}
            found = (await self._onlooker.ask(entry, "grep", request, _Matches)).items
            lines = [(each.path.removeprefix(f"{_absolute(path)}/"), each.line, each.text) for each in found]
        else:
            _require_success(output, 1)
            fields = (line.split(b"\0", 2) for line in output.data.split(b"\n", MAX_MATCHES + 1)[:-1])
            lines = [
                (_name(each[0]), int(each[1][:18]), each[2].decode(errors="replace"))
                for each in fields
                if len(each) == 3 and each[1].isdigit()
            ]
        matches = [Found(name, number, _excerpt(line, text)) for name, number, line in lines[:MAX_MATCHES]]
        return SearchResult(matches, output.exit_code is None or len(lines) > MAX_MATCHES)

    async def status(self, entry: Entry, path: str) -> GitStatus:
        output = await self._run(entry, _STATUS, path)
        if output.exit_code == _NO_GIT or "not a git repository" in output.complaint:
            return GitStatus(None)
        _require_success(output)
        fields = [_name(field) for field in output.data.split(b"\0", MAX_CHANGES + 3)[:-1]]
        if len(fields) < 2:
            return GitStatus(None)
        root, branch, *lines = fields
        changes = [GitChange(line[3:], _kind(line[:2])) for line in lines[:MAX_CHANGES]]
        return GitStatus(root, branch or None, changes, output.exit_code is None or len(lines) > MAX_CHANGES)

    async def diff(self, entry: Entry, path: str, file: str | None) -> GitDiff:
        output = await self._run(entry, _DIFF, path, *([file] if file else []))
        _require_success(output)
        return GitDiff(output.data.decode(errors="replace"), output.exit_code is None)

    async def _run(self, entry: Entry, script: str, path: str, *arguments: str) -> Output:
        return await self._onlooker.run(
            entry, with_quiet_git(script, _absolute(path), *arguments), MAX_OUTPUT
        )


def _require_success(output: Output, *also: int) -> None:
    if output.exit_code not in (None, 0, *also):
        raise CommandError(f"Git failed: {output.complaint.rstrip('.')}.")


def _absolute(path: str) -> str:
    return posixpath.normpath(posixpath.join(WORKSPACE_DIRECTORY, path))


def _name(raw: bytes) -> str:
    return raw.decode(errors="surrogateescape")


def _excerpt(line: str, text: str) -> str:
    start = max(line.lower().find(text.lower()) - _MAX_LINE // 3, 0) if len(line) > _MAX_LINE else 0
    return line[start : start + _MAX_LINE].removesuffix("\r")


def _kind(code: str) -> Any:
    if "U" in code or code in ("AA", "DD"):
        return "conflicted"
    kinds = {"?": "untracked", "D": "deleted", "A": "added"}
    return next((kind for letter, kind in kinds.items() if letter in code), "modified")
