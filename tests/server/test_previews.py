"""Ports that a server publishes under its preview domain."""

import contextlib
import hashlib
import json
import os
import resource
import subprocess
from urllib.parse import quote, urlsplit

import pytest
import urllib3
from websockets.exceptions import ConnectionClosed, InvalidStatus

from crannog import ForbiddenError, InvalidRequestError, Sandbox
from crannog.control.ports.preview_domain import preview_domain_of
from crannog.control.ports.tunnels import CROWDED, MAX_CONNECTIONS
from crannog.model.serving import Serving
from tests.server.visiting import curl, dial, origin_of, serving, visit, websocket
from tests.support import PATIENCE, eventually


@pytest.fixture
def owner(admin):
    return admin.invite("olive")


@pytest.fixture
def sandbox(owner):
    return serving(owner)


@pytest.fixture
def url(sandbox):
    return sandbox.expose_port(8000).url


def cookie_for(server, url):
    return visit(server, url).headers["set-cookie"].partition(";")[0]


def request_for(url):
    return f"GET {urlsplit(url).path} HTTP/1.1\r\nhost: {urlsplit(url).netloc}\r\n\r\n".encode()


def connections_to(sandbox, port):
    return int(sandbox.exec(f"grep -c ':{port:04X} 01 ' /proc/net/tcp").stdout)


def answered(server, url, raw, **options):
    return visit(server, f"{url}/raw?{quote(raw, safe='')}", **options)


def test_a_private_url_works_with_curl_and_its_bare_address_does_not(server, owner, sandbox, tmp_path):
    url = owner.cli("ports", sandbox.id, "--publish", 8000).stdout.strip()
    assert urlsplit(url).hostname.endswith(".preview.localhost")
    assert url == sandbox.expose_port(8000).url and url in owner.cli("ports", sandbox.id).stdout
    assert json.loads(curl(url, "-c", tmp_path / "jar"))["path"] == "/"
    assert json.loads(curl(f"{url}/a%2Fb?c=d"))["path"] == "/a%2Fb?c=d"
    assert json.loads(curl(f"{origin_of(url)}/x", "-b", tmp_path / "jar"))["path"] == "/x"
    assert visit(server, origin_of(url)).status == 401
    assert visit(server, url[:-1] + ("1" if url[-1] == "0" else "0")).status == 401
    assert "private" in visit(server, url).headers["cache-control"]


def test_a_token_opens_one_port_and_is_no_key(server, sandbox, url):
    other, token = origin_of(sandbox.expose_port(8001).url), url.rpartition("/")[2]
    assert visit(server, f"{other}/_crannog/{token}").status == 401
    assert visit(server, other, cookie=cookie_for(server, url)).status == 401
    assert visit(server, f"{server.url}/v1/me", authorization=f"Bearer {token}").status == 401


def test_only_those_who_may_open_the_sandbox_get_in(server, admin, owner, sandbox, url):
    viewer, peer = admin.invite("vera", "viewer"), admin.invite("pete")
    listed = json.loads(viewer.cli("ports", sandbox.id, "--json").stdout)
    assert [port["url"] for port in listed] == [origin_of(url)]
    for stranger in (viewer, peer, server.admin):
        assert visit(server, origin_of(url), authorization=f"Bearer {stranger.key}").status == 403
        assert stranger.request("POST", f"/v1/sandboxes/{sandbox.id}/ports", {"port": 8000}).status >= 403

    owner.call("PATCH", f"/v1/sandboxes/{sandbox.id}/shares", {"add": ["pete"]})
    shared = Sandbox.get(sandbox.id, client=peer.client)
    theirs = shared.expose_port(8000).url
    assert theirs != url and [visit(server, theirs).status for _ in range(2)] == [200, 200]
    with pytest.raises(ForbiddenError):
        shared.expose_port(8000, public=True)
    visits = [entry for entry in admin.call("GET", "/v1/audit") if entry["action"] == "visit_preview"]
    assert [entry["member"] for entry in visits] == ["pete"]
    owner.call("PATCH", f"/v1/sandboxes/{sandbox.id}/shares", {"remove": ["pete"]})
    assert visit(server, theirs).status == 403


