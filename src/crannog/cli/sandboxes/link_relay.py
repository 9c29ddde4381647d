"""Opens a link in a browser without putting it on a command line, which Linux shows to every user."""

from __future__ import annotations

import secrets
import threading
import webbrowser
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from crannog.model.own_user import is_own_user

_PATIENCE_SECONDS = 60


def open_privately(link: str) -> bool:
    """The browser is sent to a port that passes only this user on. False if none came."""
    path, has_come = f"/{secrets.token_urlsafe()}", threading.Event()

    class Redirect(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            if self.path != path or not is_own_user(self.client_address, self.connection.getsockname()):
                return self.send_error(HTTPStatus.FORBIDDEN)
            self.send_response(HTTPStatus.SEE_OTHER)
            self.send_header("location", link)
            self.end_headers()
            return has_come.set()

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Redirect) as relay:
        threading.Thread(target=relay.serve_forever, args=[0.05], daemon=True).start()
        try:
            is_open = webbrowser.open(f"http://127.0.0.1:{relay.server_port}{path}")
            return is_open and has_come.wait(_PATIENCE_SECONDS)
        finally:
            relay.shutdown()
