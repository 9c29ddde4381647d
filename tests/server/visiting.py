"""A sandbox that serves preview_app.py, and visitors of its previews."""

import socket
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

from websockets.sync.client import connect

from tests.support import PATIENCE

APP = Path(__file__).with_name("preview_app.py").read_text()


def serving(caller, **options):
    sandbox = caller.create(**options)
    sandbox.files.write("app.py", APP)
    assert "listening" in next(iter(sandbox.spawn(["python3", "app.py"], restart=True).output())).data
    return sandbox


def origin_of(url):
    return url.partition("/_crannog/")[0]


def visit(server, url, method="GET", body=None, stream=False, **headers):
    """The server is reached by its address, since not every resolver knows *.localhost."""
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    host = urlsplit(url).netloc
    return server.http.request(
        method,
        server.url + url.partition(host)[2],
        body=body,
        headers={"host": host} | headers,
        redirect=False,
        preload_content=not stream,
    )


def dial(url, **options):
    return socket.create_connection(("127.0.0.1", urlsplit(url).port), PATIENCE, **options)


def websocket(url, **options):
    address = url.replace("http", "ws", 1)
    return connect(address, sock=dial(url), max_size=None, open_timeout=PATIENCE, **options)


def curl(*arguments):
    argv = ["curl", "-sS", "--fail-with-body", "--noproxy", "*", *map(str, arguments)]
    return subprocess.run(argv, capture_output=True, check=True, timeout=PATIENCE).stdout
