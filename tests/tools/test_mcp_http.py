import contextlib
import itertools
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import uvicorn
from hypothesis import given
from hypothesis import strategies as st
from mcp.server.transport_security import TransportSecuritySettings
from starlette.responses import JSONResponse, RedirectResponse, Response, StreamingResponse

from crannog import CommandError, CommandTimeoutError, Mcp, Secret, TooLargeError, UnreachableError
from crannog.control.tools.event_stream import EventStream
from tests.network.site import self_signed
from tests.support import eventually, out
from tests.tools.shop import shop

KEY = "the-real-key-of-the-shop"


@contextlib.contextmanager
def serving(pem, **options):
    """The official server. A response that `site.answer` gives for a request's headers goes in its place."""
    any_host = TransportSecuritySettings(enable_dns_rebinding_protection=False)
    official = shop().streamable_http_app(transport_security=any_host, **options)
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    url = f"{'https' if pem else 'http'}://api.test:{port}/mcp"
    site = SimpleNamespace(
        url=url, rule=f"api.test:{port}", address=f"127.0.0.1:{port}", seen=[], answer=lambda *_: None
    )

    async def app(scope, receive, send):
        if scope["type"] != "http":
            return await official(scope, receive, send)
        site.seen.append(headers := {name.decode(): value.decode() for name, value in scope["headers"]})
        first = await receive()
        unread = [first]

        async def again():
            return unread.pop() if unread else await receive()

        return await (site.answer(headers, first["body"]) or official)(scope, again, send)

    config = uvicorn.Config(app, ssl_certfile=pem, log_level="critical", timeout_graceful_shutdown=1)
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],))
    thread.start()
    try:
        eventually(lambda: server.started)
        yield site
    finally:
        server.should_exit = True
        thread.join()


def reaching(home, site, **definition):
    Mcp.add("s", **{"url": site.url} | definition, client=home.client)
    return home.create(mcp="s", allow=[site.rule, site.address])


def total(sandbox, a=1, **options):
    return sandbox.mcp.call("s", "add", {"a": a, "b": 2}, **options).structured["result"]


@pytest.mark.parametrize("options", [{}, {"json_response": True}, {"stateless_http": True}], ids=str)
def test_the_server_gets_the_real_key_and_the_sandbox_never_holds_it(home, pem, options):
    with serving(pem, **options) as site:
        sandbox = reaching(home, site, headers={"Authorization": f"Bearer {KEY}", "X-Team": "blue"})
        assert "add" in [tool.name for tool in sandbox.mcp.tools()]
        with ThreadPoolExecutor() as pool:
            assert list(pool.map(lambda a: total(sandbox, a), range(6))) == list(range(2, 8))
        assert sandbox.mcp.call("s", "repeat", {"text": "é\n", "times": 300_000}).text == "é\n" * 300_000
        held = out(sandbox, "env")
        assert "crannog-placeholder" in held and KEY not in held
        sandbox.hibernate()
        assert total(sandbox) == 3
        assert {(each["authorization"], each["x-team"]) for each in site.seen} == {(f"Bearer {KEY}", "blue")}
        assert len({each.get("mcp-session-id") for each in site.seen[1:]}) == 1
        assert [(each.host, each.allowed) for each in sandbox.policy.log()] == [("api.test", True)]


def test_a_denied_host_is_refused_with_the_rule_to_add(home, pem):
    with serving(pem) as site:
        Secret.set("shop", KEY, hosts="api.test", header="X-Key", client=home.client)
        Mcp.add("s", url=site.url, secrets="shop", client=home.client)
        sandbox = home.create(mcp="s", name="closed", allow=site.address)
        with pytest.raises(UnreachableError, match=r"crannog policy allow --sandbox closed api\.test"):
            sandbox.mcp.tools()
        sandbox.policy.allow(f"GET {site.rule}/mcp")
        with pytest.raises(UnreachableError, match="POST"):
            sandbox.mcp.tools()
        assert site.seen == []
        sandbox.policy.allow(site.rule)
        assert (total(sandbox), site.seen[-1]["x-key"]) == (3, KEY)
        Secret.set("shop", "a-rotated-key", client=home.client)
        assert (total(sandbox), site.seen[-1]["x-key"]) == (3, "a-rotated-key")
        sandbox.policy.deny("api.test")
        with pytest.raises(UnreachableError, match="deny-rule"):
            total(sandbox)


def test_localhost_is_the_sandboxs_own(home):
    with serving(None) as site:
        assert total(reaching(home, site)) == 3
        site.seen.clear()
        with pytest.raises(UnreachableError, match="refused"):
            total(reaching(home, site, url=site.url.replace("api.test", "localhost")))
        assert site.seen == []


