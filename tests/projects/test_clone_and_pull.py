import pytest

from crannog import Agent, ConflictError, CrannogError, FileError, InvalidRequestError
from crannog.model.agents import AgentSpec
from crannog.sdk.clone_source import without_login
from crannog.sdk.sync import clone
from crannog.sdk.sync.clone import clone_into
from crannog.sdk.sync.pull import pull_from
from tests.projects.support import IDENTITY, picture, sh
from tests.server.support import running_server
from tests.support import out

STATE = "git status --porcelain --branch; git log --format='%H %s' --all"


@pytest.fixture
def sandbox(home):
    return home.create(name="box", env=IDENTITY)


@pytest.fixture
def cloned(sandbox, project):
    clone_into(sandbox, project)
    return sandbox


def subjects(project, branch):
    return sh(project, f"git log --format=%s {branch}").split("\n")


def test_a_clone_has_the_work_and_nothing_private(sandbox, project):
    sh(
        project,
        """git remote add origin https://ada:s3cret@example.test/a.git; git remote add disk /srv/s3cret
        git update-ref refs/remotes/origin/main HEAD; git branch -qu origin/main; git tag -am tag v1
        git config http.extraHeader s3cret; echo s3cret >.git/hooks/pre-push; echo s3cret >.env
        git commit -q --allow-empty -m second; echo staged >staged; git add staged; echo more >>staged
        rm src/app.py; echo new >'new file'; chmod +x 'new file'; ln -s /etc/passwd link""",
    )
    state, names, index = sh(project, STATE), picture(project).keys(), (project / ".git/index").read_bytes()
    assert clone_into(sandbox, project)
    assert (picture(project).keys(), (project / ".git/index").read_bytes()) == (names, index)
    assert out(sandbox, STATE) == state
    assert out(
        sandbox, "git remote; git remote get-url origin; git describe --abbrev=0; cat staged"
    ).split() == [*("origin", "https://example.test/a.git", "v1", "staged", "more")]
    search = "grep -r s3cret .; git cat-file --batch-all-objects --batch | grep -a s3cret; ls -A"
    assert out(sandbox, search).split("\n") == [".git", ".gitignore", "link", "new file", "staged"]
    assert out(sandbox, "git fsck --no-dangling 2>&1 && test -x new*") == ""


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ("https://token@example.test/a.git?private_token=x", "https://example.test/a.git"),
        ("https://a:p@ss@example.test/a", "https://example.test/a"),
        ("https://a:p/ss@example.test/a", None),
        ("ssh://git:password@example.test:22/a", "ssh://git@example.test:22/a"),
        ("git@example.test:a/b.git", "git@example.test:a/b.git"),
        ("ext::ssh -i key", None),
        ("file:///srv/a", None),
        ("C:\\work\\a", None),
    ],
)
def test_remotes_lose_their_logins(given, kept):
    assert without_login(given) == kept


@pytest.mark.parametrize(
    "making",
    [
        "git -C project worktree add -q ../other -b topic",
        "git -C project worktree add -q --detach ../other",
        "git -C project commit -q --allow-empty -m second; git clone -q --depth 1 file://$PWD/project other",
        "git init -q -b trunk other",
        "git init -q --object-format=sha256 other; git -C other commit -q --allow-empty -m first",
    ],
)
def test_other_kinds_of_repository_go_and_come_back(sandbox, project, tmp_path, making):
    other = tmp_path / "other"
    sh(tmp_path, f"{making}; echo new >other/new")
    clone_into(sandbox, other)
    assert out(sandbox, "git status --porcelain") == "?? new"
    assert out(sandbox, "git branch --show-current") == sh(other, "git branch --show-current")
    out(sandbox, "git add -A; git commit -qm work")
    assert subjects(other, pull_from(sandbox, other).branch)[0] == "work"
    sh(other, "git fsck --no-dangling 2>&1")


def test_submodules_are_cloned_and_work_left_in_them_is_named(sandbox, project, tmp_path):
    sh(tmp_path, "git clone -q project lib")
    sh(
        project,
        "git -c protocol.file.allow=always submodule -q add ../lib lib; git commit -qm lib; touch lib/.env",
    )
    clone_into(sandbox, project)
    assert out(sandbox, "git status --porcelain; ls -A lib").split() == [".git", ".gitignore", "src"]
    assert pull_from(sandbox, project).submodules == ()
    out(sandbox, "echo more >>lib/src/app.py")
    assert pull_from(sandbox, project).submodules == ("lib",)


def test_what_cannot_be_cloned_is_refused_by_name(home, sandbox, project, tmp_path):
    (tmp_path / "plain").mkdir()
    sh(tmp_path, "git clone -q project partial; git -C partial config remote.origin.promisor true")
    causes = {
        "project/src": "is a part of",
        "plain": "git init",
        "absent": "not a directory",
        "partial": "partial",
    }
    for path, cause in causes.items():
        with pytest.raises(CrannogError, match=cause):
            clone_into(sandbox, tmp_path / path)
    sandbox.files.write("mine", "kept")
    with pytest.raises(ConflictError, match="has files where"):
        clone_into(sandbox, project)
    assert out(sandbox, "ls -A") == "mine"


