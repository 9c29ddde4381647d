"""What a restore leaves alone. A point may hold a sandbox's work, so it gets only a sandbox's rights."""

from __future__ import annotations

import stat

from crannog.providers.native.git_guards import COMMONDIR
from crannog.providers.native.points.point import Point
from crannog.providers.native.points.tree import LARGE, TOP, Item, Items, lineage, parent_of

PROTECTED = "The host would run it, or a running sandbox guards it"

_STEERS_GIT = ("config", "config.worktree", COMMONDIR, "hooks")


class Protection:
    """`held` paths are neither written nor removed, and `sealed` ones not written; nor is what they contain.

    `outcome` is what the directory would hold after a restore that left nothing alone.
    """

    def __init__(self, outcome: Items, held: list[str], sealed: list[str]) -> None:
        self._pinned = {parent for path in held for parent in lineage(path)}
        self._held = {path.lower() for path in (*held, *_git_controls(outcome))}  # A disk may ignore case.
        self._sealed = self._held | {path.lower() for path in sealed}
        self._above_sealed = {parent for path in self._sealed for parent in lineage(path)}

    def allows_removing(self, path: str) -> bool:
        return path not in self._pinned and self._held.isdisjoint(lineage(path.lower()))

    def allows_writing(self, path: str, item: Item) -> bool:
        is_detour = path.lower() in self._above_sealed and not stat.S_ISDIR(item.mode)
        return not is_detour and self._sealed.isdisjoint(lineage(path.lower()))


def repositories(point: Point) -> list[str]:
    """The guards have held their configs since. Any other config may be a sandbox's, and seals nothing."""
    found = set()
    for path, item in point.items.items():
        name = path.rpartition("/")[2]
        if name == ".git" and stat.S_ISDIR(item.mode):
            found.add(path)
        elif name == "config" and stat.S_ISREG(item.mode) and item.size < LARGE:
            found |= {parent_of(path)} if b"repositoryformatversion" in point.read(item) else set()
    return sorted(found)


def gits_own(paths: list[str], saved: Items, present: Items) -> list[str]:
    """Those that are Git's config and hooks, or new directories with such. Leaving them is no failure."""
    if not paths:
        return []
    controls = {
        *_git_controls(saved),
        *(path for path in _git_controls(present) if ".git" in path.split("/")),
    }
    holders = {parent for path in controls for parent in lineage(path) if parent not in saved}
    return [path for path in paths if path in holders or not controls.isdisjoint(lineage(path))]


def _git_controls(items: Items) -> list[str]:
    controls = []
    for path, item in items.items():
        name = path.rpartition("/")[2].lower()
        if name == ".git":
            controls += [f"{path}/{each}" for each in _STEERS_GIT] if stat.S_ISDIR(item.mode) else [path]
        elif name == "head":
            beside = "" if parent_of(path) == TOP else f"{parent_of(path)}/"
            if f"{beside}objects" in items or beside + COMMONDIR in items:
                controls += [beside + each for each in _STEERS_GIT]
                controls += [path] * (f"{beside}.git" in items)  # It could pass for the repository.
    return controls
