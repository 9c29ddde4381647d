from concurrent.futures import ThreadPoolExecutor

import pytest

import crannog
from crannog import Policy, Profile, Sandbox, Secret, Service, Size, Snapshot
from tests.support import eventually, out

STAMP = "cat /proc/sys/kernel/random/uuid >/usr/local/stamp"
WEB = Service("web", "sleep 0.2; exec python -m http.server 8000", port=8000)


def stamp(sandbox):
    return out(sandbox, "cat /usr/local/stamp")


def setups(home):
    return [each for each in Snapshot.list(client=home.client) if each.name.startswith("setup-app")]


def test_a_profile_gives_defaults_and_the_create_goes_first(home, define):
    define(size="micro", env={"A": "profile", "B": "profile"}, ttl="1h", on_timeout="delete")
    usual, own = home.create(profile="app"), home.create(profile="app", size="small", env={"B": "own"}, ttl=0)
    assert (out(usual, "echo $A $B"), out(own, "echo $A $B")) == ("profile profile", "profile own")
    assert [(each.last_seen.size.name, each.last_seen.on_timeout) for each in (usual, own)] == [
        ("micro", "delete"),
        ("small", "stop"),
    ]
    assert usual.last_seen.expires_at and not own.last_seen.expires_at
    assert len(home.sandboxes(profile="app")) == 2


def test_versions_count_changes_and_guard_against_lost_edits(home, define):
    first = define(size="micro")
    assert (first.version, define(size="micro").version, define(size="small").version) == (1, 1, 2)
    with pytest.raises(crannog.ConflictError, match="meanwhile"):
        Profile.save("app", first.spec, version=1, client=home.client)
    with pytest.raises(crannog.ConflictError, match="already"):
        Profile.create("default", client=home.client)
    sandbox = home.create(profile="app")
    with pytest.raises(crannog.ConflictError, match=sandbox.name):
        Profile.delete("app", client=home.client)
    with pytest.raises(crannog.NotFoundError, match=r"Use default, python, node, .*app"):
        home.create(profile="gpu")


def test_the_operator_sets_the_default(own_home):
    home = own_home(CRANNOG_DEFAULT_PROFILE="team").start()
    with pytest.raises(crannog.NotFoundError, match="default_profile"):
        home.create()
    Profile.create("team", env={"A": "b"}, client=home.client)
    assert out(home.create(), "echo $A") == "b"


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"size": "huge"}, "micro, small"),
        ({"setups": ["true"]}, "setups"),
        ({"branch": "main"}, "no repository"),
        ({"repository": "https://me:pw@a.test/r"}, "holds a login"),
        ({"pool": {"floor": 2, "ceiling": 1}}, "below its floor"),
        ({"services": [WEB, WEB]}, "one name"),
        ({"network": {"allow": ["a b"]}}, "a b"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_profile_is_refused(define, fields, words):
    with pytest.raises(crannog.InvalidRequestError, match=words):
        define(**fields)


def test_setup_runs_once_for_each_definition(home, define):
    define(setup=[STAMP, ["touch", "a b"]])
    with ThreadPoolExecutor() as threads:
        together = list(threads.map(lambda _: home.create(profile="app"), range(4)))
    define(size="micro", ttl="1h")
    (first,) = {stamp(each) for each in (*together, home.create(profile="app"))}
    assert out(together[0], "ls") == "a b"
    define(env={"A": "b"})
    assert stamp(home.create(profile="app")) != first == stamp(together[0])
    assert (len(setups(home)), len(home.sandboxes())) == (1, 6)


def test_a_setup_is_not_given_readable_secrets(home, define):
    Secret.set("pw", "hunter2", readable=True, client=home.client)
    define(setup="echo ${PW-unset} >seen", secrets="pw")
    assert out(home.create(profile="app"), "cat seen; echo $PW") == "unset\nhunter2"
    Secret.delete("pw", client=home.client)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        (
            {"setup": ["true", "echo last words >&2; (exit 7)\necho never"]},
            "setup of the profile app exited with 7",
        ),
        ({"setup": "echo last words; sleep 999", "setup_timeout": 2}, "took too long"),
        ({"services": [Service("db", "echo last words; exit 3", port=5432)]}, "service db exited with 3"),
        (
            {"services": [Service("db", "echo last words; cat", ready="false", timeout=2)]},
            "not ready after 2 s",
        ),
    ],
    ids=["setup", "slow setup", "service", "slow service"],
)
def test_a_failure_gives_a_failed_sandbox_with_the_log(home, define, fields, words):
    define(**fields)
    with pytest.raises(crannog.SandboxFailedError, match=f"{words}.*last words.*crannog logs broken"):
        home.create(profile="app", name="broken")
    assert Sandbox.get("broken", client=home.client).last_seen.status == "failed"
    assert "last words" in home.cli("logs", "broken").stdout.splitlines()
    assert setups(home) == []


