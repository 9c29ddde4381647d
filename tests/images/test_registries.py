"""Authentication, TLS, and registries that misbehave."""

import base64
import json
import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import crannog
from crannog import Image
from crannog.gateway.trust import host_ca_bundle
from crannog.images.oci.documents import ARCHITECTURE
from crannog.images.oci.registry import ATTEMPTS, RemoteRepository
from crannog.model.images import Login
from crannog.model.references import parse_reference
from crannog.model.settings import read_settings
from crannog.sdk.sync.api import Api
from tests.rigs.oci import entry, image, index, layer
from tests.rigs.registry import PASSWORD, USER, basic_auth, docker_registry
from tests.rigs.registry_servers import (
    BASIC,
    REFRESH_TOKEN,
    Front,
    Reply,
    Server,
    TokenServer,
    certify,
    tunnel_to,
)
from tests.support import CRANNOG, PATIENCE, eventually

# Nothing here depends on who runs the daemon, so the runs as an ordinary user leave it out.
pytestmark = pytest.mark.slow

AUTH = BASIC.split()[1]


def unique(size=16, **options):
    return image(layer(entry("unique", os.urandom(size))), **options)


def at(server, reference):
    return f"{server.host}/{reference.partition('/')[2]}"


@pytest.fixture(scope="module")
def with_password(registry):
    with docker_registry(registry.directory, basic_auth(registry.directory)) as running:
        yield running


@pytest.fixture(scope="module")
def with_tokens(registry):
    with (
        TokenServer(registry.directory) as tokens,
        docker_registry(registry.directory, tokens.auth) as running,
    ):
        yield running


@pytest.fixture
def fetch(tmp_path):
    """Reads a whole image as the daemon would, without one. Its waits are only noted."""

    def read(name, login=None):
        repository = RemoteRepository(
            parse_reference(name), login, read_settings(tmp_path), lambda: host_ca_bundle(())
        )
        repository._closed.wait = read.waits.append
        try:
            return [b"".join(blob.read()) for blob in repository.look_up()[1].blobs.values()]
        finally:
            repository.close()

    read.waits = []
    return read


def stored(made):
    return [made.blobs[digest] for digest in made.layer_digests]


def test_dockers_password_is_sent_kept_sealed_and_never_shown(home, registry, with_password, docker_config):
    name = at(with_password, registry.push(unique()))
    with pytest.raises(
        crannog.InvalidRequestError, match=f"without credentials.*docker login {with_password.host}"
    ):
        home.create(name)
    docker_config(auths={with_password.host: {"username": USER, "password": "not-the-password"}})
    refused = home.cli("image", "pull", name, check=False)
    assert (refused.returncode, "denies access" in refused.stderr) == (1, True)

    docker_config(auths={f"http://{with_password.host}/v2/": {"auth": AUTH}})
    assert home.create(name).files.stat("/unique").size == 16
    docker_config()
    assert Image.pull(name, client=home.client).name == name  # With what the daemon has kept.
    seen = b"".join(path.read_bytes() for path in [*home.path.glob("store.db*"), home.path / "daemon.log"])
    assert not any(
        secret in seen + refused.stderr.encode() for secret in (b"the-password", b"-of-ada", AUTH.encode())
    )
    Image.forget_credentials(with_password.host, client=home.client)
    with pytest.raises(crannog.InvalidRequestError, match="without credentials"):
        Image.pull(name, client=home.client)
    docker_config(auths={with_password.host: {"auth": AUTH}})
    home.cli("image", "login", with_password.host)
    home.cli("image", "logout", with_password.host)


def test_a_broken_docker_configuration_bars_only_what_needs_it(home, registry, with_password, docker_config):
    docker_config(credsStore="absent")
    name = registry.push(unique())
    assert Image.pull(name, client=home.client).name == name
    with pytest.raises(crannog.InvalidRequestError, match=r"denies access.*docker-credential-absent"):
        Image.pull(at(with_password, name), client=home.client)


