"""A headless Chromium with one tab, driven over its DevTools socket. It can reach loopback only."""

import contextlib
import itertools
import json
import os
import shutil
import signal
import subprocess
import tempfile

import urllib3
from websockets.sync.client import connect

from tests.support import PATIENCE, eventually

FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP *.localhost 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--remote-debugging-port=0",
    *(["--no-sandbox"] if os.geteuid() == 0 else []),
]


class Tab:
    def __init__(self, connection):
        self._connection, self._ids = connection, itertools.count()
        self.events = []

    def open(self, url):
        reply = self.ask("Page.navigate", url=url)
        assert "errorText" not in reply["result"], reply

    def value(self, script):
        """None if it throws, or its page goes away."""
        reply = self.ask("Runtime.evaluate", expression=script, awaitPromise=True, returnByValue=True)
        return reply.get("result", {}).get("result", {}).get("value")

    def ask(self, method, **params):
        number = next(self._ids)
        self._connection.send(json.dumps({"id": number, "method": method, "params": params}))
        while (reply := json.loads(self._connection.recv(PATIENCE))).get("id") != number:
            self.events.append(reply)
        return reply


@contextlib.contextmanager
def chromium_tab(directory):
    argv = [shutil.which("chromium") or "chromium", *FLAGS, f"--user-data-dir={directory}", "about:blank"]
    scratch = tempfile.TemporaryDirectory()  # Short enough for the socket that Chromium puts there.
    env = {"PATH": os.environ["PATH"], "HOME": str(directory), "TMPDIR": scratch.name}
    browser = subprocess.Popen(argv, env=env, stderr=subprocess.DEVNULL, start_new_session=True)
    try:
        note = directory / "DevToolsActivePort"
        port = eventually(lambda: note.exists() and note.read_text().rpartition("\n")[0])

        def pages():
            targets = urllib3.request("GET", f"http://127.0.0.1:{port}/json", timeout=PATIENCE).json()
            return [target["webSocketDebuggerUrl"] for target in targets if target["type"] == "page"]

        with connect(eventually(pages)[0], proxy=None, open_timeout=PATIENCE, max_size=None) as connection:
            yield Tab(connection)
    finally:
        browser.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            browser.wait(10)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(browser.pid, signal.SIGKILL)
        browser.wait()
        scratch.cleanup()
