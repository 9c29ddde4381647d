"""Starting, watching and stopping a server."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

import crannog
from crannog import Sandbox, Secret, Workspace
from crannog.model.scopes import SCOPES
from tests.rigs.ordinary_user import ordinary_user
from tests.support import CRANNOG, PATIENCE, eventually, out


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--listen", "0.0.0.0:0"], "--behind-proxy"),
        (["--listen", "nonsense"], "HOST:PORT"),
        (["--tls-cert", __file__], "TLS certificate"),
        (["--allow-private", "db.test"], "address or a range"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_it_does_not_start_unsafely(tmp_path, options, words):
    argv = [*CRANNOG, "serve", "--listen", "127.0.0.1:0", "--state", tmp_path, *options]
    done = subprocess.run(argv, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode and words in done.stderr and "Traceback" not in done.stderr
    assert not (tmp_path / "admin.key").exists()


@pytest.mark.slow
def test_it_refuses_a_host_without_cgroups():
    with ordinary_user(subordinate_ids=False) as run:
        argv = [
            sys.executable,
            "-m",
            "crannog",
            "serve",
            "--listen",
            "127.0.0.1:0",
            "--state",
            run.home / "state",
        ]
        done = run(argv, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode and "cannot serve tenants" in done.stderr


def test_a_restart_finishes_calls_and_keeps_sandboxes_and_ctrl_c_leaves_nothing(own_server):
    server = own_server("--log-level", "info")
    key_file = server.state.path / "admin.key"
    assert key_file.stat().st_mode & 0o777 == 0o600
    admin, first_key = server.admin, server.admin.key
    running = admin.create().spawn("cat")
    slow = admin.create()
    next(slow.spawn("trap 'sleep 1; exit' TERM; echo up; sleep 999 & wait").output())
    with ThreadPoolExecutor() as threads:
        hibernation = threads.submit(admin.request, "POST", f"/v1/sandboxes/{slow.id}/hibernate")
        eventually(lambda: slow.info().kept == "disk")
        server.stop()
        assert hibernation.result().status == 200
    server.start("--new-admin-key")
    running.write("kept", close=True)
    assert (running.wait().stdout, server.admin.key != first_key) == ("kept", True)
    server.stop(signal.SIGINT)
    eventually(lambda: not server.state.processes() and not server.state.cgroups())
    lines = [json.loads(line) for line in server.log().splitlines()]
    assert any(line["message"] == "hibernate_sandbox" and line["member"] == "admin" for line in lines)
    assert first_key not in server.log()


def test_what_a_dead_client_held_is_deleted_and_a_living_ones_is_not(own_server):
    server = own_server(CRANNOG_ABANDON_AFTER="1s")
    script = "import crannog, os\nwith crannog.Sandbox.create(name='dropped'): os._exit(0)"
    signed_in = {"CRANNOG_URL": server.url, "CRANNOG_API_KEY": server.admin.key}
    with server.admin.create() as held:
        subprocess.run([sys.executable, "-c", script], env=server.client_env | signed_in, check=True)
        eventually(lambda: server.admin.call("GET", "/v1/sandboxes/dropped")["status"] == "destroyed")
        assert out(held, "echo here") == "here"


def test_the_audit_log_says_who_did_what(admin):
    ada, bob = admin.invite("ada"), admin.invite("bob")
    sandbox = ada.create(name="web", env={"A": "hidden-value"})
    sandbox.exec(["echo", "a b", "\x1b[2J"], env={"B": "hidden-value"})
    Secret.set("pw", "hidden-value", readable=True, sandbox="web", client=ada.client)
    assert bob.request("GET", "/v1/sandboxes/web/files?path=x").status == 403
    assert admin.request("GET", "/v1/sandboxes/web/files?path=/etc/hosts").status == 200
    assert ada.request("GET", "/v1/sandboxes/web/files?path=absent").status == 404
    sandbox.delete()
    entries = json.loads(admin.cli("audit", "--sandbox", sandbox.id, "--json").stdout)
    assert [(each["member"], each["action"], each["outcome"], each["detail"]) for each in entries] == [
        ("ada", "create_sandbox", "ok", "name=web"),
        ("ada", "exec_command", "ok", entries[1]["detail"]),
        ("admin", "read_file", "ok", "owner=ada path=/etc/hosts"),
        ("ada", "read_file", "path_not_found", "path=absent"),
        ("ada", "delete_sandbox", "ok", ""),
    ]
    for mistyped in (f"/v1/keys/{bob.key}", "/v1/secrets/NAME=hidden-value"):
        admin.request("DELETE", mistyped)
    table = admin.cli("audit").stdout
    assert re.search(r"bob +read_file +web +forbidden", table) and re.search(r"ada +set_secret +pw", table)
    assert "a b" in entries[1]["detail"] and "hidden-value" not in table and "\x1b" not in table
    assert bob.key[-24:] not in table
    workspace = Workspace(admin.client)
    newest = workspace.audit(limit=2)
    assert workspace.audit(limit=1, before=newest[0].id) == newest[1:]


def test_events_follow_one_workspace_and_can_be_resumed(server, admin):
    stream = admin.request("GET", "/v1/events", preload_content=False)
    server.admin.create().delete()
    sandbox = admin.create(name="web")
    sandbox.pause()
    sandbox.exec("true")
    sandbox.delete()
    lines = (json.loads(line) for chunk in stream.read_chunked() for line in chunk.splitlines())
    events = [next(lines) for _ in range(5)]
    stream.close()
    assert [(each["name"], each["event"]) for each in events] == [
        ("web", event) for event in ("create", "start", "pause", "thaw", "destroy")
    ]
    assert next(Workspace(admin.client).events(after=events[1]["id"])).kept == "memory"
    with pytest.raises(crannog.ConflictError, match="no longer kept"):
        next(Workspace(admin.client).events(after=1))


def test_metrics(server, admin):
    name = admin.create().last_seen.workspace
    families = text_string_to_metric_families(server.admin.request("GET", "/metrics").data.decode())
    samples = {
        (each.name, *each.labels.values()): each.value for family in families for each in family.samples
    }
    assert samples["crannog_sandboxes", "running", name] == 1
    assert samples["crannog_requests_total", "create_sandbox", "201"] >= 1


def test_a_list_comes_in_pages_that_skip_nothing(admin):
    made = [admin.create().id for _ in range(5)]
    first = admin.request("GET", "/v1/sandboxes?status=running&limit=2")
    Sandbox.get(made[0], client=admin.client).delete()
    second = admin.request("GET", re.match(r"<(.*)>; rel=.next", first.headers["Link"])[1])
    third = admin.request("GET", re.match(r"<(.*)>", second.headers["Link"])[1])
    assert [each["id"] for page in (first, second, third) for each in page.json()] == made
    assert "Link" not in third.headers


@pytest.mark.parametrize(
    "start",
    [b"GET /healthz HTTP/1.1\r\n", b"POST /v1/join HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n"],
    ids=["head", "trailers"],
)
def test_endless_headers_are_cut_off(server, start):
    with socket.create_connection(("127.0.0.1", int(server.url.rpartition(":")[2])), PATIENCE) as client:
        client.sendall(start + b"A: ")
        with pytest.raises(ConnectionError):
            for _ in range(1000):
                client.sendall(b"a" * 65536)


def test_the_local_daemon_has_no_members(own_home):
    assert "--cloud" in own_home().cli("member", "ls", check=False).stderr


def test_the_manual_has_the_table_of_scopes():
    manual = Path(os.path.dirname(__file__), "../../docs/server.md").read_text()
    for scope, (role, allows) in SCOPES.items():
        assert f"| `{scope}` | {role or 'runs the server'} | {allows} |" in manual


def test_an_environment_file_works_on_a_server(admin, tmp_path):
    lines = ['schemaVersion: "1"', "agent: shell", "name: shop", "ports: [{sandbox: 8000, host: 3000}]"]
    lines += ["setup: [echo made >file]", "secrets: {pw: {value: hunter2, readable: true}}"]
    (tmp_path / "sbxenv.yaml").write_text("\n".join(lines))
    ada = admin.invite("ada")
    told = ada.cli("env", "create", tmp_path, "-y").stderr
    assert ".preview.localhost" in told and "crannog --cloud ports shop --publish 3000:8000" in told
    assert (
        ada.cli("env", "exec", tmp_path, "--", "sh", "-c", "cat file; echo $PW").stdout == "made\nhunter2\n"
    )
    ada.cli("env", "rm", tmp_path, "-f")
    assert Sandbox.list(status="running", client=ada.client) == []


def test_requests_cannot_be_queued_without_end(server):
    answers = b""
    address = ("127.0.0.1", int(server.url.rpartition(":")[2]))
    with socket.create_connection(address, PATIENCE) as client, contextlib.suppress(ConnectionError):
        client.sendall(b"GET /healthz HTTP/1.1\r\n\r\n" * 1000)
        while piece := client.recv(65536):
            answers += piece
    assert answers.count(b"200 OK") < 1000
