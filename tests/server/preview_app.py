"""Runs in a sandbox, on port 8000. Port 8001 answers once its client has finished, with a digest."""

import base64
import hashlib
import json
import socketserver
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote_to_bytes

RELEASED = threading.Semaphore(0)


class App(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        path, _, query = self.path.partition("?")
        if self.headers["upgrade"]:
            self.echo_frames()
        elif path == "/raw":
            self.wfile.write(unquote_to_bytes(query))
        elif path == "/once":  # It keeps the connection, and hangs up on its second request.
            if not hasattr(self, "has_answered"):
                self.has_answered = self.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok")
                return
        elif path == "/stream":
            self.wfile.write(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n6\r\nfirst\n\r\n")
            RELEASED.acquire()
            self.wfile.write(b"5\r\nlast\n\r\n0\r\n\r\n")
        else:
            if path == "/release":
                RELEASED.release()
            body = json.dumps(self.seen() | {"digest": hashlib.sha256(self.body()).hexdigest()}).encode()
            self.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%s" % (len(body), body))
        self.close_connection = True

    do_POST = do_GET

    def seen(self):
        return {"path": self.path, "headers": {name.lower(): value for name, value in self.headers.items()}}

    def body(self):
        body = self.rfile.read(int(self.headers["content-length"] or 0))
        while self.headers["transfer-encoding"] and (size := int(self.rfile.readline(), 16)):
            body += self.rfile.read(size + 2)[:-2]
        if self.headers["transfer-encoding"]:
            self.rfile.readline()
        return body

    def echo_frames(self):
        key = self.headers["sec-websocket-key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        self.send_response(101)
        self.send_header("Connection", "Upgrade")
        self.send_header("Upgrade", "websocket")
        self.send_header(
            "Sec-WebSocket-Accept", base64.b64encode(hashlib.sha1(key.encode()).digest()).decode()
        )
        if protocol := self.headers["sec-websocket-protocol"]:
            self.send_header("Sec-WebSocket-Protocol", protocol)
        self.end_headers()
        while head := self.rfile.read(2):
            short = head[1] & 127
            long = self.rfile.read({126: 2, 127: 8}.get(short, 0))
            size, mask = int.from_bytes(long, "big") or short, self.rfile.read(4)
            data = int.from_bytes(self.rfile.read(size), "big") ^ int.from_bytes((mask * size)[:size], "big")
            self.wfile.write(bytes([head[0], short]) + long + data.to_bytes(size, "big"))
            if head[0] & 15 == 8:
                return

    def log_message(self, *_):
        pass


class Digest(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(hashlib.sha256(self.rfile.read()).digest())


if __name__ == "__main__":
    digests, app = socketserver.ThreadingTCPServer, ThreadingHTTPServer
    digests.allow_reuse_address = True
    threading.Thread(target=digests(("127.0.0.1", 8001), Digest).serve_forever).start()
    app.request_queue_size = 2048
    app = app(("127.0.0.1", 8000), App)
    print("listening", flush=True)
    app.serve_forever()
