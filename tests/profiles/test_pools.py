import asyncio
import os
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest

import crannog
from crannog import (
    AsyncSandboxManager,
    Environment,
    Pool,
    PoolConfig,
    Profile,
    Sandbox,
    SandboxManager,
    Secret,
    Service,
)
from crannog.control.pools.pool import Pool as PoolState
from tests.profiles.test_profiles import STAMP, stamp
from tests.support import eventually, out


def pool(home, name="app"):
    return next(each for each in Pool.list(client=home.client) if each.profile == name)


def members(home):
    """The ids of the guests that run and are nobody's."""
    return {note.name for note in home.path.glob("run/sb-*")} - {each.id for each in home.sandboxes()}


@pytest.fixture
def warm(home, define):
    def warm(floor=2, ceiling=None, **fields):
        options = {name: fields.pop(name) for name in PoolConfig.__struct_fields__ if name in fields}
        define(pool=PoolConfig(floor, ceiling, **options), **fields)
        Pool.warm_up("app", client=home.client)
        return eventually(lambda: len(found := members(home)) == floor and found)

    yield warm


def test_a_claim_takes_its_own_name_variables_secrets_rules_and_term(home, warm):
    ready = warm(services=[Service("web", "python -m http.server 8000", port=8000, early=True)])
    assert home.sandboxes() == []
    with pytest.raises(crannog.SandboxNotFoundError):
        Sandbox.get(min(ready), client=home.client)
    Secret.set("pw", "hunter2", readable=True, client=home.client)
    own = {"env": {"A": "b"}, "secrets": "pw", "allow": ["site.test"], "ttl": "1h", "key": "work"}
    mine, plain = home.create(profile="app", name="mine", **own), home.create(profile="app")
    assert {mine.id, plain.id} == ready
    report = (
        "curl -fso /dev/null localhost:8000 && echo $A $PW $(getent ahostsv4 site.test >/dev/null; echo $?)"
    )
    assert (out(mine, report), out(plain, report)) == ("b hunter2 0", "2")
    assert Sandbox.get("mine", client=home.client).id == home.create(profile="app", key="work").id == mine.id
    assert mine.last_seen.expires_at and not plain.last_seen.expires_at and mine.last_seen.owner
    Secret.delete("pw", client=home.client)


def test_a_service_has_the_sandboxs_variables_whether_or_not_there_is_a_pool(home, warm):
    service = Service("web", "echo $A >/tmp/seen", ready="test -s /tmp/seen")
    ready = warm(floor=1, env={"A": "pool"}, services=[service])
    own, same = (home.create(profile="app", env={"A": value}) for value in ("mine", "pool"))
    assert (out(own, "cat /tmp/seen"), out(same, "cat /tmp/seen"), {same.id}) == ("mine", "pool", ready)
    with pytest.raises(crannog.InvalidRequestError, match="port 1, where Crannog listens"):
        Profile.edit("app", services=[Service("web", "true", port=1)], client=home.client)


def test_no_member_is_handed_out_twice(home, define):
    define(setup=STAMP)

    async def claim_many():
        async with AsyncSandboxManager({"app": PoolConfig(3, 6)}, client=home.client) as manager:
            await manager.warm_up()
            claimed = await asyncio.gather(*(manager.acquire() for _ in range(20)))
            same = await asyncio.gather(*(manager.acquire(key="one") for _ in range(5)))
            results = await asyncio.gather(*(each.exec("mkdir only-once") for each in claimed))
            return claimed, same, results, (await manager.metrics())["app"]

    claimed, same, results, metrics = asyncio.run(claim_many())
    assert (len({each.id for each in claimed}), len({each.id for each in same})) == (20, 1)
    assert all(result.success for result in results)
    assert metrics.hits >= 3 and 0 < metrics.hit_rate <= 1 and metrics.latency_p50 <= metrics.latency_p95
    eventually(lambda: not members(home))


def test_what_does_not_fit_a_member_is_created_cold(home, warm, tmp_path):
    ready = warm(1)
    others = [home.create(profile="app", size="micro"), home.create(profile="app", mounts=[tmp_path])]
    assert ready.isdisjoint(each.id for each in others)
    assert {home.create(profile="app", size="small").id} == ready


