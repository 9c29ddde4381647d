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
# For debugging and completion, which nothing asks for. They are larger than all the rest.
_LEFT_OUT = ("debugpy", "jedi")
_UNUSED = ("bin", "share", "*-999.dist-info", "tornado/speedups*", "*/test", "*/tests")
_UNCHECKED = py_compile.PycInvalidationMode.UNCHECKED_HASH


def install(target: Path, pip_wheel: str) -> None:
    pip = ["-m", "pip"] if importlib.util.find_spec("pip") else [f"{pip_wheel}/pip"]
    options = ["--quiet", "--no-user", "--no-compile", "--no-cache-dir", "--prefer-binary"]
    quiet = {"PIP_ROOT_USER_ACTION": "ignore", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    command = [sys.executable, *pip, "install", *options, "--target", str(target), _REQUIREMENT]
    if status := subprocess.call([*command, *map(empty_wheel, _LEFT_OUT)], env={**os.environ, **quiet}):
        sys.exit(status)
    for pattern in _UNUSED:
        for path in list(target.glob(pattern)):
            remove(path)


def empty_wheel(name: str) -> str:
    """pip has no other way to leave out a dependency."""
    path, folder = f"{name}-999-py3-none-any.whl", f"{name}-999.dist-info"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr(f"{folder}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 999\n")
        wheel.writestr(f"{folder}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{folder}/RECORD", "")
    return path


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink()


def pack(packages: Path, archive: Path) -> None:
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as zipped:
        for top in list(packages.iterdir()):
            files = [path for path in (top, *top.rglob("*")) if path.is_file()]
            if any(".so" in path.suffixes for path in files):
                compileall.compile_dir(top, quiet=2, invalidation_mode=_UNCHECKED)
                continue
            for path in files:
                name = path.relative_to(packages)
                zipped.write(path, name)
                # Of Pygments' hundreds of lexers, tracebacks use one.
                is_needed = path.parent.name != "lexers" or path.stem in ("__init__", "_mapping", "python")
                if (
                    is_needed
                    and path.suffix == ".py"
                    and py_compile.compile(
                        str(path), f"{path}c", str(archive / name), invalidation_mode=_UNCHECKED, quiet=2
                    )
                ):
                    zipped.write(f"{path}c", f"{name}c")
            remove(top)


if __name__ == "__main__":
    os.umask(0o022)
    kit = Path(sys.argv[1])
    install(kit / "compiled", sys.argv[2])
    pack(kit / "compiled", kit / "pure.zip")
