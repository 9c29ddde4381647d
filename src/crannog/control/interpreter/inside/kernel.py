"""ipykernel, on the sandbox's own Python, with its packages kept out of the project's way."""

# mypy: disable-error-code="import-not-found,import-untyped,misc"
from __future__ import annotations

import contextlib
import importlib
import importlib.machinery
import json
import os
import pkgutil
import signal
import site
import sys
from typing import Any, Iterator  # noqa: UP035

_KIT = [os.path.join(os.path.dirname(__file__), part) for part in ("pure.zip", "compiled")]
sys.path[:1] = _KIT  # First while the kernel is imported, and last from then on.

import zmq  # noqa: E402
from ipykernel import kernelapp  # noqa: E402
from ipykernel.iostream import IOPubThread  # noqa: E402
from ipykernel.ipkernel import IPythonKernel  # noqa: E402
from ipykernel.kernelapp import IPKernelApp  # noqa: E402

# Code that imports one of these means the kernel in which it runs.
_SHARED = {"IPython", "ipykernel", "jupyter_client", "jupyter_core", "traitlets", "comm", "zmq"}
_MAX_CELLS_AS_DATA = 100_000


class Project:
    """Takes up what has been installed since the last cell."""

    def __init__(self) -> None:
        self._borrowed = {module.name for module in pkgutil.iter_modules(_KIT)} - _SHARED
        self._sites = site.getsitepackages() + [site.getusersitepackages()] * bool(site.ENABLE_USER_SITE)
        self._seen: dict[str, int] = {}

    def refresh(self) -> None:
        changed = [path for path in {*sys.path, *self._sites} if self._has_changed(path)]
        if not changed:
            return
        for path in self._sites:
            if path in changed:
                site.addsitedir(path)
        own = [path for path in sys.path if path not in _KIT]
        sys.path[:] = own + _KIT
        for path in changed:
            if path not in _KIT:
                sys.path_importer_cache.pop(path, None)
        for name in [name for name in self._borrowed if _is_among(name, own)]:
            # The kernel keeps the copy that it holds, and the next import finds the project's.
            self._borrowed.remove(name)
            for loaded in [each for each in sys.modules if each.partition(".")[0] == name]:
                del sys.modules[loaded]

    def _has_changed(self, path: str) -> bool:
        try:
            modified = os.stat(path or ".").st_mtime_ns
        except OSError:
            return False
        earlier, self._seen[path] = self._seen.get(path), modified
        return earlier != modified


def _is_among(name: str, paths: list[str]) -> bool:
    spec = importlib.machinery.PathFinder.find_spec(name, paths)
    return bool(spec and spec.loader)  # A mere directory of that name has none.


class InlinePlots:
    """Chooses the backend as pyplot is imported. MPLBACKEND would reach subprocesses, which lack it."""

    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        if name == "matplotlib.pyplot":
            settings = sys.modules["matplotlib"].rcParams
            if not isinstance(dict.get(settings, "backend"), str):
                settings["backend"] = "module://matplotlib_inline.backend_inline"


def _as_data(value: Any) -> dict[str, object]:
    pandas = sys.modules.get("pandas")
    with contextlib.suppress(TypeError, ValueError, OverflowError, RecursionError):  # It has no such form.
        if isinstance(value, (list, dict)) and len(value) <= _MAX_CELLS_AS_DATA:
            return {"application/json": json.loads(json.dumps(value, default=_from_numpy, allow_nan=False))}
        if pandas and isinstance(value, pandas.DataFrame) and value.size <= _MAX_CELLS_AS_DATA:
            how = {"orient": "values", "date_format": "iso", "double_precision": 15, "default_handler": str}
            frame = {str(name): json.loads(column.to_json(**how)) for name, column in value.items()}
            return {"application/vnd.crannog.columns+json": frame}
    return {}


def _from_numpy(value: Any) -> object:
    if type(value).__module__ != "numpy" or value.size > _MAX_CELLS_AS_DATA:
        raise TypeError
    return value.tolist()


