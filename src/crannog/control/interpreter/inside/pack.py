"""Installs the kernel's packages into the directory given, most of them as one zip file.

A few large files are copied into a sandbox much faster than thousands of small ones.
"""

from __future__ import annotations

import compileall
import importlib.util
import os
import py_compile
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

_REQUIREMENT = "ipykernel>=6.29,<7"
# Debugging and completion, which nothing asks for, and what would keep Tornado out of the zip file.
_UNUSED = ("bin", "share", "debugpy*", "jedi*", "parso*", "tornado/speedups*", "*/test", "*/tests")
_UNCHECKED = py_compile.PycInvalidationMode.UNCHECKED_HASH


def install(target: Path, pip_wheel: str) -> None:
    pip = ["-m", "pip"] if importlib.util.find_spec("pip") else [f"{pip_wheel}/pip"]
    options = ["--quiet", "--no-user", "--no-compile", "--no-cache-dir", "--prefer-binary"]
    quiet = {"PIP_ROOT_USER_ACTION": "ignore", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    command = [sys.executable, *pip, "install", *options, "--target", str(target), _REQUIREMENT]
    if status := subprocess.call(command, env={**os.environ, **quiet}):
        sys.exit(status)
    for pattern in _UNUSED:
        for path in list(target.glob(pattern)):
            remove(path)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink()


def pack(packages: Path, archive: Path) -> None:
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as zipped:
        for top in list(packages.iterdir()):
            files = [path for path in (top, *top.rglob("*")) if path.is_file()]
            if any(".so" in path.suffixes for path in files):
                compileall.compile_dir(top, quiet=2, invalidation_mode=_UNCHECKED)
                continue
            for path in files:
                name = path.relative_to(packages)
                zipped.write(path, name)
                if path.suffix == ".py" and py_compile.compile(
                    str(path), f"{path}c", str(archive / name), invalidation_mode=_UNCHECKED, quiet=2
                ):
                    zipped.write(f"{path}c", f"{name}c")
            remove(top)


if __name__ == "__main__":
    os.umask(0o022)
    kit = Path(sys.argv[1])
    install(kit / "compiled", sys.argv[2])
    pack(kit / "compiled", kit / "pure.zip")
