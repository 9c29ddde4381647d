"""Starts one of Crannog's own standard-library modules in an interpreter that has loaded nothing else."""

import os
import sys

_PACKAGE_ROOT = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
# tarfile and shutil would map three compression libraries into every guest, which uses none.
_BOOTSTRAP = (
    "import sys; sys.modules.update(bz2=None, lzma=None, zlib=None); sys.path.append(sys.argv[1]); "
    "__import__(sys.argv[2], fromlist=['main']).main(sys.argv[3:])"
)


def helper_argv(module: str, *arguments: str) -> list[str]:
    return [sys.executable, "-I", "-S", "-X", "utf8", "-c", _BOOTSTRAP, _PACKAGE_ROOT, module, *arguments]


def helper_environment() -> dict[str, str]:
    environment = {"PATH": "/usr/bin:/bin:/usr/sbin:/sbin", "LC_ALL": "C"}
    if libraries := os.environ.get("LD_LIBRARY_PATH"):  # Some builds of Python find libpython by it.
        environment["LD_LIBRARY_PATH"] = libraries
    return environment
