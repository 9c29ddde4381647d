import asyncio
import gzip
import io
import os
from types import SimpleNamespace

import e2b
import httpx
import pytest

from crannog import CapacityError, UnauthenticatedError
from crannog.api.e2b.envd.multipart import Form
from crannog.api.e2b.envd.signatures import by_token_or_signature
from crannog.control.e2b.tokens import Tokens
from tests.e2b.envd_support import headers_of, rpc
from tests.support import eventually

RAW = {"content-type": "application/octet-stream"}


@pytest.fixture(scope="module")
def sandbox(e2b_env):
    with e2b.Sandbox.create() as sandbox:
        yield sandbox


@pytest.fixture(scope="module")
def http(sandbox):
    with httpx.Client(base_url=sandbox.envd_api_url, headers=headers_of(sandbox), timeout=60) as client:
        yield client


def told(events):
    return [f"{event.type.value} {event.name}" for event in events]


@pytest.mark.parametrize("how", [{}, {"use_octet_stream": True}, {"gzip": True}], ids=str)
def test_a_file_comes_back_as_it_was_written(sandbox, how):
    content = os.urandom(1 << 20) + b"\r\n--" * 1000
    assert sandbox.files.write("deep/er/é.bin", content, **how).path == "/home/user/deep/er/é.bin"
    assert sandbox.files.read("deep/er/é.bin", "bytes", gzip="gzip" in how) == content


def test_many_files_go_in_one_form(sandbox):
    files = {"many/a b;c.txt": b"", "/tmp/many/é": b"two", "many/back\\slash": b"\r\n"}
    written = sandbox.files.write_files([{"path": path, "data": data} for path, data in files.items()])
    assert [sandbox.files.read(info.path, "bytes") for info in written] == list(files.values())
    assert [info.name for info in written] == [os.path.basename(path) for path in files]


@pytest.mark.parametrize("size", [1, 2, 7, 1000])
def test_a_form_is_read_wherever_it_is_split(size):
    files = [("file", ("a", b"\r\n--\r")), ("other", ("skipped", b"x")), ("file", ("b/c", b""))]
    request = httpx.Request("POST", "http://unused.invalid", files=files)

    async def pieces(body):
        for start in range(0, len(body), size):
            yield body[start : start + size]

    async def read():
        form = Form(pieces(request.read()), request.headers["content-type"])
        return {name: b"".join([each async for each in form.content()]) async for name in form.files("file")}

    assert asyncio.run(read()) == {"a": b"\r\n--\r", "b/c": b""}


def test_the_user_owns_what_is_made_anywhere(sandbox):
    sandbox.files.write("/app/src/main.py", io.StringIO("print()"))
    sandbox.files.write("secret", "root's", user="root")
    sandbox.commands.run("chmod 600 secret", user="root")
    assert sandbox.commands.run("stat -c %U:%G /app /app/src/main.py").stdout.split() == ["user:user"] * 2
    assert sandbox.files.get_info("/root/secret").owner == "root"
    assert sandbox.files.read("/root/secret") == "root's"
    assert sandbox.commands.run("grep CapEff /proc/self/status").stdout.split()[1] == "0" * 16
    with pytest.raises(e2b.SandboxException):
        sandbox.files.read("/proc/1/environ")


def test_a_tree_is_listed_to_a_depth_without_following_links(sandbox):
    sandbox.files.write("tree/a/b/deep", "")
    sandbox.commands.run("cd tree; ln -s a link; ln -s nothing broken; touch $'\\xff'")
    entries = {entry.path.removeprefix("/home/user/tree/"): entry for entry in sandbox.files.list("tree", 2)}
    assert list(entries) == ["a", "a/b", "broken", "link", "?"]
    assert (entries["link"].type, entries["link"].symlink_target) == (
        e2b.FileType.SYMLINK,
        "/home/user/tree/a",
    )
    assert (entries["broken"].type, entries["broken"].symlink_target) == (e2b.FileType.SYMLINK, "nothing")
    assert (entries["a"].permissions, entries["a"].mode) == ("drwxr-xr-x", 0o755)


def test_paths_are_made_moved_and_removed(sandbox):
    files = sandbox.files
    assert files.make_dir("made/inner")
    assert not files.make_dir("made")
    assert files.rename("made", "else/where").path == "/home/user/else/where"
    files.remove("else")
    files.remove("else")
    assert not files.exists("else")
    with pytest.raises(e2b.InvalidArgumentException):
        files.remove("")
    with pytest.raises(e2b.FileNotFoundException):
        files.read("else")


