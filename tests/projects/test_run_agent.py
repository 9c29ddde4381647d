from crannog.sdk.git_identity import git_identity
from tests.cli.test_terminal import terminal
from tests.projects.support import IDENTITY, sh


def test_the_same_line_returns_to_the_agent_at_work(home, project, points):
    line = ("run", "robot", ".", "--model", "small")
    with terminal(home, *line, cwd=project) as screen:
        screen.type("KEPT=42; rm .env; echo $CRANNOG_MODEL-$KEPT $GIT_COMMITTER_NAME $(id -u)\n")
        screen.expect("small-42 Ada L 1000")
        screen.type("\x1c")
    (sandbox,) = home.sandboxes()
    assert home.cli(*line, "-d", cwd=project).stdout.strip() == sandbox.id
    with terminal(home, *line, cwd=project) as screen:
        screen.expect("small-42")
        screen.type("exit $KEPT\n")
    assert (screen.process.returncode, len(home.sandboxes()), len(points())) == (42, 1, 1)


def test_without_a_terminal_or_a_path(home, project, points):
    line = ("run", "robot", "--name", "mine", "--size", "small")
    assert home.cli(*line, input="ls -A; touch made", cwd=project).stdout == ""
    done = home.cli(*line, "--", "-c", "ls; exit 3", check=False)
    assert (done.returncode, done.stdout, points()) == (3, "made\n", [])
    other = home.cli("run", "claude", "--name", "mine", check=False)
    assert (other.returncode, "named mine already" in other.stderr) == (125, True)


def test_a_command_keeps_its_meaning_beside_an_agent(home, tmp_path):
    (tmp_path / "robot").mkdir()
    (tmp_path / "robot/file").touch()
    assert home.cli("run", "echo", "robot", "--model", "x").stdout == "robot --model x\n"
    assert home.cli("run", "robot", "--", "ls", cwd=tmp_path).stdout == "file\n"
    assert "not found" in home.cli("run", "--", "robot", check=False).stderr.lower()
    assert not home.sandboxes()


def test_a_clone_leaves_the_project_alone(home, project, points, tmp_path):
    (tmp_path / "data").mkdir()
    line = ("run", "robot", "--clone", ".", f"{tmp_path}/data:ro", "--", "-ec")
    home.cli(*line, f"test -d {tmp_path}/data; git rm -qr src; git commit -qm gone", cwd=project)
    assert "goes on with the clone" in home.cli(*line, "test ! -e src", cwd=project).stderr
    assert home.cli("pull", cwd=project).stdout == "crannog/robot-project\n"
    assert (sh(project, "git status --porcelain"), points()) == ("", [])
    assert "needs the PATH" in home.cli("run", "robot", "--clone", check=False).stderr


def test_the_identity_is_only_what_the_caller_has_set(project, tmp_path, monkeypatch):
    for name in IDENTITY:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", "/dev/null")
    sh(project, "git config committer.name 'Zoë $(x)'")
    assert list(git_identity(project).values()) == [
        "Ada L",
        "ada@example.test",
        "Zoë $(x)",
        "ada@example.test",
    ]
    assert git_identity(tmp_path) == {}
    monkeypatch.setenv("PATH", "/nowhere")
    assert git_identity(project) == {}