def test_services_are_ready_on_create_fork_and_wake(home, define):
    backgrounded = Service("late", "rm -f up; (sleep 0.2; touch /dev/shm/up) &", ready="test -e /dev/shm/up")
    define(services=[WEB, backgrounded])
    check = "curl -fso /dev/null localhost:8000 && ls /dev/shm"
    sandbox = home.create(profile="app")
    assert out(sandbox, check) == out(sandbox.fork()[0], check) == "up"
    sandbox.hibernate()
    assert out(sandbox, check) == "up"
    assert "GET /" in home.cli("logs", sandbox.id, "service-web").stderr


@pytest.mark.parametrize("rest", ["info", "pause", "hibernate"])
def test_a_piece_of_work_follows_its_profile_and_keeps_its_files(home, define, rest):
    define(setup=["echo old | tee ~/tool ~/gone ~/edited made dropped /usr/local/stamp"])
    sandbox, unkeyed = home.create(profile="app", key="work"), home.create(profile="app")
    out(sandbox, "rm dropped ~/gone; echo mine | tee mine ~/edited /tmp/scratch; mkdir -m 500 locked")
    getattr(sandbox, rest)()
    setup = ["echo new | tee ~/tool ~/gone ~/edited made dropped /usr/local/stamp"]
    define(setup=setup, size=Size(memory="1G"), services=[WEB])
    assert out(sandbox, "cat /usr/local/stamp ~/tool ~/edited made mine").split() == [
        "new",
        "new",
        "mine",
        "old",
        "mine",
    ]
    assert out(sandbox, "ls . /tmp ~; touch more ~/more; curl -fso /dev/null localhost:8000").split() == (
        [".:", "locked", "made", "mine", "/home/user:", "edited", "tool", "/tmp:"]
    )
    assert home.create(profile="app", key="work").id == sandbox.id
    assert (sandbox.info().profile_version, sandbox.info().size.memory, stamp(unkeyed)) == (2, 1 << 30, "old")
    (before,) = [each for each in Snapshot.list(client=home.client) if each.info.sandbox == sandbox.name]
    assert out(home.create(snapshot=before), "cat /tmp/scratch /usr/local/stamp") == "mine\nold"
    define(setup=["echo newest >~/tool"])
    assert out(sandbox, "cat ~/tool ~/edited made mine").split() == ["newest", "mine", "old", "mine"]


def test_a_command_under_way_is_not_cut_off_by_a_new_version(home, define):
    define(setup="echo old >/usr/local/stamp")
    sandbox = home.create(profile="app", key="work")
    events = sandbox.exec_stream("echo started; until [ -e go ]; do sleep 0.02; done; echo whole")
    next(events)
    define(setup="echo new >/usr/local/stamp")
    assert out(sandbox, "cat /usr/local/stamp; touch go") == "old"
    assert [event.data for event in events] == ["whole\n", 0]
    eventually(lambda: stamp(sandbox) == "new")


def test_a_version_whose_setup_fails_leaves_the_work_as_it_was(home, define):
    define(setup="echo old >/usr/local/stamp")
    sandbox = home.create(profile="app", key="work")
    define(setup="echo broken; false")
    with pytest.raises(crannog.SandboxFailedError, match="broken"):
        stamp(sandbox)
    assert (stamp(sandbox), sandbox.info().profile_version) == ("old", 1)


def test_a_setup_that_is_overtaken_by_an_edit_keeps_its_variables_and_spares_the_newer(home, define):
    wait = "until getent ahostsv4 go.test >/dev/null || [ $V = new ]; do sleep 0.05; done"
    define(env={"V": "old"}, setup=[wait, "echo $V $RANDOM$RANDOM >/usr/local/stamp"])
    with ThreadPoolExecutor() as threads:
        slow = threads.submit(home.create, profile="app")
        eventually(lambda: "go.test" in [event.host for event in Policy(client=home.client).log()])
        define(env={"V": "new"})
        newer = stamp(home.create(profile="app"))
        define(network={"allow": ["go.test"]})
        assert stamp(slow.result()).startswith("old")
    assert stamp(home.create(profile="app")) == newer
