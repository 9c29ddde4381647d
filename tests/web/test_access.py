"""Accesses, and the editors under them."""

import io
import subprocess
import tarfile

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from tests.rigs.oci import busybox
from tests.support import PATIENCE, commands_in, eventually, out
from tests.web.support import Browser

COMMIT = "git add -A && git -c user.name=a -c user.email=a@a commit -qm one"
# Every program that it configures leaves a mark, and its index is stale.
HOSTILE_REPOSITORY = f"""
git init -qb main && echo old > a.txt && echo same > b.txt && echo x > gone && echo ignored > .gitignore
git init -q inner && (cd inner && echo i > i.txt && {COMMIT}) && {COMMIT} 2>/dev/null
printf '#!/bin/sh\\necho "$0 $*" >> /tmp/ran\\n' > /tmp/mark && chmod +x /tmp/mark
for tree in . inner; do
    echo '* filter=my.Filter diff=d' > $tree/.git/info/attributes
    for key in core.{{fsmonitor,pager}} diff.{{external,d.textconv,d.command}} filter.my.Filter.clean; do
        git -C $tree config $key /tmp/mark
    done
    git -C $tree config filter.my.Filter.required true
    cp /tmp/mark $tree/.git/hooks/post-index-change
done
git config diff.submodule diff && git config --global trace2.normalTarget /tmp/ran
cp /tmp/mark /usr/local/bin/git
echo new > a.txt && touch -d yesterday b.txt inner/i.txt && rm gone
echo 'a New *' > 'n *.txt' && echo new > ignored
"""
STATE = "find /workspace /tmp ~ -printf '%p %T@ %C@ %s\\n' | sort"


def read_until(terminal, text):
    seen = b""
    while text not in seen:
        seen += terminal.recv(PATIENCE)


def closing_of(terminal):
    with pytest.raises(ConnectionClosed) as closed:
        read_until(terminal, b"never")
    return closed.value.rcvd.code


def refusal_of(browser, path, **options):
    with pytest.raises(InvalidStatus) as refused, browser.socket(path, **options):
        pass
    return refused.value.response.status_code


def test_inspecting_a_hostile_repository_changes_nothing(local, sandbox):
    out(sandbox, HOSTILE_REPOSITORY)
    before, access = out(sandbox, STATE), local.access(sandbox, "inspect")
    status = local.get(f"{access}/git/status")
    assert (status["root"], status["branch"]) == ("/workspace", "main")
    changes = {each["path"]: each["kind"] for each in status["changes"]}
    assert changes == {"a.txt": "modified", "gone": "deleted", "n *.txt": "untracked"}
    whole = local.get(f"{access}/git/diff")["patch"]
    assert "-old\n+new\n" in whole and "-x\n" in whole and "b.txt" not in whole
    assert "gone" not in local.get(f"{access}/git/diff?file=a.txt")["patch"]
    assert "+a New *\n" in local.get(f"{access}/git/diff?file=n%20*.txt")["patch"]
    assert local.get(f"{access}/search?text=new")["matches"] == [{"path": "a.txt", "line": 1, "text": "new"}]
    assert len(local.get(f"{access}/search?text=new%20*&ignore_case=true")["matches"]) == 1
    assert "a.txt" in [each["name"] for each in local.get(f"{access}/tree")]
    version = local.get(f"{access}/file?path=a.txt")["version"]
    assert local.status("PUT", f"{access}/file?path=a.txt&version={version}", b"mine") == 403
    assert refusal_of(local, f"{access}/terminal") == 403
    assert out(sandbox, STATE) == before
    out(sandbox, "/usr/bin/git diff >/dev/null; test -e /tmp/ran")  # Plain Git does take the bait.