def test_a_port_is_public_until_it_is_published_as_private_or_closed(server, sandbox, url):
    public = sandbox.expose_port(8000, public=True)
    assert public.public and public.url == origin_of(url) and sandbox.info().ports == (public,)
    stream = visit(server, f"{public.url}/stream", stream=True)
    assert stream.read1() == b"first\n"
    assert sandbox.expose_port(8000).url == url
    with pytest.raises(urllib3.exceptions.ProtocolError):
        stream.read()
    assert visit(server, public.url).status == 401
    with websocket(url) as connection, pytest.raises(ConnectionClosed):
        sandbox.close_port(8000)
        connection.recv(PATIENCE)
    assert origin_of(sandbox.expose_port(8000).url) != public.url
    assert visit(server, url).status == 404


def test_no_credential_of_crannog_reaches_the_sandbox_and_the_apps_own_do(server, owner, url):
    origin, cookie = origin_of(url), cookie_for(server, url)
    sent = {"cookie": f"a=1; {cookie}; b=2", "referer": f"{url}/from", "origin": origin, "x_key": owner.key}
    seen = visit(server, f"{url}/?next={url}", authorization=f"Bearer {owner.key}", **sent)
    assert b"crn" not in seen.data
    headers = seen.json()["headers"]
    assert (headers["cookie"], headers["referer"]) == ("a=1; b=2", "http://localhost:8000/from")
    assert (headers["host"], headers["origin"]) == ("localhost:8000", "http://localhost:8000")
    assert visit(server, url, authorization="Bearer own").json()["headers"]["authorization"] == "Bearer own"

    assert visit(server, origin, cookie=cookie, service_worker="script").status == 403
    page = visit(server, f"{url}//elsewhere.test/?a=b", sec_fetch_dest="document")
    assert (page.status, page.headers["location"]) == (307, f"{origin}//elsewhere.test/?a=b")
    assert page.headers["set-cookie"] == f"{cookie}; Path=/; HttpOnly; SameSite=Lax"


def test_another_origin_cannot_use_the_cookie(server, url):
    origin, cookie, sibling = origin_of(url), cookie_for(server, url), "http://other.preview.localhost"

    def status(method="GET", **headers):
        return visit(server, origin, method, cookie=f"crannog_preview=tossed; {cookie}", **headers).status

    assert status("POST", origin=origin) == status(sec_fetch_site="same-origin") == 200
    assert status(sec_fetch_site="cross-site", sec_fetch_dest="document") == 200
    assert status("POST", sec_fetch_site="same-site", sec_fetch_dest="document") == 401
    assert status(sec_fetch_site="same-site", sec_fetch_dest="script") == 401
    assert status("POST", origin=sibling) == status(referer=f"{sibling}/") == 401
    with pytest.raises(InvalidStatus, match="401"):
        websocket(origin, origin=sibling, additional_headers={"cookie": cookie})
    with websocket(origin, origin=origin, additional_headers={"cookie": cookie}) as connection:
        connection.send("mine")
        assert connection.recv(PATIENCE) == "mine"


def test_a_response_acts_on_its_own_host_only(server, sandbox):
    lines = [
        "HTTP/1.1 302 Found",
        "Location: http://localhost:8000/next",
        "Set-Cookie: own=1; DOMAIN = preview.localhost; Path=/",
        "Set-Cookie: crannog_preview=forged",
        "Set-Cookie: =__Host-crannog_preview=forged",
        'Clear-Site-Data: "cookies"',
        "X-Accel-Redirect: /internal",
    ]
    url = sandbox.expose_port(8000, public=True).url
    headers = answered(server, url, "\r\n".join([*lines, "", ""])).headers
    assert (headers["location"], headers.getlist("set-cookie")) == (f"{url}/next", ["own=1; Path=/"])
    assert "clear-site-data" not in headers and "x-accel-redirect" not in headers