class Kernel(IPythonKernel):
    """A request's metadata has the sandbox's `variables`, and the `env` of that call alone."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._project = Project()
        self._variables: dict[str, str] = {}
        self._replaced: dict[str, str | None] = {}
        self._wants_data = False
        self._format = self.shell.display_formatter.format
        self.shell.display_formatter.format = self._format_with_data
        self.shell.ask_exit = sys.exit  # `exit()` ends the cell, and not the kernel.
        self.shell._tee = lambda channel: contextlib.nullcontext()  # It would keep all output for ever.

    def start(self) -> None:
        super().start()
        # Handling any signal makes all of them wake the loop, or an `await` would sleep through an interrupt.
        self.io_loop.asyncio_loop.add_signal_handler(signal.SIGURG, lambda: None)

    async def execute_request(self, stream: object, identity: object, request: Any) -> None:
        details = request["metadata"]
        self._restore_env()  # An interrupt may have cut that short.
        self._project.refresh()
        variables, earlier = details["variables"], self._variables
        names = [name for name in {*variables, *earlier} if variables.get(name) != earlier.get(name)]
        _set_env({name: variables.get(name) for name in names})
        self._variables, self._wants_data = variables, details["as_data"]
        self._replaced = {name: os.environ.get(name) for name in details["env"]}
        _set_env(details["env"])
        try:
            for module in details["preload"]:
                with contextlib.suppress(Exception):  # The code that imports it gets the error.
                    importlib.import_module(module)
            await super().execute_request(stream, identity, request)
        finally:
            self._restore_env()

    def _restore_env(self) -> None:
        _set_env(self._replaced)
        self._replaced = {}

    def _format_with_data(self, value: object, *arguments: Any, **options: Any) -> tuple[Any, Any]:
        formats, metadata = self._format(value, *arguments, **options)
        return ({**_as_data(value), **formats} if formats and self._wants_data else formats), metadata


class Publisher(IOPubThread):
    """Hears forked children on a unix socket, since older gVisors cannot save a process that polls TCP."""

    address = ""

    def _setup_pipe_in(self) -> None:
        with _socket_method("bind_to_random_port", lambda socket, *_: socket.bind(self.address) and 0):
            super()._setup_pipe_in()

    def _setup_pipe_out(self) -> Any:
        connect = zmq.Socket.connect
        with _socket_method("connect", lambda socket, _: connect(socket, self.address)):
            return super()._setup_pipe_out()


@contextlib.contextmanager
def _socket_method(name: str, replacement: Any) -> Iterator[None]:
    original = getattr(zmq.Socket, name)
    setattr(zmq.Socket, name, replacement)
    try:
        yield
    finally:
        setattr(zmq.Socket, name, original)


def _set_env(values: dict[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def main(connection_file: str) -> None:
    as_given = {name: os.environ.get(name) for name in ("MPLBACKEND", "IPYTHONDIR")}
    os.environ["IPYTHONDIR"] = os.path.dirname(connection_file)
    Publisher.address = f"ipc://{os.path.dirname(connection_file)}/socket-forks"
    kernelapp.IOPubThread = Publisher
    # Output goes straight to the pipes, so it keeps its order with subprocesses' and outlives a crash.
    app = IPKernelApp.instance(kernel_class=Kernel, outstream_class=None, log_level="CRITICAL")
    sys.stdout.reconfigure(line_buffering=True, encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    app.initialize(
        [
            f"--IPKernelApp.connection_file={connection_file}",
            "--HistoryManager.enabled=False",
            "--InteractiveShell.colors=NoColor",
            "--InteractiveShell.display_page=True",
            "--Kernel._execute_sleep=0",
        ]
    )
    _set_env(as_given)
    sys.meta_path.insert(0, InlinePlots)
    app.start()


if __name__ == "__main__":
    main(sys.argv[1])
