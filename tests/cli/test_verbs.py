import json
import os
import signal
import subprocess

import pytest

from crannog import Sandbox
from tests.support import CRANNOG, commands_in, eventually


def names(home, *filters):
    listed = json.loads(home.cli("ls", "--json", *filters).stdout)
    return [item["name"] for item in listed if item["status"] != "destroyed"]


def test_run_passes_streams_and_the_exit_code_and_leaves_nothing(home):
    data = os.urandom(1_000_000)
    done = home.cli(
        "run", "--", "sh", "-c", "cat; echo warning >&2; exit 3", input=data, text=False, check=False
    )
    assert (done.stdout == data, done.stderr, done.returncode) == (True, b"warning\n", 3)
    assert names(home) == []


def test_run_keeps_a_named_sandbox_and_returns_to_it(home):
    home.cli("run", "--name", "kept", "--", "touch", "mark")
    assert home.cli("run", "--name", "kept", "ls", "-1").stdout == "mark\n"
    assert home.cli("run", "--name", "kept", "--size", "xl", "--", "true", check=False).returncode == 125


def test_run_shares_only_what_is_named(home, tmp_path):
    (tmp_path / "here").touch()
    assert home.cli("run", "--", "ls", cwd=tmp_path).stdout == ""
    assert home.cli("run", ".", "--", "ls", cwd=tmp_path).stdout == "here\n"
    assert home.cli("run", ".:ro", "--", "touch", "x", cwd=tmp_path, check=False).returncode == 1
    home.cli("run", "shell", ".", input="echo made > file; touch /tmp/kept", cwd=tmp_path)
    assert home.cli("run", "shell", ".", "--", "-c", "ls /tmp", cwd=tmp_path).stdout == "kept\n"
    assert (tmp_path / "file").read_text() == "made\n"


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["run"], 125, "Say what to run"),
        (["run", "--memory", "lots", "--", "true"], 125, "'lots' is not an amount"),
        (["run", "-e", "UNSET_HERE", "--", "true"], 125, "UNSET_HERE"),
        (["run", "--timeout", "0.2", "--", "sleep", "99"], 124, "timeout"),
        (["run", "--", "no-such-program"], 127, "not found"),
        (["exec", "ghost", "--", "true"], 125, "no sandbox 'ghost'"),
        (["rm", "ghost"], 1, "no sandbox 'ghost'"),
        (["rm"], 2, "names"),
        (["cp", "a", "b"], 2, "SANDBOX:PATH"),
        (["create", "--label", "bare"], 2, "KEY=VALUE"),
    ],
    ids=str,
)
def test_failures_are_named(home, arguments, code, words):
    done = home.cli(*arguments, check=False)
    assert (done.returncode, done.stdout) == (code, "")
    assert words in done.stderr
    assert "Traceback" not in done.stderr


def test_create_list_inspect_and_remove_by_filter(home):
    first = home.cli(
        "create", "--name", "a", "--label", "team=red", "--size", "micro", "--disk", "1 GB"
    ).stdout.strip()
    home.cli("create", "--name", "b")
    details = json.loads(home.cli("inspect", "a").stdout)
    assert (details["id"], details["size"]["cpus"], details["size"]["disk"]) == (first, 1, 1 << 30)
    assert [line.split()[:2] for line in home.cli("ls", "--status", "running").stdout.splitlines()[1:]] == [
        ["a", "running"],
        ["b", "running"],
    ]
    assert names(home, "--label", "team=red", "--status", "running", "--profile", "default") == ["a"]
    assert "--force" in home.cli("rm", "--label", "team=red", check=False).stderr
    home.cli("rm", "--label", "team=red", "--force")
    assert names(home) == ["b"]
    assert first in home.cli("ls", "-q").stdout
    home.cli("rm", first)


