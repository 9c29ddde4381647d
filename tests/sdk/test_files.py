import hashlib
import os
import stat
import subprocess
import sys

import pytest

import crannog
from tests.support import eventually, out

ODD_NAMES = ["a b", "-rf", "new\nline", "é€😀", "%2f?&#+", "x" * 255, os.fsdecode(b"bad\xff"), "*"]


@pytest.mark.parametrize("size", [0, 1, 262144, 5_000_001])
def test_content_comes_back_exactly(sandbox, size):
    data = os.urandom(size)
    sandbox.files.write("deep/er/file", data)
    assert sandbox.files.read_bytes("/workspace/deep/er/file") == data
    assert out(sandbox, "sha256sum < deep/er/file").split()[0] == hashlib.sha256(data).hexdigest()


def test_odd_names(sandbox):
    for name in ODD_NAMES:
        sandbox.files.write(name, name)
    assert sorted(entry.name for entry in sandbox.files.list()) == sorted(ODD_NAMES)
    assert [sandbox.files.read_bytes(name) for name in ODD_NAMES] == [os.fsencode(name) for name in ODD_NAMES]


def test_a_write_is_whole_or_absent(sandbox):
    def pieces():
        yield bytes(3_000_000)
        eventually(lambda: len(sandbox.files.list()) == 2)
        assert sandbox.files.read_text("file") == "old"
        raise RuntimeError("cut")

    sandbox.files.write("file", "old")
    with pytest.raises(RuntimeError, match="cut"):
        sandbox.files.write("file", pieces())
    eventually(lambda: [entry.name for entry in sandbox.files.list()] == ["file"])
    assert sandbox.files.read_text("file") == "old"


def test_a_write_keeps_the_mode_and_goes_through_a_link(sandbox):
    sandbox.exec("touch script; chmod 750 script; ln -s script link")
    sandbox.files.write("link", "new")
    assert out(sandbox, "stat -c '%a %U' script; cat script").split() == ["750", "user", "new"]
    assert (sandbox.files.stat("link").type, sandbox.files.stat("link").target) == ("symlink", "script")


def test_arranging(sandbox):
    files = sandbox.files
    files.mkdir("a/b")
    files.mkdir("a/b")
    files.write("a/b/c", "text")
    files.move("a", "moved/here")
    files.move("moved/here/b", "/dev/shm/b")
    assert files.read_text("/dev/shm/b/c") == "text"
    with pytest.raises(crannog.FileError, match="not empty"):
        files.remove("moved")
    files.remove("moved", recursive=True)
    assert files.list() == []
    files.write("~/note", "home")
    assert out(sandbox, "cat /home/user/note") == "home"


def test_refusals_name_the_path(sandbox):
    sandbox.exec("mkfifo pipe; touch locked; chmod 0 locked")
    for call, error, words in [
        (lambda: sandbox.files.read_bytes("gone"), FileNotFoundError, "/workspace/gone"),
        (lambda: sandbox.files.list("gone"), crannog.PathNotFoundError, "/workspace/gone"),
        (lambda: sandbox.files.read_bytes("/tmp"), crannog.FileError, "is a directory"),
        (lambda: sandbox.files.read_bytes("pipe"), crannog.FileError, "not a regular file"),
        (lambda: sandbox.files.read_bytes("/dev/zero"), crannog.FileError, "not a regular file"),
        (lambda: sandbox.files.read_bytes("locked"), crannog.FileError, "Permission denied"),
        (lambda: sandbox.files.write("locked", "x"), crannog.FileError, "Permission denied"),
        (lambda: sandbox.files.write("/usr/x", bytes(20_000_000)), crannog.FileError, "/usr/x: Read-only"),
        (lambda: sandbox.files.write("a\0b", "x"), crannog.InvalidRequestError, "path"),
        (lambda: sandbox.files.remove("", recursive=True), crannog.InvalidRequestError, "path"),
        (lambda: sandbox.files.grep("("), crannog.InvalidRequestError, "regular expression"),
    ]:
        with pytest.raises(error, match=words):
            call()


def test_glob_and_grep(sandbox):
    sandbox.files.write("src/a.py", "one\r\nTODO two\r\n")
    sandbox.files.write("src/deep/b.py", "todo")
    sandbox.files.write("src/c.bin", b"\0TODO")
    sandbox.exec("ln -s .. src/loop")
    assert sandbox.files.glob("**/*.py") == ["/workspace/src/a.py", "/workspace/src/deep/b.py"]
    assert sandbox.files.glob("*.bin", "src") == ["/workspace/src/c.bin"]
    assert sandbox.files.grep("TODO.*o$") == [crannog.GrepMatch("/workspace/src/a.py", 2, "TODO two")]
    assert [match.line for match in sandbox.files.grep("todo", ignore_case=True, include="b.*")] == [1]


