"""One sandbox's details."""

import pytest

from tests.dashboard.support import statuses

pytestmark = pytest.mark.slow


def test_details_show_use_processes_and_changes_and_wake_nothing(page, admin):
    sandbox = admin.create(name="busy")
    sandbox.files.write("notes.txt", "one")
    process = sandbox.spawn("echo listening; sleep 1000")
    page.sign_in(admin).click("busy")
    page.sees("CPU", "Memory", "Disk", "iB of 4 GiB", "Started")
    assert len(page.texts(".chart canvas")) == 3

    page.click("Processes")
    page.click("Output", "sleep 1000")
    page.sees("listening", within="dialog .log")
    page.click("Close")
    page.click("Kill", "sleep 1000")
    page.submit("Kill")
    assert process.wait().exit_code == 137

    sandbox.hibernate()
    page.expected.append("status of 409")  # Its processes may be asked for just as it stops.
    page.sees("It is paused")
    for view, text in (
        ("Changed files", "/workspace/notes.txt"),
        ("Ports", "No port"),
        ("Overview", "Hibernated"),
    ):
        page.click(view)
        page.sees(text)
    assert statuses(admin) == {"busy": "paused"}


def test_one_click_allows_a_blocked_host_for_that_sandbox_only(page, admin):
    sandbox, other = admin.create(name="curious"), admin.create()
    assert not sandbox.exec("getent hosts site.test").success
    page.sign_in(admin).visit("/sandboxes/curious/network").sees("Blocked", "site.test")
    page.click("Allow", "site.test")
    page.sees("Now allowed")
    assert [each.exec("getent hosts site.test").success for each in (sandbox, other)] == [True, False]


def test_the_local_dashboard_publishes_a_port_and_has_no_page_of_a_server(page, home):
    sandbox = home.create(name="mine")
    page.follow(home.cli("ui", "--no-open").stdout).click("mine")
    assert "token" not in page.tab.value("location.href")
    page.click("Ports")
    page.click("Publish a port")
    page.submit("Publish", Port="8000")
    page.sees(sandbox.info().ports[0].url, within="tbody")
    pages = page.texts(".sidebar nav a")
    assert pages == ["Sandboxes", "Sessions", "Profiles", "Providers", "Secrets", "Network policy", "Usage"]
    for name in pages:
        page.click(name)
        page.until("document.querySelector('main .card') && !document.querySelector('.loading')")
