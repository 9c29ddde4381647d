"""E2B's control calls, through its own client, on the local daemon and on a server."""

import asyncio
import json
import re
import socket
import subprocess

import e2b
import pytest
import urllib3
from e2b import Sandbox, SandboxQuery, SandboxState

import crannog
from crannog.api.e2b.table import ROUTES
from tests.e2b.conftest import options_of, variables_of
from tests.server.support import running_server
from tests.support import CRANNOG, PATIENCE, eventually

BOOT_ID = "/proc/sys/kernel/random/boot_id"
ECHO_HEADERS = """
from http.server import *
class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200), self.end_headers(), self.wfile.write(str(self.headers).encode())
ThreadingHTTPServer(("127.0.0.1", 8000), Handler).serve_forever()
"""


def request(url, method="GET", body=None, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return urllib3.request(method, url, json=body, headers=headers, retries=False, timeout=PATIENCE)


def run(sandbox, command):
    return sandbox.commands.run(command).stdout.strip()


def serving(sandbox):
    sandbox.files.write("server.py", ECHO_HEADERS)
    sandbox.commands.run("python3 server.py", background=True).disconnect()
    run(sandbox, "until : 2>/dev/null </dev/tcp/127.0.0.1/8000; do sleep 0.02; done")
    return sandbox


def visit(sandbox, host=None, **headers):
    return request(sandbox.connection_config.api_url, host=host or sandbox.get_host(8000), **headers)


def state_of(sandbox):
    return sandbox.get_info().state.value


def record_of(home, sandbox):
    return json.loads(home.cli("inspect", sandbox.sandbox_id, "--json").stdout)


def test_eval_is_the_whole_set_up(shared_home, e2b_env):
    script = 'eval "$("$@")"; echo "$E2B_API_KEY $E2B_API_URL $E2B_SANDBOX_URL [$E2B_DEBUG]"'
    env = shared_home.env | {"E2B_DEBUG": "true"}
    shown = subprocess.check_output(["sh", "-c", script, "sh", *CRANNOG, "e2b", "env"], env=env, text=True)
    key, url = e2b_env["E2B_API_KEY"], e2b_env["E2B_API_URL"]
    assert shown == f"{key} {url} {url} []\n"
    assert re.fullmatch("e2b_[0-9a-f]+", key)


def test_base_is_as_e2bs(e2b_sandbox):
    facts = run(e2b_sandbox, "echo $USER $PWD $(umask) $(sudo id -u) $E2B_SANDBOX $E2B_SANDBOX_ID")
    assert facts == f"user /home/user 0022 0 true {e2b_sandbox.sandbox_id}"
    info = e2b_sandbox.get_info()
    assert (info.template_id, info.cpu_count, info.memory_mb) == ("base", 2, 4096)
    assert (info.end_at - info.started_at).total_seconds() == pytest.approx(300, abs=PATIENCE)


def test_the_local_port_needs_its_key_and_serves_only_e2bs_sandboxes(home, e2b_env, e2b_sandbox, tmp_path):
    url, key = e2b_env["E2B_API_URL"], e2b_env["E2B_API_KEY"]
    for route in ROUTES:
        path = re.sub(r"\{.*?\}", e2b_sandbox.sandbox_id, route.path)
        at_port = {"e2b_sandbox_id": e2b_sandbox.sandbox_id, "e2b_sandbox_port": str(route.port)}
        wrong = {"x_api_key": key, **at_port} if route.port else {"x_api_key": key[:-1] + "x"}
        reply = request(url + path, route.method, **wrong)
        # A stream of Connect's has its error in its body.
        assert reply.status == 401 or b'"unauthenticated"' in reply.data, route
    for path in ("/v1/sandboxes", "/ui/"):
        assert request(url + path, x_api_key=key, authorization=f"Bearer {key}").status == 400
    sharing = home.create(mounts=[str(tmp_path)])
    assert sharing.id not in [each.sandbox_id for each in Sandbox.list().next_items()]
    with pytest.raises(e2b.SandboxNotFoundException):
        Sandbox.connect(sharing.id)


def test_a_token_opens_one_sandbox(e2b_env, e2b_sandbox):
    def status(sandbox, **token):
        at = {"e2b_sandbox_id": sandbox.sandbox_id, "e2b_sandbox_port": "49983"}
        return request(f"{e2b_env['E2B_SANDBOX_URL']}/files?path=/etc/passwd", **at, **token).status

    token = e2b_sandbox._envd_access_token
    with Sandbox.create() as other:
        assert (status(e2b_sandbox, x_access_token=token), status(other, x_access_token=token)) == (200, 401)
    assert status(e2b_sandbox, x_access_token=e2b_sandbox.traffic_access_token) == 401
    assert request(f"{e2b_env['E2B_API_URL']}/v2/sandboxes", x_api_key=token).status == 401


def test_lists_are_filtered_and_paged():
    metadata = {"a b": "c&d=%20é"}
    first, second, third = (Sandbox.create(metadata=metadata | {"n": str(n)}) for n in range(3))
    second.pause()

    def pages(order=None, **query):
        paginator, found = Sandbox.list(SandboxQuery(metadata, **query), limit=2, order=order), []
        while paginator.has_next:
            found.append("".join(each.metadata["n"] for each in paginator.next_items()))
        return found

    assert (pages(), pages("asc")) == (["21", "0"], ["01", "2"])
    assert pages(state=[SandboxState.PAUSED]) == ["1"]
    assert pages(started_after=third.get_info().started_at) == ["2"]
    assert pages(template="another") == [""]
    assert [each.kill() for each in (first, second, third, third)] == [True, True, True, False]
    assert pages() == [""]


def test_older_clients_paths_work(e2b_env):
    def call(method, path, body=None):
        return request(e2b_env["E2B_API_URL"] + path, method, body, x_api_key=e2b_env["E2B_API_KEY"])

    made = call("POST", "/sandboxes", {"templateID": "base", "secure": True, "metadata": {"old": "1"}}).json()
    path = f"/sandboxes/{made['sandboxID']}"
    assert [each["sandboxID"] for each in call("GET", "/sandboxes?metadata=old%3D1").json()] == [
        made["sandboxID"]
    ]
    steps = ("resume", "pause", "pause", "resume", "connect", "refreshes")
    assert [call("POST", f"{path}/{step}").status for step in steps] == [409, 204, 409, 201, 200, 204]
    assert call("DELETE", path).status == 204
    assert call("GET", path).json()["code"] == 404


def test_the_async_client_works_and_a_repeated_create_makes_one():
    async def main():
        twins = await asyncio.gather(*(e2b.AsyncSandbox.create(idempotency_key="once") for _ in range(2)))
        assert twins[0].sandbox_id == twins[1].sandbox_id
        assert await twins[0].pause()
        assert (await (await twins[1].connect()).commands.run("echo hi")).stdout == "hi\n"
        assert await twins[0].kill()

    asyncio.run(main())


def test_the_timeout_kills_and_connect_only_extends_it(shared_home, e2b_sandbox):
    end = e2b_sandbox.get_info().end_at
    assert e2b_sandbox.connect(timeout=10).get_info().end_at == end
    assert e2b_sandbox.connect(timeout=900).get_info().end_at > end
    e2b_sandbox.set_timeout(0)
    assert not e2b_sandbox.is_running()
    eventually(lambda: e2b_sandbox.sandbox_id not in [each.id for each in shared_home.sandboxes()])


def test_a_pause_keeps_memory_or_only_files_and_has_no_deadline(shared_home, e2b_sandbox):
    boot, sleeper = e2b_sandbox.files.read(BOOT_ID), e2b_sandbox.commands.run("sleep 999", background=True)
    assert (e2b_sandbox.pause(), e2b_sandbox.pause(), e2b_sandbox.is_running()) == (True, False, False)
    with pytest.raises(e2b.SandboxException, match="paused"):
        e2b_sandbox.files.read(BOOT_ID)
    assert [record_of(shared_home, e2b_sandbox)[name] for name in ("kept", "on_timeout")] == [
        "memory",
        "stop",
    ]
    assert [each.pid for each in e2b_sandbox.connect().commands.list()] == [sleeper.pid]
    assert e2b_sandbox.files.read(BOOT_ID) == boot
    assert record_of(shared_home, e2b_sandbox)["on_timeout"] == "delete"

    e2b_sandbox.files.write("note", "kept")
    e2b_sandbox.pause(mode="filesystem")
    assert (e2b_sandbox.connect().commands.list(), e2b_sandbox.files.read("note")) == ([], "kept")
    assert e2b_sandbox.files.read(BOOT_ID) != boot


def test_the_timeout_can_pause_and_traffic_resume(shared_home):
    with Sandbox.create(lifecycle={"on_timeout": "pause", "auto_resume": True}) as sandbox:
        serving(sandbox).set_timeout(0)
        eventually(lambda: record_of(shared_home, sandbox)["kept"] == "memory")
        assert visit(sandbox, f"8000-{sandbox.sandbox_id}.e2b.localhost").status == 403
        assert state_of(sandbox) == "paused"
        assert (visit(sandbox).status, state_of(sandbox)) == (200, "running")
        sandbox.pause()
        assert (run(sandbox, "echo hi"), state_of(sandbox)) == ("hi", "running")


def test_a_paused_sandbox_goes_when_its_retention_ends(e2b_env, e2b_sandbox):
    e2b_sandbox.pause()
    url, key = f"{e2b_env['E2B_API_URL']}/sandboxes/{e2b_sandbox.sandbox_id}", e2b_env["E2B_API_KEY"]
    assert (
        request(f"{url}/paused-retention", "PUT", {"pausedRetentionSeconds": 1}, x_api_key=key).status == 204
    )
    eventually(lambda: request(url, x_api_key=key).status == 404)


def test_snapshots_and_forks_keep_files_variables_and_size():
    with Sandbox.create(envs={"WORD": "hello"}, cpu_count=1, memory_mb=512) as parent:
        parent.files.write("note", "first")
        earlier = parent.create_snapshot(name="mine")
        parent.files.write("note", "second")
        later = parent.create_snapshot(name="mine")
        copies = [Sandbox.create(earlier.snapshot_id), Sandbox.create("mine"), *parent.fork(count=2)]
        listed = parent.list_snapshots().next_items()
    assert [(each.snapshot_id, each.names) for each in listed] == [
        (later.snapshot_id, ["mine:default"]),
        (earlier.snapshot_id, []),
    ]
    assert [run(each, "echo $WORD $(cat note)") for each in copies] == ["hello first", *["hello second"] * 3]
    assert {(each.get_info().memory_mb, each.kill()) for each in copies} == {(512, True)}
    assert [Sandbox.delete_snapshot(each) for each in ("mine", "mine", earlier.snapshot_id)] == [
        True,
        False,
        True,
    ]


def test_metrics_are_measured(e2b_sandbox):
    run(e2b_sandbox, "head -c 20M /dev/urandom >/dev/shm/big")
    (metric,) = e2b_sandbox.get_metrics()
    assert 20 << 20 <= metric.mem_used < metric.mem_total == 4 << 30


@pytest.mark.parametrize(
    ("options", "policy"),
    [
        ({"allow_internet_access": True}, [None, [], []]),
        ({"network": {"allow_out": ["0.0.0.0/0"]}}, ["allow-all", [], []]),
        ({"allow_internet_access": False}, ["deny-all", [], []]),
        (
            {"network": {"deny_out": ["0.0.0.0/0"], "allow_out": ["*.site.test", "192.0.2.1"]}},
            ["deny-all", ["**.site.test", "192.0.2.1/32"], []],
        ),
        (
            {"network": {"deny_out": ["192.0.2.0/24"], "allow_out": ["192.0.2.0/25"]}},
            [None, ["192.0.2.0/25"], ["192.0.2.128/25"]],
        ),
    ],
)
def test_network_rules_become_crannogs(home, options, policy):
    Sandbox.create(**options)
    network = home.sandboxes()[0].last_seen.network
    assert [network.preset, list(network.allow), list(network.deny)] == policy


def test_an_update_replaces_the_network_rules():
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        Sandbox.create(allow_internet_access=False) as sandbox,
    ):
        port = listener.getsockname()[1]
        sandbox.update_network({"deny_out": ["0.0.0.0/0"], "allow_out": ["site.test", "127.0.0.1"]})
        run(
            sandbox,
            f"printf 'GET / HTTP/1.1\\r\\nHost: site.test:{port}\\r\\n\\r\\n' >/dev/tcp/site.test/{port}",
        )
        listener.settimeout(PATIENCE)
        listener.accept()[0].close()
        sandbox.update_network({"allow_internet_access": False})
        assert run(sandbox, "getent hosts site.test || echo refused") == "refused"