def test_a_malformed_response_is_refused_or_cut(server, sandbox, url):
    ok = "HTTP/1.1 200 OK\r\n"
    for raw in (
        "",
        "junk\r\n\r\n",
        "HTTP/1.1 999 X\r\n\r\n",
        "HTTP/1.1 101 X\r\n\r\n",
        f"{ok}a: \x01\r\n\r\n",
    ):
        assert answered(server, url, raw).status == 502, raw
    with pytest.raises(urllib3.exceptions.ProtocolError):
        answered(server, url, f"{ok}content-length: 9\r\n\r\nshort")
    twice = f"{ok}content-length: 1\r\ntransfer-encoding: chunked\r\n\r\n2\r\nab\r\n0\r\n\r\n"
    assert answered(server, url, twice).data == b"ab"
    assert answered(server, url, f"{ok}content-length: 1\r\n\r\na{ok}\r\nsecond").data == b"a"
    assert answered(server, url, "HTTP/1.1 304 X\r\ncontent-length: 5\r\n\r\n").status == 304
    silent = visit(server, sandbox.expose_port(9).url)
    assert (silent.status, silent.data) == (502, b"Crannog: Nothing listens on port 9 in the sandbox.\n")


def test_bodies_streams_and_websockets_pass(server, url):
    data = os.urandom(3 << 20)
    for body in (data, iter([data[:5], data[5:]])):
        assert visit(server, url, "POST", body).json()["digest"] == hashlib.sha256(data).hexdigest()
    stream = visit(server, f"{url}/stream", stream=True)
    assert stream.read1() == b"first\n"
    visit(server, f"{url}/release")
    assert stream.read() == b"last\n"
    with websocket(f"{url}/socket", subprotocols=["chat"]) as connection:
        for message in ("text", b"", data):
            connection.send(message)
            assert connection.recv(PATIENCE) == message
    assert (connection.subprotocol, connection.close_code) == ("chat", 1000)


def test_a_request_survives_a_kept_connection_that_closes_under_it(server, url):
    assert [visit(server, f"{url}/once").data for _ in range(4)] == [b"ok"] * 4


def test_a_sandbox_takes_only_so_many_connections(server, owner, sandbox):
    hold = "import socket; s = socket.create_server(('', 9000), backlog=2048); print(flush=True); input()"
    next(sandbox.spawn(["python3", "-c", hold], pty=True).output())
    url, other = sandbox.expose_port(9000).url, sandbox.expose_port(8000).url
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.ExitStack() as stack:
        resource.setrlimit(resource.RLIMIT_NOFILE, (limit[1], limit[1]))
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limit)
        for count in range(MAX_CONNECTIONS):
            if not count % 64:  # They come no faster than the sandbox takes them.
                assert visit(server, other).status == 200
            stack.enter_context(dial(url)).sendall(request_for(url))
        eventually(lambda: connections_to(sandbox, 9000) == MAX_CONNECTIONS)
        assert visit(server, other).status == 429
        assert visit(server, serving(owner).expose_port(8000).url).status == 200
    eventually(lambda: visit(server, other).status == 200)


def test_a_stranger_on_a_public_port_leaves_room_for_the_owner_and_other_strangers(server, sandbox, url):
    hold = "import socket; s = socket.create_server(('', 9000), backlog=2048); print(flush=True); input()"
    next(sandbox.spawn(["python3", "-c", hold], pty=True).output())
    public = sandbox.expose_port(9000, public=True).url + "/"
    with contextlib.ExitStack() as stack:
        for count in range(CROWDED):
            if not count % 64:
                assert visit(server, url).status == 200
            stack.enter_context(dial(public)).sendall(request_for(public))
        eventually(lambda: connections_to(sandbox, 9000) == CROWDED)
        assert (visit(server, public).status, visit(server, url).status) == (429, 200)
        stack.enter_context(dial(public, source_address=("127.0.0.2", 0))).sendall(request_for(public))
        eventually(lambda: connections_to(sandbox, 9000) == CROWDED + 1)


