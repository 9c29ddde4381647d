"""The provider's part in keeping processes. tests/choosing has that of the control plane."""

import json
import zlib

import pytest

from crannog import ConflictError, Sandbox, SandboxFailedError
from crannog.providers.native.instance import RUN_DIRECTORY
from tests.network.site import serving
from tests.support import eventually, out

# It answers each line with how many it has had, and with what clones do and do not share.
COUNTER = """
import itertools, os, random, socket, sys, time
random.random()
outward = socket.create_connection(("api.test", int(sys.argv[1])))
for count, _ in zip(itertools.count(1), sys.stdin):
    with open("answer", "w") as file:
        print(count, random.random(), os.urandom(8).hex(), time.time() > float(_), file=file)
"""


def ask(sandbox, counter, moment):
    out(sandbox, ["rm", "-f", "answer"])
    sandbox.process(counter.id).write(f"{moment}\n")
    return eventually(lambda: sandbox.exec(["cat", "answer"]).stdout).split()


def test_clones_go_on_from_one_instant_with_their_network(home):
    with serving() as site:
        sandbox = home.create(provider="gvisor", allow=["*.test", "127.0.0.1"])
        counter = sandbox.spawn(["python3", "-S", "-c", COUNTER, str(site.server_port)])
        ask(sandbox, counter, 0)
        out(sandbox, ["curl", "-fsS", site.url()])  # It leaves a socket in TIME_WAIT.
        (clone,) = sandbox.fork(memory=True)
        first, second = (
            ask(each, counter, clone.last_seen.created_at.timestamp()) for each in (sandbox, clone)
        )
        assert (first[0], first[3]) == (second[0], second[3]) == ("2", "True")
        assert (first[1] == second[1], first[2] == second[2]) == (True, False)
        assert out(clone, ["curl", "-fsS", site.url("/path")]) == out(
            sandbox, ["curl", "-fsS", site.url("/path")]
        )


@pytest.mark.parametrize(
    ("holding", "named"),
    [
        ("held = open('gone', 'w'); os.unlink('gone')", "deleted /workspace/gone"),
        ("held = socket.create_server(('', 80)); (poll := select.epoll()).register(held)", "epoll"),
    ],
    ids=["a deleted file", "a socket in epoll"],
)
def test_what_would_end_the_sandbox_is_refused_and_it_goes_on(sandbox, holding, named):
    script = f"import os, select, socket; {holding}; print(flush=True); print(input())"
    holder = sandbox.spawn(["python3", "-S", "-c", script])
    eventually(lambda: holder.info().output_bytes)
    try:
        sandbox.hibernate(memory=True)
    except ConflictError as error:  # Later releases of runsc can save it.
        assert named in error.message
    holder.write("alive\n")
    assert holder.wait().stdout == "\nalive\n"


@pytest.mark.parametrize("fault", ["damaged", "another runsc", "has changed"])
def test_an_image_that_does_not_fit_is_not_restored(home, sandbox, fault):
    sandbox.spawn(["sh", "-c", "echo kept >file; exec sleep 1000"])
    eventually(lambda: sandbox.exec(["test", "-s", "file"]).success)
    sandbox.hibernate(memory=True)
    assert not any(sandbox.id in group for group in home.cgroups())
    image = home.path / "sandboxes" / sandbox.id / "memory/saved"
    manifest = json.loads((image / "manifest.json").read_text())
    if fault == "damaged":
        with open(image / "checkpoint.img", "r+b") as file:
            file.seek(5000)
            file.write(b"damage")
    elif fault == "another runsc":
        manifest["makings"]["runsc"] = "0"
    else:  # As if the host had upgraded each program in use.
        stamps = json.dumps(
            dict.fromkeys(json.loads((image / "stamps.json").read_text()), (0, 0, 0))
        ).encode()
        (image / "stamps.json").write_bytes(stamps)
        manifest["files"]["stamps.json"] = [len(stamps), zlib.crc32(stamps)]
    (image / "manifest.json").write_text(json.dumps(manifest))
    woken = Sandbox.wake(sandbox.id, client=home.client)
    assert fault in woken.last_seen.processes_lost
    assert (out(woken, ["cat", "file"]), list(image.parent.rglob("*"))) == (
        "kept",
        [image.with_name("draft")],
    )


def test_a_cell_has_only_the_draft_and_its_length_is_not_trusted(home, sandbox):
    keeper = json.loads((home.path / RUN_DIRECTORY / sandbox.id).read_text())["pid"]
    draft = home.path / "sandboxes" / sandbox.id / "memory/draft"
    assert draft.samefile(f"/proc/{keeper}/root/memory")
    with open(draft / "sparse", "wb") as file:
        file.truncate(1 << 40)
    with pytest.raises(SandboxFailedError, match="larger than"):
        sandbox.hibernate(memory=True)
    assert not draft.exists()
