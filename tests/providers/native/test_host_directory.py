import os
import stat
import subprocess

import pytest

import crannog
from tests.support import eventually, out


def git(directory, *arguments):
    identity = [
        "-c",
        "user.name=Test",
        "-c",
        "user.email=test@example.test",
        "-c",
        "protocol.file.allow=always",
    ]
    return subprocess.check_output(["git", "-C", directory, *identity, *arguments], text=True).strip()


@pytest.fixture
def project(tmp_path):
    project = tmp_path / "project"
    project.mkdir()
    git(project, "init", "-q")
    git(project, "commit", "-q", "--allow-empty", "-m", "first")
    return project


def test_what_the_user_writes_belongs_to_the_caller(home, project):
    (project / "mine").write_text("from the host")
    sandbox = home.create(mounts=project)
    assert out(sandbox, "stat -c %U mine; cat mine; mkdir d; echo x > d/new").split("\n") == [
        "user",
        "from the host",
    ]
    sandbox.files.write("written", "x")
    for name in ("d", "d/new", "written"):
        assert ((project / name).stat().st_uid, (project / name).stat().st_gid) == (os.getuid(), os.getgid())
    sandbox.delete()
    assert (project / "d/new").exists()


def test_read_only_holds_for_root_too(home, project, tmp_path):
    (tmp_path / "data").mkdir()
    sandbox = home.create(mounts=[f"{project}:ro", f"{tmp_path}/data:/data"])
    assert "Read-only" in sandbox.exec("sudo touch new").stderr
    assert sandbox.exec("touch /data/new").success
    assert sandbox.exec(f"ls {tmp_path}").exit_code == 2


def test_git_works_but_its_hooks_and_config_cannot_be_changed(home, project):
    git(project, "init", "-q", "libs/inner")
    git(project, "config", "core.hooksPath", "tools/hooks")
    before = (project / ".git/config").read_text()
    sandbox = home.create(mounts=project)
    attempts = [
        "echo x > {0}/hooks/pre-commit",
        "echo x >> {0}/config",
        "echo x > {0}/new && mv {0}/new {0}/config",
        "rm {0}/config",
        "mv {0}/hooks {0}/old",
        "mv {0} aside",
        "ln {0}/config alias",
        "echo /tmp > {0}/commondir",
    ]
    commands = [attempt.format(path) for attempt in attempts for path in (".git", "libs/inner/.git")]
    for command in (*commands, "mv libs aside", "echo x > tools/hooks/pre-commit", "mv tools aside"):
        assert not sandbox.exec(command).success, command
        assert not sandbox.exec(["sudo", "sh", "-c", command]).success, command
    out(
        sandbox,
        "echo x > file && git add file && git -c user.name=A -c user.email=a@example.test commit -qm second",
    )
    assert git(project, "log", "-1", "--format=%s") == "second"
    sandbox.delete()
    assert (project / ".git/config").read_text() == before
    assert not (project / ".git/commondir").exists()


@pytest.mark.parametrize(
    "disguise",
    [
        "touch HEAD commondir config",
        "mv .git/HEAD .git/H",
        "touch .git/gitdir",
        "truncate -s 5G config",
        "chmod 0 libs",
    ],
)
def test_one_sandbox_cannot_hide_a_repository_from_the_next(home, project, disguise):
    git(project, "init", "-q", "libs/inner")
    with home.create(mounts=project) as first:
        out(first, disguise)
    second = home.create(mounts=project)
    second.exec("chmod 755 libs")
    for path in (".git/config", ".git/hooks/new", ".git/commondir", "libs/inner/.git/config"):
        assert not second.exec(f"echo x >> {path}").success
    (project / "libs").chmod(0o755)


def test_a_repository_planted_beside_the_real_one_is_disarmed(home, project):
    with home.create(mounts=project) as sandbox:
        out(sandbox, "cp -r .git/{objects,refs,config} . && cp .git/HEAD . && rm .git/HEAD")
    assert subprocess.run(["git", "-C", project, "config", "--local", "-l"], capture_output=True).returncode