def test_traffic_wakes_the_sandbox(server, sandbox, url):
    for sleep in (sandbox.pause, sandbox.hibernate):
        sleep()
        assert visit(server, origin_of(url)).status == 401 and sandbox.info().status == "paused"
        assert visit(server, url).status == 200 and sandbox.info().status == "running"
    with websocket(url) as connection:
        sandbox.pause()
        connection.send("awake?")
        assert connection.recv(PATIENCE) == "awake?"


def test_revoking_a_key_ends_its_streams(server, owner, sandbox, url):
    key = owner.with_scopes("sandbox.use")
    theirs = Sandbox.get(sandbox.id, client=key.client).expose_port(8000).url
    stream = visit(server, f"{theirs}/stream", stream=True)
    with websocket(theirs) as connection, pytest.raises(ConnectionClosed):
        owner.call("DELETE", f"/v1/keys/key-{key.key.split('_')[1]}")
        connection.recv(PATIENCE)
    with pytest.raises(urllib3.exceptions.ProtocolError):
        stream.read()
    assert (visit(server, theirs).status, visit(server, url).status) == (401, 200)


def test_removing_a_member_closes_their_public_ports(server, admin, sandbox):
    url = sandbox.expose_port(8000, public=True).url
    admin.call("DELETE", "/v1/members/olive")
    assert visit(server, url).status == 404


def test_a_visitor_who_leaves_gives_up_the_connection(sandbox, url):
    with dial(url) as visitor:
        visitor.sendall(request_for(f"{url}/stream"))
        assert visitor.recv(1) == b"H" and connections_to(sandbox, 8000) == 1
    eventually(lambda: connections_to(sandbox, 8000) == 0)


def test_the_api_shares_no_host_with_previews(server, owner, sandbox, url):
    key = {"authorization": f"Bearer {owner.key}"}
    assert visit(server, f"{origin_of(url)}/v1/me", **key).json()["path"] == "/v1/me"
    statuses = {"x.preview.localhost": 404, "a.b.PREVIEW.localhost.": 404, "preview.localhost": 403}
    for host, status in (statuses | {"localhost": 200}).items():
        assert visit(server, f"http://{host}/v1/me", **key).status == status, host
    own_port = owner.request("POST", f"/v1/sandboxes/{sandbox.id}/ports", {"port": 80, "host_port": 18080})
    assert own_port.status == 400


def test_a_url_outlasts_a_restart_with_tls_and_a_domain(own_server, tmp_path):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=server -addext"
    names = "subjectAltName=IP:127.0.0.1,DNS:*.apps.test"
    subprocess.run([*request.split(), names, "-out", cert, "-keyout", key], check=True, capture_output=True)
    server = own_server("--tls-cert", cert, "--tls-key", key, "--preview-domain", "apps.test")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SSL_CERT_FILE", str(cert))
        sandbox = serving(server.admin)
        url = sandbox.expose_port(8000).url
    server.stop()
    server.start()
    reply = curl(url, "-i", "--cacert", cert, "--connect-to", "::127.0.0.1:").decode()
    assert url.startswith("https://8000-") and '"path": "/"' in reply
    assert "set-cookie: __Host-crannog_preview=" in reply and "; Secure\r\n" in reply


@pytest.mark.parametrize(
    ("domain", "host", "is_refused"),
    [
        ("apps.example.com", "crannog.example.com", True),
        ("example.co.uk", "example.co.uk", True),
        ("a b.test", "127.0.0.1", True),
        ("127.0.0.1", "127.0.0.1", True),
        ("apps.test:99999", "127.0.0.1", True),
        ("*.apps.co.uk", "crannog.co.uk", False),
        ("localhost", "localhost", False),
    ],
)
def test_a_domain_must_be_a_name_apart_from_the_servers(domain, host, is_refused):
    serving = Serving(host=host, preview_domain=domain, behind_proxy=True)
    with pytest.raises(InvalidRequestError) if is_refused else contextlib.nullcontext():
        assert preview_domain_of(serving).origin("a") == f"https://a.{domain.removeprefix('*.')}"