@pytest.mark.parametrize(
    ("repository", "login", "works"),
    [
        ("public/app", None, True),
        ("public/app", Login("", USER, "lapsed"), True),
        ("private/app", Login("", USER, PASSWORD), True),
        ("private/app", Login("", identity_token=REFRESH_TOKEN), True),
        ("private/app", None, False),
        ("private/app", Login("", identity_token="lapsed"), False),
    ],
)
def test_tokens(fetch, registry, with_tokens, repository, login, works):
    name = at(with_tokens, registry.push(made := unique(), f"{repository}:latest"))
    if works:
        assert fetch(name, login) == stored(made)
        return
    with pytest.raises(crannog.InvalidRequestError, match="denies access") as refusal:
        fetch(name, login)
    assert "lapsed" not in str(refusal.value)


def test_a_token_that_expires_midway_is_renewed(fetch, registry, with_tokens):
    name = registry.push(made := unique(), "public/expiring:latest")
    challenge = {}

    def expire(request, reply):
        if reply.status == 401:
            challenge.update(reply.headers)
        elif made.layer_digests[0] in request.path and len(front.asked_for(request.path)) == 1:
            return Reply(401, headers=challenge)
        return None

    with Front(with_tokens) as front:
        front.fault = expire
        assert fetch(at(front, name)) == stored(made)
    first, second = (each.headers["authorization"] for each in front.asked_for(made.layer_digests[0]))
    assert first != second


def test_credentials_do_not_follow_a_redirect_or_answer_a_strangers_challenge(fetch, registry, with_password):
    name, login = registry.push(made := unique()), Login("", USER, PASSWORD)
    with Front(with_password) as front, Front(registry) as storage:

        def redirect(request, reply):
            if reply.status == 200 and "/blobs/" in request.path:
                return Reply(307, headers={"location": f"http://{storage.host}{request.path}?signature=hush"})
            return None

        front.fault = redirect
        assert fetch(at(front, name), login) == stored(made)
        storage.fault = lambda *_: Reply(
            401, headers={"www-authenticate": f'Bearer realm="http://{storage.host}/t"'}
        )
        with pytest.raises(crannog.InvalidRequestError, match="denies access") as refusal:
            fetch(at(front, name), login)
    assert "hush" not in str(refusal.value)
    assert [each.headers["authorization"] for each in storage.requests] == [None] * 3


def test_a_name_for_another_registry_works_over_one_connection_and_passes_on_no_login(
    fetch, registry, with_tokens
):
    name = registry.push(made := unique(), "public/named:latest")

    def redirect(request):
        return Reply(307, b"Moved", {"location": f"http://{real.host}{request.path}"})

    with Front(with_tokens, protocol="HTTP/1.1") as real, Server(redirect, "HTTP/1.1") as vanity:
        assert fetch(at(vanity, name), Login("", USER, PASSWORD)) == stored(made)
        with pytest.raises(crannog.InvalidRequestError, match="denies access"):
            fetch(at(vanity, registry.push(made, "private/named:latest")), Login("", USER, PASSWORD))
    assert [len({each.client_address for each in server.requests}) for server in (vanity, real)] == [2, 2]


def test_of_an_index_the_image_with_the_oldest_variant_is_taken(fetch, registry, front):
    variants = {f"linux/{ARCHITECTURE}/v{number}": unique() for number in (1, 8, 4, 2)}
    name, listed = registry.push(made := index(variants)), made.document["manifests"]
    listed[0]["artifactType"], listed[1]["mediaType"] = "application/spdx+json", "application/x-unknown"
    front.fault = lambda request, _: (
        request.path.endswith(name.rpartition(":")[2]) and Reply(200, made.content)
    )
    assert fetch(at(front, name)) == stored(made.children[3])