def test_what_included_settings_submodules_and_worktrees_name_is_guarded(home, project, tmp_path):
    git(tmp_path, "clone", "-q", project, "library")
    git(project, "submodule", "-q", "add", tmp_path / "library", "sub")
    git(project, "worktree", "add", "-q", "tree")
    git(project, "config", "include.path", "../shared.conf")
    (project / "shared.conf").write_text("[core]\nhooksPath = githooks\n")
    sandbox = home.create(mounts=project)
    paths = "shared.conf githooks/x sub/.git .git/modules/sub/config tree/.git .git/worktrees/tree/commondir"
    assert [path for path in paths.split() if sandbox.exec(f"echo x >> {path}").success] == []
    assert sandbox.exec("git -C sub status && git status").success


def test_a_set_id_file_of_the_host_cannot_be_rewritten(home, project):
    (project / "tool").touch()
    (project / "tool").chmod(0o4755)
    assert "Read-only" in home.create(mounts=project).exec("echo x > tool").stderr


def test_the_guard_returns_after_the_host_changes_its_config(home, project):
    sandbox = home.create(mounts=project)
    git(project, "config", "user.name", "Changed")
    eventually(lambda: not sandbox.exec("test -w .git/config").success)
    assert out(sandbox, "git config user.name") == "Changed"


def test_no_set_id_bit_reaches_the_host(home, project):
    sandbox = home.create(mounts=project)
    script = """
import contextlib, os
for name in "abc":
    open(name, "w").close()
os.mkdir("d")
os.chmod("a", 0o4755), os.fchmod(os.open("b", os.O_RDONLY), 0o2755), os.chmod("d", 0o2775)
os.symlink("/workspace/c", "/tmp/link"), os.chmod("/tmp/link", 0o6755)
for make in (lambda: os.open("e", os.O_CREAT, 0o4755), lambda: os.mknod("f", 0o104755)):
    with contextlib.suppress(PermissionError):
        make()
"""
    out(sandbox, ["python", "-c", script])
    assert (
        out(sandbox, "touch /tmp/own && chmod 4755 /tmp/own && cp -p /tmp/own g && stat -c %a /tmp/own")
        == "4755"
    )
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in project.glob("?")}
    assert modes == {"a": 0o755, "b": 0o755, "c": 0o755, "d": 0o775, "g": 0o755}


def test_a_supervised_chmod_gives_no_more_rights_than_a_plain_one(home, project, offers):
    sandbox = home.create(mounts=project)
    assert sandbox.exec("chmod 4755 /etc/passwd").success != offers["users"]
    assert not sandbox.exec("sudo chmod 4755 /usr/bin/env").success
    assert not sandbox.exec("sudo chmod 4777 /proc/1/fd/3").success


def test_a_link_in_the_directory_leads_into_the_sandbox(home, project, tmp_path):
    (tmp_path / "secret").write_text("x")
    (project / "absolute").symlink_to(tmp_path / "secret")
    (project / "relative").symlink_to("../secret")
    sandbox = home.create(mounts=project)
    for name in ("absolute", "relative"):
        with pytest.raises(crannog.PathNotFoundError):
            sandbox.files.read_text(name)


def test_directories_that_would_be_a_way_out_are_refused(home, tmp_path):
    (tmp_path / "link").symlink_to(home.path.parent)
    for source in (home.path, home.path.parent, home.path / "sandboxes", tmp_path / "link", "/"):
        with pytest.raises(crannog.InvalidRequestError, match="own state"):
            home.create(mounts=f"{source}:ro")
    for mounts in (
        "/proc",
        {tmp_path: "/"},
        {tmp_path: "/proc/sys"},
        [tmp_path, f"{tmp_path}:/workspace/in"],
        [""],
    ):
        with pytest.raises(crannog.InvalidRequestError):
            home.create(mounts=mounts)


def test_a_supervised_chmod_walks_with_the_callers_groups(home, project, offers):
    sandbox = home.create(mounts=project)
    script = """cd /tmp; mkdir -p ours/in roots/in; touch ours/in/file roots/in/file
sudo chown root ours; sudo chown root:root roots; sudo chmod 750 ours roots
chmod 2755 ours/in/file && stat -c %a ours/in/file
python -c 'import os; os.chmod("roots/in/file", 0o2755)'"""
    result = sandbox.exec(script)
    assert (result.stdout, "PermissionError" in result.stderr) == ("2755\n", offers["users"])
