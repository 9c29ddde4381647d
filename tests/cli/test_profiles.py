import json
import re
import shlex
from pathlib import Path

import pytest

from crannog import NetworkPolicy, Pool, PoolConfig, Profile, ProfileSpec, Service, Size
from tests.support import CRANNOG, out


@pytest.fixture
def stored(home):
    """Reads a profile of these tests, which are removed afterwards."""
    yield lambda name="web": Profile.get(name, client=home.client)
    for sandbox in home.sandboxes():
        sandbox.delete()
    for each in Profile.list(client=home.client):
        if each.name in ("web", "warm"):
            Profile.delete(each.name, client=home.client)


def test_options_make_a_profile_and_what_show_prints_makes_it_again(home, stored):
    line = """profile create web --size micro --memory 512M -e COUNTRY=no --network deny-all
        --allow-network a.test,b.test --setup 'echo a: b > made' --service 'idle=sleep 999'
        --service-ready 'idle=test -e made' --service-timeout idle=2m --ttl 90m
        --on-timeout delete --ceiling 2"""
    assert home.cli(*shlex.split(line)).stdout == "web\n"
    meant = ProfileSpec(
        size=Size(cpus=1, memory="512M"),
        env={"COUNTRY": "no"},
        network=NetworkPolicy("deny-all", ("a.test", "b.test")),
        setup=("echo a: b > made",),
        services=(Service("idle", "sleep 999", ready="test -e made", timeout=120),),
        ttl=5400,
        on_timeout="delete",
        pool=PoolConfig(ceiling=2),
    )
    assert stored().spec == meant
    as_yaml, as_json = (home.cli("profile", "show", "web", *flags).stdout for flags in ((), ("--json",)))
    assert "ttl: 90m\n" in as_yaml
    for text in (as_yaml, as_json):
        Profile.delete("web", client=home.client)
        home.cli("profile", "create", "web", "-f", "-", input=text)
        assert stored().spec == meant
    assert out(home.create(profile="web"), "cat made; echo $COUNTRY") == "a: b\nno"


def test_edit_keeps_what_is_not_given(home, stored):
    services = [Service("a", "one", 80), Service("b", "two")]
    Profile.create(
        "web",
        env={"A": "1", "B": "2"},
        setup="old",
        services=services,
        ttl=60,
        size="large",
        client=home.client,
    )
    line = "profile edit web -e C=3 --setup new --service a=other --pids 99 --unset env.A --unset services.b"
    home.cli(*line.split(), "--unset", "ttl")
    assert (stored().version, stored().spec) == (
        2,
        ProfileSpec(
            size=Size(8, 16 << 30, pids=99),
            env={"B": "2", "C": "3"},
            setup=("new",),
            services=(Service("a", "other", 80),),
        ),
    )


def test_the_editor_loses_no_edit_and_overwrites_no_other(home, stored, tmp_path):
    def edit(script):
        editor = {"VISUAL": shlex.join(["sh", "-c", script, "editor"]), "TMPDIR": str(tmp_path)}
        return home.cli("profile", "edit", "web", env=home.env | editor, check=False)

    def kept(done):
        return Path(re.search(r" -f (\S+)", done.stderr)[1]).read_text()

    Profile.create("web", client=home.client)
    assert edit('echo "ttl: 30m" >> "$1"').returncode == 0
    assert (stored().spec.ttl, list(tmp_path.iterdir())) == (1800, [])
    refused = edit('echo "idle_timeout: soon" >> "$1"')
    assert "line 4: idle_timeout" in refused.stderr
    assert kept(refused).endswith("ttl: 30m\nidle_timeout: soon\n")
    overtaken = edit(f'echo "size: xl" >> "$1"; {shlex.join(CRANNOG)} profile edit web --ttl 1h')
    assert (overtaken.returncode, kept(overtaken).endswith("size: xl\n")) == (1, True)
    assert stored().spec == ProfileSpec(ttl=3600)


def test_pool_set_keeps_what_is_not_given_and_clear_refills(home, stored):
    Profile.create("warm", pool=PoolConfig(ceiling=3, max_age=0), client=home.client)
    home.cli("pool", "set", "warm", "--floor", "1", "--shrink-after", "5m", "--wait")
    assert stored("warm").spec.pool == PoolConfig(1, 3, max_age=0, shrink_after=300)
    assert [
        each["ready"]
        for each in json.loads(home.cli("pool", "ls", "--json").stdout)
        if each["profile"] == "warm"
    ] == [1]
    home.create(profile="warm")
    home.cli("pool", "clear", "warm")
    assert next(each for each in Pool.list(client=home.client) if each.profile == "warm").ready >= 1
    assert re.search(r"^warm +\d +\d +1 +3 +1 +0 +100% ", home.cli("pool", "ls").stdout, re.MULTILINE)


def test_presets_marks_the_default_and_rm_removes(home, stored):
    Profile.create("web", description="Shop", client=home.client)
    listing = home.cli("presets").stdout
    assert re.search(r"^default \(default\) ", listing, re.MULTILINE)
    assert re.search(r"^web +1 +host +small +- +Shop$", listing, re.MULTILINE)
    home.cli("profile", "rm", "web")
    assert "web" not in [each["name"] for each in json.loads(home.cli("profile", "ls", "--json").stdout)]


@pytest.mark.parametrize(
    ("line", "code", "words"),
    [
        ("profile create default", 1, "already"),
        ("profile create web --service-port db=1", 2, "no service 'db'"),
        ("profile edit default --unset env.NONE", 2, "has no env.NONE"),
        ("pool set default --floor 2 --ceiling 1", 1, "below its floor"),
    ],
)
def test_failures_are_named(home, stored, line, code, words):
    done = home.cli(*line.split(), check=False)
    assert (done.returncode, done.stdout, words in done.stderr) == (code, "", True), done
