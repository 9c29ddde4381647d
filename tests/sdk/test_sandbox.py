import asyncio
import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import pytest

import crannog
from crannog import AsyncSandbox, Sandbox
from tests.support import commands_in, eventually, out


def test_leaving_the_block_deletes_it(home):
    with home.create(name="web") as sandbox:
        assert Sandbox.get("web", client=home.client).id == sandbox.id
        info = sandbox.info()
        assert (info.status, info.provider, info.profile) == ("running", "native", "default")
        assert (info.size.name, info.size.cpus, info.size.memory, info.size.disk) == (
            "small",
            2,
            4 << 30,
            10 << 30,
        )
    assert sandbox.info().status == "destroyed"
    sandbox.delete()
    for call in (lambda: Sandbox.get("web", client=home.client), lambda: sandbox.exec("true")):
        with pytest.raises(crannog.SandboxNotFoundError):
            call()
    assert home.create(name="web").id != sandbox.id


def test_listing_filters(home):
    a = home.create(used_by={"team": "red", "conversation": "c 1&2"})
    b = home.create(used_by={"team": "blue"})

    def ids(**filters):
        return [sandbox.id for sandbox in home.sandboxes(**filters)]

    assert ids() == ids(status="running") == ids(profile="default") == ids(label="team") == [a.id, b.id]
    assert ids(label={"team": "red", "conversation": "c 1&2"}) == [a.id]
    assert ids(label="team=green") == ids(status="paused") == ids(profile="other") == []
    with pytest.raises(crannog.InvalidRequestError, match="asleep"):
        ids(status="asleep")


def test_one_key_gives_one_sandbox(home):
    with ThreadPoolExecutor(8) as threads:
        assert len(set(threads.map(lambda _: home.create(key="work").id, range(8)))) == 1


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"name": "has space"}, "has space"),
        ({"size": "huge"}, "micro, small"),
        ({"size": crannog.Size(memory="1K")}, "memory must be"),
        ({"size": crannog.Size(cpus=float("nan"))}, "cpus"),
        ({"image": "Not An Image"}, "no image"),
        ({"provider": "moon"}, "Use auto, native"),
        ({"network": "open"}, "network"),
        ({"allow": ["http://x/"]}, "http://x/"),
        ({"mounts": ["/no/such/directory"]}, "not a directory"),
        ({"env": {"A": "\0"}}, "NUL"),
    ],
    ids=str,
)
def test_a_bad_request_is_named_and_makes_nothing(home, options, words):
    with pytest.raises(crannog.InvalidRequestError, match=words):
        home.create(**options)
    assert home.sandboxes() == []


def test_a_taken_name_is_refused(home):
    home.create(name="one")
    with pytest.raises(crannog.ConflictError, match="one"):
        home.create(name="one")


def test_a_failed_create_leaves_nothing_running_and_can_be_deleted(home, tmp_path):
    eventually(lambda: not list(home.path.glob("run/*")))
    groups = home.cgroups()
    with pytest.raises(crannog.CrannogError, match=r"Not a directory|Invalid"):
        home.create(mounts={tmp_path: "/etc/passwd/beneath"})
    (failed,) = Sandbox.list(status="failed", client=home.client)
    assert "did not start" in failed.info().failure
    assert (list(home.path.glob("run/*")), list(home.path.glob("sandboxes/sb-*")), home.cgroups()) == (
        [],
        [],
        groups,
    )
    with pytest.raises(crannog.SandboxNotRunningError, match="failed"):
        failed.exec("true")
    failed.delete()
    assert failed.info().status == "destroyed"


def test_a_handle_works_after_a_fork(sandbox):
    sandbox.exec("true")
    child = multiprocessing.get_context("fork").Process(target=sandbox.files.write, args=("from", "child"))
    child.start()
    child.join()
    assert out(sandbox, "cat from") == "child"


def test_the_async_sdk(home, tmp_path):
    async def use(number):
        async with await AsyncSandbox.create(client=home.client) as sandbox:
            (tmp_path / f"in{number}").write_text(str(number) * 500_000)
            await sandbox.files.upload(tmp_path / f"in{number}", "file")
            await sandbox.files.download("file", tmp_path / f"out{number}")
            process = await sandbox.spawn("cat")
            await process.write("x", close=True)
            events = [event.data async for event in sandbox.exec_stream("cat", stdin="in")]
            return (await sandbox.exec("head -c 1 file")).stdout, (await process.wait()).stdout, events

    async def main():
        return await asyncio.gather(*map(use, range(10)))

    assert asyncio.run(main()) == [(str(number), "x", ["in", 0]) for number in range(10)]
    assert (tmp_path / "out7").read_text() == "7" * 500_000


def test_cancelling_an_async_exec_ends_the_command(home, sandbox):
    async def main():
        same = await AsyncSandbox.get(sandbox.id, client=home.client)
        running = asyncio.create_task(same.exec("touch started; sleep 999"))
        while not await same.files.exists("started"):
            await asyncio.sleep(0.02)
        running.cancel()
        with pytest.raises(asyncio.CancelledError):
            await running

    asyncio.run(main())
    eventually(lambda: commands_in(sandbox) == [])


def test_a_server_in_the_environment_is_used_unless_a_home_is_given(monkeypatch, tmp_path):
    monkeypatch.setenv("CRANNOG_URL", "https://crannog.example")
    assert (crannog.Client(api_key="key").url, crannog.Client(home=tmp_path).url) == (
        "https://crannog.example",
        None,
    )


def test_every_export_exists():
    assert {"Sandbox", "AsyncSandbox", "Client", "Size", "CrannogError", "CommandTimeoutError"} < set(
        crannog.__all__
    )
    assert all(getattr(crannog, name) for name in crannog.__all__)
