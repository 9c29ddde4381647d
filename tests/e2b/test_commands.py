import asyncio
import base64
import contextlib
import http.client
import json
import struct

import e2b
import httpx
import pytest

from crannog.api.e2b.envd.inbox import MAX_LARGE_CALLS
from tests.e2b.conftest import options_of, variables_of
from tests.e2b.envd_support import enveloped, headers_of, rpc, streamed
from tests.support import eventually


@pytest.fixture(scope="module")
def sandbox(e2b_env):
    with e2b.Sandbox.create(envs={"OF_SANDBOX": "yes"}) as sandbox:
        yield sandbox


def pids_in(sandbox):
    return [process.pid for process in sandbox.commands.list()]


def test_a_command_gives_its_streams_and_its_code(sandbox):
    with pytest.raises(e2b.CommandExitException) as raised:
        sandbox.commands.run("echo $OF_SANDBOX $OWN; echo é >&2; exit 3", envs={"OWN": "mine"})
    failure = raised.value
    assert (failure.stdout, failure.stderr, failure.exit_code) == ("yes mine\n", "é\n", 3)
    assert failure.error == "exit status 3"


def test_a_command_starts_in_its_users_home(sandbox):
    sandbox.files.make_dir("project")
    assert sandbox.commands.run("whoami; pwd").stdout == "user\n/home/user\n"
    assert sandbox.commands.run("whoami; pwd", user="root").stdout == "root\n/root\n"
    assert sandbox.commands.run("pwd", cwd="project").stdout == "/home/user/project\n"
    with pytest.raises(e2b.InvalidArgumentException, match="/nowhere does not exist"):
        sandbox.commands.run("pwd", cwd="/nowhere")
    with pytest.raises(e2b.InvalidArgumentException, match="no user 'stranger'"):
        sandbox.commands.run("pwd", user="stranger")


def test_a_login_shell_keeps_the_path_that_the_profile_overwrites(e2b_sandbox):
    files, commands = e2b_sandbox.files, e2b_sandbox.commands
    files.write("/etc/profile", "PATH=/usr/bin:/bin\n")
    files.write(".profile", "PATH=/mine:$PATH\n")
    files.write("theirs.sh", "THEIRS=read\n")
    envs = {"PATH": "/opt/venv/bin:/usr/bin"}
    path = "/mine:/opt/venv/bin:/usr/bin:/usr/bin:/bin"
    shown = commands.run("echo $PATH $BASH_ENV $CRANNOG_PATH; ls /proc/self/fd", envs=envs).stdout
    assert shown.split() == [path, "0", "1", "2", "3"]
    assert commands.run("echo $THEIRS", envs={"BASH_ENV": "/home/user/theirs.sh"}).stdout == "read\n"

    terminal, seen = e2b_sandbox.pty.create(e2b.PtySize(24, 80), envs=envs), []
    e2b_sandbox.pty.send_stdin(terminal.pid, b"echo $PATH; exit\n")
    terminal.wait(on_pty=seen.append)
    assert path.encode() in b"".join(seen)


def test_only_a_few_large_messages_are_held_at_once(sandbox):
    headers = headers_of(sandbox) | {"content-type": "application/json", "content-length": 30 << 20}
    large = {"padding": "x" * (3 << 20)}
    with contextlib.ExitStack() as stack:

        def begin_one():
            unfinished = http.client.HTTPConnection(sandbox.envd_api_url.removeprefix("http://"))
            stack.callback(unfinished.close)
            unfinished.request("POST", "/process.Process/List", bytes(3 << 20), headers)

        for _ in range(MAX_LARGE_CALLS):
            begin_one()
        eventually(lambda: rpc(sandbox, "process.Process/List", large).status_code == 429 or begin_one())
        assert sandbox.commands.run("echo small").stdout == "small\n"
    eventually(lambda: rpc(sandbox, "process.Process/List", large).status_code == 200)


def test_a_command_outlives_its_client_and_can_be_joined_again(sandbox):
    line = "echo before; cat # " + "long " * 300
    handle = sandbox.commands.run(line, background=True, stdin=True, envs={"A": "b"}, cwd="/tmp")
    assert next(iter(handle))[0] == "before\n"
    handle.disconnect()
    [listed] = [process for process in sandbox.commands.list() if process.pid == handle.pid]
    assert (listed.args, listed.envs, listed.cwd) == (["-l", "-c", line], {"A": "b"}, "/tmp")

    again, large = sandbox.commands.connect(handle.pid), "x" * (3 << 20)
    again.send_stdin(large)
    again.close_stdin()
    assert again.wait().stdout == large
    assert handle.pid not in pids_in(sandbox)
    assert sandbox.commands.connect(handle.pid).wait().exit_code == 0


def test_the_deadline_ends_a_command_whose_client_has_left(sandbox):
    with pytest.raises(e2b.TimeoutException):
        sandbox.commands.run("sleep 600", timeout=0.2)
    body = {"process": {"cmd": "sleep", "args": ["600"]}}
    with streamed(sandbox, "process.Process/Start", body, {"connect-timeout-ms": "500"}) as replies:
        next(replies)
    eventually(lambda: not sandbox.commands.list())


