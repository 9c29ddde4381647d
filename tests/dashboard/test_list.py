"""The list, its actions and the clean-up."""

import pytest

from tests.dashboard.page import SHIFT
from tests.dashboard.support import HOSTILE, add_profile, create_failed, statuses, with_repository
from tests.support import out

pytestmark = pytest.mark.slow

OPENERS = ["Inspect", "Web Write", "Desktop IDE"]


def test_a_tidy_up_takes_the_six_inactive_of_one_profile_and_nothing_else(page, admin):
    ada = admin.invite("ada")
    add_profile(admin, "web")
    running = [ada.create(name=f"run-{number}", profile="web") for number in (1, 2)]
    ada.create(name="frozen", profile="web").pause()
    ada.create(name="stored", profile="web").hibernate()
    with_repository(ada.create(name="unpushed", profile="web")).pause()
    create_failed(ada, "no database", name="broken-1", profile="web")
    create_failed(admin, "no cache", name="broken-2", profile="web")
    admin.create(name="other-running")
    admin.create(name="other-paused").pause()
    ada.create(name="gone", profile="web").delete()

    page.sign_in(admin).sees("10 sandboxes", "Destroy inactive (7)")
    page.choose("Filter by profile", "web")
    page.click("Name")
    names = ["broken-1", "broken-2", "frozen", "gone", "run-1", "run-2", "stored", "unpushed"]
    page.lists(*names)
    page.click("Name")
    page.lists(*reversed(names))
    page.follow(page.tab.value("location.href")).lists(*reversed(names))
    assert page.controls("run-1") == ["run-1", *OPENERS, "Pause", "Destroy"]
    for name in ("frozen", "stored", "broken-1", "gone"):
        assert page.controls(name) == [name, "Destroy"]

    page.click("broken-1")
    page.sees("Why it failed", "no database")
    page.tab.value("history.back()")
    page.click("Destroy inactive (6)")
    page.sees("unpushed commits", "What stays", within="dialog")
    named = page.texts("dialog li")
    assert len(named) == 6 and [each.split()[:2] for each in named if "Unsaved work" in each] == [
        ["unpushed", "ada"]
    ]
    page.submit("Destroy 6")
    page.lists("run-2", "run-1")
    assert statuses(admin) == {
        "run-1": "running",
        "run-2": "running",
        "other-running": "running",
        "other-paused": "paused",
    }
    assert [out(sandbox, "echo alive") for sandbox in running] == ["alive", "alive"]


def test_a_clean_up_keeps_what_woke_and_what_it_did_not_name(page, admin):
    woken, doomed, late = (admin.create(name=name) for name in ("job-woken", "job-doomed", "job-late"))
    for sandbox in (woken, doomed, admin.create(name="unlisted")):
        sandbox.pause()
    page.sign_in(admin).fill("Search", "job")
    page.click("Destroy inactive (2)")
    page.until(f"!{page.control('Destroy 2')}.disabled")
    out(woken, "true")
    late.pause()
    page.submit("Destroy 2")
    page.sees("Destroyed 1 sandbox, and kept 1", "job-woken", within="dialog")
    assert statuses(admin) == {"job-woken": "running", "job-late": "paused", "unlisted": "paused"}


def test_a_row_follows_its_sandbox_and_its_dialog_keeps_the_keyboard(page, admin):
    page.sign_in(admin).sees("No sandboxes yet")
    admin.create(name="live", used_by={"conversation": "Fix login", "initiative": "Spring"})
    page.sees("Running", "Fix login", "Spring", within="tbody")
    page.click("Pause", "live")
    page.sees("Paused", within="tbody")

    def focused():
        return page.tab.value(
            "[!!document.activeElement.closest('dialog'), document.activeElement.textContent]"
        )

    page.click("Destroy", "live")
    page.sees("container and its working state", "The repository, the record of the work", within="dialog")
    assert focused() == [True, "Cancel"]
    page.press("Tab", SHIFT)
    assert focused() == [True, "Destroy"]
    page.press("Tab")
    assert focused() == [True, "Cancel"]
    page.press("Escape")
    page.wait(focused, lambda seen: seen == [False, "Destroy"])
    assert statuses(admin) == {"live": "paused"}

    page.press("Enter")
    page.submit("Destroy")
    page.sees("Destroyed", within="tbody")
    page.click("Destroy", "live")
    page.submit("Destroy")
    page.sees("No sandboxes yet")


def test_controls_and_pages_follow_the_keys_scopes(page, admin):
    sandbox = admin.create(name="theirs")
    viewer = admin.invite("vic", "viewer")
    for caller, controls in (
        (admin.invite("olga", "operator"), ["Pause", "Destroy"]),
        (admin.with_scopes("sandbox.read", "sandbox.ide.access"), OPENERS),
        (admin.invite("mel"), []),
        (viewer, []),
    ):
        page.sign_in(caller).lists("theirs")
        assert page.controls("theirs") == ["theirs", *controls]
    assert "Destroy inactive" not in page.text()
    pages = page.texts(".sidebar nav a")
    assert not {"Secrets", "Profiles", "Audit log"} & set(pages)
    for name in pages:
        page.click(name)
        page.until("document.querySelector('main .card') && !document.querySelector('.loading')")
        assert page.texts("main .primary") == (["New key"] if name == "Keys" else [])
    page.visit(f"/sandboxes/{sandbox.id}").sees("Timeline", "Created")
    assert page.texts(".tabs a") == ["Overview"]

    page.expected.append("status of 403")
    page.visit(f"/sandboxes/{sandbox.id}/write").sees("needs the scope")


def test_hostile_text_stays_text(page, admin):
    add_profile(admin, "web")
    branch = "<img/src=x/onerror=console.error(1)>"
    sandbox = admin.create(name="odd", used_by={"conversation": HOSTILE, "initiative": f"{HOSTILE}2"})
    with_repository(
        sandbox, branch, {f"{HOSTILE} #?%&.html": f"<script>console.error(2)</script>{HOSTILE}\n"}
    )
    sandbox.spawn(["echo", HOSTILE]).wait()
    create_failed(admin, HOSTILE, name="broken", profile="web")

    def shows(*texts, within="main"):
        page.sees(*texts, within=within)
        assert not page.texts("main img, main script, dialog img")

    page.sign_in(admin)
    shows(HOSTILE, f"{HOSTILE}2", branch)
    page.click("broken")
    shows(HOSTILE, within=".log")
    page.visit("/sandboxes/odd/processes").click("Output", HOSTILE)
    shows(HOSTILE, within="dialog .log")
    page.visit("/sandboxes/odd/changes").fill("Filter by path", "<img")
    shows(HOSTILE)
    page.visit("/sandboxes/odd/inspect").click(f"{HOSTILE} #?%&.html")
    shows(f"<script>console.error(2)</script>{HOSTILE}")


def test_the_list_says_when_the_server_is_away_and_catches_up(page, own_server):
    server = own_server()
    server.admin.create(name="before")
    page.sign_in(server.admin).lists("before")
    page.expected += ["net::ERR_", "status of 503"]
    server.stop()
    page.sees("Connection lost", "before")
    server.start().admin.create(name="after")
    page.sees("after")
    page.loses("Connection lost")
