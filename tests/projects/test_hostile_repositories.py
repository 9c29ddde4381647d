"""What a sandbox can leave in a shared project, or send back from a clone."""

import hashlib
import struct
import tempfile
import zlib

import pytest

from crannog import FileError, InvalidRequestError
from crannog.sdk import pulled_work
from crannog.sdk.git_identity import git_identity
from crannog.sdk.host_git import Git
from crannog.sdk.repository_checks import check_self_contained
from crannog.sdk.sync import stillness
from crannog.sdk.sync.clone import clone_into
from crannog.sdk.sync.pull import pull_from
from tests.projects.support import IDENTITY, picture, sh
from tests.support import eventually, out

EVERYTHING = """find . -name .git -prune -o -type f -exec cat {} +
    find . -name .git -execdir git cat-file --batch-all-objects --batch ';' | tr -cd '[:alnum:]'"""
ADD = "git -c protocol.file.allow=always submodule -q add"


@pytest.fixture
def private(tmp_path):
    sh(tmp_path, "git init -q -b main private; cd private; echo s3cret >key; git add key; git commit -qm key")
    return tmp_path / "private"


def armed(directory, tmp_path):
    """A repository whose config runs a program at any look at its files."""
    return f"""git -C {directory} commit -q --allow-empty -m x; echo '* filter=x' >{directory}/.gitattributes
        git -C {directory} add -A; touch -d 2001-01-01 {directory}/.gitattributes
        git -C {directory} config filter.x.clean 'touch {tmp_path}/ran; cat'
        git -C {directory} config core.fsmonitor 'touch {tmp_path}/ran; false'"""


@pytest.mark.parametrize("is_in_index", [False, True])
def test_nested_repositories_are_named_and_not_entered(home, project, private, tmp_path, is_in_index):
    link = f"git update-index --add --cacheinfo 160000,{sh(private, 'git rev-parse HEAD')},"
    planting = f"""git init -q a; {armed("a", tmp_path)}
        git init -q b; git -C b commit -q --allow-empty -m b; git -C b config core.worktree {private}
        mkdir c; echo 'gitdir: {private}/.git' >c/.git
        rm src/app.py; mkdir src/app.py; cp c/.git src/app.py; echo new >new"""
    if is_in_index:
        planting += f"; {link}b; {link}c; git update-index --add a"
    out(home.create(mounts=project, env=IDENTITY), f"set -e; {planting}")
    (tmp_path / "ran").unlink(missing_ok=True)
    ran = home.cli("run", "--clone", ".", "--", "sh", "-c", f"ls new; {EVERYTHING}", cwd=project)
    git_identity(project / "a")
    assert not (tmp_path / "ran").exists()
    assert ran.stdout.startswith("new") and "s3cret" not in ran.stdout
    named = [line.split("'")[1] for line in ran.stderr.splitlines() if "left out" in line]
    assert named == ["a", "b", "c", "src/app.py"]


def test_a_registered_submodule_that_a_sandbox_made_is_not_entered(home, project, tmp_path):
    sh(tmp_path, "git clone -q project lib")
    sh(project, f"{ADD} ../lib lib; git commit -qm lib; rm -rf lib .git/modules; mkdir .git/modules")
    sh(project, f"git init -q --separate-git-dir .git/modules/lib lib; {armed('lib', tmp_path)}")
    told = []
    clone_into(home.create(), project, tell=told.append)
    assert (not (tmp_path / "ran").exists(), [line.split("'")[1] for line in told]) == (True, ["lib"])


def test_submodules_of_submodules_come_with_their_work_from_a_linked_tree(home, project, tmp_path):
    sh(
        tmp_path,
        f"git clone -q project deep; git clone -q project lib; cd lib; {ADD} ../deep; git commit -qm d",
    )
    sh(
        project,
        f"""{ADD} --name my.lib ../lib 'a lib'; {ADD} ../deep gone; {ADD} ../deep idle; git commit -qm lib
        git worktree add -q ../linked; cd ../linked
        git -c protocol.file.allow=always submodule -q update --init --recursive 'a lib'; rmdir gone
        git -C 'a lib' commit -q --allow-empty -m on; echo new >'a lib/deep/new'""",
    )
    home.create(mounts=tmp_path)
    sandbox, told = home.create(), []
    clone_into(sandbox, tmp_path / "linked", tell=told.append)
    state = "git status --porcelain=2; git -C 'a lib/deep' status --porcelain"
    assert (out(sandbox, state), told) == (sh(tmp_path / "linked", state), [])


