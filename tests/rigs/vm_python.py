"""A copy of the running virtual environment, inside the root of a virtual machine."""

import shutil
import sys
import sysconfig
from importlib import metadata
from pathlib import Path

from tests.rigs.host import DIE_WITH_PARENT, OWN_MOUNTS_AND_PROCESSES, run_tool

GUEST_CHECKOUT = "/srv/crannog"

_PYTHON = f"python{sysconfig.get_python_version()}{sys.abiflags}"
_DEVELOPMENT_ONLY = {"ast-serialize", "grimp", "import-linter", "libcst", "librt", "mypy", "ruff", "unasyncd"}
_CONSOLE_SCRIPT = """\
#!/opt/venv/bin/python
import sys
import {module}
sys.exit({module}.{function}())
"""
_PLUGIN_PROBE = """\
import contextlib, importlib

def test_import_plugin_packages():
    for name in ("anyio", "hypothesis.stateful", "hypothesis.strategies"):
        with contextlib.suppress(ImportError):
            importlib.import_module(name)
"""


def python_recipe() -> list[str]:
    return [sys.version, *sorted(f"{found.name}=={found.version}" for found in _distributions())]


def install_python(root: Path) -> None:
    """Make /opt/venv under `root`, with `crannog` imported from the guest's copy of the checkout."""
    # Debian's own build, where its version fits, is optimised by profile and so quicker under emulation.
    fits = (root / "usr/bin" / _PYTHON).exists()
    interpreter = f"/usr/bin/{_PYTHON}" if fits else _carry_interpreter(root)
    run_inside(root, interpreter, "-m", "venv", "--without-pip", "/opt/venv")

    site_packages = root / "opt/venv/lib" / _PYTHON / "site-packages"
    for distribution in _distributions():
        _copy_distribution(distribution, site_packages)
        for entry in distribution.entry_points.select(group="console_scripts"):
            _write_console_script(root, entry.name, entry.module, entry.attr)
    (site_packages / "checkout.pth").write_text(f"{GUEST_CHECKOUT}/src\n")
    _write_console_script(root, "crannog", "crannog.cli.main", "main")
    _precompile(root)


def run_inside(root: Path, *argv: str) -> None:
    environment = ("env", "--ignore-environment", "PATH=/usr/sbin:/usr/bin", "LANG=C.UTF-8")
    run_tool(*DIE_WITH_PARENT, *OWN_MOUNTS_AND_PROCESSES, "chroot", root, *environment, *argv)


def _distributions() -> list[metadata.Distribution]:
    directories = {sysconfig.get_path("purelib"), sysconfig.get_path("platlib")}
    installed = metadata.distributions(path=sorted(directories))
    return [found for found in installed if found.name.lower().replace("_", "-") not in _DEVELOPMENT_ONLY]


def _carry_interpreter(root: Path) -> str:
    prefix = root / "opt/python"
    unwanted = shutil.ignore_patterns("site-packages", "test", "__pycache__", "*.a")
    shutil.copytree(Path(sys.base_prefix, "lib"), prefix / "lib", symlinks=True, ignore=unwanted)
    (prefix / "bin").mkdir()
    shutil.copy(Path(sys.executable).resolve(), prefix / "bin" / _PYTHON)
    # A shared build looks for its library at the prefix that it was compiled for, which is not here.
    for library in (prefix / "lib").glob("libpython3.*.so.*"):
        (root / "usr/lib" / library.name).symlink_to(Path("/opt/python/lib", library.name))
    return f"/opt/python/bin/{_PYTHON}"


def _copy_distribution(distribution: metadata.Distribution, site_packages: Path) -> None:
    for file in distribution.files or ():
        if file.parts[0] == ".." or file.suffix == ".pyc":
            continue
        # Its code comes from the checkout, however it is installed here.
        if distribution.name == "crannog" and not file.parts[0].endswith(".dist-info"):
            continue
        (site_packages / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file.locate(), site_packages / file)


def _write_console_script(root: Path, name: str, module: str, function: str) -> None:
    script = root / "opt/venv/bin" / name
    script.write_text(_CONSOLE_SCRIPT.format(module=module, function=function))
    script.chmod(0o755)


def _precompile(root: Path) -> None:
    python = "/opt/venv/bin/python"
    # Not the command, which fails on the files that some packages ship as templates.
    run_inside(root, python, "-c", "import compileall; compileall.compile_dir('/opt', quiet=2)")
    # pytest rewrites the asserts in its plugins' packages, and caches that bytecode apart.
    probe = root / "tmp/probe"
    probe.mkdir()
    (probe / "test_plugins.py").write_text(_PLUGIN_PROBE)
    run_inside(root, "env", "--chdir=/tmp/probe", python, "-m", "pytest")
    shutil.rmtree(probe)
    run_tool("chmod", "-R", "a+rX", root / "opt")
