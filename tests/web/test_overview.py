"""The list, the details and the clean-up."""

import pytest

from crannog import CrannogError, Session
from tests.support import eventually, out
from tests.web.support import Browser

REPOSITORY = "git init -qb main && git -c user.name=a -c user.email=a@a commit -q --allow-empty -m one"


def test_the_feed_tells_each_change_and_what_the_caller_may_do(admin):
    member, operator = admin.invite("kim"), admin.invite("olu", "operator")
    box = admin.create(name="one", used_by={"conversation": "c"})
    with Browser.of(member).feed() as updates:

        def until(**wanted):
            return next(row for each in updates for row in each["rows"] if wanted.items() <= row.items())

        (row,) = next(updates)["rows"]
        assert (row["status"], row["used_by"]) == ("running", {"conversation": "c"})
        assert "may_open" not in row and "may_manage" not in row
        out(box, REPOSITORY)
        until(branch="main")
        box.share("kim")
        assert "may_manage" not in until(may_open=True)
        admin.call("PATCH", "/v1/members/kim", {"role": "operator"})
        until(may_manage=True)
        box.pause()
        until(status="paused", kept="memory")
        with Browser.of(operator).feed() as theirs:
            (row,) = next(theirs)["rows"]
            assert row["may_manage"] and "may_open" not in row
        box.delete()
        until(status="destroyed")
        admin.call("POST", "/v1/cleanup", {"tokens": {box.id: "any"}})
        assert next(each["gone"] for each in updates if each["gone"]) == [box.id]


def test_the_feed_has_nothing_of_another_workspace(server, admin):
    admin.create()
    with Browser.of(server.new_workspace()).feed() as updates:
        assert next(updates)["rows"] == []


@pytest.mark.parametrize("sleep", ["pause", "hibernate"])
def test_looking_neither_uses_nor_wakes_a_sandbox(local, sandbox, sleep):
    path = f"/v1/sandboxes/{sandbox.id}"
    process = sandbox.spawn("echo hello")
    process.wait()
    inside = [f"{path}/watched/processes", f"{path}/watched/processes/{process.id}/output"]
    others = [f"{path}/{part}" for part in ("timeline", "samples", "diff", "ports", "denials", "accesses")]
    before = sandbox.info().last_active_at
    assert [each["id"] for each in local.get(inside[0])] == [process.id]
    assert local.request("GET", inside[1]).data == b"hello\n"
    assert {local.status("GET", each) for each in others} == {200}
    assert sandbox.info().last_active_at == before
    getattr(sandbox, sleep)()
    assert {local.status("GET", each) for each in inside} == {409}
    assert {local.status("GET", each) for each in others} == {200}
    assert [each["event"] for each in local.get(f"{path}/timeline")] == ["create", "start", sleep]


def test_samples_are_taken_only_when_asked_for(local, sandbox):
    out(sandbox, "head -c 3000000 /dev/urandom > big")
    path = f"/v1/sandboxes/{sandbox.id}/samples"
    (first,) = local.get(path)
    assert first["memory_bytes"] > 0 and first["disk_bytes"] >= 3_000_000
    assert eventually(lambda: len(samples := local.get(path)) > 1 and samples)[0] == first


def test_a_page_that_polls_is_audited_once(admin):
    box, browser = admin.invite("kim").create(), Browser.of(admin)
    for _ in range(3):
        browser.get(f"/v1/sandboxes/{box.id}/watched/processes")
    assert len(admin.call("GET", "/v1/audit?action=watch_processes")) == 1


def test_a_cleanup_removes_only_those_named_that_are_still_inactive(admin):
    member, browser = admin.invite("kim"), Browser.of(admin)
    admin.call("PUT", "/v1/profiles/broken", {"setup": ["false"]})
    with pytest.raises(CrannogError):
        admin.create(name="failed", profile="broken")
    names = ("running", "dirty", "clean", "woken", "gone", "late")
    boxes = {name: member.create(name=name) for name in names}
    out(boxes["dirty"], "git init -q && touch work && git config core.fsmonitor 'touch /tmp/ran'")
    boxes["dirty"].hibernate()
    boxes["clean"].pause()
    boxes["woken"].pause()
    boxes["gone"].delete()

    def unsaved(query):
        return {
            each["sandbox"]["name"]: each["unsaved"]
            for each in browser.get(f"/v1/cleanup?{query}")["inactive"]
        }

    assert unsaved("profile=broken") == {"failed": []}
    assert unsaved("status=paused&check=false") == {"dirty": [], "clean": [], "woken": []}
    assert unsaved("status=paused") == {
        "dirty": ["/workspace: uncommitted changes"],
        "clean": [],
        "woken": [],
    }
    out(boxes["dirty"], "test ! -e /tmp/ran && rm work")
    boxes["dirty"].pause()
    assert unsaved("status=paused")["dirty"] == []

    tokens = {each["sandbox"]["id"]: each["token"] for each in browser.get("/v1/cleanup")["inactive"]}
    out(boxes["woken"], "true")
    boxes["woken"].pause()
    boxes["late"].pause()
    assert Browser.of(admin.invite("lee")).call("POST", "/v1/cleanup", {"tokens": tokens})["destroyed"] == []
    result = browser.call("POST", "/v1/cleanup", {"tokens": tokens})
    assert (len(result["destroyed"]), [each["name"] for each in result["spared"]]) == (4, ["woken"])
    assert [each["name"] for each in browser.get("/v1/sandboxes")] == ["running", "woken", "late"]
    audited = admin.call("GET", "/v1/audit?action=prune_sandbox")
    assert {each["target"] for each in audited} == {"failed", "dirty", "clean"}


def test_a_cleanup_says_why_it_spares_a_sessions_sandbox(admin):
    session = Session.start("shell", client=admin.client)
    admin.call("POST", f"/v1/sessions/{session.id}/messages", {"text": "touch work"})
    (box,) = eventually(lambda: admin.call("GET", "/v1/sandboxes?status=running"))
    admin.call("POST", f"/v1/sandboxes/{box['id']}/pause")
    plan = admin.call("GET", "/v1/cleanup")
    assert plan["inactive"] == [] and "no checkpoint" in plan["spared"][0]["reason"]
    session.delete()


def test_a_cleanup_spares_a_sandbox_that_has_run_since_it_was_listed(admin):
    box = admin.create()
    box.pause()
    (listed,) = admin.call("GET", "/v1/cleanup")["inactive"]
    admin.call("GET", f"/v1/sandboxes/{box.id}/processes")  # It is no use, yet it sets its programs going.
    box.pause()
    assert admin.call("POST", "/v1/cleanup", {"tokens": {box.id: listed["token"]}})["destroyed"] == []
