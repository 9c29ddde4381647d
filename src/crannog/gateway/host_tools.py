"""Asking the host's pip, npm and apt how they are configured. A missing or broken tool reports nothing."""

import ast
import contextlib
import json
import logging
import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

_TIMEOUT_SECONDS = 10

# Later ones override earlier ones.
_PIP_SECTIONS = ("global", "install", ":env:")
_RUN_PIP = "import runpy; runpy.run_module('pip', run_name='__main__')"
# No command of pip's prints its file host.
_PRINT_STOCK_INDEX = (
    "from pip._internal.models.index import PyPI; print(PyPI.simple_url, PyPI.file_storage_domain)"
)
_NPM_SETTING = re.compile(r'^(; )?(registry|cafile|@[\w.-]+:registry) = (".*")', re.MULTILINE)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StockIndex:
    url: str
    file_host: str


@dataclass(frozen=True)
class NpmSettings:
    values: dict[str, str] = field(default_factory=dict)
    stock_registry: str = ""


def pip_settings() -> dict[str, str]:
    """What `pip install` would use, by option name."""
    command = shutil.which("pip") or shutil.which("pip3")
    output = _run(command, "config", "list") if command else None
    if output is None:
        output = _run_with_spare_pip(_RUN_PIP, "config", "list") or ""
    settings = {}
    for section in _PIP_SECTIONS:
        for option, value in re.findall(rf"^{section}\.([\w-]+)=(.+)$", output, re.MULTILINE):
            with contextlib.suppress(ValueError, SyntaxError):
                settings[option] = str(ast.literal_eval(value))
    return {option: value for option, value in settings.items() if value}


def pip_stock_index() -> StockIndex | None:
    output = _run_with_spare_pip(_PRINT_STOCK_INDEX)
    if output is None:
        version = _run("pip", "--version") or _run("pip3", "--version") or ""
        if location := re.search(r" from (.+)/pip \(python", version):
            output = _run_python(_PRINT_STOCK_INDEX, [location[1]])
    words = (output or "").split()
    return StockIndex(*words) if len(words) == 2 else None


def npm_settings() -> NpmSettings:
    with tempfile.TemporaryDirectory() as logs:
        output = _run("npm", "config", "ls", "--long", "--no-update-notifier", f"--logs-dir={logs}") or ""
    # Defaults are listed first, and a value that a later one overrides is commented out.
    found = [(bool(mark), key, json.loads(value)) for mark, key, value in _NPM_SETTING.findall(output)]
    return NpmSettings(
        values={key: value for overridden, key, value in found if not overridden},
        stock_registry=next((value for _, key, value in found if key == "registry"), ""),
    )


def apt_repositories() -> list[str]:
    # Without its package lists apt has no cache to build, which takes it half a second.
    without_lists = ("Dir::State::lists=/nonexistent", "Dir::State::status=/dev/null")
    without_cache = ("Dir::Cache::pkgcache=", "Dir::Cache::srcpkgcache=")
    options = [f"--option={option}" for option in without_lists + without_cache]
    output = _run("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)", *options) or ""
    return [url for uri in dict.fromkeys(output.split()) for url in _expand_mirror_list(uri)]


def _expand_mirror_list(uri: str) -> list[str]:
    scheme, _, path = uri.partition(":")
    if scheme != "mirror+file":
        return [uri]
    try:
        return re.findall(r"^https?://\S+", Path(path).read_text(errors="replace"), re.MULTILINE)
    except OSError:
        return []


def _run_with_spare_pip(code: str, *arguments: str) -> str | None:
    """With this interpreter's own pip, or else the wheel that it would put in a new virtual environment."""
    folders = (Path(sysconfig.get_path("stdlib"), "ensurepip/_bundled"), Path("/usr/share/python-wheels"))
    wheels = [str(wheel) for folder in folders for wheel in folder.glob("pip-*.whl")]
    return _run_python(code, wheels, *arguments)


def _run_python(code: str, extra_path: list[str], *arguments: str) -> str | None:
    return _run(sys.executable, "-I", "-c", f"import sys; sys.path += {extra_path!r}; {code}", *arguments)


def _run(*command: str) -> str | None:
    """The output, which may hold credentials and is never logged. None if the command failed."""
    try:
        process = subprocess.Popen(
            command,
            cwd="/",  # So that no project's configuration is read.
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
    except OSError:
        return None
    with process:
        try:
            output, _ = process.communicate(timeout=_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            # The whole group, since a version manager's shim may have started the real tool.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            log.warning(
                "%s did not answer in %d s; its sources are not allowed", command[0], _TIMEOUT_SECONDS
            )
            return None
    return output.decode(errors="replace") if process.returncode == 0 else None
