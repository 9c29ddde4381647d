import io
import os
import signal
import threading

import pytest

import crannog
from tests.support import commands_in, eventually, out


def test_output_is_exact_and_streams_stay_apart(sandbox):
    data = os.urandom(3_000_000)
    result = sandbox.exec("tee /dev/stderr; printf end >&2; exit 7", stdin=data)
    assert (result.exit_code, result.success) == (7, False)
    assert result.stdout_bytes == data
    assert result.stderr_bytes == data + b"end"
    assert "\ufffd" in result.stdout


def test_a_list_is_never_read_by_a_shell(sandbox):
    odd = ["$HOME", "a b", "*", "'", "", "é\n", os.fsdecode(b"\xff")]
    assert sandbox.exec(["printf", "%s|", *odd]).stdout_bytes == os.fsencode("|".join(odd) + "|")


def test_a_line_is_read_by_bash(sandbox):
    assert out(sandbox, "[[ a == a ]] && echo {1..3}") == "1 2 3"


def test_directory_and_variables(home):
    sandbox = home.create(env={"A": "sandbox", "B": "sandbox"})
    sandbox.files.mkdir("sub")
    assert out(sandbox, "echo $PWD $A $B $USER $HOME", cwd="sub", env={"B": "command"}) == (
        "/workspace/sub sandbox command user /home/user"
    )


def test_root_is_there_or_refused_by_name(sandbox, offers):
    if offers["users"]:
        assert out(sandbox, "id -u; sudo -u nobody id -u", user="root").split() == ["0", "65534"]
        assert out(sandbox, "sudo -E A=1 sh -c 'echo $(id -u) $A $HOME'") == "0 1 /root"
    else:
        with pytest.raises(crannog.UnsupportedError, match="one user only"):
            sandbox.exec("id", user="root")
        assert out(sandbox, "sudo touch /etc/made && echo done") == "done"