def test_a_ports_host_is_secret_unless_told_otherwise(e2b_sandbox):
    seen = visit(serving(e2b_sandbox))
    assert (seen.status, b"host: localhost:8000" in seen.data) == (200, True)
    assert seen.headers["referrer-policy"] == "same-origin"
    assert visit(e2b_sandbox, e2b_sandbox.get_host(8001)).status == 502
    with Sandbox.create(
        network={"allow_public_traffic": False, "mask_request_host": "app:${PORT}"}
    ) as closed:
        assert visit(serving(closed)).status == 403
        assert visit(closed, f"8000-{closed.sandbox_id}.{e2b_sandbox.sandbox_domain}").status == 403
        assert visit(closed, e2b_traffic_access_token=e2b_sandbox.traffic_access_token).status == 403
        seen = visit(closed, e2b_traffic_access_token=closed.traffic_access_token).data.decode()
        assert "host: app:8000" in seen and closed.traffic_access_token not in seen
    with Sandbox.create(network={"allow_public_traffic": True}) as public:
        assert visit(serving(public), f"8000-{public.sandbox_id}.e2b.localhost").status == 200
        assert visit(public, public.get_host(49983)).status == 400
        public.pause()
        assert (visit(public).status, state_of(public)) == (502, "paused")


@pytest.mark.parametrize(
    ("attempt", "cause"),
    [
        (lambda: e2b.Volume.create("data"), "does not support E2B's POST /volumes"),
        (lambda: Sandbox.create(volume_mounts={"/data": "data"}), "does not support volumes"),
        (lambda: Sandbox.create(network={"egress_proxy": {"address": "a.test:1"}}), "network.egressProxy"),
        (lambda: Sandbox.create(network={"deny_out": ["site.test"]}), "denyOut takes addresses"),
        (lambda: Sandbox.create(network={"allow_out": ["192.0.2.1"] * 501}), "more than 500 rules"),
        (lambda: Sandbox.create(metadata={"a": "b" * 70_000}), "metadata has more than"),
        (lambda: Sandbox.create("nothing"), "There is no profile 'nothing'"),
    ],
)
def test_a_refusal_names_its_cause_and_leaves_nothing(home, attempt, cause):
    with pytest.raises(Exception, match=cause):
        attempt()
    assert not home.sandboxes()