def test_each_write_replaces_the_metadata(sandbox):
    assert sandbox.files.write("meta", "", metadata={"Kind": "one"}).metadata == {"kind": "one"}
    with pytest.raises(e2b.InvalidArgumentException, match="4096 bytes"):
        sandbox.files.write("meta", "", metadata={"kind": "x" * 5000})
    assert sandbox.files.get_info("meta").metadata == {"kind": "one"}
    assert sandbox.files.write("meta", "").metadata is None


@pytest.mark.parametrize(
    ("content", "headers", "cause"),
    [
        (gzip.compress(b"new")[:-4], RAW | {"content-encoding": "gzip"}, "cut short"),
        (b"not gzip", RAW | {"content-encoding": "gzip"}, "not valid gzip"),
        (b"new", RAW | {"content-encoding": "br"}, "not supported"),
        (b"new", {"content-type": "text/plain"}, "must be multipart"),
        (
            b'--b\r\ncontent-disposition: form-data; name="file"\r\n\r\nnew',
            {"content-type": "multipart/form-data; boundary=b"},
            "before its last boundary",
        ),
    ],
    ids=["cut gzip", "bad gzip", "coding", "type", "cut form"],
)
def test_a_bad_upload_leaves_the_old_file(sandbox, http, content, headers, cause):
    sandbox.files.write("kept/file", "old")
    reply = http.post("/files?path=kept/file", content=content, headers=headers)
    assert reply.status_code == 400
    assert cause in reply.json()["message"]
    assert sandbox.files.read("kept/file") == "old"
    eventually(lambda: len(sandbox.files.list("kept")) == 1)


def test_a_large_upload_that_is_refused_gets_the_cause(sandbox):
    with pytest.raises(e2b.InvalidArgumentException, match="/tmp is a directory"):
        sandbox.files.write("/tmp", bytes(16 << 20))


def test_a_bomb_and_a_stalled_reader_cost_the_daemon_little(shared_home, sandbox, http):
    def peak():
        with open(f"/proc/{shared_home.daemon_pid()}/status") as status:
            return int(status.read().partition("VmHWM:")[2].split()[0]) << 10

    before, bomb = peak(), gzip.compress(bytes(64 << 20), 1) * 2
    assert http.post("/files?path=bomb", content=bomb, headers=RAW | {"content-encoding": "gzip"}).is_success
    with http.stream("GET", "/files?path=bomb") as reply:
        assert reply.headers["content-length"] == str(128 << 20)
        sandbox.commands.run("sleep 0.3; rm bomb")
    assert peak() - before < 32 << 20


@pytest.mark.parametrize(
    ("asked", "status", "content", "span"),
    [
        ("2-4", 206, b"234", "2-4/300000"),
        ("-3", 206, b"789", "299997-299999/300000"),
        ("262140-262149", 206, b"0123456789", "262140-262149/300000"),
        ("299998-400000", 206, b"89", "299998-299999/300000"),
        ("300000-", 416, b"only 300000 bytes", "*/300000"),
    ],
)
def test_a_range_is_served(sandbox, http, asked, status, content, span):
    sandbox.files.write("digits", "0123456789" * 30_000)
    reply = http.get("/files?path=digits", headers={"range": f"bytes={asked}"})
    assert (reply.status_code, reply.headers["content-range"]) == (status, f"bytes {span}")
    assert reply.content == content if status == 206 else content in reply.content


def test_a_file_with_no_true_size_is_read_whole(sandbox):
    assert sandbox.files.read("/proc/version") == sandbox.commands.run("cat /proc/version").stdout


def test_files_are_composed(sandbox, http):
    sandbox.files.write_files([{"path": f"part{n}", "data": str(n)} for n in (1, 2)])
    parts = ["part2", "part1", "./part2"]
    reply = http.post("/files/compose", json={"source_paths": parts, "destination": "whole"})
    assert sandbox.files.read(reply.json()["path"]) == "212"
    assert not sandbox.files.exists("part1")


def test_a_download_is_never_a_page(sandbox):
    sandbox.files.write('pa"ge.html', "<script>alert(1)</script>")
    headers = httpx.get(sandbox.download_url('pa"ge.html')).headers
    assert headers["content-type"] == "application/octet-stream"
    assert headers["content-disposition"] == "attachment; filename*=UTF-8''pa%22ge.html"
    assert headers["x-content-type-options"] == "nosniff"
    assert headers["content-security-policy"].startswith("sandbox")


