"""What signs a browser in, and what its cookie is and is not good for."""

import os
import shlex
import subprocess
import sys

import pytest

from tests.support import eventually
from tests.web.support import Browser

ME = "/v1/me"


def test_the_local_link_works_once_and_the_port_gives_nothing_without_it(home):
    link = home.cli("ui", "--no-open").stdout.strip()
    browser = Browser.following(link)
    assert browser.get(ME)["is_server"] is False
    stranger = Browser(browser.origin)
    assert stranger.try_sign_in(link.partition("=")[2]).status == 401
    assert stranger.status("GET", "/v1/sandboxes") == 401
    assert stranger.status("GET", "/v1/sandboxes", headers={"crannog-csrf": None}) == 401
    assert stranger.status("POST", "/v1/browser-links", {}) == 401
    assert browser.status("POST", "/v1/browser-links", {}) == 403


def test_a_name_that_was_pointed_at_the_machine_is_refused(local, admin):
    for browser in (local, Browser.of(admin)):
        host = f"rebound.test:{browser.origin.rpartition(':')[2]}"
        headers = {"host": host, "origin": f"http://{host}"}
        assert [browser.status("GET", path, headers=headers) for path in ("/ui/", ME)] == [403, 403]
        assert browser.try_sign_in(admin.key, **headers).status == 403
    assert local.status("GET", "/healthz", headers={"host": "rebound.test"}) == 403


def test_the_cookie_that_another_port_receives_opens_nothing(local, admin):
    for browser in (local, Browser.of(admin)):
        other = Browser.of(admin)
        for proof in (None, "1", other.proof):
            assert browser.status("GET", ME, headers={"crannog-csrf": proof}) == 401
        assert browser.status("GET", ME, headers={"cookie": None}) == 401
        name, _, value = browser.cookie.partition("=")
        assert browser.status("GET", ME, headers={"cookie": None, "authorization": f"Bearer {value}"}) == 401
        assert browser.try_sign_in(value).status == 401
        planted = f"{name}={other.cookie.partition('=')[2]}"
        assert browser.status("GET", ME, headers={"cookie": planted}) == 401
        assert browser.status("GET", ME, headers={"cookie": f"{planted}; {browser.cookie}"}) == 200


@pytest.mark.parametrize(
    "headers",
    [{"origin": "http://127.0.0.1:1"}, {"origin": "null"}, {"origin": None}, {"sec-fetch-site": "same-site"}],
)
def test_a_call_from_another_page_is_refused(local, admin, headers):
    for browser in (local, Browser.of(admin)):
        assert browser.status("DELETE", "/v1/browser-session", headers=headers) == 403
        assert browser.try_sign_in(admin.key, **headers).status == 403
        assert browser.status("GET", ME) == 200


def test_a_session_has_the_present_rights_of_its_key_and_ends_with_it(admin):
    member = admin.invite("kim", "operator")
    narrow = member.with_scopes("sandbox.read", expires_in=60)
    browser, limited = Browser.of(member), Browser.of(narrow)
    assert limited.get(ME)["scopes"] == ["sandbox.read"]
    assert limited.welcome.json()["expires_at"] == limited.get(ME)["expires_at"]
    assert member.key not in browser.cookie + browser.proof
    admin.call("PATCH", "/v1/members/kim", {"role": "viewer"})
    assert "sandbox.manage" not in browser.get(ME)["scopes"]
    admin.call("DELETE", f"/v1/keys/{limited.get(ME)['key']}")
    assert (limited.status("GET", ME), browser.status("GET", ME)) == (401, 200)
    admin.call("DELETE", "/v1/members/kim")
    assert browser.status("GET", ME) == 401


def test_an_invitation_signs_in_once_and_yields_the_key_for_next_time(server, admin):
    token = admin.call("POST", "/v1/invitations", {"member": "lee"})["token"]
    browser = Browser(server.url).signed_in(f" {token}\n")
    assert browser.try_sign_in(token).status == 401
    assert Browser(server.url).signed_in(browser.welcome.json()["key"]).get(ME)["member"] == "lee"
    assert [each["action"] for each in admin.call("GET", "/v1/audit?member=lee")] == ["sign_in", "join"]


