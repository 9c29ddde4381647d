"""Joins one kernel to standard input and output, and ends when it does.

It reads a request as a line of JSON. Each line that it writes is a request's id, a space, and a message.
"""

# mypy: disable-error-code="import-not-found,import-untyped"
from __future__ import annotations

import codecs
import contextlib
import json
import os
import re
import shutil
import signal
import sys
import tempfile
import time
from typing import Any

_HERE = os.path.dirname(__file__)
sys.path += [_HERE, f"{_HERE}/pure.zip", f"{_HERE}/compiled"]

import zmq  # noqa: E402
from jupyter_link import JupyterLink  # noqa: E402

IGNORED_INTERRUPT = 75

_MAX_OUTPUT = 32 << 20
_MAX_RESULT = 15 << 20
_FRAMING = 48  # Of a message, in bytes.
_MAX_ERROR = 1 << 16
_GRACE_SECONDS = 3
_TICK_SECONDS = 0.02
_GATHER_SECONDS = 0.002
_LARGEST_PIPE = 1 << 20
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")


class Cell:
    def __init__(self, request: dict[str, Any], message_id: str) -> None:
        self.id, self.message_id = request["id"], message_id
        self.deadline = time.monotonic() + (request["timeout"] or float("inf"))
        self.ending: dict[str, Any] = {"type": "end", "dropped_bytes": 0}
        self.has_begun = False
        self.is_unwanted = False
        self.resisted = 0.0  # For how long it has been interrupted.
        self._room = _MAX_OUTPUT
        self._text: dict[str, list[str]] = {"stdout": [], "stderr": []}

    @property
    def is_chatty(self) -> bool:
        return any(len(pieces) > 2 and len(pieces[-1]) < 1 << 15 for pieces in self._text.values())

    def say(self, message: dict[str, Any]) -> None:
        self._write(json.dumps(message))

    def add_text(self, stream: str, text: str) -> None:
        """It is held until the next tick, so that a loop of prints does not make as many messages."""
        size = len(text.encode(errors="replace"))
        if self._takes(size, len(json.dumps(text)) - 2 if size <= self._room else size):
            self._text[stream].append(text)
        else:
            self._room = 0  # What is kept has no gap in it.

    def add_result(self, data: object, is_main: bool) -> None:
        self.flush()
        line = json.dumps({"type": "result", "result": {"data": data, "is_main": is_main}})
        if self._takes(len(line), len(line) if len(line) <= _MAX_RESULT else _MAX_OUTPUT + 1):
            self._write(line)

    def fail(self, content: dict[str, Any]) -> None:
        traceback = _COLOURS.sub("", "\n".join(content["traceback"]))[-_MAX_ERROR:]
        name, value = content["ename"][:_MAX_ERROR], str(content["evalue"])[:_MAX_ERROR]
        self.ending["error"] = {"name": name, "value": value, "traceback": traceback}

    def flush(self) -> None:
        for stream, pieces in self._text.items():
            text = "".join(pieces)
            pieces.clear()
            for start in range(0, len(text), _LARGEST_PIPE):
                self.say({"type": stream, "text": text[start : start + _LARGEST_PIPE]})

    def _takes(self, size: int, cost: int) -> bool:
        if cost > self._room:
            self.ending["dropped_bytes"] += size
            return False
        self._room -= cost
        return True

    def _write(self, line: str) -> None:
        self._room -= _FRAMING
        sys.stdout.buffer.write(f"{self.id} {line}\n".encode())


