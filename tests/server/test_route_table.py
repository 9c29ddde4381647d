"""Every route and socket checks its key, its scope and its workspace. The cases come from the route table."""

import json
import re

import pytest

from crannog import Session
from crannog.api.app import ROUTES
from crannog.api.calls.route import ANYONE, OPEN, SOCKET
from crannog.model.runners import LINK_PATH
from crannog.model.scopes import ALL_SCOPES
from tests.server.support import Caller

GUARDED = [route for route in ROUTES if route.scopes is not ANYONE]
UPGRADE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
}
THEIRS = "theirs"
# With what a route needs to get past parsing, and so to its look-up.
QUERIES = {"name": THEIRS, "target": "a.test", "registry": THEIRS}
BODIES = {
    "set_secret": {"value": "a-value", "readable": True},
    "change_secret": {"runners": True},
    "deploy_agent": {"agent": "none"},
}


def attempt(caller, route, query="", **names):
    path = re.sub(
        r"\{(\w+)\}", lambda match: names.get(match[1], THEIRS if match[1] != "port" else "1"), route.path
    )
    headers = {"Authorization": f"Bearer {caller.key}"} if caller.key else {}
    method, headers = ("GET", headers | UPGRADE) if route.method == SOCKET else (route.method, headers)
    body = json.dumps(BODIES.get(route.name, {})) if route.body else None
    url = f"{caller.server.url}{path}?{query}"
    with caller.server.http.request(
        method, url, body=body, headers=headers, preload_content=False
    ) as response:
        is_json = response.headers.get("content-type") == "application/json"
        return response.status, response.read().decode() if is_json else ""


def required(route):
    fields = [name for name in route.query.__struct_fields__ if name in QUERIES]
    return "&".join(f"{name}={QUERIES[name]}" for name in fields)


@pytest.fixture(scope="module")
def victim(server):
    """An admin whose workspace has one of everything, each under the same name."""
    admin = server.new_workspace()
    admin.sandbox = admin.create(name=THEIRS)
    admin.snapshot = admin.sandbox.snapshot(THEIRS)
    admin.session = Session.start("shell", name=THEIRS, client=admin.client)
    admin.call("POST", f"/v1/agents/{THEIRS}/revisions", {"agent": "shell"})
    admin.call("PUT", f"/v1/secrets/{THEIRS}", {"value": "a-value", "readable": True})
    admin.call("PATCH", f"/v1/environments/{THEIRS}", {"variables": {"A": THEIRS}})
    admin.call("PUT", f"/v1/profiles/{THEIRS}", {})
    admin.call("PATCH", "/v1/policy", {"allow": [f"{THEIRS}.test"]})
    admin.colleague = admin.invite(THEIRS)
    admin.call("PUT", f"/v1/teams/{THEIRS}", {})
    admin.call("PUT", f"/v1/runners/{THEIRS}", {})
    admin.key_id = admin.colleague.call("POST", "/v1/keys", {"name": THEIRS})["id"]
    admin.sandbox.exec(f"getent ahostsv4 {THEIRS}.invalid")
    yield admin
    admin.session.delete()
    admin.snapshot.delete()
    admin.sandbox.delete()


def test_only_these_need_no_key():
    assert {route.path for route in ROUTES if route.scopes is ANYONE} == {
        "/healthz",
        "/v1/join",
        "/v1/browser-session",
        LINK_PATH,
    }
    assert {route.path for route in GUARDED if not route.scopes} == {
        "/v1/me",
        "/v1/browser-links",
        "/v1/browser-session",
    }
    assert {scope for route in GUARDED for scope in route.scopes} == ALL_SCOPES
    assert any(route.method == SOCKET for route in GUARDED)


