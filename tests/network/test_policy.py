"""Rules of each scope, through real sandboxes and the CLI."""

import contextlib
import json
import shlex

import pytest

import crannog
from crannog import Policy, Profile, Secret
from tests.gateway.support import Server, echo
from tests.support import out


def status(sandbox, url, *options):
    return sandbox.exec(
        ["curl", "-so", "/dev/null", "--path-as-is", "-w", "%{http_code}", *options, url]
    ).stdout


def test_scopes_add_up_and_any_deny_wins(home, site):
    Profile.create("web", network={"allow": ["api.test"]}, client=home.client)
    home.cli("policy", "allow", f"127.0.0.1:{site.port}")
    web, plain = home.create(profile="web"), home.create(name="plain")
    assert (status(web, site.url()), status(plain, site.url())) == ("200", "000")
    home.cli("policy", "allow", "api.test,other.test", "--sandbox", "plain")
    home.cli("policy", "deny", "*.test", "--profile", "web")
    web.policy.allow("api.test")
    assert (status(web, site.url()), status(plain, site.url())) == ("000", "200")
    plain.pause()
    home.cli("policy", "deny", "API.test.")
    assert (status(plain, site.url()), status(plain, site.url(host="other.test"))) == ("000", "200")
    home.cli("policy", "rm", "api.test")
    plain.hibernate()
    assert status(plain, site.url()) == "200"


def test_ls_shows_every_rule_with_its_origin(home):
    Profile.create("web", network={"deny": ["a.test"]}, client=home.client)
    home.cli("policy", "init", "deny-all")
    home.cli("policy", "allow", "b.test", "--method", "get", "--path", "/v1/**")
    home.create(name="one", profile="web", allow=["c.test"])

    def rules(*scope):
        return [
            tuple(rule.values())
            for rule in json.loads(home.cli("policy", "ls", *scope, "--json").stdout)["rules"]
        ]

    expected = [
        ("deny", "a.test", "profile web"),
        ("allow", "GET b.test/v1/**", "workspace"),
        ("allow", "c.test", "sandbox one"),
    ]
    assert rules() == rules("one") == expected
    assert rules("--profile", "default") == expected[1:2]
    home.create(name="two", network="allow-all")
    assert ("allow", "**", "preset allow-all of sandbox two") in rules()
    assert ("allow", "github.com:443", "preset balanced") in rules("two")
    assert "ls` shows" in home.cli("policy", "rm", "c.test", check=False).stderr


def test_a_change_cuts_only_the_open_connections_that_it_forbids(home):
    script = """import socket, sys
streams = [socket.create_connection((host, int(sys.argv[1]))) for host in ("api.test", "other.test")]
def works(stream):
    try: return stream.send(b"x") and stream.recv(1) == b"x"
    except OSError: return False
for line in sys.stdin: sys.stdout.write(f"{list(map(works, streams))}"); sys.stdout.flush()"""
    with contextlib.closing(Server(echo)) as server:
        sandbox = home.create(allow=["*.test", "127.0.0.1"])
        process = sandbox.spawn(["python", "-c", script, str(server.port)])
        answers = process.output()

        def working():
            process.write("\n")
            return next(answers).data

        assert working() == "[True, True]"
        Policy(client=home.client).deny("api.test")
        assert working() == "[False, True]"
        sandbox.policy.remove("127.0.0.1")
        assert working() == "[False, False]"
    assert [(each.reason, each.rule) for each in sandbox.denials()] == [
        ("deny-rule", "api.test"),
        ("private-address", None),
    ]


@pytest.mark.parametrize("is_opened", [False, True])
def test_a_new_path_rule_cuts_a_response_under_way(home, site, is_opened):
    Secret.set("key", "the-real-value", hosts="api.test", client=home.client)
    sandbox = home.create(allow=["api.test", "127.0.0.1"], secrets=["key"] * is_opened)
    process = sandbox.spawn(f"curl -NsS {site.url('/events')}")
    next(process.output())
    sandbox.policy.deny("api.test/events")
    assert process.wait().exit_code != 0
    assert (status(sandbox, site.url("/events")), status(sandbox, site.url())) == ("403", "200")