def test_the_address_key_and_tokens_outlast_the_daemon_and_its_sleep_is_unseen(own_home):
    home = own_home(CRANNOG_IDLE_TIMEOUT="0.1s").start()
    variables = variables_of(home)
    sandbox, native = Sandbox.create(**options_of(variables)), home.create()
    eventually(lambda: native.info().status == "paused")
    assert record_of(home, sandbox)["status"] == "running"
    sandbox.files.write("note", "kept")
    home.cli("daemon", "stop")
    home.start()
    assert (state_of(sandbox), sandbox.is_running(), sandbox.files.read("note")) == ("running", True, "kept")
    assert variables_of(home) == variables

    home.cli("e2b", "off")
    later = variables_of(home)
    url = later["E2B_API_URL"]
    assert request(f"{url}/v2/sandboxes", x_api_key=variables["E2B_API_KEY"]).status == 401

    home.cli("daemon", "stop")
    with socket.create_server(("127.0.0.1", int(url.rpartition(":")[2]))):  # Clients would send it the key.
        home.start().sandboxes()
    assert variables_of(home)["E2B_API_KEY"] != later["E2B_API_KEY"]


def test_on_a_server_keys_and_tokens_act_as_their_member_and_die_with_their_rights(server):
    admin = server.new_workspace()
    ann, bob = admin.invite("ann"), admin.invite("bob")
    anns, bobs = options_of(variables_of(ann)), options_of(variables_of(bob))
    assert request(f"{server.url}/v1/me", authorization=f"Bearer {anns['api_key']}").status == 401
    sandbox = serving(Sandbox.create(**anns, metadata={"user": "private"}))
    path = f"/v1/sandboxes/{sandbox.sandbox_id}"
    assert (ann.call("GET", path)["owner"], ann.call("GET", path)["network"]["preset"]) == ("ann", None)
    with pytest.raises(e2b.SandboxException, match=r"policy\.manage"):
        sandbox.update_network({"allow_out": ["beyond.test"]})
    with pytest.raises(e2b.SandboxException, match="belongs to ann"):
        Sandbox.connect(sandbox.sandbox_id, **bobs)
    assert Sandbox.get_info(sandbox.sandbox_id, **bobs).metadata == {}

    ann.cli("share", sandbox.sandbox_id, "bob")
    shared = Sandbox.connect(sandbox.sandbox_id, **bobs)
    server.stop()
    server.start()
    assert (run(shared, "echo hi"), visit(shared).status) == ("hi", 200)
    with pytest.raises(e2b.SandboxException, match="belongs to ann"):
        shared.kill()
    waiting = shared.commands.run("sleep 999", background=True)
    ann.cli("share", sandbox.sandbox_id, "--remove", "bob")
    for attempt in (waiting.wait, lambda: shared.files.read("server.py")):
        with pytest.raises(Exception, match="belongs to ann"):
            attempt()
    assert visit(shared).status == 403

    entries = {(each["member"], each["action"]) for each in admin.call("GET", "/v1/audit")}
    assert {("ann", "create_sandbox"), ("bob", "visit_preview")} <= entries
    admin.call("DELETE", f"/v1/keys/{ann.call('GET', '/v1/me')['key']}")
    for attempt in (sandbox.get_info, lambda: sandbox.files.read("server.py")):
        with pytest.raises(e2b.AuthenticationException):
            attempt()
    assert visit(sandbox).status == 403
    admin.call("DELETE", path)