@pytest.mark.parametrize(
    ("planting", "cause"),
    [
        ("echo $P/.git/objects >.git/objects/info/alternates", "borrows the objects"),
        ("ln -s $P/.git/refs/heads/main .git/refs/tags/t", "tags/t is a symbolic link"),
        ("rmdir .git/objects/pack; ln -s $P/.git/objects/pack .git/objects", "pack is a symbolic link"),
        ("ln -sf $P/.git/index .git/index", "index is a symbolic link"),
        ("ln -s $P/key .git/shallow", "shallow is a symbolic link"),
        ("ln -s $P .git/logs/refs/heads/crannog", "crannog is a symbolic link"),
        ("echo $P/.git >.git/commondir", "leads to another repository"),
        ("rm -rf .git; echo gitdir: $P/.git >.git", "does not name it"),
        ("rm -rf .git; ln -s $P/.git .git", "does not name it"),
        ("git config core.worktree $P", "work tree is"),
    ],
)
def test_a_repository_that_leads_elsewhere_is_refused(project, private, planting, cause):
    sh(project, f"P={private}; {planting}")
    for call in (clone_into, pull_from):
        with pytest.raises(InvalidRequestError, match=cause):
            call(None, project)


def test_an_index_cannot_name_a_file_outside(home, project, private):
    sh(project, "mkdir -p __/private; echo >__/private/key; git add __")
    index = (project / ".git/index").read_bytes()[:-20].replace(b"__/private", b"../private")
    (project / ".git/index").write_bytes(index + hashlib.sha1(index).digest())
    with pytest.raises(InvalidRequestError, match="not in its work tree"):
        clone_into(home.create(), project)


def test_a_small_pack_cannot_take_much_memory(project):
    def entry(kind, content, base=b""):
        size, head = len(content) >> 4, [kind << 4 | len(content) & 15]
        while size:
            head[-1] |= 128
            head.append(size & 127)
            size >>= 7
        return bytes(head) + base + zlib.compress(content)

    base = bytes(1 << 16)
    delta = b"\x80\x80\x04" + b"\x80\x80\x80\x80\x02" + b"\x80" * 8192  # The base, 8,192 times: 512 MiB.
    name = hashlib.sha1(b"blob 65536\0" + base).digest()
    content = b"PACK" + struct.pack(">II", 2, 2) + entry(3, base) + entry(7, delta, name)
    before = picture(project)
    with tempfile.TemporaryFile() as pack:
        pack.write(content + hashlib.sha1(content).digest())
        pack.seek(0)
        with pytest.raises(FileError, match=r"refused.*alloc"):
            pulled_work.store(Git(project), pack, sh(project, "git rev-parse HEAD"), set())
    assert picture(project) == before


@pytest.mark.parametrize("is_pull", [False, True])
def test_a_sandbox_that_shares_the_project_is_frozen_from_the_checks_to_the_end(
    home, project, monkeypatch, is_pull
):
    def check(git):
        sizes.append((project.parent / "beats").stat().st_size)
        check_self_contained(git)

    def insist(self):
        sizes.append((project.parent / "beats").stat().st_size)
        really_insist(self)

    sizes, really_insist = [], stillness.Stillness.insist
    writer, target = home.create(mounts=[f"{project.parent}:/shared"]), home.create()
    if is_pull:
        clone_into(target, project)
        out(target, "echo work >new")
    writer.spawn("while :; do echo >>/shared/beats; sleep 0.001; done")
    eventually((project.parent / "beats").exists)
    monkeypatch.setattr(stillness, "check_self_contained", check)
    monkeypatch.setattr(stillness.Stillness, "insist", insist)
    (pull_from if is_pull else clone_into)(target, project)
    assert len(sizes) > 1 and len(set(sizes)) == 1
    eventually(lambda: (project.parent / "beats").stat().st_size > sizes[0])
    with pytest.raises(InvalidRequestError, match="can write in"):
        clone_into(writer, project)