def test_a_clone_that_was_cut_off_is_made_anew_and_a_whole_one_is_kept(
    sandbox, project, tmp_path, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr(clone.git_scripts, "FINISH", "kill -9 $$")
        with pytest.raises(CrannogError):
            clone_into(sandbox, project)
    sh(project, "echo later >later")
    assert clone_into(sandbox, project)
    assert out(sandbox, "git status --porcelain; rm later") == "?? later"
    assert not clone_into(sandbox, project)
    assert not sandbox.files.exists("later")
    sh(tmp_path, "git init -q other")
    with pytest.raises(ConflictError, match="another directory"):
        clone_into(sandbox, tmp_path / "other")


def test_pulls_follow_the_work_and_touch_nothing_else(sandbox, project):
    sh(
        project,
        "echo mine >mine; git add mine; printf '#!/bin/sh\\ntouch ran' >.git/hooks/reference-transaction",
    )
    sh(project, "chmod +x .git/hooks/reference-transaction")
    clone_into(sandbox, project)

    def own():
        private = (".git/objects", ".git/refs/heads/crannog", ".git/logs/refs/heads/crannog")
        return {path: item for path, item in picture(project).items() if not path.startswith(private)}

    before = own()
    assert pull_from(sandbox, project).branch is None
    out(sandbox, "git commit -qm one; echo draft >draft; echo KEY=2 >.env")
    state = out(sandbox, STATE)
    pulled = pull_from(sandbox, project)
    assert (pulled.branch, pulled.commits, pulled.has_uncommitted) == ("crannog/box", 1, True)
    assert subjects(project, "crannog/box") == ["Uncommitted work in box", "one", "first"]
    assert sh(project, "git ls-tree --name-only crannog/box").split() == [
        ".gitignore",
        "draft",
        "mine",
        "src",
    ]
    assert (pull_from(sandbox, project).is_new, out(sandbox, STATE)) == (False, state)
    out(sandbox, "git add -A; git commit -qm two")
    pull_from(sandbox, project)
    assert subjects(project, "crannog/box") == ["two", "one", "first"]
    assert own() == before


def test_a_pull_loses_no_commit_and_moves_no_branch_in_use(home, cloned, project):
    out(cloned, "echo 1 >draft")
    pull_from(cloned, project)
    sh(project, "git checkout -q crannog/box; git commit -q --amend -m mine; git checkout -q main")
    out(cloned, "git add -A; git commit -qm two")
    assert pull_from(cloned, project).branch == "crannog/box-2"
    sh(project, "git checkout -q crannog/box-2")
    out(cloned, "git commit -q --allow-empty -m three; echo 3 >draft")
    assert pull_from(cloned, project).branch == "crannog/box-3"
    with pytest.raises(ConflictError, match="checked out"):
        pull_from(cloned, project, branch="crannog/box-2")
    cloned.delete()
    successor = home.create(name="box")
    clone_into(successor, project)
    out(successor, "git reset -q --hard crannog/box-3^; echo 4 >draft")
    assert pull_from(successor, project).branch == "crannog/box-4"
    assert [subjects(project, f"crannog/box{end}")[0] for end in ("", "-2")] == ["mine", "two"]
    assert sh(project, "git show crannog/box-3:draft") == "3"


def test_other_branches_are_named_and_can_be_taken(cloned, project):
    out(cloned, "git checkout -qb idea; git commit -q --allow-empty -m idea; git checkout -q main")
    assert pull_from(cloned, project).other_branches == ("idea",)
    pull_from(cloned, project, source="idea", branch="theirs")
    assert (subjects(project, "theirs")[0], pull_from(cloned, project).other_branches) == ("idea", ())


def test_what_fails_fsck_never_reaches_the_repository(cloned, project):
    out(
        cloned,
        r"""hooks=$(printf '100755 blob %s\tconfig\n' $(echo evil | git hash-object -w --stdin) | git mktree)
        tree=$(printf '40000 tree %s\t.GIT\n' $hooks | git mktree)
        git branch bad $(git commit-tree -p HEAD -m bad $tree)""",
    )
    before = picture(project)
    with pytest.raises(FileError, match=r"refused.*hasDotgit"):
        pull_from(cloned, project, source="bad")
    assert picture(project) == before


def test_a_pull_from_the_wrong_place_is_refused(home, cloned, project, tmp_path):
    out(cloned, "echo new >new")
    sh(tmp_path, "git init -q other; git -C other commit -q --allow-empty -m other")
    with pytest.raises(ConflictError, match="shares no history"):
        pull_from(cloned, tmp_path / "other")
    with pytest.raises(InvalidRequestError, match="cannot be the name"):
        pull_from(cloned, project, branch="a..b")
    with pytest.raises(InvalidRequestError, match="nothing to pull"):
        pull_from(home.create(mounts=project), project)
    with pytest.raises(InvalidRequestError, match="no Git repository"):
        pull_from(home.create(), project)


def test_a_server_takes_a_project_as_a_clone_and_gives_the_work_back(project):
    with running_server() as server:
        admin = server.admin
        Agent.add("robot", AgentSpec(terminal=("sh",)), client=admin.client)
        for subject in ("one", "two"):
            commit = f"test ! -e .env && git commit -q --allow-empty -m {subject}"
            admin.cli("run", "robot", ".", "--", "-c", commit, cwd=project)
        pulled = admin.cli("pull", cwd=project / "src")
        assert "2 commits" in pulled.stderr
        assert sh(project, f"git log -2 --format='%an %s' {pulled.stdout}") == "Ada L two\nAda L one"
        assert "nothing new" in admin.cli("pull", cwd=project).stderr
