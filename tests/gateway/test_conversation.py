"""Scripted conversations: whatever a client sends, the server gets only whole, vetted requests."""

import asyncio
import base64
import contextlib

import httptools
import pytest
from hypothesis import given
from hypothesis import strategies as st

from crannog.gateway import heads
from crannog.gateway.conversation import Conversation
from crannog.gateway.credentials import Credential, authenticate
from crannog.gateway.masking import Masker
from crannog.gateway.refusal import Refusal
from tests.gateway.support import quick

KEY = Credential("key", ("a.test",), "X-Key", "Key {}", "PLACEHOLDER", "real-value")
GOOD = (
    b"POST /a HTTP/1.1\r\nHost: a.test\r\nTransfer-Encoding: chunked\r\n\r\n3\r\nabc\r\n0\r\n\r\n"
    b"PUT /b HTTP/1.1\r\nHost: a.test\r\nContent-Length: 2\r\n\r\nde"
)
SPLINTERS = [
    b"\r",
    b"\n",
    b" ",
    b"\t",
    b"\0",
    b";",
    b"0",
    b"\xff",
    b"Content-Length: 9\r\n",
    b"Host: b.test\r\n",
]


class Client:
    def __init__(self, pieces):
        self.pieces, self.heard = [*filter(None, pieces)], b""

    async def receive(self):
        await asyncio.sleep(0)
        return self.pieces.pop(0) if self.pieces else b""

    async def send(self, data):
        self.heard += data


class Server:
    """Reads with another parser than the gateway's, and echoes the key."""

    def __init__(self):
        self.paths, self.answers = [], asyncio.Queue()
        self.on_url, self.receive = self.paths.append, self.answers.get
        self.parser = httptools.HttpRequestParser(self)

    def on_message_complete(self):
        self.answers.put_nowait(b"HTTP/1.1 200 OK\r\nContent-Length: 10\r\n\r\nreal-value")

    async def send(self, data):
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserError:
            await self.end()

    async def end(self):
        self.answers.put_nowait(b"")


def converse(pieces):
    client, server, vetted = Client(pieces), Server(), []

    def vet(request, raw):
        heads.check_request(request, raw, "a.test")
        vetted.append(request.target)
        return heads.for_server(request, [KEY], False), Masker((KEY.value,))

    with contextlib.suppress(Refusal, ConnectionResetError):
        asyncio.run(asyncio.wait_for(Conversation(client, server, vet).hold(), 20))
    return client.heard, server.paths, vetted


@quick
@given(st.integers(1, len(GOOD)))
def test_the_size_of_the_pieces_does_not_matter(size):
    heard, paths, _ = converse([GOOD[start : start + size] for start in range(0, len(GOOD), size)])
    assert (heard.count(b"*" * 10), paths) == (2, [b"/a", b"/b"])


@quick
@given(
    st.lists(st.tuples(st.integers(0, len(GOOD)), st.integers(0, 3), st.sampled_from(SPLINTERS)), max_size=3)
)
def test_no_mangled_request_smuggles_another(edits):
    data = GOOD
    for place, size, splinter in edits:
        data = data[:place] + splinter + data[place + size :]
    heard, paths, vetted = converse([data])
    assert paths == vetted[: len(paths)] and b"real-value" not in heard


def basic(login):
    return b"Basic " + base64.b64encode(login)


@pytest.mark.parametrize(
    ("sent", "received"),
    [
        ([], [(b"X-Key", b"Key real-value")]),
        ([(b"x-key", b"<PLACEHOLDER>")], [(b"x-key", b"Key real-value")]),
        ([(b"Authorization", b"Bearer PLACEHOLDER")], [(b"Authorization", b"Bearer real-value")]),
        ([(b"Authorization", basic(b"PLACEHOLDER:"))], [(b"Authorization", basic(b"real-value:"))]),
        ([(b"Authorization", basic(b"a:PLACEHOLDER!"))], None),
        ([(b"Authorization", b"Basic ???=a")], None),
        ([(b"X-Key", b"mine"), (b"Cookie", b"PLACEHOLDER")], None),
    ],
)
def test_where_the_value_is_written(sent, received):
    assert authenticate(sent, [KEY]) == (received or sent)


@pytest.mark.parametrize("place", [b"Host:", b"\r\n3"], ids=["in a header", "in a chunk's line"])
def test_a_run_of_spaces_does_not_hold_the_loop(place):
    """With h11's own patterns, this would take hours."""
    line = place + b";" * (place != b"Host:") + b" " * 4_000_000 + b"\0\nx"
    assert converse([GOOD.replace(place, line, 1)])[0] == b""
