"""A profile that clones a repository, from a site that wants a key."""

import pytest

import crannog
from crannog import Pool, PoolConfig, Profile, Sandbox, Secret
from tests.network.site import git, repository
from tests.support import out

LAST = "git log -1 --format=%s"


@pytest.fixture
def project(home, site, tmp_path):
    site.login = "the-real-value"
    Secret.set("key", site.login, hosts="api.test", client=home.client)
    project = repository(site, tmp_path)
    git(project, "checkout", "-qb", "work")
    git(project, "branch", "-f", "main")
    Profile.create(
        "app",
        repository=site.url("/git/project"),
        branch="work",
        secrets="key",
        setup="date +%N >built",
        network={"allow": ["api.test", "127.0.0.1"]},
        client=home.client,
    )
    return project


@pytest.mark.parametrize("floor", [0, 1], ids=["cold", "from a pool"])
def test_a_new_sandbox_has_the_branchs_tip_and_the_setups_files(home, project, floor):
    first = home.create(profile="app")
    Pool.set("app", PoolConfig(floor), client=home.client)
    Pool.warm_up("app", client=home.client)
    git(project, "commit", "-qm", "two", "--allow-empty")
    second = home.create(profile="app")
    assert (out(first, LAST), out(second, LAST), second.info().branch) == ("one", "two", "work")
    assert out(first, "cat built") == out(second, "cat built")
    assert [pool.hits for pool in Pool.list(client=home.client) if pool.floor] == [1] * floor
    assert out(first.fork()[0], LAST) == "one"


@pytest.mark.parametrize("floor", [0, 1], ids=["cold", "from a pool"])
def test_a_sandbox_whose_tip_cannot_be_fetched_fails(home, project, floor):
    Pool.set("app", PoolConfig(floor), client=home.client)
    Pool.warm_up("app", client=home.client)
    with pytest.raises(crannog.SandboxFailedError, match="Fetching"):
        home.create(profile="app", name="cut-off", deny=["api.test"])
    assert "api.test" in Sandbox.get("cut-off", client=home.client).failure_log()


def test_a_setup_that_is_refused_the_network_names_the_rule(home, project):
    Profile.edit("app", network={}, client=home.client)
    with pytest.raises(crannog.SandboxFailedError, match=r"crannog policy allow --profile app api\.test"):
        home.create(profile="app")