class Bridge:
    def __init__(self, link: Any) -> None:
        self._link = link
        self._cell: Cell | None = None
        self._next: dict[str, Any] | None = None
        self._input = b""
        self._is_ready = False
        self._pipes = {link.process.stdout.fileno(): "stdout", link.process.stderr.fileno(): "stderr"}
        self._decoders = {pipe: codecs.getincrementaldecoder("utf-8")("replace") for pipe in self._pipes}
        self._poller = zmq.Poller()
        for source in (0, link.iopub, link.shell, *self._pipes):
            self._poller.register(source, zmq.POLLIN)
        for pipe in self._pipes:
            os.set_blocking(pipe, False)
        link.send("kernel_info_request", {})

    def serve(self) -> int:
        """Returns the status to exit with."""
        link, ticked_at = self._link, time.monotonic()
        while (status := link.process.poll()) is None:
            is_busy = self._cell or not self._is_ready
            ready = dict(self._poller.poll(1000 * (_TICK_SECONDS if is_busy else 5)))
            if 0 in ready:
                self._read_requests()
            if link.shell in ready:
                link.shell.recv_multipart()
                if not self._is_ready:  # Until the subscription is in place, which a broadcast shows.
                    link.send("kernel_info_request", {})
            self._read_pipes()
            if link.iopub in ready:
                self._is_ready = True
                self._take(*link.receive())
            if self._next and self._is_ready and not self._cell and link.process.poll() is None:
                self._begin(self._next)
                ticked_at = time.monotonic()
            if self._cell and time.monotonic() - ticked_at >= _TICK_SECONDS:
                ticked_at = time.monotonic()
                if not self._tick(self._cell):
                    return IGNORED_INTERRUPT
            sys.stdout.buffer.flush()
            if self._cell and self._cell.is_chatty and link.iopub not in ready:
                time.sleep(_GATHER_SECONDS)  # Waking for each line would slow the code that prints them.
        return int(status if status >= 0 else 128 - status)

    def finish(self) -> None:
        self._link.signal(signal.SIGKILL)
        self._read_pipes()
        if self._cell:
            self._cell.flush()
        sys.stdout.buffer.flush()

    def _read_requests(self) -> None:
        *lines, self._input = (self._input + (os.read(0, _LARGEST_PIPE) or sys.exit())).split(b"\n")
        for line in lines:
            with contextlib.suppress(ValueError):  # Its writer left half-way.
                request = json.loads(line)
                # The daemon sends one at a time, so a new one means that nobody waits for the one before.
                if "code" in request:
                    self._next = request
                elif self._next and self._next["id"] == request["id"]:
                    self._next = None
                if self._cell and ("code" in request or self._cell.id == request["id"]):
                    self._cell.is_unwanted = True

    def _read_pipes(self) -> None:
        for pipe, stream in list(self._pipes.items()):
            with contextlib.suppress(BlockingIOError):
                if not (data := os.read(pipe, _LARGEST_PIPE)):
                    self._poller.unregister(pipe)
                    del self._pipes[pipe]
                elif self._cell:
                    self._cell.add_text(stream, self._decoders[pipe].decode(data))
                elif not self._is_ready:  # It may tell why the kernel does not start.
                    os.write(2, data)

    def _begin(self, request: dict[str, Any]) -> None:
        content = {"code": request.pop("code"), "allow_stdin": False, "stop_on_error": False}
        content.update(silent=request["silent"], store_history=not request["silent"], user_expressions={})
        self._cell, self._next = Cell(request, self._link.send("execute_request", content, request)), None
        self._cell.say({"type": "start"})

    def _take(self, kind: str, cause: str | None, content: Any) -> None:
        cell = self._cell
        if not cell or cause != cell.message_id:
            return
        if kind == "execute_input":
            cell.has_begun, cell.ending["count"] = True, content.get("execution_count")
        elif kind == "stream":
            cell.add_text("stderr" if content["name"] == "stderr" else "stdout", content["text"])
        elif kind in ("execute_result", "display_data", "update_display_data"):
            cell.add_result(content["data"], kind == "execute_result")
        elif kind == "error":
            cell.fail(content)
        elif kind == "status" and content["execution_state"] == "idle":
            self._read_pipes()
            cell.flush()
            cell.say(cell.ending)
            self._cell = None

    def _tick(self, cell: Cell) -> bool:
        """False once the cell has resisted for too long. It counts ticks, which a pause does not add to."""
        cell.flush()
        if not cell.is_unwanted and time.monotonic() > cell.deadline:
            cell.is_unwanted = True
            cell.say({"type": "timeout"})
        if cell.is_unwanted and cell.has_begun:
            if cell.resisted % 1 < _TICK_SECONDS:  # Again each second, as code may swallow one.
                self._link.interrupt()
            cell.resisted += _TICK_SECONDS
        return cell.resisted < _GRACE_SECONDS


def main(language: str) -> int:
    directory = tempfile.mkdtemp(prefix="crannog-kernel-", dir="/dev/shm")
    try:
        bridge = Bridge(JupyterLink(language, directory))
        status = bridge.serve()
        bridge.finish()
        return status
    finally:
        shutil.rmtree(directory, ignore_errors=True)


if __name__ == "__main__":
    os._exit(main(sys.argv[1]))  # ZeroMQ would wait to deliver what is left.
