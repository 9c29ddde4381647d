"""Inspect, Web Write and Desktop IDE."""

import pytest

from tests.dashboard.page import CTRL
from tests.dashboard.support import with_repository
from tests.support import eventually

pytestmark = pytest.mark.slow


@pytest.fixture
def project(admin):
    files = {"src/app.py": "def greet():\n    return 'hello'\n", "notes.txt": "one\n", "logo.bin": b"\0\xff"}
    return with_repository(admin.create(name="project"), files=files)


def append(page, name, text):
    page.click(f"/workspace/{name}")
    page.press("End", CTRL)
    page.type(text)
    page.sees("●")


def test_inspect_reads_searches_and_compares_but_cannot_edit(page, admin, project):
    project.files.write("notes.txt", "two\n")
    page.sign_in(admin).click("Inspect", "project")
    page.click("src")
    page.click("app.py")
    page.wait(lambda: {"def", "'hello'"} <= set(page.texts(".cm-line span")))
    page.click("/workspace/src/app.py")
    page.type("intruder")
    page.click("logo.bin")
    page.sees("not UTF-8 text")

    page.click("Search")
    page.fill("Search in files", "HELLO")
    page.press("Enter")
    page.click("src/app.py:2return 'hello'")
    page.until("getSelection().toString().includes('return')")
    assert "intruder" not in page.text() and not {"Save", "Terminal", "New file"} & set(page.controls())

    page.click("Git")
    page.click("Mnotes.txt")
    page.wait(lambda: page.texts(".patch.bad, .patch.good") == ["-one", "+two"])


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("\ufeffone\r\ntwo\r\n", "\ufeffone\r\ntwo\r\né\r\n"),
        ("one\r\ntwo\nthree\r", "one\r\ntwo\nthree\ré\n"),
    ],
)
def test_a_save_keeps_line_ends_and_the_bom(page, admin, project, before, after):
    project.files.write("notes.txt", before.encode())
    page.sign_in(admin).click("Web Write", "project")
    page.click("notes.txt")
    append(page, "notes.txt", "é")
    page.press("Enter")
    page.press("s", CTRL)
    page.loses("●")
    assert project.files.read_bytes("notes.txt") == after.encode()


def test_a_file_that_changed_meanwhile_is_overwritten_only_when_asked(page, admin, project):
    page.expected.append("status of 409")
    page.sign_in(admin).visit("/sandboxes/project/write?file=/workspace/notes.txt")
    append(page, "notes.txt", "mine")
    project.files.write("notes.txt", "theirs\n")
    page.click("Save")
    page.sees("changed while you were editing", "theirs", "mine", within="dialog")
    assert project.files.read_text("notes.txt") == "theirs\n"
    page.submit("Discard my changes")
    page.sees("theirs", within=".sheet")

    append(page, "notes.txt", "mine")
    project.files.write("notes.txt", "theirs again\n")
    page.click("Save")
    page.submit("Overwrite")
    assert project.files.read_text("notes.txt") == "theirs\nmine"

    page.click("New file")
    page.submit("Create", Path="new.txt")
    page.sees("new.txt", within=".entries")


def test_revoking_cuts_the_terminal_and_loses_no_edit(page, admin, project):
    page.sign_in(admin).visit("/sandboxes/project/write?file=/workspace/notes.txt")
    append(page, "notes.txt", "unsaved")
    page.click("Terminal")
    page.until("document.activeElement.closest('.xterm')")
    page.type(r"printf '\e[38;2;255;200;0m%s\e[0m\n' $((6 * 7))x; stty size >size")
    page.press("Enter")
    coloured = "[...document.querySelectorAll('.xterm-rows span')].find(each => each.innerText === '42x')"
    page.until(f"getComputedStyle({coloured}).color === 'rgb(255, 200, 0)'")
    size = eventually(lambda: project.exec("cat size").stdout)
    assert int(size.split()[0]) == len(page.texts(".xterm-rows > div"))

    page.expected.append("status of 403")
    accesses = f"/v1/sandboxes/{project.id}/accesses"
    (access,) = admin.call("GET", accesses)
    admin.call("DELETE", f"{accesses}/{access['id']}")
    page.sees("New shell")
    page.click("Open again")
    page.loses("expired or been revoked")
    page.click("Save")
    page.loses("●")
    assert project.files.read_text("notes.txt") == "one\nunsaved"


def test_desktop_gives_a_link_and_a_command_under_an_access_that_can_be_revoked(page, admin, project):
    page.sign_in(admin).click("Desktop IDE", "project")
    page.sees("Open in VS Code")
    (access,) = admin.call("GET", f"/v1/sandboxes/{project.id}/accesses")
    assert page.tab.value(f"{page.control('Open in VS Code')}.href") == access["desktop"]["vscode_url"]
    page.sees(access["desktop"]["ssh_command"], access["desktop"]["setup"])
    page.visit("/sandboxes/project/access").click("Revoke", "Desktop IDE")
    page.sees("Nobody has it open")
    page.visit("/audit").sees("grant_access", "revoke_access")