def test_git_views_without_a_repository_or_a_commit_and_past_their_limits(local, sandbox):
    access = local.access(sandbox, "inspect")
    assert local.get(f"{access}/git/status")["root"] is None
    out(sandbox, "seq 1000000 > numbers")
    found = local.get(f"{access}/search?text=1")
    assert (len(found["matches"]), found["truncated"]) == (500, True)
    out(sandbox, "git init -q && git add numbers")
    assert local.get(f"{access}/git/status")["changes"] == [{"path": "numbers", "kind": "added"}]
    diff = local.get(f"{access}/git/diff")
    assert diff["truncated"] and "\n+1\n+2\n" in diff["patch"]
    assert local.status("GET", f"{access}/search?text=a&path=absent") == 422


def test_an_image_without_git_can_still_be_searched_and_cleaned_up(local, home, tmp_path):
    with tarfile.open(fileobj=io.BytesIO(busybox())) as layer:
        layer.extractall(tmp_path, **{"filter": "tar"} if hasattr(tarfile, "tar_filter") else {})
    box = home.create(str(tmp_path))
    box.files.write("src/a", "one\nt.o two\n")
    access = local.access(box, "inspect")
    assert local.get(f"{access}/git/status")["root"] is None
    assert local.get(f"{access}/search?text=t.o")["matches"] == [
        {"path": "src/a", "line": 2, "text": "t.o two"}
    ]
    box.pause()
    assert local.get("/v1/cleanup?status=paused")["inactive"][0]["unsaved"] == []


def test_only_write_access_wakes_a_sandbox(local, sandbox):
    inspect, write = local.access(sandbox, "inspect"), local.access(sandbox, "write")
    sandbox.hibernate()
    assert (local.status("GET", f"{inspect}/tree"), sandbox.info().status) == (409, "paused")
    assert (local.status("GET", f"{write}/tree"), sandbox.info().status) == (200, "running")


def test_a_save_keeps_every_byte_and_notices_a_change(local, sandbox):
    file, content = f"{local.access(sandbox, 'write')}/file?path=run", "\ufeffé\r\n".encode()
    assert local.status("GET", file) == 404
    version = local.call("PUT", file, content)["version"]
    assert local.get(file) == {"size": 7, "text": content.decode(), "version": version, "problem": None}
    assert local.status("PUT", file, b"as if new") == 409
    out(sandbox, "chmod +x run")
    version = local.call("PUT", f"{file}&version={version}", b"mine")["version"]
    assert out(sandbox, "test -x run && cat run && printf them > run") == "mine"
    assert local.status("PUT", f"{file}&version={version}", b"again") == 409
    assert sandbox.files.read_text("run") == "them"
    for command, problem in ((r"printf '\351'", "binary"), ("yes | head -c 5000000", "too_large")):
        out(sandbox, f"{command} > run")
        assert local.get(file)["problem"] == problem


def test_a_terminal_types_resizes_and_ends_with_its_shell(local, sandbox):
    path = f"{local.access(sandbox, 'write')}/terminal?rows=30&cols=100"
    assert refusal_of(local, path, origin="http://127.0.0.1:1") == 403
    assert refusal_of(local, path, origin=None) == 403
    assert refusal_of(local, path, subprotocols=None) == 401
    with local.socket(path) as terminal:
        terminal.send(b"stty size\n")
        read_until(terminal, b"30 100")
        terminal.send('{"rows": 40, "cols": 90}')
        terminal.send(b"stty size; exit\n")
        read_until(terminal, b"40 90")
        assert closing_of(terminal) == 1000


@pytest.mark.parametrize("end", ["revoked", "expired", "signed out", "demoted"])
def test_a_terminal_closes_when_its_access_ends(admin, end):
    owner = admin.invite("kim")
    box, browser = owner.create(), Browser.of(admin.invite("ada", "admin"))
    access = browser.access(box, "write", seconds=2 if end == "expired" else 600)
    with browser.socket(f"{access}/terminal") as terminal:
        if end == "revoked":
            owner.call("DELETE", access)
        elif end == "signed out":
            browser.call("DELETE", "/v1/browser-session")
        elif end == "demoted":
            admin.call("PATCH", "/v1/members/ada", {"role": "operator"})
        assert closing_of(terminal) == 1008
    assert browser.status("GET", f"{access}/tree") in (401, 403)
    eventually(lambda: not [line for line in commands_in(box) if "sh" in line])


