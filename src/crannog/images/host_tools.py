"""The `host` image's Python and Node, wherever the host keeps them, without the host's own packages.

What lies outside /usr is copied, so a sandbox sees nothing beside it and outlives its removal.
/usr/local is a virtual environment, so pip installs there whatever the distribution thinks of that.
"""

import glob
import importlib.util
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

from crannog.images.node_headers import cache_headers

_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"
_PYTHON = Path(os.path.realpath(getattr(sys, "_base_executable", sys.executable)))
_LEFT_OUT = shutil.ignore_patterns(
    "site-packages", "test", "idlelib", "*.opt-?.pyc", "libpython*.a", "EXTERNALLY-MANAGED", "sitecustomize.*"
)
_PIP = "#!/usr/local/bin/python\nimport sys\nfrom pip._internal.cli.main import main\nsys.exit(main())\n"


def find_node() -> Path | None:
    """The real program behind whatever shim or link is on PATH."""
    found = shutil.which("node")
    if found and not _in_shared_usr(Path(os.path.realpath(found))):
        found = subprocess.run(
            [found, "-p", "process.execPath"], cwd="/", capture_output=True, text=True
        ).stdout.strip()
    return Path(os.path.realpath(found)) if found else None


def tool_stamps(node: Path | None) -> list[str]:
    return [str(_PYTHON), *([str(node)] if node else [])]


def build_tools(layer: Path, node: Path | None) -> None:
    local = layer / "usr/local"
    (local / "bin").mkdir(parents=True)
    if not _in_shared_usr(_PYTHON):
        _copy_python(layer)
        _copy_python_config(layer)
    if _PYTHON.parent != Path("/usr/local/bin"):
        settings = f"home = {_PYTHON.parent}\ninclude-system-site-packages = false\nversion = {_VERSION}\n"
        (local / "pyvenv.cfg").write_text(settings)
        (local / "lib64").symlink_to("lib")
    for name in ("python", "python3", f"python{_VERSION}"):
        if not (local / "bin" / name).exists():
            (local / "bin" / name).symlink_to(_PYTHON)
    _install_pip(local)
    if node and not _in_shared_usr(node):
        _copy_node(node, layer)
    for home in (layer / "home/user", layer / "root"):
        home.mkdir(parents=True, exist_ok=True)
        if node:
            cache_headers(f"{node.parent.parent}/include/node", str(home))


def _in_shared_usr(path: Path) -> bool:
    return path.is_relative_to("/usr") and not path.is_relative_to("/usr/local")


def _inside(layer: Path, path: Path) -> Path:
    target = layer / path.relative_to("/")
    target.parent.mkdir(parents=True, exist_ok=True)
    return target


def _copy_python(layer: Path) -> None:
    """At its own path, which is compiled into it."""
    prefix = {"base": str(_PYTHON.parent.parent), "installed_base": str(_PYTHON.parent.parent)}
    library, headers = (
        Path(sysconfig.get_path(name, "posix_prefix", prefix)) for name in ("stdlib", "include")
    )
    for tree in filter(Path.is_dir, (library, headers)):
        shutil.copytree(tree, _inside(layer, tree), ignore=_LEFT_OUT, ignore_dangling_symlinks=True)
    _copy_program(_PYTHON, sorted(library.glob("lib-dynload/*.so")), layer)
    for name in {"python", "python3"} - {_PYTHON.name}:
        _inside(layer, _PYTHON.parent / name).symlink_to(_PYTHON.name)


def _copy_python_config(layer: Path) -> None:
    """The one in /usr would name another Python's headers. It finds its own by the path that it is run by."""
    if (config := _PYTHON.with_name(f"python{_VERSION}-config")).exists():
        shutil.copy2(config, _inside(layer, config))
        command = layer / "usr/local/bin/python3-config"
        command.write_text(f'#!/bin/sh\nexec {shlex.quote(str(config))} "$@"\n')
        command.chmod(0o755)


def _copy_program(program: Path, modules: list[Path], layer: Path) -> None:
    """With the libraries that it links to and that /usr does not have."""
    shutil.copy2(program, _inside(layer, program))
    listing = subprocess.run(["ldd", program, *modules], capture_output=True, text=True).stdout
    for library in {Path(os.path.normpath(path)) for path in re.findall(r"=> (/.*) \(0x", listing)}:
        if not _in_shared_usr(library.resolve()) and not library.is_relative_to("/lib"):
            shutil.copy2(library, _inside(layer, library))


def pip_wheel() -> str | None:
    folders = (f"{sysconfig.get_path('stdlib')}/ensurepip/_bundled", "/usr/share/python-wheels")
    wheels = [wheel for folder in folders for wheel in sorted(glob.glob(f"{glob.escape(folder)}/pip-*.whl"))]
    return wheels[0] if wheels else None


def _install_pip(local: Path) -> None:
    packages = local / f"lib/python{_VERSION}/site-packages"
    packages.mkdir(parents=True, exist_ok=True)
    if path := pip_wheel():
        with zipfile.ZipFile(path) as wheel:
            wheel.extractall(packages)
    elif (installed := importlib.util.find_spec("pip")) and installed.origin:
        shutil.copytree(Path(installed.origin).parent, packages / "pip")
    else:
        return
    # Once here, or every new sandbox would spend a second on it.
    options = ["-qq", "-f", "-j0", "-s", str(local.parent.parent), "-p", "/"]
    subprocess.run([sys.executable, "-I", "-m", "compileall", *options, packages], check=False)
    for name in ("pip", "pip3"):
        (local / "bin" / name).write_text(_PIP)
        (local / "bin" / name).chmod(0o755)


def _copy_node(node: Path, layer: Path) -> None:
    prefix, commands = node.parent.parent, layer / "usr/local/bin"
    _copy_program(node, [], layer)
    for tree in filter(Path.is_dir, (prefix / "lib/node_modules/npm", prefix / "include/node")):
        shutil.copytree(
            tree, _inside(layer, tree), symlinks=True, ignore=shutil.ignore_patterns("npmrc", ".npmrc")
        )
    links = {"node": node} | {
        name: prefix / f"lib/node_modules/npm/bin/{name}-cli.js" for name in ("npm", "npx")
    }
    for name, target in links.items():
        if target.exists() and not (commands / name).exists():
            (commands / name).symlink_to(target)
