"""Signing in, and the everyday changes of the other pages."""

import pytest

from tests.server.support import Caller

pytestmark = pytest.mark.slow


def test_an_invitation_signs_in_once_and_its_key_after_that(page, admin):
    page.sign_in(admin).click("Members")
    page.click("Invite a member")
    page.submit("Invite", Name="ada")
    link = page.wait(lambda: page.text("dialog code"))
    page.follow(link)
    key = page.wait(lambda: page.text("dialog code"))
    page.click("Close")
    page.sees("ada", within=".sidebar")
    page.click("Sign out")
    page.sees("Key or invitation link")

    page.expected += ["status of 401", "ERR_INCOMPLETE_CHUNKED_ENCODING"]  # Signing out cuts the list's feed.
    page.follow(link)
    assert page.text(".sign-in [role=alert]")
    page.fill("Key or invitation link", f" {key} ")
    page.press("Enter")
    page.sees("ada", within=".sidebar")
    admin.call("DELETE", "/v1/members/ada")
    page.sees("Key or invitation link")


def test_a_pool_is_set_on_its_profile_which_keeps_the_rest(page, admin):
    spec = {"env": {"A": "b"}, "setup": [["true"]], "size": {"cpus": 1}}
    before = admin.call("PUT", "/v1/profiles/web", spec)["spec"]
    page.sign_in(admin).click("Profiles")
    page.click("Edit", "web")
    page.submit("Save", Floor="1", Ceiling="3")
    assert admin.call("GET", "/v1/profiles/web")["spec"] == before | {"pool": {"floor": 1, "ceiling": 3}}

    page.visit("/sandboxes/pools")
    page.wait(lambda: page.texts("td")[:5], lambda seen: seen == ["web", "1", "0", "1", "3"])
    admin.create(profile="web").delete()
    page.sees("100%")
    page.click("Clear", "web")
    page.sees("Cleared the pool of web")
    admin.call("DELETE", "/v1/profiles/web")


def test_secrets_and_rules(page, admin):
    page.sign_in(admin).click("Secrets")
    page.click("Add a secret")
    page.submit("Add", Name="site", Value="first-value", Hosts="site.test", Variable="SITE_TOKEN")
    (first,) = admin.call("GET", "/v1/secrets")
    page.click("Rotate", "site.test")
    page.submit("Rotate", New_value="second-value")
    (second,) = admin.call("GET", "/v1/secrets")
    assert second["fingerprint"] != first["fingerprint"] and second["hosts"] == first["hosts"]
    page.click("Delete", "site.test")
    page.submit("Delete")
    page.sees("No secrets")

    page.click("Network policy")
    page.click("Change the preset")
    page.choose("Preset", "deny-all")
    page.submit("Change")
    page.sees("Preset: deny-all")
    page.expected.append("status of 400")
    page.click("Add a rule")
    page.fill("Hosts", "not*a*host")
    page.click("Add")
    page.sees("not*a*host", within="dialog [role=alert]")
    page.submit("Add", Hosts="one.test, two.test")
    page.click("Remove", "one.test")
    page.loses("one.test")
    assert [rule["rule"] for rule in admin.call("GET", "/v1/policy")["rules"]] == ["two.test"]
    page.click("Check a destination")
    page.fill("Host or URL", "one.test")
    page.click("Check")
    page.sees("Blocked", within="dialog")


def test_roles_teams_keys_and_runners(page, admin):
    ada = admin.invite("ada")
    page.sign_in(admin).click("Members")
    page.click("Change role", "ada")
    page.choose("Role", "viewer")
    page.submit("Save")
    assert ada.call("GET", "/v1/me")["role"] == "viewer"
    page.click("New team")
    page.until("document.querySelector('dialog')")
    page.click("ada")
    page.submit("Save", Name="web")
    assert admin.call("GET", "/v1/teams") == [{"name": "web", "members": ["ada"]}]

    page.click("Keys")
    page.click("New key")
    page.submit("Create", Name="builder")
    builder = Caller(admin.server, page.wait(lambda: page.text("dialog code")))
    assert builder.call("GET", "/v1/me")["scopes"] == ["sandbox.read", "sandbox.use"]
    page.click("Close")
    page.click("Revoke", "builder")
    page.submit("Revoke")
    assert builder.request("GET", "/v1/me").status == 401

    page.click("Providers")
    page.click("Add a runner")
    page.submit("Add", Name="office", Serves="web", Labels="site=dublin")
    page.sees("crannog runner start", within="dialog")
    page.click("Close")
    page.click("Edit", "site=dublin")
    page.submit("Save", Labels="gpu=yes")
    assert [(each["serves"], each["labels"]) for each in admin.call("GET", "/v1/runners")] == [
        (["web"], {"gpu": "yes"})
    ]
    page.click("Remove", "gpu=yes")
    page.submit("Remove")
    page.sees("No runners")


def test_a_link_cannot_change_the_account_unnoticed(page, admin):
    link = f"{admin.server.url}/ui/#token={admin.invite('stranger').key}"
    page.sign_in(admin).follow(link, accepting=False).sees("another account", "stranger in")
    page.follow(f"{admin.server.url}/ui/secrets", accepting=False).sees("another account")
    page.click("Continue")
    page.sees("Secrets")