def test_an_access_is_its_holders_alone_and_is_audited(admin):
    owner, operator, other = admin.invite("kim"), admin.invite("olu", "operator"), admin.invite("lee")
    box, browser = owner.create(name="box"), Browser.of(admin)
    accesses = f"/v1/sandboxes/{box.id}/accesses"
    assert operator.request("POST", accesses, {"kind": "inspect"}).status == 403
    access = browser.access(box, "inspect")
    browser.get(f"{access}/file?path=/etc/passwd")
    assert owner.request("GET", f"{access}/tree").status == 403
    assert browser.status("GET", f"{access.replace(box.id, admin.create().id)}/tree") == 403
    assert [each.call("GET", accesses)[0]["may_revoke"] for each in (owner, operator, other)] == [
        True,
        True,
        False,
    ]
    assert other.request("DELETE", access).status == 403
    operator.call("DELETE", access)
    assert owner.call("GET", accesses) == []
    done = [each for each in reversed(admin.call("GET", "/v1/audit?target=box")) if each["outcome"] == "ok"][
        1:
    ]
    assert [each["action"] for each in done] == ["grant_access", "read_in_editor", "revoke_access"]
    assert "kind=inspect" in done[0]["detail"] and "path=/etc/passwd" in done[1]["detail"]


def test_desktop_access_works_with_the_ssh_set_up_until_it_is_revoked(admin, tmp_path):
    box, browser, config = admin.create(), Browser.of(admin), tmp_path / "config"
    access = browser.access(box, "desktop")
    desktop = browser.get(access.rpartition("/")[0])[0]["desktop"]
    host = desktop["ssh_command"].removeprefix("ssh ")
    assert desktop["vscode_url"] == f"vscode://vscode-remote/ssh-remote+{host}/workspace"
    admin.cli(*desktop["setup"].split()[2:], "--config", config)
    env = admin.server.client_env | {"CRANNOG_URL": admin.server.url, "CRANNOG_API_KEY": admin.key}
    argv = ["ssh", "-F", config, host, "pwd; sleep 600"]
    with subprocess.Popen(argv, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as ssh:
        assert ssh.stdout.readline() == b"/workspace\n"
        browser.call("DELETE", access)
        assert ssh.wait(PATIENCE) == 255
    assert (
        b"was revoked" in subprocess.run(argv, env=env, stdin=subprocess.DEVNULL, capture_output=True).stderr
    )
    assert admin.call("GET", "/v1/audit?action=ssh_command")[0]["target"] == box.id


def test_a_read_that_failed_does_not_keep_the_next_from_the_audit_log(admin):
    box, browser = admin.invite("kim").create(), Browser.of(admin)
    file = f"{browser.access(box, 'inspect')}/file?path=later"
    assert browser.status("GET", file) == 404
    box.files.write("later", "private")
    assert [browser.get(file)["text"] for _ in range(2)] == ["private"] * 2
    outcomes = [each["outcome"] for each in admin.call("GET", "/v1/audit?action=read_in_editor")]
    assert (len(outcomes), outcomes.count("ok")) == (2, 1)


def test_an_access_does_not_pass_to_the_next_member_of_that_name(admin):
    box, browser = admin.create(), Browser.of(admin.invite("ada", "admin"))
    access = browser.access(box, "write")
    admin.call("DELETE", "/v1/members/ada")
    assert admin.call("GET", access.rpartition("/")[0]) == []
    assert admin.invite("ada", "admin").request("GET", f"{access}/tree").status == 403


def test_the_audit_log_names_the_file_of_a_diff(admin):
    box, browser = admin.invite("kim").create(), Browser.of(admin)
    out(box, "git init -q && echo private > notes")
    assert "+private" in browser.get(f"{browser.access(box, 'inspect')}/git/diff?file=notes")["patch"]
    assert "file=notes" in admin.call("GET", "/v1/audit?action=get_git_diff")[0]["detail"]