def test_a_server_that_cannot_be_verified_is_sent_nothing(home, tmp_path):
    with serving(self_signed(tmp_path / "untrusted")) as site:
        for headers in ({}, {"X-Key": KEY}):
            with pytest.raises(UnreachableError, match="certificate"):
                total(reaching(home, site, headers=headers))
        assert site.seen == []


def test_a_lost_session_is_replaced_and_a_cut_stream_resumed(home, pem):
    with serving(pem) as site:
        sandbox = reaching(home, site, url=f"{site.url}/")
        assert sandbox.mcp.call("s", "count").text == "1"
        lost = site.seen[-1]["mcp-session-id"]
        site.answer = lambda headers, _: headers.get("mcp-session-id") == lost and Response(status_code=404)
        assert sandbox.mcp.call("s", "count").text == "2"
        asked = []

        def in_two_parts(headers, body):
            text = "id: 7\nretry: 1\ndata:\n\n"
            if body:
                asked.append(json.loads(body)["id"])
            elif headers["last-event-id"] == "7":
                answer = {"id": asked[0], "result": {"structuredContent": {"result": 9}}}
                text = f"data: {json.dumps(answer)}\n\n"
            return Response(text, media_type="text/event-stream")

        site.answer = in_two_parts
        assert (total(sandbox), len(asked)) == (9, 1)


def test_a_server_that_refuses_the_handshake_is_spoken_to_without_one(home, pem):
    def scripted(results):
        def answer(_, body):
            asked.append(request := json.loads(body))
            return JSONResponse([{"jsonrpc": "2.0", "id": request["id"], "result": results.pop(0)}])

        site.answer, asked = answer, []
        return asked

    def refuse(_, body):
        request = json.loads(body)
        refusal = {"jsonrpc": "2.0", "id": None, "error": {"code": -32020, "message": "No."}}
        return request["method"] == "initialize" and JSONResponse(refusal, 400)

    with serving(pem) as site:
        site.answer = refuse
        sandbox = reaching(home, site)
        for region, header in (("eu west", "eu west"), (" é", "=?base64?IMOp?=")):
            assert sandbox.mcp.call("s", "route", {"region": region}).text == region
            assert site.seen[-1]["mcp-param-region"] == header
        assert sandbox.mcp.tools() and total(sandbox) == 3
        assert site.seen[-1]["mcp-protocol-version"] == "2026-07-28"

        invalid = {"name": "b", "inputSchema": {"items": {"type": "string", "x-mcp-header": "A"}}}
        asked = scripted([{"tools": [], "nextCursor": ""}, {"tools": [{"name": "a"}, invalid]}])
        assert ([tool.name for tool in sandbox.mcp.tools()], asked[1]["params"]["cursor"]) == (["a"], "")
        later = {"resultType": "input_required", "requestState": "half"}
        asked = scripted([later, {"structuredContent": {"result": 9}}])
        assert (total(sandbox), asked[1]["params"]["requestState"]) == (9, "half")


def test_what_a_server_sends_is_bounded_and_explained(home, pem):
    with serving(pem) as site:
        sandbox = reaching(home, site)
        total(sandbox)
        with pytest.raises(CommandTimeoutError):
            sandbox.mcp.call("s", "add", {"a": 1, "b": 2, "wait": 60}, timeout=0.2)
        for response, error, cause in [
            (Response("who?", 401), CommandError, r"401: who\?.*--secret"),
            (Response("<html>"), CommandError, "did not answer in MCP"),
            (RedirectResponse("https://other.test/"), CommandError, "another host"),
            (RedirectResponse("/mcp"), CommandError, "without end"),
            (Response(": nothing\n\n", media_type="text/event-stream"), CommandError, "before it answered"),
            (Response(b"x" * (17 << 20)), TooLargeError, "16 MiB"),
            (
                StreamingResponse([b"data: " + b"x" * (1 << 20)] * 17, media_type="text/event-stream"),
                TooLargeError,
                "16",
            ),
        ]:
            site.answer = lambda *_, response=response: response
            with pytest.raises(error, match=cause):
                total(sandbox)
        site.answer = lambda *_: None
        assert total(sandbox) == 3


@given(st.sampled_from([b"\n", b"\r\n", b"\r"]), st.sets(st.integers(1, 40)))
def test_events_are_the_same_wherever_the_stream_is_cut(line_end, cuts):
    text = b"\xef\xbb\xbfdata: a\ndata:b\n\n: note\n\nid: 4\ndata: c\n\nid: 5\ndata: half".replace(
        b"\n", line_end
    )
    edges, stream = [0, *sorted(cuts), len(text)], EventStream()
    events = [data for start, end in itertools.pairwise(edges) for data in stream.feed(text[start:end])]
    assert (events, stream.last_id) == ([b"a\nb", b"c"], "4")