def test_with_tls_a_ports_host_is_private_by_default():
    with running_server("--behind-proxy", "--preview-domain", "apps.test") as server:
        sandbox = serving(Sandbox.create(**options_of(variables_of(server.admin))))
        assert sandbox.get_host(8000) == f"8000-{sandbox.sandbox_id}.apps.test"
        assert visit(sandbox).status == 403
        assert visit(sandbox, e2b_traffic_access_token=sandbox.traffic_access_token).status == 200
        own_port = {"host": sandbox.get_host(49983), "x_access_token": sandbox._envd_access_token}
        assert request(f"{server.url}/files?path=server.py", **own_port).data.decode() == ECHO_HEADERS


def test_refusals_and_a_way_into_anothers_sandbox_are_audited_once(server):
    admin = server.new_workspace()
    ann, bob = admin.invite("ann"), admin.invite("bob")
    bobs = options_of(variables_of(bob))
    with Sandbox.create(**options_of(variables_of(ann))) as sandbox:
        with pytest.raises(e2b.SandboxException, match="belongs to ann"):
            Sandbox.connect(sandbox.sandbox_id, **bobs)
        ann.cli("share", sandbox.sandbox_id, "bob")
        shared = Sandbox.connect(sandbox.sandbox_id, **bobs)
        ann.cli("share", sandbox.sandbox_id, "--remove", "bob")
        for attempt in (shared.kill, lambda: shared.files.read("note")):
            with pytest.raises(Exception, match="belongs to ann"):
                attempt()
    entries = [each for each in admin.call("GET", "/v1/audit") if each["target"] == sandbox.sandbox_id]
    assert sorted((each["action"], each["outcome"]) for each in entries if each["member"] == "bob") == [
        ("connect_to_sandbox", "forbidden"),
        ("connect_to_sandbox", "ok"),
        ("delete_sandbox", "forbidden"),
        ("download_file", "forbidden"),
    ]