def test_a_signed_url_opens_one_path_operation_and_user_until_it_expires(sandbox, e2b_sandbox):
    up, down = sandbox.upload_url("signed"), sandbox.download_url("signed", "user", 600)
    e2b_sandbox.files.write("signed", "another sandbox's")
    assert httpx.post(up, files={"file": ("elsewhere", b"sent")}).json()[0]["path"] == "/home/user/signed"
    assert httpx.get(down).text == "sent"
    with httpx.Client() as client:
        refused = [
            client.get(up),
            client.post(down, content=b"", headers=RAW),
            client.get(down.replace("path=signed", "path=digits")),
            client.get(down.replace("username=user", "username=root")),
            client.get(down.replace("expiration=", "expiration=9")),
            client.get(down.partition("&signature")[0]),
            client.get(sandbox.download_url("signed", use_signature_expiration=-5)),
        ]
    assert [reply.status_code for reply in refused] == [401] * 7
    assert httpx.post(sandbox.upload_url(""), files={"file": ("chosen", b"")}).status_code == 400
    assert not sandbox.files.exists("chosen")


def test_bad_signatures_are_paced_except_where_the_sandbox_is_named(sandbox):
    asked = SimpleNamespace(
        scope={"query_string": b"path=x&signature=v1_bad"}, headers={}, method="GET", client=None
    )
    searches = []

    def access_tokens(only):
        searches.append(only)
        return [("sb-1", "token")] * (1 if only else 100_000)

    control = SimpleNamespace(e2b=SimpleNamespace(access_tokens=access_tokens), e2b_tokens=Tokens(None, None))
    for refusal, more in (
        (UnauthenticatedError, {}),
        (CapacityError, {}),
        (UnauthenticatedError, {"headers": {"e2b-sandbox-id": "sb-1"}}),
        (UnauthenticatedError, {"client": SimpleNamespace(host="another")}),
    ):
        with pytest.raises(refusal):
            by_token_or_signature(control, SimpleNamespace(**vars(asked) | more))
    assert searches == [None, "sb-1", None]

    sandbox.files.write("named", "text")
    names = (sandbox.sandbox_id, "sb-000000000000")
    replies = [httpx.get(sandbox.download_url("named"), headers={"e2b-sandbox-id": name}) for name in names]
    assert [reply.status_code for reply in replies] == [200, 401]


def test_a_poll_has_all_that_happened_before_it(sandbox):
    sandbox.files.make_dir("polled")
    watcher = sandbox.files.watch_dir("polled", recursive=True)
    sandbox.files.write("polled/a", "one")
    assert told(watcher.get_new_events()) == ["create a", "chmod a", "write a"]
    sandbox.files.write("polled/a", "two")
    assert told(watcher.get_new_events()) == ["chmod a", "write a"]
    sandbox.commands.run("cd polled; chmod 600 a; mv a b; rm b")
    assert told(watcher.get_new_events()) == ["chmod a", "rename a", "create b", "remove b"]
    sandbox.files.write("polled/new/c", "three")
    assert {"create new", "create new/c", "write new/c"} <= set(told(watcher.get_new_events()))
    watcher.stop()
    asked = {"watcherId": watcher._watcher_id}
    assert rpc(sandbox, "filesystem.Filesystem/GetWatcherEvents", asked).json()["code"] == "not_found"


def test_a_watcher_that_nobody_polls_ends_and_says_so(sandbox):
    sandbox.files.make_dir("busy")
    watcher = sandbox.files.watch_dir("busy")
    sandbox.commands.run("cd busy; exec 3>a 4>b; for n in {1..6000}; do echo >&3; echo >&4; done")
    assert 10_000 < len(watcher.get_new_events()) < 12_003
    with pytest.raises(e2b.SandboxException, match="nobody asked for"):
        watcher.get_new_events()
    watcher.stop()


def test_the_async_client_is_streamed_changes(e2b_env):
    async def use():
        async with await e2b.AsyncSandbox.create() as sandbox:
            events = asyncio.Queue()
            watch = await sandbox.files.watch_dir("", events.put_nowait, include_entry=True)
            await sandbox.files.write("seen", io.BytesIO(b"four"))
            event = await events.get()
            assert (told([event]), event.entry.size) == (["create seen"], 4)
            await watch.stop()
            assert await sandbox.files.read("seen") == "four"

    asyncio.run(use())
