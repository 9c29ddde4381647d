"""Each tool, through the official client and `crannog mcp serve`, in a real sandbox."""

import base64
import codecs
import re
from pathlib import Path

import jsonschema
import pytest
import urllib3

from crannog import Snapshot
from tests.mcp_server.support import file_named_in, over_stdio
from tests.rigs import oci
from tests.support import eventually, out


@pytest.fixture(scope="module")
def sandbox(shared_home):
    with shared_home.create() as sandbox:
        yield sandbox


@pytest.fixture(scope="module")
def model(shared_home, sandbox):
    with over_stdio(shared_home.env, "--sandbox", sandbox.id) as model:
        yield model


def test_the_tools_are_described_and_none_takes_anything_of_the_host(model):
    tools = {tool.name: tool for tool in model.portal.call(model.client.list_tools).tools}
    assert {name: set(tool.input_schema["properties"]) for name, tool in tools.items()} == {
        "run": {"command", "cwd", "timeout", "background"},
        "read": {"path", "offset", "limit"},
        "write": {"path", "content"},
        "edit": {"path", "old_string", "new_string", "replace_all"},
        "glob": {"pattern", "path"},
        "grep": {"pattern", "path", "include", "ignore_case"},
        "ports": {"port"},
        "snapshot": {"name"},
    }
    assert {name for name, tool in tools.items() if tool.annotations.read_only_hint} == {
        "read",
        "glob",
        "grep",
    }
    for tool in tools.values():
        jsonschema.Draft202012Validator.check_schema(tool.input_schema)
    for extra in ("sandbox", "mounts", "image", "secrets", "allow"):
        assert f"unknown field `{extra}`" in model.refused("run", command="true", **{extra: "/"})
    assert "unknown field `public`" in model.refused("ports", port=80, public=True)


def test_run_gives_both_streams_and_the_exit_code(model):
    assert model.run(command="echo a; pwd >&2; echo b; exit 3", cwd="/tmp") == "a\n/tmp\nb\n[Exit code 3]"
    assert model.run(command="cat", timeout="30", cwd=None) == "[Exit code 0]"
    noisy = r"printf '\033[31mred\033[0m\r\n10%%\r100%%\n\377\n'"
    assert model.run(command=noisy) == "red\n100%\n\ufffd\n[Exit code 0]"
    assert "does not exist" in model.refused("run", command="true", cwd="absent")
    assert "missing required field `command`" in model.refused("run")


def test_a_command_that_times_out_is_killed_and_keeps_its_output(model):
    assert model.refused("run", command="echo begun; sleep 600", timeout=1).startswith(
        "begun\n[Killed after 1 s"
    )


@pytest.mark.parametrize("count", [10_000, 500_000])
def test_long_output_is_shown_by_its_ends_and_left_whole_in_a_file(model, sandbox, count):
    text = model.run(command=f"seq {count}; exit 1")
    head, tail = re.split(r"\n\[.* left out .*\]\n", text.removesuffix("\n[Exit code 1]"))
    numbers = [str(number) for number in range(1, count + 1)]
    assert head.split() == numbers[: len(head.split())] and tail.split() == numbers[-len(tail.split()) :]
    assert 19_000 < len(text) < 20_500
    assert sandbox.files.read_text(file_named_in(text)).split() == numbers


def test_a_flood_of_output_leaves_the_daemon_small(model, sandbox, shared_home):
    def peak():
        return int(re.search(r"VmHWM:\s*(\d+)", status.read_text())[1]) << 10

    status = Path(f"/proc/{shared_home.daemon_pid()}/status")
    before = peak()
    text = model.run(command="head -c 300M /dev/zero | tr '\\0' x; echo; echo last")
    assert text.endswith("last\n[Exit code 0]") and "Only the end" in text
    assert sandbox.files.stat(path := file_named_in(text)).size == 64 << 20
    assert model.read(path=path).endswith("x [cut at 2000 characters]\n2\tlast")
    assert "larger than 8 MiB" in model.refused("edit", path=path, old_string="last", new_string="first")
    assert peak() - before < 48 << 20


