import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import mcp
import pytest

from crannog import (
    CommandError,
    CommandInterruptedError,
    CommandTimeoutError,
    Mcp,
    Mount,
    NotFoundError,
    Secret,
    TooLargeError,
)
from tests.network.site import serving
from tests.support import commands_in, eventually, out

HERE = Path(__file__).parent
KEY = "the-real-key-of-the-shop"
SCRIPTED = ["python", "/opt/servers/scripted.py"]
MOUNTS = [
    Mount(str(HERE), "/opt/servers", True),
    Mount(str(Path(mcp.__file__).parents[1]), "/opt/packages", True),
]


def with_server(home, command=SCRIPTED, allow=(), **definition):
    Mcp.add("s", command=command, **definition, client=home.client)
    return home.create(mcp="s", mounts=MOUNTS, allow=allow)


def copies(sandbox):
    return sum("scripted.py" in line for line in commands_in(sandbox))


def test_an_official_server_runs_inside_under_the_policy_with_its_key_injected(home, pem):
    Secret.set("shop", KEY, hosts="api.test", env="SHOP_KEY", client=home.client)
    with serving(pem) as site:
        sandbox = with_server(
            home,
            ["python", "/opt/servers/shop.py"],
            [f"api.test:{site.port}", f"127.0.0.1:{site.port}"],
            env={"PYTHONPATH": "/opt/packages"},
            secrets="shop",
        )
        add = next(tool for tool in sandbox.mcp.tools() if tool.name == "add")
        assert (add.server, add.description, add.input_schema["required"]) == (
            "s",
            "Adds two numbers.",
            ["a", "b"],
        )
        assert sandbox.mcp.call("s", "fetch", {"url": site.url("/stock")}).text == "/stock"
        assert sandbox.mcp.call("s", "fetch", {"url": site.url("/", "other.test")}).is_error
        assert [each.headers["Authorization"] for each in site.requests] == [f"Bearer {KEY}"]
    assert [each.host for each in sandbox.denials()] == ["other.test"]
    held = sandbox.exec("cat /proc/[0-9]*/environ").stdout
    assert "SHOP_KEY=crannog-placeholder" in held and KEY not in held

    assert [sandbox.mcp.call("s", "count").structured for _ in range(2)] == [{"result": 1}, {"result": 2}]
    failed = sandbox.mcp.call("s", "fail")
    assert failed.is_error and "out of stock" in failed.text
    assert sandbox.mcp.call("s", "ping").text == "answered"

    def repeated(number):
        return sandbox.mcp.call("s", "repeat", {"text": f"é{number}\n" * 50_000, "times": 2}).text

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(repeated, range(8))) == [f"é{number}\n" * 100_000 for number in range(8)]


def test_a_server_stays_up_and_comes_back_after_every_kind_of_stop(own_home):
    home = own_home().start()
    sandbox = with_server(home, env={"WORD": "one"})
    with ThreadPoolExecutor() as pool:
        (pid,) = set(pool.map(lambda _: sandbox.mcp.call("s", "pid").text, range(4)))
    sandbox.pause()
    assert sandbox.mcp.call("s", "pid").text == pid
    with pytest.raises(CommandError, match="exited with 1 before it answered: last words"):
        sandbox.mcp.call("s", "die")
    for stop in (lambda: None, sandbox.hibernate, lambda: (home.kill_daemon(), home.start())):
        stop()
        assert [tool.name for tool in sandbox.mcp.tools("s")] == ["t1", "t2", "t3"]
        eventually(lambda: copies(sandbox) == 1)
    Mcp.add("s", command=SCRIPTED, env={"WORD": "two"}, client=home.client)
    assert sandbox.mcp.call("s", "WORD").text == "two"
    Mcp.delete("s", client=home.client)
    eventually(lambda: not copies(sandbox))
    with pytest.raises(NotFoundError, match="no MCP server 's'"):
        sandbox.mcp.call("s", "pid")


def test_what_a_server_sends_is_bounded_and_it_can_be_used_afterwards(home):
    sandbox = with_server(home, [*SCRIPTED, "endless"])
    pid = sandbox.mcp.call("s", "pid").text
    with pytest.raises(CommandTimeoutError, match=r"within 0\.2 s"):
        sandbox.mcp.call("s", "hang", timeout=0.2)
    eventually(lambda: "notifications/cancelled" in home.cli("logs", sandbox.name).stderr)
    with pytest.raises(TooLargeError, match="16 MiB"):
        sandbox.mcp.call("s", "huge")
    with pytest.raises(CommandError, match="malformed answer"):
        sandbox.mcp.call("s", "nonsense")
    with pytest.raises(TooLargeError, match="1,000 pages"):
        sandbox.mcp.tools()
    assert sandbox.mcp.call("s", "pid").text == pid


def test_a_removed_server_is_told_by_its_input_and_killed_if_it_stays(home):
    stubborn = f"trap '' TERM; {' '.join(SCRIPTED)}; touch /tmp/told; sleep 1000"
    sandbox = with_server(home, ["sh", "-c", stubborn])
    sandbox.mcp.tools()
    Mcp.delete("s", client=home.client)
    eventually(lambda: all(each.last_seen.exit_code is not None for each in sandbox.processes()))
    assert sandbox.files.stat("/tmp/told")


def test_a_call_ends_with_its_sandbox(home):
    sandbox = with_server(home)
    for stop in (sandbox.hibernate, sandbox.delete):
        sandbox.mcp.tools()
        with ThreadPoolExecutor() as pool:
            hanging = pool.submit(sandbox.mcp.call, "s", "hang")
            eventually(lambda: sandbox.exec("rm /tmp/hanging").success)
            stop()
            assert isinstance(hanging.exception(), CommandInterruptedError)


def test_a_server_that_cannot_start_says_why(home):
    with pytest.raises(CommandError, match="absent: command not found"):
        with_server(home, ["absent"]).mcp.tools()
    with pytest.raises(CommandError, match=r"crannog policy allow --sandbox \S+ other\.test"):
        with_server(home, "getent ahostsv4 other.test").mcp.tools()
    with pytest.raises(NotFoundError, match=r"uses \$\{UNSET\}"):
        with_server(home, env={"A": "${UNSET}"}).mcp.tools()


def test_a_variable_as_an_argument_stays_one_piece_of_text(home):
    value = "a 'b' $(touch /tmp/ran) \"c\""
    Secret.set("db", value, readable=True, client=home.client)
    sandbox = with_server(home, [*SCRIPTED, "${DB}", "--url=${DB}", "$HOME"], secrets="db")
    assert json.loads(sandbox.mcp.call("s", "argv").text) == [value, f"--url={value}", "$HOME"]
    assert value not in repr([each.last_seen for each in sandbox.processes()])
    assert not out(sandbox, "ls /tmp")


def test_the_commands(home):
    assert home.cli("mcp", "add", "s", "-e", "WORD=hi", "--", *SCRIPTED, "-e").stdout == "s\n"
    assert "scripted.py -e" in home.cli("mcp", "ls").stdout
    name = home.create(mcp="s", mounts=MOUNTS).name
    assert home.cli("mcp", "tools", name).stdout.split()[3:] == ["s", "t1", "s", "t2", "s", "t3"]
    assert home.cli("mcp", "call", name, "s", "WORD", "-", input='\ufeff{"a": 1}\r\n').stdout == "hi\n"
    assert "Write the arguments like" in home.cli("mcp", "call", name, "s", "WORD", "a=1", check=False).stderr
