"""The privileged job. It opens its restore points, and then has the shared directory as its root."""

from __future__ import annotations

import gc
import json
import sys

from crannog.model.errors import CrannogError, TooLargeError, from_os_error
from crannog.model.whole_file import write_all
from crannog.providers.native.points.comparing import changes, check_paths, folded, patch
from crannog.providers.native.points.point import Point
from crannog.providers.native.points.protection import repositories
from crannog.providers.native.points.restoring import Restoring
from crannog.providers.native.points.saving import Saving
from crannog.providers.native.points.tree import Items, Scan, Tree, lineage

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from crannog.model.wire import Json

# The daemon holds a reply several times over.
_MAX_PATCH = 16 << 20
_MAX_LIST = 4 << 20


def save(job: Json, tree: Tree, point: Point, base: Point | None) -> object:
    return Saving(tree, point, base, job["limit"], job["room"]).run(unless_same=job["unless_same"])


def diff(job: Json, tree: Tree, point: Point, _: Point | None) -> object:
    found = folded(changes(tree, point, _whole(tree, point, job["paths"]), job["paths"]), job["paths"])
    if _fitting(found) < len(found):
        raise TooLargeError(f"The list of changes comes to more than {_MAX_LIST >> 20} MB.", "Name paths.")
    return found


def show(job: Json, tree: Tree, point: Point, _: Point | None) -> object:
    present, parts, size = _whole(tree, point, job["paths"]), [], 0
    asked_for = {path for path in job["paths"] if ".git" in path.split("/")}
    for path in changes(tree, point, present, job["paths"]):
        if ".git" not in path.split("/")[:-1] or not asked_for.isdisjoint(lineage(path)):
            parts.append(patch(tree, point, path, present.get(path)))
            if (size := size + len(json.dumps(parts[-1]))) > _MAX_PATCH:
                raise TooLargeError(
                    f"The differences come to more than {_MAX_PATCH >> 20} MB.", "Name paths."
                )
    return "".join(parts)


def list_repositories(job: Json, tree: Tree, point: Point, _: Point | None) -> object:
    if _fitting(found := repositories(point)) < len(found):
        raise TooLargeError("The restore point holds too many Git repositories.", "Choose an earlier one.")
    return found


def restore(job: Json, tree: Tree, point: Point, undo: Point | None) -> object:
    """In rounds, if there are too many new files for one. Making files must not bar the way back."""
    paths = job["paths"]
    present, overfull = (undo.items, []) if undo else _present(tree, point, paths)
    check_paths(point, present, paths)
    undone: list[dict[str, str]] = []
    unlisted = 0
    while True:
        done, guarded, failed = Restoring(tree, point, present, paths, job["held"], job["sealed"]).run()
        undone += folded(done, paths)
        unlisted += len(undone) - (count := _fitting(undone))
        del undone[count:]
        if not overfull or "added" not in done.values():
            break
        present, overfull = _present(tree, point, paths)
    causes = list((dict.fromkeys(overfull, "It holds too many new files") | failed).items())
    return {
        "undone": undone,
        "unlisted": unlisted,
        "guarded": guarded[: _fitting(guarded)],
        "failed": dict(causes[: _fitting(causes)]),
    }


def _present(tree: Tree, point: Point, paths: list[str]) -> tuple[Items, list[str]]:
    """Also the chosen directories of which only a part was taken in."""
    chosen = set(paths)
    scan = Scan(tree, point.items.keys() | {parent for path in paths for parent in lineage(path)})
    return scan.items, [path for path in scan.overfull if not chosen or not chosen.isdisjoint(lineage(path))]


def _whole(tree: Tree, point: Point, paths: list[str]) -> Items:
    present, overfull = _present(tree, point, paths)
    if overfull:
        raise TooLargeError(
            "There are too many new files to compare.", "`crannog restore --no-undo` removes them."
        )
    check_paths(point, present, paths)
    return present


def _fitting(entries: Sequence[object]) -> int:
    """How many of them a list in a reply has room for."""
    size = 0
    for count, entry in enumerate(entries):
        if (size := size + len(json.dumps(entry))) > _MAX_LIST:
            return count
    return len(entries)


def main(arguments: list[str]) -> None:
    gc.disable()  # It makes many small objects and no cycles.
    job = json.loads(sys.stdin.read())
    work = {"save": save, "diff": diff, "show": show, "repositories": list_repositories, "restore": restore}[
        arguments[0]
    ]
    try:
        point, other = Point(job["point"]), Point(job["other"]) if job["other"] else None
        reply = {"result": work(job, Tree(job["directory"]), point, other)}
    except (OSError, CrannogError) as error:
        reply = {"error": (from_os_error(error) if isinstance(error, OSError) else error).to_wire()}
    write_all(1, json.dumps(reply).encode())
