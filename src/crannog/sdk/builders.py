"""Builds a Dockerfile on this machine, with buildah or Docker, into an archive."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping

from crannog.model.errors import CommandError, InvalidRequestError, UnsupportedError

BUILDERS = ("buildah", "docker")

_LAST_WORDS = 2000


def build_archive(
    context: str,
    scratch: str,
    dockerfile: str | None,
    build_args: Mapping[str, str],
    target: str | None,
    builder: str | None,
    show_output: bool,
) -> str:
    """Returns the archive's path, in `scratch`."""
    if builder not in (None, *BUILDERS):
        raise InvalidRequestError(f"There is no builder {builder!r}.", f"Use {' or '.join(BUILDERS)}.")
    wanted = [builder] if builder else BUILDERS
    if not (builder := next(filter(shutil.which, wanted), None)):
        raise UnsupportedError(
            f"Building needs {' or '.join(wanted)}, which is not on the PATH.",
            "Install it, or build elsewhere and use `crannog image import`.",
        )
    if os.path.isfile(context) and not dockerfile:
        context, dockerfile = os.path.dirname(os.path.abspath(context)), context
    if not os.path.isdir(context):  # A builder would take it for a URL.
        raise InvalidRequestError(f"{context} is neither a directory nor a Dockerfile.")
    id_file, archive = os.path.join(scratch, "id"), os.path.join(scratch, "image.tar")
    options = [f"--iidfile={id_file}", *(f"--build-arg={name}={value}" for name, value in build_args.items())]
    options += [f"--file={os.path.abspath(dockerfile)}"] if dockerfile else []
    options += [f"--target={target}"] if target else []
    options += ["--layers"] if builder == "buildah" else []  # Its cache, which Docker has by default.
    _run([builder, "build", *options, os.path.abspath(context)], show_output)
    with open(id_file) as file:
        image = file.read().strip()
    if builder == "buildah":
        _run(
            [builder, "push", "--quiet", image.removeprefix("sha256:"), f"docker-archive:{archive}"],
            show_output,
        )
    else:
        _run([builder, "save", f"--output={archive}", image], show_output)
    return archive


def _run(argv: list[str], show_output: bool) -> None:
    with tempfile.TemporaryFile() as log:
        output = sys.stderr if show_output else log
        if code := subprocess.call(argv, stdin=subprocess.DEVNULL, stdout=output, stderr=output):
            log.seek(max(log.seek(0, os.SEEK_END) - _LAST_WORDS, 0))
            words = log.read().decode(errors="replace")
            raise CommandError(f"`{argv[0]} {argv[1]}` failed with code {code}. {words}".strip())