def test_without_the_internet_the_workspaces_allow_rules_open_nothing(server):
    def lookup(sandbox):
        return run(sandbox, "getent hosts site.test >/dev/null && echo allowed || echo refused")

    admin = server.new_workspace()
    admin.cli("policy", "allow", "site.test")
    start = {"name": "start", "command": "getent hosts site.test >/tmp/found; touch /tmp/asked"}
    admin.call("PUT", "/v1/profiles/web", {"services": [start | {"ready": "test -e /tmp/asked"}]})
    with Sandbox.create("web", **options_of(variables_of(admin)), allow_internet_access=False) as sandbox:
        assert (lookup(sandbox), sandbox.files.read("/tmp/found")) == ("refused", "")
        with crannog.Sandbox.get(sandbox.sandbox_id, client=admin.client).fork(1)[0] as fork:
            assert not fork.exec("getent hosts site.test").success
        assert "site.test" in admin.cli("policy", "ls").stdout
        sandbox.update_network({})
        assert lookup(sandbox) == "allowed"


def test_an_update_does_not_pretend_to_close_public_ports(e2b_env):
    with Sandbox.create(network={"allow_public_traffic": True}) as sandbox:
        url = f"{e2b_env['E2B_API_URL']}/sandboxes/{sandbox.sandbox_id}/network"
        reply = request(url, "PUT", {"allowPublicTraffic": False}, x_api_key=e2b_env["E2B_API_KEY"])
        assert (reply.status, b"changing allowPublicTraffic" in reply.data) == (400, True)


def test_a_workspace_keeps_to_its_quota_and_its_own_sandboxes(server):
    admin = server.new_workspace()
    ours, theirs = options_of(variables_of(admin)), options_of(variables_of(server.admin))
    server.admin.cli("workspace", "quota", admin.call("GET", "/v1/me")["workspace"], "--sandboxes", "1")
    with Sandbox.create(**ours) as sandbox:
        path = f"{server.url}/sandboxes/{sandbox.sandbox_id}"
        for step in ("connect", "fork", "pause", "snapshots"):
            assert request(f"{path}/{step}", "POST", x_api_key=theirs["api_key"]).status == 404
        for url, body in ((f"{path}/fork", {}), (f"{server.url}/sandboxes", {"templateID": "base"})):
            assert "quota" in request(url, "POST", body, x_api_key=ours["api_key"]).json()["message"]