def test_the_cloud_link_leads_to_the_server_and_holds_no_key(admin):
    link = admin.cli("ui", "--no-open").stdout
    assert link.startswith(f"{admin.server.url}/ui/#token=") and admin.key not in link
    assert Browser.following(link).get(ME) == admin.call("GET", ME)


def test_behind_a_proxy_the_cookie_is_secure_and_a_restart_keeps_only_open_sessions(own_server):
    server = own_server("--behind-proxy")
    site = {"host": "crannog.test", "origin": "https://crannog.test"}
    browser, sessions = Browser(server.url), []
    for _ in range(2):
        reply = browser.try_sign_in(server.admin.key, **site)
        cookie, *attributes = reply.headers["set-cookie"].split("; ")
        assert cookie.startswith("__Host-") and {"HttpOnly", "SameSite=Strict", "Secure"} < set(attributes)
        sessions.append(site | {"cookie": cookie, "crannog-csrf": reply.json()["proof"]})
    assert browser.status("DELETE", "/v1/browser-session", headers=sessions[1]) == 204
    server.stop()
    server.start()
    assert [browser.status("GET", ME, headers=each) for each in sessions] == [200, 401]
    elsewhere = {"host": "other.test", "origin": "https://other.test"}
    assert browser.status("GET", ME, headers=sessions[0] | elsewhere) == 401


def test_a_link_on_a_browsers_command_line_is_only_for_its_own_user(home, tmp_path):
    note = tmp_path / "link"
    opener = shlex.join([sys.executable, "-c", f"import sys; open({str(note)!r}, 'w').write(sys.argv[1])"])
    assert home.cli("ui", env=home.env | {"BROWSER": f"{opener} %s"}).stdout == ""
    origin, _, token = eventually(note.read_text).partition("/ui/#token=")
    if os.geteuid() == 0:  # Only root can be another user.
        curl = ["curl", "-qs", "--noproxy", "*", f"-HOrigin: {origin}", "-Hcrannog-csrf: 1"]
        curl += ["-d", f'{{"token": "{token}"}}', f"{origin}/v1/browser-session"]
        assert b"for the user who ran" in subprocess.check_output(curl, user=65534)
    assert Browser(origin).signed_in(token).status("GET", ME) == 200


def test_a_servers_link_is_on_no_command_line(server, tmp_path):
    fetch = "curl -qs --noproxy '*' -o /dev/null -w '%{http_code} %{redirect_url}\\n' $1"
    stranger = f"setpriv --reuid 65534 {fetch}" * (os.geteuid() == 0)
    (opener := tmp_path / "opener").write_text(f"#!/bin/sh\necho $1\n{stranger}\n{fetch}\n")
    opener.chmod(0o755)
    given, *refusals, redirect = server.admin.cli("ui", env={"BROWSER": str(opener)}).stdout.splitlines()
    origin, _, token = redirect.removeprefix("303 ").partition("/ui/#token=")
    assert token not in given and refusals == ["403 "] * bool(stranger)
    assert Browser(origin).signed_in(token).status("GET", ME) == 200


def test_a_browser_reaches_files_and_commands_only_under_an_access(local, sandbox):
    path = f"/v1/sandboxes/{sandbox.id}"
    assert local.status("GET", f"{path}/files?path=/etc/passwd") == 403
    assert local.status("PUT", f"{path}/files?path=a", b"a") == 403
    assert local.status("POST", f"{path}/exec", {"command": "true"}) == 403
    assert local.status("GET", f"{path}/mcp/tools") == 403
    assert local.status("POST", f"{path}/mcp/calls", {"server": "files", "tool": "write"}) == 403
    headers = local.request("GET", path).headers
    assert "sandbox" in headers["content-security-policy"] and headers["cache-control"] == "no-store"