def test_exec_reads_input_only_when_asked(home, sandbox):
    assert home.cli("exec", sandbox.id, "--", "cat", input="x").stdout == ""
    assert home.cli("exec", "-i", sandbox.id, "cat", "-", input="x").stdout == "x"
    assert (
        home.cli("exec", sandbox.id, "-w", "/tmp", "-e", "A=b=c", "--", "sh", "-c", "echo $PWD $A").stdout
        == "/tmp b=c\n"
    )
    assert (
        home.cli("exec", "-it", sandbox.id, "--", "sh", "-c", "tty; wc -c", input="abc").stdout.count(
            "/dev/pts/"
        )
        == 1
    )


def test_an_interrupt_reaches_the_command(home, sandbox):
    script = "trap 'echo caught; exit 5' INT; echo ready; while :; do sleep 0.05; done"
    with subprocess.Popen(
        [*CRANNOG, "exec", sandbox.id, "--", "bash", "-c", script], stdout=subprocess.PIPE, env=home.env
    ) as cli:
        assert cli.stdout.readline() == b"ready\n"
        cli.send_signal(signal.SIGINT)
        assert (cli.stdout.read(), cli.wait()) == (b"caught\n", 5)


def test_a_closed_pipe_ends_the_command(home, sandbox):
    with subprocess.Popen(
        [*CRANNOG, "exec", sandbox.id, "--", "yes"], stdout=subprocess.PIPE, env=home.env
    ) as cli:
        cli.stdout.readline()
        cli.stdout.close()
        assert cli.wait() == 141
    eventually(lambda: commands_in(sandbox) == [])


def test_output_to_a_non_blocking_pipe_is_whole(home, sandbox):
    reading, writing = os.pipe2(os.O_NONBLOCK)
    os.set_blocking(reading, True)
    argv = [*CRANNOG, "exec", sandbox.id, "--", "head", "-c", "5000000", "/dev/zero"]
    with subprocess.Popen(argv, stdout=writing, env=home.env) as cli, open(reading, "rb") as output:
        os.close(writing)
        assert (len(output.read()), cli.wait()) == (5_000_000, 0)


def test_logs_has_the_output_of_a_detached_run(home):
    sandbox = home.cli("run", "-d", "--", "sh", "-c", "echo one; echo two >&2").stdout.strip()
    done = home.cli("logs", "-f", sandbox)
    assert (done.stdout, done.stderr) == ("one\n", "two\n")
    assert Sandbox.get(sandbox, client=home.client).info().status == "running"


def test_cp_follows_the_rules_of_cp(home, tmp_path):
    sandbox = home.create(name="box")
    (tmp_path / "src").mkdir()
    (tmp_path / "src/file").write_text("x")
    for source, target in (
        ("src", "box:"),
        ("src", "box:renamed"),
        ("src/.", "box:/workspace"),
        ("box:src", "out"),
        ("box:renamed", "out"),
    ):
        home.cli("cp", source, target, cwd=tmp_path)
    assert sandbox.files.glob("**/file") == [
        "/workspace/file",
        "/workspace/renamed/file",
        "/workspace/src/file",
    ]
    assert (tmp_path / "out/file").read_text() == (tmp_path / "out/renamed/file").read_text() == "x"


def test_completion_offers_verbs_and_names(home):
    home.create(name="webshop")
    assert "_CRANNOG_COMPLETE" in home.cli("completion", "zsh").stdout

    def complete(line):
        words = {"_CRANNOG_COMPLETE": "bash_complete", "COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
        return home.cli(env=home.env | words).stdout.split()

    assert complete("crannog att") == ["plain,attach"]
    assert complete("crannog exec we") == ["plain,webshop"]


def test_diagnose_says_how_each_limit_is_held(home):
    checks = {check["name"]: check for check in json.loads(home.cli("diagnose", "--json").stdout)}
    assert {"kernel", "users", "cpu limit", "memory limit", "pids limit", "disk limit", "sandbox"} <= set(
        checks
    )
    assert all(check["fix"] for check in checks.values() if check["status"] != "ok")
    assert names(home) == []