def test_a_kill_spares_what_the_command_started(sandbox):
    handle = sandbox.commands.run("sleep 600 & echo $!; wait", background=True)
    child = int(next(iter(handle))[0])
    assert handle.kill()
    assert not handle.kill()
    assert sandbox.commands.run(f"kill {child}").exit_code == 0


def test_a_tag_names_a_command_that_is_fed_by_a_stream_and_kept_alive(sandbox):
    body, about = {"process": {"cmd": "cat"}, "tag": "mine"}, {"process": {"tag": "mine"}}
    with streamed(sandbox, "process.Process/Start", body, {"keepalive-ping-interval": "1"}) as replies:
        assert next(replies)["event"]["start"]["pid"] in pids_in(sandbox)
        assert next(replies) == {"event": {"keepalive": {}}}
        data = {"stdin": base64.b64encode(b"fed").decode()}
        with streamed(
            sandbox, "process.Process/StreamInput", [{"start": about}, {"data": {"input": data}}]
        ) as fed:
            assert list(fed) == [{}, {}]
        events = (reply["event"] for reply in replies if "keepalive" not in reply["event"])
        assert next(events) == {"data": {"stdout": data["stdin"]}}
        assert rpc(sandbox, "process.Process/SendSignal", about | {"signal": "SIGNAL_SIGTERM"}).json() == {}
        ending = next(events)["end"]
    assert (ending["exitCode"], ending["exited"], ending["error"]) == (-1, False, "signal: terminated")


def test_a_terminal_is_resized_through_the_async_client(e2b_env):
    async def use():
        async with await e2b.AsyncSandbox.create() as sandbox:
            terminal = await sandbox.pty.create(e2b.PtySize(rows=24, cols=80), on_data=seen.append)
            await sandbox.pty.resize(terminal.pid, e2b.PtySize(rows=31, cols=107))
            await sandbox.pty.send_stdin(terminal.pid, b"stty size; exit\n")
            await terminal.wait()
            results = await asyncio.gather(*(sandbox.commands.run(f"echo {n}") for n in range(10)))
            assert [int(result.stdout) for result in results] == list(range(10))

    seen = []
    asyncio.run(use())
    assert b"31 107" in b"".join(seen)


def test_a_killed_sandbox_ends_its_commands_and_is_not_running(e2b_sandbox):
    handle = e2b_sandbox.commands.run("sleep 600", background=True)
    assert e2b_sandbox.is_running()
    e2b_sandbox.kill()
    with pytest.raises(e2b.SandboxException, match="was killed"):
        handle.wait()
    assert not e2b_sandbox.is_running()


def test_the_sandbox_tells_its_variables_and_usage(sandbox):
    def get(path):
        return httpx.get(sandbox.envd_api_url + path, headers=headers_of(sandbox)).json()

    assert get("/envs")["OF_SANDBOX"] == "yes"
    metrics = get("/metrics")
    assert 0 < metrics["mem_used"] < metrics["mem_total"]


@pytest.mark.parametrize(
    ("body", "media_type", "code", "cause"),
    [
        (enveloped({"process": {"cmd": ""}}), "json", "invalid_argument", "is empty"),
        (enveloped({"process": {"cmd": 1}}), "json", "invalid_argument", "malformed"),
        (enveloped({"process": {"cmd": "true"}})[:-1], "json", "invalid_argument", "one whole message"),
        (struct.pack(">BI", 0, 1 << 31), "json", "invalid_argument", "larger than 32 MiB"),
        (enveloped({}), "proto", "unimplemented", "connect+json"),
    ],
    ids=["empty", "mistyped", "cut", "huge", "protobuf"],
)
def test_a_bad_call_is_refused_with_its_cause(sandbox, body, media_type, code, cause):
    headers = headers_of(sandbox) | {"content-type": f"application/connect+{media_type}"}
    reply = httpx.post(f"{sandbox.envd_api_url}/process.Process/Start", content=body, headers=headers)
    error = json.loads(reply.content[5:])["error"]
    assert error["code"] == code
    assert cause in error["message"]


def test_a_token_opens_only_its_own_sandbox(sandbox, e2b_sandbox):
    reply = rpc(sandbox, "process.Process/List", {}, {"e2b-sandbox-id": e2b_sandbox.sandbox_id})
    assert (reply.status_code, reply.json()["code"]) == (401, "unauthenticated")


def test_a_server_audits_calls_and_ends_them_with_their_key(server):
    member = server.admin.invite("envd")
    sandbox = e2b.Sandbox.create(**options_of(variables_of(member)))
    sandbox.files.write("noted.txt", "content")
    url = sandbox.download_url("noted.txt")
    handle = sandbox.commands.run("sleep 600", background=True, envs={"TOKEN": "unquoted"})
    log = json.dumps(server.admin.call("GET", "/v1/audit"))
    assert "path=noted.txt" in log
    assert "sleep 600" in log
    assert "unquoted" not in log

    assert httpx.get(url).text == "content"
    [key] = member.call("GET", "/v1/keys")
    server.admin.call("DELETE", f"/v1/keys/{key['id']}")
    with pytest.raises(e2b.AuthenticationException):
        handle.wait()
    assert httpx.get(url).status_code == 401
