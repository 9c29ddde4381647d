"""The guest's kit: this interpreter with its own loader and C library, so that it runs in any image."""

import ctypes
import importlib.util
import json
import linecache  # noqa: F401  Python 3.13 needs it to run `-c`.
import os
import shutil
import sys

from crannog.guest import linux
from crannog.model.helper import helper_argv, helper_environment

MODULES = f"{sys.platlibdir}/python{sys.version_info.major}.{sys.version_info.minor}"


class _LinkMap(ctypes.Structure):
    _fields_ = (
        ("l_addr", ctypes.c_size_t),
        ("l_name", ctypes.c_char_p),
        ("l_ld", ctypes.c_void_p),
        ("l_next", ctypes.c_void_p),
    )


def _libraries() -> list[str]:
    """By the names under which they were asked for, which /proc does not have."""
    found, address = [], linux.libc._handle
    while address:
        link = _LinkMap.from_address(address)
        found.append(os.fsdecode(link.l_name or b""))
        address = link.l_next
    return [path for path in found if path.startswith("/") and ".cpython-" not in path]


def loaded_files() -> dict[str, str]:
    """For each path in the kit, its source. The kit is whatever this process has loaded."""
    files = {"bin/python": sys.executable}
    for path in _libraries():
        name = os.path.basename(path)
        files[f"libraries/{name}"] = path
        if name.startswith("ld-"):
            files["loader"] = path
    for name, module in sys.modules.items():
        source = getattr(module, "__file__", None)
        if not source or name.partition(".")[0] not in (*sys.stdlib_module_names, "crannog"):
            continue
        if source.endswith(".so"):
            files[f"{MODULES}/lib-dynload/{os.path.basename(source)}"] = source
            continue
        target = f"{MODULES}/{name.replace('.', '/')}{'/__init__' * hasattr(module, '__path__')}.py"
        files[target] = source
        if os.path.exists(bytecode := importlib.util.cache_from_source(source)):
            files[importlib.util.cache_from_source(target)] = bytecode
    return files


def write_kit(files: dict[str, str], directory: str) -> None:
    os.makedirs(f"{directory}/{MODULES}/lib-dynload")
    for target, source in files.items():
        os.makedirs(os.path.dirname(f"{directory}/{target}"), exist_ok=True)
        shutil.copy2(source, f"{directory}/{target}")


def kit_command(directory: str, module: str) -> list[str]:
    """Runs the module's `main`, where the kit lies at `directory`."""
    loader = [f"{directory}/loader", "--library-path", f"{directory}/libraries", f"{directory}/bin/python"]
    return [*loader, "-I", "-S", "-B", "-Xutf8", "-c", f"from {module} import main; main()", "crannog-guest"]


def kit_of(module: str) -> dict[str, str]:
    """The files that a module needs, as an interpreter that has loaded nothing else finds them."""
    import subprocess  # Only now, so that it stays out of the kit.

    argv = helper_argv(__name__, module)
    files: dict[str, str] = json.loads(subprocess.check_output(argv, env=helper_environment()))
    return files


def main(arguments: list[str]) -> None:
    __import__(arguments[0])
    print(json.dumps(loaded_files()))
