"""A server that has gVisor, and what it may run once an operator requires that."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from crannog import (
    ForbiddenError,
    Pool,
    PoolConfig,
    Profile,
    ProfileSpec,
    Sandbox,
    Session,
    UnsupportedError,
    Workspace,
)
from tests.runners.support import running_runner
from tests.server.support import running_server
from tests.support import eventually, out

TOO_WEAK = "requires the isolation user-kernel, and the provider native gives shared-kernel"


@pytest.fixture(scope="module")
def server():
    with running_server(CRANNOG_PROVIDERS="auto", CRANNOG_MICROVM_KERNEL=os.devnull + "/none") as server:
        yield server


@pytest.fixture
def admin(server):
    return server.new_workspace()


def test_a_server_prefers_its_strongest_and_says_what_it_lacks(admin):
    listed = {each.name: each for each in Workspace(admin.client).providers()}
    assert [name for name in listed if listed[name].is_default] == ["gvisor"]
    assert (listed["microvm"].status, listed["microvm"].usable) == ("unavailable", False)
    with pytest.raises(UnsupportedError, match="microvm is not available") as refusal:
        admin.create(provider="microvm")
    assert listed["microvm"].missing.partition(". ")[0] in refusal.value.message
    with admin.create() as sandbox:
        assert (sandbox.last_seen.provider, sandbox.last_seen.isolation) == ("gvisor", "user-kernel")
        assert admin.server.state.note(sandbox)["provider"] == "gvisor"


def test_nothing_runs_on_less_than_the_workspace_requires_and_files_stay_reachable(admin):
    member = admin.invite("ada")
    old = member.create(provider="native", key="work")
    out(old, "echo work >file")
    session = Session.start("shell", provider="native", client=member.client)
    session.send("true")
    with pytest.raises(ForbiddenError, match=r"policy\.manage"):
        Workspace(member.client).require_isolation("user-kernel")

    Workspace(admin.client).require_isolation("user-kernel")
    assert old.info().state == "paused (disk)" and not list(admin.server.state.path.glob("run/sb-*"))
    with pytest.raises(ForbiddenError, match=r"policy\.manage"):
        Workspace(member.client).require_isolation("shared-kernel")
    for attempt in (
        lambda: member.create(provider="native"),
        lambda: member.create(key="work"),
        lambda: old.exec("true"),
        lambda: old.files.read_text("file"),
        lambda: old.run_code("1"),
        lambda: Sandbox.wake(old.id, client=member.client),
        old.fork,
    ):
        with pytest.raises(ForbiddenError, match=TOO_WEAK):
            attempt()
    assert TOO_WEAK in session.send("true").error
    call = {"name": "run", "arguments": {"command": "true"}}
    reply = member.call(
        "POST", f"/mcp?sandbox={old.id}", {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}
    )
    assert TOO_WEAK in str(reply)
    assert all(each["unsaved"] for each in admin.call("GET", "/v1/inactive"))  # It ran no Git to look.
    assert not list(admin.server.state.path.glob("run/sb-*"))

    with member.create(snapshot=old.snapshot()) as heir:
        assert (heir.last_seen.provider, heir.files.read_text("file")) == ("gvisor", "work\n")
    Workspace(admin.client).require_isolation("virtual-machine")
    with pytest.raises(UnsupportedError, match="microvm is not available"):
        member.create()
    session.delete()
    old.delete()


def test_a_profile_takes_its_setup_and_pool_to_a_strong_enough_provider(home):
    def save(**fields):
        spec = ProfileSpec(setup=("true",), pool=PoolConfig(floor=1), **fields)
        Profile.save("strangers", spec, client=home.client)

    save()
    plain, early = home.create(), home.create(profile="strangers")
    assert (plain.last_seen.provider, early.last_seen.provider) == ("native", "native")
    with pytest.raises(ForbiddenError, match=TOO_WEAK):
        save(provider="native", least_isolation="user-kernel")
    save(least_isolation="user-kernel")
    assert (plain.info().status, early.info().kept) == ("running", "disk")
    with pytest.raises(ForbiddenError, match=f"profile strangers {TOO_WEAK}"):
        home.create(profile="strangers", provider="native")

    def pool():
        return Pool.list(client=home.client)[0]

    hits = Pool.warm_up("strangers", client=home.client).hits
    claimed = home.create(profile="strangers")
    assert claimed.last_seen.isolation == "user-kernel" and pool().hits == hits + 1
    assert home.note(claimed)["provider"] == "gvisor"
    assert "--force" in home.cli("isolation", "user-kernel", check=False).stderr
    assert plain.info().status == "running"
    for sandbox in (early, claimed):
        sandbox.delete()
    Profile.delete("strangers", client=home.client)


def test_a_start_that_is_under_way_ends_when_more_is_required(admin):
    admin.call(
        "PUT",
        "/v1/profiles/slow",
        {"services": [{"name": "a", "command": "sleep 999", "port": 80, "timeout": 999}]},
    )
    with ThreadPoolExecutor() as threads:
        creation = threads.submit(admin.create, profile="slow", provider="native", name="slow")
        (found,) = eventually(lambda: Sandbox.list(client=admin.client))
        note = admin.server.state.path / "run" / found.id
        eventually(note.exists)
        Workspace(admin.client).require_isolation("user-kernel")
        assert found.info().status == "failed" and eventually(lambda: not note.exists())
        assert TOO_WEAK in str(creation.exception())


def test_a_provider_that_is_no_longer_listed_starts_nothing(own_home):
    home = own_home().start()
    old = home.create()
    home.cli("daemon", "stop")
    home.env["CRANNOG_PROVIDERS"] = "gvisor"
    home.start()
    for attempt in (lambda: old.exec("true"), old.fork):
        with pytest.raises(UnsupportedError, match="the setting providers leaves it out"):
            attempt()


def test_only_who_manages_policy_lowers_a_profile(admin):
    Profile.save("default", ProfileSpec(least_isolation="user-kernel"), client=admin.client)
    editor = admin.with_scopes("profile.manage").client
    with pytest.raises(ForbiddenError, match=r"policy\.manage"):
        Profile.save("default", ProfileSpec(), client=editor)
    with pytest.raises(ForbiddenError, match=r"policy\.manage"):
        Profile.delete("default", client=editor)


def test_a_move_does_not_weaken_a_sandbox_or_go_where_it_is_refused(home, admin):
    env = home.env | {"CRANNOG_URL": admin.server.url, "CRANNOG_API_KEY": admin.key}
    Workspace(admin.client).require_isolation("user-kernel")
    source = home.create(name="web")
    done = home.cli("move", "web", "--to", "cloud", "--sandbox-provider", "native", env=env, check=False)
    assert "requires the isolation user-kernel" in done.stderr and source.info().status == "running"
    source.delete()
    admin.create(name="web").files.write("file", "work\n")
    home.cli("move", "web", "--to", "local", env=env)
    [back] = home.sandboxes()
    assert (back.last_seen.provider, back.files.read_text("file")) == ("gvisor", "work\n")


def test_a_runner_gives_the_isolation_and_the_memory_of_its_provider(admin):
    with running_runner(admin, "--provider", "native") as runner:
        early = runner.create()
        runner.stop()
        runner.until("offline").start("--provider", "gvisor")
        with pytest.raises(UnsupportedError, match="cannot save processes"):
            early.hibernate(memory=True)
        assert early.info().status == "running"
        early.delete()
        Workspace(admin.client).require_isolation("user-kernel")
        sandbox = admin.create()
        assert (sandbox.last_seen.provider, sandbox.last_seen.isolation) == ("office", "user-kernel")
        process = sandbox.spawn("sleep 1000")
        sandbox.hibernate(memory=True)
        [fork] = sandbox.fork()
        for each in (sandbox, fork):
            assert [(one.id, one.last_seen.exit_code) for one in each.processes()] == [(process.id, None)]
        with pytest.raises(UnsupportedError, match="need the provider office"):
            admin.create(snapshot=sandbox.snapshot(memory=True), provider="cloud")
        fork.delete()
        sandbox.hibernate(memory=False)
        Workspace(admin.client).require_isolation("shared-kernel")
        runner.stop()
        runner.until("offline").start("--provider", "native")
        for use in (lambda: sandbox.exec("true"), sandbox.fork):
            with pytest.raises(ForbiddenError, match="isolation user-kernel"):
                use()
        sandbox.delete()


def test_memory_stays_with_its_owner_and_counts_in_the_quota(admin):
    def disk_used():
        return admin.call("GET", "/v1/workspaces")[0]["used"]["disk"]

    member = admin.invite("ada")
    sandbox = member.create()
    sandbox.spawn(["sleep", "1000"])
    before = disk_used()
    sandbox.hibernate()
    asleep, snapshot = disk_used(), sandbox.snapshot(memory=True)
    assert asleep - before == snapshot.info.memory > 0
    assert disk_used() - asleep == snapshot.info.memory + snapshot.info.size

    theirs = Sandbox.get(sandbox.id, client=admin.client)
    for attempt in (
        lambda: theirs.snapshot(memory=True),
        lambda: theirs.fork(memory=True),
        lambda: admin.create(snapshot=snapshot),
    ):
        with pytest.raises(ForbiddenError, match="secrets"):
            attempt()
    with theirs.fork()[0] as fork:
        assert "Only ada" in fork.last_seen.processes_lost and not fork.processes()
    Workspace(admin.client).remove_member("ada")
    state = admin.server.state.path
    assert not theirs.info().processes_kept and not [
        *state.glob("layers/snap-*/saved"),
        *state.glob("sandboxes/*/memory/saved"),
    ]
    theirs.delete()
