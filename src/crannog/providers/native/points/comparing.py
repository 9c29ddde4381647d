"""How a directory differs from a restore point."""

from __future__ import annotations

import difflib
import os
import stat

from crannog.model.errors import PathNotFoundError
from crannog.providers.native.points.point import Point
from crannog.providers.native.points.tree import LARGE, UNREADABLE, Item, Items, Tree, lineage, parent_of

SET_ID = stat.S_ISUID | stat.S_ISGID


def looks_alike(old: Item, new: Item) -> bool:
    """But for a file's content. Times alone are no change, nor is a set-id bit, which is never restored."""
    if (old.mode | SET_ID, old.uid, old.gid) != (new.mode | SET_ID, new.uid, new.gid):
        return False
    if old.attributes not in (None, new.attributes):
        return False
    if stat.S_ISREG(new.mode):
        return old.size == new.size
    return old.place == new.place


def check_paths(point: Point, present: Items, paths: list[str]) -> None:
    for path in paths:
        if path not in point.items and path not in present:
            raise PathNotFoundError(f"{path} is neither in the restore point nor in its directory.")


def folded(found: dict[str, str], paths: list[str]) -> list[dict[str, str]]:
    """A directory that was added or deleted stands for all in it, unless only a part of it was chosen."""
    chosen, partial = set(paths), {above for path in paths for above in lineage(parent_of(path))}
    partial = {path for path in partial if chosen.isdisjoint(lineage(path))}
    return [
        {"kind": kind, "path": path}
        for path, kind in found.items()
        if kind == "modified" or found.get(parent_of(path)) != kind or parent_of(path) in partial
    ]


def changes(tree: Tree, point: Point, present: Items, paths: list[str]) -> dict[str, str]:
    """Each path's kind of change, parents first. `paths` narrow it to themselves and what is beneath them."""
    saved, found = point.items, {}
    for path, new in present.items():
        if not (old := saved.get(path)):
            found[path] = "added"
        elif not looks_alike(old, new):
            found[path] = "modified"
        elif stat.S_ISREG(new.mode) and not new.is_untouched_since(old):
            found[path] = ""
    found |= dict.fromkeys(saved.keys() - present.keys(), "deleted")
    unknown = {path for path, item in saved.items() if not item.mode}
    chosen, above = set(paths), {parent for path in paths if path in saved for parent in lineage(path)}

    def is_wanted(path: str) -> bool:
        if unknown and not unknown.isdisjoint(lineage(path)):
            return False
        # A chosen file needs its directories back, but not the rest of what they held.
        is_needed = path in above and not stat.S_ISDIR(present.get(path, UNREADABLE).mode)
        return not chosen or is_needed or not chosen.isdisjoint(lineage(path))

    return {
        path: found[path] or "modified"
        for path in sorted(filter(is_wanted, found))
        if found[path] or not _has_content(tree, point, path)
    }


def patch(tree: Tree, point: Point, path: str, new: Item | None) -> str:
    """A unified diff, in the form that Git gives one."""
    old = point.items.get(path)
    old, new = (item if item and not stat.S_ISDIR(item.mode) else None for item in (old, new))
    if not old and not new:
        return ""
    first, second = _quoted(f"a/{path}"), _quoted(f"b/{path}")
    text = f"diff --git {first} {second}\n"
    if not old or not new:
        text += f"{'deleted' if old else 'new'} file mode {_mode(old or new):o}\n"
    elif _mode(old) != _mode(new):
        text += f"old mode {_mode(old):o}\nnew mode {_mode(new):o}\n"
    if max(item.size for item in (old, new) if item) >= LARGE:
        return f"{text}Large files {first} and {second} are not compared\n"
    before = point.read(old) if old and stat.S_ISREG(old.mode) else os.fsencode(old.place if old else "")
    after = _content(tree, path) if new and stat.S_ISREG(new.mode) else os.fsencode(new.place if new else "")
    if b"\0" in before or b"\0" in after:
        return text + f"Binary files {first} and {second} differ\n" * (before != after)
    names = (first if old else "/dev/null", second if new else "/dev/null")
    return text + "".join(
        line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"
        for line in difflib.unified_diff(_lines(before), _lines(after), *names)
    )


def _has_content(tree: Tree, point: Point, path: str) -> bool:
    try:
        opened = tree.open_file(path)
    except PermissionError:
        return False
    if not opened:
        return False
    try:
        return opened[1].size == point.items[path].size and point.matches(point.items[path], opened[0])
    finally:
        os.close(opened[0])


def _content(tree: Tree, path: str) -> bytes:
    try:
        opened = tree.open_file(path)
    except PermissionError:
        return b"\0"
    if not opened:
        return b""
    with open(opened[0], "rb") as file:
        return file.read(LARGE)


def _lines(content: bytes) -> list[str]:
    *whole, rest = os.fsdecode(content).split("\n")
    return [f"{line}\n" for line in whole] + [rest] * bool(rest)


def _mode(item: Item | None) -> int:
    return stat.S_IFLNK if not item or stat.S_ISLNK(item.mode) else item.mode


def _quoted(name: str) -> str:
    """Or a name with a newline could pass for a part of the patch."""
    if name.isprintable() and not set(name) & set('"\\'):
        return name
    plain = set(range(32, 127)) - set(b'"\\')
    return '"' + "".join(chr(byte) if byte in plain else f"\\{byte:03o}" for byte in os.fsencode(name)) + '"'