@pytest.mark.parametrize(
    ("command", "options", "error", "words"),
    [
        ("", {}, crannog.InvalidRequestError, "empty"),
        ([], {}, crannog.InvalidRequestError, "empty"),
        ("a\0b", {}, crannog.InvalidRequestError, "NUL"),
        ("x" * 200_000, {}, crannog.TooLargeError, "128 KiB"),
        ("true", {"env": {"A=B": "c"}}, crannog.InvalidRequestError, "A=B"),
        ("true", {"env": {"A": 1}}, crannog.InvalidRequestError, "text"),
        ("true", {"cwd": "/nowhere"}, crannog.PathNotFoundError, "/nowhere"),
        ("true", {"user": "ghost"}, crannog.InvalidRequestError, "ghost"),
        ("true", {"timeout": "soon"}, crannog.InvalidRequestError, "soon"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_input_is_named(sandbox, command, options, error, words):
    with pytest.raises(error, match=words):
        sandbox.exec(command, **options)


def test_exit_codes_and_signals(sandbox):
    sandbox.files.write("plain", "echo no interpreter line", mode=0o755)
    sandbox.files.write("data", "x")
    assert out(sandbox, ["./plain"]) == "no interpreter line"
    assert sandbox.exec(["./data"]).exit_code == 126
    missing = sandbox.exec(["no-such-program"])
    assert (missing.exit_code, missing.stderr) == (127, "crannog: no-such-program: command not found\n")
    killed = sandbox.exec("kill -TERM $$")
    assert (killed.exit_code, killed.signal, killed.reason) == (143, signal.SIGTERM, None)
    assert sandbox.exec("exit 143").signal is None
    assert out(sandbox, "grep -E 'Sig(Ign|Blk)' /proc/self/status | cut -f2 | sort -u") == "0" * 16


def test_exec_returns_while_a_child_holds_its_pipes_and_the_child_lives_on(sandbox):
    script = "(until [ -e go ]; do sleep 0.05; done; seq 100000; touch done) & echo started"
    assert out(sandbox, script) == "started"
    sandbox.files.write("go", "")
    eventually(lambda: sandbox.files.exists("done"))


DETACHING = """
echo before
setsid sleep 1001 >/dev/null 2>&1 &
(env -i nohup sh -c 'ulimit -x 5 2>/dev/null; exec sleep 1002' >/dev/null 2>&1 &)
sudo setsid sleep 1003 &
touch started; sleep 1004
"""


def test_a_timeout_ends_the_whole_tree_and_only_it(sandbox):
    sandbox.exec("setsid sleep 2000 >/dev/null 2>&1 &")
    with pytest.raises(crannog.CommandTimeoutError) as raised:
        sandbox.exec(DETACHING, timeout=2)
    assert raised.value.stdout == "before\n"
    assert raised.value.result.exit_code is None
    eventually(lambda: commands_in(sandbox) == ["sleep 2000"])


def test_a_kill_ends_the_whole_tree(sandbox):
    process = sandbox.spawn(DETACHING)
    eventually(lambda: sum(line.startswith("sleep 100") for line in commands_in(sandbox)) == 4)
    process.kill()
    result = process.wait()
    assert (result.exit_code, result.reason) == (137, "killed")
    eventually(lambda: commands_in(sandbox) == [])


def test_a_kill_catches_a_process_that_keeps_forking_away(sandbox):
    process = sandbox.spawn(
        ["perl", "-e", 'open F, ">started"; fork or (setpgrp, do { fork and exit while 1 }); sleep 999']
    )
    eventually(lambda: sandbox.files.exists("started"))
    process.kill()
    process.wait()
    first, second = out(sandbox, "cat /proc/loadavg; sleep 0.3; cat /proc/loadavg").splitlines()
    assert int(second.split()[-1]) - int(first.split()[-1]) < 10


def test_orphans_leave_no_zombies(sandbox):
    sandbox.exec("for i in $(seq 50); do (true &) ; done")
    eventually(lambda: "Z" not in out(sandbox, ["ps", "-eo", "stat="]))


def test_a_stream_never_splits_a_character(sandbox):
    events = list(
        sandbox.exec_stream(r"printf '\342\202'; sleep 0.2; printf '\254'; printf '\342' >&2; exit 3")
    )
    assert "".join(event.data for event in events if event.type == "stdout") == "€"
    assert "".join(event.data for event in events if event.type == "stderr") == "\ufffd"
    assert b"".join(event.raw for event in events if event.type == "stdout") == "€".encode()
    assert (events[-1].type, events[-1].data) == ("exit", 3)


def test_a_stream_gives_output_before_the_end(sandbox):
    events = sandbox.exec_stream("echo first; until [ -e go ]; do sleep 0.05; done; echo second")
    assert next(events).data == "first\n"
    sandbox.files.write("go", "")
    assert [event.data for event in events] == ["second\n", 0]


def test_a_process_outlives_its_client_and_is_read_from_any_offset(home, sandbox):
    process_id = home.cli(
        "exec", "-d", sandbox.id, "--", "sh", "-c", "seq 300000; read x; echo $x"
    ).stdout.strip()
    process = sandbox.process(process_id)
    process.write("last\n")
    whole = process.wait().stdout_bytes
    assert whole == "".join(f"{number}\n" for number in range(1, 300001)).encode() + b"last\n"
    for offset in (0, 1, 16384, 1_000_003, len(whole) - 1, len(whole), -5):
        assert b"".join(event.raw for event in process.output(offset)) == whole[offset:]
    with pytest.raises(crannog.InvalidRequestError, match="no offset"):
        list(process.output(len(whole) + 1))
    assert process_id in [each.id for each in sandbox.processes()]


def test_waiting_with_a_timeout_leaves_the_process_running(sandbox):
    process = sandbox.spawn("cat")
    with pytest.raises(crannog.CommandTimeoutError):
        process.wait(timeout=0.1)
    process.write(b"abc", close=True)
    assert process.wait().stdout == "abc"
    with pytest.raises(crannog.ConflictError, match="closed"):
        process.write("more")


def test_output_past_the_limit_is_counted_and_a_live_reader_loses_none(home):
    sandbox = home.create(size=crannog.Size(disk="32M"))  # It keeps an eighth of that.
    size = 20_000_000
    process = sandbox.spawn(f"head -c {size} /dev/zero")
    eventually(lambda: process.info().exit_code == 0)
    result = process.wait()
    assert result.truncated
    assert len(result.stdout_bytes) + result.dropped_bytes == size
    first = next(process.output())
    assert (first.type, first.data) == ("dropped", result.dropped_bytes)

    events = sandbox.exec_stream(f"head -c {size * 2} /dev/zero")
    received = len(next(events).raw)
    eventually(lambda: sandbox.processes()[-1].last_seen.output_bytes > 4_000_000)
    assert sandbox.processes()[-1].last_seen.exit_code is None
    assert received + sum(len(event.raw) for event in events) == size * 2


def test_a_result_is_capped_with_a_count(sandbox, monkeypatch):
    monkeypatch.setattr("crannog.sdk.sync.process.MAX_RESULT_BYTES", 1000)
    result = sandbox.exec("head -c 500000 /dev/zero")
    assert (len(result.stdout_bytes), result.dropped_bytes, result.success) == (1000, 499000, True)


def test_input_may_be_a_file_or_go_unread(sandbox):
    assert out(sandbox, "wc -c", stdin=io.BytesIO(bytes(1_000_000))) == "1000000"
    assert out(sandbox, "head -c 2", stdin=b"ab" * 5_000_000) == "ab"
    assert out(sandbox, "cat; echo closed") == "closed"


def test_input_that_fails_is_not_taken_for_whole(sandbox):
    def pieces():
        yield b"half"
        raise RuntimeError("the source broke")

    with pytest.raises(RuntimeError, match="the source broke"):
        sandbox.exec("cat >/dev/null && touch finished", stdin=pieces())
    assert not sandbox.files.exists("finished")


def test_a_terminal_keeps_the_output_of_a_process_that_exits_at_once(sandbox):
    for _ in range(20):
        assert sandbox.spawn("seq 2000", pty=True).wait().stdout.split() == [str(n) for n in range(1, 2001)]


def test_a_terminal_resizes_and_interrupts(sandbox):
    process = sandbox.spawn("stty size; read x; stty size; echo ready; sleep 999", pty=(30, 100))
    eventually(lambda: process.info().output_bytes)
    process.resize(40, 120)
    process.write("\n")
    eventually(lambda: "sleep 999" in commands_in(sandbox))
    process.write("\x03")
    result = process.wait()
    assert result.stdout.split()[:4] == ["30", "100", "40", "120"]
    assert result.exit_code == 130


def test_a_command_cut_off_by_a_delete_raises(sandbox):
    def delete():
        eventually(lambda: sandbox.files.exists("started"))
        sandbox.delete()

    deleter = threading.Thread(target=delete)
    deleter.start()
    with pytest.raises(crannog.CommandInterruptedError, match="deleted") as raised:
        sandbox.exec("echo so far; sleep 0.2; touch started; sleep 999")
    deleter.join()
    assert raised.value.stdout == "so far\n"


def test_input_that_ends_its_reader_was_still_delivered(sandbox):
    process = sandbox.spawn("read line; exit 3")

    def slow_to_end():
        yield b"\n"
        process.wait()

    process.write(slow_to_end())
    assert process.wait().exit_code == 3