def test_watch_sees_changes_in_new_directories(sandbox):
    with sandbox.files.watch() as changes:
        sandbox.exec("mkdir -p a/b && touch a/b/c")
        assert any((change.type, change.path) == ("created", "/workspace/a/b/c") for change in changes)
        sandbox.files.remove("a/b/c")
        assert any((change.type, change.path) == ("removed", "/workspace/a/b/c") for change in changes)
    assert list(sandbox.files.watch("/tmp", timeout=0.1)) == []


def listing(top):
    def describe(path):
        status = path.lstat()
        content = path.readlink() if path.is_symlink() else path.read_bytes() if path.is_file() else None
        return stat.S_IMODE(status.st_mode), content, status.st_nlink if path.is_file() else None

    return {path.relative_to(top): describe(path) for path in top.rglob("*")}


def test_a_directory_goes_in_and_out_whole(sandbox, tmp_path):
    tree = tmp_path / "tree"
    (tree / "empty").mkdir(parents=True)
    (tree / ("long" * 50) / ("path" * 50)).mkdir(parents=True)
    for name in ODD_NAMES:
        (tree / name).write_bytes(os.urandom(300_000))
    (tree / "a b").chmod(0o751)
    (tree / "hard").hardlink_to(tree / "-rf")
    (tree / "relative").symlink_to("a b")
    (tree / "dangling").symlink_to("/no/such/place")
    (tree / "closed").mkdir()
    (tree / "closed/file").write_text("x")
    (tree / "closed").chmod(0o555)
    reports = []
    sandbox.files.upload(tree, "copy", progress=lambda done, total: reports.append((done, total)))
    assert reports[-1][0] == reports[-1][1] > 2_000_000
    assert out(sandbox, "find copy ! -user user -o ! -group user") == ""
    sandbox.files.download("copy", tmp_path / "back")
    assert listing(tmp_path / "back") == listing(tree)


def test_a_file_goes_to_its_name_or_into_a_directory(sandbox, tmp_path):
    (tmp_path / "note").write_text("hello")
    sandbox.files.upload(tmp_path / "note", "/tmp")
    sandbox.files.upload(tmp_path / "note", "new/name")
    (tmp_path / "into").mkdir()
    sandbox.files.download("/tmp/note", tmp_path / "into")
    sandbox.files.download("new/name", tmp_path / "other")
    assert (tmp_path / "into/note").read_text() == (tmp_path / "other").read_text() == "hello"
    with pytest.raises(crannog.PathNotFoundError):
        sandbox.files.download("gone", tmp_path / "nothing")
    assert not (tmp_path / "nothing").exists()
    with pytest.raises(crannog.PathNotFoundError, match="absent"):
        sandbox.files.upload(tmp_path / "absent", "x")


def test_a_download_does_not_follow_a_link_that_an_earlier_one_left(sandbox, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    sandbox.exec(f"mkdir d; ln -s {outside} d/way; ln -s {outside}/file d/file")
    sandbox.files.download("d/", tmp_path / "target")
    sandbox.exec("rm d/*; echo x > d/file; chmod 4755 d/file; mkdir d/way; echo x > d/way/planted")
    with pytest.raises(crannog.FileError, match="way"):
        sandbox.files.download("d/", tmp_path / "target")
    assert list(outside.iterdir()) == []
    assert stat.S_IMODE((tmp_path / "target/file").lstat().st_mode) == 0o755


def test_a_file_that_turns_out_to_be_a_directory_overwrites_nothing(sandbox, tmp_path):
    (tmp_path / "keep").write_text("mine")
    sandbox.files.write("report.txt/keep", "theirs")
    with pytest.raises(crannog.FileError, match="could overwrite"):
        sandbox.files.download("report.txt", tmp_path)
    assert (tmp_path / "keep").read_text() == "mine"


@pytest.mark.slow
@pytest.mark.parametrize("length", [300 << 20, 2**31], ids=["300 MB", "thorough, 2 GB"])
def test_a_large_file_streams_with_flat_memory(home, sandbox, tmp_path, length):
    def peak(pid):
        with open(f"/proc/{pid}/status") as status:
            return int(status.read().split("VmHWM:")[1].split()[0]) << 10

    with (tmp_path / "big").open("wb") as file:
        file.seek(length)
        file.write(b"end")
    script = f"""
from crannog import Sandbox
files = Sandbox.get({sandbox.id!r}).files
files.write("big", open("big", "rb"))
files.download("big", "back")
files.remove("big")
files.upload("back", "big")
print(sum(map(len, files.read_stream("big"))), open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
    try:
        size, client_peak = subprocess.check_output(
            [sys.executable, "-c", script], cwd=tmp_path, env=home.env
        ).split()
    finally:
        (tmp_path / "back").unlink(missing_ok=True)
    assert int(size) == length + 3
    assert out(sandbox, "tail -c 3 big") == "end"
    assert max(int(client_peak) << 10, peak(home.daemon_pid()), peak(home.note(sandbox)["pid"])) < 200 << 20