def test_old_output_files_make_room_and_a_failure_to_save_loses_nothing_else(model, sandbox):
    out(sandbox, "mkdir -p /tmp/crannog-output; cd $_; touch -d 2001-01-01 mine.log {1..150}.out")
    path = file_named_in(model.run(command="seq 20000"))
    left = [each.path for each in sandbox.files.list("/tmp/crannog-output")]
    assert len(left) == 102 and {path, "/tmp/crannog-output/mine.log"} < set(left)
    text = model.run(command="rm -r /tmp/crannog-output; touch /tmp/crannog-output; seq 20000")
    sandbox.files.remove("/tmp/crannog-output")
    assert "could not be saved" in text and text.endswith("20000\n[Exit code 0]")


def test_a_background_server_is_published_logged_and_stopped(model, sandbox):
    model.write(path="site/index.html", content="héllo")
    started = model.run(command="python3 -m http.server 8000", cwd="site", background=True)
    eventually(lambda: sandbox.exec("echo >/dev/tcp/127.0.0.1/8000").success)
    assert model.ports() == "No port is published."
    assert (published := model.ports(port=8000)) == model.ports()
    assert urllib3.request("GET", published.split()[-1]).data.decode() == "héllo"
    assert "GET / HTTP" in model.read(path=file_named_in(started))
    assert model.run(command=re.search(r"kill -- -\d+", started)[0]) == "[Exit code 0]"
    eventually(lambda: all(process.last_seen.exit_code is not None for process in sandbox.processes()))
    assert "syntax error" in model.run(command="echo (", background=True)


def test_read_pages_through_a_file(model, sandbox):
    out(sandbox, "seq 300000 >numbers; : >empty; printf 'a\\n\\nb' >open; seq -f %0999g 100 >wide")
    assert model.read(path="numbers", offset=250_000, limit=2) == (
        "250000\t250000\n250001\t250001\n[There is more. Continue with offset=250002]"
    )
    assert model.read(path="numbers", offset=300_000, limit=1) == "300000\t300000"
    assert model.read(path="numbers", offset=400_000) == "[The file ends at line 300000]"
    assert model.read(path="empty") == "[The file is empty]"
    assert model.read(path="open") == "1\ta\n2\t\n3\tb"
    assert model.read(path="open", offset=9) == "[The file ends at line 3]"
    assert model.read(path="wide").endswith("049\n[There is more. Continue with offset=50]")


def test_read_shows_images_and_refuses_what_is_not_text(model, sandbox):
    sandbox.files.write("picture", picture := b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 2000)
    (image,) = model.call("read", path="picture").content
    assert (image.mime_type, base64.b64decode(image.data)) == ("image/png", picture)
    sandbox.files.write("picture", picture * 8)
    assert "smaller copy" in model.refused("read", path="picture")
    for path, cause in {
        "/bin/sh": "binary",
        "/tmp": "directory",
        "/dev/zero": "regular",
        "no": "/no",
    }.items():
        assert cause in model.refused("read", path=path)


@pytest.mark.parametrize(
    ("mark", "encoding", "end"),
    [(b"", "utf-8", "\n"), (codecs.BOM_UTF8, "utf-8", "\r\n"), (codecs.BOM_UTF16_LE, "utf-16-le", "\r\n")],
)
def test_edit_keeps_line_ends_encoding_and_mode(model, sandbox, mark, encoding, end):
    sandbox.files.write("script", mark + f"één{end}two{end}three".encode(encoding), mode=0o750)
    assert model.read(path="script") == "1\téén\n2\ttwo\n3\tthree"
    assert (
        model.edit(path="script", old_string="two\nthree", new_string="2\n½\n3") == "Edited script at line 2"
    )
    assert sandbox.files.read_bytes("script") == mark + f"één{end}2{end}½{end}3".encode(encoding)
    assert sandbox.files.stat("script").mode == 0o750