def test_tls_is_checked_against_the_hosts_bundle_and_goes_through_its_proxy(
    fetch, registry, tmp_path, monkeypatch
):
    name = registry.push(made := unique())
    certify(tmp_path / "server")
    tls = {"certificate": str(tmp_path / "server.pem"), "key": str(tmp_path / "server.key")}
    monkeypatch.setenv("SSL_CERT_FILE", tls["certificate"])
    with docker_registry(registry.directory, tls=tls) as secure, Server(tunnel_to(secure.host)) as proxy:
        # Only the proxy ever sees these names, and it leads to the registry on loopback.
        monkeypatch.setenv("https_proxy", f"http://me:p%40ss@{proxy.host}")
        monkeypatch.setenv("no_proxy", "")
        assert (fetch(at(secure, name)), proxy.requests) == (stored(made), [])
        assert fetch(f"registry.test/{name.partition('/')[2]}") == stored(made)
        with pytest.raises(crannog.UnreachableError, match=r"certificate of other\.test is not trusted"):
            fetch("other.test/app")
    assert proxy.requests[0].path == "registry.test:443"
    assert base64.b64decode(proxy.requests[0].headers["proxy-authorization"].split()[1]) == b"me:p@ss"


def test_plain_http_beyond_loopback_needs_the_operators_word(fetch, registry, front, monkeypatch):
    name = registry.push(made := unique())

    def as_proxy(request):
        return Reply(200, made.blobs[request.path.rpartition("/")[2]])

    front.fault = lambda request, _: (
        Reply(307, headers={"location": f"http://plain.test{request.path}"})
        if "/blobs/" in request.path
        else None
    )
    with Server(as_proxy) as proxy:
        monkeypatch.setenv("http_proxy", f"http://{proxy.host}")
        monkeypatch.setenv("no_proxy", "")
        with pytest.raises(crannog.InvalidRequestError, match=r"plain\.test, without HTTPS"):
            fetch(at(front, name))
        assert proxy.requests == []
        monkeypatch.setenv("CRANNOG_INSECURE_REGISTRIES", "other.test:5000, plain.test")
        assert fetch(at(front, name)) == stored(made)


@pytest.mark.parametrize("ending", ["/v2/", "/latest"])
def test_a_429_is_waited_out_for_as_long_as_it_asks(fetch, registry, front, ending):
    name = registry.push(made := unique())
    replies = [Reply(429, headers={"retry-after": "7"}), Reply(429)]
    front.fault = lambda request, _: replies.pop() if request.path.endswith(ending) and replies else None
    assert (fetch(at(front, name)), fetch.waits) == (stored(made), [0.2, 7])


@pytest.mark.parametrize(
    ("reply", "words", "tries"),
    [
        (Reply(429, headers={"retry-after": "3600"}), "too many requests.*wait of 3600 s", 1),
        (Reply(503), "answered 503.*tried 5 times", ATTEMPTS),
        (Reply(404), "has no such image", 1),
        (Reply(200, b"<html>"), "manifest is malformed", 1),
        (Reply(200, b'{"schemaVersion": 1}'), "obsolete", 1),
        (Reply(200, b" " * (9 << 20)), "larger than 8 MiB", 1),
    ],
)
def test_a_registry_that_will_not_serve_is_explained(fetch, front, reply, words, tries):
    front.fault = lambda request, _: reply if "/manifests/" in request.path else None
    with pytest.raises(crannog.CrannogError, match=words):
        fetch(f"{front.host}/app")
    assert len(front.asked_for("/manifests/")) == tries


@pytest.mark.parametrize("honours_ranges", [True, False])
def test_a_cut_download_goes_on_from_where_it_was(fetch, registry, front, honours_ranges):
    name = registry.push(made := unique(200_000))

    def cut(request, reply):
        if made.layer_digests[0] not in request.path:
            return None
        if honours_ranges:
            return Reply(reply.status, reply.body, reply.headers, cut_at=20_000)
        return Reply(200, stored(made)[0], cut_at=20_000 * len(front.asked_for(request.path)))

    front.fault = cut
    assert fetch(at(front, name)) == stored(made)
    assert front.asked_for(made.layer_digests[0])[3].headers["range"] == "bytes=60000-"


