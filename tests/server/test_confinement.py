"""What a tenant cannot get from the server: its paths, its networks, or more than a quota."""

import pytest

import crannog
from crannog import Policy, Pool, PoolConfig, Quota, Sandbox, Size, Workspace
from tests.network.site import serving
from tests.support import eventually, out


def test_no_field_names_a_path_on_the_server(admin, tmp_path):
    (tmp_path / "etc").mkdir()
    for method, path, body, words in (
        ("POST", "/v1/sandboxes", {"mounts": [{"source": str(tmp_path)}]}, "cp"),
        ("POST", "/v1/sandboxes", {"image": str(tmp_path)}, "cannot be a directory"),
        ("POST", "/v1/sandboxes", {"image": "/no/such/directory"}, "cannot be a directory"),
        ("POST", "/v1/sandboxes", {"image": "../layers"}, "no image"),
        ("PUT", "/v1/profiles/p", {"image": str(tmp_path)}, "cannot be a directory"),
        ("POST", "/v1/images/pull", {"reference": str(tmp_path)}, "cannot be pulled"),
    ):
        response = admin.request(method, path, body)
        assert (response.status, words in response.data.decode()) == (400, True), response.data


def test_a_member_can_narrow_the_policy_and_never_widen_it(admin):
    ada = admin.invite("ada")
    Policy(client=admin.client).allow("**.site.test", "site.test:443")
    for wider in ({"network": "allow-all"}, {"allow": ["other.test"]}, {"allow": ["site.test"]}):
        with pytest.raises(crannog.ForbiddenError, match=r"policy\.manage"):
            ada.create(**wider)
    sandbox = ada.create(network="deny-all", allow=["*.a.site.test", "GET site.test:443/a"])
    for widen in (
        lambda: sandbox.policy.allow("other.test"),
        lambda: Policy(client=ada.client).deny("a.test"),
    ):
        with pytest.raises(crannog.ForbiddenError):
            widen()
    Policy(sandbox=sandbox.id, client=admin.client).allow("granted.test")

    def resolvable(sandbox):
        return out(
            sandbox, "for name in b.a.site granted; do getent ahostsv4 $name.test >/dev/null; echo $?; done"
        )

    assert (resolvable(sandbox), resolvable(sandbox.fork()[0])) == ("0\n0", "0\n2")
    Policy(client=admin.client).remove("**.site.test")
    assert resolvable(sandbox) == "2\n0"


def test_only_the_servers_own_configuration_opens_private_addresses(own_server):
    with serving() as granted, serving() as other:
        server = own_server(
            "--allow-private", f"127.0.0.1:{granted.port}", CRANNOG_HOSTS="api.test=127.0.0.1"
        )
        sandbox = server.admin.create(allow=["api.test", "127.0.0.1"])
        assert out(sandbox, f"curl -sS {granted.url('/a')}") == "/a"
        for url in (other.url(), f"http://api.test:{server.url.rpartition(':')[2]}/healthz"):
            assert not sandbox.exec(f"curl -sS {url}").success
            assert sandbox.denials()[-1].reason == "private-address"
        assert f"127.0.0.1:{granted.port}" in server.admin.cli("policy", "ls").stdout


def test_quotas_of_sandboxes_memory_and_disk(server, admin):
    name = admin.call("GET", "/v1/me")["workspace"]
    server.admin.cli("workspace", "quota", name, "--sandboxes", "2", "--memory", "3G", "--disk", "25G")
    small = Size(memory="1G", disk="5G")
    first = admin.create(size=small)
    with pytest.raises(crannog.QuotaError, match=r"memory.*1 GB of 3 GB"):
        admin.create()
    second = admin.create(size=small)
    for more in (lambda: admin.create(size=small), first.fork):
        with pytest.raises(crannog.QuotaError, match="live sandboxes"):
            more()
    first.hibernate()
    with pytest.raises(crannog.QuotaError, match="disk"):
        admin.create(size=Size(memory="1G", disk="16G"))
    admin.create(size=small)
    with pytest.raises(crannog.QuotaError, match="live sandboxes"):
        first.exec("true")
    second.delete()
    assert first.exec("true").success
    assert Workspace(admin.client).workspaces()[0].used == Quota(2, 2 << 30, 10 << 30)


def test_files_count_toward_the_quota_after_their_snapshot_has_gone(admin):
    first = admin.create(size=Size(disk="32M"))
    out(first, "head -c 8M /dev/urandom >file")
    snapshot = first.snapshot()
    admin.create(snapshot=snapshot, size=Size(disk="32M"))
    snapshot.delete()
    first.delete()
    assert 40 << 20 <= Workspace(admin.client).workspaces()[0].used.disk < 41 << 20


def test_a_pool_stays_within_the_quota_and_is_claimed_at_the_limit(server):
    admin = server.new_workspace(sandboxes=2)
    Pool.set("default", PoolConfig(3), client=admin.client)
    eventually(lambda: (pool := Pool.list(client=admin.client)[0]).ready == 2 and pool.failure)
    claimed = [admin.create(), admin.create()]
    with pytest.raises(crannog.QuotaError):
        admin.create()
    Pool.set("default", PoolConfig(), client=admin.client)
    for sandbox in claimed:
        sandbox.delete()


def test_creates_past_the_rate_are_told_when_to_return(server):
    admin = server.new_workspace(creates_per_second=0.001)
    with admin.create(name="one"):
        response = admin.request("POST", "/v1/sandboxes", {})
        assert response.status == 429 and 0 < int(response.headers["Retry-After"]) <= 1000
        with pytest.raises(crannog.QuotaError) as refusal:
            admin.create()
        assert refusal.value.retry_after


def test_oversized_requests_are_refused(server, admin):
    assert admin.request("POST", "/v1/sandboxes", b" " * (3 << 20)).status == 413
    assert admin.request("GET", "/v1/sandboxes?" + "label=a&" * 200).status == 413
    assert admin.request("PUT", "/v1/leases/a", {"pools": {}, "holder": {}}).status == 400
    assert server.http.request("POST", f"{server.url}/v1/join", body=b" " * 5000).status == 413


def test_a_servers_default_term_is_an_hour(admin):
    info = admin.create().last_seen
    assert (info.expires_at - info.created_at).total_seconds() == pytest.approx(3600, abs=120)
    assert Sandbox.get(admin.create(ttl=0).id, client=admin.client).last_seen.expires_at is None