def test_no_stale_member_is_handed_out(home, define, warm):
    Environment.set("mode", {"MODE": "one"}, client=home.client)
    warm(setup="echo one >/usr/local/stamp")
    define(setup="echo two >/usr/local/stamp")
    assert stamp(home.create(profile="app")) == "two"
    service = Service("note", "echo $MODE >/usr/local/stamp; sleep 999", ready="test -s /usr/local/stamp")
    warm(setup=[], environment="mode", services=[service])
    Environment.set("mode", {"MODE": "three"}, client=home.client)
    assert stamp(home.create(profile="app", environment=None)) == "three"
    define(environment=None)
    Environment.delete("mode", client=home.client)


def test_it_grows_under_demand_and_shrinks_when_quiet(home, define, warm):
    warm(1, 3, shrink_after=600)
    for _ in range(4):
        home.create(profile="app")
    eventually(lambda: pool(home).ready == 3)
    assert (pool(home).target, pool(home).starting) == (3, 0)
    define(pool=PoolConfig(1, 3, shrink_after=0.1))
    eventually(lambda: len(members(home)) == 1)


def test_dead_and_old_members_are_replaced(home, define, warm):
    (dead,) = warm(1)
    os.kill(home.note(SimpleNamespace(id=dead))["pid"], signal.SIGKILL)
    (second,) = eventually(lambda: pool(home).ready and members(home) - {dead})
    define(pool=PoolConfig(1, max_age=0.3))
    eventually(lambda: members(home) - {second} and second not in members(home))


def test_a_member_whose_service_has_died_is_not_handed_out(home, warm):
    (member,) = warm(1, services=[Service("web", ["sleep", "987654"])])
    guest = home.note(SimpleNamespace(id=member))["pid"]
    find = ["pgrep", "-P", str(guest), "-f", "987654"]
    os.kill(int(eventually(lambda: subprocess.run(find, capture_output=True).stdout)), signal.SIGKILL)
    eventually(lambda: subprocess.run(["pgrep", "-P", str(guest), "sleep"], capture_output=True).returncode)
    assert home.create(profile="app").id != member


def test_an_empty_pool_can_fail_and_says_why(home, define):
    define(setup="echo broken; false", pool=PoolConfig(2, on_empty="fail"))
    with pytest.raises(crannog.SandboxFailedError, match="broken"):
        Pool.warm_up("app", client=home.client)
    with pytest.raises(crannog.CapacityError, match=r"empty.*broken"):
        home.create(profile="app")
    define(setup="true")
    assert Pool.warm_up("app", client=home.client).failure is None


def test_failures_are_retried_ever_less_often():
    state, pauses = PoolState("w", "p"), []
    for _ in range(12):
        state.fail("no", 0)
        pauses.append(state.retry_at)
    assert pauses[:4] == [1, 2, 4, 8] and pauses[-1] == 300


def test_clear_reruns_the_setup_and_refills(home, warm):
    warm(setup=STAMP)
    before = stamp(home.create(profile="app"))
    assert Pool.clear("app", client=home.client).ready == 2
    assert stamp(home.create(profile="app")) != before


def test_a_managers_pool_ends_with_its_process(home):
    script = """import os, crannog
crannog.SandboxManager({"default": crannog.PoolConfig(floor=2)}).warm_up()
print(crannog.Pool.list()[0].ready, flush=True)
os._exit(0)"""
    assert subprocess.run([sys.executable, "-c", script], env=home.env, capture_output=True).stdout == b"2\n"
    eventually(lambda: not Pool.list(client=home.client) and not members(home))


def test_members_are_not_usage_and_a_pool_returns_after_a_crash(own_home):
    home = own_home().start()
    Profile.create("app", setup=STAMP, pool=PoolConfig(2), client=home.client)
    with SandboxManager({"app": PoolConfig(1)}, client=home.client) as manager:
        manager.warm_up()
        assert '"sizes": []' in home.cli("usage", "--json").stdout
        claimed = manager.acquire()
    before = members(home)
    home.kill_daemon()
    home.start()
    eventually(lambda: len(members(home)) == pool(home).ready == 2 and before.isdisjoint(members(home)))
    assert stamp(claimed) == stamp(home.create(profile="app"))
    home.cli("daemon", "stop")
    eventually(lambda: not home.processes())