@pytest.mark.parametrize("part", ["manifest", "configuration", "layer", "plain layer", "diff_id"])
def test_content_that_does_not_match_its_digest_leaves_nothing(home, registry, front, part):
    wrong_id = ["sha256:" + "0" * 64] if part == "diff_id" else None
    made = unique(5000, compression="" if part == "plain layer" else "gzip", diff_ids=wrong_id)
    paths = {
        "manifest": "/manifests/",
        "configuration": made.document["config"]["digest"],
        "diff_id": "/never/",
    }

    def alter(request, reply):
        if paths.get(part, made.layer_digests[0]) in request.path:
            middle = len(reply.body) // 2
            flipped = reply.body[:middle] + bytes([reply.body[middle] ^ 1]) + reply.body[middle + 1 :]
            reply.body = reply.body + b" " if part == "manifest" else flipped

    front.fault, before = alter, set(home.path.glob("layers/[!.]*"))
    with pytest.raises(crannog.FileError, match="does not match its digest"):
        Image.pull(at(front, registry.push(made)), client=home.client)
    assert set(home.path.glob("layers/[!.]*")) <= before


def test_concurrent_creates_share_one_pull_of_parallel_layers_and_images_share_layers(home, registry, front):
    base, first, second = (layer(entry(name, os.urandom(8))) for name in ("base", "first", "second"))
    made, both_asked, go = image(base, first), threading.Barrier(2), threading.Event()
    name = at(front, registry.push(made))

    def hold(request, _reply):
        if request.path.rpartition("/")[2] in made.layer_digests:
            both_asked.wait(PATIENCE)
            go.wait(PATIENCE)

    def create():  # Past the SDK, so that it is the daemon's create that pulls.
        spec = json.dumps({"image": name}).encode()
        return Api(home.client).call("POST", "/v1/sandboxes", spec)["status"]

    front.fault = hold
    with ThreadPoolExecutor() as threads:
        creates = [threads.submit(create) for _ in range(3)]
        eventually(lambda: len(home.sandboxes(status="creating")) == 3)
        go.set()
    assert [each.result() for each in creates] == ["running"] * 3
    assert home.create(at(front, registry.push(image(base, second)))).files.stat("/base").size == 8
    assert [len(front.asked_for(digest)) for digest in made.layer_digests] == [1, 1]
    asked = len(front.requests)
    home.create(name)
    assert len(front.requests) == asked


@pytest.mark.parametrize("victim", ["client", "daemon"])
def test_an_interrupted_pull_leaves_nothing_and_can_be_repeated(own_home, registry, front, victim):
    home, go = own_home(CRANNOG_REGISTRY_MIRROR=front.host).start(), threading.Event()
    made = image(layer(entry("quick")), layer(entry("stuck", os.urandom(1000))))
    registry.push(made, "library/interrupted:latest")
    front.fault = lambda request, _: made.layer_digests[1] in request.path and not go.wait(PATIENCE)
    argv = [*CRANNOG, "image", "pull", "interrupted"]
    with subprocess.Popen(argv, env=home.env, stderr=subprocess.DEVNULL) as client:
        eventually(
            lambda: len(list(home.path.glob("layers/oci-*"))) == 2 and front.asked_for(made.layer_digests[1])
        )
        {"client": client.kill, "daemon": home.kill_daemon}[victim]()
    assert client.returncode != 0
    assert Image.list(client=home.start().client) == []
    eventually(lambda: not [*home.path.glob("layers/oci-*"), *home.path.glob("layers/draft-*")])
    go.set()
    assert home.create("interrupted").files.stat("/stuck").size == 1000