def test_every_route_refuses_a_missing_wrong_or_revoked_key(server, admin):
    revoked = admin.call("POST", "/v1/keys", {})
    admin.call("DELETE", f"/v1/keys/{revoked['id']}")
    invitation = admin.call("POST", "/v1/invitations", {"member": "new"})["token"]
    for key in (None, admin.key[:-1], revoked["key"], invitation):
        assert {route.name: attempt(Caller(server, key), route)[0] for route in GUARDED} == {
            route.name: 401 for route in GUARDED
        }


def test_a_runners_link_takes_no_key_and_its_token_opens_nothing_else(server, admin):
    (link,) = [route for route in ROUTES if route.path == LINK_PATH]
    runner = Caller(server, admin.call("PUT", "/v1/runners/one", {})["token"])
    assert [attempt(caller, link)[0] for caller in (Caller(server, None), admin)] == [401, 401]
    assert {attempt(runner, route)[0] for route in GUARDED} == {401}


def test_every_route_refuses_a_key_with_all_scopes_but_its_own(server):
    keys = {}
    for route in filter(lambda route: route.scopes, GUARDED):
        if route.scopes not in keys:
            keys[route.scopes] = server.admin.with_scopes(*ALL_SCOPES.difference(route.scopes))
        status, reply = attempt(keys[route.scopes], route)
        assert (status, route.scopes[0] in reply) == (403, True), route.name


def test_no_route_finds_another_workspaces_sandbox_or_snapshot(server, victim):
    """Not even for the server's own administrator."""
    by_id = {"sandbox": victim.sandbox.id, "snapshot": victim.snapshot.id, "session": victim.session.id}
    checked = 0
    for route in GUARDED:
        for names in ({}, by_id):
            if any(f"{{{kind}}}" in route.path for kind in by_id):
                query = ""
            elif "sandbox" in route.query.__struct_fields__:
                query = f"{required(route)}&sandbox={names.get('sandbox', THEIRS)}"
            else:
                continue
            status, reply = attempt(server.admin, route, query, **names)
            assert (status, json.loads(reply)["code"].endswith("_not_found")) == (404, True), route.name
            checked += 1
    assert checked > 80


def test_no_other_route_shows_or_changes_what_another_workspace_has(admin, victim):
    listings = [
        route for route in GUARDED if route.method == "GET" and "{" not in route.path and not route.waits
    ]
    listings = [route for route in listings if route.name not in ("diagnose_host", "get_image")]
    for route in listings:
        assert THEIRS not in attempt(admin, route, "target=a.test" * ("check" in route.name))[1], route.name

    def state():
        steady = [
            route for route in listings if route.order and route.name not in ("list_keys", "list_sandboxes")
        ]
        return {route.name: attempt(victim, route)[1] for route in steady}, len(
            victim.call("GET", "/v1/keys")
        )

    before = state()
    named = [route for route in GUARDED if "{name}" in route.path and route.name != "stay_present"]
    for route in sorted(named, key=lambda route: route.method in ("PUT", "PATCH")):
        names = {"name": victim.key_id} if "keys" in route.path else {}
        status = attempt(admin, route, **names)[0]
        assert status in (403, 404) or route.method in ("PUT", "PATCH") or route.name == "end_lease", (
            route.name
        )
    assert state() == before


def test_a_colleague_reaches_nothing_inside_a_sandbox_and_an_operator_only_manages_it(victim):
    operator = victim.invite("operator", "operator")
    for route in GUARDED:
        if re.search("{sandbox}|{session}", route.path) and route.need != "read":
            assert attempt(victim.colleague, route)[0] == 403, route.name
            assert route.need == "manage" or attempt(operator, route)[0] == 403, route.name
        if "{snapshot}" in route.path and route.scopes == OPEN:
            assert attempt(operator, route)[0] == 403, route.name
    readable = {route.name for route in GUARDED if "{sandbox}" in route.path and route.need == "read"}
    about_accesses = {"list_accesses", "revoke_access"}  # Who may revoke is tested in tests/web.
    assert readable == {"get_sandbox", "get_timeline", "sample_usage", *about_accesses}
