"""A skill's files, in memory: what is left out, what is refused, and their one packed form."""

import hashlib
import io
import posixpath
import re
import tarfile
from collections.abc import Callable
from typing import NamedTuple

from crannog.model.errors import InvalidRequestError, TooLargeError

MANIFEST = "SKILL.md"
MARK = ".crannog-skill."  # Starts the name of a file in each folder that Crannog put in a sandbox.
MAX_BYTES = 32 << 20
MAX_FILES = 5000
MAX_ARCHIVE = 2 * MAX_BYTES
MAX_LINK = 4096

_MAX_PATH = 1024
_MAX_PART = 255
_MAX_DEPTH = 32
_MAX_HOPS = 8
_LITTER = re.compile(
    rf"\.git|\.DS_Store|\._.*|__MACOSX|__pycache__|Thumbs\.db|{re.escape(MARK)}.*", re.DOTALL
)
_KEY_FILE = re.compile(
    r"\.envrc|.*\.env|\.env\.(?!.*(example|sample|template|dist)$).*|\.netrc|\.pypirc|\.git-credentials"
    r"|.*\.(p12|pfx)"
)
_KEYS = [
    re.compile(pattern)
    for pattern in (
        rb" PRIVATE KEY(?: BLOCK)?-----(?:\s|\\n|\\r){1,8}(Proc-Type: 4|[A-Za-z0-9+/]{60})",
        rb"sk-(?:ant|proj)-([\w-]{80})",
        rb"gh[pousr]_([A-Za-z0-9]{36})",
        rb"github_pat_(\w{80})",
        rb"_authToken=([\w-]{30})",
    )
]
_WINDOWS_SCRIPT = re.compile(rb"(\xef\xbb\xbf)?#![^\n]{1,256}\n")
_BOM = b"\xef\xbb\xbf"


class File(NamedTuple):
    content: bytes
    executable: bool


Files = dict[str, File]


def is_litter(name: str) -> bool:
    return bool(_LITTER.fullmatch(name))