def test_an_edit_that_is_refused_changes_nothing(model, sandbox):
    sandbox.files.write("legacy", before := b"caf\xe9\nx\nx\n")
    assert "lines 2 and 3" in model.refused("edit", path="legacy", old_string="x", new_string="y")
    assert "is not in" in model.refused("edit", path="legacy", old_string="z", new_string="y")
    assert "not UTF-8" in model.refused("edit", path="legacy", old_string="caf", new_string="é")
    assert sandbox.files.read_bytes("legacy") == before
    assert "2 places" in model.edit(path="legacy", old_string="x", new_string="y", replace_all=True)
    assert sandbox.files.read_bytes("legacy") == b"caf\xe9\ny\ny\n"


def test_edits_that_are_sent_together_all_take_effect(model, sandbox):
    model.write(path="letters", content="abcdefgh")
    edits = [
        model.begin("edit", path="letters", old_string=old, new_string=old.upper()) for old in "abcdefgh"
    ]
    assert not any(edit.result().is_error for edit in edits)
    assert sandbox.files.read_text("letters") == "ABCDEFGH"


def test_searches_put_the_project_first(model, sandbox):
    for path in ("src/a.ts", "src/b.tsx", "c.py", "node_modules/d.ts", ".git/e.ts", "odd/\udcff"):
        sandbox.files.write(f"/tmp/p/{path}", "one\nTwo\n")
    found = ["/tmp/p/src/a.ts", "/tmp/p/src/b.tsx", "/tmp/p/node_modules/d.ts"]
    assert model.glob(pattern="**/*.{ts,tsx}", path="/tmp/p").split() == found
    assert model.glob(pattern=".git/*", path="/tmp/p") == "/tmp/p/.git/e.ts"
    assert model.glob(pattern="*", path="/tmp/p/odd") == "/tmp/p/odd/\\udcff"
    matches = model.grep(pattern="^t.o$", path="/tmp/p", include="**/*.{ts,tsx}", ignore_case=True)
    assert matches.split() == [f"{path}:2:Two" for path in found]
    assert model.grep(pattern="two", path="/tmp/p") == "No line matches."
    assert "`path`" in model.refused("grep", pattern="one", include="src/*.ts")
    assert "regular expression" in model.refused("grep", pattern="(")
    assert "braces" in model.refused("glob", pattern="{a,b}" * 40)


def test_a_long_list_is_left_in_a_file(model, sandbox):
    out(sandbox, "seq 1000 >thousand")
    text = model.grep(pattern=".", path="thousand")
    assert "The first 200 of 1,000 matches" in text and len(text.splitlines()) == 201
    assert len(sandbox.files.read_text(file_named_in(text)).splitlines()) == 1000


def test_a_snapshot_starts_another_sandbox(model, shared_home):
    model.write(path="kept", content="so far")
    assert model.snapshot(name="by-a-model").endswith("--snapshot by-a-model")
    assert "already" in model.refused("snapshot", name="by-a-model")
    with shared_home.create(snapshot="by-a-model") as copy:
        assert copy.files.read_text("kept") == "so far"
    Snapshot.get("by-a-model", client=shared_home.client).delete()


def test_the_model_is_told_once_that_the_sandbox_slept(model, sandbox):
    sandbox.hibernate()
    assert "was asleep" in model.call("run", command="true").content[1].text
    assert len(model.call("run", command="true").content) == 1


def test_every_tool_starts_at_the_workspace_whatever_the_images_directory(shared_home, tmp_path):
    layout = oci.image(oci.busybox(), WorkingDir="/app").layout(tmp_path)
    with shared_home.create(str(layout)) as box, over_stdio(shared_home.env, "--sandbox", box.id) as model:
        model.write(path="src/note", content="one")
        model.edit(path="src/note", old_string="one", new_string="two")
        assert "two" in model.run(command="cat src/note") and "two" in model.run(
            command="cat note", cwd="src"
        )
        assert "two" in model.read(path="src/note")
        assert model.grep(pattern="two", path="src") == "/workspace/src/note:1:two"
