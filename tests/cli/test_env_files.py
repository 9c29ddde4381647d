import json
import os
import pty
import subprocess

import pytest

from crannog import Agent, AgentSpec
from tests.support import CRANNOG, out


@pytest.fixture
def write(tmp_path):
    (tmp_path / "app").mkdir()

    def write(text, agent="shell"):
        (tmp_path / "app/.sbxenv.yaml").write_text(f'schemaVersion: "1"\nagent: {agent}\n{text}')
        return tmp_path / "app"

    return write


@pytest.fixture
def env(home, tmp_path):
    """Runs `crannog env` in the project, for a user with no file of their own."""
    return lambda *words, **options: home.cli(
        "env", *words, cwd=tmp_path / "app", env=home.env | {"HOME": str(tmp_path)}, **options
    )


def answered(env, answer, *words):
    master, slave = pty.openpty()
    with open(master, "wb", buffering=0) as keyboard, open(slave) as terminal:
        keyboard.write(f"{answer}\n".encode())
        return env(*words, stdin=terminal, check=False)


WHOLE = """\
name: shop
workspace: web
args:
  who: {default: world}
env:
  WHO: ${{ env.args.who }}
secrets:
  github: {value: hunter2}
ports:
  - sandbox: 8000
setup:
  - echo setup $WHO >> log
ttl: 1h
onTimeout: delete
entrypoint: [sh, -c]
cmd: [echo $WHO; exit 7]
lifecycle:
  initialize:
    - command: mkdir -p web; echo $SBX_LIFECYCLE_PHASE $SBX_SANDBOX_NAME $WHO | tee -a web/log
  postCreate:
    - {command: echo $SBX_LIFECYCLE_PHASE >> log, workdir: web}
  preRemove:
    - command: echo $SBX_LIFECYCLE_PHASE >> $SBX_WORKSPACE/log; exit 1
"""


def test_a_whole_life(home, write, env):
    app = write(WHOLE)
    refused = env("create", check=False)
    assert (refused.returncode, refused.stdout, "--auto-approve" in refused.stderr) == (1, "", True)
    assert (os.listdir(app), home.sandboxes()) == ([".sbxenv.yaml"], [])

    created = env("create", "-y")
    (sandbox,) = home.sandboxes()
    seen = sandbox.last_seen
    assert created.stdout == f"{sandbox.id}\n"
    assert (seen.name, seen.on_timeout, [each.port for each in seen.ports]) == ("shop", "delete", [8000])
    records = "".join(path.read_text() for path in home.path.glob("envfiles/*"))
    assert "hunter2" not in refused.stderr + created.stderr + records

    ran = env("run", "-y", "--env-arg", "who=you", check=False)
    assert (ran.returncode, ran.stdout) == (7, "you\n")
    assert env("exec", "-e", "A=b", "sh", "-c", "echo $WHO $A $PWD").stdout == "world b /workspace\n"
    assert "preRemove command exited with 1" in env("rm", "--force").stderr
    assert home.sandboxes() == []
    log = ["initialize shop", "setup world", "postCreate", "initialize shop", "preRemove"]
    assert (app / "web/log").read_text().splitlines() == log


def test_an_answer_on_a_terminal_is_remembered_until_the_plan_changes(home, write, env):
    write("workspace: .")
    assert (answered(env, "n", "create").returncode, home.sandboxes()) == (1, [])
    assert answered(env, "y", "create").returncode == 0
    assert env("run", input="ls -A").stdout == ".sbxenv.yaml\n"
    (sandbox,) = home.sandboxes()
    out(
        sandbox,
        r"printf '\nlifecycle: {initialize: &a [{command: touch out}], preRemove: *a}' >> .sbxenv.yaml",
    )
    assert env("run", check=False).returncode == 125
    assert "preRemove is skipped" in env("rm", "--force").stderr
    assert (os.listdir(write("")), home.sandboxes()) == ([".sbxenv.yaml"], [])


def test_a_name_gives_no_hold_on_another_sandbox(home, write, env):
    mine = home.create(name="mine")
    write("name: mine\nsetup: touch taken")
    for words in (("run", "-y"), ("exec", "touch", "taken"), ("rm", "--force")):
        assert "which was not made from" in env(*words, check=False).stderr
    assert mine.files.list() == []


def test_an_interrupted_setup_is_never_taken_for_a_finished_one(home, write, env):
    app = write("setup: echo begun; sleep 999")
    argv = [*CRANNOG, "env", "create", app]
    with subprocess.Popen(argv, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, env=home.env) as cli:
        assert b"begun\n" in iter(cli.stderr.readline, b"")
        cli.kill()
    for words in (("create",), ("exec", "true")):
        assert "was interrupted" in env(*words, check=False).stderr
    env("rm", "--force")
    assert home.sandboxes() == []


def test_the_file_cannot_steer_the_terminal_or_forge_a_line(write, env):
    write(r"""
env: {A: "\e[2J\u202e"}
setup: printf '\033[2J'
lifecycle: {initialize: [{command: "one\r\n  name  two"}]}""")
    shown = env("plan").stdout.splitlines()
    assert shown[-2].startswith("!") and shown[-2].endswith(r"| one\r")
    assert shown[-1].startswith("!") and shown[-1].endswith("|   name  two")
    assert json.loads(env("plan", "--json").stdout)["needs_approval"] is True
    told = env("create", "--skip-host-commands").stderr
    assert r"A=\x1b[2J\u202e" in told and told.endswith(r"\x1b[2J") and "\x1b" not in told


def test_an_agent_needs_approval_and_a_key_and_may_work_on_a_clone(home, write, env, tmp_path):
    Agent.add("claude", AgentSpec(terminal=("cat",), keys=("anthropic",)), client=home.client)
    try:
        write("", agent="claude")
        assert json.loads(env("plan", "--json").stdout)["needs_approval"]
        assert "has no key" in env("run", "-y", check=False).stderr
        env("rm", "-f")
        write("workspace: {path: ., clone: true}\nsecrets: {anthropic: {value: a-real-key}}", agent="claude")
        subprocess.run(["git", "init", "-q", tmp_path / "app"], check=True)
        assert "agent: claude" in env("run", "-y", "--", ".sbxenv.yaml").stdout
        assert not home.sandboxes()[0].last_seen.mounts
    finally:
        Agent.delete("claude", client=home.client)
