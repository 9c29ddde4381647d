"""What the guest's children can be asked to do."""

from __future__ import annotations

from crannog.guest import files, overriding, search, sftp, watch, worker
from crannog.guest.confinement import Confinement
from crannog.guest.launch import become_command

TYPE_CHECKING = False
if TYPE_CHECKING:
    from crannog.guest.children import Job
    from crannog.model.wire import Json

FILE_OPERATIONS: dict[str, worker.Operation] = {
    "read": files.read,
    "write": files.write,
    "stat": files.describe,
    "list": files.list_directory,
    "mkdir": files.make_directory,
    "move": files.move,
    "remove": files.remove,
    "download": files.download,
    "upload": files.upload,
    "glob": search.glob,
    "grep": search.grep,
    "watch": watch.watch,
}
# The others may leave their child large, or with an alarm set.
_LIGHT = ("read", "write", "stat", "mkdir", "move", "remove")


def _work_on_files(
    arguments: tuple[Json, str, str], descriptors: list[int], _confinement: Confinement
) -> bool:
    request, home, workdir = arguments
    worker.serve(FILE_OPERATIONS[request["op"]], request, home, workdir, descriptors[0])
    return request["op"] in _LIGHT


JOBS: dict[str, Job] = {
    "command": become_command,
    "files": _work_on_files,
    "overriding": overriding.work,
    "sftp": sftp.serve,
}
