"""The privileged job. It opens its restore points, and then has the shared directory as its root."""

from __future__ import annotations

import gc
import json
import sys

from crannog.model.errors import CrannogError, TooLargeError, from_os_error
from crannog.model.whole_file import write_all
from crannog.providers.native.points.comparing import changes, patch
from crannog.providers.native.points.point import Point
from crannog.providers.native.points.restoring import Restoring
from crannog.providers.native.points.saving import Saving
from crannog.providers.native.points.tree import MAX_ITEMS, Tree, lineage

TYPE_CHECKING = False
if TYPE_CHECKING:
    from crannog.model.wire import Json

_MAX_PATCH = 64 << 20
# A sandbox must not be able to bar the way back just by making files.
_MAX_PRESENT = 4 * MAX_ITEMS


def save(job: Json, tree: Tree, point: Point, base: Point | None) -> object:
    return Saving(tree, point, base).run(job["limit"], job["room"], unless_same=job["unless_same"])


def diff(job: Json, tree: Tree, point: Point, _: Point | None) -> object:
    found = changes(tree, point, tree.scan(_MAX_PRESENT), job["paths"])
    return [{"kind": kind, "path": path} for path, kind in found.items()]


def show(job: Json, tree: Tree, point: Point, _: Point | None) -> object:
    present, parts, size = tree.scan(_MAX_PRESENT), [], 0
    asked_for = {path for path in job["paths"] if ".git" in path.split("/")}
    for path in changes(tree, point, present, job["paths"]):
        if ".git" not in path.split("/")[:-1] or not asked_for.isdisjoint(lineage(path)):
            parts.append(patch(tree, point, path, present.get(path)))
            if (size := size + len(parts[-1])) > _MAX_PATCH:
                raise TooLargeError(
                    f"The differences come to more than {_MAX_PATCH >> 20} MB.", "Name paths."
                )
    return "".join(parts)


def restore(job: Json, tree: Tree, point: Point, undo: Point | None) -> object:
    present = undo.items if undo else tree.scan(_MAX_PRESENT)
    return Restoring(tree, point, present, job["paths"], job["held"], job["sealed"]).run()


def main(arguments: list[str]) -> None:
    gc.disable()  # It makes many small objects and no cycles.
    job = json.loads(sys.stdin.read())
    work = {"save": save, "diff": diff, "show": show, "restore": restore}[arguments[0]]
    try:
        point, other = Point(job["point"]), Point(job["other"]) if job["other"] else None
        reply = {"result": work(job, Tree(job["directory"]), point, other)}
    except (OSError, CrannogError) as error:
        reply = {"error": (from_os_error(error) if isinstance(error, OSError) else error).to_wire()}
    write_all(1, json.dumps(reply).encode())
