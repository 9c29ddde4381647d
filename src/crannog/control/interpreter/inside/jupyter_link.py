"""Starts a Jupyter kernel and speaks its protocol, without the time that jupyter_client takes to import."""

# mypy: disable-error-code="import-not-found,import-untyped"
from __future__ import annotations

import contextlib
import hmac
import json
import os
import signal
import socket
import subprocess
import sys
import time
from typing import Any

import zmq

NO_SUCH_LANGUAGE = 64

_PORTS = ("shell_port", "iopub_port", "stdin_port", "control_port", "hb_port")
_DELIMITER = b"<IDS|MSG>"


class JupyterLink:
    def __init__(self, language: str, directory: str) -> None:
        self._key = os.urandom(16).hex()
        path = f"{directory}/connection.json"
        if language == "python":
            argv = [sys.executable, f"{os.path.dirname(__file__)}/kernel.py", path]
            env, self._interrupts_by_message = {}, False
            place: dict[str, Any] = {"transport": "ipc", "ip": f"{directory}/socket"}
            place.update(zip(_PORTS, range(1, 6)))  # noqa: B905
            address = f"ipc://{place['ip']}-"
        else:
            spec = _installed_kernel(language)
            argv = [part.replace("{connection_file}", path) for part in spec.argv]
            argv = [part.replace("{resource_dir}", spec.resource_dir) for part in argv]
            env, self._interrupts_by_message = spec.env, spec.interrupt_mode == "message"
            place, address = {"transport": "tcp", "ip": "127.0.0.1", **_free_ports()}, "tcp://127.0.0.1:"
        with open(path, "w") as file:
            json.dump({**place, "key": self._key, "signature_scheme": "hmac-sha256"}, file)
        self.process = subprocess.Popen(
            argv,
            env={**os.environ, **env},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
        context = zmq.Context.instance()
        context.setsockopt(zmq.RECONNECT_IVL, 5)
        context.setsockopt(zmq.RCVHWM, 0)  # Or the kernel would drop messages.
        self.shell, self.control = context.socket(zmq.DEALER), context.socket(zmq.DEALER)
        self.iopub = context.socket(zmq.SUB)
        self.iopub.subscribe(b"")
        for name in ("shell", "control", "iopub"):
            getattr(self, name).connect(f"{address}{place[f'{name}_port']}")

    def send(self, kind: str, content: object, metadata: object = None, channel: Any = None) -> str:
        """Returns the message's id."""
        identity, now = os.urandom(8).hex(), time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        header = {"msg_id": identity, "msg_type": kind, "date": now}
        header.update(session="crannog", username="", version="5.3")
        parts = [json.dumps(part).encode() for part in (header, {}, metadata or {}, content)]
        signature = hmac.new(self._key.encode(), b"".join(parts), "sha256").hexdigest()
        (channel or self.shell).send_multipart([_DELIMITER, signature.encode(), *parts])
        return identity

    def receive(self) -> tuple[str, str | None, Any]:
        """The next broadcast's type, the id of the request that caused it, and its content."""
        parts = self.iopub.recv_multipart()
        header, parent, _, content = parts[parts.index(_DELIMITER) + 2 :][:4]
        cause = json.loads(parent).get("msg_id")
        return json.loads(header)["msg_type"], cause, json.loads(content.decode(errors="replace"))

    def interrupt(self) -> None:
        if self._interrupts_by_message:
            self.send("interrupt_request", {}, channel=self.control)
        else:
            self.signal(signal.SIGINT)

    def signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)


def _installed_kernel(language: str) -> Any:
    from jupyter_client.kernelspec import KernelSpecManager

    manager = KernelSpecManager(ensure_native_kernel=False)
    for name in sorted(manager.find_kernel_specs()):
        spec = manager.get_kernel_spec(name)
        if language in (name, spec.language.lower()):
            return spec
    sys.exit(NO_SUCH_LANGUAGE)


def _free_ports() -> dict[str, int]:
    with contextlib.ExitStack() as stack:
        listeners = {name: stack.enter_context(socket.create_server(("127.0.0.1", 0))) for name in _PORTS}
        return {name: listener.getsockname()[1] for name, listener in listeners.items()}