class Gathering:
    """Takes the entries of a folder or an archive, and gives the skill that they make."""

    def __init__(self) -> None:
        self._files: Files = {}
        self._links: dict[str, str] = {}
        self._bytes = 0

    def add_file(self, name: str, size: int, read: Callable[[int], bytes], mode: int | None) -> None:
        """Where there are no modes, as on Windows, a script is known by its first line."""
        if path := self._place(name):
            self._spend(size)
            content = read(size)
            is_script = content.removeprefix(_BOM).startswith(b"#!")
            self._files[path] = File(content, is_script if mode is None else bool(mode & 0o100))

    def add_link(self, name: str, target: str) -> None:
        if path := self._place(name):
            self._links[path] = posixpath.normpath(posixpath.join(posixpath.dirname(path), target))

    def add_other(self, name: str) -> None:
        if self._place(name):
            raise InvalidRequestError(f"{name!r} is not a file, a folder or a link.")

    def finish(self) -> Files:
        top = self._top()
        self._copy_links(top)
        files = {path.removeprefix(top): file for path, file in self._files.items()}
        if clashes := files.keys() & {parent for path in files for parent in _parents(path)}:
            raise InvalidRequestError(f"{min(clashes)!r} is both a file and a folder.")
        for path, file in files.items():
            _refuse_credential(path, file.content)
        return {path: _for_linux(path, files[path]) for path in sorted(files, key=_manifest_first)}

    def _place(self, name: str) -> str | None:
        parts = [part for part in name.split("/") if part not in ("", ".")]
        if name.startswith("/") or ".." in parts or not parts or re.match(r"[A-Za-z]:/", name):
            raise InvalidRequestError(f"The entry {name[:200]!r} points outside the skill.")
        if any(map(is_litter, parts)):
            return None
        path = "/".join(parts)
        if re.search("[\0-\x1f\ud800-\udfff]", path):
            raise InvalidRequestError(f"The name {path[:200]!r} is not UTF-8, or has a control character.")
        if (
            len(path) > _MAX_PATH
            or len(parts) > _MAX_DEPTH
            or max(len(part.encode()) for part in parts) > _MAX_PART
        ):
            raise TooLargeError(f"The path {path[:200]!r}... is too long or too deep.")
        if path in self._files or path in self._links:
            raise InvalidRequestError(f"The archive has {path!r} twice.")
        if len(self._files) + len(self._links) >= MAX_FILES:
            raise TooLargeError(f"A skill can have {MAX_FILES:,} files.", "Leave out installed packages.")
        return path

    def _spend(self, size: int) -> None:
        self._bytes += size
        if self._bytes > MAX_BYTES:
            raise TooLargeError(f"A skill's files can come to {MAX_BYTES >> 20} MiB.")

    def _top(self) -> str:
        paths = [*self._files, *self._links]
        found = sorted(path for path in paths if posixpath.basename(path).upper() == MANIFEST.upper())
        for top in ("", *(f"{path.partition('/')[0]}/" for path in found[:1])):
            if top + MANIFEST in found and all(path.startswith(top) for path in paths):
                return top
        hint = f"Name it so, and add one skill's own folder at a time. Found: {str(found[:3])[1:-1]}."
        raise InvalidRequestError(f"There is no {MANIFEST} at the top of the skill.", hint * bool(found))

    def _copy_links(self, top: str) -> None:
        """Each becomes a copy of what it points to, so a bundle holds nothing but files."""
        for path, target in self._links.items():
            if not f"{target}/".startswith(top) or target.partition("/")[0] in ("", ".."):
                raise InvalidRequestError(f"The link {path!r} leaves the skill.", "Put a copy in its place.")
        for _ in range(_MAX_HOPS):
            waiting = {*self._links, *(parent for path in self._links for parent in _parents(path)), "."}
            ready = {
                path: target
                for path, target in self._links.items()
                if target not in waiting and self._links.keys().isdisjoint(_parents(target))
            }
            for path, target in ready.items():
                del self._links[path]
                self._copy(path, target)
        if self._links:
            raise InvalidRequestError(
                f"The link {min(self._links)!r} leads in a circle, or through too many links."
            )

    def _copy(self, path: str, target: str) -> None:
        inside = f"{target}/"
        names = [target] if target in self._files else [n for n in self._files if n.startswith(inside)]
        if not names:
            raise InvalidRequestError(f"The link {path!r} points to no file of the skill.")
        for name in names:
            self._spend(len((file := self._files[name]).content))
            self._files[self._place(path + name.removeprefix(target)) or path] = file


def checksum_of(files: Files) -> str:
    digest = hashlib.sha256()
    for path, (content, executable) in sorted(files.items()):
        digest.update(f"{path}\0{executable:d}\0{len(content)}\0".encode())
        digest.update(content)
    return digest.hexdigest()


def as_tar(files: Files) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w", format=tarfile.GNU_FORMAT, encoding="utf-8") as archive:
        for path, (content, executable) in files.items():
            entry = tarfile.TarInfo(path)
            entry.size, entry.mode = len(content), 0o755 if executable else 0o644
            entry.mtime = 946_684_800  # Fixed, and late enough for a zip file to hold.
            archive.addfile(entry, io.BytesIO(content))
    return packed.getvalue()


def _parents(path: str) -> list[str]:
    return [path[: match.start()] for match in re.finditer("/", path)]


def _manifest_first(path: str) -> tuple[bool, str]:
    return path != MANIFEST, path


def _for_linux(path: str, file: File) -> File:
    """Agents miss front matter, and the kernel an interpreter, behind a BOM or before a CR."""
    script = _WINDOWS_SCRIPT.match(file.content)
    if path == MANIFEST or (script and (script[1] or script[0].endswith(b"\r\n"))):
        return file._replace(content=file.content.removeprefix(_BOM).replace(b"\r\n", b"\n"))
    return file


def _refuse_credential(path: str, content: bytes) -> None:
    # An example, such as a row of x, has few different characters.
    has_key = any(len(set(match[1])) > 10 for key in _KEYS for match in key.finditer(content))
    if has_key or (content.strip() and _KEY_FILE.fullmatch(posixpath.basename(path))):
        raise InvalidRequestError(
            f"{path!r} looks as if it holds a credential, which every sandbox could read.",
            "Move it out of the skill. `crannog secret set` stores a key where sandboxes cannot read it.",
        )