@pytest.mark.parametrize("kind", ["site", "plain_site"])
def test_methods_and_paths(home, request, kind):
    site = request.getfixturevalue(kind)
    sandbox = home.create(allow=["GET,POST api.test/v1/**", "127.0.0.1"], deny=["POST api.test/v1/admin"])
    tried = {
        ("/v1/a?b=/../c",): "200",
        ("/v1/admin",): "200",
        ("/v1/a", "-XPOST"): "200",
        ("/v1/%41dmin//x", "-XPOST"): "403",
        ("/v1/a", "-XDELETE"): "403",
        ("/v1/a", "-HX-HTTP-Method-Override: DELETE"): "403",
        ("/v2",): "403",
        ("/v1/%2e%2e/v2",): "400",
    }
    assert {key: status(sandbox, site.url(key[0]), *key[1:]) for key in tried} == tried
    assert len(site.requests) == 3
    assert "rule POST api.test/v1/admin" in out(sandbox, f"curl -sS -d x {site.url('/v1/admin')}")
    # Each request is judged, not only a connection's first.
    assert out(sandbox, f"curl -sS {site.url('/v1/a')} {site.url('/v2')}").startswith(
        "/v1/aCrannog's gateway"
    )


def test_a_redirect_to_a_private_address_is_refused(home, site, plain_site):
    sandbox = home.create(allow=["*.test", "host.crannog.internal", f"127.0.0.1:{site.port}"])
    for host in ("other.test", "host.crannog.internal"):
        assert not sandbox.exec(f"curl -sSL {site.url('/redirect?')}{plain_site.url(host=host)}").success
        assert sandbox.denials()[-1].reason == "private-address"
    assert (len(site.requests), plain_site.requests) == (2, [])


def test_run_names_the_command_that_allows_what_it_blocked(home, site):
    fetch = ["run", "--", "sh", "-c", f"curl -s {site.url('/ok')}; curl -s {site.url('/ok')}; true"]
    for missing in ("api.test", f"127.0.0.1:{site.port}"):
        advice = shlex.split(home.cli(*fetch).stderr.splitlines()[-1].partition("to allow that: ")[2])
        assert advice == ["crannog", "policy", "allow", missing]
        home.cli(*advice[1:])
    done = home.cli(*fetch)
    assert (done.stdout, done.stderr) == ("/ok/ok", "")
    log = json.loads(home.cli("policy", "log", "--json").stdout)[-3:]
    assert [(each["host"], each["reason"], each["rule"]) for each in log] == [
        ("api.test", "not-allowed", None),
        ("api.test", "private-address", None),
        ("api.test", "allowed", "api.test"),
    ]
    assert [each["count"] for each in log[1:]] == [2, 2]


def test_rules_and_the_log_outlive_the_daemon(own_home):
    home = own_home()
    home.cli("policy", "deny", "a.test")
    sandbox = home.start().create(name="past")
    sandbox.exec("getent ahostsv4 a.test")
    sandbox.delete()
    home.cli("prune", "--force")
    home.cli("daemon", "stop")
    assert "deny-rule" in home.cli("policy", "log", "past").stdout
    assert "rule a.test (workspace)" in home.cli("policy", "check", "a.test", check=False).stdout


def test_check_agrees_with_the_gateway(home):
    policy = Policy(client=home.client)
    policy.allow("api.test", "GET other.test/v1/**", "127.0.0.1:443")
    reasons = {
        "api.test": "allowed",
        "api.test:80": "private-address",
        "unknown.test": "not-allowed",
        "https://other.test/v1/a": "allowed",
        "https://other.test/v2": "not-allowed",
        "[::ffff:127.0.0.1]:443": "allowed",
    }
    assert {target: policy.check(target).reason for target in reasons} == reasons
    assert policy.check("https://other.test/v1/a", "post").missing == ("POST other.test:443/v1/a",)
    assert (
        home.cli("policy", "check", "api.test").stdout == "allowed: api.test:443: rule api.test (workspace)\n"
    )
    assert home.cli("policy", "check", "unknown.test", check=False).returncode == 1
    with pytest.raises(crannog.InvalidRequestError, match="bad rule"):
        policy.allow("fine.test", "bad rule")
    assert not policy.check("fine.test").allowed
